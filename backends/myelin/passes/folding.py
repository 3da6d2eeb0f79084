"""Folds small embedding tables into the weights of the next layer, so that recipes do that once.

A scale or a second bias is never folded into a product's weights: where large terms cancel, that
loses digits which the model's own order keeps. They are cheap in the product's epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....graph import sizes
from ....graph.ir import Graph, Node, Value
from ..weights import Weights
from .editing import emit, from_layer
from .projections import rows_of

# An embedding table is multiplied by the next layer's weights if the result is no larger than this.
_MAX_FOLDED_TABLE = 1 << 17


class _Folder:
    """Replaces a node by others that end in the same value. What is left unused goes later."""

    def __init__(self) -> None:
        self._weights = Weights()
        self._embedded: dict[Value, tuple[Value, Value]] = {}  # rows of a table, and their ids

    def fold(self, graph: Graph) -> Graph:
        nodes: list[Node] = []
        for node in graph.nodes:
            start = len(nodes)
            if node.graphs:
                nodes.append(self._with_ids(node).with_graphs(self.fold))
            elif (result := self._embed(node, nodes)) is None:
                nodes.append(node)
            else:
                nodes.append(Node("reshape", (result,), node.outputs))
            nodes[start:] = from_layer(node.origin, nodes[start:])
            for new in nodes[start:]:
                self._weights.add(new)
        return Graph(graph.inputs, tuple(nodes), graph.outputs)

    def _with_ids(self, node: Node) -> Node:
        """Gives a scan over rows of an embedding table their ids as well."""
        if node.op != "scan":
            return node
        body, first = node.attrs["body"], node.attrs["bounded"] + node.attrs["carries"]
        xs, inputs = list(node.inputs), list(body.inputs)
        for x, row in zip(node.inputs[first:], rows_of(node), strict=True):
            if x in self._embedded and row.rank:
                table, ids = self._embedded[x]
                xs.append(ids)
                inputs.append(Value(ids.dtype, row.shape[:-1]))
                self._embedded[row] = table, inputs[-1]
        attrs = {**node.attrs, "body": Graph(tuple(inputs), body.nodes, body.outputs)}
        return replace(node, inputs=tuple(xs), attrs=attrs)

    def _embed(self, node: Node, nodes: list[Node]) -> Value | None:
        """Rows of E times W are rows of E W."""
        if node.op == "gather" and node.attrs["axis"] == 0 and node.output.dtype == "float32":
            table, ids = node.inputs
            if table.rank == 2 and table in self._weights and 0 not in table.shape:
                self._embedded[node.output] = table, ids
        if not node.inputs or node.inputs[0] not in self._embedded:
            return None
        table, ids = self._embedded[node.inputs[0]]
        if node.op != "matmul":
            if (attrs := _on_ids(node)) is not None:
                moved = emit(nodes, node.op, [ids], node.output.shape[:-1], **attrs)
                self._embedded[node.output] = table, moved
            return None
        right = node.inputs[1]
        if right.rank != 2 or right not in self._weights:
            return None
        shape = (table.shape[0], right.shape[1])
        if math.prod(sizes.evaluate_shape(shape, {})) > _MAX_FOLDED_TABLE:
            return None
        folded = emit(nodes, "matmul", [table, right], shape)
        return emit(nodes, "gather", [folded, ids], node.output.shape, axis=0)


def _on_ids(node: Node) -> dict[str, Sequence[sizes.Dim]] | None:
    """The attributes that move ids as the node moves rows, if it leaves each row whole."""
    if node.op not in ("reshape", "transpose", "slice"):
        return None
    if node.output.shape[-1:] != node.inputs[0].shape[-1:]:
        return None
    unchanged = {"perm": node.output.rank - 1, "starts": 0, "steps": 1}
    if any(items[-1] != unchanged[name] for name, items in node.attrs.items()):
        return None
    return {name: items[:-1] for name, items in node.attrs.items()}


def fold_into_weights(graph: Graph) -> Graph:
    return _Folder().fold(graph)
