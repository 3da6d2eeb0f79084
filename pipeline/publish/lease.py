"""A lock in object storage, which its holder renews and others take over when that stops.

Each turn at the lock is an object with the next number, created only if absent, and the highest
number has the lock. A holder writes only to its own object. With one object for all, taking over
would need a delete, and a delete that is late or sent twice removes the next holder's lock.
"""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time

from ...base.errors import CellmillError
from ...runtime.remote import RemotePath

_log = logging.getLogger("cellmill")
_ABANDONED_SECONDS = 60.0  # without a renewal
_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 2.0
_RELEASED = b"released"


def _token() -> bytes:
    return os.urandom(16).hex().encode()


class Lease:
    """One turn at the lock in a folder. Use it in a `with` statement."""

    def __init__(self, folder: RemotePath) -> None:
        self._folder = folder
        self._turn = 0
        self._renewed = 0.0  # when the last write that succeeded began
        self._is_over = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def _turns(self) -> list[int]:
        try:
            names = [entry.name for entry in self._folder.iterdir()]
        except FileNotFoundError:
            return []
        return sorted(int(name) for name in names if name.isdecimal())

    def _object(self, turn: int) -> RemotePath:
        return self._folder / str(turn)

    def _wait(self) -> int:
        """The last turn, once that is released or abandoned."""
        seen, since, pause, has_told = None, time.monotonic(), _POLL_SECONDS, False
        while turns := self._turns():
            asked = time.monotonic()
            with contextlib.suppress(FileNotFoundError):  # the next holder has cleared it away
                state = turns[-1], self._object(turns[-1]).read_bytes()
                if state != seen:
                    seen, since = state, time.monotonic()
                if state[1] == _RELEASED or asked - since > _ABANDONED_SECONDS:
                    return turns[-1]
            if pause == _LONGEST_POLL_SECONDS and not has_told:
                _log.info("%s: waiting for another run's lock", self._folder)
                has_told = True
            time.sleep(pause)
            pause = min(1.3 * pause, _LONGEST_POLL_SECONDS)
        return 0

    def __enter__(self) -> Lease:
        while True:
            self._turn, self._renewed = self._wait() + 1, time.monotonic()
            if self._object(self._turn).create(_token()):
                # A number is free again once it has been cleared away, but is then not the last.
                turns = self._turns()
                if max(turns, default=self._turn) == self._turn:
                    break
        self._renewer.start()
        with contextlib.suppress(OSError):  # publishing needs no right to delete
            for turn in turns[:-1]:
                self._object(turn).unlink()
        return self

    def _has_lapsed(self) -> bool:
        return time.monotonic() - self._renewed > 0.75 * _ABANDONED_SECONDS

    def _keep_renewing(self) -> None:
        while not self._is_over.wait(_ABANDONED_SECONDS / 6) and not self._has_lapsed():
            began = time.monotonic()
            with contextlib.suppress(OSError):  # `confirm` reports it, if it goes on
                self._object(self._turn).write_bytes(_token())
                if not self._has_lapsed():
                    self._renewed = began

    def confirm(self) -> None:
        """Raises unless the lock is still held. Call it before each write that the lock guards."""
        if self._turns()[-1:] != [self._turn] or self._has_lapsed():
            raise CellmillError(
                f"{self._folder}: the lock could not be renewed, so another run may have it. "
                "Run again"
            )

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._renewer.join()
        try:
            self._object(self._turn).write_bytes(_RELEASED)
        except OSError as error:
            _log.warning(
                "%s: the lock was not released, so the next run will wait %.0f s: %s",
                self._folder,
                _ABANDONED_SECONDS,
                error.strerror,
            )
