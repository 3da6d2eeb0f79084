"""Ops that TensorFlow no longer writes, but that older models and graph tools left in files."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn import arithmetic
from ....graph.nn.reductions import search_sorted
from ....graph.nn.shapes import flatten
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op

_QUANTISED = {"quint8": "uint8", "qint8": "int8", "quint16": "uint16", "qint16": "int16"}


@register_op("BoostedTreesBucketize", "num_features")
def _bucketize(op: Op) -> Result:
    """TensorFlow Transform's buckets. What lies above the last boundary joins the last bucket."""
    b, count, buckets = op.b, op.attrs["num_features"], []
    for x, boundaries in zip(op.values[:count], op.values[count:], strict=True):
        column = b.reshape(x, x.shape[:1])
        ordered, row = (b.expand_dims(flatten(b, each), 0) for each in (boundaries, column))
        places = b.index(b.cast(search_sorted(b, ordered, row, upper=False), "int32"), 0, 0)
        buckets.append(b.minimum(places, sizes.maximum(ordered.shape[1] - 1, 0)))
    return buckets


@register_op("NonMaxSuppression", iou_threshold=0.5)
def _suppress(op: Op) -> Any:
    threshold = op.b.constant(op.attrs["iou_threshold"], "float32")
    return op.convert_as("NonMaxSuppressionV2", *op.inputs, threshold)


@register_op("FusedPadConv2D", "T mode strides padding")
@register_op("FusedResizeAndPadConv2D", "T mode strides padding", resize_align_corners=False)
def _padded_convolution(op: Op) -> Any:
    """What optimize_for_inference makes of a resize, a mirrored pad and a convolution."""
    x, *size, amounts, weights = op.values
    if op.attrs["mode"] not in ("REFLECT", "SYMMETRIC"):
        op.refuse(f"the mode must be REFLECT or SYMMETRIC, not {op.attrs['mode']}")
    if size:
        x = op.convert_as(
            "ResizeBilinear", x, *size, align_corners=op.attrs["resize_align_corners"]
        )
    x = op.convert_as("MirrorPad", op.b.cast(x, weights.dtype), amounts, mode=op.attrs["mode"])
    return op.convert_as(
        "Conv2D", x, weights, strides=op.attrs["strides"], padding=op.attrs["padding"]
    )


@register_op(
    "Dequantize",
    T=OneOf(*_QUANTISED),
    mode=OneOf("MIN_COMBINED", "MIN_FIRST", "SCALED"),
    narrow_range=False,
    axis=OneOf(-1),
    dtype=OneOf("float32"),
)
def _dequantise(op: Op) -> Value:
    """The Graph Transform Tool stores a frozen graph's weights in 8 bits, behind this op."""
    b, low, high = op.b, op.scalar(1), op.scalar(2)
    x, limits = b.cast(op.value(0), "float32"), np.iinfo(_QUANTISED[op.attrs["T"]])
    if op.attrs["mode"] == "SCALED":
        step = b.div(high, limits.max)
        if limits.min:
            step = b.maximum(step, b.div(low, limits.min + op.attrs["narrow_range"]))
        return b.mul(x, step)
    step = b.div(b.sub(high, low), limits.max - limits.min)
    if op.attrs["mode"] == "MIN_FIRST":  # the range is moved so that zero lies on the grid
        nearest = arithmetic.round_half_away(b, b.div(low, step))
        low = b.select(b.eq(low, high), low, b.mul(nearest, step))
    return b.add(b.mul(b.sub(x, limits.min), step), low)
