"""Everything that slides a window: convolution, transposed convolution, pooling and patches.

An input is [batch, *space, channels]. Strides and dilations default to 1, and padding to "valid".
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from .. import dtypes, primitives, sizes
from ..builder import Builder, Operand
from ..constraints import ShapeError
from ..ir import Value
from ..kernels import identity
from ..sizes import Dim
from .arithmetic import both, wide
from .shapes import Margins, crop, dilate, flatten, pad, pad_axis

# Patches, and pools with dilations, are written out tap by tap.
MAX_UNROLLED_TAPS = 4096


class Sliding(TypedDict, total=False):
    strides: Sequence[int] | None
    dilations: Sequence[int] | None
    # "valid", "causal", "same" (an odd pixel goes after), "same_lower" (before), or the margins.
    padding: str | Margins


@dataclass(frozen=True)
class Axis:
    """How a window slides along one axis."""

    length: Dim
    width: int
    stride: int
    dilation: int
    low: Dim
    high: Dim

    @property
    def span(self) -> int:
        return (self.width - 1) * self.dilation + 1

    @property
    def positions(self) -> Dim:
        return (self.length + self.low + self.high - self.span) // self.stride + 1


def slide(space: Sequence[Dim], window: Sequence[int], **sliding: Unpack[Sliding]) -> list[Axis]:
    """The geometry of each spatial axis."""
    ones, padding, axes = [1] * len(space), sliding.get("padding", "valid"), list[Axis]()
    strides, dilations = sliding.get("strides") or ones, sliding.get("dilations") or ones
    for dim, width, stride, gap in zip(space, window, strides, dilations, strict=True):
        if min(width, stride, gap) < 1:
            raise ShapeError("windows, strides and dilations must be positive")
        span, lower = (width - 1) * gap + 1, padding == "same_lower"
        if padding == "same" or lower:
            needed = (sizes.ceildiv(dim, stride) - 1) * stride + span - dim
            low = (sizes.maximum(needed, 0) + lower) // 2 if span + lower > 2 else 0
            # Any padding after the last window is never read. This much gives ceil(dim / stride)
            # positions, written in just that way.
            high = span - 1 - low
        elif isinstance(padding, str):
            low, high = {"valid": 0, "causal": span - 1}[padding], 0
        else:
            low, high = padding[len(axes)]
        axes.append(Axis(dim, width, stride, gap, low, high))
    return axes


def margins(
    space: Sequence[Dim], window: Sequence[int], *, ceil_mode: bool, **sliding: Unpack[Sliding]
) -> list[tuple[Dim, Dim]]:
    """The padding at both ends of each axis. `ceil_mode` adds room for a partial window."""
    axes = slide(space, window, **sliding)
    if ceil_mode:  # a last, partial window must start before the padding at the end does
        return [(a.low, sizes.minimum(a.high + a.stride - 1, a.span - 1)) for a in axes]
    return [(axis.low, axis.high) for axis in axes]


def filter_shape(x: Value, kernel: Value) -> tuple[int, ...]:
    if not sizes.is_static(kernel.shape) or 0 in kernel.shape:
        raise ShapeError(f"the filter must have a fixed shape and not be empty, but is {kernel}")
    if not 3 <= kernel.rank <= min(x.rank, 5):
        raise ShapeError(f"cannot convolve {x} with the filter {kernel}")
    return kernel.fixed_shape


def convolve(
    b: Builder, x: Value, kernel: Value, *, groups: int = 1, **sliding: Unpack[Sliding]
) -> Value:
    """By kernel[*window, channels / groups, filters], over any number of batch axes."""
    window, batch = filter_shape(x, kernel)[:-2], x.shape[: x.rank - kernel.rank + 1]
    x = flatten(b, x, len(batch))
    axes = slide(x.shape[1:-1], window, **sliding)
    ends = [(axis.low, axis.high) for axis in axes]
    if not isinstance(sliding.get("padding", ""), str):
        x, (_, *ends, _) = crop(b, x, [(0, 0), *ends, (0, 0)])
    y = b.conv(x, kernel, [a.stride for a in axes], [a.dilation for a in axes], ends, groups)
    return b.reshape(y, [*batch, *y.shape[1:]])


def depthwise(b: Builder, x: Value, kernel: Value, **sliding: Unpack[Sliding]) -> Value:
    """Convolves each channel apart, by kernel[*window, channels, multiplier]."""
    *window, channels, multiplier = filter_shape(x, kernel)
    kernel = b.reshape(kernel, [*window, 1, channels * multiplier])
    return convolve(b, x, kernel, groups=channels, **sliding)


def convolve_transposed(
    b: Builder,
    x: Value,
    kernel: Value,
    size: Sequence[Dim],
    *,
    groups: int = 1,
    **sliding: Unpack[Sliding],
) -> Value:
    """The transpose of the `convolve` that takes this spatial size, with the same settings.

    So the kernel is [*window, filters / groups, channels]. The margins are cut off the result, and
    only the one before each axis matters.
    """
    *window, width, depth = filter_shape(x, kernel)
    axes, count = slide(size, window, **sliding), len(window)
    if groups == 1 and all(min(axis.stride, axis.dilation) == 1 for axis in axes):
        return _by_phases(b, x, kernel, axes)
    kernel = functools.reduce(b.reverse, range(count), kernel)
    kernel = b.reshape(kernel, [*window, width, groups, depth // groups])
    kernel = b.reshape(
        b.transpose(kernel, [*range(count), -1, -2, -3]), [*window, -1, groups * width]
    )
    x = dilate(b, x, [0, *(axis.stride - 1 for axis in axes), 0])
    pairs = zip(axes, x.shape[1:-1], strict=True)
    ends = [(a.span - 1 - a.low, a.length + a.low - have) for a, have in pairs]
    y = convolve(b, x, kernel, dilations=sliding.get("dilations"), padding=ends, groups=groups)
    return b.coerce(y, [x.shape[0], *size, groups * width], "a transposed convolution")


def _by_phases(b: Builder, x: Value, kernel: Value, axes: Sequence[Axis]) -> Value:
    """A transposed convolution that multiplies no zeros, which would waste time and spread NaN.

    Output position q * stride + r meets only the taps j * stride + r, at input position q - j. So a
    plain convolution gives all phases r that have as many taps, and an axis has at most two kinds.
    """
    count, (width, depth) = len(axes), kernel.fixed_shape[-2:]
    for place, axis in enumerate(axes):
        kernel = pad_axis(b, kernel, place, 0, -axis.width % axis.stride)
    split = [n for a in axes for n in (-(-a.width // a.stride), a.stride)]
    kernel, tap_axes = b.reshape(kernel, [*split, width, depth]), range(0, 2 * count, 2)
    # Input positions whose outputs all lie in the margin before are skipped, as far as padding can.
    skipped = [
        sizes.minimum(a.low // a.stride, max(a.width // a.stride - 1, 0) * a.dilation) for a in axes
    ]
    after = [
        sizes.maximum(sizes.ceildiv(a.low + a.length, a.stride) - have, 0)
        for a, have in zip(axes, x.shape[1:-1], strict=True)
    ]
    space = [n + z - s for n, z, s in zip(x.shape[1:-1], after, skipped, strict=True)]

    def phases(part: Value, place: int) -> Value:
        """[batch, *space, *phases, width], for a part that is of one kind before this axis."""
        if place < count:
            taps, longer = divmod(axes[place].width, axes[place].stride)
            kinds = [(taps + 1, 0, longer), (taps, longer, axes[place].stride - longer)]
            parts = [
                b.slice_axis(b.slice_axis(part, 2 * place, 0, used), 2 * place + 1, first, number)
                for used, first, number in kinds
                if number
            ]
            return b.concat([phases(each, place + 1) for each in parts], 1 + count + place)
        window, numbers = part.fixed_shape[:-2:2], part.fixed_shape[1:-2:2]
        shape = [x.shape[0], *space, *numbers, width]
        if 0 in window:
            return b.full(shape, 0, x.dtype)
        part = functools.reduce(b.reverse, tap_axes, part)
        part = b.transpose(part, [*tap_axes, -1, *range(1, 2 * count, 2), -2])
        part = b.reshape(part, [*window, depth, math.prod(numbers) * width])
        gaps = [axis.dilation for axis in axes]
        spans = primitives.spans(window, gaps)
        ends = [(span - 1 - s, z) for span, s, z in zip(spans, skipped, after, strict=True)]
        return b.reshape(b.conv(x, part, [1] * count, gaps, ends), shape)

    pairs = itertools.chain(*((1 + place, 1 + count + place) for place in range(count)))
    merged = [dim * axis.stride for dim, axis in zip(space, axes, strict=True)]
    y = b.reshape(b.transpose(phases(kernel, 0), [0, *pairs, -1]), [x.shape[0], *merged, width])
    starts = [axis.low - skip * axis.stride for axis, skip in zip(axes, skipped, strict=True)]
    shape = [x.shape[0], *(axis.length for axis in axes), width]
    for dim in shape:
        b.require(dim, ">=", 0, "a transposed convolution")
    return b.slice(y, [0, *starts, 0], shape, in_bounds=True)


def taps(
    b: Builder, x: Value, window: Sequence[int], *, fill: Operand = 0, **sliding: Unpack[Sliding]
) -> list[Value]:
    """For each place in the window, the inputs that it meets at all output positions."""
    if math.prod(window) > MAX_UNROLLED_TAPS:
        raise ShapeError(f"the window {list(window)} has more than {MAX_UNROLLED_TAPS} places")
    axes = slide(x.shape[1:-1], window, **sliding)
    x = pad(b, x, [(0, 0), *((axis.low, axis.high) for axis in axes), (0, 0)], fill=fill)
    for axis in axes:
        b.require(axis.positions, ">=", 0, "a sliding window")
    shape = [x.shape[0], *(axis.positions for axis in axes), x.shape[-1]]
    steps = [1, *(axis.stride for axis in axes), 1]
    places = itertools.product(*(range(0, axis.span, axis.dilation) for axis in axes))
    return [b.slice(x, [0, *at, 0], shape, steps, in_bounds=True) for at in places]


def patches(b: Builder, x: Value, window: Sequence[int], **sliding: Unpack[Sliding]) -> Value:
    """Each window's elements, along the channels."""
    axes = slide(x.shape[1:-1], window, **sliding)
    if x.rank != 4 or any(
        (a.stride, a.dilation, a.low, a.high) != (a.width, 1, 0, 0) for a in axes
    ):
        return b.concat(taps(b, x, window, **sliding), -1)
    # Patches that do not overlap, as vision transformers take them, are only a transposition.
    (batch, *_, depth), (height, width) = x.shape, window
    rows, columns = x.shape[1] // height, x.shape[2] // width
    x = b.slice(x, [0] * 4, [batch, rows * height, columns * width, depth], in_bounds=True)
    x = b.transpose(b.reshape(x, [batch, rows, height, columns, width * depth]), [0, 1, 3, 2, 4])
    return b.reshape(x, [batch, rows, columns, height * width * depth])


