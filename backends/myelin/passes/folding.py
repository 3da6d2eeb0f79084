"""Folds work into the weights of matrix products and convolutions, so that recipes do it once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ....graph import sizes
from ....graph.ir import Graph, Node, Value
from ..weights import Weights
from .editing import count_uses, emit, from_layer, spread
from .projections import rows_of

# An embedding table is multiplied by the next layer's weights if the result is no larger than this.
_MAX_FOLDED_TABLE = 1 << 17


class _Affine(NamedTuple):
    """A product with weights, plus perhaps a weight for each column."""

    product: Node
    bias: Value | None


class _Folder:
    """Replaces a node by others that end in the same value. What is left unused goes later."""

    def __init__(self, graph: Graph) -> None:
        self._uses = count_uses(graph)
        self._weights = Weights()
        self._makers: dict[Value, Node] = {}
        self._embedded: dict[Value, tuple[Value, Value]] = {}  # rows of a table, and their ids

    def fold(self, graph: Graph) -> Graph:
        nodes: list[Node] = []
        # Only a product of the same graph may be written again: one outside a loop must stay there.
        affine: dict[Value, _Affine] = {}
        for node in graph.nodes:
            start = len(nodes)
            if node.graphs:
                nodes.append(self._with_ids(node).with_graphs(self.fold))
            elif (result := self._scale(node, affine, nodes) or self._embed(node, nodes)) is None:
                nodes.append(node)
            else:
                nodes.append(Node("reshape", (result,), node.outputs))
            nodes[start:] = from_layer(node.origin, nodes[start:])
            for new in nodes[start:]:
                self._weights.add(new)
                self._makers.update(dict.fromkeys(new.outputs, new))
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

    def _column_weights(self, value: Value, nodes: list[Node]) -> Value | None:
        """The vector that a value repeats along all axes but the last, if it is a weight."""
        maker = self._makers.get(value)
        source = maker.inputs[0] if maker is not None and maker.op == "broadcast" else value
        if set(source.shape[:-1]) - {1} or source.shape[-1] != value.shape[-1]:
            return None
        if not self._weights.reads_variables(source):
            return None
        return emit(nodes, "reshape", [source], source.shape[-1:])

    def _scale(self, node: Node, affine: dict[Value, _Affine], nodes: list[Node]) -> Value | None:
        """(x W + b) s + t is x (W s) + (b s + t): a batch normalisation costs nothing."""
        if node.op in ("matmul", "conv") and node.output.dtype == "float32":
            right = node.inputs[1]
            if right in self._weights and (node.op == "conv" or right.rank == 2):
                affine[node.output] = _Affine(node, None)
        if node.op not in ("add", "mul"):
            return None
        inner, other = node.inputs if node.inputs[0] in affine else node.inputs[::-1]
        if inner not in affine or self._uses[inner] > 1:
            return None
        vector = self._column_weights(other, nodes)
        if vector is None:
            return None
        (product, bias), (left, right) = affine[inner], affine[inner].product.inputs
        result = product.output
        if node.op == "mul":
            right = emit(nodes, "mul", [right, spread(nodes, vector, right.shape)], right.shape)
            result = Value(result.dtype, result.shape)
            product = replace(product, inputs=(left, right), outputs=(result,))
            nodes.append(product)
        if bias is not None:
            bias = emit(nodes, node.op, [bias, vector], vector.shape)
        elif node.op == "add":
            bias = vector
        affine[node.output] = _Affine(product, bias)
        if bias is None:
            return result
        return emit(nodes, "add", [result, spread(nodes, bias, result.shape)], result.shape)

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
    return _Folder(graph).fold(graph)
