"""Compares arrays: floats within a tolerance, everything else exactly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..graph import dtypes
from ..graph.dtypes import Array

_CHUNK = 1 << 20
UNBOUNDED = 1e300  # JSON has no infinity


@dataclass(frozen=True)
class Difference:
    """The worst errors. A NaN or an infinity that does not match counts as `UNBOUNDED`."""

    absolute: float = 0.0
    relative: float = 0.0
    problem: str | None = None  # None where the arrays match
    wrong: int = 0  # the elements that are beyond the tolerance


class Leeway(NamedTuple):
    """What values that round to the next level may do to an output of a quantised model."""

    absolute: float  # the largest difference
    share: float  # of the elements that may be beyond the tolerance, besides one


def _matches(
    actual: Array, expected: Array, rtol: float, atol: float
) -> tuple[Array, float, float]:
    name, same = dtypes.name_of(expected.dtype), None
    if name not in dtypes.FLOATS and expected.dtype.kind != "c":
        same = np.asarray(actual == expected)
        if same.all() or name == "string":
            return same, float(not same.all()), float(not same.all())
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(actual) & np.isfinite(expected)
    error, scale = np.abs(actual[finite] - expected[finite]), np.abs(expected[finite])
    relative = error[scale > 0] / scale[scale > 0]
    close = np.isclose(actual, expected, rtol, atol, equal_nan=True) if same is None else same
    if not close[~finite].all():
        return close, UNBOUNDED, UNBOUNDED
    absolute, share = (min(float(x.max(initial=0)), UNBOUNDED) for x in (error, relative))
    return close, absolute, share


def compare(
    actual: Array, expected: Array, rtol: float, atol: float, leeway: Leeway | None = None
) -> Difference:
    """An element matches within `atol + rtol * |expected|`, or as the same NaN or infinity."""
    types = [f"{dtypes.name_of(x.dtype)}{list(x.shape)}" for x in (actual, expected)]
    if types[0] != types[1]:
        return Difference(UNBOUNDED, UNBOUNDED, f"is {types[0]}, not {types[1]}")
    absolute = relative = 0.0
    wrong, example = 0, ""
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    for start in range(0, ours.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        with np.errstate(all="ignore"):
            close, worst, worst_relative = _matches(ours[part], theirs[part], rtol, atol)
        absolute, relative = max(absolute, worst), max(relative, worst_relative)
        if not wrong and not close.all():
            first = start + int(np.argmin(close))
            place = [int(i) for i in np.unravel_index(first, actual.shape)]
            example = f"at {place} it is {ours[first]}, not {theirs[first]}"
        wrong += int(close.size - np.count_nonzero(close))
    if not wrong or (
        leeway and absolute <= leeway.absolute and wrong <= 1 + leeway.share * ours.size
    ):
        return Difference(absolute, relative)
    is_text = expected.dtype == object
    worst_text = f", by up to {absolute:.3g}" if 0 < absolute < UNBOUNDED and not is_text else ""
    problem = f"differs in {wrong} of {ours.size} elements{worst_text}: {example}"
    return Difference(absolute, relative, problem, wrong)
