"""Colour spaces and adjustments."""

from __future__ import annotations

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import clamp
from ....graph.nn.reductions import mean
from ....graph.nn.shapes import unstack
from ..op import Op, widened
from ..registry import register_op


def _to_hsv(b: Builder, x: Value) -> tuple[Value, Value, Value, Value]:
    """Hue, saturation and value, and the chroma."""
    red, green, blue = unstack(b, x, -1, 3)
    value = b.reduce("max", x, [-1])
    chroma = b.sub(value, b.reduce("min", x, [-1]))
    sixth = b.mul(b.div(1, chroma), 1 / 6)
    hue = b.add(b.mul(sixth, b.sub(red, green)), 4 / 6)
    hue = b.select(b.eq(green, value), b.add(b.mul(sixth, b.sub(blue, red)), 2 / 6), hue)
    hue = b.select(b.eq(red, value), b.mul(sixth, b.sub(green, blue)), hue)
    hue = b.select(b.lt(0, chroma), hue, 0)
    saturation = b.select(b.lt(0, value), b.div(chroma, value), 0)
    return b.select(b.lt(hue, 0), b.add(hue, 1), hue), saturation, value, chroma


def _to_rgb(b: Builder, hue: Value, value: Value, chroma: Value) -> Value:
    sector = b.mul(hue, 6)
    red, green, blue = (b.unary("abs", b.sub(sector, centre)) for centre in (3, 2, 4))
    shares = clamp(b, b.stack([b.sub(red, 1), b.sub(2, green), b.sub(2, blue)], -1), 0, 1)
    return b.add(b.expand_dims(b.sub(value, chroma), -1), b.mul(shares, b.expand_dims(chroma, -1)))


@register_op("RGBToHSV", "T")
@widened
def _rgb_to_hsv(op: Op) -> Value:
    return op.b.stack(_to_hsv(op.b, op.value(0))[:3], -1)


@register_op("HSVToRGB", "T")
@widened
def _hsv_to_rgb(op: Op) -> Value:
    hue, saturation, value = unstack(op.b, op.value(0), -1, 3)
    return _to_rgb(op.b, hue, value, op.b.mul(saturation, value))


@register_op("AdjustHue", "T")
@widened
def _adjust_hue(op: Op) -> Value:
    b, (hue, _, value, chroma) = op.b, _to_hsv(op.b, op.value(0))
    hue = b.add(hue, op.scalar(1))
    return _to_rgb(b, b.sub(hue, b.unary("floor", hue)), value, chroma)


@register_op("AdjustSaturation", "T")
@widened
def _adjust_saturation(op: Op) -> Value:
    b, (hue, saturation, value, _) = op.b, _to_hsv(op.b, op.value(0))
    return _to_rgb(b, hue, value, b.mul(clamp(b, b.mul(saturation, op.scalar(1)), 0, 1), value))


@register_op("AdjustContrastv2", "T")
@widened
def _adjust_contrast(op: Op) -> Value:
    b, x = op.b, op.value(0)
    centre = mean(b, x, [-3, -2], keepdims=True)
    return b.add(b.mul(b.sub(x, centre), op.scalar(1)), centre)
