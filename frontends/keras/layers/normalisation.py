"""Normalisation over the batch, a layer's axes or groups of channels."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.builder import Builder, axis_of, replaced
from ....graph.ir import Value
from ...tensorflow.ops.formulas import mean, rsqrt, square
from ..activations import axes_of
from ..formulas import floats, keeps_mask, unit_length
from ..layer import Layer
from ..registry import register_layer


def kept_axes(layer: Layer, x: Value) -> list[int]:
    return sorted(axis_of(axis, x.rank) for axis in axes_of(layer.config["axis"], x.rank))


def spread(b: Builder, weight: Value, x: Value, axes: Sequence[int]) -> Value:
    """A weight that has a value for each place along some axes of x, ready to broadcast."""
    shape = [
        x.shape[axis] if axis in axes else 1 for axis in range(min(axes, default=x.rank), x.rank)
    ]
    return b.reshape(weight, shape)


def moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    centre = mean(b, x, axes, keepdims=True)
    return centre, mean(b, square(b, b.sub(x, centre)), axes, keepdims=True)


def _scaled_and_shifted(layer: Layer, y: Value, axes: Sequence[int]) -> Value:
    b, shape = layer.b, [y.shape[axis] for axis in axes]
    if layer.config["scale"]:
        y = b.mul(y, spread(b, layer.weight("gamma", shape), y, axes))
    if layer.config["center"]:
        y = b.add(y, spread(b, layer.weight("beta", shape), y, axes))
    return y


def _standardised(layer: Layer, x: Value, axes: Sequence[int]) -> Value:
    b, (centre, variance) = layer.b, moments(layer.b, x, axes)
    return b.mul(b.sub(x, centre), rsqrt(b, b.add(variance, layer.config["epsilon"])))


@register_layer(
    "BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    "momentum synchronized fused renorm_clipping renorm_momentum",
    axis=-1,
    epsilon=1e-3,
    center=True,
    scale=True,
    renorm=False,
)
@keeps_mask
def _batch_norm(layer: Layer, inputs: Value) -> Value:
    b, config, x = layer.b, layer.config, floats(layer, inputs)
    axes = kept_axes(layer, x)
    shape = [dim if a in axes else 1 for a, dim in enumerate(x.shape) if a in axes or axes[1:]]

    def weight(name: str, *, trainable: bool = False) -> Value:
        return spread(b, layer.weight(name, shape, trainable=trainable), x, axes)

    scale = weight("gamma", trainable=True) if config["scale"] else None
    offset = weight("beta", trainable=True) if config["center"] else None
    centre, variance = weight("moving_mean"), weight("moving_variance")
    for name in ("moving_stddev", "renorm_mean", "renorm_stddev") if config["renorm"] else ():
        weight(name)
    if layer.training and layer.instance.trainable:  # as generators like pix2pix's are called
        if config["renorm"] or layer.mask(inputs) is not None:
            layer.refuse("training=True is not supported together with renorm or a mask")
        centre, variance = moments(b, x, [axis for axis in range(x.rank) if axis not in axes])
    gain = rsqrt(b, b.add(variance, config["epsilon"]))
    gain = gain if scale is None else b.mul(gain, scale)
    return b.add(b.mul(x, gain), b.sub(offset or 0, b.mul(centre, gain)))


@register_layer(
    "LayerNormalization", axis=-1, epsilon=1e-3, center=True, scale=True, rms_scaling=False
)
@keeps_mask
def _layer_norm(layer: Layer, inputs: Value) -> Value:
    b, x = layer.b, floats(layer, inputs)
    axes = kept_axes(layer, x)
    if not layer.config["rms_scaling"]:
        return _scaled_and_shifted(layer, _standardised(layer, x, axes), axes)
    # Despite the name, Keras divides by the standard deviation.
    y = b.mul(x, rsqrt(b, b.add(moments(b, x, axes)[1], layer.config["epsilon"])))
    return b.mul(y, spread(b, layer.weight("gamma", [x.shape[axis] for axis in axes]), x, axes))


@register_layer("RMSNormalization", axis=-1, epsilon=1e-6)
def _rms_norm(layer: Layer, x: Value) -> Value:
    b, axes = layer.b, kept_axes(layer, x)
    power = mean(b, square(b, x), axes, keepdims=True)
    y = b.mul(x, rsqrt(b, b.add(power, layer.config["epsilon"])))
    return b.mul(y, layer.weight("scale", [x.shape[axis] for axis in axes]))


@register_layer("GroupNormalization", groups=32, axis=-1, epsilon=1e-3, center=True, scale=True)
@keeps_mask
def _group_norm(layer: Layer, inputs: Value) -> Value:
    b, x = layer.b, floats(layer, inputs)
    if layer.tracer.generation == 2 and layer.mask(inputs) is not None:
        layer.refuse("a mask is not supported")
    (axis,) = kept_axes(layer, x)
    groups = x.shape[axis] if layer.config["groups"] == -1 else layer.config["groups"]
    grouped = b.reshape(x, replaced(x.shape, axis, groups, x.shape[axis] // groups))
    y = _standardised(layer, grouped, [a for a in range(1, grouped.rank) if a != axis])
    return _scaled_and_shifted(layer, b.reshape(y, x.shape), [axis])


@register_layer("UnitNormalization", axis=-1)
@keeps_mask
def _unit_norm(layer: Layer, inputs: Value) -> Value:
    least = 1e-12 if layer.tracer.generation == 2 else 1e-24
    return unit_length(layer.b, floats(layer, inputs), kept_axes(layer, inputs), least)
