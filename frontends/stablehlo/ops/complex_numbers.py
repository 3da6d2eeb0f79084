"""Fourier transforms and the arithmetic around them, on real and imaginary parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ....graph.ir import Value
from ....graph.nn import complex_numbers as c
from ....graph.nn import fourier
from ....graph.nn.complex_numbers import Complex, as_complex, bilinear
from ..op import ON_COMPLEX, Handler, HloOp, Tensor, register, register_elementwise
from .products import convolution, dot_general
from .regions import lone_op


@register_elementwise("complex")
def _complex(op: HloOp) -> Complex:
    real, imag = op.values
    return Complex(real, op.b.broadcast(imag, real.shape))


register_elementwise("real")(lambda op: as_complex(op.b, op.inputs[0]).real)
register_elementwise("imag")(lambda op: as_complex(op.b, op.inputs[0]).imag)


def _formula(function: Callable[..., Tensor]) -> Handler:
    return lambda op: function(op.b, *(as_complex(op.b, x) for x in op.inputs))


def _product(real: Callable[[HloOp], Value]) -> Handler:
    def convert(op: HloOp) -> Complex:
        def times(x: Value, y: Value) -> Value:
            return real(dataclasses.replace(op, inputs=[x, y, *op.inputs[2:]]))

        return bilinear(op.b, times, *(as_complex(op.b, x) for x in op.inputs[:2]))

    return convert


def _sum(op: HloOp) -> Complex:
    if lone_op(op.regions[0]) != "add":
        op.refuse("complex numbers can only be summed")
    b, (x, start) = op.b, (as_complex(op.b, each) for each in op.inputs)
    pairs = ((x.real, start.real), (x.imag, start.imag))
    return Complex(*(b.add(b.reduce("add", p, op.attrs["dimensions"]), s) for p, s in pairs))


ON_COMPLEX.update(
    convert=lambda op: c.cast(op.b, op.inputs[0], op.dtype),
    abs=_formula(c.magnitude),
    multiply=_formula(c.multiply),
    divide=_formula(c.divide),
    exponential=_formula(c.exp),
    dot_general=_product(dot_general),
    convolution=_product(convolution),
    dynamic_conv=_product(convolution),
    reduce=_sum,
)


@register("fft", "fft_type fft_length")
def _fft(op: HloOp) -> Tensor:
    b, kind, lengths = op.b, op.attrs["fft_type"], op.attrs["fft_length"]
    z, axes = as_complex(b, op.inputs[0]), range(-len(lengths), 0)
    if kind == "IRFFT":
        return fourier.irfft(b, z, axes, lengths)
    if kind == "RFFT":
        return fourier.rfft(b, z.real, axes)
    return fourier.fft(b, z, axes, inverse=kind == "IFFT")
