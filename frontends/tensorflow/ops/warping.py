"""Images sampled at positions that depend on the data: crops and projective transforms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import resize
from ....graph.nn.arithmetic import both, clamp, is_finite, lerp
from ....graph.nn.shapes import along
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import Op
from ..registry import register_op


def _target_size(op: Op, index: int) -> list[Dim]:
    resize.require_images(op.b, op.value(0), size := op.dims(index))
    return size


def _crop_positions(b: Builder, boxes: Value, axis: int, have: Dim, want: Dim) -> Value:
    start, end = (b.slice_axis(boxes, 1, axis + offset, 1) for offset in (0, 2))
    step = b.div(b.mul(b.sub(end, start), have - 1), sizes.maximum(want - 1, 1))
    spaced = b.add(b.mul(start, have - 1), b.mul(b.iota(want, "float32"), step))
    middle = b.mul(b.mul(b.add(start, end), 0.5), have - 1)
    return b.select(b.eq(b.size(want), 1), middle, spaced)


def _inside(b: Builder, x: Value, rows: Value, columns: Value) -> Value:
    inside = [b.eq(at, clamp(b, at, 0, x.shape[a] - 1)) for a, at in ((1, rows), (2, columns))]
    return b.expand_dims(both(b, *inside), 3)


@register_op("CropAndResize", "T", method=OneOf("bilinear", "nearest"), extrapolation_value=0.0)
def _crop_and_resize(op: Op) -> Value:
    b, target, x, owners = op.b, _target_size(op, 3), op.value(0), op.ranked(2, 1)
    boxes = b.coerce(op.value(1), [*owners.shape, 4], "the boxes to crop")
    b.check(is_finite(b, boxes), "the boxes to crop must be finite")
    b.check_range(owners, x.shape[0], "a box's image")
    sample = partial(
        resize.pixels_at, b, b.cast(x, "float32"), along(b, b.cast(owners, "int64"), 0, 3)
    )
    rows = b.expand_dims(_crop_positions(b, boxes, 0, x.shape[1], target[0]), 2)
    columns = b.expand_dims(_crop_positions(b, boxes, 1, x.shape[2], target[1]), 1)

    def between(read: Callable[[Value], Value], positions: Value) -> Value:
        if op.attrs["method"] == "nearest":
            return read(b.add(positions, 0.5))
        low, high = b.unary("floor", positions), b.unary("ceil", positions)
        return lerp(b, read(low), read(high), b.expand_dims(b.sub(positions, low), 3))

    crops = between(lambda row: between(lambda column: sample([row, column]), columns), rows)
    return b.select(_inside(b, x, rows, columns), crops, op.attrs["extrapolation_value"])


def _folded(b: Builder, at: Value, size: Dim, mode: str) -> Value:
    """A position outside the image, brought into it as the fill mode says."""
    if mode == "CONSTANT":
        return at
    if mode != "NEAREST":
        period = 2 * size if mode == "REFLECT" else sizes.maximum(size - 1, 1)
        turns = b.cast(b.cast(b.div(at, period), "int64"), "float32")
        rest = b.sub(at, b.mul(turns, period))
        if mode == "REFLECT":
            below = b.select(b.lt(at, -period), rest, at)
            below = b.select(b.lt(below, -size), b.add(below, period), b.sub(-1, below))
            above = b.select(b.lt(rest, size), rest, b.sub(period - 1, rest))
        else:
            # TensorFlow counts the turns in steps of size - 1, but takes whole sizes off.
            above = b.sub(at, b.mul(turns, size))
            below = b.add(above, size)
        at = b.select(b.lt(at, 0), below, b.select(b.lt(size - 1, at), above, at))
    return clamp(b, at, 0, size - 1)


@register_op(
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3",
    "dtype",
    interpolation=OneOf("BILINEAR", "NEAREST"),
    fill_mode=OneOf("CONSTANT", "REFLECT", "WRAP", "NEAREST"),
)
def _projective_transform(op: Op) -> Value:
    b, (height, width), x, matrices = op.b, _target_size(op, 2), op.value(0), op.ranked(1, 2)
    matrices = b.broadcast(matrices, [x.shape[0], 8])
    fill = b.cast(op.value(3), x.dtype) if len(op.inputs) > 3 else b.constant(0, x.dtype)
    terms = [along(b, b.index(matrices, 1, index), 0, 3) for index in range(8)]
    across, down = b.iota(width, "float32"), b.expand_dims(b.iota(height, "float32"), 1)
    column, row, depth = (
        b.add(
            b.add(b.mul(terms[i], across), b.mul(terms[i + 1], down)), terms[i + 2] if i < 6 else 1
        )
        for i in (0, 3, 6)
    )
    row, column = (
        _folded(b, b.div(at, depth), x.shape[axis], op.attrs["fill_mode"])
        for axis, at in ((1, row), (2, column))
    )
    sample = partial(resize.pixels_at, b, x, along(b, b.iota(x.shape[0]), 0, 3))

    def read(rows: Value, columns: Value) -> Value:
        return b.select(_inside(b, x, rows, columns), sample([rows, columns]), fill)

    def between(read_at: Callable[[Value], Value], at: Value) -> Value:
        if op.attrs["interpolation"] == "NEAREST":
            return read_at(
                b.mul(b.unary("floor", b.add(b.unary("abs", at), 0.5)), b.unary("sign", at))
            )
        low = b.unary("floor", at)
        high = b.add(low, 1)
        parts = [(low, b.sub(high, at)), (high, b.sub(at, low))]
        return b.add(*(b.mul(b.cast(read_at(p), "float32"), b.expand_dims(w, 3)) for p, w in parts))

    y = between(lambda rows: between(lambda columns: read(rows, columns), column), row)
    return b.select(b.expand_dims(b.eq(depth, 0), 3), fill, b.cast(y, x.dtype))
