"""Exponentials and logarithms, and the functions made from them.

Series are Taylor's, cut where the next term is below the rounding error. The tables of numbers
are minimax or Chebyshev fits, each for the interval and with the relative error stated beside it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from .terms import Pair, Term, exact_product, exact_sum, pair_product, pair_sum

_LN2 = sum(Fraction(2, (2 * n + 1) * 3 ** (2 * n + 1)) for n in range(40))
# A power of two that brings every denormal among the normal numbers.
_LIFT = 60


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    underflow: float  # exp of this rounds to zero
    overflow: float  # and of this to infinity
    exp_series: Sequence[float]  # (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
    log_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, and leaves that in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is so short that its product with an exponent is exact."""
        scale = 2 ** (self.fraction_bits - 11)
        high = Fraction(round(_LN2 * scale), scale)
        return float(high), float(_LN2 - high)


# The fit is good to 1.4e-8.
_SINGLE = _Format(
    23, 127, -105, 89, (0.49999997, 0.16666543, 0.0416672, 0.008366596, 0.0013882507), 4
)
_DOUBLE = _Format(52, 1023, -746, 710, [1 / math.factorial(n) for n in range(2, 15)], 10)


def _format(x: Term) -> _Format:
    return _DOUBLE if x.is_double else _SINGLE


def _reduce(x: Term, offset: int) -> tuple[Term, Term, Term]:
    """Writes x as k ln(2) + r. Gives an integer whose low bits are k + offset, k, and r.

    The caller still has to take the second part of k ln(2) from r.
    """
    form = _format(x)
    shifted = x.mul_add(1 / math.log(2), form.rounder + offset)
    k = shifted - (form.rounder + offset)
    return shifted.bits(), k, k.mul_add(-form.ln2[0], x)


def _power_of_two(biased: Term, form: _Format) -> Term:
    return (biased << form.fraction_bits).as_float()


def _exp_near_zero(k: Term, rest: Term) -> Term:
    form = _format(k)
    return k.mul_add(-form.ln2[1], rest).polynomial([1, 1, *form.exp_series])


def exp(x: Term, low: Term | None = None) -> Term:
    """exp(x). With `low`, exp(x + low), rounded well enough that exact results come out exact."""
    form = _format(x)
    # Masks put huge negative numbers here, and an underflow is slow on many processors.
    vanishes = x < form.underflow
    biased, k, rest = _reduce(vanishes.select(0, x.at_most(form.overflow)), 2 * form.bias)
    if low is None:
        near = _exp_near_zero(k, rest)
    else:
        r, r_low = exact_sum(rest, k.mul_add(-form.ln2[1], low))
        near, near_low = exact_sum(r.like(1), r)
        near += (r * r).mul_add(r.polynomial(form.exp_series), r_low.mul_add(near, near_low))
    # 2^k in two factors, since at either end it is no normal number.
    half = biased >> 1
    return vanishes.select(0, near * _power_of_two(half, form) * _power_of_two(biased - half, form))


def exp_of_negative(x: Term) -> Term:
    """A shorter exp for float32 that is not above zero. It gives zero in place of a denormal."""
    biased, k, rest = _reduce(x.at_least(-88), _SINGLE.bias)
    return _exp_near_zero(k, rest) * _power_of_two(biased, _SINGLE)


def expm1(x: Term) -> Term:
    form = _format(x)
    biased, k, rest = _reduce(x.at_most(form.overflow).at_least(-40), form.bias - 1)
    r = k.mul_add(-form.ln2[1], rest)
    near = (r * r).mul_add(r.polynomial(form.exp_series), r)
    half = _power_of_two(biased, form)
    return k.equals(0).select(near, half.mul_add(near, half - 0.5) * 2).with_sign_of(x)


def sigmoid(x: Term) -> Term:
    # With e = exp(-|x|) it is e / (1 + e) or 1 / (1 + e). Scaling both parts keeps e normal.
    form, lift = _format(x), _LIFT
    biased, k, rest = _reduce((-abs(x)).at_least(form.underflow), form.bias + lift)
    scaled = _exp_near_zero(k, rest) * _power_of_two(biased, form)
    return (x < 0).select(scaled, 2.0**lift) / (scaled + 2.0**lift)


def _saturating(x: Term, limit: float, above: Sequence[float], below: Sequence[float]) -> Term:
    """x P(x^2) / Q(x^2). Each fit has passed 1 at `limit`, so the ends are exact."""
    x = x.at_most(limit).at_least(-limit)
    square = x * x
    return (x * square.polynomial(above) / square.polynomial(below)).at_most(1).at_least(-1)


def tanh(x: Term) -> Term:
    if x.is_double:
        grown = expm1(abs(x).at_most(20) * 2)
        return (grown / (grown + 2)).with_sign_of(x)
    # On [0, 9], to 2.2e-8.
    above = (1.0, 0.1338398, 0.0034989966, 2.0661271e-05, 1.3419833e-08)
    below = (1.0, 0.467173, 0.025890209, 0.00032910393, 7.8047344e-07)
    return _saturating(x, 10, above, below)


