"""Reductions, arg-extremes and running totals."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....graph import dtypes
from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ..items import Complex
from ..op import Op, componentwise
from ..registry import register_op
from .formulas import mean, move_axis, pad_axis, square, wide, widened

_KINDS = {"Prod": "mul", "Max": "max", "Min": "min", "Any": "max", "All": "min"}


def _reduced(op: Op, kind: str, x: Value) -> Value:
    return op.b.reduce(kind, x, op.integers(1), keepdims=op.attrs["keep_dims"])


@register_op(" ".join(_KINDS), "T Tidx", keep_dims=False)
def _reduce(op: Op) -> Value:
    return _reduced(op, _KINDS[op.type], op.value(0))


@register_op("Sum", "T Tidx", keep_dims=False)
@componentwise
def _sum(op: Op) -> Value:
    return _reduced(op, "add", op.value(0))


@register_op("Mean", "T Tidx", keep_dims=False)
@componentwise
def _mean(op: Op) -> Value:
    return mean(op.b, op.value(0), op.integers(1), keepdims=op.attrs["keep_dims"])


@register_op("EuclideanNorm", "T Tidx", keep_dims=False)
def _euclidean_norm(op: Op) -> Value | Complex:
    b, x = op.b, op.inputs[0]
    if isinstance(x, Complex):
        norm = b.unary("sqrt", _reduced(op, "add", b.add(square(b, x.real), square(b, x.imag))))
        return Complex(norm, b.full(norm.shape, 0, norm.dtype))
    x = op.value(0)
    total = _reduced(op, "add", square(b, wide(b, x)))
    total = b.cast(total, "float64") if x.dtype in dtypes.INTEGERS else total
    return b.cast(b.unary("sqrt", total), x.dtype)


@register_op("L2Loss", "T")
@widened
def _l2_loss(op: Op) -> Value:
    x = op.value(0)
    return op.b.mul(op.b.reduce("add", square(op.b, x), range(x.rank)), 0.5)


def first_extreme(b: Builder, kind: str, x: Value, axis: int) -> Value:
    """Unlike the primitive, TensorFlow passes over NaN."""
    b.require(x.shape[axis_of(axis, x.rank)], ">=", 1, f"finding the {kind}imum of an axis")
    if x.dtype in dtypes.FLOATS:
        x = b.select(b.eq(x, x), x, -math.inf if kind == "max" else math.inf)
    return b.arg(kind, b.cast(x, "uint8") if x.dtype == "bool" else x, axis)


@register_op("ArgMax ArgMin", "T Tidx", output_type="int64")
def _arg(op: Op) -> Value:
    places = first_extreme(op.b, op.type.removeprefix("Arg").lower(), op.value(0), op.integer(1))
    return op.b.cast(places, op.attrs["output_type"])


def _running_log_sum(b: Builder, x: Value, axis: int) -> Value:
    def step(
        _: Value, totals: Sequence[Value], rows: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        high, low = b.maximum(totals[0], rows[0]), b.minimum(totals[0], rows[0])
        added = b.add(high, b.unary("log1p", b.unary("exp", b.sub(low, high))))
        total = b.select(b.eq(b.unary("abs", high), math.inf), high, added)
        return [total], [total]

    rows = move_axis(b, wide(b, x), axis, 0)
    _, (totals,) = b.scan(
        rows.shape[0], [b.full(rows.shape[1:], -math.inf, rows.dtype)], [rows], step
    )
    return b.cast(move_axis(b, totals, 0, axis), x.dtype)


def _cumulate(op: Op) -> Value:
    b, x = op.b, op.value(0)
    axis = axis_of(op.integer(1), x.rank)
    if op.attrs["reverse"]:
        x = b.reverse(x, axis)
    if op.attrs["exclusive"]:
        start = {"Cumsum": 0, "Cumprod": 1}.get(op.type, -math.inf)
        x = b.slice_axis(pad_axis(b, x, axis, 1, 0, start), axis, 0, x.shape[axis])
    if op.type == "CumulativeLogsumexp":
        x = _running_log_sum(b, x, axis)
    else:
        x = b.cumulate("add" if op.type == "Cumsum" else "mul", x, axis)
    return b.reverse(x, axis) if op.attrs["reverse"] else x


register_op("Cumsum", "T Tidx", exclusive=False, reverse=False)(componentwise(_cumulate))
register_op("Cumprod CumulativeLogsumexp", "T Tidx", exclusive=False, reverse=False)(_cumulate)
