"""Resizing, one axis at a time, at positions that are computed from symbolic sizes.

Positions are float32, and the order of their roundings decides which pixels are read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import sizes
from ..builder import Builder
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim
from .arithmetic import both, clamp, lerp, polynomial, square
from .shapes import along, flatten

# Weights that add up to less than this are not normalised.
_NEGLIGIBLE = 1000 * 1.1754943508222875e-38
# Bicubic weights come from a table with this many steps.
_CUBIC_STEPS = 1024


def _step(b: Builder, have: Dim, want: Dim, mode: str) -> Value:
    """How far apart the positions lie."""
    corners = sizes.minimum(want - 1, 1) if mode == "align_corners" else 0
    # In float64, so that a compiler's multiplying by the reciprocal cannot change the result.
    return b.cast(b.div(b.size(have - corners, "float64"), want - corners), "float32")


def positions(b: Builder, have: Dim, want: Dim, mode: str, *, centred: bool = True) -> Value:
    """Where each new pixel lies among the old, in the mode half_pixel, asymmetric or align_corners.

    Pixel i lies at i or, if not `centred`, reaches from i to i + 1.
    """
    places, half = b.iota(want, "float32"), mode == "half_pixel"
    found = b.mul(b.add(places, 0.5) if half else places, _step(b, have, want, mode))
    return b.sub(found, 0.5) if half and centred else found


def pixels(b: Builder, x: Value, axis: int, places: Value) -> Value:
    """Reads at float places, which are truncated. Those beyond the edge repeat it."""
    return b.gather(x, b.cast(places, "int64"), axis, checked=False)


def pixels_at(b: Builder, x: Value, image: Value, places: Sequence[Value]) -> Value:
    """As `pixels`, of x[image, *space, channels] with a place along each axis. All broadcast."""
    row = image
    for place, length in zip(places, x.shape[1:-1], strict=True):
        row = b.add(b.mul(row, length), clamp(b, b.cast(place, "int64"), 0, length - 1))
    return b.gather(flatten(b, x, x.rank - 1), row, checked=False)


def weighted(b: Builder, x: Value, axis: int, places: Value, weights: Value) -> Value:
    """Places and weights have a row for each output position and a column for each tap."""
    taps, weights = pixels(b, x, axis, places), b.cast(weights, x.dtype)
    return b.reduce("add", b.mul(taps, along(b, weights, axis, taps.rank)), [axis + 1])


def linear(b: Builder, x: Value, axis: int, at: Value) -> Value:
    low, high = b.unary("floor", at), b.unary("ceil", at)
    fraction = along(b, b.cast(b.sub(at, low), x.dtype), axis, x.rank)
    return lerp(b, pixels(b, x, axis, low), pixels(b, x, axis, high), fraction)


def cubic_weights(b: Builder, distance: Value, slope: float) -> Value:
    near = polynomial(b, distance, slope + 2, -slope - 3, 0, 1)
    far = polynomial(b, distance, slope, -5 * slope, 8 * slope, -4 * slope)
    return b.select(b.lt(distance, 1), near, b.select(b.lt(distance, 2), far, 0))


def normalised(b: Builder, weights: Value) -> Value:
    total = b.reduce("add", weights, [1], keepdims=True)
    return b.select(b.lt(b.unary("abs", total), _NEGLIGIBLE), 0, b.div(weights, total))


def cubic(
    b: Builder,
    x: Value,
    axis: int,
    at: Value,
    slope: float = -0.75,
    *,
    exclude_outside: bool = False,
    steps: int | None = None,
) -> Value:
    """Keys's cubic convolution. With `steps`, a position is rounded to so many parts of a pixel."""
    at = b.expand_dims(at, 1)
    low, offsets = b.unary("floor", at), b.sub(b.iota(4, at.dtype), 1)
    fraction = b.sub(at, low)
    fraction = b.div(b.unary("round", b.mul(fraction, steps)), steps) if steps else fraction
    weights = cubic_weights(b, b.unary("abs", b.sub(fraction, offsets)), slope)
    places = b.add(low, offsets)
    if exclude_outside:
        inside = both(b, b.le(0, places), b.lt(places, x.shape[axis]))
        weights = normalised(b, b.select(inside, weights, 0))
    return weighted(b, x, axis, places, weights)


def _area(b: Builder, x: Value, axis: int, want: Dim, mode: str) -> Value:
    have, is_aligned = x.shape[axis], mode == "align_corners"
    scale, rows = _step(b, have, want, mode), b.expand_dims(b.iota(want, "float32"), 1)
    start, end = b.mul(rows, scale), b.mul(b.add(rows, 1), scale)
    cells = sizes.maximum(want - is_aligned, 1)
    places = b.add(b.unary("floor", start), b.iota(sizes.ceildiv(have, cells) + 1, "float32"))
    overlap = b.sub(b.minimum(b.add(places, 1), end), b.maximum(places, start))
    weights = b.div(b.maximum(overlap, 0), scale)
    if is_aligned:  # a single row has no extent then, and is repeated
        weights = b.select(b.eq(scale, 0), b.cast(b.eq(places, 0), "float32"), weights)
    return weighted(b, x, axis, places, weights)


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


