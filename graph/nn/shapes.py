"""Moves elements without looking at them: axes, splits, repeats, padding and ranges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from .. import dtypes, sizes
from ..builder import Builder, Operand, axis_of, replaced
from ..constraints import ShapeError
from ..ir import Constraint, Value
from ..sizes import Dim

# The amounts before and after each axis.
Margins = Sequence[tuple[Dim, Dim]]


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Adds axes of size 1, so that a tensor's first axis meets this axis of one of that rank."""
    return b.reshape(vector, [*vector.shape, *[1] * (rank - axis % rank - vector.rank)])


def flatten(b: Builder, x: Value, count: int | None = None) -> Value:
    """Merges the first `count` axes, or all of them."""
    count = x.rank if count is None else count
    return b.reshape(x, [sizes.product(x.shape[:count]), *x.shape[count:]])


def move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_of(target, x.rank), order.pop(axis_of(source, x.rank)))
    return b.transpose(x, order)


def inverse(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes another."""
    return sorted(range(len(order)), key=order.__getitem__)


def squeeze(b: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    """Removes axes of size 1: these, or else all."""
    if axes is None:
        reason = "the rank after a squeeze without an axis"
        axes = [axis for axis, dim in enumerate(x.shape) if b.is_one(dim, reason)]
    gone = {axis_of(axis, x.rank) for axis in axes}
    x = b.coerce(x, [1 if a in gone else dim for a, dim in enumerate(x.shape)], "squeezing")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])


def split(b: Builder, x: Value, axis: int, parts: int | Sequence[Dim]) -> list[Value]:
    """Into a number of equal parts, or into parts of these lengths. One may be -1, for the rest."""
    whole = x.shape[axis_of(axis, x.rank)]
    given = [whole // parts] * parts if isinstance(parts, int) else parts
    lengths = [whole - sum(given) - 1 if length == -1 else length for length in given]
    b.require(whole, "==", sum(lengths), "splitting")
    starts: list[Dim] = [0, *itertools.accumulate(lengths)]
    return [b.slice_axis(x, axis, *window) for window in zip(starts, lengths, strict=False)]


def unstack(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    x = b.coerce(x, replaced(x.shape, axis_of(axis, x.rank), count), "unstacking")
    return [b.index(x, axis, place) for place in range(count)]


def tile(b: Builder, x: Value, counts: Sequence[Dim]) -> Value:
    """Repeats the whole tensor along each axis."""
    pairs = list(zip(counts, x.shape, strict=True))
    # An axis is added only where a broadcast of the axis itself will not do.
    narrow = [d for times, dim in pairs for d in ((dim,) if 1 in (times, dim) else (1, dim))]
    wide = [d for pair in pairs for d in ((pair[0] * pair[1],) if 1 in pair else pair)]
    return b.reshape(b.broadcast(b.reshape(x, narrow), wide), [times * dim for times, dim in pairs])


def repeat(b: Builder, x: Value, axis: int, count: Dim) -> Value:
    """Repeats each element along an axis."""
    axis = axis_of(axis, x.rank)
    copies = b.broadcast(b.expand_dims(x, axis + 1), replaced(x.shape, axis, x.shape[axis], count))
    return b.reshape(copies, replaced(x.shape, axis, x.shape[axis] * count))


def roll(b: Builder, x: Value, axis: int, shift: Operand) -> Value:
    length, shift = x.shape[axis], b.cast(b.operand(shift, "int64"), "int64")
    known = b.known_size(shift)
    if isinstance(known, int) and isinstance(length, int) and length:
        tail = known % length
        moved = b.slice_axis(x, axis, length - tail, tail)
        return b.concat([moved, b.slice_axis(x, axis, 0, length - tail)], axis)
    back = b.sub(b.size(length), b.binary("rem", shift, length))
    return b.gather(x, b.binary("rem", b.add(b.iota(length), back), length), axis, checked=False)


def reverse_sequences(
    b: Builder, x: Value, lengths: Value, batch_axis: int = 0, time_axis: int = 1
) -> Value:
    """Reverses the first `lengths[i]` steps of sequence i."""
    front = [axis_of(batch_axis, x.rank), axis_of(time_axis, x.rank)]
    order = [*front, *(axis for axis in range(x.rank) if axis not in front)]
    x = b.transpose(x, order)
    batch, length = x.shape[:2]
    lengths = b.coerce(b.cast(lengths, "int64"), [batch], "reversing sequences")
    b.check_range(lengths, length + 1, "the length of a sequence")
    ends, steps = b.expand_dims(lengths, 1), b.iota(length)
    sources = b.select(b.lt(steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    rows = b.add(sources, b.expand_dims(b.mul(b.iota(batch), length), 1))
    return b.transpose(b.gather(flatten(b, x, 2), rows, checked=False), inverse(order))


def depth_to_space(b: Builder, x: Value, block: int, *, depth_major: bool = False) -> Value:
    """Of [batch, height, width, channels]. `depth_major` is the order of a pixel shuffle."""
    batch, height, width, channels = x.shape
    depth = channels // block**2
    parts = (depth, block, block) if depth_major else (block, block, depth)
    order = (0, 1, 4, 2, 5, 3) if depth_major else (0, 1, 3, 2, 4, 5)
    moved = b.transpose(b.reshape(x, (batch, height, width, *parts)), order)
    return b.reshape(moved, (batch, height * block, width * block, depth))


def space_to_depth(b: Builder, x: Value, block: int) -> Value:
    batch, height, width, depth = x.shape
    b.require(height % block + width % block, "==", 0, "cutting an image into blocks")
    x = b.reshape(x, (batch, height // block, block, width // block, block, depth))
    moved = b.transpose(x, (0, 1, 3, 2, 4, 5))
    return b.reshape(moved, (*moved.shape[:3], depth * block**2))


def band(b: Builder, x: Value, below: Operand | None, above: Operand | None) -> Value:
    """Keeps a band of matrices: up to so many diagonals on each side, or all for None."""
    row, column = b.expand_dims(b.iota(x.shape[-2]), 1), b.iota(x.shape[-1])
    for width, ends in ((below, (row, column)), (above, (column, row))):
        if width is not None:
            x = b.select(b.le(b.sub(*ends), width), x, b.constant(dtypes.zero(x.dtype), x.dtype))
    return x


def pad_axis(b: Builder, x: Value, axis: int, low: Dim, high: Dim, fill: Operand = 0) -> Value:
    axis, nothing = axis_of(axis, x.rank), [0] * x.rank
    return b.pad(x, replaced(nothing, axis, low), replaced(nothing, axis, high), fill)


def crop(b: Builder, x: Value, margins: Margins) -> tuple[Value, list[tuple[Dim, Dim]]]:
    """Cuts off what negative margins take away. Also gives the margins that are left to add."""
    added = [(sizes.maximum(low, 0), sizes.maximum(high, 0)) for low, high in margins]
    cut = [(a - low, z - high) for (a, z), (low, high) in zip(added, margins, strict=True)]
    counts = [dim - low - high for dim, (low, high) in zip(x.shape, cut, strict=True)]
    return b.slice(x, [low for low, _ in cut], counts), added


def pad(b: Builder, x: Value, margins: Margins, mode: str = "constant", fill: Any = None) -> Value:
    """As NumPy's, in the mode constant, reflect, symmetric, edge or wrap. Negative margins crop."""
    if mode == "constant":
        added = [(sizes.maximum(low, 0), sizes.maximum(high, 0)) for low, high in margins]
        fill = dtypes.zero(x.dtype) if fill is None else fill
        x = b.pad(x, [low for low, _ in added], [high for _, high in added], fill)
        return crop(b, x, [(sizes.minimum(a, 0), sizes.minimum(z, 0)) for a, z in margins])[0]
    if mode not in ("reflect", "symmetric", "edge", "wrap"):
        raise ShapeError(f"{mode!r} is no mode of padding")
    x, margins = crop(b, x, margins)
    for axis, (low, high) in enumerate(margins):
        x = x if low == high == 0 else _extend(b, x, axis, low, high, mode)
    return x


def _extend(b: Builder, x: Value, axis: int, low: Dim, high: Dim, mode: str) -> Value:
    length, edge = x.shape[axis], int(mode == "reflect")  # which does not repeat the edge
    needs = (Constraint(length, ">=", end + edge, "") for end in (low, high) if end != 0)
    if mode in ("reflect", "symmetric") and all(map(b.is_implied, needs)):
        before = b.slice_axis(x, axis, low - 1 + edge, low, -1)
        return b.concat([before, x, b.slice_axis(x, axis, length - 1 - edge, high, -1)], axis)
    b.require(length, ">=", sizes.minimum(low + high, 1), "padding")
    places = b.sub(b.iota(low + length + high), low)  # for `edge`, the gather clamps them
    if mode != "edge":
        period = length if mode == "wrap" else 2 * (length - edge)
        places = b.binary("rem", b.add(b.binary("rem", places, period), period), period)
        if mode != "wrap":
            places = b.minimum(places, b.sub(period - 1 + edge, places))
    return b.gather(x, places, axis, checked=False)


def dilate(b: Builder, x: Value, gaps: Sequence[int], fill: Operand = 0) -> Value:
    """Puts a number of fill values between the neighbours along each axis."""
    for axis, gap in enumerate(gaps):
        if gap and x.shape[axis] != 0:
            shape = replaced(x.shape, axis, x.shape[axis] * (gap + 1))
            x = b.reshape(pad_axis(b, b.expand_dims(x, axis + 1), axis + 1, 0, gap, fill), shape)
            x = b.slice_axis(x, axis, 0, shape[axis] - gap)
    return x


def _as_size(b: Builder, value: Value) -> Dim | None:
    """A scalar as a size, if it is one, a cast of one, or a float that is a whole constant."""
    if value.dtype not in dtypes.FLOATS:
        return b.known_size(value)
    node, known = b.producer(value), b.constant_value(value)
    if known is not None and math.isfinite(known) and known == int(known) and abs(known) < 2**24:
        return int(known)
    return b.known_size(node.inputs[0]) if node and node.op == "cast" else None


def _range_length(b: Builder, start: Value, limit: Value, delta: Value, strict: bool) -> Dim:
    # Position encodings count in floats, up to a length that is cast to one.
    first, last, step = (_as_size(b, value) for value in (start, limit, delta))
    if step == 0:
        raise ShapeError("the step of a range is 0")
    if first is not None and last is not None and isinstance(step, int):
        distance = last - first if step > 0 else first - last
        distance = distance if strict else sizes.maximum(distance, 0)
        b.require(distance, ">=", 0, "a range")
        return sizes.ceildiv(distance, abs(step))
    if first == 0 and step == 1 and limit.dtype in dtypes.INTEGERS:
        return b.bind_size(limit if strict else b.maximum(limit, 0))
    b.check(b.ne(delta, 0), "the step of a range is 0")
    gap = b.sub(limit, start)
    is_forward = b.eq(b.lt(0, delta), b.lt(0, gap))
    if strict:
        b.check(b.binary("or", is_forward, b.eq(gap, 0)), "a range steps away from its limit")
    if start.dtype in dtypes.FLOATS:
        length = b.cast(b.unary("ceil", b.unary("abs", b.div(gap, delta))), "int64")
    else:
        stride = b.unary("abs", delta)
        length = b.div(b.add(b.unary("abs", gap), b.sub(stride, 1)), stride)
    return b.bind_size(length if strict else b.select(is_forward, length, 0))


def arange(b: Builder, start: Value, limit: Value, delta: Value, *, strict: bool = False) -> Value:
    """From scalars. A step away from the limit gives nothing or, if `strict`, fails the call."""
    steps = b.iota(_range_length(b, start, limit, delta, strict), start.dtype)
    steps = steps if b.known_size(delta) == 1 else b.mul(steps, delta)
    return steps if b.known_size(start) == 0 else b.add(steps, start)
