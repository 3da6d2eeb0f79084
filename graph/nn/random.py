"""Random numbers that are drawn anew on each call.

The host draws one seed, and compiled code hashes it with each element's place. So dropout behind a
flag leaves its model in one compiled cell, and costs next to nothing while it is switched off.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import dtypes, host, sizes
from ..builder import Builder
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim
from .arithmetic import is_finite, wide

# The step and the mixing rounds of the generator SplitMix64.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mixed(b: Builder, x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = b.mul(b.binary("xor", x, b.binary("shr", x, shift)), factor)
    return x


def key(b: Builder) -> Value:
    """A uint64 that differs for each call, each use of this function, and each iteration."""
    if b.is_in_loop:
        return b.host(host.SEED, [], [("uint64", ())])[0]
    if b.seed is None:
        with b.outermost():
            (b.seed,) = b.host(host.SEED, [], [("uint64", ())])
    b.draws += 1
    return _mixed(b, b.add(b.seed, b.draws * _STEP % 2**64))


def bits(b: Builder, shape: Sequence[Dim]) -> Value:
    places = b.reshape(b.iota(sizes.product(shape), "uint64"), shape)
    return _mixed(b, b.add(b.mul(places, _STEP), key(b)))


def uniform(b: Builder, shape: Sequence[Dim], dtype: str) -> Value:
    """Numbers in [0, 1), with as many digits as keep the largest below 1."""
    if dtype not in dtypes.FLOATS:
        raise ShapeError(f"it cannot draw numbers of {dtype}")
    digits = int(dtypes.float_info(dtype).nmant)
    whole = b.cast(b.binary("shr", bits(b, shape), 64 - digits), "int64")
    return b.mul(b.cast(whole, dtype), 2.0**-digits)


def normal(b: Builder, shape: Sequence[Dim], dtype: str) -> Value:
    """Box and Muller's transform."""
    exact = "float32" if dtype in dtypes.HALVES else dtype
    logs = b.unary("log", b.sub(1, uniform(b, shape, exact)))
    angles = b.mul(uniform(b, shape, exact), 2 * math.pi)
    return b.cast(b.mul(b.unary("sqrt", b.mul(logs, -2)), b.unary("cos", angles)), dtype)


def categorical(b: Builder, logits: Value, draws: Value, dtype: str = "int64") -> Value:
    """The classes that float64 `uniform` draws[rows, n] pick by logits[rows, classes].

    Each falls among the running sums of the weights. A logit that is not finite has no weight.
    """
    logits, classes = wide(b, logits), logits.shape[1]
    b.require(classes, ">=", 1, "drawing a class")
    logits = b.cast(b.select(is_finite(b, logits), logits, -math.inf), "float64")
    weights = b.unary("exp", b.sub(logits, b.reduce("max", logits, [1], keepdims=True)))
    sums = b.cumulate("add", weights, 1)
    marks = b.mul(draws, b.slice_axis(sums, 1, classes - 1, 1))
    is_passed = b.unary("not", b.lt(b.expand_dims(marks, 2), b.expand_dims(sums, 1)))
    return b.reduce("add", b.cast(is_passed, dtype), [2])
