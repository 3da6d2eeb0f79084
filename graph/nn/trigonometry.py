"""The trigonometric and hyperbolic functions that are no primitives, and their inverses."""

from __future__ import annotations

import math

from ..builder import Builder
from ..ir import Value
from .arithmetic import signed_like, square, widened

# Above this, x * x + 1 is x * x even in float64.
_LARGE = 1e9


def _cosine_of(b: Builder, sine: Value) -> Value:
    return b.unary("sqrt", b.mul(b.sub(1, sine), b.add(1, sine)))


@widened
def tan(b: Builder, x: Value) -> Value:
    return b.div(b.unary("sin", x), b.unary("cos", x))


@widened
def asin(b: Builder, x: Value) -> Value:
    return b.binary("atan2", x, _cosine_of(b, x))


@widened
def acos(b: Builder, x: Value) -> Value:
    return b.binary("atan2", _cosine_of(b, x), x)


def atan(b: Builder, x: Value) -> Value:
    return b.binary("atan2", x, 1)


def _half_exp(b: Builder, x: Value) -> Value:
    """exp(x) / 2, which is finite a little longer than exp(x)."""
    root = b.unary("exp", b.mul(x, 0.5))
    return b.mul(b.mul(root, 0.5), root)


@widened
def cosh(b: Builder, x: Value) -> Value:
    half = _half_exp(b, b.unary("abs", x))
    return b.add(half, b.div(0.25, half))


@widened
def sinh(b: Builder, x: Value) -> Value:
    size = b.unary("abs", x)
    grown = b.unary("expm1", size)
    small = b.mul(b.add(grown, b.div(grown, b.add(grown, 1))), 0.5)
    return signed_like(b, b.select(b.lt(size, 20), small, _half_exp(b, size)), x)


def _log_of_twice(b: Builder, x: Value) -> Value:
    return b.add(b.unary("log", x), math.log(2))


@widened
def asinh(b: Builder, x: Value) -> Value:
    size, squared = b.unary("abs", x), square(b, x)
    excess = b.div(squared, b.add(b.unary("sqrt", b.add(squared, 1)), 1))
    moderate = b.unary("log1p", b.add(size, excess))
    return signed_like(b, b.select(b.lt(size, _LARGE), moderate, _log_of_twice(b, size)), x)


@widened
def acosh(b: Builder, x: Value) -> Value:
    above = b.sub(x, 1)
    root = b.mul(b.unary("sqrt", above), b.unary("sqrt", b.add(x, 1)))
    return b.select(b.lt(x, _LARGE), b.unary("log1p", b.add(above, root)), _log_of_twice(b, x))


@widened
def atanh(b: Builder, x: Value) -> Value:
    return b.mul(b.sub(b.unary("log1p", x), b.unary("log1p", b.unary("neg", x))), 0.5)


FUNCTIONS = {f.__name__: f for f in (tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh)}
