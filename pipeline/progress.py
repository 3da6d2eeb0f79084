"""Tells the user that long work is still going on."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

_log = logging.getLogger("cellmill")
_FIRST_SECONDS = 10.0
_LONGEST_SECONDS = 60.0


@contextlib.contextmanager
def showing_progress(model: str, activity: str) -> Iterator[None]:
    """Logs how long the block has run, at growing intervals, so that a night's log stays short."""
    is_done, started = threading.Event(), time.monotonic()

    def tell() -> None:
        pause = _FIRST_SECONDS
        while not is_done.wait(pause):
            elapsed = time.monotonic() - started
            _log.info("%s: still %s after %.0f s", model, activity, elapsed)
            pause = min(max(pause, elapsed / 3), _LONGEST_SECONDS)

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield
    finally:
        is_done.set()
        teller.join()
