"""The elementwise primitives in jax. What StableHLO leaves undefined is spelt out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...graph import dtypes
from .dims import jax_dtype


def _is_integer(x: jax.Array) -> bool:
    return x.dtype.name in dtypes.INTEGERS


def _where(condition: jax.Array, number: Any, x: jax.Array) -> jax.Array:
    return lax.select(condition, lax.full_like(x, number), x)


def _is_zero(x: jax.Array) -> jax.Array:
    return lax.eq(x, x.dtype.type(0))


def _zero_by_zero(function: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    by_zero = _is_zero(b)
    return _where(by_zero, 0, function(a, _where(by_zero, 1, b)))


def _divide(a: jax.Array, b: jax.Array) -> jax.Array:
    if _is_integer(a):
        return _zero_by_zero(lax.div, a, b)
    # XLA multiplies by the reciprocal of a constant or repeated divisor, so that floor(41 / 41)
    # is 0. This divisor gives the same quotients, and is neither.
    return lax.div(a, lax.select(lax.ne(a, a), a, b))


def _remainder(a: jax.Array, b: jax.Array) -> jax.Array:
    return _zero_by_zero(lax.rem, a, b) if _is_integer(a) else lax.rem(a, b)


def _count(count: jax.Array) -> jax.Array:
    number = count.dtype.type
    return lax.clamp(number(0), count, number(count.dtype.itemsize * 8 - 1))


def _shift_left(x: jax.Array, count: jax.Array) -> jax.Array:
    return lax.shift_left(x, _count(count))


def _shift_right(x: jax.Array, count: jax.Array) -> jax.Array:
    shift = lax.shift_right_arithmetic if x.dtype.kind == "i" else lax.shift_right_logical
    return shift(x, _count(count))


def _sign(x: jax.Array) -> jax.Array:
    return _where(_is_zero(x), 0, lax.sign(x))  # never -0.0


def cast(x: jax.Array, dtype: str) -> jax.Array:
    target = jax_dtype(dtype)
    if x.dtype.kind != "f" or dtype not in dtypes.INTEGERS:
        return lax.convert_element_type(x, target)
    limits, number = np.iinfo(target), x.dtype.type
    high, low = lax.ge(x, number(limits.max)), lax.le(x, number(limits.min))
    result = lax.convert_element_type(_where(high | low | lax.ne(x, x), 0, x), target)
    return _where(high, target.type(limits.max), _where(low, target.type(limits.min), result))


def bitcast(x: jax.Array, dtype: str) -> jax.Array:
    # StableHLO's bool has one bit, and NumPy's is a byte.
    bits = cast(x, "uint8") if x.dtype == np.bool_ else x
    if dtype == "bool":
        return cast(bits, dtype)
    return lax.bitcast_convert_type(bits, dtypes.to_numpy(dtype))


_SAME_NAME = (
    *("floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos"),
    *("neg", "sub", "max", "min", "pow", "atan2", "eq", "ne", "lt", "le", "select"),
)

FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    **{name: getattr(lax, name) for name in _SAME_NAME},
    **{name: getattr(lax, f"bitwise_{name}") for name in ("not", "and", "or", "xor")},
    "round": partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
    "sigmoid": lax.logistic,
    "abs": jnp.abs,
    "sign": _sign,
    "add": lax.add,
    "mul": lax.mul,
    "div": _divide,
    "rem": _remainder,
    "shl": _shift_left,
    "shr": _shift_right,
}
