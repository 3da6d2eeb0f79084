"""Elementwise arithmetic that is no primitive: logic, rounding, division, powers and bits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .. import dtypes, sizes
from ..builder import Builder, Operand
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim

_Formula = TypeVar("_Formula", bound=Callable[..., Value])
# Larger constant powers of floats round differently as repeated products.
_MAX_UNROLLED_POWER = 4


def wide(b: Builder, x: Value) -> Value:
    """A 16-bit float as a float32, and any other value as it is."""
    return b.cast(x, "float32") if x.dtype in dtypes.HALVES else x


def widened(formula: _Formula) -> _Formula:
    """Computes `formula(b, x, ...)` of 16-bit floats in float32, so that it rounds only once."""

    @functools.wraps(formula)
    def compute(b: Builder, x: Value, *rest: Any, **settings: Any) -> Value:
        x32, *others = (wide(b, each) if isinstance(each, Value) else each for each in (x, *rest))
        y = formula(b, x32, *others, **settings)
        return y if x32 is x else b.cast(y, x.dtype)

    return cast(_Formula, compute)


def both(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(functools.partial(b.binary, "and"), conditions)


def either(b: Builder, *conditions: Value) -> Value:
    return functools.reduce(functools.partial(b.binary, "or"), conditions)


def is_nan(b: Builder, x: Value) -> Value:
    return b.ne(x, x)


def is_inf(b: Builder, x: Value) -> Value:
    return b.eq(b.unary("abs", x), math.inf)


def is_finite(b: Builder, x: Value) -> Value:
    return b.lt(b.unary("abs", x), math.inf)


def clamp(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    """If the bounds cross, the result is `high`."""
    return b.minimum(b.maximum(x, low), high)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@widened
def rsqrt(b: Builder, x: Value) -> Value:
    return b.div(1, b.unary("sqrt", x))


def lerp(b: Builder, low: Value, high: Value, fraction: Value) -> Value:
    return b.add(low, b.mul(b.sub(high, low), fraction))


def polynomial(b: Builder, x: Value, *coefficients: float) -> Value:
    """Horner's rule. The highest power comes first."""
    total = b.add(b.mul(x, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        total = b.add(b.mul(total, x), coefficient)
    return total


def signed_like(b: Builder, magnitude: Value, x: Value) -> Value:
    """A magnitude with the sign of x. Where x is zero, the result is that zero."""
    return b.select(b.eq(x, 0), x, b.mul(magnitude, b.unary("sign", x)))


def round_half_away(b: Builder, x: Value) -> Value:
    size = b.unary("abs", x)
    whole = b.unary("floor", size)
    return signed_like(b, b.select(b.le(0.5, b.sub(size, whole)), b.add(whole, 1), whole), x)


def round_half_up(b: Builder, x: Value) -> Value:
    return b.unary("floor", b.add(x, 0.5))


def fake_quantize(
    b: Builder, x: Value, low: Value, high: Value, bits: int = 8, narrow_range: bool = False
) -> Value:
    """Rounds floats to a grid of 2 ** bits levels in a range. A range from 0 to 0 gives zeros."""
    if not 2 <= bits <= 16:
        raise ShapeError(f"num_bits must be from 2 to 16, not {bits}")
    first, last = int(narrow_range), 2**bits - 1
    # The range is nudged so that zero lies on the grid.
    step = b.div(b.sub(high, low), last - first)
    inverse = b.div(last - first, b.sub(high, low))
    zero = round_half_up(b, clamp(b, b.sub(first, b.div(low, step)), first, last))
    start, end = b.mul(b.sub(first, zero), step), b.mul(b.sub(last, zero), step)
    offset = round_half_up(b, b.mul(b.unary("neg", start), inverse))
    levels = b.sub(b.mul(b.sub(clamp(b, x, start, end), start), inverse), offset)
    return b.select(both(b, b.eq(low, 0), b.eq(high, 0)), 0, b.mul(round_half_up(b, levels), step))


def _divisor(b: Builder, y: Value) -> Value:
    if y.dtype in dtypes.INTEGERS:
        b.check(b.ne(y, 0), "an integer is divided by zero")
    return y


def divide(b: Builder, x: Operand, y: Value) -> Value:
    """Integers truncate. Here and below, an integer divisor of zero fails the call."""
    return b.div(x, _divisor(b, y))


def truncate_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of x, as in C."""
    return b.binary("rem", x, _divisor(b, y))


def divide_or_zero(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.eq(y, 0), 0, b.div(x, y))


def _of_sizes(b: Builder, function: Callable[[Dim, Dim], Dim], x: Value, y: Value) -> Value | None:
    """Keeps arithmetic on symbolic sizes symbolic, whatever their signs."""
    left, right = b.known_sizes(x), b.known_sizes(y)
    if left is None or right is None:
        return None
    left, right = np.broadcast_arrays(left, right)
    operands = [*left.flat, *right.flat]
    if None in operands or sizes.is_static(operands) or b.may_have_wrapped(x, y):
        return None
    results = np.array(list(map(function, left.flat, right.flat)), object)
    return b.from_sizes(results.reshape(left.shape), x.dtype)


def _rounded_up(b: Builder, remainder: Value, y: Value) -> Value:
    """Where truncating a quotient went up, so that flooring differs from it."""
    return both(b, b.ne(remainder, 0), b.ne(b.lt(remainder, 0), b.lt(y, 0)))


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = divide(b, x, y)
    if x.dtype in dtypes.FLOATS:
        return b.unary("floor", quotient)
    correction = b.cast(_rounded_up(b, b.binary("rem", x, y), y), x.dtype)
    return _of_sizes(b, sizes.floordiv, x, y) or b.sub(quotient, correction)


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of y, as in Python."""
    remainder = truncate_mod(b, x, y)
    floored = b.select(_rounded_up(b, remainder, y), b.add(remainder, y), remainder)
    return _of_sizes(b, lambda n, m: n - sizes.floordiv(n, m) * m, x, y) or floored


@widened
def power(b: Builder, x: Value, y: Value) -> Value:
    """Of floats or of integers. A negative power of an integer fails the call."""
    known = b.constant_value(y) if y.rank == 0 else None
    if known is not None and known.item() in range(1, _MAX_UNROLLED_POWER + 1):
        return functools.reduce(b.mul, [x] * int(known))
    if x.dtype in dtypes.FLOATS:
        return b.binary("pow", x, y)
    b.check(b.le(0, y), "an integer is raised to a negative power")
    result = b.full(b.common_shape(x.shape, y.shape), 1, x.dtype)
    known = b.constant_value(y)
    for _ in range(bits(y.dtype) if known is None else int(known.max(initial=0)).bit_length()):
        result = b.select(b.ne(b.binary("and", y, 1), 0), b.mul(result, x), result)
        x, y = square(b, x), b.binary("shr", y, 1)
    return result


def bits(dtype: str) -> int:
    return 8 * dtypes.to_numpy(dtype).itemsize


def population_count(b: Builder, x: Value) -> Value:
    """The number of set bits, as a uint8."""
    shifted = b.binary("shr", b.expand_dims(x, -1), b.iota(bits(x.dtype), x.dtype))
    return b.reduce("add", b.cast(b.binary("and", shifted, 1), "uint8"), [-1])


def bitcast(b: Builder, x: Value, dtype: str) -> Value:
    """The parts of a wider element lie along the last axis, least significant first."""
    if not {x.dtype, dtype} <= dtypes.FLOATS | dtypes.INTEGERS:
        raise ShapeError(f"reinterpreting {x.dtype} as {dtype} is not supported")
    have, want = bits(x.dtype), bits(dtype)
    if have == want:
        return b.bitcast(x, dtype)
    shifts = b.constant(np.arange(0, max(have, want), min(have, want)), f"uint{max(have, want)}")
    x = b.bitcast(x, f"uint{have}")
    if have > want:
        parts = b.binary("shr", b.expand_dims(x, -1), shifts)
        return b.bitcast(b.cast(parts, f"uint{want}"), dtype)
    x = b.cast(b.coerce(x, (*x.shape[:-1], want // have), "a bitcast"), f"uint{want}")
    return b.bitcast(b.reduce("add", b.binary("shl", x, shifts), [-1]), dtype)
