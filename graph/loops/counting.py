"""Recognises loops whose number of iterations is known when they begin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from .. import sizes
from ..builder import Builder
from ..ir import Graph, Node, Value
from ..rewrite import prune
from ..sizes import Dim


@dataclass(frozen=True)
class Counter:
    """A carried integer that is `start + step * iteration`."""

    start: Dim
    step: int
    dtype: str

    def at(self, b: Builder, iteration: Value) -> Value:
        value = iteration if self.step == 1 else b.mul(iteration, self.step)
        return b.cast(value if self.start == 0 else b.add(value, self.start), self.dtype)


@dataclass(frozen=True)
class Limit:
    """The loop goes on while `first + step * iteration < sign * bound`, with a positive step."""

    first: Dim
    step: int
    sign: int
    bound: Value


@dataclass(frozen=True)
class Count:
    """The limits of a counted loop. `prelude` computes their bounds from outer values."""

    limits: list[Limit]
    prelude: tuple[Node, ...]
    ends_early: bool  # whether the test also asks for something else

    def length(self, b: Builder) -> Dim | None:
        """The most iterations that the bounds among the sizes allow."""
        lengths = [
            sizes.maximum(sizes.ceildiv(bound * each.sign - each.first, each.step), 0)
            for each in self.limits
            if (bound := b.known_size(each.bound)) is not None
        ]
        distinct = [x for i, x in enumerate(lengths) if not any(b.same(x, y) for y in lengths[:i])]
        return reduce(sizes.minimum, distinct) if distinct else None

    def iterations(self, b: Builder, length: Dim) -> Value | None:
        """The number of iterations, if it depends on the data."""
        limits = [each for each in self.limits if b.known_size(each.bound) is None]
        if not limits:
            return None
        for node in self.prelude:
            b.append(node)
        iterations = b.size(length)
        for each in limits:
            bound = b.cast(each.bound, "int64")
            room = bound if each.sign > 0 else b.unary("neg", bound)
            room = room if each.step - 1 == each.first else b.add(room, each.step - 1 - each.first)
            iterations = b.minimum(iterations, room if each.step == 1 else b.div(room, each.step))
        return b.maximum(iterations, 0)


def find_counters(
    b: Builder, first: Sequence[object], before: Sequence[object], after: Sequence[object]
) -> dict[int, Counter]:
    """Finds the carried integers to which each iteration adds a constant, by their place."""
    counters = {}
    for place, (initial, now, following) in enumerate(zip(first, before, after, strict=True)):
        if isinstance(initial, Value) and isinstance(following, Value) and following is not now:
            start, line = b.known_size(initial), b.linear(following)
            step = line.offset if line.base is now and line.scale == 1 else None
            if start is not None and isinstance(step, int):
                counters[place] = Counter(start, step, initial.dtype)
    return counters


def _terms(b: Builder, condition: Value) -> list[Value]:
    """Splits a condition at its `and` nodes."""
    found, pending = [], [condition]
    while pending:
        value = pending.pop()
        node, known = b.producer(value), b.constant_value(value)
        if node and node.op == "and":
            pending += reversed(node.inputs)
        elif known is None or not known:
            found.append(value)
    return found


def _limit(
    b: Builder, term: Value, changing: set[Value], counting: Mapping[Value, Counter]
) -> Limit | None:
    comparison = b.producer(term)
    if comparison is None or comparison.op not in ("lt", "le"):
        return None
    sign = 1 if comparison.inputs[0] in changing else -1
    moving, bound = comparison.inputs[::sign]
    line = b.linear(moving)
    if bound in changing or line.base not in counting:
        return None
    counter = counting[line.base]
    first = (counter.start * line.scale + line.offset) * sign - (comparison.op == "le")
    step = counter.step * line.scale * sign
    return Limit(first, step, sign, bound) if step > 0 else None


def find_count(b: Builder, test: Graph, counting: Mapping[Value, Counter]) -> Count | None:
    """Finds the loop's limits, if its test compares counters with bounds that never change."""
    test = prune(test)
    changing = set(test.inputs)
    prelude = []
    for node in test.nodes:
        if node.op == "check" or node.graphs or node.attrs.get("binds"):
            return None
        if changing.isdisjoint(node.inputs):
            prelude.append(node)
        else:
            changing.update(node.outputs)
    found = [_limit(b, term, changing, counting) for term in _terms(b, test.outputs[0])]
    limits = [limit for limit in found if limit]
    return Count(limits, tuple(prelude), len(limits) < len(found)) if limits else None
