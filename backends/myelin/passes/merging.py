"""Merges products that share their left operand, where one alone would not fill a tile."""

from __future__ import annotations

from collections import defaultdict

from ....graph import sizes
from ....graph.ir import Graph, Node, Value, join_origins
from ..weights import Weights
from .editing import cut, emit, from_layer

# A wider product gains nothing, and would lose its own fused epilogue.
_NARROW = 64
_MAX_MERGED = 16


def _is_narrow(node: Node, weights: Weights) -> bool:
    if node.op != "matmul" or node.output.dtype != "float32" or node.output in weights:
        return False
    right = node.inputs[1]
    return right.rank == 2 and right in weights and sizes.evaluate(right.shape[1], {}) < _NARROW


def _merge(group: list[Node]) -> list[Node]:
    nodes: list[Node] = []
    left, rights = group[0].inputs[0], [node.inputs[1] for node in group]
    columns = sum(right.shape[1] for right in rights)
    joined = emit(nodes, "concat", rights, (rights[0].shape[0], columns), axis=1)
    product = emit(nodes, "matmul", [left, joined], (*left.shape[:-1], columns))
    start: sizes.Dim = 0
    for node, right in zip(group, rights, strict=True):
        part = cut(nodes, product, left.rank - 1, start, right.shape[1])
        nodes.append(Node("reshape", (part,), node.outputs, {}, node.origin))
        start += right.shape[1]
    return from_layer(join_origins(node.origin for node in group), nodes)


def _merged(graph: Graph, weights: Weights) -> Graph:
    groups: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if _is_narrow(node, weights) and len(groups[node.inputs[0]]) < _MAX_MERGED:
            groups[node.inputs[0]].append(node)
    group_of = {node: group for group in groups.values() if len(group) > 1 for node in group}
    # What depends on weights alone comes first, so that a group's first product finds them all.
    nodes = [node for node in graph.nodes if weights.makes(node)]
    for node in graph.nodes:
        if node.graphs:
            nodes.append(node.with_graphs(lambda inner: _merged(inner, weights)))
        elif node in group_of:
            if node is group_of[node][0]:
                nodes += _merge(group_of[node])
        elif not weights.makes(node):
            nodes.append(node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def merge_products(graph: Graph) -> Graph:
    return _merged(graph, Weights(graph))
