"""Normalisation. A scale or an offset broadcasts against x as in NumPy, and may be left out."""

from __future__ import annotations

from collections.abc import Sequence

from .. import sizes
from ..builder import Builder, axis_of, replaced
from ..ir import Value
from .arithmetic import rsqrt, square, widened
from .reductions import mean, moments, vector_norm


def affine(b: Builder, x: Value, scale: Value | None = None, offset: Value | None = None) -> Value:
    x = x if scale is None else b.mul(x, b.cast(scale, x.dtype))
    return x if offset is None else b.add(x, b.cast(offset, x.dtype))


@widened
def layer_norm(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    scale: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """Gives x a mean of 0 and a variance of 1 over the axes."""
    centre, variance = moments(b, x, axes)
    return affine(b, b.mul(b.sub(x, centre), rsqrt(b, b.add(variance, epsilon))), scale, offset)


@widened
def rms_norm(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float, scale: Value | None = None
) -> Value:
    power = mean(b, square(b, x), axes, keepdims=True)
    return affine(b, b.mul(x, rsqrt(b, b.add(power, epsilon))), scale)


@widened
def group_norm(
    b: Builder,
    x: Value,
    axis: int,
    groups: sizes.Dim,
    epsilon: float,
    scale: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """A layer norm for each example and group of the channels along `axis`."""
    axis = axis_of(axis, x.rank)
    grouped = b.reshape(x, replaced(x.shape, axis, groups, x.shape[axis] // groups))
    y = layer_norm(b, grouped, [a for a in range(1, grouped.rank) if a != axis], epsilon)
    return affine(b, b.reshape(y, x.shape), scale, offset)


def batch_norm(
    b: Builder,
    x: Value,
    centre: Value,
    variance: Value,
    epsilon: float,
    scale: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """By stored statistics, as one product and one sum, which fuse into a convolution."""
    gain = affine(b, rsqrt(b, b.add(variance, epsilon)), scale)
    return b.add(b.mul(x, gain), b.sub(offset or 0, b.mul(centre, gain)))


def unit_length(b: Builder, x: Value, axes: Sequence[int], least_square: float) -> Value:
    """Divides by the Euclidean norm, whose square is taken to be at least `least_square`."""
    total = b.reduce("add", square(b, x), axes, keepdims=True)
    return b.mul(x, rsqrt(b, b.maximum(total, least_square)))


@widened
def normalize(b: Builder, x: Value, axes: Sequence[int], order: float) -> Value:
    """Divides by the `vector_norm`. Where that is zero, x stays as it is."""
    size = vector_norm(b, x, axes, order, keepdims=True)
    return b.div(x, b.select(b.eq(size, 0), 1, size))


@widened
def local_response_norm(
    b: Builder, x: Value, size: int, bias: float, alpha: float, beta: float
) -> Value:
    """x / (bias + alpha * s) ** beta, where s sums the squares in a window on the last axis."""
    squares = b.reshape(square(b, x), [sizes.product(x.shape[:-1]), x.shape[-1], 1])
    sums = b.reshape(b.pool("add", squares, [size], [1], [((size - 1) // 2, size // 2)]), x.shape)
    return b.mul(x, b.binary("pow", b.add(b.mul(sums, alpha), bias), -beta))
