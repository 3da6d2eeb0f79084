"""Conversions from and to the 16-bit floats, which compiled code holds as `i16`."""

from __future__ import annotations

from .terms import Term

# Between the exponents of float32 and float16, in float32's bits.
_REBIAS = (127 - 15) << 23


def _single(x: Term) -> Term:
    """Rounds a double to odd, so that rounding it once more is like rounding only once."""
    if not x.is_double:
        return x
    near = x.convert("fptrunc", "float32")
    back = near.convert("fpext", "float64")
    truncated = near.bits() - (abs(back) > abs(x)).convert("zext", "uint32")
    return (truncated | back.differs(x).convert("zext", "uint32")).as_float()


def _round_off(bits: Term, count: int) -> Term:
    """Drops the low bits, rounding half to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def from_bfloat16(x: Term) -> Term:
    return (x.convert("zext", "uint32") << 16).as_float()


def to_bfloat16(x: Term) -> Term:
    x = _single(x)
    quiet = (x.bits() >> 16) | 0x40
    return x.is_nan().select(quiet, _round_off(x.bits(), 16)).convert("trunc", "uint16")


def from_float16(x: Term) -> Term:
    if x.code.module.target.has_half:
        return x.as_float().convert("fpext", "float32")
    bits = x.convert("zext", "uint32")
    size = bits & 0x7FFF
    normal = (size << 13) + (size > 0x7BFF).select(size.like(2 * _REBIAS), _REBIAS)
    denormal = size.convert("sitofp", "float32") * 2.0**-24
    return ((size < 0x400).select(denormal.bits(), normal) | ((bits ^ size) << 16)).as_float()


def to_float16(x: Term) -> Term:
    x = _single(x)
    if x.code.module.target.has_half:
        return x.convert("fptrunc", "half").bits()
    size = abs(x)
    # Next to 0.5, float32 has the spacing of float16's denormals.
    denormal = (size + 0.5).bits() - size.like(0.5).bits()
    normal = _round_off(size.at_most(2.0**16).bits() - _REBIAS, 13)
    result = x.is_nan().select(0x7E00, (size < 2.0**-14).select(denormal, normal))
    return (result | ((x.bits() >> 16) & 0x8000)).convert("trunc", "uint16")
