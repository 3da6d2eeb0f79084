"""Measures how far a quantised model's results are from those of float32."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ..options import QuantizeOptions
from .data import Results

_NO_CLASSES = re.compile("hidden|embed|pool|feature|present|state|vector", re.IGNORECASE)


class Share(NamedTuple):
    """One sum over the rows divided by another, and the standard error of that."""

    value: float
    error: float

    @classmethod
    def of(cls, pairs: Sequence[tuple[float, float]]) -> Share:
        parts, wholes = np.array(pairs, np.float64).reshape(-1, 2).T
        if not parts.any() or not wholes.any() or not np.isfinite(parts).all():
            return cls(math.inf if parts.any() else 0.0, 0.0)
        value = parts.sum() / wholes.sum()
        return cls(float(value), float(np.linalg.norm(parts - value * wholes) / wholes.sum()))


def _squared_error(actual: Sequence[Array], expected: Sequence[Array]) -> Share:
    """What is not finite in float32 must be the same, and otherwise does not count."""

    def finite(x: Array) -> tuple[Array, Array]:
        x = x.astype(np.float64).reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return np.where(np.isfinite(x), x, 0), np.isfinite(x)

    totals = sum(np.stack([part.sum(0) for part in finite(row)]) for row in expected)
    mean, pairs = np.divide(totals[0], np.maximum(totals[1], 1)), []  # type: ignore[index]
    for ours, theirs in zip(actual, expected, strict=True):
        (x, _), (y, counts) = finite(ours), finite(theirs)
        odd = ~(np.isfinite(ours) & np.isfinite(theirs)) if ours.shape == theirs.shape else None
        if odd is None or not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
            return Share(math.inf, 0.0)
        pairs.append((np.square(x - y).sum(), np.square((y - mean) * counts).sum()))
    return Share.of(pairs)


def _differing(ours: Array, theirs: Array) -> tuple[float, float]:
    """Of sequences whose lengths differ, the longer one's end counts as different."""
    both = tuple(slice(min(sizes)) for sizes in zip(ours.shape, theirs.shape, strict=True))
    size = max(ours.size, theirs.size)
    return size - int(np.count_nonzero(ours[both] == theirs[both])), size


class Loss:
    """Each attribute is by output."""

    def __init__(self, actual: Results, expected: Results) -> None:
        self._squared: dict[str, Share] = {}
        self._differing: dict[str, Share] = {}
        self.top_classes: dict[str, float] = {}
        for name, theirs in expected.items():
            pairs = list(zip(actual[name], theirs, strict=True))
            if dtypes.name_of(theirs[0].dtype) not in dtypes.FLOATS:
                self._differing[name] = Share.of([_differing(*pair) for pair in pairs])
                continue
            self._squared[name] = _squared_error(actual[name], theirs)
            if theirs[0].shape[-1] > 1 and not _NO_CLASSES.search(name):
                tops = [_differing(*(np.array(x.argmax(-1)) for x in pair)) for pair in pairs]
                self.top_classes[name] = 1 - Share.of(tops).value
        self.errors = {name: math.sqrt(each.value) for name, each in self._squared.items()}
        self.agreements = {name: 1 - each.value for name, each in self._differing.items()}

    def spent(self, budget: QuantizeOptions, doubt: float = 0) -> float:
        """The share of the budget that the worst output takes, `doubt` standard errors worse."""
        limits = [(budget.max_error, self._squared, 0.5)]
        limits += [(1 - budget.min_agreement + 1e-12, self._differing, 1)]
        return max(
            math.pow(each.value + doubt * each.error, power) / limit
            for limit, shares, power in limits
            for each in (Share(0, 0), *shares.values())
        )
