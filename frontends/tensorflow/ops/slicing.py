"""Slices, padding, reversal and rotation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ....graph import sizes
from ....graph.builder import Builder, axis_of, replaced
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..items import Handle
from ..op import Op, componentwise
from ..registry import OneOf, Result, register_op
from .variables import current, store

_MASKS = dict.fromkeys(
    ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0
)


@dataclass(frozen=True)
class _Range:
    """One axis of a Python slice. An end that depends on the data is a scalar."""

    begin: Dim | Value | None = None
    end: Dim | Value | None = None
    step: int = 1
    is_index: bool = False


def _bound(op: Op, index: int, place: int) -> Dim | Value:
    known = op.b.known_sizes(op.value(index))
    if known is not None and known[place] is not None:
        dim: Dim = known[place]
        return dim
    return op.b.element(op.value(index), place)


def _ranges(op: Op, rank: int) -> Iterator[_Range | None]:
    """A range for each axis of the input, and None for each new axis."""
    steps = op.integers(3)

    def marked(mask: str, place: int) -> bool:
        return bool(op.attrs[f"{mask}_mask"] >> place & 1)

    places = range(len(steps))
    spare = rank - sum(not marked("new_axis", p) and not marked("ellipsis", p) for p in places)
    if spare < 0 or 0 in steps:
        op.refuse("it has a step of 0, or more indices than the tensor has axes")
    for place, step in enumerate(steps):
        if marked("ellipsis", place):
            yield from [_Range()] * spare
            spare = 0
        elif marked("new_axis", place):
            yield None
        elif marked("shrink_axis", place):
            yield _Range(_bound(op, 1, place), is_index=True)
        else:
            begin = None if marked("begin", place) else _bound(op, 1, place)
            yield _Range(begin, None if marked("end", place) else _bound(op, 2, place), step)
    yield from [_Range()] * spare


def _wrapped(b: Builder, index: Value, length: Dim) -> Value:
    """Counts a negative index from the end."""
    span = b.span(index)
    if span and sizes.at_most(0, span[0]):
        return index
    return b.select(b.lt(index, 0), b.add(index, length), index)


def _from_start(index: Dim, length: Dim) -> Dim:
    """As `_wrapped`, for a size."""
    is_negative = 1 if sizes.at_most(index, -1) else sizes.minimum(sizes.maximum(-index, 0), 1)
    return index + is_negative * length


def _clamped(b: Builder, bound: Dim | Value, length: Dim, step: int) -> Dim:
    """One end of a slice, between the places where it would be empty."""
    low, high = (0, length) if step > 0 else (-1, length - 1)
    if isinstance(bound, Value):
        index = _wrapped(b, b.cast(bound, "int64"), length)
        # The outer bounds say again, in terms of sizes, what the clamp has ensured.
        bound = b.bind_size(b.sub(b.minimum(b.maximum(index, low), high), low)) + low
        return sizes.minimum(bound, high)
    if sizes.at_most(0, bound):
        return sizes.minimum(bound, high)
    if sizes.at_most(bound, -1):
        return sizes.maximum(bound + length, low)
    return sizes.minimum(sizes.maximum(_from_start(bound, length), low), high)


def _window(b: Builder, part: _Range, length: Dim) -> tuple[Dim | Value, Dim]:
    """Where a range starts, and how many elements it has."""
    begin, end, step = part.begin, part.end, part.step
    if isinstance(begin, Value) and isinstance(end, Value) and step == 1:
        first, last = b.linear(begin), b.linear(end)
        width = last.offset - first.offset
        moves_as_one = first.base is last.base and first.scale == last.scale
        if moves_as_one and sizes.at_most(0, width) and b.lies_within(begin, length - width + 1):
            return begin, width
    whole = (0, length) if step > 0 else (length - 1, -1)
    start = whole[0] if begin is None else _clamped(b, begin, length, step)
    stop = whole[1] if end is None else _clamped(b, end, length, step)
    distance = stop - start if step > 0 else start - stop
    if step > 0 and isinstance(begin, int) and begin > 0:
        distance = stop - begin  # as good, and the size stays simple through many slices
    return start, sizes.ceildiv(sizes.maximum(distance, 0), abs(step))


def _strided(op: Op, x: Value) -> Value:
    b, ranges = op.b, list(_ranges(op, x.rank))
    shape: list[Dim] = []
    windows: list[tuple[Dim | Value, Dim, int]] = []
    for part in ranges:
        if part is None:
            shape.append(1)
            continue
        length = x.shape[len(windows)]
        if not part.is_index:
            start, count = _window(b, part, length)
            shape.append(count)
            windows.append((start, count, part.step))
        elif isinstance(part.begin, Value):
            x = b.gather(x, _wrapped(b, part.begin, length), len(windows))
        else:
            assert part.begin is not None
            place = _from_start(part.begin, length)
            b.require(place, ">=", 0, "indexing")
            b.require(length, ">=", place + 1, "indexing")
            windows.append((place, 1, 1))
    for axis, (start, count, _) in enumerate(windows):
        if isinstance(start, Value):
            x = b.dynamic_slice(
                x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, count)
            )
    starts = [0 if isinstance(start, Value) else start for start, _, _ in windows]
    counts, steps = [count for _, count, _ in windows], [step for _, _, step in windows]
    return b.reshape(b.slice(x, starts, counts, steps, in_bounds=True), shape)


@register_op("StridedSlice", "T Index", **_MASKS)
@componentwise
def _strided_slice(op: Op) -> Result:
    return _strided(op, op.value(0))


@register_op("TensorStridedSliceUpdate ResourceStridedSliceAssign", "T Index", **_MASKS)
def _strided_update(op: Op) -> Result:
    b, is_variable = op.b, isinstance(op.inputs[0], Handle)
    x = current(op) if is_variable else op.value(0)
    places = _strided(op, b.reshape(b.iota(sizes.product(x.shape)), x.shape))
    updates = b.reshape(b.broadcast(op.value(4), places.shape), [sizes.product(places.shape)])
    flat = b.scatter(b.reshape(x, [-1]), b.reshape(places, updates.shape), updates, "set")
    return store(op, b.reshape(flat, x.shape)) if is_variable else b.reshape(flat, x.shape)


@register_op("Slice", "T Index")
@componentwise
def _slice(op: Op) -> Result:
    b, x = op.b, op.value(0)
    starts: list[Dim | Value] = []
    counts: list[Dim] = []
    for axis, length in enumerate(x.shape):
        start, count = _bound(op, 1, axis), _bound(op, 2, axis)
        if isinstance(count, Value):
            rest = b.sub(b.size(length, count.dtype), b.operand(start, count.dtype))
            count = b.bind_size(b.select(b.eq(count, -1), rest, count))
        elif count == -1:
            start = b.bind_size(start) if isinstance(start, Value) else start
            count = length - start
        starts.append(start)
        counts.append(count)
    fixed = [start for start in starts if not isinstance(start, Value)]
    if len(fixed) == len(starts):
        return b.slice(x, fixed, counts)
    for start, count, length in zip(starts, counts, x.shape, strict=True):
        b.check_range(b.operand(start, "int64"), length - count + 1, "the start of a slice")
    return b.dynamic_slice(x, starts, counts)


@register_op("Pad PadV2", "T", Tpaddings="int32")
@componentwise
def _pad(op: Op) -> Result:
    x, amounts = op.value(0), op.dims(1)
    fill = op.value(2) if op.type == "PadV2" else op.b.constant(zero(x.dtype), x.dtype)
    return op.b.pad(x, amounts[::2], amounts[1::2], fill)


@register_op("MirrorPad", "T", mode=OneOf("REFLECT", "SYMMETRIC"), Tpaddings="int32")
@componentwise
def _mirror_pad(op: Op) -> Result:
    b, x, amounts = op.b, op.value(0), op.dims(1)
    edge = int(op.attrs["mode"] == "REFLECT")  # which is not repeated
    for axis, length in enumerate(x.shape):
        low, high = amounts[2 * axis : 2 * axis + 2]
        before = b.slice_axis(x, axis, low - 1 + edge, low, -1)
        x = b.concat([before, x, b.slice_axis(x, axis, length - 1 - edge, high, -1)], axis)
    return x


@register_op("Reverse", "T")
@register_op("ReverseV2", "T", Tidx="int32")
@componentwise
def _reverse(op: Op) -> Result:
    x, axes = op.value(0), op.integers(1)
    if op.type == "Reverse":
        axes = [axis for axis, is_reversed in enumerate(axes) if is_reversed]
    for axis in axes:
        x = op.b.reverse(x, axis_of(axis, x.rank))
    return x


@register_op("ReverseSequence", "T seq_dim", batch_dim=0, Tlen="int64")
@componentwise
def _reverse_sequence(op: Op) -> Result:
    b, x = op.b, op.value(0)
    front = [axis_of(op.attrs[name], x.rank) for name in ("batch_dim", "seq_dim")]
    order = [*front, *(axis for axis in range(x.rank) if axis not in front)]
    x = b.transpose(x, order)
    batch, length, *rest = x.shape
    lengths = b.coerce(b.cast(op.value(1), "int64"), [batch], "reversing sequences")
    b.check_range(lengths, length + 1, "the length of a sequence")
    ends, steps = b.expand_dims(lengths, 1), b.iota(length)
    sources = b.select(b.lt(steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    rows = b.add(sources, b.expand_dims(b.mul(b.iota(batch), length), 1))
    result = b.gather(b.reshape(x, (batch * length, *rest)), rows, checked=False)
    return b.transpose(result, [order.index(axis) for axis in range(x.rank)])


@register_op("Roll", "T Tshift Taxis")
@componentwise
def _roll(op: Op) -> Result:
    b, x, shifts = op.b, op.value(0), op.value(1)
    for place, axis in enumerate(op.integers(2)):
        length, shift = x.shape[axis], b.cast(b.element(shifts, place), "int64")
        known = b.known_size(shift)
        if isinstance(known, int) and isinstance(length, int) and length:
            tail = known % length
            moved = b.slice_axis(x, axis, length - tail, tail)
            x = b.concat([moved, b.slice_axis(x, axis, 0, length - tail)], axis)
        else:
            back = b.sub(b.size(length), b.binary("rem", shift, length))
            sources = b.binary("rem", b.add(b.iota(length), back), length)
            x = b.gather(x, sources, axis, checked=False)
    return x
