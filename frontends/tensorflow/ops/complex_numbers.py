"""Complex arithmetic on pairs of real tensors, and the ops that make and take apart such pairs."""

from __future__ import annotations

from collections.abc import Callable

from ....graph.builder import Builder
from ....graph.ir import Value
from ..items import Complex
from ..op import Op
from ..registry import register_op
from .formulas import bilinear, both, conjugate, either, square


def magnitude(b: Builder, z: Complex) -> Value:
    """Scaled by the larger part, so that the squares neither overflow nor vanish."""
    x, y = b.unary("abs", z.real), b.unary("abs", z.imag)
    large, small = b.maximum(x, y), b.minimum(x, y)
    ratio = b.select(b.eq(large, small), b.constant(1, x.dtype), b.div(small, large))
    return b.mul(large, b.unary("sqrt", b.add(square(b, ratio), 1)))


def _angle(b: Builder, z: Complex) -> Value:
    return b.binary("atan2", z.imag, z.real)


def _polar(b: Builder, radius: Value, angle: Value) -> Complex:
    return Complex(b.mul(radius, b.unary("cos", angle)), b.mul(radius, b.unary("sin", angle)))


def _shrunk(b: Builder, z: Complex, divisor: Value) -> Complex:
    return Complex(b.div(z.real, divisor), b.div(z.imag, divisor))


def _is_zero(b: Builder, z: Complex) -> Value:
    return both(b, b.eq(z.real, 0), b.eq(z.imag, 0))


def _zero_where(b: Builder, condition: Value, z: Complex) -> Complex:
    return Complex(b.select(condition, 0, z.real), b.select(condition, 0, z.imag))


def _multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    return bilinear(b, b.mul, x, y)


def _divide(b: Builder, x: Complex, y: Complex) -> Complex:
    size = magnitude(b, y)
    return _shrunk(b, _multiply(b, x, conjugate(b, _shrunk(b, y, size))), size)


def _reciprocal(b: Builder, z: Complex) -> Complex:
    return _divide(b, Complex(b.constant(1, z.real.dtype), b.constant(0, z.real.dtype)), z)


def _exp(b: Builder, z: Complex) -> Complex:
    return _polar(b, b.unary("exp", z.real), z.imag)


def _log(b: Builder, z: Complex) -> Complex:
    return Complex(b.unary("log", magnitude(b, z)), _angle(b, z))


def _sqrt(b: Builder, z: Complex) -> Complex:
    return _polar(b, b.unary("sqrt", magnitude(b, z)), b.mul(_angle(b, z), 0.5))


def _power(b: Builder, x: Complex, y: Complex) -> Complex:
    power = _zero_where(b, _is_zero(b, x), _exp(b, _multiply(b, y, _log(b, x))))
    return Complex(b.select(_is_zero(b, y), 1, power.real), power.imag)


def _subtract(b: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(b.sub(x.real, y.real), b.sub(x.imag, y.imag))


def _squared_difference(b: Builder, x: Complex, y: Complex) -> Complex:
    difference = _subtract(b, x, y)
    return _multiply(b, conjugate(b, difference), difference)


_RULES: dict[str, Callable[..., Complex | Value]] = {
    "Add AddV2": lambda b, x, y: Complex(b.add(x.real, y.real), b.add(x.imag, y.imag)),
    "Sub": _subtract,
    "Mul": _multiply,
    "Div RealDiv": _divide,
    "DivNoNan": lambda b, x, y: _zero_where(b, _is_zero(b, y), _divide(b, x, y)),
    "Pow": _power,
    "SquaredDifference": _squared_difference,
    "Equal": lambda b, x, y: both(b, b.eq(x.real, y.real), b.eq(x.imag, y.imag)),
    "NotEqual": lambda b, x, y: either(b, b.ne(x.real, y.real), b.ne(x.imag, y.imag)),
    "Neg": lambda b, z: Complex(b.unary("neg", z.real), b.unary("neg", z.imag)),
    "Square": lambda b, z: _multiply(b, z, z),
    "Reciprocal Inv": _reciprocal,
    "Sign": lambda b, z: _zero_where(b, _is_zero(b, z), _shrunk(b, z, magnitude(b, z))),
    "Exp": _exp,
    "Log": _log,
    "Sqrt": _sqrt,
    "Rsqrt": lambda b, z: _reciprocal(b, _sqrt(b, z)),
}
_BY_OP = {name: rule for names, rule in _RULES.items() for name in names.split()}


def on_complex(op: Op) -> Complex | Value:
    """An elementwise op whose inputs are complex."""
    if op.type not in _BY_OP:
        op.refuse("complex inputs are not supported")
    return _BY_OP[op.type](op.b, *map(op.complex, range(len(op.inputs))))


@register_op("Complex", "T Tout")
def _complex(op: Op) -> Complex:
    shape = op.b.common_shape(*(part.shape for part in op.values))
    return Complex(*(op.b.broadcast(part, shape) for part in op.values))


@register_op("Real", "T Tout")
def _real(op: Op) -> Value:
    return op.complex(0).real


@register_op("Imag", "T Tout")
def _imag(op: Op) -> Value:
    return op.complex(0).imag


@register_op("ComplexAbs", "T Tout")
def _complex_abs(op: Op) -> Value:
    return magnitude(op.b, op.complex(0))


@register_op("Angle", "T Tout")
def _complex_angle(op: Op) -> Value:
    return _angle(op.b, op.complex(0))


@register_op("Conj", "T")
def _conj(op: Op) -> Complex:
    return conjugate(op.b, op.complex(0))
