"""Ragged tensors: flat values, and a partition into rows for each ragged axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import host_kernel
from ._arrays import checked_shape, extent, lengths_of, row_indices, splits_of


def _nested_lengths(all_splits: Sequence[Array], count: int) -> list[Array]:
    return _levels("S" * len(all_splits), all_splits, len(all_splits[0]) - 1, count)


def _coordinates(levels: Sequence[Array]) -> tuple[Array, list[int]]:
    """The index of each value, and the smallest dense shape, from each level's row lengths."""
    indices = row_indices(levels[0])
    for lengths in levels[1:]:
        rows, columns = row_indices(lengths).T
        indices = np.column_stack([indices[rows], columns])
    return indices, [len(levels[0]), *(int(lengths.max(initial=0)) for lengths in levels)]


def _levels(kinds: str, parts: Sequence[Array], rows: int, count: int) -> list[Array]:
    """The row lengths of each level, which is given as splits (S) or as row ids (I)."""
    levels = []
    for kind, part in zip(kinds, parts, strict=True):
        if kind == "S":
            lengths = lengths_of(part, int(part.max(initial=0)))
        elif (part[1:] < part[:-1]).any() or (len(part) and not 0 <= part[0] <= part[-1] < rows):
            raise InputError(f"the row ids of a ragged tensor must be sorted and below {rows}")
        else:
            lengths = np.bincount(part, minlength=checked_shape([rows])[0])
        if len(lengths) != rows:
            raise InputError(f"a ragged tensor has {len(lengths)} rows where it needs {rows}")
        levels.append(lengths)
        rows = int(lengths.sum())
    if rows != count:
        raise InputError(f"the rows of a ragged tensor cover {rows} values, but it has {count}")
    return levels


@host_kernel("ragged.to_dense")
def _to_dense(
    shape: Array, values: Array, default: Array, rows: Array, *parts: Array, kinds: str
) -> Sequence[Array]:
    """A size of -1 fits the data."""
    levels = _levels(kinds, parts, int(rows), len(values))
    indices, bounds = _coordinates(levels)
    outer = [fit if n < 0 else n for n, fit in zip(shape.tolist(), bounds, strict=True)]
    dense = np.full(checked_shape([*outer, *values.shape[1:]]), default, values.dtype)
    kept = (indices < outer).all(axis=1)
    dense[tuple(indices[kept].T)] = values[kept]
    return [dense]


@host_kernel("ragged.indices")
def _indices(count: Array, *all_splits: Array) -> Sequence[Array]:
    """The index of each value, and the extent of each ragged axis."""
    found, bounds = _coordinates(_nested_lengths(all_splits, int(count)))
    return [found, *map(extent, bounds[1:])]


@host_kernel("ragged.range")
def _range(starts: Array, limits: Array, steps: Array) -> Sequence[Array]:
    if not steps.all():
        raise InputError("the step of a range must not be zero")
    if starts.dtype.kind == "f":
        counts = np.ceil((limits - starts) / steps)
    else:
        counts = -((starts.astype(np.int64) - limits) // steps)
    counts = np.maximum(counts, 0)
    checked_shape([np.nan_to_num(counts.sum(dtype=np.float64), nan=-1)])
    lengths = counts.astype(np.int64)
    rows, columns = row_indices(lengths).T
    return [splits_of(lengths), starts[rows] + columns.astype(steps.dtype) * steps[rows]]


@host_kernel("ragged.gather")
def _gather(values: Array, rows: Array, *all_splits: Array) -> Sequence[Array]:
    """The splits of each level and the values, for a vector of rows in range."""
    results = []
    for splits, lengths in zip(all_splits, _nested_lengths(all_splits, len(values)), strict=True):
        results.append(splits_of(lengths[rows]))
        owners, columns = row_indices(lengths[rows]).T
        rows = splits[rows][owners] + columns
    return [*results, values[rows]]
