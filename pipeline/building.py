"""Runs the stages that a job lacks, in order, with other processes working ahead."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..backends.table import COMPILERS
from ..base.isolation import call_isolated, jax_in_background
from ..stages.verification.oracle_process import oracle_process
from .job import Job
from .journal import Journal
from .result import StageResult
from .stage_directory import Completed, StageDirectory, build, directory_of, read_by, why_it_runs

_log = logging.getLogger("cellmill")


class _Pending(NamedTuple):
    """A stage that is ready to run, or is running in the background."""

    reason: str
    finish: Callable[[], float]  # gives the seconds that the stage took


def _is_off(job: Job, name: str) -> bool:
    """Whether it is the stage of a compiler that is given no component."""
    return name in COMPILERS and not job.options.of(COMPILERS[name]).components


def _isolated(job: Job) -> list[str]:
    """The compilers that are on, and run in the JAX process."""
    return [n for n, each in COMPILERS.items() if each.needs_own_process and not _is_off(job, n)]


def stage_result(
    job: Job, name: str, stage: StageDirectory | None, reason: str | None, seconds: float = 0.0
) -> StageResult:
    return StageResult(
        name=name,
        key=stage.key if stage else None,
        path=str(stage.path) if stage else None,
        reused=reason is None,
        seconds=round(seconds, 3),
        reason=reason,
        off=_is_off(job, name),
    )


def _timed_build(job: Job, stage: StageDirectory, done: Completed) -> float:
    started = time.perf_counter()
    build(job, stage, done)
    return time.perf_counter() - started


@dataclass(frozen=True)
class Builder:
    """Fills `done` with a job's stages, and notes in the journal those that it had to run."""

    job: Job
    journal: Journal
    done: Completed

    def build(self, last: str) -> None:
        job, done = self.job, self.done
        names = job.stage_names[: job.stage_names.index(last) + 1]
        with jax_in_background() as background, contextlib.ExitStack() as oracle:
            begun: dict[str, _Pending] = {}
            unprepared = _isolated(job)
            for position, name in enumerate(names):
                stage = directory_of(job, name, done)
                if name in begun:
                    self._run(stage, begun[name])
                elif not stage.is_complete():
                    verifies = "verify" in names[position:]
                    if verifies:  # the framework's import takes seconds
                        with self.journal.step(f"the stage {name}"):
                            oracle.enter_context(oracle_process(job.options.verify, job.source))
                    work = self._pending(stage, done)
                    begun |= self._get_ahead(names[position:], background)
                    for each in [n for n in unprepared if verifies and n in begun | done]:
                        unprepared.remove(each)
                        self._precompile(each, background)
                    self._run(stage, work)
                done[name] = stage

    def _get_ahead(self, due: list[str], background: Executor) -> dict[str, _Pending]:
        """Keeps the JAX process busy while this one runs the first of the `due` stages.

        It imports its libraries, and runs its compiler's stage beside the other compiler's.
        """
        begun = {}
        for name in _isolated(self.job):
            if due[0] in COMPILERS and name in due[1:]:
                if not (stage := directory_of(self.job, name, self.done)).is_complete():
                    reason, run = self._pending(stage, dict(self.done))
                    begun[name] = _Pending(reason, background.submit(run).result)
            elif "verify" in due:
                background.submit(call_isolated, COMPILERS[name].warm_up)
        return begun

    def _precompile(self, name: str, background: Executor) -> None:
        """Queues it behind the compiler's stage. If it fails, verification will say why."""
        from ..stages.verification.precompiling import precompile

        model = self.done[self.job.options.model_stage].path
        compiled = directory_of(self.job, name, self.done).path
        background.submit(call_isolated, precompile, COMPILERS[name], model, compiled)

    def make_whole(self, name: str) -> None:
        """Brings back the files that a stage gave up after publishing, or else runs it again."""
        if not (stage := self.done[name]).restore():
            self._run(stage, self._pending(stage, self.done))

    def _pending(self, stage: StageDirectory, done: Completed) -> _Pending:
        for earlier in read_by(stage.name, done):
            self.make_whole(earlier)
        return _Pending(why_it_runs(stage), partial(_timed_build, self.job, stage, done))

    def _run(self, stage: StageDirectory, work: _Pending) -> None:
        job, name = self.job, stage.name
        if not _is_off(job, name):
            _log.info("%s: running %s (%s)", job.name, name, work.reason)
        with self.journal.step(f"the stage {name}"):
            seconds = work.finish()
        self.journal.write(name, stage_result(job, name, stage, work.reason, seconds))
