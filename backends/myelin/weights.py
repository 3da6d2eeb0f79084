"""Finds the values that depend on weights and constants alone, and writes their recipes."""

from __future__ import annotations

import hashlib
import json
from typing import NamedTuple

from ...bundle.artifacts import PackedWeight
from ...graph import kernels, primitives, sizes
from ...graph.ir import Cell, Graph, Node, Value
from ...graph.serialize import cell_to_json
from . import recipes

VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice"})
# What goes beyond these limits is computed on each call instead.
MAX_RECIPE_DEPTH = 48
MAX_RECIPE_NODES = 1024
_SMALL = 1 << 16
_MAX_GROWTH = 4


class _Derivation(NamedTuple):
    node: Node
    depth: int
    nodes: int  # counted as a tree, which is how a recipe is evaluated
    distinct: int  # about how many of the elements are not broadcast copies
    variable: bool


class Weights:
    def __init__(self, graph: Graph | None = None) -> None:
        self._derived: dict[Value, _Derivation] = {}
        self._broadcast: dict[Value, Value] = {}  # the operand of each broadcast
        self._matrices: dict[str, Value] = {}  # right operands that are a variable, transposed
        for node in graph.walk() if graph else ():
            self.add(node)
            if node.op == "matmul" and (right := node.inputs[1]).rank == 2 and right in self:
                name, axes = self._variable_of(right)
                if name and axes == [1, 0]:
                    self._matrices.setdefault(name, right)

    def __contains__(self, value: Value) -> bool:
        """Whether a recipe can make the value, and it is worth its room in the store."""
        found = self._derived.get(value)
        return found is not None and value.fixed_size <= max(_SMALL, _MAX_GROWTH * found.distinct)

    @property
    def size(self) -> int:
        """The number of elements in all variables."""
        nodes = (each.node for each in self._derived.values() if each.node.op == "variable")
        return sum({node.attrs["name"]: node.output.fixed_size for node in nodes}.values())

    def makes(self, node: Node) -> bool:
        """Whether the node depends on nothing but weights and constants."""
        return len(node.outputs) == 1 and node.output in self._derived

    def reads_variables(self, value: Value) -> bool:
        return value in self and self._derived[value].variable

    def repeated_in(self, value: Value) -> Value | None:
        """The value if it is weights, or its operand if it is a broadcast of weights."""
        source = self._broadcast.get(value, value)
        return next((x for x in (source, value) if self.reads_variables(x)), None)

    def add(self, node: Node) -> None:
        """Takes note of a node. Those that make its operands come first."""
        if node.op == "broadcast":
            self._broadcast[node.output] = node.inputs[0]
        if not all(value in self._derived for value in node.inputs) or len(node.outputs) != 1:
            return
        if node.op not in kernels.COMPUTABLE | {"variable"} or not sizes.is_static(node.dims()):
            return
        operands = [self._derived[value] for value in node.inputs]
        if not recipes.is_windowed(node, [operand.node for operand in operands]) and any(
            value.fixed_size > recipes.CHUNK for value in (*node.inputs, node.output)
        ):
            return
        distinct = node.output.fixed_size
        if node.op in VIEWS or node.op in primitives.ELEMENTWISE:
            distinct = min(distinct, max(operand.distinct for operand in operands))
        found = _Derivation(
            node,
            1 + max((operand.depth for operand in operands), default=0),
            1 + sum(operand.nodes for operand in operands),
            distinct,
            node.op == "variable" or any(operand.variable for operand in operands),
        )
        if found.depth <= MAX_RECIPE_DEPTH and found.nodes <= MAX_RECIPE_NODES:
            self._derived[node.output] = found

    def _variable_of(self, value: Value) -> tuple[str, list[int]]:
        """The variable that a value only rearranges, if any, and the order of its longer axes."""
        node = self._derived[value].node
        long = [axis for axis, dim in enumerate(value.shape) if dim != 1]
        if node.op == "variable":
            return node.attrs["name"], [*range(len(long))]
        if node.op == "transpose":
            name, axes = self._variable_of(node.inputs[0])
            taken = [node.attrs["perm"][axis] for axis in long]
            return name, [axes[sorted(taken).index(axis)] for axis in taken] if name else []
        if node.op in ("reshape", "broadcast") and recipes.only_moves_ones(node):
            return self._variable_of(node.inputs[0])
        return "", []

    def multiplied_transpose(self, table: Value) -> Value | None:
        """For tied embeddings: the transpose of the table, if a product has it as its matrix."""
        name, axes = self._variable_of(table)
        return self._matrices.get(name) if axes == [0, 1] else None

    def transposed(self, matrix: Value) -> Value:
        result = Value(matrix.dtype, matrix.shape[::-1])
        self._derived[result] = self._derived[matrix]._replace(
            node=Node("transpose", (matrix,), (result,), {"perm": (1, 0)})
        )
        return result

    def _nodes(self, value: Value, found: dict[Node, None]) -> None:
        node = self._derived[value].node
        if node not in found:
            for operand in node.inputs:
                self._nodes(operand, found)
            found[node] = None

    def pack(self, value: Value, layout: str, dtype: str, groups: int) -> PackedWeight:
        nodes: dict[Node, None] = {}
        self._nodes(value, nodes)
        cell = cell_to_json(Cell(Graph((), tuple(nodes), (value,))))
        recipe = {"cell": cell, "layout": layout, "groups": groups}
        digest = hashlib.sha256(json.dumps([recipe, dtype], sort_keys=True).encode()).hexdigest()
        shape = recipes.shape_of(value.fixed_shape, layout, groups)
        return PackedWeight(f"myelin/{digest[:32]}", dtype, shape, recipe)
