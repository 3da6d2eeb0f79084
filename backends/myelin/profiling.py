"""Times the fused steps of a cell that was compiled with `profile`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import Array
from ..interface import Executable, Instance, Sizes
from .loader import NativeExecutable

_FEWEST_CALLS = 5


class Profile(NamedTuple):
    seconds: float  # of one call
    steps: list[tuple[str, str, float]]  # each one's layers, description and share of the time


def _fill(instance: Instance, inputs: Sequence[Array]) -> None:
    for buffer, array in zip(instance.inputs, inputs, strict=True):
        buffer[...] = array


def _timed(instance: Instance) -> float:
    start = time.perf_counter()
    instance.compute()
    return time.perf_counter() - start


def profile(
    plain: Executable,
    counting: NativeExecutable,
    inputs: Sequence[Array],
    sizes: Sizes,
    seconds: float,
) -> Profile:
    """Medians over about `seconds` of calls. The total is that of the code without counters."""
    timed, counted = plain.bind(sizes), counting.bind(sizes)
    _fill(timed, inputs)
    _fill(counted, inputs)
    totals: list[float] = []
    samples: list[Array] = []
    end = time.perf_counter() + seconds
    while len(totals) < _FEWEST_CALLS or time.perf_counter() < end:
        totals.append(_timed(timed))
        counted.ticks[:] = 0
        counted.compute()
        samples.append(counted.ticks.copy())
    ticks = np.median(samples, axis=0)
    shares = ticks / max(ticks.sum(), 1)
    steps = zip(counting.layers, counting.steps, shares.tolist(), strict=True)
    return Profile(float(np.median(totals)), list(steps))
