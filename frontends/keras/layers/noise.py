"""Dropout and noise, which do nothing unless the model calls them with `training=True`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import random
from ....graph.sizes import Dim
from ..formulas import floats, is_channels_first, keeps_mask
from ..layer import Layer
from ..registry import register_layer


def refuse_random(layer: Layer, advice: str = "") -> NoReturn:
    layer.refuse(
        "the model calls it with training=True, so it draws random numbers and its results cannot "
        f"be verified. Build the model without that argument{advice}"
    )


def _drawn(
    layer: Layer, draw: Callable[[Builder, Sequence[Dim], str], Value], shape: Sequence[Dim]
) -> Value:
    if not layer.tracer.allows_random:
        refuse_random(layer, ", or set source.random to allow")
    return draw(layer.b, shape, layer.dtype)


def _dropped(layer: Layer, x: Value, shape: Sequence[Dim]) -> Value:
    """Draws once for each element of `shape`, which broadcasts to that of x."""
    b, rate = layer.b, layer.config["rate"]
    if not (layer.training and rate):
        return x
    is_kept = b.le(rate, _drawn(layer, random.uniform, shape))
    return b.select(is_kept, b.div(floats(layer, x), 1 - rate), 0)


@register_layer("Dropout", "rate", noise_shape=None)
@keeps_mask
def _dropout(layer: Layer, inputs: Value) -> Value:
    pairs = zip(
        (layer.config["noise_shape"] or inputs.shape)[::-1], inputs.shape[::-1], strict=False
    )
    return _dropped(layer, inputs, [have if size is None else size for size, have in pairs][::-1])


@register_layer(
    "SpatialDropout1D SpatialDropout2D SpatialDropout3D", "rate noise_shape data_format"
)
@keeps_mask
def _spatial_dropout(layer: Layer, inputs: Value) -> Value:
    apart = (0, 1 if is_channels_first(layer) else inputs.rank - 1)
    return _dropped(layer, inputs, [n if a in apart else 1 for a, n in enumerate(inputs.shape)])


@register_layer("GaussianNoise", "stddev")
@keeps_mask
def _gaussian_noise(layer: Layer, inputs: Value) -> Value:
    b, deviation = layer.b, layer.config["stddev"]
    if not (layer.training and deviation):
        return inputs
    noise = _drawn(layer, random.normal, inputs.shape)
    return b.add(floats(layer, inputs), b.mul(noise, deviation))


@register_layer("AlphaDropout GaussianDropout", "rate noise_shape")
@register_layer("StochasticDepth", "drop_path_rate")
@keeps_mask
def _other_noise(layer: Layer, inputs: Value) -> Value:
    if layer.training and any(map(layer.config.get, ("rate", "drop_path_rate"))):
        refuse_random(layer)
    return inputs
