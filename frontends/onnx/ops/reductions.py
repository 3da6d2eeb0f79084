"""Reductions, running totals, extremes and the top k."""

from __future__ import annotations

from ....graph import dtypes, sizes
from ....graph.ir import Value
from ....graph.nn import arithmetic, indexing, reductions
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..table import register

# The kind of each reduction, and the primitives that come before and after it.
_REDUCTIONS = {
    "ReduceSum": ("add", "", ""),
    "ReduceProd": ("mul", "", ""),
    "ReduceMax": ("max", "", ""),
    "ReduceMin": ("min", "", ""),
    "ReduceL1": ("add", "abs", ""),
    "ReduceL2": ("add", "square", "sqrt"),
    "ReduceSumSquare": ("add", "square", ""),
    "ReduceLogSum": ("add", "", "log"),
}
_ATTRIBUTES = "axes keepdims noop_with_empty_axes"


def _axes(op: OnnxOp) -> list[int]:
    given = [] if op.has(1) and op.value(1).shape == (0,) else op.listed("axes", 1)
    return given or ([] if op.attrs.get("noop_with_empty_axes") else list(range(op.value(0).rank)))


def _as_float(op: OnnxOp) -> Value:
    x = op.value(0)
    return arithmetic.wide(op.b, x) if x.dtype in dtypes.FLOATS else op.b.cast(x, "float64")


@register(" ".join(_REDUCTIONS), _ATTRIBUTES)
def _reduce(op: OnnxOp) -> Value:
    b, (kind, before, after) = op.b, _REDUCTIONS[op.type]
    x = _as_float(op) if after else arithmetic.wide(b, op.value(0))
    if before:
        x = arithmetic.square(b, x) if before == "square" else b.unary(before, x)
    y = b.reduce(kind, x, _axes(op), keepdims=bool(op.attrs["keepdims"]))
    return b.cast(b.unary(after, y) if after else y, op.value(0).dtype)


@register("ReduceMean", _ATTRIBUTES)
def _mean(op: OnnxOp) -> Value:
    return reductions.mean(op.b, op.value(0), _axes(op), keepdims=bool(op.attrs["keepdims"]))


@register("ReduceLogSumExp", _ATTRIBUTES)
def _log_sum_exp(op: OnnxOp) -> Value:
    y = reductions.log_sum_exp(op.b, _as_float(op), _axes(op), keepdims=bool(op.attrs["keepdims"]))
    return op.b.cast(y, op.value(0).dtype)


@register("ArgMax ArgMin", "axis keepdims", select_last_index=0)
def _place_of_extreme(op: OnnxOp) -> Value:
    kind, last = op.type[3:].lower(), bool(op.attrs["select_last_index"])
    y = reductions.arg_extreme(op.b, kind, op.value(0), op.axis(), last=last)
    return op.b.expand_dims(y, op.axis()) if op.attrs["keepdims"] else y


@register("Hardmax", "axis")
def _hardmax(op: OnnxOp) -> Value:
    b, x, axis = op.b, op.value(0), op.axis()
    rows = x if op.version >= 13 else b.reshape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    chosen = indexing.one_hot(b, b.arg("max", rows, axis), rows.shape[axis], axis)
    return b.reshape(b.cast(chosen, x.dtype), x.shape)


@register("CumSum CumProd", exclusive=OneOf(0, 1), reverse=OneOf(0, 1))
def _cumulate(op: OnnxOp) -> Value:
    kind, axis = "add" if op.type == "CumSum" else "mul", op.integer(1)
    return reductions.cumulate(op.b, kind, op.value(0), axis, **op.attrs)


@register("TopK", "axis k sorted", largest=1)
def _top_k(op: OnnxOp) -> Result:
    count = op.attrs["k"] if "k" in op.attrs else op.dim(1)
    return reductions.top_k(op.b, op.value(0), count, op.axis(), largest=bool(op.attrs["largest"]))
