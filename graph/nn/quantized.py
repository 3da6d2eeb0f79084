"""Products in integers, whose input is rounded on each call by the range that it has then.

No range is stored, so no input is clipped, and NaN spreads as it does in floats. A range never
spans two rows of a batch, so a row's result does not depend on the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..builder import Builder
from ..ir import Value

_SMALLEST_STEP = 1e-30


class Grid(NamedTuple):
    """The integers that an input is rounded to."""

    dtype: str
    top: int  # the integer that the end of the range becomes
    span: str  # "both": from the least value to the largest; "positive": from 0; or "symmetric"


class Rounded(NamedTuple):
    """A tensor that is about `levels * step + low`."""

    levels: Value
    step: Value
    low: Value | None


def round_to_grid(b: Builder, x: Value, grid: Grid, axes: Sequence[int]) -> Rounded:
    """The elements along `axes` share one range."""
    high = b.reduce(
        "max", b.unary("abs", x) if grid.span == "symmetric" else x, axes, keepdims=True
    )
    low = b.reduce("min", x, axes, keepdims=True) if grid.span == "both" else None
    step = b.maximum(b.mul(b.sub(high, low) if low else high, 1 / grid.top), _SMALLEST_STEP)
    steps = b.mul(b.sub(x, low) if low else x, b.div(1, step))
    return Rounded(b.cast(b.unary("round", steps), grid.dtype), step, low)


def quantized_product(
    b: Builder,
    multiply: Callable[[Value, Value], Value],
    x: Rounded,
    weights: Value,
    scales: Value,
) -> Value:
    """The product of `x` and `weights * scales`, which `multiply` computes in int32."""
    weights = b.cast(weights, "int32")
    y = b.mul(b.cast(multiply(b.cast(x.levels, "int32"), weights), "float32"), x.step)
    if x.low:
        totals = b.reduce("add", weights, range(weights.rank - 1))
        y = b.add(y, b.mul(x.low, b.cast(totals, "float32")))
    return b.mul(y, scales)
