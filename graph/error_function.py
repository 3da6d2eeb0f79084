"""erf and erfc for arrays, which NumPy lacks.

Calling `math` on each element would take most of the time that the reference needs for a
transformer. So float32 takes three terms of the Taylor series at the nearest point of a table,
which leaves a relative error below 1e-9.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .dtypes import Array

_POINTS_PER_UNIT = 1024
_REACH = 11  # beyond it, both functions are constant in float32
_CHUNK = 1 << 14  # so that the steps stay in the cache


@cache
def _table(function: Callable[[float], float]) -> tuple[Array, Array]:
    """The function and its slope."""
    points = np.arange(-_REACH * _POINTS_PER_UNIT, _REACH * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slopes = np.exp(-points * points) * (2 / math.sqrt(math.pi))
    return np.array([*map(function, points)]), slopes if function is math.erf else -slopes


def _evaluate(function: Callable[[float], float], x: Array) -> Any:
    if x.dtype != np.float32 or x.size < _CHUNK:
        return np.frompyfunc(function, 1, 1)(x.astype(np.float64))
    (values, slopes), flat, result = _table(function), x.reshape(-1), np.empty(x.size, np.float32)
    for start in range(0, x.size, _CHUNK):
        part = np.clip(flat[start : start + _CHUNK], -_REACH, _REACH).astype(np.float64)
        steps = np.rint(part * _POINTS_PER_UNIT)
        near = steps / _POINTS_PER_UNIT
        gap, places = part - near, steps.astype(np.intp) + _REACH * _POINTS_PER_UNIT
        series = gap * (1 - gap * (near - gap * (2 * near * near - 1) / 3))
        value, slope = (table.take(places, mode="clip") for table in (values, slopes))
        result[start : start + _CHUNK] = value + slope * series
    return result.reshape(x.shape)


def erf(x: Array) -> Any:
    return np.copysign(np.asarray(_evaluate(math.erf, x), x.dtype), x)  # -0 stays so


def erfc(x: Array) -> Any:
    return _evaluate(math.erfc, x)
