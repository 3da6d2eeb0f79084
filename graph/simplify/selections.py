"""Compiles `where(mask)` inside loops and branches, which it would otherwise send to the host.

The number of its rows depends on the data. It gets room for all positions instead, the true ones
first, and whatever reads it ignores the rest, as for a cache that grows in a loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .. import sizes
from ..builder import Builder
from ..ir import SIZES_DO_NOT_FIT, Cell, Constraint, Graph, Node, Value
from ..loops import padding
from ..partition import needs_host
from ..rewrite import rewrite
from ..sizes import Dim


class _Padder(padding.Padder):
    def _pad_scatter(self, node: Node, x: Value, _: Value, updates: Value) -> Sequence[Value]:
        rows = self._masked(node.inputs[1], [0], -1)  # a scatter drops these
        return self._copy(node, x, rows, updates)


def _is_plain_scatter(node: Node) -> bool:
    is_signed = node.op == "scatter" and node.inputs[1].dtype in ("int32", "int64")
    return is_signed and not padding.grows(*node.output.shape)


def _positions(b: Builder, mask: Value, room: Dim) -> tuple[Value, Value]:
    """The coordinates of the true elements, in `room` rows, and how many there are."""
    flat = b.reshape(mask, [sizes.product(mask.shape)])
    ones = b.cast(flat, "int64")
    rows = b.select(flat, b.sub(b.cumulate("add", ones, 0), 1), -1)
    places = b.scatter(b.full([room], 0, "int64"), rows, b.iota(flat.shape[0]), "set")
    columns = [
        b.binary("rem", b.div(places, sizes.product(mask.shape[axis + 1 :])), dim)
        for axis, dim in enumerate(mask.shape)
    ]
    return b.stack(columns, 1), b.reduce("add", ones, [0])


def _padded(graph: Graph, where: Node, constraints: Sequence[Constraint]) -> Graph | None:
    (mask,), (name,), place = where.inputs, where.attrs["binds"], graph.nodes.index(where)
    # The padder's symbol for what varies stands for the number of rows here.
    count = {name: sizes.symbol(padding.ITERATION)}
    rest = rewrite(Graph(where.outputs, graph.nodes[place + 1 :], graph.outputs), symbols=count)
    room = sizes.maximum(sizes.product(mask.shape), 1)
    needs = [each for each in constraints if name in each.symbols]
    if (
        any(padding.grows(*value.shape) for value in rest.outputs)
        or not padding.can_pad(
            Graph((), tuple(n for n in rest.nodes if not _is_plain_scatter(n)), ())
        )
        or not all(  # the padded nodes rely on these too
            each.relation == ">="
            and sizes.is_nonnegative(sizes.substitute(each.left - each.right, {name: room}))
            for each in needs
        )
    ):
        return None
    b = Builder(where.origin)

    def body() -> Sequence[Value]:
        coordinates, rows = _positions(b, mask, room)
        padder = _Padder(b, rows, room)
        padder.values[rest.inputs[0]] = coordinates
        for each in needs:
            gap = padder.now(sizes.substitute(each.left - each.right, count))
            b.check(b.le(0, gap), f"{SIZES_DO_NOT_FIT}: {each.reason} needs other sizes")
        padder.add(rest.nodes)
        return rest.outputs

    return b.extend(Graph(graph.inputs, graph.nodes[:place], ()), body)


def _is_where(node: Node) -> bool:
    return node.attrs.get("function") == "sets.where" and node.inputs[0].rank > 0


def compile_selections(cell: Cell) -> Cell:
    """Changes only the loops and branches that then need nothing more from the host."""

    def changed(graph: Graph) -> Graph:
        nodes = tuple(node.with_graphs(changed) if node.graphs else node for node in graph.nodes)
        graph = replace(graph, nodes=nodes)
        while (where := next(filter(_is_where, graph.nodes), None)) and (
            new := _padded(graph, where, cell.constraints)
        ):
            graph = new
        return graph

    nodes = list(cell.graph.nodes)
    for place, node in enumerate(nodes):
        if any(_is_where(inner) for graph in node.graphs for inner in graph.walk()):
            new = node.with_graphs(changed)
            nodes[place] = node if needs_host(new) else new
    return replace(cell, graph=replace(cell.graph, nodes=tuple(nodes)))
