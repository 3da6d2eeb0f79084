"""Loops whose values may change their sizes, which ONNX allows and does not declare."""

from __future__ import annotations

from collections.abc import Callable

from ...graph import sizes
from ...graph.builder import Builder, Results
from ...graph.emitter import Mark, ShapeError
from ...graph.ir import Graph, Value, types_of
from ...graph.loops.branches import checking
from ...graph.sizes import Size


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


def while_loop(
    b: Builder, first: Results, test: Callable[[Results], Value], body: Callable[[Results], Results]
) -> Results:
    """It compiles if no size changes, and otherwise runs on the host."""
    graph, binds, mark = settle(b, first, body)
    now, following = graph.inputs, graph.outputs
    if binds:
        # What the body needs of a size that changes need not hold once the loop is over.
        needs = [c for c in b.constraints_since(mark) if graph.binds.isdisjoint(c.symbols)]
        graph = checking(b, graph, needs)
    else:
        graph = b.extend(graph, lambda: b.like(following, now, "a loop's values"))
    verdict = b.subgraph(types_of(now), lambda *values: [test(values)])
    names = tuple(map(str, binds))
    last = b.emit_many("while", first, types_of(now), test=verdict, body=graph, binds=names)
    if not binds:
        return last
    fresh = {name: b.new_symbol() for name in names}
    types = [(x.dtype, [sizes.substitute(dim, fresh) for dim in x.shape]) for x in last]
    return b.host("measure", last, types, binds=list(fresh.values()))
