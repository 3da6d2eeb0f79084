"""Image resizing."""

from __future__ import annotations

from ....graph.ir import Value
from ....graph.nn import resize
from ....graph.nn.arithmetic import lerp as lerp
from ...op_table import OneOf
from ..op import Op
from ..registry import register_op


@register_op(
    "ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea",
    "T",
    align_corners=False,
    half_pixel_centers=False,
)
def _resize(op: Op) -> Value:
    corners, half = op.attrs["align_corners"], op.attrs["half_pixel_centers"]
    if corners and half:
        op.refuse("align_corners and half_pixel_centers exclude each other")
    mode = "align_corners" if corners else "half_pixel" if half else "asymmetric"
    method = op.type.removeprefix("Resize").removesuffix("Neighbor").lower()
    return resize.resize_images(op.b, op.value(0), op.dims(1), method, mode=mode)


@register_op("ScaleAndTranslate", "T", kernel_type=OneOf(*resize.KERNELS), antialias=True)
def _scale_and_translate(op: Op) -> Value:
    move = op.ranked(2, 1), op.ranked(3, 1)
    settings = op.attrs["kernel_type"], op.attrs["antialias"]
    return resize.scale_and_translate(op.b, op.value(0), op.dims(1), move, *settings)
