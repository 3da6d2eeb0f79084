"""The layers that stretch an image's contrast in inference too."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import clamp, lerp
from ....graph.nn.reductions import bincount
from ....graph.nn.shapes import along, flatten, pad
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..formulas import DATA_FORMAT, floats, per_axis
from ..layer import Layer
from ..registry import register_layer
from .images import on_batch

_LEVELS, _WHITE = 256, 255


@register_layer(
    "AutoContrast", "bounding_box_format", value_range=(0, 255), data_format=OneOf("channels_last")
)
def _auto_contrast(layer: Layer, inputs: Value) -> Value:
    b, (bottom, top) = layer.b, layer.config["value_range"]

    def change(x: Value) -> Value:
        low, high = (b.reduce(kind, x, [1, 2], keepdims=True) for kind in ("min", "max"))
        share = clamp(b, b.div(b.sub(x, low), b.sub(high, low)), 0, 1)
        return b.select(b.eq(low, high), x, b.add(b.mul(share, top - bottom), bottom))

    return on_batch(layer, floats(layer, inputs), change)


def _curves(b: Builder, levels: Value, clip_limit: float) -> Value:
    """For each row of levels, the new value of each level."""
    area = b.size(levels.shape[1], "float32")
    rows = b.expand_dims(b.iota(levels.shape[0]), 1), levels.shape[0]
    counts = bincount(b, levels, _LEVELS, b.constant(1, "float32"), rows)
    if clip_limit > 0:
        clipped = b.minimum(counts, b.mul(area, clip_limit / _LEVELS))
        excess = b.reduce("add", b.sub(counts, clipped), [1], keepdims=True)
        counts = b.add(clipped, b.div(excess, _LEVELS))
    below = b.cumulate("add", counts, 1)
    darkest = b.slice_axis(below, 1, 0, 1)
    span = b.sub(area, darkest)
    curves = b.div(b.mul(b.sub(below, darkest), _WHITE), b.select(b.eq(span, 0), 1, span))
    return clamp(b, curves, 0, _WHITE)


def _neighbours(b: Builder, axis: int, length: Dim, tile: Dim, count: int) -> list[Value]:
    """The tiles whose centres lie before and after each pixel, and how far it is between them."""
    place = b.sub(b.div(b.iota(length, "float32"), tile), 0.5)
    before = b.unary("floor", place)
    tiles = [b.cast(clamp(b, b.add(before, step), 0, count - 1), "int64") for step in (0, 1)]
    return [along(b, each, axis, 4) for each in (*tiles, b.sub(place, before))]


@register_layer(
    "ContrastLimitedAdaptiveHistogramEqualization",
    "bounding_box_format",
    value_range=(0, 255),
    clip_limit=4.0,
    tile_grid_size=(8, 8),
    data_format=DATA_FORMAT,
)
def _clahe(layer: Layer, inputs: Value) -> Value:
    b, (bottom, top) = layer.b, layer.config["value_range"]
    down, across = per_axis(layer.config["tile_grid_size"], 2)

    def change(x: Value) -> Value:
        batch, height, width, channels = x.shape
        if (bottom, top) != (0, _WHITE):
            x = b.mul(b.div(b.sub(x, bottom), top - bottom), _WHITE)
        levels = b.cast(clamp(b, x, 0, _WHITE), "int64")
        tall, wide = sizes.ceildiv(height, down), sizes.ceildiv(width, across)
        margins = [(0, 0), (0, tall * down - height), (0, wide * across - width), (0, 0)]
        tiles = pad(b, levels, margins, "symmetric")
        tiles = b.reshape(tiles, [batch, down, tall, across, wide, channels])
        tiles = b.transpose(tiles, [0, 5, 1, 3, 2, 4])
        tiles = b.reshape(tiles, [batch * channels * down * across, tall * wide])
        curves = flatten(b, _curves(b, tiles, layer.config["clip_limit"]))
        planes = b.reshape(b.iota(batch * channels), [batch, 1, 1, channels])
        *rows, lower = _neighbours(b, 1, height, tall, down)
        *columns, further = _neighbours(b, 2, width, wide, across)

        def value(row: Value, column: Value) -> Value:
            tile = b.add(b.mul(b.add(b.mul(planes, down), row), across), column)
            return b.gather(curves, b.add(b.mul(tile, _LEVELS), levels), checked=False)

        above, under = (
            lerp(b, value(row, columns[0]), value(row, columns[1]), further) for row in rows
        )
        return b.add(b.mul(lerp(b, above, under, lower), (top - bottom) / _WHITE), bottom)

    return b.cast(on_batch(layer, b.cast(inputs, "float32"), change), inputs.dtype)
