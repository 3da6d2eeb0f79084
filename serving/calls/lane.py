"""The queue of one signature of one version.

No request waits for a batch to fill: a batch is whatever was read together, or arrived while the
workers were busy. Only the event loop's thread touches the queue, so there are no locks.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import Array
from ..errors import RequestError, as_refusal
from ..metrics import Histogram

Arrays = Mapping[str, Array]
ModelCall = Callable[[Arrays], Arrays]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# There are more threads than one lane may use, so that a slow model does not hold up the others.
_WORKERS = ThreadPoolExecutor(4 * _CORES, "cellmill-call")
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


class Batching(NamedTuple):
    """How the calls of a signature with independent rows are joined."""

    function: ModelCall
    input_count: int  # a call that leaves an input to its default is not joined
    max_rows: int


class Lane:
    def __init__(
        self,
        function: ModelCall,
        batches: Histogram,
        batching: Batching | None = None,
        *,
        steady: bool = False,
        ordered: bool = False,
    ) -> None:
        """If `steady`, a call's time follows from its shapes. If `ordered`, one runs at a time."""
        self._function, self._batches = function, batches
        self._joined, self._input_count, self._max_rows = batching or (function, 0, 1)
        self._steady = steady and not ordered
        self._max_running = 1 if ordered else _CORES
        self._quick_rows: dict[Hashable, int] = {}  # by kind, the most that were quick
        self._waiting: deque[_Waiting] = deque()
        self._running = self._last_batch = self._direct_calls = 0
        self._is_due = False

    def _classify(self, inputs: Arrays) -> tuple[int, Hashable]:
        """A call's rows and kind. One with none or with uneven ones must fail as it would alone."""
        if len(inputs) == self._input_count:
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
        self._waiting.append(_Waiting(inputs, rows, kind, requests, answer))
        if not self._is_due and self._running < self._max_running:
            self._is_due = True
            loop.call_soon(self._start)  # after the other requests that were read with this one
        try:
            return await answer
        finally:
            del answer  # or its error, through this frame, would keep itself and the inputs alive

    def _start(self) -> None:
        self._is_due = False
        while self._waiting and self._running < self._max_running:
            # Another worker joins in only for a batch as large: small ones cost more for each row.
            if self._running and sum([c.requests for c in self._waiting]) < self._last_batch:
                return
            if not (calls := self._take()):
                continue
            self._batches.observe(requests := sum([call.requests for call in calls]))
            if sum([call.rows for call in calls]) <= self._quick_rows.get(calls[0].kind, -1):
                self._direct_calls = 0 if calls[1:] else _DIRECT_CALLS
                self._answer(calls, self._results(calls))
            else:
                self._running += 1
                self._last_batch = requests
                _WORKERS.submit(self._compute, calls, asyncio.get_running_loop())

    def _take(self) -> list[_Waiting]:
        """The oldest call and those that can run with it, less any whose client has given up."""
        first = self._waiting.popleft()
        calls = [first]
        if first.rows and self._waiting:
            row_bytes = sum(x.nbytes for x in first.inputs.values()) // first.rows
            room = min(self._max_rows, _MAX_BATCH_BYTES // max(row_bytes, 1)) - first.rows
            passed = []
            while self._waiting and room > 0:
                call = self._waiting.popleft()
                if call.kind == first.kind and call.rows <= room:
                    calls.append(call)
                    room -= call.rows
                else:
                    passed.append(call)
            self._waiting.extendleft(reversed(passed))
        return [call for call in calls if not call.answer.done()]

    def _compute(self, calls: list[_Waiting], loop: asyncio.AbstractEventLoop) -> None:
        loop.call_soon_threadsafe(self._finish, calls, self._results(calls))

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
            if not calls[1:]:
                refusal = as_refusal(cause)  # a copy holds no frames, and so no arrays
                return [RequestError(str(refusal), refusal.code, refusal.http_status)]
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

    def _finish(self, calls: list[_Waiting], results: list[Arrays | RequestError]) -> None:
        self._running -= 1
        self._answer(calls, results)
        self._start()

    def _answer(self, calls: list[_Waiting], results: list[Arrays | RequestError]) -> None:
        for call, result in zip(calls, results, strict=True):
            if call.answer.done():
                continue
            if isinstance(result, RequestError):
                call.answer.set_exception(result)
            else:
                call.answer.set_result(result)
