"""Limits the threads of NumPy's matrix products, which would otherwise take every core."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from ...base.locks import fork_safe_lock

_LOCK = fork_safe_lock()
_running: list[int] = []  # the limit of each call that is under way
_restore = ExitStack()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """The setting belongs to the process, so it is put back when the last such call ends."""
    with _LOCK:
        if _running[-1:] != [count]:
            _restore.enter_context(_libraries().limit(limits=count))
        _running.append(count)
    try:
        yield
    finally:
        with _LOCK:
            _running.remove(count)
            if not _running:
                _restore.close()
