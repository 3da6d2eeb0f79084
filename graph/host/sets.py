"""Selections whose size depends on the data: where, unique, difference and partition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import Array
from . import Kernel, host_function, host_kernel


@host_function("sets.where")
def _where() -> Kernel:
    return lambda x: [np.argwhere(x)]


@host_kernel("sets.unique")
def _unique(x: Array) -> Sequence[Array]:
    """The distinct rows in order of appearance, and the place of each row among them."""
    # Every NaN from `tolist` is an object of its own, and so distinct, as in TensorFlow.
    rows = x.tolist() if x.ndim == 1 else [tuple(row.ravel().tolist()) for row in x]
    seen: dict[Any, int] = {}
    places = np.fromiter((seen.setdefault(row, len(seen)) for row in rows), np.int64, len(x))
    first = np.empty(len(seen), np.int64)
    first[places[::-1]] = np.arange(len(x))[::-1]
    return [x[first], places]


@host_kernel("sets.difference")
def _difference(x: Array, y: Array) -> Sequence[Array]:
    removed = set(y.tolist())
    kept = np.flatnonzero([item not in removed for item in x.tolist()])
    return [x[kept], kept]


@host_function("sets.partition")
def _partition(count: int) -> Kernel:
    return lambda x, parts: [x[parts == part] for part in range(count)]
