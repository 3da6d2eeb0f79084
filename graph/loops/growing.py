"""Emits a `while` whose values may change their sizes, which no source declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import sizes
from ..builder import Builder, Results
from ..emitter import Mark, ShapeError
from ..ir import Graph, Value, types_of
from ..sizes import Size
from .branches import checking


def settle(
    b: Builder, first: Results, body: Callable[[Results], Results]
) -> tuple[Graph, list[Size], Mark]:
    """Builds a body, again and again, until each size that it changes has a symbol.

    The body gives the next values, and then any others. Also gives the symbols, and the builder's
    state before the last attempt.
    """
    changing: set[tuple[int, int]] = set()  # each is a value's place, and an axis
    while True:
        mark = b.mark()
        symbols = {key: b.new_symbol() for key in sorted(changing)}
        types = [
            (x.dtype, [symbols.get((place, axis), dim) for axis, dim in enumerate(x.shape)])
            for place, x in enumerate(first)
        ]
        graph = b.subgraph(types, lambda *now: body(now))
        for place, (old, new) in enumerate(zip(graph.inputs, graph.outputs, strict=False)):
            if (old.dtype, old.rank) != (new.dtype, new.rank):
                raise ShapeError(f"the loop turns a value of {old} into {new}")
            pairs = enumerate(zip(old.shape, new.shape, strict=True))
            changing.update((place, axis) for axis, pair in pairs if not b.same(*pair))
        if len(changing) == len(symbols):
            return graph, list(symbols.values()), mark
        b.roll_back(mark)


def with_own_checks(b: Builder, body: Graph, mark: Mark) -> Graph:
    """What a body needs of a size that changes need not hold once the loop is over."""
    needs = [each for each in b.constraints_since(mark) if body.binds.isdisjoint(each.symbols)]
    return checking(b, body, needs)


def emit_while(
    b: Builder, first: Results, test: Graph, body: Graph, binds: Sequence[Size]
) -> Results:
    """`binds` has the sizes that change. With any, the loop runs on the host.

    They get new symbols in the results, so that later constraints apply to the last sizes only.
    """
    now, following, names = body.inputs, body.outputs, tuple(map(str, binds))
    if not binds:
        body = b.extend(body, lambda: b.like(following, now, "a loop's values"))
    last = b.emit_many("while", first, types_of(now), test=test, body=body, binds=names)
    if not binds:
        return last
    fresh = {name: b.new_symbol() for name in names}
    types = [(x.dtype, [sizes.substitute(dim, fresh) for dim in x.shape]) for x in last]
    return b.host("measure", last, types, binds=list(fresh.values()))


def while_loop(
    b: Builder, first: Results, test: Callable[[Results], Value], body: Callable[[Results], Results]
) -> Results:
    graph, binds, mark = settle(b, first, body)
    graph = with_own_checks(b, graph, mark) if binds else graph
    verdict = b.subgraph(types_of(graph.inputs), lambda *values: [test(values)])
    return emit_while(b, first, verdict, graph, binds)
