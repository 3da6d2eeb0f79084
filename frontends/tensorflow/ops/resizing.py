"""Image resizing. Each axis is resampled in turn, at positions computed from symbolic sizes.

Positions are float32 and are rounded in TensorFlow's order, since that decides which pixels are
read.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..op import Op
from ..registry import OneOf, register_op
from .formulas import along, both, clamp, polynomial, ranked, square

# Weights that add up to less than this are not normalised.
_NEGLIGIBLE = 1000 * 1.1754943508222875e-38
# TensorFlow takes bicubic weights from a table with this many steps.
_CUBIC_STEPS = 1024


def target_size(op: Op, index: int) -> list[Dim]:
    target = op.dims(index)
    if len(target) != 2:
        op.refuse(f"the size must have 2 entries, not {len(target)}")
    for dim in (*target, *ranked(op, 0, 4).shape[1:3]):
        op.b.require(dim, ">=", 1, "resizing an image")
    return target


def _ratio(b: Builder, above: Dim, below: Dim) -> Value:
    # In float64, so that a compiler's multiplying by the reciprocal cannot change the result.
    return b.cast(b.div(b.size(above, "float64"), below), "float32")


def _scale(op: Op, have: Dim, want: Dim) -> Value:
    corners = sizes.minimum(want - 1, 1) if op.attrs["align_corners"] else 0
    return _ratio(op.b, have - corners, want - corners)


def _positions(op: Op, have: Dim, want: Dim, *, centred: bool = True) -> Value:
    b, half = op.b, op.attrs["half_pixel_centers"]
    if half and op.attrs["align_corners"]:
        op.refuse("align_corners and half_pixel_centers exclude each other")
    places = b.iota(want, "float32")
    positions = b.mul(b.add(places, 0.5) if half else places, _scale(op, have, want))
    return b.sub(positions, 0.5) if half and centred else positions


def _pixels(b: Builder, x: Value, axis: int, places: Value) -> Value:
    """The gather clamps, so places beyond the edge repeat it."""
    return b.gather(x, b.cast(places, "int64"), axis, checked=False)


def _weighted(b: Builder, x: Value, axis: int, places: Value, weights: Value) -> Value:
    """Places and weights have a row for each output position and a column for each tap."""
    taps = _pixels(b, x, axis, places)
    return b.reduce("add", b.mul(taps, along(b, weights, axis, taps.rank)), [axis + 1])


def lerp(b: Builder, low: Value, high: Value, fraction: Value) -> Value:
    return b.add(low, b.mul(b.sub(high, low), fraction))


def _nearest(op: Op, x: Value, axis: int, want: Dim) -> Value:
    b, positions = op.b, _positions(op, x.shape[axis], want, centred=False)
    # The cast truncates, and no position is negative.
    return _pixels(b, x, axis, b.add(positions, 0.5) if op.attrs["align_corners"] else positions)


def _bilinear(op: Op, x: Value, axis: int, want: Dim) -> Value:
    b, positions = op.b, _positions(op, x.shape[axis], want)
    low, high = b.unary("floor", positions), b.unary("ceil", positions)
    fraction = along(b, b.sub(positions, low), axis, x.rank)
    return lerp(b, _pixels(b, x, axis, low), _pixels(b, x, axis, high), fraction)


def _cubic(b: Builder, distance: Value, slope: float) -> Value:
    near = polynomial(b, distance, slope + 2, -slope - 3, 0, 1)
    far = polynomial(b, distance, slope, -5 * slope, 8 * slope, -4 * slope)
    return b.select(b.lt(distance, 1), near, b.select(b.lt(distance, 2), far, 0))


def _normalised(b: Builder, weights: Value) -> Value:
    total = b.reduce("add", weights, [1], keepdims=True)
    return b.select(b.lt(b.unary("abs", total), _NEGLIGIBLE), 0, b.div(weights, total))


def _bicubic(op: Op, x: Value, axis: int, want: Dim) -> Value:
    b, half = op.b, op.attrs["half_pixel_centers"]
    positions = b.expand_dims(_positions(op, x.shape[axis], want), 1)
    low, offsets = b.unary("floor", positions), b.sub(b.iota(4, "float32"), 1)
    fraction = b.div(b.unary("round", b.mul(b.sub(positions, low), _CUBIC_STEPS)), _CUBIC_STEPS)
    weights = _cubic(b, b.unary("abs", b.sub(fraction, offsets)), -0.5 if half else -0.75)
    places = b.add(low, offsets)
    if half:
        inside = both(b, b.le(0, places), b.lt(places, x.shape[axis]))
        weights = _normalised(b, b.select(inside, weights, 0))
    return _weighted(b, x, axis, places, weights)


def _area(op: Op, x: Value, axis: int, want: Dim) -> Value:
    b, have = op.b, x.shape[axis]
    scale, rows = _scale(op, have, want), b.expand_dims(b.iota(want, "float32"), 1)
    start, end = b.mul(rows, scale), b.mul(b.add(rows, 1), scale)
    cells = sizes.maximum(want - op.attrs["align_corners"], 1)
    places = b.add(b.unary("floor", start), b.iota(sizes.ceildiv(have, cells) + 1, "float32"))
    overlap = b.sub(b.minimum(b.add(places, 1), end), b.maximum(places, start))
    weights = b.div(b.maximum(overlap, 0), scale)
    if op.attrs["align_corners"]:  # a single row has no extent then, and is repeated
        weights = b.select(b.eq(scale, 0), b.cast(b.eq(places, 0), "float32"), weights)
    return _weighted(b, x, axis, places, weights)


_METHODS = {"NearestNeighbor": _nearest, "Bilinear": _bilinear, "Bicubic": _bicubic, "Area": _area}


@register_op(
    " ".join(f"Resize{name}" for name in _METHODS),
    "T",
    align_corners=False,
    half_pixel_centers=False,
)
def _resize(op: Op) -> Value:
    method, (height, width) = _METHODS[op.type.removeprefix("Resize")], target_size(op, 1)
    x = op.value(0) if method is _nearest else op.b.cast(op.value(0), "float32")
    return method(op, method(op, x, 2, width), 1, height)


def _lanczos(b: Builder, distance: Value, radius: float) -> Value:
    angle = b.mul(distance, math.pi)
    waves = b.mul(b.unary("sin", angle), b.unary("sin", b.div(angle, radius)))
    weights = b.select(b.le(distance, 1e-3), 1, b.div(b.mul(waves, radius), square(b, angle)))
    return b.select(b.le(distance, radius), weights, 0)


def _gaussian(b: Builder, distance: Value, radius: float) -> Value:
    weights = b.unary("exp", b.div(square(b, distance), -2 * (radius / 3) ** 2))
    return b.select(b.lt(distance, radius), weights, 0)


def _box(b: Builder, distance: Value, _: float) -> Value:
    return b.mul(b.add(b.unary("sign", b.sub(0.5, distance)), 1), 0.5)


def _mitchell(b: Builder, distance: Value, _: float) -> Value:
    near = polynomial(b, distance, 7 / 6, -2, 0, 8 / 9)
    far = polynomial(b, distance, -7 / 18, 2, -10 / 3, 16 / 9)
    return b.select(b.lt(distance, 1), near, b.select(b.lt(distance, 2), far, 0))


_KERNELS: dict[str, tuple[Callable[[Builder, Value, float], Value], float]] = {
    "lanczos3": (_lanczos, 3),
    "lanczos1": (_lanczos, 1),
    "lanczos5": (_lanczos, 5),
    "gaussian": (_gaussian, 1.5),
    "box": (_box, 1),
    "triangle": (lambda b, distance, _: b.maximum(b.sub(1, distance), 0), 1),
    "keyscubic": (lambda b, distance, _: _cubic(b, distance, -0.5), 2),
    "mitchellcubic": (_mitchell, 2),
}


def _filtered(op: Op, x: Value, axis: int, want: Dim) -> Value:
    b, have, (kernel, radius) = op.b, x.shape[axis], _KERNELS[op.attrs["kernel_type"]]
    scale, shift = (b.index(ranked(op, index, 1), 0, axis - 1) for index in (2, 3))
    b.check(b.lt(0, scale), "an image's scale must be positive")
    inverse = b.cast(b.div(1, b.cast(scale, "float64")), "float32")
    stretch = b.maximum(inverse, 1) if op.attrs["antialias"] else b.constant(1, "float32")
    reach = b.mul(stretch, radius)
    count = b.minimum(b.add(b.mul(b.unary("ceil", reach), 2), 1), have)
    centres = b.mul(b.add(b.expand_dims(b.iota(want, "float32"), 1), 0.5), inverse)
    centres = b.sub(centres, b.mul(inverse, shift))
    first = clamp(b, b.unary("ceil", b.sub(b.sub(centres, reach), 0.5)), 0, have - 1)
    last = clamp(b, b.unary("floor", b.sub(b.add(centres, reach), 0.5)), 0, have - 1)
    places = b.add(first, b.iota(_taps(op, count, have, radius), "float32"))
    distance = b.unary("abs", b.mul(b.sub(b.add(places, 0.5), centres), b.div(1, stretch)))
    used = both(b, b.le(places, last), b.le(0, centres), b.le(centres, have))
    weights = _normalised(b, b.select(used, kernel(b, distance, radius), 0))
    return _weighted(b, x, axis, b.minimum(places, last), weights)


def _taps(op: Op, count: Value, have: Dim, radius: float) -> Dim:
    if op.attrs["antialias"]:
        return op.b.bind_size(op.b.cast(count, "int64"))
    return sizes.minimum(2 * math.ceil(radius) + 1, have)


@register_op("ScaleAndTranslate", "T", kernel_type=OneOf(*_KERNELS), antialias=True)
def _scale_and_translate(op: Op) -> Value:
    height, width = target_size(op, 1)
    return _filtered(op, _filtered(op, op.b.cast(op.value(0), "float32"), 1, height), 2, width)
