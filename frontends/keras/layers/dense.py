"""Dense layers and embeddings, with float weights or quantized to int8."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from ....graph.ir import Value
from ....graph.nn.activations import soft_cap
from ....graph.nn.arithmetic import clamp
from ....graph.nn.contraction import einsum, matmul
from ....graph.nn.reductions import mean
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..activations import activate
from ..formulas import EPSILON, floats, in_range, keeps_mask
from ..layer import Layer
from ..policies import policy_of
from ..registry import register_layer
from ..releases import Rule

LORA: dict[str, Any] = {"lora_rank": None, "lora_alpha": None}
_ADAPTED: dict[str, Any] = {**LORA, "quantization_config": None}
_ABS_MAX = "keras.quantizers", "AbsMaxQuantizer", "int8"
_QUANTIZER: dict[str, Any] = {
    "axis": None,
    "value_range": (-127, 127),
    "epsilon": EPSILON,
    "output_dtype": "int8",
}


def _is_quantized(layer: Layer) -> bool:
    return policy_of(layer.config).quantization is not None


def adapted_weight(layer: Layer, name: str, shape: Sequence[Dim]) -> Value:
    """A weight plus its low-rank adapter. Only an .h5 file keeps the two apart."""
    b, rank = layer.b, layer.config["lora_rank"]
    if not rank or layer.tracer.weights.lists is None:
        return layer.weight(name, shape)
    weight = layer.weight(name, shape, trainable=False)
    down = layer.weight(f"lora_{name}_a", [*shape[:-1], rank])
    up = layer.weight(f"lora_{name}_b", [rank, shape[-1]])
    return b.add(weight, b.mul(matmul(b, down, up), (layer.config["lora_alpha"] or rank) / rank))


def _kernel(layer: Layer, name: str, shape: Sequence[Dim]) -> Value:
    """A weight in the type that it is stored in."""
    if _is_quantized(layer):
        return layer.tracer.weight(layer.instance, name, "int8", shape, trainable=True)
    return adapted_weight(layer, name, shape)


def _rounded_inputs(layer: Layer, x: Value, axes: Sequence[int]) -> tuple[Value, Value | None]:
    """An int8 layer scales and rounds its input, unless told not to. Gives it and its scale.

    The levels are cast through int8, from which a back end sees that the product is of integers.
    """
    b, settings = layer.b, _QUANTIZER
    if (config := layer.config["quantization_config"]) is not None:
        if (quantizer := config["config"]["activation_quantizer"]) is None:
            return x, None
        settings = _QUANTIZER | quantizer["config"]
        kind = quantizer["module"], quantizer["class_name"], settings["output_dtype"]
        if kind != _ABS_MAX or settings.keys() != _QUANTIZER.keys():
            layer.refuse("its activation_quantizer must be an AbsMaxQuantizer to int8, or None")
    low, high = settings["value_range"]
    if not -128 <= low < high <= 127:
        layer.refuse(f"the value_range of its activation_quantizer, {low} to {high}, exceeds int8")
    largest = b.reduce("max", b.unary("abs", x), axes, keepdims=True)
    scale = b.div(high, b.add(largest, settings["epsilon"]))
    levels = clamp(b, b.unary("round", b.mul(x, scale)), low, high)
    return floats(layer, b.cast(levels, "int8")), scale


def _product(layer: Layer, x: Value, kernel: Value) -> Value:
    return matmul(layer.b, floats(layer, x), kernel)


def biased(layer: Layer, y: Value) -> Value:
    return layer.b.add(y, layer.weight("bias", y.shape[-1:])) if layer.config["use_bias"] else y


@register_layer("Dense", "units input_dim", activation=None, use_bias=True, **_ADAPTED)
@keeps_mask
def _dense(layer: Layer, inputs: Value) -> Value:
    kernel = _kernel(layer, "kernel", [inputs.shape[-1], layer.config["units"]])
    if not _is_quantized(layer):
        return activate(layer, biased(layer, _product(layer, inputs, kernel)))
    b, (x, input_scale) = layer.b, _rounded_inputs(layer, floats(layer, inputs), [-1])
    bias = layer.weight("bias", kernel.shape[-1:]) if layer.config["use_bias"] else None
    scale = layer.weight("kernel_scale", kernel.shape[-1:])
    y = b.div(_product(layer, x, floats(layer, kernel)), b.mul(input_scale or 1, scale))
    return activate(layer, y if bias is None else b.add(y, bias))


@register_layer("TernaryDense", "units", threshold=None, activation=None, use_bias=True)
@keeps_mask
def _ternary_dense(layer: Layer, inputs: Value) -> Value:
    b, threshold = layer.b, layer.config["threshold"]
    kernel = layer.weight("kernel", [inputs.shape[-1], layer.config["units"]])
    magnitude = b.unary("abs", kernel)
    gain = mean(b, magnitude, [0, 1])
    is_large = b.lt(b.mul(gain, 0.5) if threshold is None else threshold, magnitude)
    y = _product(layer, inputs, b.select(is_large, b.unary("sign", kernel), 0))
    return activate(layer, biased(layer, b.mul(y, gain) if threshold is None else y))


def _terms(equation: str) -> list[str]:
    return equation.replace(" ", "").replace("->", ",").split(",")


@register_layer("EinsumDense", "equation output_shape", activation=None, bias_axes=None, **_ADAPTED)
def _einsum_dense(layer: Layer, inputs: Value) -> Value:
    b, equation, given = layer.b, layer.config["equation"], layer.config["output_shape"]
    source, kernel_axes, target = _terms(equation)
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
    x, kernel = floats(layer, inputs), _kernel(layer, "kernel", [dims[a] for a in kernel_axes])
    elided, bias = x.rank - len(have), None
    if bias_axes := layer.config["bias_axes"]:
        first = min(map(want.index, bias_axes))
        shape = [dims[axis] if axis in bias_axes else 1 for axis in want[first:]]
        bias = layer.weight("bias", shape + [1] * (elided if source.endswith("...") else 0))
    if _is_quantized(layer):
        spare = [letter for letter in string.ascii_letters if letter not in equation]
        y = _quantized_einsum(layer, equation.replace("...", "".join(spare[:elided])), x, kernel)
    else:
        y = einsum(b, equation, x, kernel)
    return activate(layer, y if bias is None else b.add(y, bias))


def _quantized_einsum(layer: Layer, equation: str, x: Value, kernel: Value) -> Value:
    """The equation has no ellipsis. Both scales are laid out as the result, to divide it."""
    b, (source, kernel_axes, target) = layer.b, _terms(equation)
    summed = [place for place, axis in enumerate(source) if axis not in target]
    x, input_scale = _rounded_inputs(layer, x, summed)
    y = einsum(b, equation, x, floats(layer, kernel))

    def along(axes: str) -> list[Dim]:
        return [dim if axis in axes else 1 for axis, dim in zip(target, y.shape, strict=True)]

    scale = layer.weight("kernel_scale", along(kernel_axes))
    if input_scale is not None:
        order = [source.index(axis) for axis in target if axis in source]
        scale = b.mul(b.reshape(b.transpose(input_scale, order + summed), along(source)), scale)
    return b.div(y, scale)


@register_layer("RandomFourierFeatures", "output_dim scale")
def _fourier_features(layer: Layer, inputs: Value) -> Value:
    b, width = layer.b, layer.config["output_dim"]
    kernel = layer.weight("unscaled_kernel", [inputs.shape[-1], width], trainable=False)
    bias = layer.weight("bias", [width], trainable=False)
    kernel = b.div(kernel, layer.weight("kernel_scale", [1]))
    return b.unary("cos", b.add(_product(layer, inputs, kernel), bias))


def _table(layer: Layer) -> Value:
    return _kernel(layer, "embeddings", [layer.config["input_dim"], layer.config["output_dim"]])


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
    ids = in_range(layer, ids, table.shape[0])
    y = floats(layer, b.gather(table, ids))
    if _is_quantized(layer) and layer.follows(Rule.EMBEDDING_SCALES_COLUMNS):
        y = b.div(y, layer.weight("embeddings_scale", table.shape[1:]))
    elif _is_quantized(layer):
        scales = b.gather(layer.weight("embeddings_scale", table.shape[:1]), ids)
        y = b.div(y, b.expand_dims(scales, -1))
    return layer.masked(y, b.ne(inputs, 0) if layer.config["mask_zero"] else None)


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
    logits = _product(layer, inputs, kernel)
    return logits if cap is None else soft_cap(b, logits, cap)
