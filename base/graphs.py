"""Depth-first search of any graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, each once, and before `following` is called on it."""
    seen, pending = set[T](), list(starts)
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            yield item
            pending += following(item)
