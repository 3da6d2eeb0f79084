"""Combines elements: means, running totals, extremes, the top k, searches and counts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import dtypes, sizes
from ..builder import Builder, Step, axis_of
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim, Size
from .arithmetic import both, is_finite, square, wide, widened
from .indexing import take_along
from .shapes import flatten, move_axis, pad_axis

# Up to this many boundaries, comparing with all of them beats a binary search.
_MAX_LINEAR_SEARCH = 32
# The steps of a binary search over a symbolic length: enough for any axis that fits in memory.
_SEARCH_STEPS = 40


def mean(b: Builder, x: Value, axes: Sequence[int], *, keepdims: bool = False) -> Value:
    """Integers are summed in 64 bits, and their mean is truncated."""
    terms = b.cast(x, "int64") if x.dtype in dtypes.SIGNED else wide(b, x)
    terms = b.cast(terms, "uint64") if x.dtype in dtypes.UNSIGNED else terms
    total = b.reduce("add", terms, axes, keepdims=keepdims)
    count = sizes.product(x.shape[axis] for axis in {axis % x.rank for axis in axes})
    return b.cast(b.div(total, count), x.dtype)


def moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance, which keep the axes."""
    centre = mean(b, x, axes, keepdims=True)
    return centre, mean(b, square(b, b.sub(x, centre)), axes, keepdims=True)


def vector_norm(
    b: Builder, x: Value, axes: Sequence[int], order: float = 2, *, keepdims: bool = False
) -> Value:
    """Of the order 1, 2 or infinity."""
    terms = square(b, x) if order == 2 else b.unary("abs", x)
    total = b.reduce("max" if order == math.inf else "add", terms, axes, keepdims=keepdims)
    return b.unary("sqrt", total) if order == 2 else total


@widened
def log_sum_exp(b: Builder, x: Value, axes: Sequence[int], *, keepdims: bool = False) -> Value:
    peak = b.reduce("max", x, axes, keepdims=True)
    peak = b.select(is_finite(b, peak), peak, 0)
    total = b.reduce("add", b.unary("exp", b.sub(x, peak)), axes, keepdims=keepdims)
    return b.add(b.unary("log", total), b.reshape(peak, total.shape))


def arg_extreme(
    b: Builder, kind: str, x: Value, axis: int, *, skip_nan: bool = False, last: bool = False
) -> Value:
    """The int64 place of the first, or last, `max` or `min`. NaN wins, unless it is skipped."""
    length = x.shape[axis_of(axis, x.rank)]
    b.require(length, ">=", 1, f"finding the {kind}imum of an axis")
    if skip_nan and x.dtype in dtypes.FLOATS:
        x = b.select(b.eq(x, x), x, -math.inf if kind == "max" else math.inf)
    x = b.cast(x, "uint8") if x.dtype == "bool" else x
    return (
        b.sub(length - 1, b.arg(kind, b.reverse(x, axis), axis)) if last else b.arg(kind, x, axis)
    )


@widened
def _running_log_sum(b: Builder, x: Value, axis: int) -> Value:
    def step(_: Value, totals: Sequence[Value], rows: Sequence[Value]) -> Step:
        high, low = b.maximum(totals[0], rows[0]), b.minimum(totals[0], rows[0])
        added = b.add(high, b.unary("log1p", b.unary("exp", b.sub(low, high))))
        total = b.select(b.eq(b.unary("abs", high), math.inf), high, added)
        return [total], [total]

    x = move_axis(b, x, axis, 0)
    _, (totals,) = b.scan(x.shape[0], [b.full(x.shape[1:], -math.inf, x.dtype)], [x], step)
    return move_axis(b, totals, 0, axis)


