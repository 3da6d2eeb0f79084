"""Non-maximum suppression. It runs on the host."""

from __future__ import annotations

import math

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn.arithmetic import both, clamp
from ....graph.nn.shapes import pad_axis
from ..op import Op
from ..registry import Result, register_op


def _threshold(op: Op, index: int) -> Value:
    b, threshold = op.b, op.scalar(index)
    b.check(both(b, b.le(0, threshold), b.le(threshold, 1)), "iou_threshold must be in [0, 1]")
    return threshold


@register_op(
    "NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 "
    "NonMaxSuppressionWithOverlaps",
    "T T_threshold",
    pad_to_max_output_size=False,
)
def _suppress(op: Op) -> Result:
    b, scores, given = op.b, op.ranked(1, 1), op.type.endswith("Overlaps")
    boxes = b.coerce(op.value(0), [*scores.shape, scores.shape[0] if given else 4], "the boxes")
    floor = op.scalar(4) if len(op.inputs) > 4 else b.constant(-math.inf, "float32")
    sigma = op.scalar(5) if len(op.inputs) > 5 else b.constant(0, "float32")
    inputs = [boxes, scores, op.scalar(2), op.scalar(3) if given else _threshold(op, 3)]
    count = b.new_symbol()
    types = [("int32", [count]), (scores.dtype, [count])]
    settings = {"given_overlaps": given}
    chosen, ranks = b.host("detection.suppress", [*inputs, floor, sigma], types, settings, [count])
    if op.attrs["pad_to_max_output_size"]:
        spare = op.dim(2) - count
        chosen, ranks = (pad_axis(b, x, 0, 0, spare) for x in (chosen, ranks))
    if op.type[-2:] not in ("V4", "V5"):
        return chosen
    with_scores = {"selected_scores": ranks} if op.type.endswith("V5") else {}
    return {"selected_indices": chosen, **with_scores, "valid_outputs": b.size(count, "int32")}


@register_op("CombinedNonMaxSuppression", pad_per_class=False, clip_boxes=True)
def _suppress_by_class(op: Op) -> Result:
    b, boxes, scores = op.b, op.ranked(0, 4), op.ranked(1, 3)
    (batch, count, classes), per_class, total = scores.shape, op.dim(2), op.dim(3)
    boxes = b.coerce(boxes, [batch, count, 1 if boxes.shape[2] == 1 else classes, 4], "the boxes")
    b.require(sizes.minimum(per_class, total), ">=", 1, "the number of boxes to keep")
    if op.attrs["pad_per_class"]:
        total = sizes.minimum(total, per_class * classes)
    inputs = [boxes, scores, b.size(per_class), b.size(total), _threshold(op, 4), op.scalar(5)]
    types = [("float32", [batch, total, 4]), *[("float32", [batch, total])] * 2, ("int32", [batch])]
    found, *rest = b.host("detection.suppress_by_class", inputs, types)
    return {
        "nmsed_boxes": clamp(b, found, 0, 1) if op.attrs["clip_boxes"] else found,
        **dict(zip(("nmsed_scores", "nmsed_classes", "valid_detections"), rest, strict=True)),
    }
