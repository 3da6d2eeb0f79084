"""Runs conversions on Luigi's workers, and sees each through to a result or an error."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call, untyped-decorator"

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import luigi
import luigi.rpc
import luigi.scheduler
import luigi.worker

from ..base.errors import CellmillError, ConfigError
from ..base.failures import as_cellmill_error
from .conversion import Conversion, Ending
from .result import failed_result
from .tasks import Convert, JobTask

_log = logging.getLogger("cellmill")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 4.0
# luigid calls a task done for 10 s after its output is gone, and disables one that keeps failing.
_MOST_IDLE_SECONDS = 90


@contextlib.contextmanager
def quiet(_process: object = None) -> Iterator[None]:
    """Keeps Luigi's log, which has tracebacks, for --debug. Spawned workers enter this too."""
    luigi_log = logging.getLogger("luigi-interface")
    was_disabled, luigi_log.disabled = luigi_log.disabled, not _log.isEnabledFor(logging.DEBUG)
    try:
        yield
    finally:
        luigi_log.disabled = was_disabled


@quiet()
def schedule(conversions: Sequence[Conversion], workers: int, url: str | None) -> list[Ending]:
    """Runs the conversions to their ends.

    Luigi gives up when another worker has a task. This waits for it, and takes over if it fails.
    """
    endings: dict[Conversion, Ending] = {}
    idle = pause = 0.0
    while due := [conversion for conversion in conversions if conversion not in endings]:
        if pause:
            _log.info("waiting for the scheduler: %s", ", ".join(each.job.name for each in due))
            time.sleep(pause)
        pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        try:
            is_busy = _work(due, workers, url)
        except luigi.rpc.RPCError as cause:
            error = ConfigError(f"{url}: the scheduler does not answer. Start luigid there")
            error.__cause__ = cause
            endings |= {conversion: _failed(conversion, error) for conversion in due}
            break
        idle = 0.0 if is_busy else idle + pause
        is_stuck = not url or idle > _MOST_IDLE_SECONDS
        for conversion in due:
            if ending := _ending(conversion, is_stuck):
                endings[conversion] = ending
    return [endings[conversion] for conversion in conversions]


def _failed(conversion: Conversion, cause: Exception) -> Ending:
    error = as_cellmill_error(cause)
    return failed_result(conversion.job.name, error), error


def _ending(conversion: Conversion, is_stuck: bool) -> Ending | None:
    try:
        if ending := conversion.ending():
            return ending
        if result := conversion.settled():
            return result, None
        conversion.begin()  # raises what kept a worker from beginning
    except Exception as cause:
        return _failed(conversion, cause)
    if is_stuck:
        return _failed(conversion, CellmillError("Luigi did not run it. --debug shows why"))
    return None


@JobTask.event_handler(luigi.Event.PROCESS_FAILURE)
@JobTask.event_handler(luigi.Event.TIMEOUT)
def _note_death(task: JobTask, message: str) -> None:
    """A task whose process ended abruptly could not record that, so its worker does."""
    if task.digest and task.conversion.attended:
        task.conversion.fail(CellmillError("a worker died, perhaps for lack of memory or disk"))


def _work(due: Sequence[Conversion], workers: int, url: str | None) -> bool:
    """Runs what the scheduler grants, and says whether another worker has one of the jobs."""
    scheduler: Any = luigi.rpc.RemoteScheduler(url) if url else luigi.scheduler.Scheduler()
    is_main = threading.current_thread() is threading.main_thread()
    with luigi.worker.Worker(
        scheduler,
        worker_processes=workers,
        no_install_shutdown_handler=not is_main,
        task_process_context=f"{__name__}.quiet",
    ) as worker:
        for conversion in due:
            worker.add(Convert.of(conversion))
        worker.run()
    return any(scheduler.task_list("RUNNING", "", search=each.job.digest) for each in due)
