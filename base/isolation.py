"""Runs functions in a separate Python process.

All work with JAX goes through here: once a process has used it, its forked children deadlock.
Importing JAX takes longer than most of that work, so the process waits a little for more.

The standard process pools do not fit. They run the user's main script again in the child, which
breaks one with no `__main__` guard, and their worker lives for ever if its parent is killed.
"""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NoReturn, TypeVar

from .errors import CellmillError
from .locks import fork_safe_lock
from .plugins import blame

T = TypeVar("T")

_log = logging.getLogger("cellmill")
_IDLE_SECONDS = 30
_WATCH_SECONDS = 0.05
_MAX_CALLS = 128  # JAX's caches only grow
# Between garbage collections. With Python's 700, they take a third of the time of importing JAX.
_NEW_OBJECTS = 100_000

_this_thread = threading.local()  # its `worker` is its JAX process, and a `queue` may lead there


class ProcessDied(CellmillError):
    """A process ended in the middle of its work."""


def cause_of_death(status: int) -> str:
    """How a process ended, to follow its name. A negative status is a signal."""
    if status >= 0:
        return f"ended with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"was killed by {name}" + ", perhaps for lack of memory" * (name == "SIGKILL")


def has_native_threads() -> bool:
    """Whether this process may have used a library that does not survive a fork."""
    return "jax" in sys.modules or "tensorflow" in sys.modules


def may_fork() -> bool:
    return sys.platform == "linux" and threading.active_count() == 1 and not has_native_threads()


def _surroundings() -> Any:
    """What a new process would inherit. One started under other conditions is not reused."""
    # Importing threadpoolctl sets this one, in the middle of a conversion.
    environment = {**os.environ, "KMP_DUPLICATE_LIB_OK": ""}
    return os.getpid(), os.getcwd(), list(sys.path), environment


class _Fork:
    """A forked copy of this process that serves calls, with the methods of `Popen` that we use."""

    def __init__(self, ours: Connection, theirs: Connection) -> None:
        _flush()
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            ours.close()
            _serve(theirs)

    def kill(self) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status


def _spawn(pipe: Connection, output: IO[bytes] | None) -> subprocess.Popen[bytes]:
    # The child finds what this process finds, and nothing more in the working directory.
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    serve = f"import {__name__} as m; m._serve(m.Connection({pipe.fileno()}))"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", serve],
        env={**os.environ, "PYTHONPATH": path},
        pass_fds=[pipe.fileno()],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )


class _Process:
    def __init__(self, title: str, is_stand_in: bool) -> None:
        self._title, self._surroundings = title, _surroundings()
        self._output = None if is_stand_in else tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            is_forked = is_stand_in and may_fork()
            self._process = _Fork(self._pipe, theirs) if is_forked else _spawn(theirs, self._output)
        # This also runs when the process is dropped, and when this one exits.
        self.stop = weakref.finalize(self, _stop, self._process, self._output, os.getpid())

    def is_ready(self) -> bool:
        """Whether the process can take a call. Once it has answered, it waits for that call."""
        if self._surroundings != _surroundings():
            return False
        try:
            self._pipe.send(True)
            return bool(self._pipe.recv())
        except (EOFError, ConnectionError):
            return False

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...], is_kept: bool) -> T:
        try:
            self._pipe.send((function, arguments, _log.getEffectiveLevel(), is_kept))
            while isinstance(message := self._pipe.recv(), logging.LogRecord):
                _log.handle(message)
            outcome: T | CellmillError | OSError = message
        except (EOFError, ConnectionError):
            raise ProcessDied(self._obituary()) from None
        if isinstance(outcome, CellmillError | OSError):
            raise outcome
        return outcome

    def _obituary(self) -> str:
        text = f"{self._title} {cause_of_death(self._process.wait())}"
        if self._output is None:
            return text
        self._output.seek(0)
        tail = self._output.read().decode(errors="replace")[-2000:]
        return f"{text}:\n{tail}" if tail else text


def _stop(process: subprocess.Popen[bytes] | _Fork, output: IO[bytes] | None, owner: int) -> None:
    if owner == os.getpid():  # a forked copy does not own the process
        process.kill()
        process.wait()
    if output:
        output.close()


