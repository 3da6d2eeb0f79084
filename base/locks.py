"""Locks that do not hang a forked child."""

from __future__ import annotations

import os
import threading
import weakref

_LOCKS: weakref.WeakSet[threading.Lock] = weakref.WeakSet()


def fork_safe_lock() -> threading.Lock:
    """A lock that is free in a forked child, which lacks the thread that held it.

    What it guards must change in one step, so that the child never finds it half changed.
    """
    lock = threading.Lock()
    _LOCKS.add(lock)
    return lock


def _free_all() -> None:
    for lock in _LOCKS:
        if lock.locked():
            lock.release()


os.register_at_fork(after_in_child=_free_all)
