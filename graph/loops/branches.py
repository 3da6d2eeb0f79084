"""Emits a `cond` whose branches may give other sizes, and need other sizes, than each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .. import dtypes, kernels, sizes
from ..builder import Builder, Results
from ..constraints import ShapeError
from ..ir import SIZES_DO_NOT_FIT, Constraint, Graph, Node, Value
from ..rewrite import prune
from ..sizes import Dim, Size

T = TypeVar("T")
_MAX_SEARCHED_NODES = 256
_MAX_CHEAP_ELEMENTS = 16


@dataclass
class Branch:
    graph: Graph
    needs_host: bool  # whether it checks sizes that compiled code would take for granted


def tests_sizes(b: Builder, condition: Value) -> bool:
    """Whether a condition is computed from sizes, and so may guard what its branches need."""
    pending, seen = [condition], {condition}
    while pending and len(seen) < _MAX_SEARCHED_NODES:
        node = b.producer(pending.pop())
        if node and node.op == "size":
            return True
        # Floats, and what the host returns, are data, though a size may have gone into them.
        if node and node.op != "host" and node.outputs[0].dtype not in dtypes.FLOATS:
            pending += [value for value in node.inputs if value not in seen]
            seen.update(node.inputs)
    return False


def checking(b: Builder, graph: Graph, constraints: Sequence[Constraint]) -> Graph:
    """The graph with these constraints as checks, so that they apply only if it runs."""

    def checks() -> Sequence[Value]:
        for each in constraints:
            compare = b.eq if each.relation == "==" else b.le
            message = f"{SIZES_DO_NOT_FIT}: {each.reason} needs other sizes"
            with b.origin(each.origin):
                b.check(compare(b.size(each.right), b.size(each.left)), message)
        return ()

    b.drop_constraints(constraints)
    return Graph(graph.inputs, (*b.subgraph([], checks).nodes, *graph.nodes), graph.outputs)


def trace(b: Builder, body: Callable[[], Results], guards_sizes: bool) -> Branch:
    """Builds a branch. What it needs of the sizes is a guess, unless the condition guards them."""
    mark = b.mark()
    graph = b.subgraph([], body)
    local = [each for each in b.constraints_since(mark) if graph.binds.isdisjoint(each.symbols)]
    if not guards_sizes:
        b.guesses += local
    b.seal(each for each in b.constraints_since(mark) if each not in local)
    if not guards_sizes and not b.choices.general:
        return Branch(graph, False)
    # The condition may be what makes this branch's sizes fit, so a call must not demand that they
    # do. Compiled code relies on constraints, but the host can check them as it goes.
    return Branch(checking(b, graph, local), bool(local))


def _is_cheap(node: Node) -> bool:
    """Whether a node costs less than a jump would."""
    return node.op in ("check", "size") or (
        node.op in kernels.COMPUTABLE
        and sizes.is_static(node.dims())
        and all(sizes.is_static(value.shape) for value in node.inputs[node.op == "slice" :])
        and all(value.fixed_size <= _MAX_CHEAP_ELEMENTS for value in node.outputs)
    )


def _both(b: Builder, condition: Value, graphs: Sequence[Graph]) -> list[Value]:
    """Computes both branches and selects. So guarded assertions and Python's `and` need no jump."""
    for graph, skipped in zip(graphs, (b.unary("not", condition), condition), strict=True):
        for node in graph.nodes:
            if node.op == "check":
                with b.origin(node.origin):
                    b.check(b.binary("or", skipped, node.inputs[0]), node.attrs["message"])
            else:
                b.append(node)
    results = []
    for then, otherwise in zip(graphs[0].outputs, graphs[1].outputs, strict=True):
        known = b.constant_value(otherwise)
        is_false = otherwise is condition or (known is not None and not known.any())
        if then.dtype == "bool" and is_false:
            results.append(b.binary("and", condition, then))
        else:
            results.append(b.select(condition, then, otherwise))
    return results


def emit_cond(b: Builder, condition: Value, sides: Sequence[Branch]) -> Results:
    """The outputs of the first branch or the second. A size in which they differ gets a symbol."""
    values = [side.graph.outputs for side in sides]
    binds: list[Size] = [b.new_symbol()] if any(side.needs_host for side in sides) else []
    inner = sides[0].graph.binds | sides[1].graph.binds
    symbols: dict[tuple[Dim, Dim], Size] = {}

    def joined(one: Dim, other: Dim) -> Dim:
        outer = [dim for dim in (one, other) if inner.isdisjoint(sizes.symbols([dim]))]
        if outer and b.same(one, other):
            return outer[0]
        if (one, other) not in symbols:
            symbols[one, other] = b.new_symbol()
        return symbols[one, other]

    shapes = [tuple(map(joined, x.shape, y.shape)) for x, y in zip(*values, strict=True)]
    binds += symbols.values()

    def finished(graph: Graph) -> Graph:
        pairs = zip(graph.outputs, shapes, strict=True)
        fitted = (b.coerce(x, shape, "branches") for x, shape in pairs)
        return prune(graph if binds else b.extend(graph, lambda: fitted))

    graphs = [finished(side.graph) for side in sides]
    if not binds and all(_is_cheap(node) for graph in graphs for node in graph.nodes):
        return _both(b, condition, graphs)
    types = [(value.dtype, shape) for value, shape in zip(values[0], shapes, strict=True)]
    names = tuple(map(str, binds))
    return b.emit_many("cond", [condition], types, then=graphs[0], otherwise=graphs[1], binds=names)


def cond(
    b: Builder, condition: Value, then: Callable[[], Results], otherwise: Callable[[], Results]
) -> Results:
    """Runs one of two functions, by a bool scalar. Their results must agree in type and rank."""
    if (known := b.evaluate(condition)) is not None:
        return then() if known else otherwise()
    guards_sizes = tests_sizes(b, condition)
    sides = [trace(b, body, guards_sizes) for body in (then, otherwise)]
    if len({tuple((x.dtype, x.rank) for x in side.graph.outputs) for side in sides}) > 1:
        raise ShapeError("its branches give results of different types or ranks")
    return emit_cond(b, condition, sides)


def by_halves(
    b: Builder, index: Value, count: int, run: Callable[[int], T], choose: Callable[..., T]
) -> T:
    """Runs one of many branches, by `choose(condition, then, otherwise)` nested only a few deep.

    An index that is out of range takes the last.
    """
    chosen = b.select(b.lt(index, 0), count, index)

    def among(low: int, high: int) -> T:
        if high - low == 1:
            return run(low)
        middle = (low + high) // 2
        return choose(b.lt(chosen, middle), lambda: among(low, middle), lambda: among(middle, high))

    return among(0, count)
