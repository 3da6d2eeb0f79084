"""Discrete Fourier transforms along one axis or several."""

from __future__ import annotations

from collections.abc import Sequence

from .. import sizes
from ..builder import Builder
from ..ir import Value, types_of
from ..sizes import Dim, Size
from .complex_numbers import Complex, as_complex, conjugate
from .shapes import move_axis, pad_axis


def fft(b: Builder, z: Complex, axes: Sequence[int], *, inverse: bool = False) -> Complex:
    """The inverse divides by the length."""
    for axis in axes:
        parts = [move_axis(b, part, axis, -1) for part in (z.real, z.imag)]
        if isinstance(parts[0].shape[-1], Size):  # the compilers plan for one length
            results = b.host("linalg.fft", parts, types_of(parts), {"inverse": inverse})
        else:
            results = b.fft(*parts, inverse=inverse)
        z = Complex(*(move_axis(b, part, -1, axis) for part in results))
    return z


def fitted(b: Builder, x: Value, axes: Sequence[int], lengths: Sequence[Dim]) -> Value:
    """Each axis cut to its length, or filled up to it with zeros."""
    for axis, length in zip(axes, lengths, strict=True):
        b.require(length, ">=", 0, "a Fourier transform's length")
        kept = b.slice_axis(x, axis, 0, sizes.minimum(x.shape[axis], length))
        x = pad_axis(b, kept, axis, 0, length - kept.shape[axis])
    return x


def frames(b: Builder, x: Value, axis: int, length: Dim, step: Dim) -> Value:
    """Cuts a signal into whole frames. Its axis becomes two: the frame, and the place in it."""
    b.require(step, ">=", 1, "the step between frames")
    b.require(x.shape[axis], ">=", length, "cutting a signal into frames")
    starts = b.mul(b.iota((x.shape[axis] - length) // step + 1), step)
    return b.gather(x, b.add(b.expand_dims(starts, 1), b.iota(length)), axis, checked=False)


def rfft(b: Builder, x: Value, axes: Sequence[int]) -> Complex:
    """Of a real signal. Along the last of the axes, it keeps the lower half of the spectrum."""
    *outer, last = axes
    z = fft(b, as_complex(b, x), [last])
    return fft(b, z.map(lambda part: b.slice_axis(part, last, 0, x.shape[last] // 2 + 1)), outer)


def irfft(b: Builder, z: Complex, axes: Sequence[int], lengths: Sequence[Dim]) -> Value:
    """The real signal with these lengths, of which z is the `rfft`."""
    (*outer, last), length = axes, lengths[-1]
    z = z.map(lambda part: fitted(b, part, axes, [*lengths[:-1], length // 2 + 1]))
    z = fft(b, z, outer, inverse=True)
    # The upper half of a real signal's spectrum mirrors the lower.
    upper = z.map(lambda part: b.reverse(b.slice_axis(part, last, 1, (length - 1) // 2), last))
    upper, shape = conjugate(b, upper), list(z.shape)
    shape[last] = length
    whole = Complex(b.concat([z.real, upper.real], last), b.concat([z.imag, upper.imag], last))
    return fft(b, whole.map(lambda part: b.reshape(part, shape)), [last], inverse=True).real
