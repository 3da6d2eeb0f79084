"""Dense layers, embeddings, activations, and the layers that do nothing in inference."""

from __future__ import annotations

from typing import Any

from ....graph import activations as shared
from ....graph.ir import Value
from ....graph.sizes import Dim
from ...tensorflow.ops.formulas import mean
from ...tensorflow.registry import OneOf
from .. import activations
from ..activations import activate
from ..architecture import mapped
from ..formulas import einsum, floats, keeps_mask, truth
from ..layer import Layer
from ..registry import register_layer

# Keras adds a low-rank adapter to the kernel when it saves.
_ADAPTED: dict[str, Any] = {
    "lora_rank": None,
    "lora_alpha": None,
    "quantization_config": OneOf(None),
}


def affine(layer: Layer, x: Value, kernel: Value) -> Value:
    """The product of the last axis, of any rank, with a matrix."""
    b, x = layer.b, floats(layer, x)
    return (
        b.matmul(x, kernel) if x.rank > 1 else b.index(b.matmul(b.expand_dims(x, 0), kernel), 0, 0)
    )


def biased(layer: Layer, y: Value) -> Value:
    return layer.b.add(y, layer.weight("bias", y.shape[-1:])) if layer.config["use_bias"] else y


@register_layer("Dense", "units input_dim", activation=None, use_bias=True, **_ADAPTED)
@keeps_mask
def _dense(layer: Layer, inputs: Value) -> Value:
    kernel = layer.weight("kernel", [inputs.shape[-1], layer.config["units"]])
    return activate(layer, biased(layer, affine(layer, inputs, kernel)))


@register_layer("TernaryDense", "units", threshold=None, activation=None, use_bias=True)
@keeps_mask
def _ternary_dense(layer: Layer, inputs: Value) -> Value:
    b, threshold = layer.b, layer.config["threshold"]
    kernel = layer.weight("kernel", [inputs.shape[-1], layer.config["units"]])
    magnitude = b.unary("abs", kernel)
    gain = mean(b, magnitude, [0, 1])
    is_large = b.lt(b.mul(gain, 0.5) if threshold is None else threshold, magnitude)
    y = affine(layer, inputs, b.select(is_large, b.unary("sign", kernel), 0))
    return activate(layer, biased(layer, b.mul(y, gain) if threshold is None else y))


@register_layer("EinsumDense", "equation output_shape", activation=None, bias_axes=None, **_ADAPTED)
def _einsum_dense(layer: Layer, inputs: Value) -> Value:
    b, equation, given = layer.b, layer.config["equation"], layer.config["output_shape"]
    source, kernel_axes, target = equation.replace(" ", "").replace("->", ",").split(",")
    widths = list(given) if isinstance(given, list | tuple) else [given]
    have, want = source.replace("...", ""), target.replace("...", "")
    dims: dict[str, Dim]
    if source.endswith("..."):
        dims = dict(zip(want[1:], widths, strict=False)) | dict(
            zip(have, inputs.shape, strict=False)
        )
    else:
        dims = dict(zip(want[::-1], widths[::-1], strict=False))
        dims |= dict(zip(have[::-1], inputs.shape[::-1], strict=False))
    kernel = layer.weight("kernel", [dims[axis] for axis in kernel_axes])
    y = einsum(b, equation, floats(layer, inputs), kernel)
    if bias_axes := layer.config["bias_axes"]:
        first = min(map(want.index, bias_axes))
        shape = [dims[axis] if axis in bias_axes else 1 for axis in want[first:]]
        shape += [1] * (y.rank - len(want) if source.endswith("...") else 0)
        y = b.add(y, layer.weight("bias", shape))
    return activate(layer, y)


