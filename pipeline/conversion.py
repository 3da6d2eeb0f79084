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
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base import errors
from ..base.errors import CellmillError
from ..base.failures import as_cellmill_error
from ..base.files import read_json
from .job import Job
from .publish.publication import Outcome, Publication
from .publish.versions import Versions
from .result import Result, StageResult, failed_result, new_result, verified_in
from .stage_directory import (
    Completed,
    StageDirectory,
    build,
    completed,
    directory_of,
    notes_of,
    plan,
    why_it_runs,
)
from .workspace import Workspace

_log = logging.getLogger("cellmill")
_ENDING = ".ending"  # no stage's name starts with a dot

Ending = tuple[Result, CellmillError | None]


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
        """Removes the journal, and whatever killed runs have left behind."""
        if self._journal:
            self._workspace.release(self._journal)
        with contextlib.suppress(OSError):  # an output may be read-only when nothing is to do
            self._workspace.sweep()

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

    def fail(self, error: CellmillError) -> None:
        """Ends the run with an error that the stage itself could not report."""
        self._close(failed_result(self.job.name, error), error)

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
            result["stages"] = [_row(*step) for step in plan(self.job, done, Path(scratch))]
            result["notes"] = notes_of(self.job, done)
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

    def _build(self, done: Completed, last: str) -> None:
        names = self.job.stage_names
        for name in names[: names.index(last) + 1]:
            stage = directory_of(self.job, name, done)
            if not stage.is_complete():
                reason, started = why_it_runs(stage), time.perf_counter()
                _log.info("%s: running %s (%s)", self.job.name, name, reason)
                build(self.job, stage, done)
                self._write(name, _row(name, stage, reason, time.perf_counter() - started))
            done[name] = stage

    def finish(self) -> Result:
        """Completes every stage, and publishes."""
        done, details = Completed(), dict[str, Any]()
        with self._reported(done, details):
            self._build(done, self.job.stage_names[-1])
            publication = Publication(self.job, done, details)
            details["model"] = _describe(done)

            def write_report(outcome: Outcome) -> None:
                self._write_report(outcome.report, self._result(done, outcome), details)

            result = self._result(done, publication.publish(write_report, _report_name()))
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
            raise error from error.__cause__

    def _write_report(self, name: str, result: Result, details: dict[str, Any]) -> None:
        from .report import write_report

        write_report(name, self.job, result, details)

    def _rows(self, done: Completed) -> list[StageResult]:
        return [self._read(name) or _row(name, stage, None) for name, stage in done.items()]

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


def _describe(done: Completed) -> Any:
    from ..bundle.describe import describe_bundle

    return describe_bundle(done["verify"].path / "bundle")


def _report_name() -> str:
    return f"reports/{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}.html"


def _row(
    name: str, stage: StageDirectory | None, reason: str | None, seconds: float = 0.0
) -> StageResult:
    return StageResult(
        name=name,
        key=stage.key if stage else None,
        path=str(stage.path) if stage else None,
        reused=reason is None,
        seconds=round(seconds, 3),
        reason=reason,
    )
