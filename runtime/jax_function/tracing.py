"""Traces a cell so that jax can differentiate it in reverse, with the gradients of TensorFlow.

The values are those of the xla back end. What differs is how loops are written, and the slope at
the points where a function has none.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ...backends.xla import kernels
from ...backends.xla.dims import FixedDims
from ...backends.xla.tracing import Arrays, GraphTracer, Status, check_messages
from ...graph import dtypes, sizes
from ...graph.ir import Cell, Node, Value

_MAY_OVERFLOW = frozenset({"exp", "expm1", "log", "log1p", "sqrt", "div", "pow"})
# A loop that may end early is run for its whole length, unless that is only a token limit.
_MAX_IDLE_ITERATIONS = 1 << 16


def _flat_where_not_finite(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The same function, with a slope of 0 where its result is infinite or NaN.

    Formulas such as that of `elu` compute both sides of a `select`. The side that is not taken
    must not turn the gradient into NaN.
    """
    guarded: Any = jax.custom_jvp(function)

    def rule(operands: Any, tangents: Any) -> Any:
        result = guarded(*operands)
        finite = jnp.isfinite(result)
        safe = [jnp.where(finite, x, 1) for x in operands]
        return result, jax.jvp(function, safe, [jnp.where(finite, t, 0) for t in tangents])[1]

    guarded.defjvp(rule)
    return guarded  # type: ignore[no-any-return]


class _Differentiable(GraphTracer):
    def __init__(
        self, cell: Cell, values: Mapping[str, int], variables: Mapping[str, jax.Array]
    ) -> None:
        super().__init__(FixedDims(values), variables, check_messages(cell))
        self._sizes = values
        self._constants: set[Value] = set()
        self._rectified: set[Value] = set()
        for node in cell.graph.walk():
            is_view = node.op in ("reshape", "broadcast") and node.inputs[0] in self._constants
            if node.op == "constant" or is_view:
                self._constants.add(node.output)
            if node.op == "max" and node.inputs[1] in self._constants:
                self._rectified.add(node.inputs[0])

    def _compute(self, node: Node, operands: Arrays) -> Arrays:
        if node.outputs[0].dtype not in dtypes.FLOATS:
            return super()._compute(node, operands)
        if node.op in ("max", "min"):
            # A tie goes to a constant, so that relu is flat at 0, and else to the first operand.
            a, b = operands[::-1] if node.inputs[1] in self._constants else operands
            return [jnp.where((a >= b if node.op == "max" else a <= b) | (a != a), a, b)]
        if node.op == "abs":
            # Softplus is relu(x) + f(|x|). Its slope at 0 is right only if both take the same side.
            (x,) = operands
            at_zero = 0 - x if node.inputs[0] in self._rectified else jnp.zeros_like(x)
            return [jnp.where(x == 0, at_zero, jnp.abs(x))]
        if node.op in _MAY_OVERFLOW:
            plain = super()._compute
            return [_flat_where_not_finite(lambda *xs: plain(node, list(xs))[0])(*operands)]
        return super()._compute(node, operands)

    def _trace_scan(self, node: Node, operands: Arrays, status: Status) -> tuple[Arrays, Status]:
        length, count = sizes.evaluate(node.attrs["length"], self._sizes), node.attrs["carries"]
        is_bounded, reverse = node.attrs["bounded"], node.attrs["reverse"]
        if length <= 0 or (is_bounded and length > _MAX_IDLE_ITERATIONS):
            return super()._trace_scan(node, operands, status)
        given = operands[is_bounded:]

        def iterate(state: Any, rows: Any) -> Any:
            (carries, status), (index, xs) = state, rows

            def work() -> Any:
                results, after = self.graph(node.attrs["body"], [index, *carries, *xs], status)
                return (results[:count], after), results[count:]

            def idle() -> Any:
                ys = node.outputs[count:]
                return state, [kernels.zeros(self._dims.shape(y.shape[1:]), y.dtype) for y in ys]

            if not is_bounded:
                return work()
            return lax.cond((length - 1 - index if reverse else index) < operands[0], work, idle)

        rows = jnp.arange(length), given[count:]
        (carries, status), ys = lax.scan(iterate, (given[:count], status), rows, reverse=reverse)
        return [*carries, *ys], status


def trace_cell(
    cell: Cell,
    inputs: Sequence[jax.Array],
    variables: Mapping[str, jax.Array],
    values: Mapping[str, int],
) -> tuple[Arrays, Status]:
    """The outputs, and which of the cell's `check_messages` applies, counted from 1, or 0."""
    start = kernels.zeros((), "int32") if check_messages(cell) else None
    return _Differentiable(cell, values, variables).graph(cell.graph, inputs, start)
