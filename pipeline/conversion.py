"""One run of one job. Luigi's tasks and `convert` are both thin shells around it.

A run may span several processes, so what each step did is kept in a journal: a scratch folder,
which also tells `prune` that a conversion is running.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..backends.table import COMPILERS
from ..base import errors
from ..base.errors import CellmillError, GateError, VerificationError
from ..base.failures import as_cellmill_error
from ..base.files import read_json
from ..base.isolation import ProcessDied, call_isolated, jax_in_background
from ..base.plugins import PluginError
from ..stages.verification.oracle_process import oracle_process
from .job import Job
from .progress import showing_progress
from .publish.publication import Outcome, Publication
from .publish.trimming import trim
from .publish.versions import Versions
from .result import Result, StageResult, failed_result, new_result, verified_in
from .stage_directory import (
    TRIMMED,
    Completed,
    StageDirectory,
    build,
    completed,
    directory_of,
    notes_of,
    plan,
    read_by,
    why_it_runs,
)
from .workspace import Workspace

_log = logging.getLogger("cellmill")
_ENDING, _STEP = ".ending", ".step"  # no stage's name starts with a dot
_PUBLISHING = "the gate and publishing"

Ending = tuple[Result, CellmillError | None]


class _Pending(NamedTuple):
    """A stage that is ready to run, or is running in the background."""

    reason: str
    finish: Callable[[], float]  # gives the seconds that the stage took


class Conversion:
    """Builds the stages that a job still lacks, publishes the bundle, and reports."""

    def __init__(self, job: Job, *, attended: bool = False) -> None:
        self.job = job
        self.attended = attended  # its maker reads the ending, and then calls `end`
        self._workspace = Workspace(job.work)
        self._journal: Path | None = None
        self._ending: Ending | None = None

    def begin(self) -> None:
        """Opens the journal, unless it is open."""
        if self._journal is None or not self._journal.is_dir():
            versions = Versions(self.job.output)
            versions.current()  # refuses a folder that is not ours, before writing to it
            versions.state()
            self._workspace.sweep()
            self._journal, self._ending = self._workspace.hold("run"), None

    def end(self) -> None:
        """Removes the journal, what killed runs have left, and what a version now holds."""
        if self._journal:
            self._workspace.release(self._journal)
        with contextlib.suppress(OSError):  # an output may be read-only when nothing is to do
            self._workspace.sweep()
        with contextlib.suppress(OSError, CellmillError):  # the next run does it, or says why not
            trim(self.job.output, only_current=self._journal is None)

    def _write(self, name: str, value: Any) -> None:
        if self._journal:
            (self._journal / name).write_text(json.dumps(value))

    def _read(self, name: str) -> Any:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return self._journal and json.loads((self._journal / name).read_bytes())
        return None

    def ending(self) -> Ending | None:
        """How the run ended, in whichever process of this worker."""
        if self._ending is None and (written := self._read(_ENDING)):
            result, kind = written
            return result, getattr(errors, kind)(result["error"]) if kind else None
        return self._ending

    def _close(self, result: Result, error: CellmillError | None) -> None:
        self._ending = result, error
        kinds = (kind.__name__ for kind in type(error).__mro__ if kind in vars(errors).values())
        with contextlib.suppress(OSError):
            self._write(_ENDING, [result, next(kinds, None)])

    def died(self, how: str) -> Ending:
        """Ends a run whose process could not report its own end, such as one that was killed."""
        error = self._in_step(self._read(_STEP), ProcessDied(how))
        done = Completed()
        with contextlib.suppress(OSError, CellmillError):
            done = completed(self.job)
        return self._failed(error, done, {}), error

    def _in_step(self, step: str | None, error: CellmillError) -> CellmillError:
        """Adds the model and the step to an error that cannot know them."""
        error.args = (f"{self.job.name}: {f'in {step}, ' if step else ''}{error}",)
        return error

    @contextlib.contextmanager
    def _step(self, title: str) -> Iterator[None]:
        self._write(_STEP, title)
        try:
            with showing_progress(self.job.name, f"in {title}"):
                yield
        except (Exception, SystemExit) as cause:  # a plug-in's `exit(0)` is no success
            error = as_cellmill_error(cause)
            if isinstance(error, PluginError | ProcessDied):
                self._in_step(title, error)
            raise error from error.__cause__
        with contextlib.suppress(OSError):
            self._write(_STEP, None)

    def settled(self) -> Result | None:
        """The result, if there is nothing to do. Finding out writes nothing."""
        done = completed(self.job)
        is_built = len(done) == len(self.job.stage_names)
        outcome = Publication(self.job, done).settled() if is_built else None
        return self._result(done, outcome) if outcome else None

    def plan(self) -> Result:
        """What a run would do."""
        done, result = Completed(), new_result(self.job.name, "planned")
        with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
            result["stages"] = [self._row(*step) for step in plan(self.job, done, Path(scratch))]
            result["notes"] = notes_of(self.job, done)
            due = [stage["name"] for stage in result["stages"] if not stage["reused"]]
            read = {earlier for name in due for earlier in read_by(name, done)}
            for row in result["stages"]:
                if (
                    row["reused"]
                    and row["name"] in read
                    and not done[row["name"]].can_be_restored()
                ):
                    row["reused"], row["reason"] = False, TRIMMED
        if all(stage["reused"] for stage in result["stages"]):
            if outcome := Publication(self.job, done).settled():
                return self._result(done, outcome)
            result["notes"].append("the gate would run, since this bundle is not yet published")
        return result

    def build(self, name: str) -> None:
        """Completes a stage, and any before it."""
        done = Completed()
        with self._reported(done, {}):
            self._build(done, name)
            self._make_whole(name, done)

    def _build(self, done: Completed, last: str) -> None:
        names = self.job.stage_names
        names = names[: names.index(last) + 1]
        with jax_in_background() as background, contextlib.ExitStack() as oracle:
            begun: dict[str, _Pending] = {}
            for position, name in enumerate(names):
                stage = directory_of(self.job, name, done)
                if name in begun:
                    self._run(stage, begun[name])
                elif not stage.is_complete():
                    if "verify" in names[position:]:  # the framework's import takes seconds
                        with self._step(f"the stage {name}"):
                            job = self.job
                            oracle.enter_context(oracle_process(job.options.verify, job.source))
                    work = self._pending(stage, done)
                    begun |= self._get_ahead(names[position:], done, background)
                    self._run(stage, work)
                done[name] = stage

    def _get_ahead(
        self, due: list[str], done: Completed, background: Executor
    ) -> dict[str, _Pending]:
        """Keeps the JAX process busy while this one runs the first of the `due` stages.

        It imports its libraries, and runs its compiler's stage beside the other compiler's.
        """
        begun = {}
        for name, compiler in COMPILERS.items():
            if not compiler.needs_own_process or self._is_off(name):
                continue
            if due[0] in COMPILERS and name in due[1:]:
                if not (stage := directory_of(self.job, name, done)).is_complete():
                    reason, run = self._pending(stage, dict(done))
                    begun[name] = _Pending(reason, background.submit(run).result)
            elif "verify" in due:
                background.submit(call_isolated, compiler.warm_up)
        return begun

    def _make_whole(self, name: str, done: Completed) -> None:
        if not done[name].restore():
            self._run(done[name], self._pending(done[name], done))

    def _pending(self, stage: StageDirectory, done: Completed) -> _Pending:
        for earlier in read_by(stage.name, done):
            self._make_whole(earlier, done)
        return _Pending(why_it_runs(stage), partial(_timed_build, self.job, stage, done))

    def _run(self, stage: StageDirectory, work: _Pending) -> None:
        name, reason = stage.name, work.reason
        if not self._is_off(name):
            _log.info("%s: running %s (%s)", self.job.name, name, reason)
        with self._step(f"the stage {name}"):
            seconds = work.finish()
        self._write(name, self._row(name, stage, reason, seconds))

    def _is_off(self, name: str) -> bool:
        """Whether it is the stage of a compiler that is given no component."""
        return name in COMPILERS and not self.job.options.of(COMPILERS[name]).components

    def _row(
        self, name: str, stage: StageDirectory | None, reason: str | None, seconds: float = 0.0
    ) -> StageResult:
        return StageResult(
            name=name,
            key=stage.key if stage else None,
            path=str(stage.path) if stage else None,
            reused=reason is None,
            seconds=round(seconds, 3),
            reason=reason,
            off=self._is_off(name),
        )

    def finish(self) -> Result:
        """Completes every stage, and publishes."""
        done, details = Completed(), dict[str, Any]()
        with self._reported(done, details):
            self._build(done, self.job.stage_names[-1])
            for name in ("verify", *self.job.user_stages):
                self._make_whole(name, done)
            publication = Publication(self.job, done, details)
            details["model"] = _describe(done)

            def write_report(outcome: Outcome) -> None:
                self._write_report(outcome.report, self._result(done, outcome), details)

            with self._step(_PUBLISHING):
                outcome = publication.publish(write_report, _report_name())
            result = self._result(done, outcome)
        self._close(result, None)
        return result

    @contextlib.contextmanager
    def _reported(self, done: Completed, details: dict[str, Any]) -> Iterator[None]:
        """Gives any failure its report, and leaves it in the journal."""
        self.begin()
        try:
            yield
        except Exception as cause:
            error = as_cellmill_error(cause)
            if self.job.as_of and isinstance(error, GateError | VerificationError):
                skip = f"cellmill skip {self.job.output} {self.job.as_of}"
                error.args = (f"{error}\nTo give up on this date, run '{skip}'",)
            self._failed(error, done, details)
            raise error from error.__cause__

    def _failed(self, error: CellmillError, done: Completed, details: dict[str, Any]) -> Result:
        result = failed_result(self.job.name, error)
        details["verification"] = getattr(error, "report", None)
        result["verified"] = verified_in(details["verification"])
        with contextlib.suppress(OSError, CellmillError):  # the first failure is the news
            result["stages"], result["notes"] = self._rows(done), notes_of(self.job, done)
            name = _report_name()
            with Versions(self.job.output).store.locked():
                located: Result = {**result, "report": f"{self.job.output}/{name}"}
                self._write_report(name, located, details)
            result = located
        self._close(result, error)
        return result

    def _write_report(self, name: str, result: Result, details: dict[str, Any]) -> None:
        from .report import write_report

        write_report(name, self.job, result, details)

    def _rows(self, done: Completed) -> list[StageResult]:
        return [self._read(name) or self._row(name, stage, None) for name, stage in done.items()]

    def _result(self, done: Completed, outcome: Outcome) -> Result:
        result = new_result(self.job.name, "published" if outcome.published else "unchanged")
        result["version"], result["published"] = outcome.version, outcome.published
        result["bundle"] = Versions(self.job.output).location(outcome.version)
        result["report"] = f"{self.job.output}/{outcome.report}"
        result["stages"], result["notes"] = (
            self._rows(done),
            [*notes_of(self.job, done), *outcome.notes],
        )
        result["verified"] = verified_in(read_json(done["verify"].path / "report.json"))
        if outcome.withheld:
            result["status"] = "withheld"
            result["notes"].append(f"version {outcome.version} is not current: {outcome.withheld}")
        return result


def _timed_build(job: Job, stage: StageDirectory, done: Completed) -> float:
    started = time.perf_counter()
    build(job, stage, done)
    return time.perf_counter() - started


def _describe(done: Completed) -> Any:
    from ..bundle.describe import describe_bundle

    return describe_bundle(done["verify"].path / "bundle")


def _report_name() -> str:
    return f"reports/{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}.html"
