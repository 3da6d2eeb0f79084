"""Convolutions, pooling and patches: everything that slides a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ....graph import dtypes, sizes
from ....graph.ir import Value
from ....graph.nn import windows
from ....graph.nn.shapes import flatten, move_axis
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op

_PLANAR = OneOf("NHWC", "NCHW")
_VOLUMETRIC = OneOf("NDHWC", "NCDHW")


def _channels_first(op: Op) -> bool:
    layout: str = op.attrs.get("data_format", "")
    return layout.startswith("NC") or layout == "CHANNELS_FIRST"


def _enter(op: Op, x: Value) -> Value:
    return move_axis(op.b, x, 1, -1) if _channels_first(op) else x


def _leave(op: Op, y: Value) -> Value:
    return move_axis(op.b, y, -1, 1) if _channels_first(op) else y


def _channels_last(op: Op, name: str, items: Sequence[int], rank: int) -> list[int]:
    if len(items) != rank:
        op.refuse(f"{name} must have {rank} entries, not {len(items)}")
    return [items[0], *items[2:], items[1]] if _channels_first(op) else list(items)


def _spatial(op: Op, name: str, rank: int) -> list[int]:
    """The entries for the spatial axes of a setting that has one for every axis."""
    items = op.attrs.get(name) or [1] * rank
    batch, *space, channel = _channels_last(op, name, items, rank)
    if (batch, channel) != (1, 1) or min(space) < 1:
        op.refuse(f"{name} must be positive, and 1 for the batch and channels, not {list(items)}")
    return space


def _sliding(op: Op, rank: int, dilations: str = "dilations") -> dict[str, Any]:
    """The keyword arguments of the functions in `windows`."""
    mode, amounts = op.attrs["padding"], op.attrs.get("explicit_paddings", ())
    padding = mode.lower()
    if mode == "EXPLICIT":
        low, high = (_channels_last(op, "explicit_paddings", amounts[i::2], rank) for i in (0, 1))
        if any([low[0], low[-1], high[0], high[-1]]):
            op.refuse("the batch and channels cannot be padded")
        padding = list(zip(low[1:-1], high[1:-1], strict=True))
    elif mode not in ("SAME", "VALID"):
        op.refuse(f"padding must be SAME, VALID or EXPLICIT, not {mode}")
    strides, gaps = _spatial(op, "strides", rank), _spatial(op, dilations, rank)
    return {"strides": strides, "dilations": gaps, "padding": padding}


def _convolve(op: Op, x: Value, weights: Value, groups: int | None = None) -> Value:
    x, sliding = _enter(op, x), _sliding(op, x.rank)
    if x.rank != weights.rank:
        op.refuse(f"cannot convolve {x} with the filter {weights}")
    if groups is None:
        count = x.shape[-1] // weights.shape[-2] if weights.shape[-2] != 0 else 1
        groups = count if isinstance(count, int) else 1
    return _leave(op, windows.convolve(op.b, x, weights, groups=groups, **sliding))


@register_op("Conv3D", "T strides padding dilations", data_format=_VOLUMETRIC)
@register_op(
    "Conv2D", "T strides padding dilations explicit_paddings use_cudnn_on_gpu", data_format=_PLANAR
)
def _conv(op: Op) -> Value:
    return _convolve(op, op.value(0), op.value(1))


@register_op(
    "Conv",
    "T strides padding dilations explicit_paddings",
    data_format=OneOf("CHANNELS_LAST", "CHANNELS_FIRST"),
    batch_dims=1,
    groups=1,
)
def _conv_any_rank(op: Op) -> Value:
    (x, weights), batch = op.values, op.attrs["batch_dims"]
    y = _convolve(op, flatten(op.b, x, batch), weights, op.attrs["groups"])
    return op.b.reshape(y, [*x.shape[:batch], *y.shape[1:]])


@register_op(
    "DepthwiseConv2dNative", "T strides padding dilations explicit_paddings", data_format=_PLANAR
)
def _depthwise(op: Op) -> Value:
    x = _enter(op, op.ranked(0, 4))
    return _leave(op, windows.depthwise(op.b, x, op.ranked(1, 4), **_sliding(op, 4)))


@register_op("Conv3DBackpropInputV2", "T Tshape strides padding dilations", data_format=_VOLUMETRIC)
@register_op(
    "Conv2DBackpropInput",
    "T strides padding dilations explicit_paddings use_cudnn_on_gpu",
    data_format=_PLANAR,
)
def _transposed(op: Op) -> Value:
    rank = 4 if op.type.startswith("Conv2D") else 5
    b, target, weights, x = op.b, op.dims(0), op.ranked(1, rank), _enter(op, op.ranked(2, rank))
    if len(target) == rank:
        order = _channels_last(op, "the output's shape", range(rank), rank)
        batch, *target, channels = (target[axis] for axis in order)
        b.require(batch, "==", x.shape[0], "a transposed convolution's batch")
        b.require(channels, "==", weights.shape[-2], "a transposed convolution's channels")
    window, sliding = windows.filter_shape(x, weights)[:-2], _sliding(op, rank)
    for have, axis in zip(x.shape[1:-1], windows.slide(target, window, **sliding), strict=True):
        b.require(have, "==", axis.positions, "a transposed convolution")
    return _leave(op, windows.convolve_transposed(b, x, weights, target, **sliding))


def _pool_channels(op: Op, x: Value, window: Sequence[int], strides: Sequence[int]) -> Value:
    if list(window) != list(strides) or set(window[:-1]) != {1}:
        op.refuse("pooling across channels needs a stride as wide as the window, and no other axis")
    groups = op.b.reshape(x, [*x.shape[:-1], x.shape[-1] // window[-1], window[-1]])
    return op.b.reduce("max", groups, [-1])


@register_op("MaxPoolV2", "T padding", data_format=_PLANAR)
def _max_pool_by_inputs(op: Op) -> Any:
    sliding = {"ksize": op.integers(1), "strides": op.integers(2)}
    return op.convert_as("MaxPool", op.value(0), **op.attrs, **sliding)


@register_op("MaxPool3D AvgPool3D", "T ksize strides padding", data_format=_VOLUMETRIC)
@register_op("MaxPool", "T ksize strides padding explicit_paddings", data_format=_PLANAR)
@register_op("AvgPool", "T ksize strides padding", data_format=_PLANAR)
def _pool(op: Op) -> Value:
    rank, kind = 5 if op.type.endswith("3D") else 4, "max" if "Max" in op.type else "mean"
    x = _enter(op, op.ranked(0, rank))
    window, strides = (_channels_last(op, n, op.attrs[n], rank) for n in ("ksize", "strides"))
    if window[-1] > 1 and kind == "max":
        return _leave(op, _pool_channels(op, x, window, strides))
    window, sliding = _spatial(op, "ksize", rank), _sliding(op, rank)
    return _leave(op, windows.pool(op.b, kind, x, window, finite=rank == 4, **sliding))


@register_op("ExtractImagePatches ExtractVolumePatches", "T ksizes strides rates padding")
def _patches(op: Op) -> Value:
    x = op.ranked(0, 4 if op.type == "ExtractImagePatches" else 5)
    return windows.patches(op.b, x, _spatial(op, "ksizes", x.rank), **_sliding(op, x.rank, "rates"))


@register_op("Dilation2D", "T strides rates padding")
def _dilation(op: Op) -> Value:
    b, x, weights = op.b, op.ranked(0, 4), op.ranked(1, 3)
    window = windows.filter_shape(x, weights)[:2]
    floats = b.cast(x, "float64") if x.dtype not in dtypes.FLOATS else x
    taps = b.stack(windows.taps(b, floats, window, fill=-math.inf, **_sliding(op, 4, "rates")), 3)
    sums = b.add(taps, b.cast(flatten(b, weights, 2), taps.dtype))
    return b.cast(b.reduce("max", sums, [3]), x.dtype)


@register_op(
    "MaxPoolWithArgmax", "T ksize strides padding", Targmax="int64", include_batch_in_index=False
)
def _max_pool_with_places(op: Op) -> Result:
    b, x, window = op.b, op.ranked(0, 4), _spatial(op, "ksize", 4)
    counted = x.shape if op.attrs["include_batch_in_index"] else x.shape[1:]
    places = b.broadcast(b.reshape(b.iota(sizes.product(counted)), counted), x.shape)
    peaks, places = windows.max_pool_with_places(b, x, places, window, **_sliding(op, 4))
    return {"output": peaks, "argmax": b.cast(places, op.attrs["Targmax"])}
