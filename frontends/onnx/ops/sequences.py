"""Sequences of tensors. They exist only while a model is converted: a cell holds plain tensors."""

from __future__ import annotations

from dataclasses import replace

from ....graph import sizes
from ....graph.builder import Builder, axis_of, replaced
from ....graph.ir import Value
from ....graph.nn import indexing, shapes
from ...op_table import OneOf
from ..op import OnnxOp, TensorSequence
from ..table import register

_MAX_ITEMS = 4096


def stacked(b: Builder, sequence: TensorSequence) -> Value:
    """The elements along a new first axis. They must have one shape."""
    head = [] if sequence.stacked is None else [sequence.stacked]
    return b.concat([*head, *(b.expand_dims(item, 0) for item in sequence.items)], 0)


def _readable(op: OnnxOp) -> TensorSequence:
    sequence = op.item(0, TensorSequence)
    if sequence.carried is not None:
        op.refuse("a loop without a small, constant count may only append to a sequence")
    return sequence


def _items(op: OnnxOp) -> tuple[Value, ...]:
    sequence = _readable(op)
    if sequence.stacked is None:
        return sequence.items
    count = sequence.stacked.shape[0]
    if not isinstance(count, int) or count > _MAX_ITEMS:
        op.refuse(f"the sequence must have a fixed length of at most {_MAX_ITEMS}, not {count}")
    return *shapes.unstack(op.b, sequence.stacked, 0, count), *sequence.items


@register("SequenceConstruct SequenceEmpty", "dtype")
def _construct(op: OnnxOp) -> TensorSequence:
    return TensorSequence(tuple(op.values))


@register("SequenceLength")
def _length(op: OnnxOp) -> Value:
    sequence = _readable(op)
    return op.b.size(len(sequence.items) + (sequence.stacked.shape[0] if sequence.stacked else 0))


@register("SequenceAt")
def _at(op: OnnxOp) -> Value:
    b, sequence, place = op.b, _readable(op), op.known(1)
    if sequence.stacked is None and place is not None:
        return sequence.items[int(place.item())]
    return indexing.index(b, stacked(b, sequence), [op.scalar(1)])


@register("SequenceInsert")
def _insert(op: OnnxOp) -> TensorSequence:
    if not op.has(2):
        sequence = op.item(0, TensorSequence)
        return replace(sequence, items=(*sequence.items, op.value(1)))
    items, place = _items(op), op.integer(2)
    place = place if place == len(items) else axis_of(place, len(items))
    return TensorSequence((*items[:place], op.value(1), *items[place:]))


@register("SequenceErase")
def _erase(op: OnnxOp) -> TensorSequence:
    items = _items(op)
    return TensorSequence(replaced(items, axis_of(op.integer(1) if op.has(1) else -1, len(items))))


@register("SplitToSequence", "axis", keepdims=OneOf(1, 0))
def _split(op: OnnxOp) -> TensorSequence:
    b, x, axis = op.b, op.value(0), op.axis()
    if not op.has(1):
        rows = shapes.move_axis(b, x, axis, 0)
        rows = b.expand_dims(rows, axis + 1) if op.attrs["keepdims"] else rows
        return TensorSequence(stacked=rows)
    if op.value(1).rank:
        return TensorSequence(tuple(shapes.split(b, x, axis, op.dims(1))))
    each, length = op.dim(1), x.shape[axis]
    count = sizes.ceildiv(length, each)
    if isinstance(count, int) and count <= _MAX_ITEMS:
        return TensorSequence(tuple(shapes.split(b, x, axis, [*[each] * (count - 1), -1])))
    parts = b.reshape(x, replaced(x.shape, axis, count, each))  # so they must be of one length
    return TensorSequence(stacked=shapes.move_axis(b, parts, axis, 0))


@register("ConcatFromSequence", "axis", new_axis=OneOf(0, 1))
def _concat(op: OnnxOp) -> Value:
    b, sequence, axis = op.b, _readable(op), op.attrs["axis"]
    if sequence.stacked is None:
        return (b.stack if op.attrs["new_axis"] else b.concat)(sequence.items, axis)
    if op.attrs["new_axis"]:
        return shapes.move_axis(b, stacked(b, sequence), 0, axis)
    count, *shape = sequence.stacked.shape
    axis = axis_of(axis, len(shape))
    rows = shapes.move_axis(b, sequence.stacked, 0, axis)
    joined = b.reshape(rows, replaced(shape, axis, count * shape[axis]))
    return b.concat([joined, *sequence.items], axis)
