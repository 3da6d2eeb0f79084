"""Convolutions of every kind, in one to three dimensions."""

from __future__ import annotations

import math
from typing import Any

from ....graph.ir import Value
from ....graph.nn import windows
from ....graph.nn.contraction import einsum
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..activations import activate
from ..formulas import (
    DATA_FORMAT,
    as_configured,
    channels_last,
    floats,
    is_channels_first,
    per_axis,
    require_rank,
    spatial_rank,
)
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .dense import LORA, adapted_weight, biased

_SETTINGS: dict[str, Any] = {
    "strides": 1,
    "padding": OneOf("valid", "same", "causal"),
    "data_format": DATA_FORMAT,
    "dilation_rate": 1,
    "activation": None,
    "use_bias": True,
    "rank": None,
}


def geometry(layer: Layer) -> tuple[list[int], windows.Sliding]:
    """The window, and how it slides."""
    if layer.tracer.weights.backend == "theano":
        layer.refuse("the file is from Keras on Theano, whose convolutions differ")
    keys = ("kernel_size", "strides", "dilation_rate")
    window, strides, dilations = (per_axis(layer.config[key], spatial_rank(layer)) for key in keys)
    return window, {"strides": strides, "dilations": dilations, "padding": layer.config["padding"]}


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
    **LORA,
    **_SETTINGS,
)
def _conv(layer: Layer, inputs: Value) -> Value:
    config, x, (window, sliding) = layer.config, _entered(layer, inputs), geometry(layer)
    shape = [*window, x.shape[-1] // config["groups"], config["filters"]]
    kernel = adapted_weight(layer, "kernel", shape)
    return _finished(
        layer, windows.convolve(layer.b, x, kernel, groups=config["groups"], **sliding)
    )


def _depthwise_product(layer: Layer, inputs: Value) -> Value:
    b, x, (window, sliding) = layer.b, _entered(layer, inputs), geometry(layer)
    kernel = layer.weight(
        "depthwise_kernel", [*window, x.shape[-1], layer.config["depth_multiplier"]]
    )
    return windows.depthwise(b, x, kernel, **sliding)


@register_layer(
    "DepthwiseConv1D DepthwiseConv2D",
    "kernel_size",
    depth_multiplier=1,
    groups=OneOf(1),
    **_SETTINGS,
)
def _depthwise(layer: Layer, inputs: Value) -> Value:
    return _finished(layer, _depthwise_product(layer, inputs))


@register_layer(
    "SeparableConv1D SeparableConv2D",
    "filters kernel_size",
    depth_multiplier=1,
    groups=OneOf(1),
    **_SETTINGS,
)
def _separable(layer: Layer, inputs: Value) -> Value:
    y, ones = _depthwise_product(layer, inputs), [1] * spatial_rank(layer)
    kernel = layer.weight("pointwise_kernel", [*ones, y.shape[-1], layer.config["filters"]])
    return _finished(layer, windows.convolve(layer.b, y, kernel))


def _output_length(have: Dim, span: int, stride: int, padding: str, extra: int | None) -> Dim:
    if extra is None:
        return have * stride + (max(span - stride, 0) if padding == "valid" else 0)
    return (have - 1) * stride + (span if padding == "valid" else span % 2) + extra


def _output_padding(layer: Layer, place: int, axis: windows.Axis) -> int | None:
    """Keras 3.0 to 3.14 do not save it, but the shapes that the file records may show it."""
    spec, rank = layer.instance.spec, spatial_rank(layer)
    shape = spec.calls[0].refs[0].shape if spec.calls else spec.build_shape
    if "output_padding" in spec.config or not shape or len(spec.calls) > 1:
        given: int | None = per_axis(layer.config["output_padding"], rank)[place]
        return given
    place += 1 + is_channels_first(layer)
    before, after = shape[place], (spec.result_shapes or [[None] * 5])[0][place]
    sliding = axis.span, axis.stride, layer.config["padding"]
    if None in (before, after) or after == _output_length(before, *sliding, None):
        return None
    return int(after - _output_length(before, *sliding, 0))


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
    x, (window, sliding) = _entered(layer, inputs), geometry(layer)
    if max(per_axis(config["dilation_rate"], rank)) > 1 and layer.follows(
        Rule.TRANSPOSED_IGNORES_DILATION
    ):
        sliding["dilations"] = [1] * rank
    kernel = layer.weight("kernel", [*window, config["filters"], x.shape[-1]])
    size = [
        _output_length(a.length, a.span, a.stride, config["padding"], _output_padding(layer, n, a))
        for n, a in enumerate(windows.slide(x.shape[1:-1], window, **sliding))
    ]
    return _finished(layer, windows.convolve_transposed(b, x, kernel, size, **sliding))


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
    patches = windows.patches(b, x, window, strides=strides)
    batch, *space, depth = patches.shape
    kernel = layer.weight("kernel", [math.prod(space), depth, config["filters"]])
    y = einsum(b, "bpd,pdf->bpf", b.reshape(patches, [batch, *kernel.shape[:2]]), kernel)
    y = b.reshape(y, [batch, *space[-rank:], config["filters"]])
    return activate(layer, b.add(y, layer.weight("bias", y.shape[1:])) if config["use_bias"] else y)
