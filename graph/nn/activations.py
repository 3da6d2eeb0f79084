"""Activation functions, and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..builder import Builder, Operand
from ..ir import Value
from .arithmetic import clamp, square, widened
from .indexing import take_along
from .shapes import move_axis, split


def sigmoid(b: Builder, x: Value) -> Value:
    return b.unary("sigmoid", x)


def tanh(b: Builder, x: Value) -> Value:
    return b.unary("tanh", x)


def relu(b: Builder, x: Value) -> Value:
    return b.maximum(x, 0)


def relu6(b: Builder, x: Value) -> Value:
    return b.minimum(relu(b, x), 6)


def leaky_relu(b: Builder, x: Value, slope: Operand = 0.2) -> Value:
    return b.select(b.lt(0, x), x, b.mul(x, slope))


def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    is_negative, negative = b.lt(x, 0), b.unary("expm1", x)
    return b.select(is_negative, negative if alpha == 1 else b.mul(negative, alpha), x)


def celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.add(relu(b, x), b.minimum(b.mul(b.unary("expm1", b.div(x, alpha)), alpha), 0))


@widened
def selu(
    b: Builder, x: Value, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Value:
    negative = b.mul(b.unary("expm1", x), scale * alpha)
    return b.select(b.lt(x, 0), negative, b.mul(x, scale))


def gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    if not approximate:
        return b.mul(b.mul(x, 0.5), b.unary("erfc", b.mul(x, -math.sqrt(0.5))))
    inner = b.mul(b.add(x, b.mul(b.mul(square(b, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return b.mul(b.mul(x, 0.5), b.add(tanh(b, inner), 1))


def gelu_by_erf(b: Builder, x: Value) -> Value:
    """It is cheaper than `gelu`, but has no correct digits far below zero."""
    return b.mul(b.mul(x, 0.5), b.add(b.unary("erf", b.mul(x, math.sqrt(0.5))), 1))


def soft_cap(b: Builder, x: Value, cap: float) -> Value:
    return b.mul(tanh(b, b.div(x, cap)), cap)


def silu(b: Builder, x: Value) -> Value:
    return b.mul(x, sigmoid(b, x))


@widened
def softplus(b: Builder, x: Value) -> Value:
    small = b.unary("exp", b.unary("neg", b.unary("abs", x)))
    return b.add(relu(b, x), b.unary("log1p", small))


@widened
def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.unary("abs", x), 1))


def mish(b: Builder, x: Value) -> Value:
    return b.mul(x, tanh(b, softplus(b, x)))


def log_sigmoid(b: Builder, x: Value) -> Value:
    return b.unary("neg", softplus(b, b.unary("neg", x)))


def hard_sigmoid(b: Builder, x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return clamp(b, b.add(b.mul(x, slope), offset), 0, 1)


def hard_silu(b: Builder, x: Value) -> Value:
    return b.mul(x, hard_sigmoid(b, x))


def hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.select(b.lt(threshold, b.unary("abs", x)), x, 0)


def soft_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.sub(x, clamp(b, x, -threshold, threshold))


def threshold(b: Builder, x: Value, threshold: float, default_value: float = 0.0) -> Value:
    return b.select(b.lt(threshold, x), x, default_value)


def glu(b: Builder, x: Value, axis: int = -1) -> Value:
    signal, gate = split(b, x, axis, 2)
    return b.mul(signal, sigmoid(b, gate))


@widened
def softmax(b: Builder, x: Value, axes: Sequence[int] = (-1,)) -> Value:
    powers = b.unary("exp", b.sub(x, b.reduce("max", x, axes, keepdims=True)))
    return b.div(powers, b.reduce("add", powers, axes, keepdims=True))


def log_of_sum(b: Builder, powers: Value, axes: Sequence[int]) -> Value:
    """Sums the terms that are 1 apart, so that a log-probability near 0 keeps its digits."""
    is_one = b.eq(powers, 1)
    ones, rest = (
        b.reduce("add", terms, axes, keepdims=True)
        for terms in (b.cast(is_one, powers.dtype), b.select(is_one, 0, powers))
    )
    near = b.unary("log1p", b.add(b.sub(ones, 1), rest))
    return b.select(b.eq(ones, 0), b.unary("log", rest), near)


@widened
def log_softmax(b: Builder, x: Value, axes: Sequence[int] = (-1,), *, exact: bool = False) -> Value:
    """`exact` takes the slower `log_of_sum`."""
    shifted = b.sub(x, b.reduce("max", x, axes, keepdims=True))
    powers = b.unary("exp", shifted)
    if exact:
        return b.sub(shifted, log_of_sum(b, powers, axes))
    return b.sub(shifted, b.unary("log", b.reduce("add", powers, axes, keepdims=True)))


def sparsemax(b: Builder, x: Value, axis: int = -1) -> Value:
    x = move_axis(b, x, axis, -1)
    ordered = take_along(b, x, b.argsort(x, descending=True))
    counts = b.add(b.iota(x.shape[-1], x.dtype), 1)
    # Of the shifts that would make the k largest sum to 1, the right one is the highest.
    shifts = b.div(b.sub(b.cumulate("add", ordered, -1), 1), counts)
    return move_axis(b, relu(b, b.sub(x, b.reduce("max", shifts, [-1], keepdims=True))), -1, axis)
