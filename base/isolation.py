"""Runs functions in a separate Python process.

All work with JAX goes through here: once a process has used it, its forked children deadlock.
Importing JAX takes longer than most of that work, so the process waits a little for more.
"""

from __future__ import annotations

import atexit
import os
import pickle
import select
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from .errors import CellmillError

T = TypeVar("T")

_IDLE_SECONDS = 10
_MAX_CALLS = 16  # JAX's caches only grow
_ACCEPTED = b"+"


def _surroundings() -> Any:
    """What a new process would inherit. One started under other conditions is not reused."""
    return os.getpid(), os.getcwd(), list(sys.path), dict(os.environ)


class _Worker:
    def __init__(self) -> None:
        self.surroundings = _surroundings()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        # The child finds what this process finds, and nothing more in the working directory.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def accepts(self, request: bytes) -> bool:
        """Sends a call. False if the process had ended before it began on it."""
        with suppress(BrokenPipeError):
            pickle.dump(request, self._requests)
            self._requests.flush()
        return self._replies.read(1) == _ACCEPTED

    def outcome(self) -> Any:
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            tail = self._log.read().decode(errors="replace")[-2000:]
            return CellmillError(f"the JAX process ended with status {status}:\n{tail}")

    def stop(self) -> None:
        if self.surroundings[0] == os.getpid():  # a forked copy does not own the process
            self._process.kill()
            self._process.wait()
        for file in (self._requests, self._replies, self._log):
            with suppress(OSError):
                file.close()


class _Idle(threading.local):
    worker: _Worker | None = None


_idle = _Idle()


@atexit.register
def _stop_idle() -> None:
    if _idle.worker is not None:
        _idle.worker.stop()


def call_isolated(function: Callable[..., T], *arguments: Any) -> T:
    request = pickle.dumps((function, arguments))
    worker, _idle.worker = _idle.worker, None
    try:
        if worker is None or worker.surroundings != _surroundings() or not worker.accepts(request):
            if worker is not None:
                worker.stop()
            worker = _Worker()
            worker.accepts(request)
        outcome: T | CellmillError | OSError = worker.outcome()
        if isinstance(outcome, CellmillError | OSError):
            raise outcome
    except BaseException:
        if worker is not None:
            worker.stop()
        raise
    _idle.worker = worker
    return outcome


def _serve() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the work prints must not mix with the replies
    for _ in range(_MAX_CALLS):
        if not select.select([requests], [], [], _IDLE_SECONDS)[0] or not requests.peek(1):
            return
        request = pickle.load(requests)
        replies.write(_ACCEPTED)
        replies.flush()
        function, arguments = pickle.loads(request)
        try:
            outcome = function(*arguments)
        except (CellmillError, OSError) as error:
            error.add_note(traceback.format_exc())
            outcome = error
        pickle.dump(outcome, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
    os._exit(0)  # JAX takes a noticeable time to shut down
