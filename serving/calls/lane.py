"""The queue of one signature of one version.

No request waits for a batch to fill: a batch is whatever was read together, or arrived while the
threads were busy. Only the event loop's thread touches the queue, so there are no locks.
"""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...backends.cancellation import Cancellation, Cancelled
from ...graph.dtypes import Array
from ..config import Settings
from ..errors import RequestError, as_refusal, reply_too_large, too_slow
from ..histogram import Histogram

Arrays = Mapping[str, Array]
ModelCall = Callable[[Arrays], Arrays]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# There are more threads than one lane may use, so that a slow model does not hold up the others.
_THREADS = ThreadPoolExecutor(4 * _CORES, "cellmill-call")
# Work that takes less than this for each request is cheaper than handing it to a thread, so the
# event loop does it, for a short while at a time.
_QUICK_SECONDS = 100e-6
_MAX_LOOP_SECONDS = 1e-3
_MAX_QUICK_KINDS = 1024
# After a quick call that came alone, this many skip the queue before it looks for company again.
_DIRECT_CALLS = 32
_MAX_BATCH_BYTES = 16 << 20


@dataclass(slots=True)
class _Waiting:
    """A call in the queue."""

    inputs: Arrays
    rows: int  # 0 if it cannot be joined
    kind: Hashable  # the shapes, less the rows. Calls of one kind can share a batch
    requests: int
    answer: asyncio.Future[Arrays]
    since: float


@dataclass(slots=True, eq=False)
class _Run:
    """Calls that a thread is computing."""

    calls: list[_Waiting]
    cancellation: Cancellation
    timer: asyncio.TimerHandle | None = None


class Batching(NamedTuple):
    """How the calls of a signature with independent rows are joined."""

    function: ModelCall
    min_inputs: int  # a call that gives fewer, and leaves the rest to their defaults, is not joined


def _size_of(array: Array) -> int:
    """Its bytes. An empty axis counts as one, since JSON has a list for each row even then."""
    size = math.prod([dim or 1 for dim in array.shape]) * array.itemsize
    return size + sum(map(len, array.flat)) if array.dtype == object else size


