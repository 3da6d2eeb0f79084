"""A histogram of plain numbers.

The Prometheus client's own takes locks, which would cost more than a small model does. Only the
event loop's thread writes to these.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate


class Histogram:
    __slots__ = ("_bounds", "_counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self.total += value

    def __add__(self, other: Histogram) -> Histogram:
        both = Histogram(self._bounds)
        both._counts = [a + b for a, b in zip(self._counts, other._counts, strict=True)]
        both.total = self.total + other.total
        return both

    @property
    def count(self) -> int:
        return sum(self._counts)

    def buckets(self) -> list[tuple[str, float]]:
        names = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        return list(zip(names, accumulate(self._counts), strict=True))
