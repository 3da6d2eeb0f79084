"""Runs functions in a separate Python process.

All work with JAX goes through here: once a process has used it, its forked children deadlock.
Importing JAX takes longer than most of that work, so the process waits a little for more.

The standard process pools do not fit. They run the user's main script again in the child, which
breaks one with no `__main__` guard, and their worker lives for ever if its parent is killed.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, TypeVar

from .errors import CellmillError

T = TypeVar("T")

_IDLE_SECONDS = 10
_MAX_CALLS = 16  # JAX's caches only grow

_idle = threading.local()  # its `worker` waits for the next call


def _surroundings() -> Any:
    """What a new process would inherit. One started under other conditions is not reused."""
    return os.getpid(), os.getcwd(), list(sys.path), dict(os.environ)


class _Worker:
    def __init__(self) -> None:
        self._surroundings = _surroundings()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._pipe, theirs = Pipe()
        # The child finds what this process finds, and nothing more in the working directory.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env={**os.environ, "PYTHONPATH": path},
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
            )
        # This also runs when the worker is dropped, and when this process exits.
        self.stop = weakref.finalize(self, _stop, self._process, self._log, os.getpid())

    def is_ready(self) -> bool:
        """Whether the process can take a call. Once it has answered, it waits for that call."""
        if self._surroundings != _surroundings():
            return False
        try:
            self._pipe.send(True)
            return bool(self._pipe.recv())
        except (EOFError, ConnectionError):
            return False

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            self._pipe.send((function, arguments))
            outcome: T | CellmillError | OSError = self._pipe.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            tail = self._log.read().decode(errors="replace")[-2000:]
            raise CellmillError(f"the JAX process ended with status {status}:\n{tail}") from None
        if isinstance(outcome, CellmillError | OSError):
            raise outcome
        return outcome


def _stop(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if owner == os.getpid():  # a forked copy does not own the process
        process.kill()
        process.wait()
    log.close()


def call_isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a module-level function in this thread's worker process, and returns its result."""
    worker: _Worker | None = vars(_idle).pop("worker", None)
    if worker is None or not worker.is_ready():
        worker = _Worker()
        worker.is_ready()  # if it is not, the call says why
    try:
        outcome = worker.call(function, arguments)
    except BaseException:
        worker.stop()
        raise
    _idle.worker = worker
    return outcome


def _serve() -> None:
    pipe = Connection(0)
    for _ in range(_MAX_CALLS):
        if not pipe.poll(_IDLE_SECONDS):
            return
        pipe.send(pipe.recv())  # answers `is_ready`
        function, arguments = pipe.recv()
        try:
            outcome = function(*arguments)
        except (CellmillError, OSError) as error:
            error.add_note(traceback.format_exc())
            outcome = error
        pipe.send(outcome)


if __name__ == "__main__":
    _serve()
    os._exit(0)  # JAX takes a noticeable time to shut down
