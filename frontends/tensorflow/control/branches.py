"""Converts TensorFlow's branches to `cond` nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import SIZES_DO_NOT_FIT, Value
from ....graph.loops import branches
from ....graph.nn.complex_numbers import Complex
from .. import lists
from ..items import Item, Missing, TensorList, leaves, with_leaves
from ..tracer import Tracer


def truth(b: Builder, x: Value) -> Value:
    """A condition as a bool. TensorFlow takes a nonzero scalar, or a nonempty tensor, as true."""
    if x.rank:
        return b.reduce("max", b.full(x.shape, True, "bool"), range(x.rank))
    return b.ne(x, b.constant(b"", "string")) if x.dtype == "string" else b.cast(x, "bool")


@dataclass
class _Side(branches.Branch):
    """One converted branch, and its results."""

    items: list[Item]
    misfit: str  # why it can never run to its end, if so

    def add(self, b: Builder, place: int, make: Callable[[], Item]) -> None:
        """Replaces an item with one that is made inside the branch."""

        def body() -> Sequence[Value]:
            self.items[place] = make()
            return ()

        self.graph = b.extend(self.graph, body)


def misfit_among(items: Sequence[Item]) -> str:
    """Which sizes make these results fail in every call, if that is all that is wrong."""
    return Missing(causes=tuple(item for item in items if isinstance(item, Missing))).only_misfit()


def _trace(tracer: Tracer, body: Callable[[], Sequence[Item]], guards_sizes: bool) -> _Side:
    b, items, failures = tracer.b, [], len(tracer.failures)

    def run() -> Sequence[Value]:
        with tracer.apart():
            results = body()
            items.extend([*results, *(tracer.state[handle] for handle in handles)])
        return ()

    handles = list(tracer.state)
    traced = branches.trace(b, run, guards_sizes)
    misfit = misfit_among([*items, *tracer.failures[failures:]])
    return _Side(traced.graph, traced.needs_host, items, misfit)


def _align_lists(b: Builder, side: _Side, other: _Side, place: int) -> None:
    """Allocates or boxes one branch's list, so that it has the form of the other's."""
    this, that = side.items[place], other.items[place]
    assert isinstance(this, TensorList) and isinstance(that, TensorList)
    if that.rows is None or this.is_boxed:
        return
    element = that.rows.shape[1:]
    if that.is_boxed or (this.rows is None and other.graph.binds & {*sizes.symbols(element)}):
        side.add(b, place, lambda: lists.boxed(b, this, that))
    elif this.rows is None:
        side.add(b, place, lambda: lists.allocated(b, this, element))


def _joined(tracer: Tracer, sides: Sequence[_Side], place: int) -> Item | None:
    """A result that needs no `cond`, being the same on both sides or missing. Else None."""
    first, second = (side.items[place] for side in sides)
    if first is second:
        return first
    if causes := tuple(item for item in (first, second) if isinstance(item, Missing)):
        return Missing(causes=causes)
    if isinstance(first, TensorList) and isinstance(second, TensorList):
        if first.rows is None and second.rows is None and first.length == second.length:
            return first
        for side, other in (sides, sides[::-1], sides):
            _align_lists(tracer.b, side, other, place)
    if type(first) is not type(second) or not isinstance(first, Value | Complex | TensorList):
        return tracer.missing("its branches give different variables, tables or kinds of result")
    types = [[(v.dtype, v.rank) for v in leaves([side.items[place]])] for side in sides]
    if types[0] != types[1] or not types[0]:
        return tracer.missing("its branches give results of different types or ranks")
    return None


def _rule_out_animation(sides: Sequence[_Side]) -> None:
    """TensorFlow 1's decode_image has a branch for GIFs, whose frames add an axis."""
    ranks = [[value.rank for value in leaves(side.items)] for side in sides]
    for side in sides if ranks[0] != ranks[1] else ():
        decoders = (n for n in side.graph.nodes if n.attrs.get("function") == "images.decode")
        if any(node.output.rank == 4 for node in decoders):
            side.misfit = "a GIF has an axis more than other images"


def branch(
    tracer: Tracer,
    condition: Value,
    then: Callable[[], Sequence[Item]],
    otherwise: Callable[[], Sequence[Item]],
    *,
    is_guess: bool = False,
) -> Sequence[Item]:
    """Runs one of two functions, and carries out of it the variables that it assigns.

    With `is_guess`, the usual cell has no such branch, and demands what either side needs.
    """
    b = tracer.b
    known = b.evaluate(condition)
    if known is not None:
        return then() if known else otherwise()
    guards_sizes = not is_guess and branches.tests_sizes(b, condition)
    mark, failures = b.mark(), len(tracer.failures)
    sides = [_trace(tracer, body, guards_sizes) for body in (then, otherwise)]
    _rule_out_animation(sides)
    if bool(sides[0].misfit) != bool(sides[1].misfit):
        # Only the calls that take the other side can succeed.
        guesses = list(b.guesses)  # one of them may be the cause
        b.roll_back(mark)
        b.guesses = guesses
        del tracer.failures[failures:]
        avoids = b.unary("not", condition) if sides[0].misfit else condition
        b.check(avoids, f"{SIZES_DO_NOT_FIT}: {sides[0].misfit or sides[1].misfit}")
        return otherwise() if sides[0].misfit else then()
    settled = [_joined(tracer, sides, place) for place in range(len(sides[0].items))]
    places = [place for place, item in enumerate(settled) if item is None]
    for side in sides:
        side.graph = replace(side.graph, outputs=tuple(leaves(side.items[p] for p in places)))
    values = branches.emit_cond(b, condition, sides)
    computed = iter(with_leaves([sides[0].items[place] for place in places], values))
    items = [next(computed) if item is None else item for item in settled]
    count = len(items) - len(tracer.state)
    tracer.state = dict(zip(tracer.state, items[count:], strict=True))
    return items[:count]