class Lane:
    def __init__(
        self,
        function: ModelCall,
        settings: Settings,
        batches: Histogram,
        batching: Batching | None = None,
        *,
        steady: bool = False,
        ordered: bool = False,
    ) -> None:
        """If `steady`, a call's time follows from its shapes. If `ordered`, one runs at a time."""
        self._function, self._batches = function, batches
        self._joined = batching.function if batching else function
        self._min_inputs = batching.min_inputs if batching else math.inf
        self._steady = steady
        self._max_running = 1 if ordered or settings.workers else _CORES
        self._max_rows, self._max_reply_bytes = settings.max_batch_size, settings.max_reply_bytes
        self._max_seconds = settings.rest_api_timeout_in_ms / 1000
        self._quick_rows: dict[Hashable, int] = {}  # by kind, the most that were quick
        self._waiting: deque[_Waiting] = deque()
        self._runs: set[_Run] = set()
        self._last_batch = self._direct_calls = 0
        self._is_due = False

    def _classify(self, inputs: Arrays) -> tuple[int, Hashable]:
        """A call's rows and kind. One with none or with uneven ones must fail as it would alone."""
        if len(inputs) >= self._min_inputs:
            rows, kind = 0, []
            for name, array in inputs.items():
                shape = array.shape
                if not shape or not shape[0] or (rows and shape[0] != rows):
                    break
                rows = shape[0]
                kind.append((name, shape[1:]))
            else:
                return rows, tuple(kind)
        return 0, frozenset([(name, array.shape) for name, array in inputs.items()])

    async def run(self, inputs: Arrays, requests: int = 1) -> Arrays:
        """The outputs. A caller that has joined several requests itself says how many."""
        rows, kind = self._classify(inputs)
        if self._direct_calls and rows <= self._quick_rows.get(kind, -1):
            self._direct_calls -= 1
            self._batches.observe(requests)
            return self._function(inputs) if requests == 1 else self._joined(inputs)
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Arrays] = loop.create_future()
        self._waiting.append(_Waiting(inputs, rows, kind, requests, answer, loop.time()))
        if not self._is_due and len(self._runs) < self._max_running:
            self._is_due = True
            loop.call_soon(self._start)  # after the other requests that were read with this one
        try:
            return await answer
        except asyncio.CancelledError:
            for run in self._runs:
                if all(call.answer.done() for call in run.calls):  # nobody waits for it now
                    run.cancellation.cancel()
            raise
        finally:
            del answer  # or its error, through this frame, would keep itself and the inputs alive

    def _start(self) -> None:
        self._is_due, loop = False, asyncio.get_running_loop()
        # Twice the limit, so that a call outlasts one before it that never ends.
        too_early = loop.time() - 2 * (self._max_seconds or math.inf)
        while self._waiting and self._waiting[0].since < too_early:
            self._answer([self._waiting.popleft()], [too_slow("The wait for the model")])
        while self._waiting and len(self._runs) < self._max_running:
            # Another thread joins in only for a batch as large: small ones cost more for each row.
            if self._runs and sum([c.requests for c in self._waiting]) < self._last_batch:
                return
            if not (calls := self._take()):
                continue
            self._batches.observe(requests := sum([call.requests for call in calls]))
            if sum([call.rows for call in calls]) <= self._quick_rows.get(calls[0].kind, -1):
                self._direct_calls = 0 if calls[1:] else _DIRECT_CALLS
                self._answer(calls, self._results(calls))
                continue
            self._runs.add(run := _Run(calls, Cancellation()))
            self._last_batch = requests
            if self._max_seconds:
                run.timer = loop.call_later(self._max_seconds, self._expire, run)
            _THREADS.submit(self._compute, run, loop)

    def _take(self) -> list[_Waiting]:
        """The oldest call and those that can run with it, less any whose client has given up."""
        first = self._waiting.popleft()
        calls = [first]
        if first.rows and self._waiting:
            size = max(sum(x.nbytes for x in first.inputs.values()), 1)
            room = min(self._max_rows, _MAX_BATCH_BYTES * first.rows // size) - first.rows
            passed = []
            while self._waiting and room > 0:
                call = self._waiting.popleft()
                if call.kind == first.kind and 0 < call.rows <= room:
                    calls.append(call)
                    room -= call.rows
                else:
                    passed.append(call)
            self._waiting.extendleft(reversed(passed))
        return [call for call in calls if not call.answer.done()]

    def _compute(self, run: _Run, loop: asyncio.AbstractEventLoop) -> None:
        if run not in self._runs:  # it expired before a thread was free
            return
        with run.cancellation:
            results = self._results(run.calls)
        for index, result in enumerate(results):
            outputs = () if isinstance(result, RequestError) else result.values()
            if sum(map(_size_of, outputs)) > self._max_reply_bytes:
                results[index] = reply_too_large(self._max_reply_bytes)
        loop.call_soon_threadsafe(self._finish, run, results)

    def _results(self, calls: list[_Waiting]) -> list[Arrays | RequestError]:
        results: list[Arrays | RequestError]
        start = time.perf_counter()
        try:
            if calls[1:]:
                results = self._together(calls)
            else:
                function = self._function if calls[0].requests == 1 else self._joined
                results = [function(calls[0].inputs)]
        except Exception as cause:
            if not calls[1:] or isinstance(cause, Cancelled):
                refusal = as_refusal(cause)  # a copy holds no frames, and so no arrays
                return [RequestError(str(refusal), refusal.code, refusal.http_status)] * len(calls)
        else:
            if self._steady:
                self._note_time(calls, time.perf_counter() - start)
            return results
        # Halving finds the calls at fault, and each of them gets the error that it would alone.
        middle = len(calls) // 2
        return self._results(calls[:middle]) + self._results(calls[middle:])

    def _note_time(self, calls: list[_Waiting], seconds: float) -> None:
        requests = sum([call.requests for call in calls])
        if seconds < min(_QUICK_SECONDS * requests, _MAX_LOOP_SECONDS):
            if len(self._quick_rows) >= _MAX_QUICK_KINDS:
                self._quick_rows.clear()
            kind, rows = calls[0].kind, sum([call.rows for call in calls])
            self._quick_rows[kind] = max(rows, self._quick_rows.get(kind, 0))

    def _together(self, calls: list[_Waiting]) -> list[Arrays | RequestError]:
        joined = {name: np.concatenate([c.inputs[name] for c in calls]) for name in calls[0].inputs}
        outputs = self._joined(joined).items()
        results: list[Arrays | RequestError] = []
        start = 0
        for call in calls:
            rows = slice(start, start := start + call.rows)
            results.append({name: x[rows] for name, x in outputs})
        return results

    def _expire(self, run: _Run) -> None:
        """Gives up on a run. Code that cannot be cancelled keeps its thread, but not the lane."""
        run.cancellation.cancel()
        if not run.calls[1:]:
            return self._finish(run, [too_slow("The call")])
        self._runs.remove(run)
        run.timer, now = None, asyncio.get_running_loop().time()
        # Any of them may be the slow one, so each is tried again alone.
        self._waiting.extendleft(replace(c, rows=0, kind=object(), since=now) for c in run.calls)
        self._start()

    def _finish(self, run: _Run, results: list[Arrays | RequestError]) -> None:
        if run in self._runs:
            self._runs.remove(run)
            if run.timer:
                run.timer.cancel()
                run.timer = None
            self._answer(run.calls, results)
            self._start()

    def _answer(self, calls: list[_Waiting], results: list[Arrays | RequestError]) -> None:
        for call, result in zip(calls, results, strict=True):
            if call.answer.done():
                continue
            if isinstance(result, RequestError):
                call.answer.set_exception(result)
            else:
                call.answer.set_result(result)