def cumulate(
    b: Builder, kind: str, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """A running `add`, `mul`, `log_sum_exp` or, unless `exclusive`, `max` or `min`."""
    axis = axis_of(axis, x.rank)
    x = b.reverse(x, axis) if reverse else x
    if exclusive:
        start = {"add": 0, "mul": 1, "log_sum_exp": -math.inf}[kind]
        x = b.slice_axis(pad_axis(b, x, axis, 1, 0, start), axis, 0, x.shape[axis])
    x = _running_log_sum(b, x, axis) if kind == "log_sum_exp" else b.cumulate(kind, x, axis)
    return b.reverse(x, axis) if reverse else x


def top_k(
    b: Builder, x: Value, count: Dim, axis: int = -1, *, largest: bool = True
) -> tuple[Value, Value]:
    """The values in order, and their int64 places. Of equal values, the earlier comes first."""
    x = move_axis(b, x, axis, -1)
    b.require(x.shape[-1], ">=", count, "taking the top k")
    if count == 1 and largest:
        places = b.expand_dims(b.arg("max", x, -1), -1)
    else:
        places = b.slice_axis(b.argsort(x, descending=largest), -1, 0, count)
    return move_axis(b, take_along(b, x, places), -1, axis), move_axis(b, places, -1, axis)


def search_sorted(b: Builder, ordered: Value, x: Value, *, upper: bool) -> Value:
    """Where each of x[rows, m] belongs in ordered[rows, n]. NaN goes as in C++'s searches."""
    length = ordered.shape[1]

    def passes(boundary: Value, values: Value) -> Value:
        return b.unary("not", b.lt(values, boundary)) if upper else b.lt(boundary, values)

    if not isinstance(length, Size) and length <= _MAX_LINEAR_SEARCH:
        passed = passes(b.expand_dims(ordered, 1), b.expand_dims(x, 2))
        return b.reduce("add", b.cast(passed, "int64"), [2])

    def step(bit: Value, places: Sequence[Value], _: Sequence[Value]) -> Step:
        further = b.add(places[0], b.binary("shl", 1, bit))
        boundary = take_along(b, ordered, b.sub(b.minimum(further, length), 1))
        advance = both(b, b.le(further, length), passes(boundary, x))
        return [b.select(advance, further, places[0])], []

    steps = _SEARCH_STEPS if isinstance(length, Size) else length.bit_length()
    return b.scan(steps, [b.full(x.shape, 0, "int64")], [], step, reverse=True)[0][0]


def bucketize(b: Builder, x: Value, boundaries: Sequence[float]) -> Value:
    """How many boundaries lie at or below each element, as an int32. Integers become float32."""
    if list(boundaries) != sorted(boundaries):
        raise ShapeError("the boundaries must be sorted")
    dtype = "float64" if x.dtype == "float64" else "float32"
    row = b.expand_dims(flatten(b, b.cast(x, dtype)), 0)
    ordered = b.constant(np.array([boundaries], np.float32), dtype)
    return b.cast(b.reshape(search_sorted(b, ordered, row, upper=True), x.shape), "int32")


def tally(b: Builder, ids: Value, count: Dim, dtype: str = "int64") -> Value:
    """How often each number below `count` is in a vector."""
    return b.scatter(b.full([count], 0, dtype), ids, b.full(ids.shape, 1, dtype), "add")


def bincount(
    b: Builder,
    bins: Value,
    size: Dim,
    weights: Value,
    rows: tuple[Value, Dim] | None = None,
    *,
    binary: bool = False,
) -> Value:
    """Sums the weights, a scalar or one for each element, by bin. Bins past `size` are dropped.

    `rows` has each element's row and their number, for counts by row. `binary` sets, not sums.
    """
    bins = b.cast(bins, "int64")
    b.check(b.le(0, bins), "the values to count must not be negative")
    weights = weights if weights.rank else b.broadcast(weights, bins.shape)
    if rows is not None:
        bins = b.select(b.lt(bins, size), b.add(b.mul(rows[0], size), bins), -1)
    shape = [size] if rows is None else [rows[1], size]
    zeros = b.full([sizes.product(shape)], 0, weights.dtype)
    counts = b.scatter(zeros, flatten(b, bins), flatten(b, weights), "set" if binary else "add")
    return b.reshape(counts, shape)
