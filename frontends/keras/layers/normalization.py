"""Normalization over the batch, a layer's axes or groups of channels."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ....graph.nn import norms
from ....graph.nn.arithmetic import rsqrt
from ....graph.nn.reductions import moments
from ..activations import axes_of
from ..formulas import floats, keeps_mask
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule


def kept_axes(layer: Layer, x: Value) -> list[int]:
    return sorted(axis_of(axis, x.rank) for axis in axes_of(layer.config["axis"], x.rank))


def broadcastable(b: Builder, weight: Value, x: Value, axes: Sequence[int]) -> Value:
    """A weight that has a value for each place along some axes of x, ready to broadcast."""
    shape = [
        x.shape[axis] if axis in axes else 1 for axis in range(min(axes, default=x.rank), x.rank)
    ]
    return b.reshape(weight, shape)


def _affine(layer: Layer, x: Value, axes: Sequence[int]) -> list[Value | None]:
    """The scale and the offset, if the layer has them. Their shape has the config's order."""
    shape = [x.shape[axis] for axis in axes_of(layer.config["axis"], x.rank)]
    has_scale = layer.config["scale"] or layer.config.get("rms_scaling")
    has_offset = layer.config["center"] and not layer.config.get("rms_scaling")
    return [
        broadcastable(layer.b, layer.weight(name, shape), x, axes) if is_there else None
        for name, is_there in (("gamma", has_scale), ("beta", has_offset))
    ]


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
        return broadcastable(b, layer.weight(name, shape, trainable=trainable), x, axes)

    scale = weight("gamma", trainable=True) if config["scale"] else None
    offset = weight("beta", trainable=True) if config["center"] else None
    centre, variance = weight("moving_mean"), weight("moving_variance")
    for name in ("moving_stddev", "renorm_mean", "renorm_stddev") if config["renorm"] else ():
        weight(name)
    if layer.training and layer.instance.trainable:  # as generators like pix2pix's are called
        if config["renorm"] or layer.mask(inputs) is not None:
            layer.refuse("training=True is not supported together with renorm or a mask")
        centre, variance = moments(b, x, [axis for axis in range(x.rank) if axis not in axes])
    return norms.batch_norm(b, x, centre, variance, config["epsilon"], scale, offset)


@register_layer(
    "LayerNormalization", axis=-1, epsilon=1e-3, center=True, scale=True, rms_scaling=False
)
@keeps_mask
def _layer_norm(layer: Layer, inputs: Value) -> Value:
    b, x = layer.b, floats(layer, inputs)
    axes = kept_axes(layer, x)
    epsilon, weights = layer.config["epsilon"], _affine(layer, x, axes)
    if not layer.config["rms_scaling"]:
        return norms.layer_norm(b, x, axes, epsilon, *weights)
    # Despite the name, Keras divides by the standard deviation.
    return norms.affine(b, b.mul(x, rsqrt(b, b.add(moments(b, x, axes)[1], epsilon))), *weights)


@register_layer("RMSNormalization", axis=-1, epsilon=1e-6)
def _rms_norm(layer: Layer, x: Value) -> Value:
    axes = axes_of(layer.config["axis"], x.rank)
    scale = layer.weight("scale", [x.shape[axis] for axis in axes])
    return norms.rms_norm(layer.b, x, axes, layer.config["epsilon"], scale)


@register_layer("GroupNormalization", groups=32, axis=-1, epsilon=1e-3, center=True, scale=True)
@keeps_mask
def _group_norm(layer: Layer, inputs: Value) -> Value:
    b, x = layer.b, floats(layer, inputs)
    if layer.mask(inputs) and layer.follows(Rule.GROUP_NORM_READS_MASK):
        layer.refuse("a mask is not supported")
    (axis,) = kept_axes(layer, x)
    groups = x.shape[axis] if layer.config["groups"] == -1 else layer.config["groups"]
    return norms.group_norm(b, x, axis, groups, layer.config["epsilon"], *_affine(layer, x, [axis]))


@register_layer("UnitNormalization", axis=-1)
@keeps_mask
def _unit_norm(layer: Layer, inputs: Value) -> Value:
    least = 1e-12 if layer.follows(Rule.UNIT_NORM_BOUNDS_SQUARE) else 1e-24
    return norms.unit_length(layer.b, floats(layer, inputs), kept_axes(layer, inputs), least)
