"""Writes one step of a DRAGNN cell in the operations of SLING's Myelin, and reads it back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.interface import CannotCompile
from ...graph import kernels, primitives
from ...graph.dtypes import Array
from ...graph.ir import Node, Value
from ...graph.model import Function
from .file import TYPES, Flow, FlowOperation, FlowVariable

# The primitives that are one operation of Myelin's, with the same operands.
_OPERATIONS = {
    **{op: op.title() for op in ("add", "sub", "mul", "neg", "abs", "sqrt", "exp", "log")},
    **{op: op.title() for op in ("div", "tanh", "sigmoid", "erf")},
    "max": "Maximum",
    "min": "Minimum",
    "lt": "Less",
    "select": "Cond",
}
_REDUCTIONS = {"add": "Sum", "max": "Max", "min": "Min"}


class _FlowBuilder:
    """Translates a cell into a flow, node by node.

    Every activation is one row `[1, n]`, since Myelin's Reshape fails on references.
    A value of the cell is a constant, a list of ids, or a row. A row of one element may stand for
    a longer one, which Myelin's elementwise operations broadcast.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.variables: dict[str, FlowVariable] = {}
        self.operations: dict[str, FlowOperation] = {}
        self._constants: dict[Value, Array] = {}
        self._ids: dict[Value, list[str]] = {}
        self._rows: dict[Value, str] = {}

    def _add(self, label: str, kind: str, shape: tuple[int, ...], data: Array | None = None) -> str:
        name = f"{self._name}/{label}_{len(self.variables)}"
        self.variables[name] = FlowVariable(name, kind, shape, data)
        return name

    def _constant(self, numbers: Any, kind: str = "float") -> str:
        data = np.asarray(numbers, TYPES[kind])
        return self._add("Const", kind, data.shape, data)

    def _emit(self, kind: str, inputs: Sequence[str], *shape: int, **attrs: str) -> str:
        name = self._add(kind, "float", shape)
        self.operations[name] = FlowOperation(name, kind, tuple(inputs), (name,), attrs)
        return name

    def _width(self, name: str) -> int:
        return math.prod(self.variables[name].shape)

    def _operand(self, value: Value) -> str:
        if value in self._rows:
            return self._rows[value]
        return self._constant(self._constants[value].reshape(1, -1))

    def _copy(self, name: str, width: int) -> str:
        # Myelin would remove an Identity.
        return self._emit("Add", [self._constant(np.zeros((1, width))), name], 1, width)

    def _row(self, value: Value) -> str:
        name, width = self._operand(value), value.fixed_size
        return name if self.variables[name].shape == (1, width) else self._copy(name, width)

    def _joined(self, rows: Sequence[str]) -> str:
        if len(rows) == 1:
            return rows[0]
        inputs, width = [*rows, self._constant(1, "int32")], sum(map(self._width, rows))
        return self._emit("ConcatV2", inputs, 1, width, N=str(len(rows)))

    def _alias(self, name: str, alias: str) -> str:
        aliases = tuple(sorted([*self.variables[name].aliases, alias]))
        self.variables[name] = replace(self.variables[name], aliases=aliases, is_reference=True)
        return name

    def input(self, name: str, value: Value) -> None:
        alias = f"INPUT/{name}"
        if value.dtype == "int32":
            self._ids[value] = [self._alias(self._add("Placeholder", "int32", (1,)), alias)]
        else:
            row = self._add("Placeholder", "float", (1, value.fixed_size))
            self._rows[value] = self._alias(row, alias)

    def output(self, name: str, value: Value) -> None:
        row = self._row(value)
        if row not in self.operations:
            row = self._rows[value] = self._copy(row, value.fixed_size)
        # Unless it is marked, Myelin fuses away an output that another operation reads.
        operation = self.operations[row]
        self.operations[row] = replace(operation, attrs={**operation.attrs, "output": "true"})
        self._alias(row, f"OUTPUT/{name}")

    def node(self, node: Node) -> None:
        if node.op not in kernels.COMPUTABLE or len(node.outputs) != 1:
            raise self._refusal(node)
        if all(value in self._constants for value in node.inputs):
            operands = [self._constants[value] for value in node.inputs]
            (self._constants[node.output],) = kernels.compute(node, operands, {})
        elif any(value in self._ids for value in node.inputs):
            self._use_ids(node)
        elif node.output.dtype not in ("float32", "bool"):  # Myelin's masks are floats
            raise self._refusal(node)
        elif node.op in primitives.ELEMENTWISE:
            self._rows[node.output] = self._elementwise(node)
        else:
            self._rows[node.output] = self._structured(node)

    def _refusal(self, node: Node) -> CannotCompile:
        return CannotCompile(
            f"component {self._name!r}: Myelin's flows have nothing for {node.op} of "
            f"{list(node.inputs)}; leave it out of --myelin_components, or use `cellmill convert`"
        )

    def _is_zero(self, value: Value) -> bool:
        return not np.any(self._constants.get(value, True))

    def _use_ids(self, node: Node) -> None:
        first, last = node.inputs[0], node.inputs[-1]
        is_list = all(value in self._ids for value in node.inputs) and _is_one_run(node)
        if node.op in ("reshape", "concat") and is_list:
            self._ids[node.output] = [name for value in node.inputs for name in self._ids[value]]
        elif node.op == "lt" and self._is_zero(last):
            # Google's runtime never passes a negative id, and Myelin cannot compare integers.
            self._constants[node.output] = np.zeros(node.output.fixed_shape, bool)
        elif node.op == "gather" and first in self._constants and node.attrs["axis"] == 0:
            matrix = self._constants[first].reshape(first.fixed_shape[0], -1)
            table, width = self._constant(matrix), matrix.shape[1]
            rows = [self._emit("Gather", [table, name], 1, width) for name in self._ids[last]]
            self._rows[node.output] = self._joined(rows)
        else:
            raise self._refusal(node)

    def _elementwise(self, node: Node) -> str:
        if node.op == "select" and self._is_zero(node.inputs[0]):
            return self._operand(node.inputs[2])
        is_relu = node.op == "max" and self._is_zero(node.inputs[1])
        inputs = [self._operand(value) for value in node.inputs[: 1 if is_relu else None]]
        shape = np.broadcast_shapes(*(self.variables[name].shape for name in inputs))
        if node.op == "expm1":
            return self._emit("Sub", [self._emit("Exp", inputs, *shape), self._constant(1)], *shape)
        if node.op == "erfc":
            return self._emit("Sub", [self._constant(1), self._emit("Erf", inputs, *shape)], *shape)
        if node.op == "log1p":
            total = self._emit("Add", [*inputs, self._constant(1)], *shape)
            return self._emit("Log", [total], *shape)
        if node.op not in _OPERATIONS:
            raise self._refusal(node)
        return self._emit("Relu" if is_relu else _OPERATIONS[node.op], inputs, *shape)

    def _structured(self, node: Node) -> str:
        first, last, width = node.inputs[0], node.inputs[-1], node.output.fixed_size
        if node.op == "reshape" or (node.op == "broadcast" and first.fixed_size == 1):
            return self._rows[first]
        if node.op == "concat" and _is_one_run(node):
            return self._joined([self._row(value) for value in node.inputs])
        if node.op == "slice" and _is_one_run(node):
            start = np.ravel_multi_index(node.attrs["starts"], first.fixed_shape)
            window = [self._constant(pair, "int32") for pair in ([0, start], [1, width])]
            return self._emit("Slice", [self._row(first), *window], 1, width)
        if (
            node.op == "matmul"
            and last in self._constants
            and last.fixed_size == first.fixed_size * width
        ):
            matrix = self._constant(self._constants[last].reshape(-1, width))
            return self._emit("MatMul", [self._row(first), matrix], 1, width)
        if node.op == "reduce" and node.attrs["kind"] in _REDUCTIONS and width == 1:
            return self._emit(_REDUCTIONS[node.attrs["kind"]], [self._row(first)])
        raise self._refusal(node)


