"""Follows sizes through floats, as in `int(height * 0.5)`, so that they need no work on the host.

A float is followed only while no step has rounded it, so the size is the one that the model's own
arithmetic gives.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph import dtypes, kernels, sizes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Value
from ...graph.sizes import Dim, Size

_MAX_ELEMENTS = 16
_MAX_STEPS = 200
_MAX_DENOMINATOR = 1 << 12
_LARGE_SIZE = 1 << 20
_MOVES = ("reshape", "broadcast", "concat", "slice")


class _NotASize(Exception):
    pass


@dataclass(frozen=True)
class _Ratio:
    above: Dim
    below: int = 1

    def _exact(self) -> _Ratio:
        """A quotient by other than a power of 2 is rounded, though never past a whole number."""
        if self.below & (self.below - 1):
            raise _NotASize
        return self

    def __add__(self, other: _Ratio) -> _Ratio:
        below = max(self._exact().below, other._exact().below)
        return _Ratio(sum(x.above * (below // x.below) for x in (self, other)), below)

    def __neg__(self) -> _Ratio:
        return _Ratio(-self.above, self.below)

    def __mul__(self, other: _Ratio) -> _Ratio:
        return _Ratio(self._exact().above * other._exact().above, self.below * other.below)

    def __truediv__(self, other: _Ratio) -> _Ratio:
        if isinstance(other.above, Size) or other.above <= 0:
            raise _NotASize
        return _Ratio(self._exact().above * other._exact().below, self.below * other.above)

    def floor(self) -> _Ratio:
        return _Ratio(self.above // self.below)


_ARITHMETIC: dict[str, Callable[..., _Ratio]] = {
    "add": operator.add,
    "sub": lambda x, y: x + -y,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "floor": _Ratio.floor,
    "ceil": lambda x: -(-x).floor(),
    "cast": lambda x: x,
}


def truncated(b: Builder, above: Dim, below: Dim) -> Dim:
    """A quotient by a positive size, rounded towards zero.

    A size that grows with the inputs is guessed not to be negative. The quotient is then written
    as a convolution's size is, and does not double in length with each division.
    """
    if below == 1 or sizes.is_nonnegative(above):
        return above // below
    if sizes.evaluate(above, dict.fromkeys(sizes.symbols([above]), _LARGE_SIZE)) > 0:
        b.guess(above, ">=", 0, "dividing a size")
        if not b.choices.general:
            return above // below
    return sizes.maximum(above, 0) // below - sizes.maximum(-above, 0) // below


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _of_number(number: float) -> _Ratio:
    if not np.isfinite(number) or float(number).as_integer_ratio()[1] > _MAX_DENOMINATOR:
        raise _NotASize
    return _Ratio(*float(number).as_integer_ratio())


def float_sizes(b: Builder, x: Value, *, whole: bool = False) -> Array | None:
    """A small float tensor's elements as sizes, truncated, or only if they are `whole`."""
    in_float32: list[_Ratio] = []

    def follow(value: Value, steps: list[Value]) -> Array:
        steps.append(value)
        node, is_small = b.producer(value), sizes.is_static(value.shape)
        if not is_small or value.fixed_size > _MAX_ELEMENTS or len(steps) > _MAX_STEPS:
            raise _NotASize
        if value.dtype in dtypes.INTEGERS:
            known = b.known_sizes(value)
            if known is None or None in list(known.flat):
                raise _NotASize
            return _each(_Ratio, known)
        if node is None or value.dtype not in ("float32", "float64"):
            raise _NotASize
        if (constant := b.evaluate(value)) is not None:
            return _each(_of_number, constant)
        if node.op not in (*_ARITHMETIC, *_MOVES) or not sizes.is_static(node.dims()):
            raise _NotASize
        operands = [follow(each, steps) for each in node.inputs]
        if node.op in _MOVES:
            return kernels.compute(node, operands, {}, cast=False)[0]
        result = _each(_ARITHMETIC[node.op], *operands)
        in_float32.extend(result.flat if value.dtype == "float32" else ())
        return result

    try:
        ratios = follow(x, [])
    except _NotASize:
        return None
    if whole and any(each.below != 1 for each in ratios.flat):
        return None
    for ratio in in_float32:
        # Only the odd part of a number takes up a float's 24 bits.
        common = np.gcd.reduce([factor for _, factor in sizes.terms(ratio.above)]).item()
        digits = ratio.above // (common & -common or 1)
        if isinstance(digits, int) and abs(digits) > 1 << 24:
            return None
        for side in (digits, -digits):
            b.require(1 << 24, ">=", side, "arithmetic on sizes in float32")
    return _each(lambda each: truncated(b, each.above, each.below), ratios)


def to_integer(b: Builder, x: Value, dtype: str) -> Value:
    """A cast that keeps what is known of sizes."""
    is_float = x.dtype in dtypes.FLOATS and dtype in ("int32", "int64")
    dims = float_sizes(b, x) if is_float else None
    if dims is None or sizes.is_static(dims.flat):
        return b.cast(x, dtype)
    return b.from_sizes(dims, dtype)
