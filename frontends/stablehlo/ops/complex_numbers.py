"""Fourier transforms and the arithmetic around them, on real and imaginary parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import square
from ....graph.nn.complex_numbers import PART_DTYPES, Complex, bilinear, conjugate
from ....graph.nn.shapes import move_axis
from ..op import ON_COMPLEX, Handler, HloOp, Tensor, register
from .products import convolution, dot_general
from .regions import lone_op


def _parts(b: Builder, x: Tensor) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, b.full(x.shape, 0, x.dtype))


@register("complex", elementwise=True)
def _complex(op: HloOp) -> Complex:
    real, imag = op.values
    return Complex(real, op.b.broadcast(imag, real.shape))


register("real", elementwise=True)(lambda op: _parts(op.b, op.inputs[0]).real)
register("imag", elementwise=True)(lambda op: _parts(op.b, op.inputs[0]).imag)


def _convert(op: HloOp) -> Tensor:
    b, z = op.b, _parts(op.b, op.inputs[0])
    if op.dtype == "bool":
        return b.binary("or", b.ne(z.real, 0), b.ne(z.imag, 0))
    if op.dtype not in PART_DTYPES:
        return b.cast(z.real, op.dtype)
    return Complex(*(b.cast(part, PART_DTYPES[op.dtype]) for part in (z.real, z.imag)))


def _scaled(b: Builder, z: Complex) -> tuple[Complex, Value]:
    """A number divided by its larger part, so that its square neither overflows nor vanishes."""
    size = b.maximum(b.unary("abs", z.real), b.unary("abs", z.imag))
    size = b.select(b.binary("or", b.eq(size, 0), b.eq(size, float("inf"))), 1, size)
    return Complex(b.div(z.real, size), b.div(z.imag, size)), size


def _norm(b: Builder, z: Complex) -> Value:
    return b.add(square(b, z.real), square(b, z.imag))


def _abs(b: Builder, z: Complex) -> Value:
    unit, size = _scaled(b, z)
    return b.mul(b.unary("sqrt", _norm(b, unit)), size)


def _divide(b: Builder, x: Complex, y: Complex) -> Complex:
    unit, size = _scaled(b, y)
    top, bottom = bilinear(b, b.mul, x, conjugate(b, unit)), b.mul(_norm(b, unit), size)
    return Complex(b.div(top.real, bottom), b.div(top.imag, bottom))


def _exp(b: Builder, z: Complex) -> Complex:
    return Complex(*(b.mul(b.unary("exp", z.real), b.unary(f, z.imag)) for f in ("cos", "sin")))


def _formula(function: Callable[..., Tensor]) -> Handler:
    return lambda op: function(op.b, *(_parts(op.b, x) for x in op.inputs))


def _product(real: Callable[[HloOp], Value]) -> Handler:
    def convert(op: HloOp) -> Complex:
        def times(x: Value, y: Value) -> Value:
            return real(dataclasses.replace(op, inputs=[x, y, *op.inputs[2:]]))

        return bilinear(op.b, times, *(_parts(op.b, x) for x in op.inputs[:2]))

    return convert


def _sum(op: HloOp) -> Complex:
    if lone_op(op.regions[0]) != "add":
        op.refuse("complex numbers can only be summed")
    b, (x, start) = op.b, (_parts(op.b, each) for each in op.inputs)
    pairs = ((x.real, start.real), (x.imag, start.imag))
    return Complex(*(b.add(b.reduce("add", p, op.attrs["dimensions"]), s) for p, s in pairs))


ON_COMPLEX.update(
    convert=_convert,
    abs=_formula(_abs),
    multiply=_formula(lambda b, x, y: bilinear(b, b.mul, x, y)),
    divide=_formula(_divide),
    exponential=_formula(_exp),
    dot_general=_product(dot_general),
    convolution=_product(convolution),
    dynamic_conv=_product(convolution),
    reduce=_sum,
)


def _transform(b: Builder, z: Complex, axis: int, inverse: bool) -> Complex:
    parts = b.fft(*(move_axis(b, part, axis, -1) for part in (z.real, z.imag)), inverse=inverse)
    return Complex(*(move_axis(b, part, -1, axis) for part in parts))


@register("fft", "fft_type fft_length")
def _fft(op: HloOp) -> Tensor:
    b, z, kind = op.b, _parts(op.b, op.inputs[0]), op.attrs["fft_type"]
    *outer, length = op.attrs["fft_length"]
    inverse = kind.startswith("I")
    if kind != "IRFFT":
        z = _transform(b, z, -1, inverse)
    if kind == "RFFT":
        z = Complex(*(b.slice_axis(part, -1, 0, length // 2 + 1) for part in (z.real, z.imag)))
    for axis in range(-1 - len(outer), -1):
        z = _transform(b, z, axis, inverse)
    if kind != "IRFFT":
        return z
    # The upper half of a real signal's spectrum mirrors the lower.
    count = (length - 1) // 2
    upper = Complex(*(b.reverse(b.slice_axis(part, -1, 1, count), -1) for part in (z.real, z.imag)))
    upper = conjugate(b, upper)
    whole = Complex(b.concat([z.real, upper.real], -1), b.concat([z.imag, upper.imag], -1))
    return _transform(b, whole, -1, inverse=True).real