def _is_clamped_below(b: Builder, x: Value) -> bool:
    """Whether a value is the larger of something and a finite number, as after a ReLU."""
    node = b.producer(x)
    if node is None or node.op != "max":
        return False
    bound = b.constant_value(b.unbroadcast(node.inputs[1]))
    return bound is not None and bool((bound >= 0).all())


def pool(
    b: Builder,
    kind: str,
    x: Value,
    window: Sequence[int],
    *,
    ceil_mode: bool = False,
    count_padding: bool = False,
    finite: bool = False,
    **sliding: Unpack[Sliding],
) -> Value:
    """The `max`, the sum (`add`) or the `mean` of each window.

    Padding counts towards a mean only with `count_padding`, and what `ceil_mode` adds never does.
    If `finite`, a maximum starts from the lowest finite number, and is never minus infinity.
    """
    axes = slide(x.shape[1:-1], window, **sliding)
    ends = margins(x.shape[1:-1], window, ceil_mode=ceil_mode, **sliding)
    strides = [axis.stride for axis in axes]

    def pooled(how: str, values: Value, around: Margins) -> Value:
        if all(axis.dilation == 1 for axis in axes):
            return b.pool(how, values, window, strides, around)
        fill = b.constant(identity(how, values.dtype), values.dtype)
        gaps = sliding["dilations"]
        found = taps(b, values, window, fill=fill, strides=strides, dilations=gaps, padding=around)
        return functools.reduce(functools.partial(b.binary, how), found)

    if kind != "mean":
        y = pooled(kind, x, ends)
        if finite and x.dtype in dtypes.FLOATS and not _is_clamped_below(b, x):
            y = b.maximum(y, float(dtypes.float_info(x.dtype).min))
        return y
    sums, space = pooled("add", wide(b, x), ends), x.shape[1:-1]
    if not ceil_mode and (count_padding or all(pair == (0, 0) for pair in ends)):
        return b.cast(b.div(sums, math.prod(window)), x.dtype)
    if count_padding:
        space = tuple(axis.low + axis.length + axis.high for axis in axes)
        ends = [(0, sizes.maximum(z - a.high, 0)) for a, (_, z) in zip(axes, ends, strict=True)]
    return b.cast(b.div(sums, pooled("add", b.full([1, *space, 1], 1, sums.dtype), ends)), x.dtype)


def max_pool_with_places(
    b: Builder, x: Value, places: Value, window: Sequence[int], **sliding: Unpack[Sliding]
) -> tuple[Value, Value]:
    """Each window's maximum, and the lowest of the int64 `places`, shaped like x, that has it."""
    lowest, last = b.constant(identity("max", x.dtype), x.dtype), sizes.product(x.shape)
    values, places = (
        b.stack(taps(b, each, window, fill=f, **sliding), -1)
        for each, f in ((x, lowest), (places, b.constant(-1, "int64")))
    )
    peak = b.reduce("max", values, [-1], keepdims=True)
    first = b.select(both(b, b.eq(values, peak), b.le(0, places)), places, last)
    return b.index(peak, -1, 0), b.reduce("min", first, [-1])
