"""Layers that move, repeat, pad or drop elements."""

from __future__ import annotations

from typing import Any

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn.resize import resize_images
from ....graph.nn.shapes import move_axis, repeat
from ..formulas import (
    DATA_FORMAT,
    as_configured,
    channels_last,
    is_channels_first,
    per_axis,
    require_rank,
    spatial_rank,
)
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .images import INTERPOLATION, resized_like


@register_layer("Flatten", data_format=DATA_FORMAT)
def _flatten(layer: Layer, inputs: Value) -> Value:
    b = layer.b
    x = move_axis(b, inputs, 1, -1) if is_channels_first(layer) and inputs.rank > 1 else inputs
    return b.reshape(x, [x.shape[0], sizes.product(x.shape[1:])])


@register_layer("Reshape", "target_shape")
def _reshape(layer: Layer, inputs: Value) -> Value:
    target = list(layer.config["target_shape"])
    known = sizes.product(dim for dim in target if dim >= 0)
    rest = sizes.product(inputs.shape[1:]) // known
    return layer.b.reshape(inputs, [inputs.shape[0], *(rest if dim < 0 else dim for dim in target)])


@register_layer("Permute", "dims")
def _permute(layer: Layer, inputs: Value) -> Value:
    return layer.b.transpose(inputs, [0, *layer.config["dims"]])


@register_layer("RepeatVector", "n")
def _repeat_vector(layer: Layer, inputs: Value) -> Value:
    require_rank(layer, inputs, 2)
    return repeat(layer.b, layer.b.expand_dims(inputs, 1), 1, layer.config["n"])


def _margins(layer: Layer, x: Value, setting: Any) -> tuple[list[int], list[int]]:
    """The amounts before and after each axis of the input."""
    rank = spatial_rank(layer)
    require_rank(layer, x, rank + 2)
    pairs = [per_axis(each, 2) for each in ([setting] if rank == 1 else per_axis(setting, rank))]
    pairs = [[0, 0], [0, 0], *pairs] if is_channels_first(layer) else [[0, 0], *pairs, [0, 0]]
    return [low for low, _ in pairs], [high for _, high in pairs]


@register_layer("ZeroPadding1D ZeroPadding2D ZeroPadding3D", padding=1, data_format=DATA_FORMAT)
def _zero_padding(layer: Layer, inputs: Value) -> Value:
    return layer.b.pad(inputs, *_margins(layer, inputs, layer.config["padding"]))


@register_layer("Cropping1D Cropping2D Cropping3D", "cropping", data_format=DATA_FORMAT)
def _cropping(layer: Layer, inputs: Value) -> Value:
    low, high = _margins(layer, inputs, layer.config["cropping"])
    counts = [dim - a - b for dim, a, b in zip(inputs.shape, low, high, strict=True)]
    return layer.b.slice(inputs, low, counts)


@register_layer(
    "UpSampling1D UpSampling2D UpSampling3D",
    size=2,
    data_format=DATA_FORMAT,
    interpolation=INTERPOLATION,
)
def _upsampling(layer: Layer, inputs: Value) -> Value:
    b, rank = layer.b, spatial_rank(layer)
    require_rank(layer, inputs, rank + 2)
    x, factors = channels_last(layer, inputs, rank), per_axis(layer.config["size"], rank)
    if layer.config["interpolation"] == "nearest":
        for axis, factor in enumerate(factors, 1):
            x = repeat(b, x, axis, factor)
    else:
        size = [dim * factor for dim, factor in zip(x.shape[1:3], factors, strict=True)]
        mode = "asymmetric" if layer.follows(Rule.UPSAMPLING_FROM_CORNER) else "half_pixel"
        y = resize_images(b, x, size, layer.config["interpolation"], mode=mode)
        x = resized_like(layer, y, x)
    return as_configured(layer, x, rank)
