"""Runs a generator on each of several items side by side, and gives what they yield in order."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import queue
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from ...base.errors import CellmillError

Work = Callable[[Any], Iterable[Any]]

_AHEAD = 4  # the items of each worker whose results may wait on the disk


def _follow_parent() -> None:
    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _spool(results: Iterable[Any], path: Path) -> Path:
    with path.open("wb") as file:
        for result in results:
            pickle.dump(result, file, protocol=5)
    return path


def _work_and_spool(work: Work, item: Any, path: Path) -> Path:
    return _spool(work(item), path)


def side_by_side(work: Work, items: Callable[[], Iterable[Any]], workers: int) -> Iterator[Any]:
    """This process is one worker. The others get `work` by pickle, and start up during `items`."""
    context = multiprocessing.get_context("spawn")  # Arrow and fsspec have threads, so no fork
    with (
        tempfile.TemporaryDirectory(prefix="cellmill-") as scratch,
        ProcessPoolExecutor(workers - 1, context, _follow_parent) as processes,
        ThreadPoolExecutor(workers) as threads,
    ):
        idle: queue.SimpleQueue[bool] = queue.SimpleQueue()  # of each worker: is it this process?
        idle.put(True)
        ended = threading.Event()
        for _ in range(workers - 1):
            processes.submit(callable, work).add_done_callback(lambda _: idle.put(False))

        def run(item: Any, path: Path) -> Path:
            is_here = idle.get()
            try:
                if is_here:
                    return _spool(takewhile(lambda _: not ended.is_set(), work(item)), path)
                return processes.submit(_work_and_spool, work, item, path).result()
            except BrokenExecutor as cause:
                raise CellmillError("a worker was killed. If memory ran out, use fewer") from cause
            finally:
                idle.put(is_here)

        tasks = (threads.submit(run, x, Path(scratch, str(at))) for at, x in enumerate(items()))
        try:
            ahead = deque(islice(tasks, _AHEAD * workers))
            while ahead:
                path = ahead.popleft().result()
                ahead.extend(islice(tasks, 1))
                with path.open("rb") as file:
                    while file.peek(1):
                        yield pickle.load(file)
                path.unlink()
        finally:
            ended.set()
            threads.shutdown(cancel_futures=True)
