"""The queue of one signature of one version.

No request waits for a batch to fill: a batch is whatever arrived while the workers were busy. All
but `_compute` runs on the event loop's thread, so there are no locks.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import Array
from ..errors import Refusal, as_refusal
from ..metrics import Histogram

Arrays = Mapping[str, Array]
Function = Callable[[Arrays], Arrays]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# There are more threads than one lane may use, so that a slow model does not hold up the others.
_WORKERS = ThreadPoolExecutor(4 * _CORES, "cellmill-call")
# A call that takes less than this is cheaper than handing it to a thread.
_QUICK_SECONDS = 50e-6
_MAX_QUICK_SHAPES = 1024
_MAX_BATCH_BYTES = 16 << 20


class _Call(NamedTuple):
    inputs: Arrays
    rows: int
    kind: Hashable  # calls of one kind can share a batch. None stands alone
    answer: asyncio.Future[Arrays]


class Batching(NamedTuple):
    """How the calls of a signature with independent rows are joined."""

    function: Function
    input_count: int  # a call that leaves an input to its default is not joined
    max_rows: int


class Lane:
    def __init__(
        self,
        function: Function,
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
        self._quick: set[Hashable] = set()
        self._waiting: deque[_Call] = deque()
        self._running = self._last_batch = 0
        self._is_due = False

    def run_if_quick(self, inputs: Arrays) -> Arrays | None:
        """The outputs, if calls with these shapes have been too quick to be worth queueing."""
        if self._quick and tuple([(n, x.shape) for n, x in inputs.items()]) in self._quick:
            return self._function(inputs)
        return None

    async def run(self, inputs: Arrays) -> Arrays:
        outputs = self.run_if_quick(inputs)
        return await self.enqueue(inputs) if outputs is None else outputs

    def enqueue(self, inputs: Arrays) -> asyncio.Future[Arrays]:
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        rows, kind = 0, None
        if self._max_rows > 1 and len(inputs) == self._input_count:
            counts = {len(x) if x.ndim else 0 for x in inputs.values()}
            rows = counts.pop()
            # Among others, a call with no rows or with uneven ones might not fail as it should.
            if rows and not counts:
                kind = tuple([(name, x.shape[1:]) for name, x in inputs.items()])
        self._waiting.append(_Call(inputs, rows, kind, answer))
        if not self._is_due and self._running < self._max_running:
            self._is_due = True
            loop.call_soon(self._start)  # after the other requests that were read with this one
        return answer

    def _start(self) -> None:
        self._is_due = False
        while self._waiting and self._running < self._max_running:
            # Another worker joins in only for a batch as large: small ones cost more for each row.
            if self._running and len(self._waiting) < self._last_batch:
                return
            if calls := self._take():
                self._running += 1
                self._last_batch = len(calls)
                self._batches.observe(len(calls))
                _WORKERS.submit(self._compute, calls, asyncio.get_running_loop())

    def _take(self) -> list[_Call]:
        """The oldest call and those that can run with it, less any whose client has given up."""
        first = self._waiting.popleft()
        calls = [first]
        if first.kind is not None and self._waiting:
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

    def _compute(self, calls: list[_Call], loop: asyncio.AbstractEventLoop) -> None:
        loop.call_soon_threadsafe(self._finish, calls, self._results(calls))

    def _results(self, calls: list[_Call]) -> list[Arrays | Refusal]:
        try:
            return self._together(calls) if calls[1:] else [self._alone(calls[0].inputs)]
        except Exception as cause:
            if not calls[1:]:
                refusal = as_refusal(cause)  # a copy holds no frames, and so no arrays
                return [Refusal(str(refusal), refusal.code, refusal.http_status)]
        # Halving finds the calls at fault, and each of them gets the error that it would alone.
        middle = len(calls) // 2
        return self._results(calls[:middle]) + self._results(calls[middle:])

    def _alone(self, inputs: Arrays) -> Arrays:
        start = time.perf_counter()
        outputs = self._function(inputs)
        if self._steady and time.perf_counter() - start < _QUICK_SECONDS:
            if len(self._quick) >= _MAX_QUICK_SHAPES:
                self._quick.clear()
            self._quick.add(tuple([(name, x.shape) for name, x in inputs.items()]))
        return outputs

    def _together(self, calls: list[_Call]) -> list[Arrays | Refusal]:
        joined = {name: np.concatenate([c.inputs[name] for c in calls]) for name in calls[0].inputs}
        outputs = self._joined(joined).items()
        results: list[Arrays | Refusal] = []
        start = 0
        for call in calls:
            rows = slice(start, start := start + call.rows)
            results.append({name: x[rows] for name, x in outputs})
        return results

    def _finish(self, calls: list[_Call], results: list[Arrays | Refusal]) -> None:
        self._running -= 1
        for call, result in zip(calls, results, strict=True):
            if call.answer.done():
                continue
            if isinstance(result, Refusal):
                call.answer.set_exception(result)
            else:
                call.answer.set_result(result)
        self._start()
