"""Runs conversions on Luigi's workers, and sees each through to a result or an error."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call"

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
from luigi.metrics import MetricsCollectors

from ..base.errors import CellmillError, ConfigError
from ..base.failures import as_cellmill_error
from ..base.isolation import has_native_threads
from .conversion import Conversion
from .journal import Ending
from .result import failed_result
from .tasks.convert import Convert

_log = logging.getLogger("cellmill")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 4.0
# luigid calls a task done for 10 s after its output is gone, and disables one that keeps failing.
_MOST_IDLE_SECONDS = 90

# A luigi.cfg is written for its owner's pipelines. This worker is a command that must end, run
# every model, and report for itself, so these settings are not taken from there.
_WORKER_SETTINGS = {
    "id": "",  # two machines with one id would each be given the other's running tasks
    "keep_alive": False,
    "task_limit": None,
    "wait_interval": 0.5,  # how long a death goes unnoticed
    "wait_jitter": 0.0,
    "max_reschedules": 1,
    "check_unfulfilled_deps": False,  # a task builds whatever it lacks
    "check_complete_on_run": False,
    "cache_task_completion": False,
    "send_failure_email": False,
    "task_process_context": f"{__name__}.quiet",
}
_LOCAL_SCHEDULER_SETTINGS = {
    "prune_on_get_work": False,  # only pruning retries a failed task, or drops a slow worker
    "record_task_history": False,
    "batch_emails": False,
    "metrics_collector": MetricsCollectors.default,
}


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
        if ending := conversion.journal.ending():
            return ending
        if result := conversion.settled():
            return result, None
        conversion.begin()  # raises what kept a worker from beginning
    except Exception as cause:
        return _failed(conversion, cause)
    if is_stuck:
        return _failed(
            conversion,
            CellmillError("Luigi did not run it. Is the scheduler paused? --debug shows why"),
        )
    return None


class _Luigid(luigi.rpc.RemoteScheduler):
    """Grants no more work once a task has failed, since luigid may offer that one for ever.

    The worker then ends, and the next is given only the conversions that are still due.
    """

    _has_failed = False

    def add_task(self, **task: Any) -> Any:
        self._has_failed |= task.get("status") == "FAILED"
        return super().add_task(**task)  # type: ignore[misc]

    def get_work(self, **worker: Any) -> Any:
        if self._has_failed:
            counts = ("n_pending_tasks", "n_unique_pending", "n_pending_last_scheduled")
            return {"task_id": None, "running_tasks": [], **dict.fromkeys(counts, 0)}
        return super().get_work(**worker)  # type: ignore[misc]


def _work(due: Sequence[Conversion], workers: int, url: str | None) -> bool:
    """Runs what the scheduler grants, and says whether another worker has one of the jobs."""
    scheduler: Any = _Luigid(url) if url else luigi.scheduler.Scheduler(**_LOCAL_SCHEDULER_SETTINGS)
    with luigi.worker.Worker(
        scheduler,
        worker_processes=workers,
        no_install_shutdown_handler=threading.current_thread() is not threading.main_thread(),
        force_multiprocessing=not has_native_threads(),  # so that one model's crash stops no other
        **_WORKER_SETTINGS,
    ) as worker:
        for conversion in due:
            worker.add(Convert.of(conversion))
        worker.run()
    for conversion in due:
        disabled = scheduler.task_list("DISABLED", "", search=conversion.job.digest)
        if disabled and not conversion.journal.ending():
            conversion.died(
                f"the scheduler has disabled {min(disabled)} after failures. Re-enable it there"
            )
    return any(scheduler.task_list("RUNNING", "", search=each.job.digest) for each in due)