@register_layer("RandomFourierFeatures", "output_dim scale")
def _fourier_features(layer: Layer, inputs: Value) -> Value:
    b, width = layer.b, layer.config["output_dim"]
    kernel = layer.weight("unscaled_kernel", [inputs.shape[-1], width], trainable=False)
    bias = layer.weight("bias", [width], trainable=False)
    kernel = b.div(kernel, layer.weight("kernel_scale", [1]))
    return b.unary("cos", b.add(affine(layer, inputs, kernel), bias))


def _table(layer: Layer) -> Value:
    return layer.weight("embeddings", [layer.config["input_dim"], layer.config["output_dim"]])


@register_layer(
    "Embedding",
    "input_dim output_dim input_length",
    mask_zero=False,
    sparse=OneOf(False),
    **_ADAPTED,
)
def _embedding(layer: Layer, inputs: Value) -> Value:
    b, table = layer.b, _table(layer)
    if inputs.dtype == "string":
        layer.refuse("its input must be numbers, not strings")
    ids = inputs if inputs.dtype in ("int32", "int64") else b.cast(inputs, "int32")
    if layer.tracer.generation == 3:
        ids = b.select(b.lt(ids, 0), b.add(ids, table.shape[0]), ids)
    return layer.masked(
        b.gather(table, ids), b.ne(inputs, 0) if layer.config["mask_zero"] else None
    )


@register_layer(
    "ReversibleEmbedding",
    "input_dim output_dim",
    mask_zero=False,
    tie_weights=True,
    reverse_dtype=OneOf(None, "float32"),
    logit_soft_cap=None,
    **_ADAPTED,
)
def _reversible_embedding(layer: Layer, inputs: Value, reverse: bool = False) -> Value:
    b, cap = layer.b, layer.config["logit_soft_cap"]
    kernel = b.transpose(_table(layer), [1, 0])
    if not layer.config["tie_weights"]:
        kernel = layer.weight("reverse_embeddings", kernel.shape)
    if not reverse:
        return _embedding(layer, inputs)
    logits = affine(layer, inputs, kernel)
    return logits if cap is None else b.mul(b.unary("tanh", b.div(logits, cap)), cap)


@register_layer("Masking", mask_value=0.0)
def _masking(layer: Layer, inputs: Value) -> Value:
    b = layer.b
    mask = b.reduce("max", b.ne(inputs, b.constant(layer.config["mask_value"], inputs.dtype)), [-1])
    return layer.masked(b.select(b.expand_dims(mask, -1), inputs, 0), mask)


@register_layer("Identity")
@register_layer("ActivityRegularization", "l1 l2")
def _identity(layer: Layer, inputs: Any) -> Any:
    drops_mask = (layer.instance.spec.class_name, layer.tracer.generation) == ("Identity", 2)
    return mapped(lambda x: layer.masked(x, None if drops_mask else layer.mask(x)), inputs)


@register_layer("Dropout AlphaDropout GaussianDropout SpatialDropout1D", "rate noise_shape")
@register_layer("SpatialDropout2D SpatialDropout3D", "rate noise_shape data_format")
@register_layer("GaussianNoise", "stddev")
@register_layer("StochasticDepth", "drop_path_rate")
@keeps_mask
def _noise(layer: Layer, inputs: Value) -> Value:
    if layer.training and any(map(layer.config.get, ("rate", "stddev", "drop_path_rate"))):
        refuse_random(layer)
    return inputs


def refuse_random(layer: Layer) -> None:
    layer.refuse(
        "the model calls it with training=True, so it draws random numbers and its results cannot "
        "be verified. Build the model without that argument"
    )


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


# These two, and StochasticDepth, are parts of keras.applications.
@register_layer("LayerScale", "init_values projection_dim")
def _layer_scale(layer: Layer, x: Value) -> Value:
    return layer.b.mul(x, layer.weight("gamma", [layer.config["projection_dim"]]))


@register_layer("CustomScaleLayer", "scale")
def _scaled_residual(layer: Layer, inputs: list[Value]) -> Value:
    x, residual = inputs
    return layer.b.add(x, layer.b.mul(residual, layer.config["scale"]))
