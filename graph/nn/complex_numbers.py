"""Complex arithmetic on pairs of real tensors, which is what the compilers take."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import dtypes
from ..builder import Builder
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Shape
from .arithmetic import both, either, square

PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex tensor as two real ones of one shape."""

    real: Value
    imag: Value

    @property
    def dtype(self) -> str:
        return "complex128" if self.real.dtype == "float64" else "complex64"

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def rank(self) -> int:
        return self.real.rank

    def map(self, change: Callable[[Value], Value]) -> Complex:
        return Complex(change(self.real), change(self.imag))


def from_value(b: Builder, value: Value) -> Value | Complex:
    """Splits a complex input or variable into its parts, on the host."""
    if value.dtype not in PART_DTYPES:
        return value
    return Complex(*b.host("boxes.parts", [value], [(PART_DTYPES[value.dtype], value.shape)] * 2))


def to_value(b: Builder, x: Value | Complex) -> Value:
    if isinstance(x, Value):
        return x
    return b.host("boxes.complex", [x.real, x.imag], [(x.dtype, x.shape)])[0]


def parts(tensors: Iterable[Value | Complex]) -> list[Value]:
    """The real tensors among and inside some, which is what a loop or a branch can carry."""
    return [p for x in tensors for p in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def with_parts(models: Iterable[Value | Complex], values: Iterable[Value]) -> list[Value | Complex]:
    """Tensors like the models, from values in the order of their `parts`."""
    rest = iter(values)
    return [
        Complex(next(rest), next(rest)) if isinstance(x, Complex) else next(rest) for x in models
    ]


def as_complex(b: Builder, x: Value | Complex) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, b.full(x.shape, 0, x.dtype))


def cast(b: Builder, x: Value | Complex, dtype: str) -> Value | Complex:
    """From or to any type. A cast to a real number drops the imaginary part."""
    real, target = x.real if isinstance(x, Complex) else x, PART_DTYPES.get(dtype, dtype)
    if real.dtype != target and not {real.dtype, target} <= dtypes.COMPILED:
        raise ShapeError(f"casting {real.dtype} to {dtype} is not supported")
    if isinstance(x, Complex) and (dtype in PART_DTYPES or dtype == "bool"):
        z = x.map(lambda part: b.cast(part, target))
        return either(b, z.real, z.imag) if dtype == "bool" else z
    return as_complex(b, b.cast(real, target)) if dtype in PART_DTYPES else b.cast(real, target)


def bilinear(
    b: Builder, product: Callable[[Value, Value], Value], x: Complex, y: Complex
) -> Complex:
    """A product of complex tensors, from the same product of real ones."""
    return Complex(
        b.sub(product(x.real, y.real), product(x.imag, y.imag)),
        b.add(product(x.real, y.imag), product(x.imag, y.real)),
    )


def conjugate(b: Builder, z: Complex) -> Complex:
    return Complex(z.real, b.unary("neg", z.imag))


def magnitude(b: Builder, z: Complex) -> Value:
    """Scaled by the larger part, so that the squares neither overflow nor vanish."""
    x, y = b.unary("abs", z.real), b.unary("abs", z.imag)
    large, small = b.maximum(x, y), b.minimum(x, y)
    ratio = b.select(b.eq(large, small), b.constant(1, x.dtype), b.div(small, large))
    return b.mul(large, b.unary("sqrt", b.add(square(b, ratio), 1)))


def angle(b: Builder, z: Complex) -> Value:
    return b.binary("atan2", z.imag, z.real)


def _polar(b: Builder, radius: Value, turn: Value) -> Complex:
    return Complex(b.mul(radius, b.unary("cos", turn)), b.mul(radius, b.unary("sin", turn)))


def _shrunk(b: Builder, z: Complex, divisor: Value) -> Complex:
    return Complex(b.div(z.real, divisor), b.div(z.imag, divisor))


def is_zero(b: Builder, z: Complex) -> Value:
    return both(b, b.eq(z.real, 0), b.eq(z.imag, 0))


def zero_where(b: Builder, condition: Value, z: Complex) -> Complex:
    return Complex(b.select(condition, 0, z.real), b.select(condition, 0, z.imag))


def multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    return bilinear(b, b.mul, x, y)


def divide(b: Builder, x: Complex, y: Complex) -> Complex:
    size = magnitude(b, y)
    return _shrunk(b, multiply(b, x, conjugate(b, _shrunk(b, y, size))), size)


def reciprocal(b: Builder, z: Complex) -> Complex:
    return divide(b, Complex(b.constant(1, z.real.dtype), b.constant(0, z.real.dtype)), z)


def exp(b: Builder, z: Complex) -> Complex:
    return _polar(b, b.unary("exp", z.real), z.imag)


def log(b: Builder, z: Complex) -> Complex:
    return Complex(b.unary("log", magnitude(b, z)), angle(b, z))


def sqrt(b: Builder, z: Complex) -> Complex:
    return _polar(b, b.unary("sqrt", magnitude(b, z)), b.mul(angle(b, z), 0.5))


def power(b: Builder, x: Complex, y: Complex) -> Complex:
    power = zero_where(b, is_zero(b, x), exp(b, multiply(b, y, log(b, x))))
    return Complex(b.select(is_zero(b, y), 1, power.real), power.imag)


def subtract(b: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(b.sub(x.real, y.real), b.sub(x.imag, y.imag))


def sign(b: Builder, z: Complex) -> Complex:
    return zero_where(b, is_zero(b, z), _shrunk(b, z, magnitude(b, z)))
