"""Matrix products and determinants."""

from __future__ import annotations

from ....graph import dtypes
from ....graph.ir import Value
from ....graph.nn import contraction, shapes
from ..op import OnnxOp
from ..table import register


def scaled(op: OnnxOp, x: Value, name: str) -> Value:
    """Times an attribute, which is a float even where the tensor is not."""
    if (factor := op.attrs[name]) == 1:
        return x
    if x.dtype not in dtypes.FLOATS and factor % 1:
        return op.b.mul(op.b.cast(x, "float64"), factor)
    return op.b.mul(x, factor)


def transposed_product(op: OnnxOp, x: Value, y: Value) -> Value:
    flip_x, flip_y = op.attrs["transA"] and x.rank > 1, op.attrs["transB"] and y.rank > 1
    return contraction.matmul(op.b, x, y, transpose_x=bool(flip_x), transpose_y=bool(flip_y))


@register("MatMul")
def _matmul(op: OnnxOp) -> Value:
    return contraction.matmul(op.b, *op.values)


@register("Gemm", "transA transB alpha beta")
def _gemm(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0) if op.version >= 29 else op.ranked(0, 2)
    y = scaled(op, transposed_product(op, x, op.ranked(1, 2)), "alpha")
    if op.has(2) and op.attrs["beta"]:
        bias = b.broadcast(scaled(op, op.value(2), "beta"), y.shape)
        dtype = y.dtype if y.dtype == bias.dtype else "float64"
        y = b.add(b.cast(y, dtype), b.cast(bias, dtype))
    return b.cast(y, x.dtype)


@register("com.microsoft.FusedMatMul", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def _fused_matmul(op: OnnxOp) -> Value:
    x, y = (
        shapes.move_axis(op.b, each, 0, -2) if op.attrs[f"transBatch{side}"] else each
        for each, side in zip(op.values, "AB", strict=True)
    )
    return scaled(op, transposed_product(op, x, y), "alpha")


@register("Einsum", "equation")
def _einsum(op: OnnxOp) -> Value:
    return contraction.einsum(op.b, op.attrs["equation"], *op.values)


@register("Det")
def _determinant(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    b.require(x.shape[-1], "==", x.shape[-2], "a determinant")
    return b.host("linalg.apply", [x], [(x.dtype, x.shape[:-2])], {"name": "determinant"})[0]
