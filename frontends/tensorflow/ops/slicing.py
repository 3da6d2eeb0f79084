"""Slices, padding, reversal and rotation."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import axis_of
from ....graph.dtypes import zero
from ....graph.ir import Constraint, Value
from ....graph.nn import indexing, shapes
from ....graph.nn.indexing import Range, Subscript
from ....graph.sizes import Dim
from ...op_table import OneOf, componentwise
from ..items import Handle
from ..op import Op
from ..registry import Result, register_op
from .variables import current, store

_MASKS = dict.fromkeys(
    ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0
)


def _bound(op: Op, index: int, place: int) -> Dim | Value:
    known = op.b.known_sizes(op.value(index))
    if known is not None and known[place] is not None:
        dim: Dim = known[place]
        return dim
    return op.b.element(op.value(index), place)


def _strided(op: Op, x: Value) -> Value:
    def part(place: int, step: int) -> Subscript:
        marks = {name.removesuffix("_mask") for name in _MASKS if op.attrs[name] >> place & 1}
        if marks & {"ellipsis", "new_axis"}:
            return ... if "ellipsis" in marks else None
        if "shrink_axis" in marks:
            return _bound(op, 1, place)
        begin = None if "begin" in marks else _bound(op, 1, place)
        return Range(begin, None if "end" in marks else _bound(op, 2, place), step)

    return indexing.index(op.b, x, [part(*pair) for pair in enumerate(op.integers(3))])


@register_op("StridedSlice", "T Index", **_MASKS)
@componentwise
def _strided_slice(op: Op) -> Result:
    return _strided(op, op.value(0))


@register_op("TensorStridedSliceUpdate ResourceStridedSliceAssign", "T Index", **_MASKS)
def _strided_update(op: Op) -> Result:
    b, is_variable = op.b, isinstance(op.inputs[0], Handle)
    x = current(op) if is_variable else op.value(0)
    places = _strided(op, b.reshape(b.iota(sizes.product(x.shape)), x.shape))
    y = indexing.scatter_rows(b, x, x.rank, places, op.value(4), "set")
    return store(op, y) if is_variable else y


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
        elif count not in x.shape and not b.is_implied(Constraint(count, ">=", 0, "")):
            # It may come to -1 in some calls, which a variant then takes.
            b.guess(count, ">=", 0, "slicing")
            if b.choices.general:
                b.require(count, ">=", -1, "slicing")
                start = b.bind_size(start) if isinstance(start, Value) else start
                count = count + sizes.maximum(-count, 0) * (length - start + 1)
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
    x, amounts, mode = op.value(0), op.dims(1), op.attrs["mode"].lower()
    for place, amount in enumerate(amounts):
        op.b.require(amount, ">=", 0, "padding")
        op.b.require(
            x.shape[place // 2],
            ">=",
            amount + (mode == "reflect") * sizes.minimum(amount, 1),
            "mirroring",
        )
    return shapes.pad(op.b, x, list(zip(amounts[::2], amounts[1::2], strict=True)), mode)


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
    axes = op.attrs["batch_dim"], op.attrs["seq_dim"]
    return shapes.reverse_sequences(op.b, op.value(0), op.value(1), *axes)


@register_op("Roll", "T Tshift Taxis")
@componentwise
def _roll(op: Op) -> Result:
    b, x, shifts = op.b, op.value(0), op.value(1)
    for place, axis in enumerate(op.integers(2)):
        x = shapes.roll(b, x, axis, b.element(shifts, place))
    return x
