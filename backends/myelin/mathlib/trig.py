"""Sines, arc tangents and remainders, in float64. The float32 ones round these."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from ..writer import i64
from .terms import Term

_PI_BITS = 1200


def _arccot(n: int) -> int:
    """arccot(n) in fixed point, with 64 guard bits."""
    one = 1 << _PI_BITS + 64
    return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(300))


def _half_pi() -> Fraction:
    """By Machin's formula."""
    return Fraction(8 * _arccot(5) - 2 * _arccot(239), 1 << _PI_BITS + 64)


def _half_pi_in_parts() -> list[float]:
    """The first three have 33 bits, so their products with a count below 2^20 are exact."""
    rest, parts = _half_pi(), []
    for scale in (2**32, 2**65, 2**98):
        parts.append(Fraction(math.floor(rest * scale), scale))
        rest -= parts[-1]
    return [*map(float, parts), float(rest)]


def _wave(r: Term, quadrant: Term) -> Term:
    """sin(r + quadrant pi / 2) for |r| <= pi / 4."""
    square = r * r
    sine_series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
    sine = (r * square).mul_add(square.polynomial(sine_series), r)
    cosine = square.polynomial([(-1) ** n / math.factorial(2 * n) for n in range(9)])
    value = (quadrant & 1).equals(0).select(sine, cosine)
    return (value.bits() ^ (quadrant >> 1 << 63)).as_float()


def _sine(size: Term, shift: int, far: Callable[[Term], Term]) -> Term:
    """sin(size + shift pi / 2). `far` gives the same for sizes too large to reduce here."""
    rounder = 1.5 * 2.0**52
    shifted = size.mul_add(2 / math.pi, rounder)
    count, r = shifted - rounder, size
    for part in _half_pi_in_parts():
        r = count.mul_add(-part, r)
    is_far, near = (size > 2.0**20) & (size < math.inf), _wave(r, shifted.bits() + shift)
    return size.beside(size.code.rarely(is_far.value, lambda: far(size).value, near.value))


def sin(x: Term, far: Callable[[Term], Term]) -> Term:
    return _sine(abs(x), 0, far) * x.like(1).with_sign_of(x)


def cos(x: Term, far: Callable[[Term], Term]) -> Term:
    return _sine(abs(x), 1, far)


def far_sine(size: Term, shift: int) -> Term:
    """Payne and Hanek's reduction, for a large finite scalar.

    With size = m 2^e, only 192 bits of 2 / pi bear on the quadrant and the angle within it: those
    before them add whole turns, and those after them too little.
    """
    code = size.code
    bits = size.at_least(1).bits()
    mantissa = (bits & (1 << 52) - 1) | 1 << 52
    # Other lanes bring infinity and NaN here too. Their exponent also stays within the table.
    skipped = (_PI_BITS - 190 + 1075) - ((bits >> 52) & 0x7FF)
    table = math.floor(2**_PI_BITS / _half_pi()).to_bytes(_PI_BITS // 8 + 32, "little")
    place = code.address(code.module.constant(table), (skipped >> 3).value.name, "i8")
    window = size.beside(code.read(place, "uint256"))
    window >>= (skipped & 7).convert("zext", "uint256")
    turns = window.convert("trunc", "uint192") * mantissa.convert("zext", "uint192")

    quadrant = ((turns + (1 << 189)) >> 190).convert("trunc", "uint64")
    fraction = turns << 2
    negative = fraction > (1 << 191) - 1
    fraction = negative.select(0 - fraction, fraction)
    angle = size.like(0)
    for word in range(3):
        digits = (fraction >> 64 * word).convert("trunc", "uint64").convert("uitofp", "float64")
        angle = digits.mul_add(2.0 ** (64 * word - 192), angle)
    angle *= math.pi / 2
    return _wave(negative.select(-angle, angle), quadrant + shift)


def atan2(y: Term, x: Term) -> Term:
    across, up = abs(x), abs(y)
    steep = up > across
    small, large = steep.select(across, up), steep.select(up, across)
    slope = large.equals(0).select(0, small.equals(large).select(1, small / large))
    # Turning by pi / 4 brings the slope within tan(pi / 8) of zero.
    turned = slope > math.tan(math.pi / 8)
    slope = turned.select((slope - 1) / (slope + 1), slope)
    square = slope * slope
    series = square.polynomial([(-1) ** n / (2 * n + 1) for n in range(1, 21)])
    angle = (slope * square).mul_add(series, slope)
    angle = turned.select(angle + math.pi / 4, angle)
    angle = steep.select(math.pi / 2 - angle, angle)
    angle = (x.bits() > (1 << 63) - 1).select(math.pi - angle, angle)  # by the sign bit
    return (x.is_nan() | y.is_nan()).select(math.nan, angle.with_sign_of(y))


def _as_integers(size: Term) -> tuple[Term, Term]:
    """The mantissa and the biased exponent."""
    exponent = size.bits() >> 52
    exponent = exponent.equals(0).select(1, exponent)
    return size.bits() - ((exponent - 1) << 52), exponent


def scalar_rem(x: Term, y: Term) -> Term:
    """The exact remainder of two scalars: a long division of the mantissas, 11 bits at a time."""
    defined = (abs(x) < math.inf) & (abs(y) > 0)
    smaller = abs(x) < abs(y)
    divides = defined & (smaller ^ 1)
    modulus = divides.select(abs(y), 1)
    dividend, high = _as_integers(divides.select(abs(x), 1))
    divisor, low = _as_integers(modulus)
    code, gap = x.code, (high - low).value.name
    with code.loop(0, code.maximum(gap, 1), 11, [dividend.value], entered=True) as loop:
        step = x.beside(i64(code.minimum(code.sub(gap, loop.index), 11)))
        loop.values = [((x.beside(loop.values[0]) << step) % divisor).value]
    unit = modulus / divisor.convert("sitofp", "float64")
    rest = x.beside(loop.values[0]).convert("sitofp", "float64") * unit
    return defined.select(smaller.select(x, rest.with_sign_of(x)), math.nan)
