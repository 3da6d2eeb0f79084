"""Layers that keep their input's shape: activations, masking and scaling."""

from __future__ import annotations

from typing import Any

from ....graph import activations as shared
from ....graph.ir import Value
from .. import activations
from ..activations import activate
from ..formulas import floats, keeps_mask, truth
from ..layer import Layer
from ..nests import mapped
from ..registry import register_layer


@register_layer("Masking", mask_value=0.0)
def _masking(layer: Layer, inputs: Value) -> Value:
    b = layer.b
    mask = b.reduce("max", b.ne(inputs, b.constant(layer.config["mask_value"], inputs.dtype)), [-1])
    return layer.masked(b.select(b.expand_dims(mask, -1), inputs, 0), mask)


@register_layer("Identity TFDIdentity")
@register_layer("ActivityRegularization", "l1 l2")
def _identity(layer: Layer, inputs: Any) -> Any:
    drops_mask = (layer.instance.spec.class_name, layer.tracer.generation) == ("Identity", 2)
    return mapped(lambda x: layer.masked(x, None if drops_mask else layer.mask(x)), inputs)


@register_layer("Activation", "activation")
@keeps_mask
def _activation(layer: Layer, inputs: Value) -> Value:
    is_linear = activations.activation_name(layer.config["activation"]) in ("linear", "relu")
    return activate(layer, inputs if is_linear else floats(layer, inputs))


@register_layer("ReLU", max_value=None, negative_slope=0.0, threshold=0.0)
@keeps_mask
def _relu(layer: Layer, inputs: Value) -> Value:
    settings = (layer.config[key] for key in ("negative_slope", "max_value", "threshold"))
    return activations.relu(layer.b, inputs, *settings)


@register_layer("LeakyReLU", "negative_slope", alpha=0.3)
@keeps_mask
def _leaky_relu(layer: Layer, inputs: Value) -> Value:
    slope = layer.config.get("negative_slope", layer.config["alpha"])
    return activations.leaky_relu(layer.b, floats(layer, inputs), slope)


@register_layer("ELU", alpha=1.0)
@keeps_mask
def _elu(layer: Layer, inputs: Value) -> Value:
    return activations.elu(layer.b, inputs, layer.config["alpha"])


@register_layer("ThresholdedReLU", theta=1.0)
@keeps_mask
def _thresholded_relu(layer: Layer, inputs: Value) -> Value:
    return layer.b.select(layer.b.lt(layer.config["theta"], inputs), inputs, 0)


@register_layer("PReLU", shared_axes=None)
@keeps_mask
def _prelu(layer: Layer, inputs: Value) -> Value:
    b, shape = layer.b, list(inputs.shape[1:])
    for axis in layer.config["shared_axes"] or ():
        shape[axis - 1] = 1
    return b.add(shared.relu(b, inputs), b.mul(b.minimum(inputs, 0), layer.weight("alpha", shape)))


MASKED_SCORE = -1e9


def masked_softmax(layer: Layer, x: Value, mask: Value | None, axes: Any, *, robust: bool) -> Value:
    """Keras 2 adds a penalty to masked scores. Keras 3 replaces them, and zeroes the results."""
    b = layer.b
    if mask is None:
        return activations.softmax(b, x, axes)
    if layer.tracer.generation == 2 and not robust:
        penalty = b.mul(b.sub(1, b.cast(mask, x.dtype)), MASKED_SCORE)
        return activations.softmax(b, b.add(x, penalty), axes)
    mask = b.lt(0.5, mask) if mask.dtype.startswith("float") else truth(b, mask)
    y = activations.softmax(b, b.select(mask, x, MASKED_SCORE), axes)
    return y if layer.tracer.generation == 2 else b.select(mask, y, 0)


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
