"""One run of one job. Luigi's tasks and `convert` are both thin shells around it."""

from __future__ import annotations

import contextlib
import datetime
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..base.errors import CellmillError, GateError, InputError, VerificationError
from ..base.failures import as_cellmill_error
from ..base.files import read_json
from ..base.isolation import ProcessDied
from ..bundle.verified import verified_in
from ..stages.catalog import QUANTIZATION_FILE, SPEED_FILE
from .building import Builder, stage_result
from .job import Job
from .journal import Ending, Journal
from .publish.publication import Outcome, Publication
from .publish.trimming import trim
from .publish.versions import Versions
from .report import write_report
from .result import Result, failed_result, new_result
from .stage_directory import TRIMMED, Completed, completed, notes_of, plan, read_by
from .workspace import Workspace

_UNQUOTED = "Some of the data cannot be read. The run's own output has the reason, which quotes it."


class Conversion:
    """Builds the stages that a job still lacks, publishes the bundle, and reports."""

    def __init__(self, job: Job, *, attended: bool = False) -> None:
        self.job = job
        self.attended = attended  # its maker reads the ending, and then calls `end`
        self.journal = Journal(job.name)
        self._workspace = Workspace(job.work)

    def begin(self) -> None:
        """Opens the journal, unless it is open."""
        if not (self.journal.folder and self.journal.folder.is_dir()):
            versions = Versions(self.job.output)
            versions.current()  # refuses a folder that is not ours, before writing to it
            versions.state()
            self.journal.open(self._workspace)

    def end(self) -> None:
        """Removes the journal, what killed runs have left, and what a version now holds."""
        if self.journal.folder:
            self._workspace.release(self.journal.folder)
        with contextlib.suppress(OSError):  # an output may be read-only when nothing is to do
            self._workspace.sweep()
        with contextlib.suppress(OSError, CellmillError):  # the next run does it, or says why not
            trim(self.job.output, only_current=self.journal.folder is None)

    def died(self, how: str) -> Ending:
        """Ends a run whose process could not report its own end, such as one that was killed."""
        error, done = self.journal.located(ProcessDied(how)), Completed()
        with contextlib.suppress(OSError, CellmillError):
            done = completed(self.job)
        return self._failed(error, done, {}), error

    def settled(self) -> Result | None:
        """The result, if there is nothing to do. Finding out writes nothing."""
        done = completed(self.job)
        is_built = len(done) == len(self.job.stage_names)
        outcome = Publication(self.job, done).settled() if is_built else None
        return self._result(done, outcome) if outcome else None

    def plan(self) -> Result:
        """What a run would do."""
        job, done, result = self.job, Completed(), new_result(self.job.name, "planned")
        with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
            rows = [stage_result(job, *step) for step in plan(job, done, Path(scratch))]
            result["stages"], result["notes"] = rows, notes_of(job, done)
            read = {
                name for row in rows if not row["reused"] for name in read_by(row["name"], done)
            }
            for row in rows:
                if (
                    row["reused"]
                    and row["name"] in read
                    and not done[row["name"]].can_be_restored()
                ):
                    row["reused"], row["reason"] = False, TRIMMED
        if all(row["reused"] for row in rows):
            if outcome := Publication(job, done).settled():
                return self._result(done, outcome)
            result["notes"].append("the gate would run, since this bundle is not yet published")
        return result

    def build(self, name: str) -> None:
        """Completes a stage, and any before it."""
        with self._reported({}) as builder:
            builder.build(name)
            builder.make_whole(name)

    def finish(self) -> Result:
        """Completes every stage, and publishes."""
        job, details = self.job, dict[str, Any]()
        with self._reported(details) as builder:
            builder.build(job.stage_names[-1])
            for name in ("verify", *job.user_stages):
                builder.make_whole(name)
            done = builder.done
            details["bundle"] = done["verify"].path / "bundle"

            def report(outcome: Outcome) -> None:
                write_report(outcome.report, job, self._result(done, outcome), details)

            with self.journal.step("the gate and publishing"):
                outcome = Publication(job, done, details).publish(report, _report_name())
            result = self._result(done, outcome)
        self.journal.close(result, None)
        return result

    @contextlib.contextmanager
    def _reported(self, details: dict[str, Any]) -> Iterator[Builder]:
        """Gives any failure its report, and leaves it in the journal."""
        self.begin()
        builder = Builder(self.job, self.journal, {})
        try:
            yield builder
        except Exception as cause:
            error = as_cellmill_error(cause)
            if self.job.as_of and isinstance(error, GateError | VerificationError):
                skip = f"cellmill skip {self.job.output} {self.job.as_of}"
                error.args = (f"{error}\nTo give up on this date, run '{skip}'",)
            self._failed(error, builder.done, details)
            raise error from error.__cause__

    def _failed(self, error: CellmillError, done: Completed, details: dict[str, Any]) -> Result:
        result, name = failed_result(self.job.name, error), _report_name()
        details["verification"] = getattr(error, "report", None)
        result["verified"] = verified_in(details["verification"])
        with contextlib.suppress(OSError, CellmillError):  # the first failure is the news
            self._fill_in(result, done, details.get("gate"))
            stored: Result = {**result, "report": f"{self.job.output}/{name}"}
            if isinstance(error, InputError):
                stored["error"] = _UNQUOTED
            with Versions(self.job.output).store.locked():
                write_report(name, self.job, stored, details)
            result["report"] = stored["report"]
        self.journal.close(result, error)
        return result

    def _fill_in(self, result: Result, done: Completed, gate: Any) -> None:
        """Adds what the finished stages and the gate have to say."""
        job, read = self.job, self.journal.read
        result["stages"] = [read(n) or stage_result(job, n, each, None) for n, each in done.items()]
        result["notes"] = [*notes_of(job, done), *(gate or {}).get("notes", ())]
        result["metrics"] = gate and gate["metrics"]
        if "quantize" in done:
            files = (done["quantize"].path / name for name in (QUANTIZATION_FILE, SPEED_FILE))
            result["quantized"], result["speed_up"] = map(read_json, files)
        if "verify" in done:
            result["verified"] = verified_in(read_json(done["verify"].path / "report.json"))

    def _result(self, done: Completed, outcome: Outcome) -> Result:
        result = new_result(self.job.name, "published" if outcome.published else "unchanged")
        result["version"], result["published"] = outcome.version, outcome.published
        result["bundle"] = Versions(self.job.output).location(outcome.version)
        result["report"] = f"{self.job.output}/{outcome.report}"
        self._fill_in(result, done, outcome.gate)
        result["notes"] += outcome.notes
        if outcome.withheld:
            result["status"] = "withheld"
            result["notes"].append(f"version {outcome.version} is not current: {outcome.withheld}")
        return result


def _report_name() -> str:
    return f"reports/{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%fZ}.html"
