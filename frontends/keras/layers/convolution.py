"""Convolutions of every kind, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ....graph import primitives
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ...entries import OneOf
from ...tensorflow.ops.formulas import pad_axis
from ...tf_ops import tf_op
from ..activations import activate
from ..formulas import (
    DATA_FORMAT,
    as_configured,
    channels_last,
    einsum,
    floats,
    per_axis,
    require_rank,
    spatial_rank,
)
from ..layer import Layer
from ..registry import register_layer
from .dense import biased

_SETTINGS: dict[str, Any] = {
    "strides": 1,
    "padding": OneOf("valid", "same", "causal"),
    "data_format": DATA_FORMAT,
    "dilation_rate": 1,
    "activation": None,
    "use_bias": True,
    "rank": None,
}


def geometry(layer: Layer) -> tuple[list[int], list[int], list[int]]:
    """The window, strides and dilations."""
    if layer.tracer.weights.backend == "theano":
        layer.refuse("the file is from Keras on Theano, whose convolutions differ")
    keys = ("kernel_size", "strides", "dilation_rate")
    window, strides, dilations = (per_axis(layer.config[key], spatial_rank(layer)) for key in keys)
    return window, strides, dilations


def convolve(
    b: Builder,
    x: Value,
    kernel: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
    groups: int = 1,
) -> Value:
    """Takes the channels last, and any number of batch axes."""
    if padding == "causal":
        (span,) = primitives.spans(kernel.fixed_shape[:-2], dilations)
        x, padding = pad_axis(b, x, -2, span - 1, 0), "valid"
    y: Value = tf_op(
        b,
        "Conv",
        x,
        kernel,
        strides=[1, *strides, 1],
        dilations=[1, *dilations, 1],
        padding=padding.upper(),
        groups=groups,
        batch_dims=x.rank - kernel.rank + 1,
    )
    return y


def _entered(layer: Layer, x: Value) -> Value:
    rank = spatial_rank(layer)
    if x.rank < rank + 2:
        require_rank(layer, x, rank + 2)
    return channels_last(layer, floats(layer, x), rank)


def _finished(layer: Layer, y: Value) -> Value:
    return activate(layer, as_configured(layer, biased(layer, y), spatial_rank(layer)))


@register_layer(
    "Conv1D Conv2D Conv3D Convolution1D Convolution2D Convolution3D",
    "filters kernel_size",
    groups=1,
    lora_rank=None,  # Keras adds the adapter to the kernel when it saves
    lora_alpha=None,
    **_SETTINGS,
)
def _conv(layer: Layer, inputs: Value) -> Value:
    config, x, (window, strides, dilations) = layer.config, _entered(layer, inputs), geometry(layer)
    kernel = layer.weight("kernel", [*window, x.shape[-1] // config["groups"], config["filters"]])
    y = convolve(layer.b, x, kernel, strides, dilations, config["padding"], config["groups"])
    return _finished(layer, y)


def _by_channel(layer: Layer, inputs: Value) -> Value:
    b, x, (window, strides, dilations) = layer.b, _entered(layer, inputs), geometry(layer)
    kernel = layer.weight("depthwise", [*window, x.shape[-1], layer.config["depth_multiplier"]])
    channels, multiplier = kernel.fixed_shape[-2:]
    kernel = b.reshape(kernel, [*window, 1, channels * multiplier])
    return convolve(b, x, kernel, strides, dilations, layer.config["padding"], channels)


@register_layer(
    "DepthwiseConv1D DepthwiseConv2D",
    "kernel_size",
    depth_multiplier=1,
    groups=OneOf(1),
    **_SETTINGS,
)
def _depthwise(layer: Layer, inputs: Value) -> Value:
    return _finished(layer, _by_channel(layer, inputs))


@register_layer(
    "SeparableConv1D SeparableConv2D",
    "filters kernel_size",
    depth_multiplier=1,
    groups=OneOf(1),
    **_SETTINGS,
)
def _separable(layer: Layer, inputs: Value) -> Value:
    y, ones = _by_channel(layer, inputs), [1] * spatial_rank(layer)
    kernel = layer.weight("pointwise", [*ones, y.shape[-1], layer.config["filters"]])
    return _finished(layer, convolve(layer.b, y, kernel, ones, ones, "valid"))


def _spread_length(have: Dim, span: int, stride: int, padding: str, extra: int | None) -> Dim:
    if extra is None:
        return have * stride + (max(span - stride, 0) if padding == "valid" else 0)
    return (have - 1) * stride + (span if padding == "valid" else span % 2) + extra


@register_layer(
    "Conv1DTranspose Conv2DTranspose Conv3DTranspose",
    "filters kernel_size",
    output_padding=None,
    groups=OneOf(1),
    **_SETTINGS,
)
def _transposed(layer: Layer, inputs: Value) -> Value:
    b, config, rank = layer.b, layer.config, spatial_rank(layer)
    require_rank(layer, inputs, rank + 2)
    x, (window, strides, dilations) = _entered(layer, inputs), geometry(layer)
    kernel = layer.weight("kernel", [*window, config["filters"], x.shape[-1]])
    spans, extras = primitives.spans(window, dilations), per_axis(config["output_padding"], rank)
    space = [
        _spread_length(have, span, stride, config["padding"], extra)
        for have, span, stride, extra in zip(x.shape[1:-1], spans, strides, extras, strict=True)
    ]
    ones = [1] * (rank == 1)  # TensorFlow has no op for one dimension
    y = tf_op(
        b,
        "Conv3DBackpropInputV2" if rank == 3 else "Conv2DBackpropInput",
        [x.shape[0], *ones, *space, config["filters"]],
        b.reshape(kernel, [*ones, *kernel.shape]),
        b.reshape(x, [x.shape[0], *ones, *x.shape[1:]]),
        strides=[1, *ones, *strides, 1],
        dilations=[1, *ones, *dilations, 1],
        padding=config["padding"].upper(),
    )
    return _finished(layer, b.reshape(y, [x.shape[0], *space, config["filters"]]))


@register_layer(
    "LocallyConnected1D LocallyConnected2D",
    "filters kernel_size",
    strides=1,
    padding=OneOf("valid"),
    data_format=OneOf("channels_last", None),
    activation=None,
    use_bias=True,
    implementation=OneOf(1),
)
def _locally_connected(layer: Layer, inputs: Value) -> Value:
    b, config, rank = layer.b, layer.config, spatial_rank(layer)
    require_rank(layer, inputs, rank + 2)
    window, strides = ([1, *per_axis(config[key], rank)][-2:] for key in ("kernel_size", "strides"))
    x = floats(layer, inputs if rank == 2 else b.expand_dims(inputs, 1))
    sliding = {"ksizes": [1, *window, 1], "strides": [1, *strides, 1], "padding": "VALID"}
    patches = tf_op(b, "ExtractImagePatches", x, **sliding)
    batch, *space, depth = patches.shape
    kernel = layer.weight("kernel", [math.prod(space), depth, config["filters"]])
    y = einsum(b, "bpd,pdf->bpf", b.reshape(patches, [batch, *kernel.shape[:2]]), kernel)
    y = b.reshape(y, [batch, *space[-rank:], config["filters"]])
    return activate(layer, b.add(y, layer.weight("bias", y.shape[1:])) if config["use_bias"] else y)
