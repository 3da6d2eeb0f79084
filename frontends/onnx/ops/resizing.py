"""Resizing, and sampling at given points."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from ....graph import dtypes, sizes
from ....graph.builder import Builder, Operand, axis_of
from ....graph.ir import Value
from ....graph.nn import arithmetic, resize, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import OnnxOp
from ..symbolic import to_integer
from ..table import register
from .windows import channels_first, channels_last

# For one axis, the places to read and their weights.
Taps = list[tuple[Value, Value]]


def _quotient(b: Builder, above: Value, below: Operand) -> Value:
    """Rounded once, to float32, even where a compiler multiplies by the reciprocal."""
    below = b.cast(b.operand(below, "float64"), "float64")
    return b.cast(b.div(b.cast(above, "float64"), below), "float32")


def _targets(op: OnnxOp, lengths: Sequence[Dim]) -> list[tuple[Dim, Value]]:
    """The new length and the float32 scale of each axis."""
    b, index = op.b, 2 if op.type == "Resize" and op.version > 10 else 1
    have = [b.size(length, "float32") for length in lengths]
    if not op.has(3) or op.value(3).shape == (0,):
        known = op.attrs["scales"] if "scales" in op.attrs else op.known(index)
        vector = op.value(index) if known is None else b.constant(known, "float32")
        scales, half = shapes.unstack(b, vector, 0, len(lengths)), 0.0
    else:
        wanted, policy = op.dims(3), op.attrs["keep_aspect_ratio_policy"]
        scales = [_quotient(b, b.size(n), old) for n, old in zip(wanted, have, strict=True)]
        if policy == "stretch":
            return list(zip(wanted, scales, strict=True))
        common = functools.reduce(b.minimum if policy == "not_larger" else b.maximum, scales)
        scales, half = [common] * len(scales), 0.5
    exact = [b.mul(old, scale) for old, scale in zip(have, scales, strict=True)]
    wanted = [b.bind_size(to_integer(b, b.add(x, half) if half else x, "int64")) for x in exact]
    return list(zip(wanted, scales, strict=True))


def _positions(op: OnnxOp, have: Dim, want: Dim, scale: Value, region: Sequence[Value]) -> Value:
    """Where each new pixel lies among the old. The roundings are those of ONNX Runtime."""
    b, mode, places = op.b, op.attrs["coordinate_transformation_mode"], op.b.iota(want, "float32")
    gaps, last = sizes.maximum(want - 1, 1), b.size(have - 1, "float32")
    if mode == "asymmetric":
        return _quotient(b, places, scale)
    if mode == "align_corners":
        return _quotient(b, b.mul(places, last), gaps)
    if mode == "tf_crop_and_resize":
        start, end = region
        steps = _quotient(b, b.mul(b.mul(places, b.sub(end, start)), last), gaps)
        middle = b.mul(b.mul(b.add(start, end), 0.5), last)
        return b.select(b.lt(1, b.size(want)), b.add(b.mul(start, last), steps), middle)
    at = _quotient(b, b.add(places, 0.5), scale)
    if mode == "half_pixel_symmetric":
        at = b.add(at, b.mul(b.sub(have, _quotient(b, b.size(want), scale)), 0.5))
    at = at if mode == "tf_half_pixel_for_nn" else b.sub(at, 0.5)
    return b.select(b.lt(1, b.size(want)), at, 0) if mode == "pytorch_half_pixel" else at


def _rounded(op: OnnxOp, at: Value, scale: Value) -> Value:
    b, mode = op.b, op.attrs["nearest_mode"]
    low, high = b.unary("floor", at), b.unary("ceil", at)
    if op.version < 11:
        return b.select(b.lt(scale, 1), high, low)
    if mode in ("floor", "ceil"):
        return low if mode == "floor" else high
    is_low = (b.le if mode == "round_prefer_floor" else b.lt)(b.sub(at, low), 0.5)
    return b.select(is_low, low, high)


def _antialiased(op: OnnxOp, x: Value, axis: int, at: Value, scale: Value) -> Value:
    """The filter widens as the image shrinks."""
    b, have, radius = op.b, x.shape[axis], 1 if op.attrs["mode"] == "linear" else 2
    at, narrowing = b.expand_dims(at, 1), b.minimum(scale, 1)
    reach = radius * sizes.ceildiv(have, sizes.maximum(at.shape[0] - 1, 1))
    places = b.add(b.unary("floor", at), b.sub(b.iota(2 * reach + 2, "float32"), reach))
    distance = b.mul(b.unary("abs", b.sub(places, at)), narrowing)
    if radius == 1:
        weights = b.maximum(b.sub(1, distance), 0)
    else:
        weights = resize.cubic_weights(b, distance, op.attrs["cubic_coeff_a"])
    if op.attrs["exclude_outside"]:
        weights = b.select(arithmetic.both(b, b.le(0, places), b.lt(places, have)), weights, 0)
    return resize.weighted(b, x, axis, places, resize.normalised(b, weights))


@register(
    "Resize Upsample",
    "scales axes cubic_coeff_a extrapolation_value",
    mode=OneOf("nearest", "linear", "cubic"),
    coordinate_transformation_mode=OneOf(
        *("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
    nearest_mode=OneOf("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    keep_aspect_ratio_policy=OneOf("stretch", "not_larger", "not_smaller"),
    exclude_outside=0,
    antialias=0,
)
def _resize(op: OnnxOp) -> Value:
    b, x, attrs = op.b, op.value(0), op.attrs
    axes = [axis_of(axis, x.rank) for axis in attrs.get("axes") or range(x.rank)]
    mode, transform = attrs["mode"], attrs["coordinate_transformation_mode"]
    if mode != "nearest" and x.dtype not in dtypes.FLOATS:
        op.refuse(f"ONNX does not say how to round an interpolation of {x.dtype}")
    crops, outside = transform == "tf_crop_and_resize", []
    region = shapes.unstack(b, b.cast(op.value(1), "float32"), 0, 2 * len(axes)) if crops else []
    targets = _targets(op, [x.shape[axis] for axis in axes])
    y = x if mode == "nearest" else arithmetic.wide(b, x)
    for place, (axis, (want, scale)) in enumerate(zip(axes, targets, strict=True)):
        have, known = x.shape[axis], b.evaluate(scale)
        if b.same(have, want) and (known is None or known == 1) and not crops:
            continue
        b.require(have, ">=", sizes.minimum(want, 1), "resizing")
        at = _positions(op, have, want, scale, region[place :: len(axes)])
        if mode == "nearest":
            y = resize.pixels(b, y, axis, _rounded(op, at, scale))
        elif attrs["antialias"]:
            y = _antialiased(op, y, axis, at, scale)
        elif mode == "linear":
            y = resize.linear(b, y, axis, at)
        else:
            excludes = bool(attrs["exclude_outside"])
            y = resize.cubic(b, y, axis, at, attrs["cubic_coeff_a"], exclude_outside=excludes)
        if crops:
            beyond = arithmetic.either(b, b.lt(at, 0), b.lt(have - 1, at))
            outside.append(shapes.along(b, beyond, axis, x.rank))
    if outside:
        y = b.select(arithmetic.either(b, *outside), attrs["extrapolation_value"], y)
    return b.cast(y, x.dtype)


def linear_taps(b: Builder, at: Value) -> Taps:
    low = b.unary("floor", at)
    return [(low, b.sub(1, b.sub(at, low))), (b.add(low, 1), b.sub(at, low))]


def sample(b: Builder, x: Value, image: Value, taps: Sequence[Taps]) -> Value:
    """Weighted sums of the pixels of x[image, *space, channels]. Places are clamped to the edge."""
    terms = []
    for corner in itertools.product(*taps):
        places, weights = zip(*corner, strict=True)
        weight = b.expand_dims(b.cast(functools.reduce(b.mul, weights), x.dtype), -1)
        terms.append(b.mul(resize.pixels_at(b, x, image, places), weight))
    return functools.reduce(b.add, terms)


def _grid_taps(op: OnnxOp, coordinate: Value, length: Dim) -> Taps:
    b, mode, corners = op.b, op.attrs["mode"], op.attrs["align_corners"]
    at = b.mul(b.sub(b.mul(b.add(coordinate, 1), length - corners), 1 - corners), 0.5)
    if mode == "nearest":
        taps = [(b.unary("round", at), b.full(at.shape, 1, at.dtype))]
    elif mode.endswith("linear"):
        taps = linear_taps(b, at)
    else:
        near = [b.add(b.unary("floor", at), offset) for offset in (-1, 0, 1, 2)]
        taps = [(p, resize.cubic_weights(b, b.unary("abs", b.sub(at, p)), -0.75)) for p in near]
    if op.attrs["padding_mode"] == "zeros":
        return [
            (p, b.select(arithmetic.both(b, b.le(0, p), b.lt(p, length)), w, 0)) for p, w in taps
        ]
    if op.attrs["padding_mode"] == "reflection":
        period = b.size(sizes.maximum(2 * (length - corners), 1), at.dtype)
        taps = [(arithmetic.floor_mod(b, p, period), w) for p, w in taps]
        return [(b.minimum(p, b.sub(b.sub(period, 1 - corners), p)), w) for p, w in taps]
    return taps


@register(
    "GridSample",
    mode=OneOf("linear", "bilinear", "nearest", "cubic", "bicubic"),
    padding_mode=OneOf("zeros", "border", "reflection"),
    align_corners=OneOf(0, 1),
)
def _grid_sample(op: OnnxOp) -> Value:
    b, x, grid = op.b, op.ranked(0, 3, 4, 5), arithmetic.wide(op.b, op.value(1))
    if x.dtype not in dtypes.FLOATS:
        op.refuse(f"it cannot interpolate {x.dtype}")
    coordinates = shapes.unstack(b, grid, -1, x.rank - 2)[::-1]
    taps = [_grid_taps(op, *axis) for axis in zip(coordinates, x.shape[2:], strict=True)]
    images = shapes.along(b, b.iota(x.shape[0]), 0, x.rank - 1)
    y = sample(b, channels_last(b, arithmetic.wide(b, x)), images, taps)
    return channels_first(b, b.cast(y, x.dtype))
