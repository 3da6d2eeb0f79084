"""Fourier transforms. A last axis of size 2 holds the real and the imaginary part."""

from __future__ import annotations

from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ....graph.nn import arithmetic, fourier, shapes
from ....graph.nn.complex_numbers import Complex, as_complex
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register


def _complex(b: Builder, x: Value) -> Complex:
    x = arithmetic.wide(b, x)
    if x.shape[-1] == 1:
        return as_complex(b, b.index(x, -1, 0))
    return Complex(*shapes.unstack(b, x, -1, 2))


def _transform(op: OnnxOp, z: Complex, axis: int, *, inverse: bool = False) -> Value:
    b, length = op.b, z.shape[axis]
    z = fourier.fft(b, z, [axis], inverse=inverse)
    imaginary = z.imag
    if op.value(0).shape[-1] == 1:  # a real signal's first and middle terms are exactly real
        is_real = b.eq(b.binary("rem", b.mul(b.iota(length), 2), length), 0)
        imaginary = b.select(shapes.along(b, is_real, axis, imaginary.rank), 0, imaginary)
    y = b.cast(b.stack([z.real, imaginary], -1), op.value(0).dtype)
    return b.slice_axis(y, axis, 0, length // 2 + 1) if op.attrs["onesided"] else y


@register("DFT", axis=-2, inverse=OneOf(0, 1), onesided=OneOf(0, 1))
def _dft(op: OnnxOp) -> Value:
    b, x, inverse = op.b, op.value(0), bool(op.attrs["inverse"])
    axis, z = axis_of(op.integer(2) if op.has(2) else op.attrs["axis"], x.rank), _complex(b, x)
    if inverse and op.attrs["onesided"]:
        length = op.dim(1) if op.has(1) else 2 * (z.shape[axis] - 1)
        return b.cast(b.expand_dims(fourier.irfft(b, z, [axis], [length]), -1), x.dtype)
    if op.has(1):
        z = z.map(lambda part: fourier.fitted(b, part, [axis], [op.dim(1)]))
    return _transform(op, z, axis, inverse=inverse)


@register("STFT", onesided=OneOf(1, 0))
def _short_time_transform(op: OnnxOp) -> Value:
    b, x, step = op.b, op.ranked(0, 2, 3), op.dim(1)
    x = x if x.rank == 3 else b.expand_dims(x, -1)  # as PyTorch writes it
    length = op.dim(3) if op.has(3) else op.ranked(2, 1).shape[0]
    frames = fourier.frames(b, x, 1, length, step)
    frames = b.mul(frames, b.expand_dims(op.value(2), 1)) if op.has(2) else frames
    return _transform(op, _complex(b, frames), 2)
