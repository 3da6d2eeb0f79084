"""Convolutions and pools. ONNX has the channels first, and `graph.nn` has them last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ....graph import primitives, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import arithmetic, indexing, reductions, shapes, windows
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..table import register

WINDOW = "kernel_shape strides dilations pads"
AUTO_PAD = OneOf("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
_NAMED_PADDING = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def channels_last(b: Builder, x: Value) -> Value:
    return shapes.move_axis(b, x, 1, -1)


def channels_first(b: Builder, x: Value) -> Value:
    return shapes.move_axis(b, x, -1, 1)


def _sliding(op: OnnxOp, count: int) -> dict[str, Any]:
    """The strides, dilations and padding of a window over `count` axes."""
    strides, dilations = (op.attrs.get(name) or (1,) * count for name in ("strides", "dilations"))
    pads = op.attrs.get("pads") or (0,) * 2 * count
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        op.refuse(f"its strides, dilations or pads are not those of {count} axes")
    if not 1 <= count <= 3 or min(*strides, *dilations) < 1:
        op.refuse("it must slide over 1 to 3 axes, with positive strides and dilations")
    margins = list(zip(pads[:count], pads[count:], strict=True))
    padding = _NAMED_PADDING.get(op.attrs.get("auto_pad", ""), margins)
    return {"strides": strides, "dilations": dilations, "padding": padding}


def _kernel(op: OnnxOp, weights: Value) -> Value:
    """With its window first, and its first two axes swapped."""
    if tuple(op.attrs.get("kernel_shape") or weights.shape[2:]) != weights.shape[2:]:
        op.refuse(f"its kernel_shape is not that of the weights, {weights}")
    return op.b.transpose(weights, [*range(2, weights.rank), 1, 0])


def convolve(op: OnnxOp, x: Value, weights: Value, bias: Value | None) -> Value:
    b, settings = op.b, _sliding(op, x.rank - 2)
    kernel = _kernel(op, weights)
    y = windows.convolve(b, channels_last(b, x), kernel, groups=op.attrs["group"], **settings)
    return channels_first(b, y if bias is None else b.add(y, bias))


@register("Conv", f"{WINDOW} group", auto_pad=AUTO_PAD)
def _convolution(op: OnnxOp) -> Value:
    return convolve(op, op.value(0), op.value(1), op.optional(2))


@register("ConvTranspose", f"{WINDOW} group output_padding output_shape", auto_pad=AUTO_PAD)
def _transposed_convolution(op: OnnxOp) -> Value:
    b, x, kernel = op.b, op.value(0), _kernel(op, op.value(1))
    count, mode = x.rank - 2, op.attrs["auto_pad"]
    settings = _sliding(op, count)
    spans = primitives.spans(kernel.fixed_shape[:-2], settings["dilations"])
    extra = op.attrs.get("output_padding") or (0,) * count
    axes = list(zip(x.shape[2:], settings["strides"], spans, extra, strict=True))
    whole = [(dim - 1) * stride + span + more for dim, stride, span, more in axes]
    size: Sequence[Dim] = op.attrs.get("output_shape", ())[-count:]
    if not size and mode.startswith("SAME"):
        size = [dim * stride for dim, stride, _, _ in axes]
    if size:
        cuts = [sizes.maximum(have - want, 0) for have, want in zip(whole, size, strict=True)]
        settings["padding"] = [((cut + (mode != "SAME_UPPER")) // 2, 0) for cut in cuts]
    else:
        margins = [(0, 0)] * count if mode == "VALID" else settings["padding"]
        size = [dim - low - high for dim, (low, high) in zip(whole, margins, strict=True)]
    x = channels_last(b, x)
    y = windows.convolve_transposed(b, x, kernel, size, groups=op.attrs["group"], **settings)
    return channels_first(b, b.add(y, op.value(2)) if op.has(2) else y)


def pool(op: OnnxOp, kind: str, x: Value) -> Value:
    """Of a tensor with the channels last."""
    settings = _sliding(op, x.rank - 2)
    ceil_mode = bool(op.attrs.get("ceil_mode")) and not isinstance(settings["padding"], str)
    counts = bool(op.attrs.get("count_include_pad"))
    if ceil_mode and counts and max(settings["dilations"]) > 1:
        op.refuse("ONNX and ONNX Runtime differ on dilations with ceil_mode and count_include_pad")
    window = op.attrs["kernel_shape"]
    return windows.pool(
        op.b, kind, x, window, ceil_mode=ceil_mode, count_padding=counts, **settings
    )


@register("AveragePool", f"{WINDOW} ceil_mode count_include_pad", auto_pad=AUTO_PAD)
def _average_pool(op: OnnxOp) -> Value:
    return channels_first(op.b, pool(op, "mean", channels_last(op.b, op.value(0))))


@register("MaxPool", f"{WINDOW} ceil_mode", auto_pad=AUTO_PAD, storage_order=OneOf(0, 1))
def _max_pool(op: OnnxOp) -> Result:
    b, x = op.b, op.value(0)
    if op.outputs == 1:
        return channels_first(b, pool(op, "max", channels_last(b, x)))
    window, settings = op.attrs["kernel_shape"], _sliding(op, x.rank - 2)
    if op.attrs.get("ceil_mode") and not isinstance(settings["padding"], str):
        settings["padding"] = windows.margins(x.shape[2:], window, ceil_mode=True, **settings)
    numbers = b.iota(sizes.product(x.shape))
    places = channels_last(b, b.reshape(numbers, x.shape))
    y, places = windows.max_pool_with_places(b, channels_last(b, x), places, window, **settings)
    if op.attrs["storage_order"]:  # the spatial axes are numbered column by column
        order = [0, 1, *range(x.rank - 1, 1, -1)]
        numbers = b.transpose(b.reshape(numbers, [x.shape[axis] for axis in order]), order)
        places = b.gather(shapes.flatten(b, numbers), places, checked=False)
    return channels_first(b, y), channels_first(b, places)


@register("LpPool GlobalLpPool", f"{WINDOW} ceil_mode p", auto_pad=AUTO_PAD)
def _norm_pool(op: OnnxOp) -> Value:
    b, x, order = op.b, arithmetic.wide(op.b, op.value(0)), op.attrs["p"]
    terms = arithmetic.power(b, b.unary("abs", x), b.constant(order, x.dtype))
    if op.type == "LpPool":
        sums = channels_first(b, pool(op, "add", channels_last(b, terms)))
    else:
        sums = b.reduce("add", terms, range(2, x.rank), keepdims=True)
    return b.cast(b.binary("pow", sums, 1 / order), op.value(0).dtype)


@register("GlobalAveragePool")
def _global_average(op: OnnxOp) -> Value:
    return reductions.mean(op.b, op.value(0), range(2, op.value(0).rank), keepdims=True)


@register("GlobalMaxPool")
def _global_max(op: OnnxOp) -> Value:
    return op.b.reduce("max", op.value(0), range(2, op.value(0).rank), keepdims=True)


@register("MaxUnpool", "kernel_shape strides pads")
def _max_unpool(op: OnnxOp) -> Value:
    b, x, settings = op.b, op.value(0), _sliding(op, op.value(0).rank - 2)
    window = op.attrs["kernel_shape"]
    axes = zip(x.shape[2:], settings["strides"], window, settings["padding"], strict=True)
    shape = [*x.shape[:2], *((n - 1) * step + width - sum(ends) for n, step, width, ends in axes)]
    if op.has(2):
        # With a larger shape, ONNX and ONNX Runtime put the elements in different places.
        for want, have in zip(op.dims(2), shape, strict=True):
            b.require(want, "==", have, "unpooling to a given shape")
    places, total = shapes.flatten(b, op.value(1)), sizes.product(shape)
    b.check_range(places, total, "an index")
    zeros = b.full(shape, 0, x.dtype)
    return indexing.scatter_rows(b, zeros, x.rank, places, shapes.flatten(b, x), "set")


@register("Col2Im", "strides dilations pads")
def _fold(op: OnnxOp) -> Value:
    b, x, space, window = op.b, op.ranked(0, 3), op.dims(1), op.integers(2)
    area, channels = sizes.product(space), x.shape[1] // math.prod(window)
    numbers = b.reshape(b.iota(area), [1, *space, 1])
    taps = windows.taps(b, numbers, window, fill=-1, **_sliding(op, len(space)))
    places = shapes.flatten(b, b.stack(taps))
    columns = b.transpose(b.reshape(x, [x.shape[0], channels, places.shape[0]]), [2, 0, 1])
    zeros = b.full([area, x.shape[0], channels], 0, x.dtype)
    sums = indexing.scatter_rows(b, zeros, 1, places, columns, "add")
    return b.reshape(b.transpose(sums, [1, 2, 0]), [x.shape[0], channels, *space])