class Worker:
    """Calls module-level functions in another process, and starts a new one when that has ended.

    A stand-in does work that this process could do, so that a crash there leaves this one alive.
    It shares this one's output. It is forked if it may be, and then has its imports too.
    """

    def __init__(self, title: str, *, is_stand_in: bool = False) -> None:
        self._kind = title, is_stand_in
        self._process: _Process | None = None
        self._turn = fork_safe_lock()
        self._is_kept = False

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        with self._turn:
            process = self._process
            try:
                if process is None or not process.is_ready():
                    self.close()
                    process = self._process = _Process(*self._kind)
                    process.is_ready()  # if it is not, the call says why
                return process.call(function, arguments, self._is_kept)
            except BaseException:
                self.close()
                raise

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """In the block the process waits for calls however long. One still running is cut off."""
        self._is_kept = True
        try:
            yield
        finally:
            self._is_kept = False
            self._let_go()

    def _let_go(self) -> None:
        if not self._turn.acquire(blocking=False):
            self.close()
            return
        try:
            if self._process and self._process.is_ready():
                self._process.call(int, (), is_kept=False)
            else:
                self.close()  # or one that cannot be reused would wait for ever
        except BaseException as cause:
            self.close()  # it may be half-way through an exchange
            if not isinstance(cause, ProcessDied):
                raise
        finally:
            self._turn.release()

    def cut_off(self) -> None:
        """Makes the call that another thread is waiting for fail, if there is one."""
        if self._turn.locked():
            self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()


def _jax_process() -> Worker:
    worker: Worker = vars(_this_thread).setdefault("worker", Worker("the JAX process"))
    return worker


def call_isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a module-level function in this thread's JAX process, and returns its result."""
    queue: Executor | None = getattr(_this_thread, "queue", None)
    if queue:
        return queue.submit(lambda: call_isolated(function, *arguments)).result()
    return _jax_process().call(function, *arguments)


@contextlib.contextmanager
def jax_in_background() -> Iterator[Executor]:
    """A second thread, whose `call_isolated` goes to this one's JAX process, for the block.

    This thread's calls wait behind that thread's work. The process is kept for the whole block.
    Work that is unfinished at its end is given up.
    """
    worker = _jax_process()
    thread = ThreadPoolExecutor(1, "jax", setattr, (_this_thread, "worker", worker))
    with thread, worker.kept():
        outer, _this_thread.queue = getattr(_this_thread, "queue", None), thread
        try:
            yield thread
        finally:
            _this_thread.queue = outer
            _give_up(thread, worker)


def _give_up(thread: Executor, worker: Worker) -> None:
    """Ends the thread. Its work may be about to call, so calls are cut off until it has ended."""
    thread.shutdown(wait=False, cancel_futures=True)
    ending = threading.Thread(target=thread.shutdown)
    ending.start()
    while ending.is_alive():
        worker.cut_off()
        ending.join(_WATCH_SECONDS)


class _ToParent(logging.Handler):
    """The child's end of the pipe, which carries its log as well as its results."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        plain = {"msg": self.format(record), "args": None, "exc_info": None, "exc_text": None}
        self.send(logging.makeLogRecord(vars(record) | plain))

    def send(self, value: Any) -> None:
        with self.lock or contextlib.nullcontext():
            self._pipe.send(value)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # absent or closed
            stream.flush()


def _end_with(parent: int) -> None:
    """Ends this process when its parent dies, so that a killed command publishes nothing."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _answer_calls(pipe: Connection) -> None:
    to_parent = _ToParent(pipe)
    _log.handlers, _log.propagate = [to_parent], False
    gc.set_threshold(_NEW_OBJECTS)
    is_kept = False
    for _ in range(_MAX_CALLS):
        if not pipe.poll(None if is_kept else _IDLE_SECONDS):
            return
        to_parent.send(pipe.recv())  # answers `is_ready`
        function, arguments, level, is_kept = pipe.recv()
        _log.setLevel(level)
        try:
            outcome = function(*arguments)
        except Exception as error:
            outcome = error if isinstance(error, CellmillError | OSError) else blame(error)
            if outcome is None:
                raise
            outcome.add_note(traceback.format_exc())
        _flush()
        to_parent.send(outcome)


def _serve(pipe: Connection) -> NoReturn:
    """The other process's main function. It exits, as a fork must not return to its caller."""
    status = 1
    try:
        os.set_inheritable(pipe.fileno(), False)  # or a child of this one would hide its death
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
        _answer_calls(pipe)
        status = 0
    except (Exception, SystemExit):
        traceback.print_exc()
        _flush()
    finally:
        os._exit(status)  # JAX takes a noticeable time to shut down
