"""TensorFlow's stateless random numbers: Philox 4x32-10, and how it draws each distribution.

A key is one uint64 and a counter is two, the low one first. Each value of the counter gives a
block of four 32-bit words, so any part of a stream can be computed without what comes before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...base.errors import InputError
from .. import dtypes
from ..dtypes import Array
from . import host_kernel
from ._arrays import checked_shape

_LOW = 0xFFFFFFFF
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_SCRAMBLING_KEY = np.array([0x02461E293EC8F720], np.uint64)
# A truncated normal rejects some draws, so each of its numbers has this many blocks to itself.
_RESERVED_BLOCKS = 64
_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _blocks(key: Array, counter: Array, places: Array) -> Array:
    """The four words at each of these places after the counter, as uint32[places, 4]."""
    low = counter[:1] + places.astype(np.uint64)
    high = counter[1:2] + (low < counter[0])
    a, b, c, d = low & _LOW, low >> 32, high & _LOW, high >> 32
    keys = [int(key[0]) & _LOW, int(key[0]) >> 32]
    for _ in range(_ROUNDS):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, c = (second >> 32) ^ b ^ keys[0], (first >> 32) ^ d ^ keys[1]
        b, d = second & _LOW, first & _LOW
        keys = [(part + step) & _LOW for part, step in zip(keys, _KEY_STEPS, strict=True)]
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def _per_block(dtype: str) -> int:
    return 2 if dtype.endswith("64") else 4


def _words(key: Array, counter: Array, count: int, dtype: str) -> Array:
    return _blocks(key, counter, np.arange(-(-count // _per_block(dtype))))


def _fractions(words: Array, dtype: str) -> Array:
    """Numbers in [0, 1) from the low bits. Of a float64's two words, the high one comes first."""
    if dtype == "float64":
        words = words[:, ::2].astype(np.uint64) << 32 | words[:, 1::2]
    scale = 1 << _FRACTION_BITS[dtype]
    return np.asarray((words & (scale - 1)) / scale)


def _box_muller(words: Array, dtype: str) -> Array:
    working = "float64" if dtype == "float64" else "float32"
    fractions = _fractions(words, working)
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[:, ::2].astype(working), 1e-7)))
    angle = (2 * math.pi * fractions[:, 1::2]).astype(working)
    pairs = np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1)
    return pairs.reshape(fractions.shape)


def _uniform(key: Array, counter: Array, count: int, dtype: str) -> Array:
    return _fractions(_words(key, counter, count, dtype), dtype)


def _normal(key: Array, counter: Array, count: int, dtype: str) -> Array:
    return _box_muller(_words(key, counter, count, dtype), dtype)


def _truncated_normal(key: Array, counter: Array, count: int, dtype: str) -> Array:
    width = _per_block(dtype)
    groups = -(-count // width)
    numbers, filled = np.zeros((groups, width)), np.zeros(groups, np.int64)
    short, block = np.arange(groups), 0
    while len(short):
        words = _blocks(key, counter, short * width * _RESERVED_BLOCKS + block)
        for draws in _box_muller(words, dtype).T:
            kept = (np.abs(draws) < 2) & (filled[short] < width)
            numbers[short[kept], filled[short[kept]]] = draws[kept]
            filled[short[kept]] += 1
        short, block = short[filled[short] < width], block + 1
    return numbers


def _bits(key: Array, counter: Array, count: int, dtype: str) -> Array:
    words = _words(key, counter, count, dtype)
    return words.view(np.uint64) if _per_block(dtype) == 2 else words


def _integers(key: Array, counter: Array, count: int, dtype: str, low: Array, high: Array) -> Array:
    if count and low >= high:
        raise InputError(f"random integers need minval < maxval, but have {low} and {high}")
    span = np.uint64(max(int(high) - int(low), 1))
    return np.asarray(_bits(key, counter, count, dtype) % span + low.astype(np.uint64))


_DISTRIBUTIONS: dict[str, Callable[..., Array]] = {
    "uniform": _uniform,
    "normal": _normal,
    "truncated_normal": _truncated_normal,
    "bits": _bits,
    "integers": _integers,
}


@host_kernel("philox.draw")
def _draw(
    shape: Array, key: Array, counter: Array, *limits: Array, distribution: str, dtype: str
) -> Sequence[Array]:
    dims = checked_shape(shape)
    count = math.prod(dims)
    numbers = _DISTRIBUTIONS[distribution](key, counter, count, dtype, *limits)
    return [numbers.reshape(-1)[:count].astype(dtypes.to_numpy(dtype)).reshape(dims)]


@host_kernel("philox.key_and_counter")
def _key_and_counter(seed: Array) -> Sequence[Array]:
    mixed = _blocks(_SCRAMBLING_KEY, seed.astype(np.uint64), np.arange(1)).view(np.uint64)[0]
    return [mixed[:1], np.array([0, mixed[1]], np.uint64)]
