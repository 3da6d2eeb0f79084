"""Moves loop-invariant nodes out of their loops.

No primitive can fail but `check`, so that is safe even if the loop never runs.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import kernels
from ....graph.ir import Graph, Node, Value
from ....graph.rewrite import rewrite
from ....graph.sizes import Dim, is_static
from .editing import cut, emit, from_layer
from .projections import row_values


def _without_invariants(graph: Graph, outer: list[Node]) -> Graph:
    varying, kept = set(graph.inputs), []
    for node in graph.nodes:
        pure = node.op in kernels.COMPUTABLE or node.op == "variable"
        if pure and varying.isdisjoint(node.inputs):
            outer.append(node)
        else:
            kept.append(node)
            varying.update(node.outputs)
    return Graph(graph.inputs, tuple(kept), graph.outputs)


def _split(
    product: Node, parts: Sequence[Value], rowwise: set[Value], outer: list[Node]
) -> list[Node]:
    """[row, state] times W is the row times one part of W, plus the state times the other."""
    terms, cuts, nodes = [], list[Node](), list[Node]()
    start: Dim = 0
    for part in parts:
        terms.append((part, cut(cuts, product.inputs[1], 0, start, part.shape[-1])))
        start += part.shape[-1]
    # The terms that need only the row are added up first, so that they can be batched together.
    first, *rest = sorted(terms, key=lambda term: term[0] not in rowwise)
    total = emit(nodes, "matmul", first, product.output.shape)
    for term in rest:
        total = emit(nodes, "add", [total, emit(nodes, "matmul", term, total.shape)], total.shape)
    outer += from_layer(product.origin, cuts)
    return from_layer(product.origin, [*nodes[:-1], Node("add", nodes[-1].inputs, product.outputs)])


def _with_split_products(scan: Node, outer: list[Node]) -> Node:
    body, rowwise = scan.attrs["body"], row_values(scan)
    inner = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
    joins = {
        node.output: node.inputs
        for node in body.nodes
        if node.op == "concat"
        and node.attrs["axis"] == node.output.rank - 1
        and is_static(part.shape[-1] for part in node.inputs)
        and len({part in rowwise for part in node.inputs}) == 2
    }
    nodes = []
    for node in body.nodes:
        splits = node.op == "matmul" and node.inputs[0] in joins and node.output.dtype == "float32"
        if splits and node.inputs[1] not in inner and node.inputs[1].rank == 2:
            nodes += _split(node, joins[node.inputs[0]], rowwise, outer)
        else:
            nodes.append(node)
    return scan.with_graphs(lambda _: Graph(body.inputs, tuple(nodes), body.outputs))


def _hoist(node: Node, nodes: list[Node]) -> Sequence[Value] | None:
    if node.op not in ("scan", "while"):
        return None
    loop = node.with_graphs(lambda inner: _without_invariants(inner, nodes))
    nodes.append(_with_split_products(loop, nodes) if node.op == "scan" else loop)
    return node.outputs


def hoist_invariants(graph: Graph) -> Graph:
    """Also splits `concat(row, state) @ W` in a scan, so that the row's product can be batched."""
    return rewrite(graph, _hoist)
