"""Finds the layers that can be quantised, and says what each costs at each precision."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...backends.interface import Variables
from ...backends.myelin.abi import BYTE_WEIGHT, FULL_BYTE_WEIGHT
from ...backends.myelin.weights import Weights
from ...backends.table import MYELIN
from ...bundle.artifacts import PackedWeight
from ...graph import dtypes, sizes
from ...graph.dtypes import Array
from ...graph.ir import Cell, Node, Value, join_origins
from ...graph.nn.quantized import Grid
from ...graph.rewrite import MOVES

FLOAT, INT16, INT8 = "float32", "int16", "int8"
# Times in units of one multiplication in float32, without a dot-product instruction and with one.
_MULTIPLICATION = {INT16: (0.64, 0.51), INT8: (0.42, 0.26)}
_WINOGRAD = 0.62  # of float32, in a 3 by 3 convolution
_PER_ROW, _PER_INPUT, _PER_OUTPUT = 300, 14, 3  # for rounding the input, and scaling the result
_SMALLEST_TABLE = 1 << 16
_FEWEST_COLUMNS = 8


@dataclass(eq=False)
class Layer:
    """The products that share an input and so its rounding, or the lookups in one table.

    A pointwise product treats each row or pixel alone. A spatial one is any other convolution.
    """

    kind: Literal["pointwise", "spatial", "table"]
    is_positive: bool  # whether the graph proves that no input is below zero
    weights: list[PackedWeight]
    has_dot: bool  # whether the targets have a dot product of bytes
    nodes: dict[Node, int] = field(default_factory=dict)  # each with the place of its weights

    @property
    def name(self) -> str:
        origins = join_origins(node.origin for node in self.nodes).split(", ")
        return ", ".join(origins[:3]) + (", ..." if origins[3:] else "")

    @property
    def depth(self) -> int:
        return math.prod(self.weights[0].shape[:-1])

    @property
    def channels(self) -> int:
        return self.weights[0].shape[-2]

    @property
    def widths(self) -> list[int]:
        return [each.shape[-1] for each in self.weights]

    @property
    def size(self) -> int:
        return self.depth * sum(self.widths)

    @property
    def largest_byte(self) -> int:
        """The largest weight of 8 bits that the targets' quickest kernel takes."""
        return FULL_BYTE_WEIGHT if self.has_dot else BYTE_WEIGHT

    def matrix(self, variables: Variables) -> Array:
        """[depth, columns]: the float32 weights of all its products, side by side."""
        parts = (np.concatenate([*MYELIN.evaluate(each, variables)]) for each in self.weights)
        return np.concatenate([part.reshape(self.depth, -1) for part in parts], 1)

    def grid(self, precision: str) -> Grid:
        # Padding stands for zero, so a spatial product cannot shift its input.
        span = "positive" if self.is_positive else "symmetric"
        if precision == INT16:  # the weights get the rest of the int32 that holds a sum
            return Grid("int16", min(2**15 - 1, 4 * math.isqrt(2**31 // self.depth)), span)
        if self.is_positive or self.kind == "pointwise":
            return Grid("uint8", 255, "positive" if self.is_positive else "both")
        return Grid("int8", 127, span)

    def cost(self, precision: str) -> float:
        """The time for one row of the result."""
        if precision == FLOAT:
            node = next(iter(self.nodes))
            steps = {*node.attrs.get("strides", ()), *node.attrs.get("dilations", ())}
            positions = sizes.bounds(sizes.product(node.output.shape[1:-1]))[1]
            is_winograd = self.weights[0].shape[:-2] == (3, 3) and steps == {1}
            is_winograd &= min(self.channels, *self.widths) >= 32 and positions >= 100
            return self.size * (_WINOGRAD if is_winograd else 1)
        rounding = _PER_ROW + _PER_INPUT * self.channels + _PER_OUTPUT * sum(self.widths)
        padded = self.size // self.channels * (self.channels + -self.channels % 4)
        return padded * _MULTIPLICATION[precision][self.has_dot] + rounding


def _positive_values(cell: Cell) -> set[Value]:
    """The values that are never below zero, such as those after a ReLU."""
    found: set[Value] = set()
    keeping = {*MOVES, "slice", "concat", "pad", "pool", "reduce", "add", "mul", "div", "min"}
    for node in cell.graph.walk():
        if len(node.outputs) == 1 and node.output.dtype in dtypes.FLOATS:
            known = [value in found for value in node.inputs]
            if (
                node.op in ("abs", "exp", "sigmoid")
                or (node.op == "constant" and (node.attrs["value"] >= 0).all())
                or (node.op == "max" and any(known))
                or (node.op in keeping and all(known))
            ):
                found.add(node.output)
    return found


def _is_pointwise(node: Node) -> bool:
    if node.op == "matmul":
        return True
    x, filters = node.inputs
    space = tuple(map(sizes.ceildiv, x.shape[1:-1], node.attrs["strides"]))
    is_unpadded = set(node.attrs["low"]) == {0} and space == node.output.shape[1:-1]
    return set(filters.shape[:-2]) == {1} and is_unpadded


def _weights_of(node: Node, weights: Weights) -> Value | None:
    """Those of a node that is worth quantising."""
    if node.op not in ("matmul", "conv", "gather") or weights.makes(node):
        return None
    value = node.inputs[node.op != "gather"]
    if value.dtype != FLOAT or not weights.reads_variables(value) or not value.fixed_size:
        return None
    if node.op == "gather":
        is_table = value.rank == 2 and node.attrs["axis"] == 0
        return value if is_table and value.fixed_size >= _SMALLEST_TABLE else None
    is_plain = value.rank == 2 if node.op == "matmul" else node.attrs["groups"] == 1
    return value if is_plain and value.fixed_shape[-1] >= _FEWEST_COLUMNS else None


def _is_quantised(packed: PackedWeight) -> bool:
    nodes = packed.recipe["cell"]["nodes"]
    return any(op == "variable" and out[0][0] in dtypes.SMALL for op, _, out, _ in nodes)


def _groups(cell: Cell) -> Iterable[list[tuple[Node, PackedWeight]]]:
    weights, groups = Weights(cell.graph), dict[Hashable, list[tuple[Node, PackedWeight]]]()
    for node in cell.graph.walk():
        if value := _weights_of(node, weights):
            packed = weights.pack(value, "plain", FLOAT, 1)
            shares = node.op != "gather" and _is_pointwise(node)
            key = (node.inputs[0], node.attrs.get("strides")) if shares else node
            if not _is_quantised(packed):
                groups.setdefault(key, []).append((node, packed))
    return groups.values()


def find_layers(cells: Mapping[str, Cell], has_dot: bool) -> list[Layer]:
    """In the model's order. Weights that are used again, as in an unrolled loop, are one layer."""
    layers: dict[Hashable, Layer] = {}
    for cell in cells.values():
        positive = _positive_values(cell)
        for group in _groups(cell):
            first = group[0][0]
            layer = Layer("table", False, [packed for _, packed in group], has_dot)
            if first.op != "gather":
                layer.kind = "pointwise" if _is_pointwise(first) else "spatial"
                layer.is_positive = first.inputs[0] in positive
            key = layer.kind, layer.is_positive, *(each.name for each in layer.weights)
            places = {node: place for place, (node, _) in enumerate(group)}
            layers.setdefault(key, layer).nodes.update(places)
    return list(layers.values())
