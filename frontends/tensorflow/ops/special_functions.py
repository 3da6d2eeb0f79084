"""Trigonometric and hyperbolic functions from the primitives, and special ones on the host."""

from __future__ import annotations

import math

from ....graph.builder import Builder
from ....graph.host.special import FUNCTIONS
from ....graph.ir import Value
from ..op import Op
from ..registry import register_op
from .arithmetic import elementwise
from .formulas import square, widened

# Above this, x * x + 1 is x * x even in float64.
_LARGE = 1e9


def _with_sign(b: Builder, magnitude: Value, x: Value) -> Value:
    return b.mul(magnitude, b.unary("sign", x))


def _cosine_of(b: Builder, sine: Value) -> Value:
    return b.unary("sqrt", b.mul(b.sub(1, sine), b.add(1, sine)))


elementwise("Tan", widen=True)(lambda b, x: b.div(b.unary("sin", x), b.unary("cos", x)))
elementwise("Asin", widen=True)(lambda b, x: b.binary("atan2", x, _cosine_of(b, x)))
elementwise("Acos", widen=True)(lambda b, x: b.binary("atan2", _cosine_of(b, x), x))
elementwise("Atan")(lambda b, x: b.binary("atan2", x, 1))


def _half_exp(b: Builder, x: Value) -> Value:
    """exp(x) / 2, which is finite a little longer than exp(x)."""
    root = b.unary("exp", b.mul(x, 0.5))
    return b.mul(b.mul(root, 0.5), root)


@elementwise("Cosh", widen=True)
def _cosh(b: Builder, x: Value) -> Value:
    half = _half_exp(b, b.unary("abs", x))
    return b.add(half, b.div(0.25, half))


@elementwise("Sinh", widen=True)
def _sinh(b: Builder, x: Value) -> Value:
    size = b.unary("abs", x)
    grown = b.unary("expm1", size)
    small = b.mul(b.add(grown, b.div(grown, b.add(grown, 1))), 0.5)
    return _with_sign(b, b.select(b.lt(size, 20), small, _half_exp(b, size)), x)


def _log_of_twice(b: Builder, x: Value) -> Value:
    return b.add(b.unary("log", x), math.log(2))


@elementwise("Asinh", widen=True)
def _asinh(b: Builder, x: Value) -> Value:
    size, squared = b.unary("abs", x), square(b, x)
    excess = b.div(squared, b.add(b.unary("sqrt", b.add(squared, 1)), 1))
    moderate = b.unary("log1p", b.add(size, excess))
    return _with_sign(b, b.select(b.lt(size, _LARGE), moderate, _log_of_twice(b, size)), x)


@elementwise("Acosh", widen=True)
def _acosh(b: Builder, x: Value) -> Value:
    above = b.sub(x, 1)
    root = b.mul(b.unary("sqrt", above), b.unary("sqrt", b.add(x, 1)))
    return b.select(b.lt(x, _LARGE), b.unary("log1p", b.add(above, root)), _log_of_twice(b, x))


@elementwise("Atanh", widen=True)
def _atanh(b: Builder, x: Value) -> Value:
    return b.mul(b.sub(b.unary("log1p", x), b.unary("log1p", b.unary("neg", x))), 0.5)


@register_op(" ".join(FUNCTIONS), "T")
@widened
def _special(op: Op) -> Value:
    values = op.values
    result = (values[0].dtype, op.b.common_shape(*(x.shape for x in values)))
    operands = [op.b.broadcast(x, result[1]) for x in values]
    return op.b.host("special.apply", operands, [result], {"name": op.type})[0]
