"""Layers that keep their input's shape: activations, masking and scaling."""

from __future__ import annotations

from typing import Any

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import activations as nn
from ....graph.nn.reductions import log_sum_exp
from .. import activations
from ..activations import activate
from ..formulas import floats, keeps_mask, truth
from ..layer import Layer
from ..nests import mapped
from ..registry import register_layer
from ..releases import Rule


@register_layer("Masking", mask_value=0.0)
def _masking(layer: Layer, inputs: Value) -> Value:
    b = layer.b
    mask = b.reduce("max", b.ne(inputs, b.constant(layer.config["mask_value"], inputs.dtype)), [-1])
    return layer.masked(b.select(b.expand_dims(mask, -1), inputs, 0), mask)


@register_layer("Identity TFDIdentity")
@register_layer("ActivityRegularization", "l1 l2")
def _identity(layer: Layer, inputs: Any) -> Any:
    def passed(x: Value) -> Value:
        mask, kind = layer.mask(x), layer.instance.spec.class_name
        if mask and kind == "Identity" and not layer.follows(Rule.IDENTITY_KEEPS_MASK):
            mask = None
        if mask and kind == "ActivityRegularization":
            mask = None if layer.follows(Rule.REGULARIZATION_DROPS_MASK) else mask
        return layer.masked(x, mask)

    return mapped(passed, inputs)


@register_layer("Activation", "activation")
@keeps_mask
def _activation(layer: Layer, inputs: Value) -> Value:
    is_linear = activations.activation_name(layer.config["activation"]) in ("linear", "relu")
    return activate(layer, inputs if is_linear else floats(layer, inputs))


@register_layer("ReLU", max_value=None, negative_slope=0.0, threshold=0.0)
def _relu(layer: Layer, inputs: Value) -> Value:
    settings = (layer.config[key] for key in ("negative_slope", "max_value", "threshold"))
    y, mask = activations.relu(layer.b, inputs, *settings), layer.mask(inputs)
    return layer.masked(y, None if mask and layer.follows(Rule.RELU_DROPS_MASK) else mask)


@register_layer("LeakyReLU", "negative_slope", alpha=0.3)
@keeps_mask
def _leaky_relu(layer: Layer, inputs: Value) -> Value:
    slope = layer.config.get("negative_slope", layer.config["alpha"])
    return activations.leaky_relu(layer.b, floats(layer, inputs), slope)


@register_layer("ELU", alpha=1.0)
@keeps_mask
def _elu(layer: Layer, inputs: Value) -> Value:
    return nn.elu(layer.b, inputs, layer.config["alpha"])


@register_layer("ThresholdedReLU", theta=1.0)
@keeps_mask
def _thresholded_relu(layer: Layer, inputs: Value) -> Value:
    return nn.threshold(layer.b, inputs, layer.config["theta"])


@register_layer("PReLU", shared_axes=None)
@keeps_mask
def _prelu(layer: Layer, inputs: Value) -> Value:
    b, shape = layer.b, list(inputs.shape[1:])
    for axis in layer.config["shared_axes"] or ():
        shape[axis - 1] = 1
    return nn.leaky_relu(b, inputs, layer.weight("alpha", shape))


MASKED_SCORE = -1e9


def softmax_of_masked(
    b: Builder,
    x: Value,
    mask: Value | None,
    axes: list[int],
    *,
    replaces: bool,
    zeroes: bool = False,
) -> Value:
    """`MASKED_SCORE` replaces each masked score, or else is added to it."""
    if mask is None:
        return nn.softmax(b, x, axes)
    if replaces:
        mask = b.lt(0.5, mask) if mask.dtype.startswith("float") else truth(b, mask)
        x = b.select(mask, x, MASKED_SCORE)
    else:
        x = b.add(x, b.mul(b.sub(1, b.cast(mask, x.dtype)), MASKED_SCORE))
    if axes[1:]:  # Keras's formula for several axes, by which a wholly masked row rounds to ones
        y = b.unary("exp", b.sub(x, log_sum_exp(b, x, axes, keepdims=True)))
    else:
        y = nn.softmax(b, x, axes)
    if not zeroes:
        return y
    return b.select(mask, y, 0) if mask.dtype == "bool" else b.mul(y, b.cast(mask, y.dtype))


def masked_softmax(layer: Layer, x: Value, mask: Value | None, axes: Any, *, robust: bool) -> Value:
    """What the `Softmax` layer computes."""
    replaces = mask is not None and (robust or layer.follows(Rule.SOFTMAX_REPLACES_MASKED))
    zeroes = mask is not None and layer.follows(Rule.SOFTMAX_ZEROES_MASKED)
    axes = activations.axes_of(axes, x.rank)
    return softmax_of_masked(layer.b, x, mask, axes, replaces=replaces, zeroes=zeroes)


@register_layer("Softmax", axis=-1, robust_masking=False)
@keeps_mask
def _softmax(layer: Layer, inputs: Value) -> Value:
    axes, robust = layer.config["axis"], layer.config["robust_masking"]
    return masked_softmax(layer, inputs, layer.mask(inputs), axes, robust=robust)


# These two are parts of keras.applications.
@register_layer("LayerScale", "init_values projection_dim")
def _layer_scale(layer: Layer, x: Value) -> Value:
    return layer.b.mul(x, layer.weight("gamma", [layer.config["projection_dim"]]))


@register_layer("CustomScaleLayer", "scale")
def _scaled_residual(layer: Layer, inputs: list[Value]) -> Value:
    x, residual = inputs
    return layer.b.add(x, layer.b.mul(residual, layer.config["scale"]))
