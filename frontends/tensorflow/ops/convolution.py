"""Convolutions, pooling and patches: everything that slides a window."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from ....graph import dtypes, primitives, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..op import Op
from ..registry import OneOf, Result, register_op
from .formulas import both, flatten, move_axis, pad_axis, ranked, widened

Padding = list[tuple[Dim, Dim]]

# Patches and morphology are written out tap by tap.
MAX_UNROLLED_TAPS = 4096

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


def _spatial(op: Op, name: str, rank: int, given: Sequence[int] | None = None) -> list[int]:
    """The entries for the spatial axes of a setting that has one for every axis."""
    items = (op.attrs.get(name) or [1] * rank) if given is None else given
    batch, *space, channel = _channels_last(op, name, items, rank)
    if (batch, channel) != (1, 1) or min(space) < 1:
        op.refuse(f"{name} must be positive, and 1 for the batch and channels, not {list(items)}")
    return space


def _padding(op: Op, space: Sequence[Dim], spans: Sequence[int], strides: Sequence[int]) -> Padding:
    mode = op.attrs["padding"]
    if mode == "VALID":
        return [(0, 0)] * len(space)
    if mode == "EXPLICIT":
        amounts, rank = op.attrs.get("explicit_paddings", ()), len(space) + 2
        low, high = (_channels_last(op, "explicit_paddings", amounts[i::2], rank) for i in (0, 1))
        if any([low[0], low[-1], high[0], high[-1]]):
            op.refuse("the batch and channels cannot be padded")
        return list(zip(low[1:-1], high[1:-1], strict=True))
    if mode != "SAME":
        op.refuse(f"padding must be SAME, VALID or EXPLICIT, not {mode}")
    padding: Padding = []
    for dim, span, stride in zip(space, spans, strides, strict=True):
        needed = (sizes.ceildiv(dim, stride) - 1) * stride + span - dim
        low_side = sizes.maximum(needed, 0) // 2 if span > 2 else 0
        # Any padding after the last window is never read. This much gives ceil(dim / stride)
        # positions, written in just that way.
        padding.append((low_side, span - 1 - low_side))
    return padding


def _filter_shape(op: Op, weights: Value) -> tuple[int, ...]:
    if not sizes.is_static(weights.shape) or 0 in weights.shape:
        op.refuse(f"the filter must have a fixed shape and not be empty, but is {weights}")
    return weights.fixed_shape


def _convolve(op: Op, x: Value, weights: Value, groups: int | None = None) -> Value:
    if x.rank != weights.rank or not 3 <= x.rank <= 5:
        op.refuse(f"cannot convolve {x} with the filter {weights}")
    x, (*window, depth, _) = _enter(op, x), _filter_shape(op, weights)
    if groups is None:
        channels = x.shape[-1]
        groups = channels // depth if isinstance(channels, int) else 1
    strides, dilations = _spatial(op, "strides", x.rank), _spatial(op, "dilations", x.rank)
    padding = _padding(op, x.shape[1:-1], primitives.spans(window, dilations), strides)
    return _leave(op, op.b.conv(x, weights, strides, dilations, padding, groups))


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
    *window, channels, multiplier = _filter_shape(op, ranked(op, 1, 4))
    weights = op.b.reshape(op.value(1), [*window, 1, channels * multiplier])
    return _convolve(op, op.value(0), weights, channels)


def _phase_filter(b: Builder, weights: Value, strides: Sequence[int]) -> Value:
    """Turns filter[*window, out, in] into one with an output channel for each phase and channel.

    Output position q * stride + r of a transposed convolution meets only the taps j * stride + r,
    at input position q - j. So one plain convolution gives all phases r, without the zeros that
    spreading out the input would multiply.
    """
    count = len(strides)
    *window, width, depth = weights.fixed_shape
    taps = [-(-size // stride) for size, stride in zip(window, strides, strict=True)]
    for axis, stride in enumerate(strides):
        weights = pad_axis(b, weights, axis, 0, -window[axis] % stride)
    weights = b.reshape(weights, [*itertools.chain(*zip(taps, strides, strict=True)), width, depth])
    tap_axes, phase_axes = range(0, 2 * count, 2), range(1, 2 * count, 2)
    weights = functools.reduce(b.reverse, tap_axes, weights)
    weights = b.transpose(weights, [*tap_axes, -1, *phase_axes, -2])
    return b.reshape(weights, [*taps, depth, math.prod(strides) * width])


def _interleave(b: Builder, phases: Value, strides: Sequence[int], width: int) -> Value:
    (batch, *space, _), count = phases.shape, len(strides)
    split = b.reshape(phases, [batch, *space, *strides, width])
    pairs = itertools.chain(*((1 + axis, 1 + count + axis) for axis in range(count)))
    merged = [dim * stride for dim, stride in zip(space, strides, strict=True)]
    return b.reshape(b.transpose(split, [0, *pairs, -1]), [batch, *merged, width])


@register_op("Conv3DBackpropInputV2", "T Tshape strides padding dilations", data_format=_VOLUMETRIC)
@register_op(
    "Conv2DBackpropInput",
    "T strides padding dilations explicit_paddings use_cudnn_on_gpu",
    data_format=_PLANAR,
)
def _transposed(op: Op) -> Value:
    rank = 4 if op.type.startswith("Conv2D") else 5
    b, target, weights, x = op.b, op.dims(0), ranked(op, 1, rank), _enter(op, ranked(op, 2, rank))
    *window, width, _ = _filter_shape(op, weights)
    strides, dilations = _spatial(op, "strides", rank), _spatial(op, "dilations", rank)
    if any(min(pair) > 1 for pair in zip(strides, dilations, strict=True)):
        op.refuse("an axis cannot have both a stride and a dilation")
    if len(target) == rank:
        order = _channels_last(op, "the output's shape", range(rank), rank)
        batch, *target, channels = (target[axis] for axis in order)
        b.require(batch, "==", x.shape[0], "a transposed convolution's batch")
        b.require(channels, "==", width, "a transposed convolution's channels")
    spans = primitives.spans(window, dilations)
    padding: Padding = []
    starts: list[Dim] = []
    for have, want, span, stride, (low, high) in zip(
        x.shape[1:-1], target, spans, strides, _padding(op, target, spans, strides), strict=True
    ):
        b.require(have, "==", (want + low + high - span) // stride + 1, "a transposed convolution")
        reach = (span - 1) // stride
        skipped = sizes.minimum(low // stride, reach)
        padding.append(
            (reach - skipped, sizes.maximum(sizes.ceildiv(low + want, stride) - have, 0))
        )
        starts.append(low - skipped * stride)
    phases = b.conv(x, _phase_filter(b, weights, strides), [1] * len(strides), dilations, padding)
    y = _interleave(b, phases, strides, width)
    return _leave(op, b.slice(y, [0, *starts, 0], [y.shape[0], *target, width], in_bounds=True))


def _pool_channels(op: Op, x: Value, window: Sequence[int], strides: Sequence[int]) -> Value:
    if list(window) != list(strides) or set(window[:-1]) != {1}:
        op.refuse("pooling across channels needs a stride as wide as the window, and no other axis")
    groups = op.b.reshape(x, [*x.shape[:-1], x.shape[-1] // window[-1], window[-1]])
    return op.b.reduce("max", groups, [-1])


@register_op("MaxPool3D", "T ksize strides padding", data_format=_VOLUMETRIC)
@register_op("MaxPool MaxPoolV2", "T ksize strides padding explicit_paddings", data_format=_PLANAR)
def _max_pool(op: Op) -> Value:
    x = _enter(op, ranked(op, 0, 5 if op.type.endswith("3D") else 4))
    if op.type == "MaxPoolV2":
        given = {"ksize": op.integers(1), "strides": op.integers(2)}
    else:
        given = {name: op.attrs[name] for name in ("ksize", "strides")}
    window, strides = (_channels_last(op, name, items, x.rank) for name, items in given.items())
    if window[-1] > 1:
        return _leave(op, _pool_channels(op, x, window, strides))
    window, strides = (_spatial(op, name, x.rank, items) for name, items in given.items())
    padding = _padding(op, x.shape[1:-1], window, strides)
    peaks = op.b.pool("max", x, window, strides, padding)
    if x.rank == 4 and x.dtype in dtypes.FLOATS and not _is_clamped_below(op.b, x):
        # This kernel starts from the lowest finite number, and so never gives minus infinity.
        peaks = op.b.maximum(peaks, float(dtypes.float_info(x.dtype).min))
    return _leave(op, peaks)


def _is_clamped_below(b: Builder, x: Value) -> bool:
    """Whether a value is the larger of something and a finite number, as after a ReLU."""
    node = b.producer(x)
    if node is None or node.op != "max":
        return False
    bound = b.producer(node.inputs[1])
    while bound is not None and bound.op in ("broadcast", "reshape"):
        bound = b.producer(bound.inputs[0])
    return bound is not None and bound.op == "constant" and bool((bound.attrs["value"] >= 0).all())


@register_op("AvgPool3D", "T ksize strides padding", data_format=_VOLUMETRIC)
@register_op("AvgPool", "T ksize strides padding", data_format=_PLANAR)
@widened
def _average_pool(op: Op) -> Value:
    b, x = op.b, _enter(op, ranked(op, 0, 5 if op.type.endswith("3D") else 4))
    window, strides = _spatial(op, "ksize", x.rank), _spatial(op, "strides", x.rank)
    padding = _padding(op, x.shape[1:-1], window, strides)
    sums = b.pool("add", x, window, strides, padding)
    if op.attrs["padding"] == "VALID":
        return _leave(op, b.div(sums, math.prod(window)))
    # Padding does not count towards the average.
    ones = b.full([1, *x.shape[1:-1], 1], 1, x.dtype)
    return _leave(op, b.div(sums, b.pool("add", ones, window, strides, padding)))


def _taps(op: Op, x: Value, window: Sequence[int], fill: float) -> list[Value]:
    """For each place in the window, the inputs that it meets at all output positions."""
    if math.prod(window) > MAX_UNROLLED_TAPS:
        op.refuse(f"the window {list(window)} has more than {MAX_UNROLLED_TAPS} places")
    b, strides, rates = op.b, _spatial(op, "strides", x.rank), _spatial(op, "rates", x.rank)
    spans = primitives.spans(window, rates)
    low, high = zip(*_padding(op, x.shape[1:-1], spans, strides), strict=True)
    x = b.pad(x, [0, *low, 0], [0, *high, 0], fill)
    axes = zip(x.shape[1:-1], spans, strides, strict=True)
    space = [(dim - span) // stride + 1 for dim, span, stride in axes]
    for dim in space:
        b.require(dim, ">=", 0, "a sliding window")
    shape = [x.shape[0], *space, x.shape[-1]]
    places = itertools.product(*(range(0, s, rate) for s, rate in zip(spans, rates, strict=True)))
    return [b.slice(x, [0, *at, 0], shape, [1, *strides, 1], in_bounds=True) for at in places]


@register_op("ExtractImagePatches ExtractVolumePatches", "T ksizes strides rates padding")
def _patches(op: Op) -> Value:
    b, x = op.b, ranked(op, 0, 4 if op.type == "ExtractImagePatches" else 5)
    window = _spatial(op, "ksizes", x.rank)
    abutting = window == _spatial(op, "strides", x.rank) and _spatial(op, "rates", x.rank) == [1, 1]
    if abutting and op.attrs["padding"] == "VALID":
        return _tiles(b, x, *window)
    return b.concat(_taps(op, x, window, 0), -1)


def _tiles(b: Builder, x: Value, height: int, width: int) -> Value:
    """Patches that do not overlap, as vision transformers take them: only a transposition."""
    batch, rows, columns, depth = x.shape[0], x.shape[1] // height, x.shape[2] // width, x.shape[3]
    x = b.slice(x, [0] * 4, [batch, rows * height, columns * width, depth], in_bounds=True)
    x = b.transpose(b.reshape(x, [batch, rows, height, columns, width * depth]), [0, 1, 3, 2, 4])
    return b.reshape(x, [batch, rows, columns, height * width * depth])


@register_op("Dilation2D", "T strides rates padding")
def _dilation(op: Op) -> Value:
    b, x, weights = op.b, ranked(op, 0, 4), ranked(op, 1, 3)
    window = _filter_shape(op, weights)[:2]
    floats = b.cast(x, "float64") if x.dtype not in dtypes.FLOATS else x
    taps = b.stack(_taps(op, floats, window, -math.inf), 3)
    sums = b.add(taps, b.cast(flatten(b, weights, 2), taps.dtype))
    return b.cast(b.reduce("max", sums, [3]), x.dtype)


@register_op(
    "MaxPoolWithArgmax", "T ksize strides padding", Targmax="int64", include_batch_in_index=False
)
def _max_pool_with_places(op: Op) -> Result:
    b, x = op.b, ranked(op, 0, 4)
    if x.dtype not in dtypes.FLOATS:
        op.refuse(f"only floats are supported, not {x.dtype}")
    window = _spatial(op, "ksize", 4)
    counted = x.shape if op.attrs["include_batch_in_index"] else x.shape[1:]
    places = b.broadcast(b.reshape(b.iota(sizes.product(counted)), counted), x.shape)
    values, places = (
        b.stack(_taps(op, x, window, -math.inf), 4),
        b.stack(_taps(op, places, window, -1), 4),
    )
    peak = b.reduce("max", values, [4], keepdims=True)
    first = b.select(both(b, b.eq(values, peak), b.le(0, places)), places, sizes.product(counted))
    return {
        "output": b.index(peak, 4, 0),
        "argmax": b.cast(b.reduce("min", first, [4]), op.attrs["Targmax"]),
    }
