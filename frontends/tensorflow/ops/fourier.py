"""Discrete Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value, types_of
from ....graph.sizes import Dim, Size
from ..items import Complex
from ..op import Op
from ..registry import register_op
from .formulas import conjugate, move_axis, pad_axis


def _axes(op: Op, rank: int) -> range:
    count = int(op.type[-2]) if op.type.endswith("D") else 1
    if rank < count:
        op.refuse(f"the input must have at least {count} axes, not {rank}")
    return range(-count, 0)


def _transform(b: Builder, z: Complex, axis: int, *, inverse: bool) -> Complex:
    parts = [move_axis(b, part, axis, -1) for part in (z.real, z.imag)]
    if isinstance(parts[0].shape[-1], Size):
        # The compilers plan a transform for one length.
        types = types_of(parts)
        results = b.host("linalg.fft", parts, types, {"inverse": inverse})
    else:
        results = b.fft(*parts, inverse=inverse)
    return Complex(*(move_axis(b, part, -1, axis) for part in results))


def _fitted(b: Builder, x: Value, axis: int, length: Dim) -> Value:
    """Cut to a length, or filled up to it with zeros."""
    b.require(length, ">=", 0, "a Fourier transform's length")
    kept = b.slice_axis(x, axis, 0, sizes.minimum(x.shape[axis], length))
    return pad_axis(b, kept, axis, 0, length - kept.shape[axis])


def _lengths(op: Op, axes: range) -> list[Dim]:
    lengths = op.dims(1)
    if len(lengths) != len(axes):
        op.refuse(f"fft_length must have {len(axes)} entries, not {len(lengths)}")
    return lengths


@register_op("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", "Tcomplex")
def _complex(op: Op) -> Complex:
    z = op.complex(0)
    for axis in _axes(op, z.rank):
        z = _transform(op.b, z, axis, inverse=op.type.startswith("I"))
    return z


@register_op("RFFT RFFT2D RFFT3D", "Treal Tcomplex")
def _from_real(op: Op) -> Complex:
    b, x = op.b, op.value(0)
    axes = _axes(op, x.rank)
    for axis, length in zip(axes, _lengths(op, axes), strict=True):
        x = _fitted(b, x, axis, length)
    z = _transform(b, Complex(x, b.full(x.shape, 0, x.dtype)), -1, inverse=False)
    z = Complex(*(b.slice_axis(part, -1, 0, x.shape[-1] // 2 + 1) for part in (z.real, z.imag)))
    for axis in axes[:-1]:
        z = _transform(b, z, axis, inverse=False)
    return z


@register_op("IRFFT IRFFT2D IRFFT3D", "Treal Tcomplex")
def _to_real(op: Op) -> Value:
    b, z = op.b, op.complex(0)
    axes = _axes(op, z.rank)
    *outer, length = _lengths(op, axes)
    for axis, size in zip(axes, [*outer, length // 2 + 1], strict=True):
        z = Complex(_fitted(b, z.real, axis, size), _fitted(b, z.imag, axis, size))
    for axis in axes[:-1]:
        z = _transform(b, z, axis, inverse=True)
    # The upper half of a real signal's spectrum mirrors the lower.
    count = (length - 1) // 2
    upper = Complex(*(b.reverse(b.slice_axis(part, -1, 1, count), -1) for part in (z.real, z.imag)))
    upper = conjugate(b, upper)
    shape = [*z.shape[:-1], length]
    real, imag = b.concat([z.real, upper.real], -1), b.concat([z.imag, upper.imag], -1)
    whole = Complex(b.reshape(real, shape), b.reshape(imag, shape))
    return _transform(b, whole, -1, inverse=True).real
