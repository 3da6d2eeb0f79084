"""Users' ops, layers and network units: the code that this process has, and what a model used.

A script may register them itself, with no `source.plugins` to put its file in a key. The load stage
therefore records the code that it used, and is complete only for a process that has the same.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from .files import file_digest
from .plugins import is_users

T = TypeVar("T")

_digests: dict[str, str] = {}  # by module: that of its file when it last registered something
_used: ContextVar[dict[str, str]] = ContextVar("used")


def note_registered(code: Any) -> None:
    if is_users(code):
        module = sys.modules.get(getattr(code, "__module__", ""))
        file = Path(getattr(module, "__file__", None) or "")
        # Code with no file, as in a notebook, equals none in another process.
        digest = file_digest(file) if file.is_file() else os.urandom(16).hex()
        _digests[code.__module__] = digest


def note_used(code: Any) -> None:
    if code.__module__ in _digests:
        _used.get({})[code.__module__] = _digests[code.__module__]


def tracked(handler: Callable[..., T]) -> Callable[..., T]:
    """The function to register for an op or layer. A user's notes each of its uses."""
    if not is_users(handler):
        return handler
    note_registered(handler)

    @functools.wraps(handler)
    def noting(*arguments: Any, **keywords: Any) -> T:
        note_used(handler)
        return handler(*arguments, **keywords)

    return noting


@contextmanager
def recording_uses() -> Iterator[dict[str, str]]:
    """Fills a dict with the digests, by module, of the users' code that the block uses."""
    token = _used.set({})
    try:
        yield _used.get()
    finally:
        _used.reset(token)


def are_registered(digests: Mapping[str, str]) -> bool:
    """Whether this process has the code that `recording_uses` found."""
    return digests.items() <= _digests.items()
