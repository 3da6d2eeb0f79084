"""Sparse tensors: indices [n, rank], values [n] and a dense shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import host_kernel
from ._arrays import checked_shape


def _offsets(indices: Array, shape: Sequence[int]) -> Array:
    """The row-major offset of each index."""
    if not len(indices) or not len(shape):
        return np.zeros(len(indices), np.int64)
    try:
        return np.asarray(np.ravel_multi_index(tuple(indices.T), shape))
    except ValueError:
        raise InputError(f"a sparse index is out of range for the shape {list(shape)}") from None


@host_kernel("sparse.to_dense")
def _to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate: bool
) -> Sequence[Array]:
    dims = checked_shape(shape.tolist())
    offsets = _offsets(indices, dims)
    if validate and (offsets[1:] <= offsets[:-1]).any():
        raise InputError("sparse indices must be in row-major order, and none repeated")
    dense = np.full(math.prod(dims), default, default.dtype)
    dense[offsets] = values
    return [dense.reshape(dims)]


@host_kernel("sparse.reshape")
def _reshape(indices: Array, shape: Array, new_shape: Array) -> Sequence[Array]:
    old, new = shape.tolist(), new_shape.tolist()
    if old == new:
        return [indices]
    result = np.empty((len(indices), len(new)), np.int64)
    rest = _offsets(indices, old)
    for axis in reversed(range(len(new) if len(indices) else 0)):
        rest, result[:, axis] = np.divmod(rest, new[axis])
    return [result]


@host_kernel("sparse.fill_empty_rows")
def _fill_empty_rows(
    indices: Array, values: Array, count: Array, default: Array
) -> Sequence[Array]:
    """Also gives which rows were empty, and where each value went."""
    rows = _offsets(indices[:, :1], checked_shape([count]))
    empty = np.bincount(rows, minlength=int(count)) == 0
    missing = np.flatnonzero(empty)
    if not len(missing) and (rows[1:] >= rows[:-1]).all():
        return [indices, values, empty, np.arange(len(rows))]
    added = np.zeros((len(missing), indices.shape[1]), np.int64)
    added[:, 0] = missing
    order = np.argsort(np.concatenate([rows, missing]), kind="stable")
    return [
        np.concatenate([indices, added])[order],
        np.concatenate([values, np.broadcast_to(default, len(missing))])[order],
        empty,
        np.argsort(order)[: len(rows)],
    ]


@host_kernel("sparse.reorder")
def _reorder(indices: Array, values: Array) -> Sequence[Array]:
    order = np.lexsort(indices.T[::-1])
    return [indices[order], values[order]]


@host_kernel("sparse.slice")
def _slice(indices: Array, values: Array, start: Array, size: Array) -> Sequence[Array]:
    moved = indices - start
    kept = ((moved >= 0) & (moved < size)).all(axis=1)
    return [moved[kept], values[kept]]
