"""The one source of chance in a model: a seed that the host draws on each call.

Everything that is drawn follows from such seeds, so compiled cells stay pure functions.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import SEED, host_kernel

_FIXED: ContextVar[np.random.Generator | None] = ContextVar("fixed draws", default=None)


@contextmanager
def fixed_draws(seed: int) -> Iterator[None]:
    """Inside, this thread's calls draw the same numbers for the same seed, on every back end."""
    token = _FIXED.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _FIXED.reset(token)


@host_kernel(SEED)
def _seed() -> Sequence[Array]:
    # The system's source, unlike a generator in memory, differs in each forked worker.
    fixed = _FIXED.get()
    return [np.frombuffer(fixed.bytes(8) if fixed else os.urandom(8), np.uint64).reshape(())]


@host_kernel("random.draw")
def _draw(key: Array, parameters: Array, *, distribution: str) -> Sequence[Array]:
    """One gamma or Poisson number for each of the parameters."""
    try:
        return [getattr(np.random.default_rng(int(key)), distribution)(parameters)]
    except ValueError as error:
        raise InputError(f"a {distribution} distribution has a bad parameter: {error}") from error
