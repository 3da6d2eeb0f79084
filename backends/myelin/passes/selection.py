"""Stops sorting where only the first few places of the order are used, as in a top-k."""

from __future__ import annotations

from dataclasses import replace

from ....graph.ir import Graph, Node, Value
from .editing import count_uses

# Selecting takes this many steps for a key at worst, and usually one.
_MAX_SELECTED = 32


def _keeps_first(node: Node) -> bool:
    *rows, count = node.output.shape
    if set(node.attrs["starts"]) != {0} or set(node.attrs["steps"]) != {1}:
        return False
    few = isinstance(count, int) and 0 < count <= _MAX_SELECTED
    return few and tuple(rows) == node.inputs[0].shape[:-1]


def select_first(graph: Graph) -> Graph:
    """Replaces such an `argsort` and its slice by one `argsort_first`."""
    uses = count_uses(graph)

    def changed(inner: Graph) -> Graph:
        sorts: dict[Value, Node] = {}
        nodes = []
        for node in inner.nodes:
            if node.op == "argsort" and uses[node.output] == 1:
                sorts[node.output] = node
            if node.op == "slice" and node.inputs[0] in sorts and _keeps_first(node):
                sort = sorts[node.inputs[0]]
                nodes.append(replace(sort, op="argsort_first", outputs=node.outputs))
            else:
                nodes.append(node.with_graphs(changed) if node.graphs else node)
        return Graph(inner.inputs, tuple(nodes), inner.outputs)

    return changed(graph)
