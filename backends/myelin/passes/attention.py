"""Finds attention, and keeps as composites the cases that its kernel suits."""

from __future__ import annotations

from ....graph import sizes
from ....graph.ir import Graph, Node
from ....graph.recognise import NearMiss, inline, recognise
from ..weights import Weights

# With fewer queries, keys or features than this, the separate steps are as fast.
_FEWEST = 16
# The kernel keeps the results of a block of queries on the stack.
_MOST_FEATURES = 128


def _objection(node: Node, weights: Weights) -> str | None:
    queries, keys, values = node.inputs[:3]
    rows, (depth, count) = sizes.product(queries.shape[keys.rank - 2 : -1]), keys.shape[-2:]
    features = values.shape[-1]
    if not isinstance(depth, int) or not depth or not isinstance(features, int):
        return "the size of its heads is not fixed"
    if not _FEWEST <= features <= _MOST_FEATURES:
        return f"its heads have {features} features, not {_FEWEST} to {_MOST_FEATURES}"
    if min(sizes.bounds(rows)[1], sizes.bounds(count)[1]) < _FEWEST:
        return f"with under {_FEWEST} queries or keys, separate steps are as fast"
    if any(weights.repeated_in(x) is not None for x in (keys, values)):
        return "its keys or values are weights, which are packed for separate products"
    return None


def fuse(graph: Graph, misses: list[NearMiss]) -> Graph:
    graph = recognise(graph, misses)
    if all(node.op != "composite" for node in graph.walk()):
        return graph
    weights = Weights(graph)

    def stays_apart(node: Node) -> bool:
        if reason := _objection(node, weights):
            misses.append(NearMiss("attention", node.origin, reason))
        return bool(reason)

    return inline(graph, stays_apart)
