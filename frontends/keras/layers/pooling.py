"""Pooling: over windows, over whole axes, and to a given size."""

from __future__ import annotations

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn.reductions import mean
from ....graph.nn.shapes import along
from ....graph.nn.windows import pool
from ...op_table import OneOf
from ..formulas import (
    DATA_FORMAT,
    as_configured,
    channels_last,
    floats,
    is_channels_first,
    per_axis,
    require_rank,
    spatial_rank,
    truth,
)
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule


def _family(prefix: str) -> str:
    return " ".join(f"{prefix}{k}Pooling{n}D" for k in ("Max", "Average") for n in (1, 2, 3))


def _is_max(layer: Layer) -> bool:
    return "Max" in layer.instance.spec.class_name


@register_layer(
    _family(""), pool_size=2, strides=None, padding=OneOf("valid", "same"), data_format=DATA_FORMAT
)
def _pool(layer: Layer, inputs: Value) -> Value:
    b, config, rank = layer.b, layer.config, spatial_rank(layer)
    require_rank(layer, inputs, rank + 2)
    x, window = channels_last(layer, inputs, rank), per_axis(config["pool_size"], rank)
    kind, strides = "max" if _is_max(layer) else "mean", per_axis(config["strides"] or window, rank)
    y = pool(b, kind, x, window, strides=strides, padding=config["padding"], finite=rank < 3)
    return as_configured(layer, y, rank)


@register_layer(_family("Global"), data_format=DATA_FORMAT, keepdims=False)
def _global_pool(layer: Layer, inputs: Value) -> Value:
    b, rank, keepdims = layer.b, spatial_rank(layer), layer.config["keepdims"]
    require_rank(layer, inputs, rank + 2)
    axes, mask = [a + 1 + is_channels_first(layer) for a in range(rank)], layer.mask(inputs)
    if _is_max(layer):
        return b.reduce("max", inputs, axes, keepdims=keepdims)
    if mask is None or rank > 1 or layer.follows(Rule.AVERAGE_IGNORES_MASK):
        return mean(b, floats(layer, inputs), axes, keepdims=keepdims)
    mask = b.expand_dims(truth(b, mask), 3 - axes[0])
    total = b.reduce("add", b.select(mask, floats(layer, inputs), 0), axes, keepdims=keepdims)
    return b.div(total, b.reduce("add", floats(layer, mask), axes, keepdims=keepdims))


@register_layer(_family("Adaptive"), "output_size", data_format=DATA_FORMAT)
def _adaptive_pool(layer: Layer, inputs: Value) -> Value:
    """Window i of m over n elements reaches from floor(i * n / m) to ceil((i + 1) * n / m)."""
    b, rank = layer.b, spatial_rank(layer)
    require_rank(layer, inputs, rank + 2)
    x = channels_last(layer, inputs, rank)
    for axis, count in enumerate(per_axis(layer.config["output_size"], rank), 1):
        length = x.shape[axis]
        b.require(length, ">=", 1, "adaptive pooling")
        reach = b.expand_dims(b.mul(b.iota(count), length), 1)
        starts, ends = b.div(reach, count), b.div(b.add(reach, length + count - 1), count)
        places = b.add(starts, b.iota(sizes.ceildiv(length, count) + 1))
        taps = b.gather(x, b.minimum(places, b.sub(ends, 1)), axis, checked=False)
        if _is_max(layer):
            x = b.reduce("max", taps, [axis + 1])
            continue
        is_inside = along(b, b.lt(places, ends), axis, taps.rank)
        widths = along(b, b.cast(b.sub(ends, starts), x.dtype), axis, taps.rank)
        x = b.reduce("add", b.div(b.select(is_inside, taps, 0), widths), [axis + 1])
    return as_configured(layer, x, rank)