def _is_one_run(node: Node) -> bool:
    """Whether a reshape, concat or slice moves whole runs of memory, one for each operand."""
    axis = node.attrs.get("axis", -1 if node.op == "slice" else 0)
    steps = set(node.attrs.get("steps", ()))
    return math.prod(node.output.fixed_shape[:axis]) == 1 and steps <= {1}


def to_flow(function: Function) -> Flow:
    """The flow of a cell that has its weights as constants."""
    builder, graph = _FlowBuilder(function.component), function.cell.graph
    for name, value in zip(function.inputs, graph.inputs, strict=True):
        builder.input(name, value)
    for node in graph.nodes:
        builder.node(node)
    for name, value in zip(function.outputs, graph.outputs, strict=True):
        builder.output(name, value)
    variables, operations = list(builder.variables.values()), list(builder.operations.values())
    return Flow(variables, operations, {function.component: list(builder.operations)})


def _slice(x: Array, starts: Array, counts: Array) -> Array:
    return x[tuple(map(slice, starts, starts + counts))]


_MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Add", "Abs", "Sqrt", "Exp", "Log", "Tanh")},
    **{name: getattr(np, name.lower()) for name in ("Maximum", "Minimum", "Less", "MatMul")},
    **{name: getattr(np, name.lower()) for name in ("Sum", "Max", "Min")},
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Cond": np.where,
    "Slice": _slice,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Relu": lambda x: np.maximum(x, 0),
    "Gather": lambda table, ids: table[ids],
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], parts[-1]),
}


def run_flow(flow: Flow, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Runs a flow from `to_flow` in NumPy. Inputs and outputs go by their aliases."""
    names = {alias: each.name for each in flow.variables for alias in each.aliases}
    values = {each.name: each.data for each in flow.variables if each.data is not None}
    values |= {names[f"INPUT/{name}"]: array for name, array in inputs.items()}
    with np.errstate(all="ignore"):
        for operation in flow.operations:
            operands = (values[name] for name in operation.inputs)
            values[operation.outputs[0]] = _MEANINGS[operation.type](*operands)
    outputs = (alias for alias in names if alias.startswith("OUTPUT/"))
    return {alias.removeprefix("OUTPUT/"): values[names[alias]] for alias in outputs}
