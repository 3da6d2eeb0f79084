"""Hash buckets and feature crosses, bit for bit as TensorFlow computes them."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import checked_shape, extent, flat, lengths_of, objects, row_indices

_MASK = 2**64 - 1
_MURMUR = 0xC6A4A7935BD1E995


def _murmur(text: bytes) -> int:
    """MurmurHash64A, with the seed of TensorFlow's `Hash64`."""
    state = 0xDECAFCAFFE ^ (len(text) * _MURMUR & _MASK)
    whole = len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * _MURMUR & _MASK
        state = (state ^ ((word ^ word >> 47) * _MURMUR & _MASK)) * _MURMUR & _MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * _MURMUR & _MASK
    state = (state ^ state >> 47) * _MURMUR & _MASK
    return state ^ state >> 47


def _hasher(method: str, key: Sequence[int] = ()) -> Callable[[bytes], int]:
    if method == "murmur":
        return _murmur
    if method == "siphash":
        from siphash24 import siphash24

        secret = struct.pack("<2Q", *(word & _MASK for word in key))
        return lambda text: int.from_bytes(siphash24(text, key=secret).digest(), "little")
    from farmhash import Fingerprint64

    fingerprint: Callable[[bytes], int] = Fingerprint64
    return fingerprint


def _hashes(hasher: Callable[[bytes], int], x: Array) -> Array:
    return np.fromiter(map(hasher, flat(x)), np.uint64, x.size)


@host_function("hashing.bucket")
def _bucket(method: str, buckets: int, key: Sequence[int]) -> Kernel:
    hasher = _hasher(method, key)
    return lambda x: [(_hashes(hasher, x) % np.uint64(buckets)).view(np.int64).reshape(x.shape)]


def _combine(left: Array, right: Array) -> Array:
    """TensorFlow's `FingerprintCat64`."""
    factor, shift = np.uint64(_MURMUR), np.uint64(47)
    right = right * factor
    state = (left ^ factor ^ (right ^ right >> shift) * factor) * factor
    state = (state ^ state >> shift) * factor
    combined: Array = state ^ state >> shift
    return combined


def _columns(kinds: str, rows: int, tensors: Sequence[Array]) -> list[tuple[Array, Array]]:
    """The values and row lengths of each ragged (R), sparse (S) or dense (D) input."""
    columns, rest = [], iter(tensors)
    for kind in kinds:
        values = next(rest)
        if kind == "D":
            lengths = np.full(rows, values.shape[1])
        elif kind == "R":
            lengths = lengths_of(next(rest), len(values))
        else:
            owners = next(rest)[:, 0]
            if (owners[1:] < owners[:-1]).any() or ((owners < 0) | (owners >= rows)).any():
                raise InputError(f"the rows of a crossed feature must be sorted and below {rows}")
            lengths = np.bincount(owners, minlength=rows)
        columns.append((values.ravel(), lengths))
    return columns


def _crossed(columns: Sequence[tuple[Array, Array]]) -> tuple[Array, list[Array]]:
    """The place of each cross, and for each column the value it takes. The last varies fastest."""
    counts = reduce(np.multiply, [lengths.astype(np.float64) for _, lengths in columns])
    checked_shape([math.ceil(counts.sum())])
    indices = row_indices(counts.astype(np.int64))
    rows, rest = indices.T
    picked = []
    for values, lengths in reversed(columns):
        rest, place = np.divmod(rest, lengths[rows])
        picked.append(values[(np.cumsum(lengths) - lengths)[rows] + place])
    return indices, picked[::-1]


def _with_width(indices: Array, values: Array) -> Sequence[Array]:
    return [indices, values, extent(indices[:, 1].max(initial=-1) + 1)]


def _as_text(values: Array) -> list[Any]:
    return flat(values) if values.dtype == object else [b"%d" % n for n in flat(values)]


@host_kernel("hashing.join_cross")
def _join_cross(rows: Array, *tensors: Array, kinds: str, separator: bytes) -> Sequence[Array]:
    indices, picked = _crossed(_columns(kinds, int(rows), tensors))
    return _with_width(
        indices, objects(map(separator.join, zip(*map(_as_text, picked), strict=True)))
    )


@host_function("hashing.hash_cross")
def _hash_cross(
    kinds: str, buckets: int, start: int | None, method: str, key: Sequence[int]
) -> Kernel:
    """The salted cross has no `start`, and begins from its first value's hash."""
    hasher = _hasher(method, key)

    def hashed(values: Array, kind: str) -> Array:
        if values.dtype == object:
            return _hashes(hasher, values)
        if start is not None or kind == "D":
            return values.astype(np.uint64)
        # The salted cross hashes a sparse integer, but reads only its low four bytes.
        return _hashes(hasher, objects(struct.pack("<I", n & 0xFFFFFFFF) for n in flat(values)))

    def cross(rows: Array, *tensors: Array) -> Sequence[Array]:
        columns = _columns(kinds, int(rows), tensors)
        indices, picked = _crossed(
            [(hashed(v, kind), n) for (v, n), kind in zip(columns, kinds, strict=True)]
        )
        first = [] if start is None else [np.full(len(indices), start & _MASK, np.uint64)]
        state = reduce(_combine, itertools.chain(first, picked))
        return _with_width(indices, (state % np.uint64(buckets or 2**63 - 1)).view(np.int64))

    return cross
