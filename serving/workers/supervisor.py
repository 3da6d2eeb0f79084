"""Runs the processes of `--workers`: loads each version in all of them, and replaces the dead.

The supervisor answers no request and loads no model. It follows the folders, so each export is
converted once. The workers map the same files, and so share the weights.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import mmap
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future, wait
from typing import Any

from ...base.errors import CellmillError
from ..config import Settings
from ..models.state import Build, ModelState
from ..transport.listeners import GRACE_SECONDS
from ..transport.metrics import Figures, MetricsPage
from .channel import Channel, Gone

_COMMAND = [sys.executable, "-P", "-m", f"{__package__}.worker"]
_HUNG_SECONDS = 60  # a worker that takes this long over a trivial order is killed
_FIGURES_SECONDS = 2  # a page of metrics waits this long for a worker, and then uses its last ones
_MAX_PAUSE_SECONDS = 10

_log = logging.getLogger(__name__)


class _Process:
    """A worker, as the supervisor sees it."""

    def __init__(self, supervisor: Supervisor, number: int) -> None:
        self.figures, self.ended = Figures({}, {}), threading.Event()
        ours, theirs = multiprocessing.Pipe()
        files = theirs.fileno(), supervisor.clock_file.fileno()
        with theirs:
            command = [*_COMMAND, str(files[0])]
            self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=files)
        level = logging.getLogger("cellmill").level
        ours.send((supervisor.settings, number, level, files[1]))
        self.ask = Channel(ours, {"metrics": supervisor.metrics_page}, self.ended.set).ask


def _results(futures: Iterable[Future[Any]]) -> list[Any]:
    """Waits for them all. Workers that die give no result."""
    done = wait(futures).done
    return [each.result() for each in done if not isinstance(each.exception(), Gone)]


class Supervisor:
    """A `Loader`, like the one `Worker` that it stands in for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clock_file = tempfile.TemporaryFile()  # noqa: SIM115
        self.clock_file.truncate(8)
        self._clock = memoryview(mmap.mmap(self.clock_file.fileno(), 0)).cast("q")
        # This guards what every member has, which one that joins must first be given.
        self._changed = threading.Condition()
        self._members: dict[int, _Process] = {}
        self._builds: set[Build] = set()
        self._states: dict[str, ModelState] = {}
        self._is_open = False
        self._counting = threading.Lock()
        self._of_the_dead = Figures({}, {})
        self._children: set[subprocess.Popen[bytes]] = set()
        self._stopped = threading.Event()
        for number in range(1, (settings.workers or 1) + 1):
            threading.Thread(target=self._keep, args=[number], daemon=True).start()

    def load(self, build: Build) -> None:
        with self._changed:
            self._changed.wait_for(self._has_enough)
            self._builds.add(build)
            members = list(self._members.values())
        try:
            if not _results([member.ask("load", build) for member in members]):
                raise Gone("the workers ended while they loaded it")
        except CellmillError:
            self.unload([build])
            raise

    def switch(self, name: str, state: ModelState | None) -> None:
        """Once every worker has the change, one write to the shared clock puts it into effect."""
        with self._changed:
            tick = self._clock[0] + 1
            _results([each.ask("switch", name, state, tick) for each in self._members.values()])
            self._clock[0] = tick
            states = {**self._states, name: state}
            self._states = {key: each for key, each in states.items() if each is not None}

    def unload(self, builds: Collection[Build]) -> None:
        with self._changed:
            self._builds.difference_update(builds)
            _results([member.ask("unload", builds) for member in self._members.values()])

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    async def close(self) -> None:
        self._stopped.set()
        for child in list(self._children):
            child.terminate()
        deadline = time.monotonic() + GRACE_SECONDS + 5
        while self._children and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        for child in list(self._children):
            child.kill()

    def metrics_page(self) -> bytes:
        wait([self._count(member) for member in list(self._members.values())], _FIGURES_SECONDS)
        with self._counting:
            members, total = dict(self._members), self._of_the_dead
        for member in members.values():
            total = total.plus(member.figures)
        processes = {str(number): member.child.pid for number, member in members.items()}
        states, processes["supervisor"] = self._states, os.getpid()
        return MetricsPage(total.without_old_versions(states), states, processes).text()

    def _count(self, member: _Process) -> Future[None]:
        noted: Future[None] = Future()

        def note(asked: Future[Figures]) -> None:
            if not asked.exception():
                member.figures = asked.result()
            noted.set_result(None)

        member.ask("figures").add_done_callback(note)
        return noted

    def _has_enough(self) -> bool:
        return len(self._members) >= (1 if self._is_open else self.settings.workers or 1)

    def _open(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_enough)
            _results([member.ask("open") for member in self._members.values()])
            self._is_open = True

    def _join(self, number: int, process: _Process) -> None:
        """Gives a new worker all that the others have. Only then does it take requests."""
        has: set[Build] = set()
        while True:
            with self._changed:
                if not (missing := self._builds - has):
                    process.ask("unload", has - self._builds).result(_HUNG_SECONDS)
                    for name, state in self._states.items():
                        process.ask("switch", name, state).result(_HUNG_SECONDS)
                    if self._is_open:
                        process.ask("open").result(_HUNG_SECONDS)
                    self._members[number] = process
                    self._changed.notify_all()
                    return
            for build in missing:
                process.ask("load", build).result()
                has.add(build)

    def _watch(self, number: int) -> None:
        """Runs one worker until it ends."""
        process = _Process(self, number)
        self._children.add(process.child)
        try:
            if not self._stopped.is_set():
                self._join(number, process)
                _log.info("worker %d is process %d", number, process.child.pid)
                while not process.ended.wait(1):
                    self._count(process).result(_HUNG_SECONDS)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.child.wait(1)
        finally:
            process.child.kill()
            code = process.child.wait()
            self._children.remove(process.child)
            with self._changed, self._counting:
                self._members.pop(number, None)
                total = self._of_the_dead.plus(process.figures._replace(under_way=0))
                self._of_the_dead = total.without_old_versions(self._states)
        raise Gone(f"it ended with {code}")

    def _keep(self, number: int) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            start = time.monotonic()
            try:
                self._watch(number)
            except Exception as cause:
                if not self._stopped.is_set():
                    reason = str(cause) or "it does not answer"
                    _log.warning("worker %d will be replaced: %s", number, reason)
            has_lasted = time.monotonic() - start > _MAX_PAUSE_SECONDS
            pause = 0 if has_lasted else min(2 * pause + 0.1, _MAX_PAUSE_SECONDS)
