"""Inverses, solves and decompositions of real matrices. They run on the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import sizes
from ....graph.emitter import Type
from ....graph.ir import Value
from ....graph.nn.arithmetic import both
from ....graph.nn.shapes import move_axis, pad_axis
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op


def _apply(op: Op, name: str, inputs: Sequence[Value], *types: Type) -> tuple[Value, ...]:
    return op.b.host("linalg.apply", inputs, types, {"name": name})


def _matrices(op: Op, index: int) -> Value:
    x = op.value(index)
    if x.rank < 2:
        op.refuse(f"input {index} must have at least two axes, but is {x}")
    return x


def _square(op: Op) -> Value:
    x = _matrices(op, 0)
    size = op.b.unify(x.shape[-2], x.shape[-1], "a square matrix")
    x = op.b.reshape(x, [*x.shape[:-2], size, size])
    return move_axis(op.b, x, -1, -2) if op.attrs.get("adjoint") else x


_SAME_SHAPE = {
    "MatrixInverse": "inverse",
    "Cholesky": "cholesky",
    "MatrixSquareRoot": "square_root",
}


@register_op(" ".join(_SAME_SHAPE), "T", adjoint=False)
def _same_shape(op: Op) -> Value:
    x = _square(op)
    return _apply(op, _SAME_SHAPE[op.type], [x], (x.dtype, x.shape))[0]


@register_op("MatrixDeterminant", "T")
def _determinant(op: Op) -> Value:
    x = _square(op)
    return _apply(op, "determinant", [x], (x.dtype, x.shape[:-2]))[0]


@register_op("LogMatrixDeterminant", "T")
def _log_determinant(op: Op) -> Result:
    x = _square(op)
    sign, logarithm = _apply(op, "log_determinant", [x], *[(x.dtype, x.shape[:-2])] * 2)
    return {"sign": sign, "log_abs_determinant": logarithm}


@register_op("Lu", "T", output_idx_type="int32")
def _lu(op: Op) -> Result:
    x, dtype = _square(op), op.attrs["output_idx_type"]
    factors, order = _apply(op, "lu", [x], (x.dtype, x.shape), (dtype, x.shape[:-1]))
    return {"lu": factors, "p": order}


@register_op("Qr", "T", full_matrices=False)
def _qr(op: Op) -> Result:
    x, full = _matrices(op, 0), op.attrs["full_matrices"]
    *batch, rows, columns = x.shape
    inner = rows if full else sizes.minimum(rows, columns)
    types = [(x.dtype, [*batch, rows, inner]), (x.dtype, [*batch, inner, columns])]
    return dict(zip("qr", _apply(op, "full_qr" if full else "qr", [x], *types), strict=True))


@register_op("Svd", "T", compute_uv=True, full_matrices=False)
def _svd(op: Op) -> Result:
    x, full = _matrices(op, 0), op.attrs["full_matrices"]
    *batch, rows, columns = x.shape
    count = sizes.minimum(rows, columns)
    values: Type = (x.dtype, [*batch, count])
    if not op.attrs["compute_uv"]:
        absent = op.unavailable("compute_uv is false")
        return {"s": _apply(op, "singular_values", [x], values)[0], "u": absent, "v": absent}
    vectors = [(x.dtype, [*batch, size, size if full else count]) for size in (rows, columns)]
    found = _apply(op, "full_svd" if full else "svd", [x], values, *vectors)
    return dict(zip("suv", found, strict=True))


@register_op("SelfAdjointEigV2", "T", compute_v=True)
def _eigh(op: Op) -> Result:
    x = _square(op)
    values, vectors = _apply(op, "eigh", [x], (x.dtype, x.shape[:-1]), (x.dtype, x.shape))
    return {"e": values, "v": vectors}


def _solve(op: Op, name: str, matrix: Value, *extra: Value) -> Value:
    b, right = op.b, _matrices(op, 1)
    batch = b.common_shape(matrix.shape[:-2], right.shape[:-2])
    b.require(matrix.shape[-2], "==", right.shape[-2], "solving a linear system")
    inputs = [b.broadcast(x, [*batch, *x.shape[-2:]]) for x in (matrix, right)]
    shape = [*batch, matrix.shape[-1], right.shape[-1]]
    return _apply(op, name, [*inputs, *extra], (matrix.dtype, shape))[0]


@register_op("MatrixSolve", "T", adjoint=False)
def _solve_square(op: Op) -> Value:
    return _solve(op, "solve", _square(op))


@register_op("MatrixTriangularSolve", "T", lower=True, adjoint=False)
def _solve_triangular(op: Op) -> Value:
    lower = op.attrs["lower"] != op.attrs["adjoint"]
    return _solve(op, "solve_lower" if lower else "solve_upper", _square(op))


@register_op("MatrixSolveLs", "T", fast=True)
def _least_squares(op: Op) -> Value:
    matrix = _matrices(op, 0)
    if op.attrs["fast"]:
        return _solve(op, "least_squares", matrix, op.scalar(2))
    return _solve(op, "least_norm", matrix, op.b.constant(np.finfo(matrix.dtype).eps))


# Pivoting changes only the rounding.
@register_op("TridiagonalSolve", "T partial_pivoting", perturb_singular=OneOf(False))
def _solve_tridiagonal(op: Op) -> Value:
    b, bands = op.b, _matrices(op, 0)
    size = bands.shape[-1]
    offsets = b.sub(b.iota(size), b.expand_dims(b.iota(size), 1))
    matrix = b.constant(0, bands.dtype)
    for band, offset in enumerate((1, 0, -1)):
        entries = b.expand_dims(b.index(bands, -2, band), -1)
        matrix = b.select(b.eq(offsets, offset), entries, matrix)
    return _solve(op, "solve", matrix)


@register_op("TridiagonalMatMul", "T")
def _tridiagonal_product(op: Op) -> Value:
    b, right = op.b, _matrices(op, 3)
    above, main, below = (move_axis(b, _matrices(op, index), -1, -2) for index in range(3))
    rest = right.shape[-2] - 1
    upper = b.mul(b.slice_axis(above, -2, 0, rest), b.slice_axis(right, -2, 1, rest))
    lower = b.mul(b.slice_axis(below, -2, 1, rest), b.slice_axis(right, -2, 0, rest))
    return b.add(
        b.mul(main, right), b.add(pad_axis(b, upper, -2, 0, 1), pad_axis(b, lower, -2, 1, 0))
    )


@register_op("BandedTriangularSolve", "T", lower=True, adjoint=False)
def _solve_banded(op: Op) -> Value:
    b, bands, lower = op.b, _matrices(op, 0), op.attrs["lower"]
    count, size = bands.shape[-2:]
    rows = b.expand_dims(b.iota(size), 1)
    band = b.add(b.sub(rows, b.iota(size)), 0 if lower else count - 1)
    # Every diagonal is padded so that its entries are indexed by the matrix's row.
    places = b.add(b.mul(band, size), rows)
    flat = b.reshape(bands, [*bands.shape[:-2], count * size])
    inside = both(b, b.le(0, band), b.lt(band, count))
    matrix = b.select(inside, b.gather(flat, places, -1, checked=False), 0)
    matrix = move_axis(b, matrix, -1, -2) if op.attrs["adjoint"] else matrix
    return _solve(op, "solve_lower" if lower != op.attrs["adjoint"] else "solve_upper", matrix)