# exp(x^2) erfc(x) (x + 2) in x / (x + 2), for x in [0, 10.1], to 4.8e-8.
_ERFC_SINGLE = (
    *(2.0, -2.5135055, 0.97253233, 0.42918918, -0.23577538),
    *(-0.051019967, -0.2921034, 0.37186894, -0.117011175),
)
# exp(x^2) erfc(x) (x + 4) in (x - 4) / (x + 4), for x in [0, 27.3], to 5e-17.
_ERFC_DOUBLE = (
    *(1.095995661000491, -0.976548729080882, 0.7732087022652445, -0.5408538313132373),
    *(0.33085158787760494, -0.17401093724002412, 0.07638151491798655, -0.026370053335792152),
    *(0.006112055561520028, -0.0002809589361614694, -0.0004550520984414161),
    *(0.0001768133731608198, -3.637365139750899e-06, -1.8863385851451652e-05),
    *(4.699378095850966e-06, 1.4309369258020254e-06, -8.525842337339482e-07),
    *(-8.629365949188262e-08, 1.2783129390278686e-07, 1.0239305427585203e-08),
    *(-1.511416736792333e-08, -3.29352948186403e-09),
)


def erfc(x: Term) -> Term:
    size = abs(x).at_most(27.4 if x.is_double else 10.3)
    if x.is_double:
        factor = ((size - 4) / (size + 4)).polynomial(_ERFC_DOUBLE) / (size + 4)
    else:
        inverse = size.like(1) / (size + 2)
        factor = (size * inverse).polynomial(_ERFC_SINGLE) * inverse
    # The exponential would magnify the square's rounding error a hundred times.
    square, error = exact_product(size, size)
    factor = (-error).mul_add(factor, factor)
    if x.is_double:
        tail = exp(-square) * factor
    else:
        # The size is bounded, so one power of two will do if it is lifted to stay normal.
        biased, k, rest = _reduce(-square, _SINGLE.bias + _LIFT)
        tail = _exp_near_zero(k, rest) * _power_of_two(biased, _SINGLE) * (factor * 2.0**-_LIFT)
    return (x < 0).select(2 - tail, tail)


def erf(x: Term) -> Term:
    if x.is_double:
        scale = 2 / math.sqrt(math.pi)
        series = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
        near = x * (x * x).polynomial(series)
        return (abs(x) < 1).select(near, (1 - erfc(abs(x))).with_sign_of(x))
    # On [0, 3.92], to 2e-8.
    above = (1.1283792, 0.18987964, 0.052679326, 0.003742844, 0.00028433933, 2.0538846e-06)
    below = (1.0, 0.5016094, 0.11389143, 0.014924017, 0.001156933, 3.810229e-05)
    return _saturating(x, 4.2, above, below)


def _decompose(x: Term) -> tuple[Term, Term]:
    """Writes a positive x as 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    form = _format(x)
    bits, lift = form.fraction_bits, 60
    denormal = x < 2.0 ** (1 - form.bias)
    normal = denormal.select(x * 2.0**lift, x).bits()
    lowest = x.like(math.sqrt(0.5)).bits()
    moved = normal + (x.like(1).bits() - lowest)
    biased = ((moved >> bits) | x.like(2.0**bits).bits()).as_float() - 2.0**bits
    k = biased - denormal.select(x.like(form.bias + lift), form.bias)
    return k, ((moved & (1 << bits) - 1) + lowest).as_float() - 1


def _atanh_series(first: int, count: int) -> list[float]:
    """log(1 + f) is the sum of 2 s^(2n + 1) / (2n + 1), where s = f / (2 + f)."""
    return [2 / (2 * n + 1) for n in range(first, first + count)]


def log(x: Term) -> Term:
    form = _format(x)
    k, f = _decompose(x)
    s = f / (f + 2)
    square, half = s * s, f * f * 0.5
    rest = square.mul_add(square.polynomial(_atanh_series(1, form.log_terms)), half)
    result = k.mul_add(form.ln2[0], f - (half - s.mul_add(rest, k * form.ln2[1])))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Term) -> Term:
    total = x + 1
    lost = ((total > 0) & (total < math.inf)).select((x - (total - 1)) / total, 0)
    return total.equals(1).select(x, log(total) + lost)


def _log_as_pair(x: Term) -> Pair:
    k, f = _decompose(x)
    divisor, divisor_low = exact_sum(f, f.like(2))
    high = f / divisor
    back, back_low = exact_product(high, divisor)
    s = high, ((f - back) - back_low - high * divisor_low) / divisor
    square = pair_product(s, s)
    two_thirds = f.like(2 / 3), f.like(float(Fraction(2, 3) - Fraction(2 / 3)))
    rest = pair_product(square, (square[0].polynomial(_atanh_series(2, 11)), f.like(0)))
    series = pair_sum((f.like(2), f.like(0)), pair_product(square, pair_sum(two_thirds, rest)))
    whole = k * _DOUBLE.ln2[0], k * _DOUBLE.ln2[1]
    return exact_sum(*pair_sum(whole, pair_product(s, series)))


def power(x: Term, y: Term) -> Term:
    size = abs(x)
    # Beyond this, every base but 1 has overflowed or vanished.
    exponent = y.at_most(2.0**70).at_least(-(2.0**70))
    if x.is_double:
        high, low = pair_product(_log_as_pair(size), (exponent, y.like(0)))
        result = exp(high, (abs(high) < 1000).select(low, 0))
    else:
        product = log(size.convert("fpext", "float64")) * exponent.convert("fpext", "float64")
        result = exp(product).convert("fptrunc", "float32")
    extreme = (size.equals(0) ^ (y < 0)).select(x.like(0), math.inf)
    result = (size.equals(0) | size.equals(math.inf)).select(extreme, result)

    whole = y.intrinsic("floor")
    odd = whole.equals(y) & (y * 0.5).intrinsic("floor").differs(y * 0.5) & y.differs(0)
    result = odd.select(result.with_sign_of(x), result)
    undefined = ((x < 0) & (x > -math.inf) & whole.differs(y)) | x.is_nan() | y.is_nan()
    return (y.equals(0) | x.equals(1)).select(1, undefined.select(math.nan, result))
