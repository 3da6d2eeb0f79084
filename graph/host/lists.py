"""Lists whose elements differ in shape, or are ragged: object arrays with a tensor in each box."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.errors import InputError
from .. import dtypes
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import lengths_of, objects, splits_of


class _Box:
    """Keeps NumPy from looking inside an element of an object array."""

    def __init__(self, array: Array) -> None:
        self.array = array


@host_function("boxes.empty")
def _empty() -> Kernel:
    return lambda: [np.array(None, object)]


@host_function("boxes.pack")
def _pack() -> Kernel:
    return lambda rows: [np.array([_Box(rows[i, ...]) for i in range(len(rows))], object)]


def _opened(boxes: Array, dtype: str, rank: int) -> list[Array]:
    """The tensors in a list. One that was never written is zeros, shaped like the others."""
    written = [box.array for box in boxes if isinstance(box, _Box)]
    if any(array.ndim != rank for array in written):
        raise InputError(f"the elements of a list must have rank {rank}")
    if len(boxes) and not written:
        raise InputError("an element of a list is read before it is written")
    blank = dtypes.zeros(written[0].shape if written else (), dtype)
    return [box.array if isinstance(box, _Box) else blank for box in boxes]


@host_kernel("boxes.stack")
def _stack(boxes: Array, *, dtype: str, element: tuple[int | None, ...]) -> Sequence[Array]:
    arrays = _opened(boxes, dtype, len(element))
    if len({array.shape for array in arrays}) > 1:
        raise InputError("the elements of a list must have one shape to be stacked")
    empty = (0, *(size or 0 for size in element))
    return [np.stack(arrays) if arrays else dtypes.zeros(empty, dtype)]


@host_kernel("boxes.concat")
def _concat(boxes: Array, *, dtype: str, element: tuple[int | None, ...]) -> Sequence[Array]:
    arrays = _opened(boxes, dtype, len(element))
    if len({array.shape[1:] for array in arrays}) > 1:
        raise InputError("the elements of a list may differ only in length to be joined")
    empty = (0, *(size or 0 for size in element[1:]))
    joined = np.concatenate(arrays) if arrays else dtypes.zeros(empty, dtype)
    return [joined, np.array([len(array) for array in arrays], np.int64)]


@host_kernel("pieces.split")
def _split(x: Array, lengths: Array) -> Sequence[Array]:
    if (lengths < 0).any() or sum(lengths.tolist()) != len(x):
        raise InputError(f"the lengths of a list's pieces must add up to {len(x)}")
    return [objects(map(_Box, np.split(x, np.cumsum(lengths))[:-1]))]


class _Ragged:
    """A ragged tensor as one element: its row splits, outermost first, and its flat values."""

    def __init__(self, splits: Sequence[Array], values: Array) -> None:
        self.splits, self.values = splits, values

    def row(self, index: int) -> _Ragged:
        start, stop = self.splits[0][index : index + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return _Ragged(inner, self.values[start:stop])

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)


@host_kernel("boxes.from_ragged")
def _from_ragged(*parts: Array, split: bool) -> Sequence[Array]:
    whole = _Ragged(parts[:-1], parts[-1])
    for level, splits in enumerate(whole.splits):
        lengths_of(splits, len(_Ragged(whole.splits[level + 1 :], whole.values)))
    if split:
        return [objects(map(whole.row, range(len(whole))))]
    return [objects([whole], ())]


@host_kernel("boxes.to_ragged")
def _to_ragged(
    boxes: Array, *, dtype: str, ragged_rank: int, inner: tuple[int | None, ...]
) -> Sequence[Array]:
    rows, depth = list(boxes.flat), ragged_rank - boxes.ndim
    if not all(isinstance(row, _Ragged) and len(row.splits) == depth for row in rows):
        raise InputError("a row of a ragged tensor is missing, or has another rank")
    if not boxes.ndim:
        return [*rows[0].splits, rows[0].values]
    if len({row.values.shape[1:] for row in rows}) > 1:
        raise InputError("the rows of a ragged tensor may differ only in their ragged axes")
    splits = [
        splits_of([length for row in rows for length in np.diff(row.splits[level])])
        for level in range(depth)
    ]
    nothing = dtypes.zeros((0, *(size or 0 for size in inner)), dtype)
    values = np.concatenate([row.values for row in rows]) if rows else nothing
    return [splits_of([len(row) for row in rows]), *splits, values]
