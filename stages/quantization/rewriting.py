"""Writes quantised layers into a model's cells, with new variables for their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...backends.interface import Variables
from ...backends.myelin.recipes import rounded
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Cell, Graph, Node, Value
from ...graph.nn.arithmetic import clamp
from ...graph.nn.quantized import quantized_product, round_to_grid
from ...graph.passes import merge_duplicates, prune_cell
from ...graph.rewrite import rewrite
from ...graph.serialize import cell_from_json
from .layers import INT8, Layer


class Rewriting:
    """Collects what takes the place of some nodes. `arrays` has the new variables."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._graphs: dict[Node, Graph] = {}  # each takes its node's operands

    def _variable(self, b: Builder, name: str, array: Array) -> Value:
        self.arrays[name] = np.ascontiguousarray(array)
        return b.variable(name, dtypes.name_of(array.dtype), array.shape)

    def _product(
        self, b: Builder, layer: Layer, node: Node, x: Value, parts: Mapping[str, Value]
    ) -> Value:
        weights = parts["weights"]
        if node.op == "conv" and layer.kind == "pointwise":
            shape, steps = (*node.output.shape[:-1], x.shape[-1]), (1, *node.attrs["strides"], 1)
            x = b.slice(x, [0] * x.rank, shape, steps, in_bounds=True)

        def multiply(left: Value, right: Value) -> Value:
            op, attrs = ("conv", node.attrs) if layer.kind == "spatial" else ("matmul", {})
            return b.emit(op, [left, right], "int32", node.output.shape, **attrs)

        x = b.mul(x, parts["gain"])
        x = b.add(x, parts["shift"]) if "shift" in parts else x
        axes = range(1, x.rank) if layer.kind == "spatial" else [-1]
        levels = round_to_grid(b, x, layer.grid(weights.dtype), axes)
        if weights.dtype == INT8:  # this changes none, and shows a compiler how small they are
            weights = clamp(b, weights, -layer.largest_byte, layer.largest_byte)
        return b.add(
            quantized_product(b, multiply, levels, weights, parts["scales"]), parts["bias"]
        )

    def quantize(self, number: int, layer: Layer, arrays: Mapping[str, Array]) -> None:
        for node, place in layer.nodes.items():
            b, parts = Builder(node.origin), dict[str, Value]()
            first, second = (b.input(x.dtype, x.shape) for x in node.inputs)
            start, width = sum(layer.widths[:place]), layer.widths[place]
            for part, array in arrays.items():
                name = f"quantized/{number}/{part}"
                if part not in ("gain", "shift") and layer.kind != "table":
                    name, array = f"{name}/{place}", array[..., start : start + width]
                if part == "weights" and layer.kind == "spatial":
                    array = array.reshape(second.fixed_shape)
                parts[part] = self._variable(b, name, array)
            if layer.kind == "table":
                rows, scales = (b.gather(x, second, checked=False) for x in parts.values())
                result = b.mul(b.cast(rows, "float32"), b.expand_dims(scales, -1))
            else:
                result = self._product(b, layer, node, first, parts)
            self._graphs[node] = b.finish([result]).graph

    def narrow(self, number: int, layer: Layer, variables: Variables, dtype: str) -> None:
        """Rounds a product's weights to what `myelin.weights` can store, and keeps them float32."""
        matrices = np.split(rounded(layer.matrix(variables), dtype), np.cumsum(layer.widths), 1)
        for node, place in layer.nodes.items():
            recipe = cell_from_json(layer.weights[place].recipe["cell"]).graph.nodes
            if [(each.op, each.attrs.get("perm")) for each in recipe][1:] == [
                ("transpose", (1, 0))
            ]:
                # It may be an embedding table too, whose rows native code reads from these weights.
                self.arrays[recipe[0].attrs["name"]] = np.ascontiguousarray(matrices[place].T)
                continue
            b = Builder(node.origin)
            left, right = (b.input(x.dtype, x.shape) for x in node.inputs)
            name = f"quantized/{number}/weights/{place}"
            right = self._variable(b, name, matrices[place].reshape(right.fixed_shape))
            result = b.emit(node.op, [left, right], "float32", node.output.shape, **node.attrs)
            self._graphs[node] = b.finish([result]).graph

    def cell(self, cell: Cell) -> Cell:
        variables: list[Node] = []

        def replacement(node: Node) -> Sequence[Node]:
            if node not in self._graphs:
                return [node.with_graphs(replaced)]
            graph = self._graphs[node]
            given = dict(zip(graph.inputs, node.inputs, strict=True))
            graph = rewrite(replace(graph, inputs=()), values=given)
            variables.extend(each for each in graph.nodes if each.op == "variable")
            same = Node("reshape", graph.outputs, node.outputs, {}, node.origin)
            return [*(each for each in graph.nodes if each.op != "variable"), same]

        def replaced(graph: Graph) -> Graph:
            return replace(graph, nodes=tuple(x for n in graph.nodes for x in replacement(n)))

        graph = replaced(cell.graph)
        graph = merge_duplicates(replace(graph, nodes=(*variables, *graph.nodes)))
        return prune_cell(Cell(graph, cell.constraints))
