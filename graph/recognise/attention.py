"""Recognises attention: a product, a softmax over its keys, and a product with the values.

The composite `attention` takes queries [*batch, *rows, depth], keys [*batch, depth, keys], values
[*batch, keys, features], and then masks, scales and biases of the scores' shape [*batch, *rows,
keys]. It gives [*batch, *rows, features]. Heads that share their keys and values are rows, so those
are not repeated. Apart from reshapes, its body has, in this order:

- the product of the queries and keys, and any elementwise work on it;
- the composite `softmax`. With the setting `safe`, a row that is all minus infinity gives zeros;
- elementwise work that scales or zeroes the weights, or `select(ne(w, w), other, w)`;
- the product with the values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from .. import primitives, sizes
from ..ir import Graph, Node, Value, join_origins
from ..rewrite import MOVES, Editor
from .views import Axis, Index, NoMatch, View, Walker, arranged, finest, new_axis, shape_of

# How far along attention a value can be: it follows a product, an exp of that, or a sum of those.
_SCORES, _POWERS, _WEIGHTS = 1, 2, 3
# The most nodes that are looked at for one match.
_MAX_NODES = 200
# How many elementwise nodes back an operand may have been broadcast.
_MAX_LOOK_BACK = 3


@dataclass(eq=False)
class _Term:
    """A matched node and its operands, to copy into the composite. The softmax has no node."""

    node: Node | None
    operands: list[_Term | View]
    is_outside: bool = False  # it does not depend on the scores, so it makes an operand


def _indices(term: _Term | View) -> set[Index]:
    if isinstance(term, View):
        return set(term.indices)
    return {index for operand in term.operands for index in _indices(operand)}


class AttentionFinder:
    """Looks within one graph. `number` also knows the constants of the graphs around it."""

    def __init__(self, graph: Graph, number: Callable[[Value], Any]) -> None:
        self.number = number
        self.producers = {value: node for node in graph.nodes for value in node.outputs}
        self.stages: dict[Value, int] = defaultdict(int)
        self.users: dict[Value, list[Node | None]] = defaultdict(list)  # None: the graph's caller
        for node in graph.nodes:
            for value in node.operands:
                self.users[value].append(node)
            if node.op == "matmul":
                self.stages[node.output] = _SCORES
            elif node.op in MOVES or node.op in primitives.ELEMENTWISE or node.op == "reduce":
                stage = max(self.stages[value] for value in node.inputs)
                step = node.op, node.attrs.get("kind"), stage
                goes_on = step in (("exp", None, _SCORES), ("reduce", "add", _POWERS))
                self.stages[node.output] = stage + goes_on
        for value in graph.outputs:
            self.users[value].append(None)

    def replacing(self, node: Node) -> list[Node] | None:
        """The nodes for a product that ends attention. Raises `NoMatch` if it only nearly does."""
        stages = [self.stages[value] for value in node.inputs]
        if node.op != "matmul" or _WEIGHTS not in stages:
            return None
        if 0 in node.output.shape or node.inputs[0].shape[-1] in (0, 1):
            return None
        return _Match(self, node, stages.index(_WEIGHTS)).written()


def _factors(product: View, depth: Axis, node: Node) -> list[View]:
    """The two operands of a matrix product."""
    (left, right), (*batch, rows, columns) = node.inputs, product.axes
    shared = batch if right.rank > 2 else []
    return [View(left, [*batch, rows, depth]), View(right, [*shared, depth, columns])]


class _Match(Walker):
    """Goes back from the second product to the first, and then writes the composite."""

    def __init__(self, finder: AttentionFinder, last: Node, side: int) -> None:
        super().__init__(finder.producers)
        self._finder, self._last = finder, last
        self._result = View(last.output, [new_axis(dim) for dim in last.output.shape])
        self._keys = new_axis(last.inputs[0].shape[-1])
        factors = _factors(self._result, self._keys, last)
        self._space, self._values = factors[side], self._operand(factors[1 - side])
        self._first: _Term | None = None
        self._visited: list[tuple[View, _Term | None]] = []
        self._is_safe = False
        self._weights = self._after_softmax(self.source(self._space))
        assert self._first and self._first.node
        if {last.output.dtype, self._first.node.output.dtype} != {"float32"}:
            raise NoMatch("its products are not in float32")
        self._require_unshared(self._first.node)

    # Matching

    def _operand(self, view: View, look_back: int = _MAX_LOOK_BACK) -> _Term | View:
        """An operand. Elementwise work on a broadcast moves ahead of the broadcast."""
        view = self.source(view)
        if not look_back or self.op(view) not in primitives.ELEMENTWISE:
            return view
        node = self._producers[view.value]
        operands = [self._operand(View(x, view.axes), look_back - 1) for x in node.inputs]
        term = _Term(node, operands, is_outside=True)
        return term if _indices(term) != _indices(view) else view

    def _after_softmax(self, view: View) -> _Term:
        if len(self.passed) > _MAX_NODES:
            raise NoMatch("there is too much work on its weights")
        if (scores := self._softmax_of(view)) is not None:
            if (term := self._before_softmax(scores)) is None:
                raise NoMatch("its scores do not come from a product by elementwise work alone")
            return _Term(None, [term])
        op, operands = self.op(view), self.operands(view, "mul", "div", "select")
        places = [p for p, x in enumerate(operands) if self._finder.stages[x.value] == _WEIGHTS]
        if not places or (op, places[-1]) == ("div", 1):
            raise NoMatch(
                "its softmax is not along the keys, or does not subtract the largest score"
                if operands or op == "exp"
                else f"its weights go through `{op}`, which does more than scale or mask them"
            )
        place = places[-1]
        if op == "select" and (guarded := self._guarded(view, operands, place)):
            return guarded
        if op == "select" and (not place or self._finder.number(operands[3 - place].value) != 0):
            raise NoMatch("some of its weights are replaced by something other than zero")
        terms = [
            self._after_softmax(x) if p == place else self._operand(x)
            for p, x in enumerate(operands)
        ]
        return _Term(self._producers[view.value], terms)

    def _guarded(self, view: View, operands: list[View], place: int) -> _Term | None:
        """Either of PyTorch's guards against the NaN of a row in which every key is masked."""
        condition, other, weights = operands
        if place != 2 or (scores := self._softmax_of(weights)) is None:
            return None
        if (tested := self.operands(condition, "ne")) and all(map(weights.same, tested)):
            softmax = self._after_softmax(weights)
            is_nan = _Term(self._producers[condition.value], [softmax, softmax])
            return _Term(self._producers[view.value], [is_nan, self._operand(other), softmax])
        if self._finder.number(other.value) == 0 and self._all_masked(condition, scores):
            self._is_safe = True
            return self._after_softmax(weights)
        return None

    def _all_masked(self, view: View, scores: View) -> bool:
        """Whether the view is `all(scores == -inf)` along the keys, or `not any(!=)`."""
        is_negated = is_reduced = False
        while True:
            if self.op(view) == "cast" or (self.op(view), view.value.dtype) == ("not", "bool"):
                is_negated ^= self.op(view) == "not"
                (view,) = self.operands(view)
            elif inner := self.reduced(view, "max" if is_negated else "min", self._keys):
                view, is_reduced = inner, True
            else:
                break
        pair = self.operands(view, "ne" if is_negated else "eq")
        is_lowest = any(self._finder.number(x.value) == -math.inf for x in pair)
        return is_reduced and is_lowest and any(map(scores.same, pair))

    def _softmax_of(self, view: View) -> View | None:
        """The scores, if the view is their softmax along the keys."""
        if pair := self.operands(view, "div"):
            return self._normalised(*pair)
        for factors in permutations(self.operands(view, "mul"), 2):
            inverse = self.operands(factors[1], "div")
            is_reciprocal = inverse and self._finder.number(inverse[0].value) == 1
            if is_reciprocal and (scores := self._normalised(factors[0], inverse[1])):
                return scores
        for logarithm in self.operands(view, "exp"):
            if (pair := self.operands(logarithm, "sub")) and (
                total := self.operands(pair[1], "log")
            ):
                powers = self.reduced(total[0], "add", self._keys)
                if powers and any(map(pair[0].same, self.operands(powers, "exp"))):
                    return self._normalised(powers, total[0])
        return None

    def _normalised(self, powers: View, total: View) -> View | None:
        """The scores, if these are `exp(scores - max(scores))` and its sum."""
        shifted = self.operands(powers, "exp")
        if not shifted or not (pair := self.operands(shifted[0], "sub")):
            return None
        scores, peak = pair
        if (
            scores.value.dtype == "float32"
            and self._covers(self.reduced(peak, "max", self._keys), scores, scores, -math.inf)
            and self._covers(self.reduced(total, "add", self._keys), powers, scores, 0)
        ):
            return scores
        return None

    def _covers(self, reduced: View | None, whole: View, scores: View, neutral: float) -> bool:
        """Whether a reduction reads `whole`, leaving out at most the keys that `scores` masks."""
        if reduced is None or reduced.same(whole):
            return reduced is not None
        again, masked = self.operands(reduced, "select"), self.operands(scores, "select")
        fills = [self._finder.number(x.value) for x in (*again[2:], *masked[2:])]
        return fills == [neutral, -math.inf] and again[0].same(masked[0]) and again[1].same(whole)

    def _before_softmax(self, view: View) -> _Term | None:
        """The view as elementwise work on the first product, unless it does not depend on that."""
        if not self._finder.stages[view.value] or _indices(view) != _indices(self._space):
            return None
        for earlier, term in self._visited:
            if earlier.same(view):
                return term
        if len(self.passed) > _MAX_NODES:
            raise NoMatch("there is too much work on its scores")
        node, term = self._producers[view.value], None
        if node.op in primitives.ELEMENTWISE:
            found = [(x, self._before_softmax(x)) for x in self.operands(view)]
            if any(each for _, each in found):
                term = _Term(node, [each or self._operand(x) for x, each in found])
        elif node.op == "matmul" and self._first is None:
            self._depth = new_axis(node.inputs[0].shape[-1])
            factors = _factors(view, self._depth, node)
            factors.sort(key=lambda x: not _indices(x).isdisjoint(finest(self._keys)))
            if _indices(factors[0]).isdisjoint(finest(self._keys)):
                term = self._first = _Term(node, [self._operand(x) for x in factors])
        self._visited.append((view, term))
        return term

    def _require_unshared(self, first: Node) -> None:
        """Scores that something else reads must be stored, so fusing would compute them twice."""
        self._inside, pending = {first: None}, [first]
        while pending:
            for user in self._finder.users[pending.pop().output]:
                if user is self._last or user in self._inside:
                    continue
                if user is None or user not in self.passed:
                    reader = "the model's output" if user is None else f"`{user.op}`"
                    raise NoMatch(f"its scores or weights are also needed for {reader}")
                self._inside[user] = None
                pending.append(user)

    # Writing

    def _outside(self, outer: Editor, term: _Term | View, axes: list[Axis]) -> Value:
        if isinstance(term, View):
            return arranged(outer, term, axes)
        assert term.node
        own = [[index] for index in finest(*axes) if index in _indices(term)]
        operands = [self._outside(outer, each, list(own)) for each in term.operands]
        value = outer.emit(term.node.op, operands, shape_of(own), term.node.output.dtype)
        return arranged(outer, View(value, own), axes)

    def written(self) -> list[Node]:
        assert self._first
        (queries, keys), values = self._first.operands, self._values
        positions = [x for x in self._space.indices if x not in finest(self._keys)]
        shared = _indices(keys) | _indices(values)
        batch: list[Axis] = [[x] for x in positions if x in shared]
        rows: list[Axis] = [[x] for x in positions if x not in shared] or [()]
        features = [x for x in self._result.indices if x not in positions]
        origin = join_origins(node.origin for node in (*self._inside, self._last))
        outer, body = Editor(origin), Editor(origin)
        inputs: dict[Value, Value] = {}

        def given(term: _Term | View, *axes: Axis) -> Value:
            value = self._outside(outer, term, [*batch, *axes])
            inputs[own := Value(value.dtype, value.shape)] = value
            return own

        def product(left: Value, right: Value) -> Value:
            flat = (*shape_of(batch), sizes.product(shape_of(rows)))
            operands = [body.reshape(left, (*flat, left.shape[-1])), right]
            result = body.emit("matmul", operands, (*flat, right.shape[-1]))
            return body.reshape(result, (*left.shape[:-1], right.shape[-1]))

        scores = product(given(queries, *rows, self._depth), given(keys, self._depth, self._keys))
        right, known = given(values, self._keys, features), {self._first: scores}

        def inside(term: _Term | View) -> Value:
            if isinstance(term, View) or term.is_outside:
                return given(term, *rows, self._keys)
            if term not in known:
                operands = [inside(each) for each in term.operands]
                known[term] = (
                    body.emit(term.node.op, operands, scores.shape, term.node.output.dtype)
                    if term.node
                    else _softmax(body, operands[0], self._is_safe)
                )
            return known[term]

        result = product(inside(self._weights), right)
        graph = Graph(tuple(inputs), tuple(body.nodes), (result,))
        attrs: dict[str, Any] = {"name": "attention", "settings": (), "body": graph}
        result = outer.emit("composite", list(inputs.values()), result.shape, **attrs)
        result = arranged(outer, View(result, [*batch, *rows, features]), self._result.axes)
        return [*outer.nodes, Node("reshape", (result,), self._last.outputs, {}, origin)]


def _softmax(outer: Editor, scores: Value, is_safe: bool) -> Value:
    """Writes the composite `softmax`, along the last axis."""
    body, shape, x = Editor(outer.origin), scores.shape, Value(scores.dtype, scores.shape)

    def along_rows(kind: str, value: Value) -> Value:
        total = body.emit("reduce", [value], shape[:-1], kind=kind, axes=(len(shape) - 1,))
        return body.broadcast(body.reshape(total, (*shape[:-1], 1)), shape)

    def full(number: float) -> Value:
        array = np.full([1] * len(shape), number, x.dtype)
        return body.broadcast(body.emit("constant", [], array.shape, x.dtype, value=array), shape)

    largest = along_rows("max", x)
    powers = body.emit("exp", [body.emit("sub", [x, largest], shape)], shape)
    result = body.emit("div", [powers, along_rows("add", powers)], shape)
    if is_safe:
        is_masked = body.emit("eq", [largest, full(-math.inf)], shape, "bool")
        result = body.emit("select", [is_masked, full(0), result], shape, x.dtype)
    graph = Graph((x,), tuple(body.nodes), (result,))
    settings = (("safe", is_safe),)
    return outer.emit("composite", [scores], shape, name="softmax", settings=settings, body=graph)
