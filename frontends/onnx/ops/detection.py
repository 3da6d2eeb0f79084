"""The ops of object detectors: non-maximum suppression, and pooling over regions."""

from __future__ import annotations

import math

from ....graph.builder import Results, Step
from ....graph.ir import Value
from ....graph.loops.growing import while_loop
from ....graph.nn import arithmetic, shapes
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register
from .resizing import linear_taps, sample
from .windows import channels_first, channels_last


@register("NonMaxSuppression", center_point_box=OneOf(0, 1))
def _suppress(op: OnnxOp) -> Value:
    b, scores = op.b, op.ranked(1, 3)
    batch, classes, count = scores.shape
    boxes = b.coerce(op.value(0), [batch, count, 4], "the boxes")
    if op.attrs["center_point_box"]:
        centres, sides = shapes.split(b, boxes, -1, 2)
        boxes = b.concat([b.add(centres, b.mul(sides, half)) for half in (-0.5, 0.5)], -1)
    limit = b.maximum(op.scalar(2), 0) if op.has(2) else b.size(0)
    too_near, floor = (
        op.scalar(index) if op.has(index) else b.constant(default, "float32")
        for index, default in ((3, 0), (4, -math.inf))
    )

    def one_class(now: Results) -> Results:
        image, label = b.div(now[0], classes), b.binary("rem", now[0], classes)
        own = b.gather(boxes, image), b.gather(b.gather(scores, image), label)
        inputs, kept = [*own, limit, too_near, floor, b.constant(0, "float32")], b.new_symbol()
        types = [("int32", [kept]), ("float32", [kept])]
        chosen, _ = b.host("detection.suppress", inputs, types, {"given_overlaps": False}, [kept])
        columns = [b.broadcast(image, [kept]), b.broadcast(label, [kept]), b.cast(chosen, "int64")]
        return [b.add(now[0], 1), b.concat([now[1], b.stack(columns, 1)], 0)]

    first = [b.size(0), b.full([0, 3], 0, "int64")]
    return while_loop(b, first, lambda now: b.lt(now[0], batch * classes), one_class)[1]


@register(
    "RoiAlign",
    "output_height output_width sampling_ratio spatial_scale",
    mode=OneOf("avg"),
    coordinate_transformation_mode=OneOf("output_half_pixel", "half_pixel"),
)
def _align_regions(op: OnnxOp) -> Value:
    b, attrs = op.b, op.attrs
    x = channels_last(b, arithmetic.wide(b, op.ranked(0, 4)))
    is_centred = attrs["coordinate_transformation_mode"] == "half_pixel"
    corners = b.mul(b.cast(op.ranked(1, 2), x.dtype), attrs["spatial_scale"])
    starts, ends = shapes.split(b, b.sub(corners, 0.5 * is_centred), 1, [2, 2])
    sides = b.sub(ends, starts) if is_centred else b.maximum(b.sub(ends, starts), 1)
    bins = attrs["output_width"], attrs["output_height"]
    steps = b.div(sides, b.constant(bins, x.dtype))
    # Each bin is the mean of a grid of samples. Without a ratio, its size follows the region's.
    if most := attrs["sampling_ratio"]:
        counts = b.full(steps.shape, most, x.dtype)
    else:
        counts = b.unary("ceil", steps)
        most = b.bind_size(b.cast(b.maximum(b.reduce("max", counts, [0, 1]), 1), "int64"))
    b.check_range(op.value(2), x.shape[0], "the image of a region")

    def region(_: Value, __: Results, rows: Results) -> Step:
        taps, places = [], b.iota(most, x.dtype)
        for axis, column in ((0, 1), (2, 0)):
            start, step, count = (b.index(each, 0, column) for each in rows[1:])
            length, count = x.shape[2 - column], b.maximum(count, 1)
            cells = b.expand_dims(b.iota(bins[column], x.dtype), 1)
            at = b.add(start, b.mul(b.add(cells, b.div(b.add(places, 0.5), count)), step))
            used = arithmetic.both(b, b.lt(places, count), b.le(-1, at), b.le(at, length))
            at, share = (
                shapes.along(b, v, axis, 4) for v in (at, b.div(b.cast(used, x.dtype), count))
            )
            taps.append([(place, b.mul(weight, share)) for place, weight in linear_taps(b, at)])
        return [], [b.reduce("add", sample(b, x, rows[0], taps), [1, 3])]

    _, (y,) = b.scan(corners.shape[0], [], [op.value(2), starts, steps, counts], region)
    return channels_first(b, b.cast(y, op.value(0).dtype))
