"""Reductions, arg-extremes and running totals."""

from __future__ import annotations

from ....graph import dtypes
from ....graph.ir import Value
from ....graph.nn import reductions
from ....graph.nn.arithmetic import square, wide
from ....graph.nn.complex_numbers import Complex
from ....graph.nn.reductions import mean
from ...op_table import componentwise
from ..op import Op, widened
from ..registry import register_op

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


@register_op("ArgMax ArgMin", "T Tidx", output_type="int64")
def _arg(op: Op) -> Value:
    kind = op.type.removeprefix("Arg").lower()
    places = reductions.arg_extreme(op.b, kind, op.value(0), op.integer(1), skip_nan=True)
    return op.b.cast(places, op.attrs["output_type"])


def _cumulate(op: Op) -> Value:
    kind = {"Cumsum": "add", "Cumprod": "mul"}.get(op.type, "log_sum_exp")
    flags = {name: op.attrs[name] for name in ("exclusive", "reverse")}
    return reductions.cumulate(op.b, kind, op.value(0), op.integer(1), **flags)


register_op("Cumsum", "T Tidx", exclusive=False, reverse=False)(componentwise(_cumulate))
register_op("Cumprod CumulativeLogsumexp", "T Tidx", exclusive=False, reverse=False)(_cumulate)