KERNELS: dict[str, tuple[Callable[[Builder, Value, float], Value], float]] = {
    "lanczos3": (_lanczos, 3),
    "lanczos1": (_lanczos, 1),
    "lanczos5": (_lanczos, 5),
    "gaussian": (_gaussian, 1.5),
    "box": (_box, 1),
    "triangle": (lambda b, distance, _: b.maximum(b.sub(1, distance), 0), 1),
    "keyscubic": (lambda b, distance, _: cubic_weights(b, distance, -0.5), 2),
    "mitchellcubic": (_mitchell, 2),
}


def _filtered(
    b: Builder, x: Value, axis: int, want: Dim, move: Sequence[Value], kernel: str, antialias: bool
) -> Value:
    have, (weigh, radius) = x.shape[axis], KERNELS[kernel]
    scale, shift = (b.index(each, 0, axis - 1) for each in move)
    b.check(b.lt(0, scale), "an image's scale must be positive")
    inverse = b.cast(b.div(1, b.cast(scale, "float64")), "float32")
    stretch = b.maximum(inverse, 1) if antialias else b.constant(1, "float32")
    reach = b.mul(stretch, radius)
    count = b.minimum(b.add(b.mul(b.unary("ceil", reach), 2), 1), have)
    centres = b.mul(b.add(b.expand_dims(b.iota(want, "float32"), 1), 0.5), inverse)
    centres = b.sub(centres, b.mul(inverse, shift))
    first = clamp(b, b.unary("ceil", b.sub(b.sub(centres, reach), 0.5)), 0, have - 1)
    last = clamp(b, b.unary("floor", b.sub(b.add(centres, reach), 0.5)), 0, have - 1)
    taps = sizes.minimum(2 * math.ceil(radius) + 1, have)
    taps = b.bind_size(b.cast(count, "int64")) if antialias else taps
    places = b.add(first, b.iota(taps, "float32"))
    distance = b.unary("abs", b.mul(b.sub(b.add(places, 0.5), centres), b.div(1, stretch)))
    used = both(b, b.le(places, last), b.le(0, centres), b.le(centres, have))
    weights = normalised(b, b.select(used, weigh(b, distance, radius), 0))
    return weighted(b, x, axis, b.minimum(places, last), weights)


def require_images(b: Builder, x: Value, size: Sequence[Dim]) -> None:
    if x.rank != 4 or len(size) != 2:
        raise ShapeError(f"cannot resize {x} to {list(size)}")
    for dim in (*size, *x.shape[1:3]):
        b.require(dim, ">=", 1, "resizing an image")


def scale_and_translate(
    b: Builder, x: Value, size: Sequence[Dim], move: Sequence[Value], kernel: str, antialias: bool
) -> Value:
    """Resamples images by one of the `KERNELS`. `move` has the two axes' scales, then shifts."""
    require_images(b, x, size)
    x = _filtered(b, b.cast(x, "float32"), 1, size[0], move, kernel, antialias)
    return _filtered(b, x, 2, size[1], move, kernel, antialias)


def resize_images(
    b: Builder,
    x: Value,
    size: Sequence[Dim],
    method: str,
    *,
    mode: str = "half_pixel",
    antialias: bool = False,
) -> Value:
    """Resizes [batch, height, width, channels] by nearest, bilinear, bicubic, area or a kernel.

    All but nearest give float32.
    """
    require_images(b, x, size)
    kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method) if antialias else None
    if (kernel := kernel or method) in KERNELS:
        scale = b.div(b.size_vector(size, "float32"), b.size_vector(x.shape[1:3], "float32"))
        move = scale, b.constant([0, 0], "float32")
        return scale_and_translate(b, x, size, move, kernel, antialias)
    x, half = x if method == "nearest" else b.cast(x, "float32"), mode == "half_pixel"
    for axis, want in ((2, size[1]), (1, size[0])):
        if method == "area":
            x = _area(b, x, axis, want, mode)
            continue
        at = positions(b, x.shape[axis], want, mode, centred=method != "nearest")
        if method == "nearest":
            x = pixels(b, x, axis, b.add(at, 0.5) if mode == "align_corners" else at)
        elif method == "bilinear":
            x = linear(b, x, axis, at)
        else:
            slope = -0.5 if half else -0.75
            x = cubic(b, x, axis, at, slope, exclude_outside=half, steps=_CUBIC_STEPS)
    return x
