"""A cell as a jax function.

XLA cannot raise, so a status travels through loops and branches: 0, or the number of the first
check that failed, counted from 1. Loops end once it is set, since what ends them may rest on it.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from ...graph.ir import Cell, Graph, Node, Value
from . import kernels
from .dims import Dims

Arrays = list[jax.Array]
# None throughout a cell that has no checks. jax carries None through loops as nothing.
Status = jax.Array | None

# XLA fuses a chain of cheap operations into one kernel, in time that grows faster than the square
# of its length. So longer chains than this are cut. Matrix products and loops end one anyway.
MAX_CHAIN = 128
_ENDS_CHAIN = frozenset({"matmul", "conv", "scan", "while", "cond"})


def check_messages(cell: Cell) -> list[str]:
    """The message for each status above 0."""
    return list(dict.fromkeys(n.attrs["message"] for n in cell.graph.walk() if n.op == "check"))


def as_function(source: Cell, dims: Dims) -> Callable[..., Arrays]:
    """Takes the inputs, then the variables. Gives the outputs, then the status if there is one.

    Further arguments are not read: their shapes tell jax the values of symbols.
    """

    def cell(*arguments: jax.Array) -> Arrays:
        count = len(source.graph.inputs)
        variables = dict(zip(source.variables, arguments[count:], strict=False))
        messages = check_messages(source)
        tracer = GraphTracer(dims, variables, messages)
        start = kernels.zeros((), "int32") if messages else None
        outputs, status = tracer.graph(source.graph, arguments[:count], start)
        return outputs if status is None else [*outputs, status]

    return cell


def _unless_failed(going: jax.Array, status: Status) -> jax.Array:
    return going if status is None else going & lax.eq(status, np.int32(0))


def _fenced(x: jax.Array) -> Any:
    """`x`, through a branch that XLA cannot see is always taken. A bare barrier does not last."""
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, lambda: x, lambda: lax.full_like(x, 0))


def _repeats_a_matrix(node: Node) -> bool:
    before, after = node.inputs[0].shape, node.output.shape
    return set(before[:-2]) == {1} and before[-2:] == after[-2:]


class GraphTracer:
    """Traces graphs node by node. `runtime` has a subclass whose work jax can differentiate."""

    def __init__(
        self, dims: Dims, variables: Mapping[str, jax.Array], messages: Sequence[str]
    ) -> None:
        self._dims, self._variables = dims, variables
        self._codes = {message: np.int32(code) for code, message in enumerate(messages, 1)}
        self._values: dict[Value, jax.Array] = {}
        self._chains: dict[Value, int] = {}
        self._repeated: dict[Value, Value] = {}  # a batch of equal matrices, and the one

    def graph(
        self, graph: Graph, inputs: Sequence[jax.Array], status: Status
    ) -> tuple[Arrays, Status]:
        self._values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = [self._values[value] for value in node.inputs]
            if node.op == "broadcast" and _repeats_a_matrix(node):
                self._repeated[node.output] = node.inputs[0]
            if node.op == "matmul" and node.inputs[1] in self._repeated:
                # XLA would copy the matrix, often a model's largest, for each item of the batch.
                matrix = self._values[self._repeated[node.inputs[1]]]
                operands[1] = lax.reshape(matrix, matrix.shape[-2:])
            if node.op in kernels.COMPUTABLE:
                results = self._compute(node, operands)
            else:
                results, status = getattr(self, f"_trace_{node.op}")(node, operands, status)
            self._keep(node, results)
        return [self._values[value] for value in graph.outputs], status

    def _compute(self, node: Node, operands: Arrays) -> Arrays:
        return kernels.compute(node, operands, self._dims)

    def _keep(self, node: Node, results: Arrays) -> None:
        feeding = () if node.op in _ENDS_CHAIN else node.inputs
        chain = 1 + max((self._chains.get(value, 0) for value in feeding), default=0)
        if chain > MAX_CHAIN:
            results, chain = list(map(_fenced, results)), 0
        self._values.update(zip(node.outputs, results, strict=True))
        self._chains.update(dict.fromkeys(node.outputs, chain))

    def _trace_variable(self, node: Node, _: Arrays, status: Status) -> tuple[Arrays, Status]:
        return [self._variables[node.attrs["name"]]], status

    def _trace_check(
        self, node: Node, operands: Arrays, status: jax.Array
    ) -> tuple[Arrays, Status]:
        (holds,) = operands
        is_first = _unless_failed(~lax.reduce_and(holds, range(holds.ndim)), status)
        return [], lax.select(is_first, self._codes[node.attrs["message"]], status)

    def _trace_cond(self, node: Node, operands: Arrays, status: Status) -> Any:
        def branch(name: str) -> Callable[[], tuple[Arrays, Status]]:
            return lambda: self.graph(node.attrs[name], [], status)

        return lax.cond(operands[0], branch("then"), branch("otherwise"))

    def _trace_while(self, node: Node, operands: Arrays, status: Status) -> tuple[Arrays, Status]:
        # The test may fail a check, and XLA's can give nothing but a bool: so it ends the body.
        def tested(carries: Arrays, status: Status) -> tuple[jax.Array, Arrays, Status]:
            (going,), status = self.graph(node.attrs["test"], carries, status)
            return _unless_failed(going, status), carries, status

        def iterate(state: tuple[jax.Array, Arrays, Status]) -> tuple[jax.Array, Arrays, Status]:
            return tested(*self.graph(node.attrs["body"], *state[1:]))

        return lax.while_loop(lambda state: state[0], iterate, tested(operands, status))[1:]

    def _trace_scan(self, node: Node, operands: Arrays, status: Status) -> tuple[Arrays, Status]:
        count = node.attrs["carries"]
        iterations = total = self._dims.scalar(node.attrs["length"])
        if node.attrs["bounded"]:
            iterations, operands = lax.min(total, operands[0]), operands[1:]
        carries, xs = operands[:count], operands[count:]
        ys = [kernels.zeros(self._dims.shape(y.shape), y.dtype) for y in node.outputs[count:]]
        if any(rows.shape[0] == 0 for rows in (*xs, *ys)):
            return [*carries, *ys], status

        def going(state: tuple[jax.Array, Arrays, Arrays, Status]) -> jax.Array:
            return _unless_failed(lax.lt(state[0], iterations), state[-1])

        def iterate(state: tuple[jax.Array, Arrays, Arrays, Status]) -> Any:
            done, carries, ys, status = state
            following = lax.add(done, np.int64(1))
            step = lax.sub(total, following) if node.attrs["reverse"] else done
            arguments = [step, *carries, *(_row(x, step) for x in xs)]
            results, status = self.graph(node.attrs["body"], arguments, status)
            ys = [_with_row(y, row, step) for y, row in zip(ys, results[count:], strict=True)]
            return following, results[:count], ys, status

        first = (kernels.zeros((), "int64"), carries, ys, status)
        _, carries, ys, status = lax.while_loop(going, iterate, first)
        return [*carries, *ys], status


def _row(x: jax.Array, step: jax.Array) -> Any:
    return lax.dynamic_index_in_dim(x, step, keepdims=False, allow_negative_indices=False)


def _with_row(y: jax.Array, row: jax.Array, step: jax.Array) -> Any:
    return lax.dynamic_update_index_in_dim(y, row, step, 0, allow_negative_indices=False)
