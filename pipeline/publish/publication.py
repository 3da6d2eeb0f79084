"""Publishes a verified bundle: runs the gate, gives it a number, and perhaps makes it current."""

from __future__ import annotations

import contextlib
import datetime
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.errors import GateError, listed
from ...base.files import files_under, write_json
from ...bundle.manifest import MANIFEST, Manifest, check_files
from ..job import Job
from ..sources.copies import naming
from ..stage_directory import STAGE_FILE, Completed, digest_in
from ..workspace import Workspace
from .prune import using_version
from .storage import READ_ONLY
from .versions import Record, State, Versions


@dataclass(frozen=True)
class Outcome:
    """What became of the bundle."""

    version: int
    published: bool  # this run changed CURRENT
    withheld: str | None  # why the version is not current
    report: str  # relative to the output
    gate: Any  # its report
    notes: tuple[str, ...] = ()


class Publication:
    """The step after all stages. The gate's findings go into `details`, also on a refusal."""

    def __init__(self, job: Job, done: Completed, details: dict[str, Any] | None = None) -> None:
        self._job, self._done, self._workspace = job, done, Workspace(job.work)
        self._versions = Versions(job.output)
        self._verified = done["verify"].path / "bundle"
        self._extras = {
            f"extras/{stage}/{name}": path
            for stage in job.user_stages
            for name, path in files_under(done[stage].path).items()
            if name != STAGE_FILE
        }
        manifest = Manifest.read(self._verified)
        extras = {name: digest_in(done, path) for name, path in self._extras.items()}
        self._manifest = manifest._replace(files=manifest.files | extras)
        self._checksum: str = self._manifest.to_json()["checksum"]
        self._details = {} if details is None else details
        self._notes: list[str] = []

    def settled(self) -> Outcome | None:
        """The outcome, if an earlier run has left nothing to do."""
        number = self._versions.find(self._checksum)
        state, current = self._versions.state(), self._versions.current()
        if number is None or (record := state.records.get(number)) is None:
            return None
        withheld = self._withheld(number, state, current)
        is_due = number != current and not withheld
        if is_due or record.gate != self._job.gate_key or record.as_of < self._job.as_of:
            return None
        return Outcome(number, False, withheld, record.report, self._versions.gate_of(record))

    def _withheld(self, number: int, state: State, current: int | None) -> str | None:
        job = self._job
        promote = f"'cellmill promote {job.output} {number}' makes it current"
        if number == current:
            return None
        if not job.publish:
            return f"publishing is off; {promote}"
        if current is None:
            return None
        if state.pinned:
            return f"version {current} is pinned; 'cellmill unpin {job.output}' lifts that"
        if job.source_digest in state.held:
            return f"its source was rolled back or replaced by hand; {promote}"
        if self._is_late(state, current):
            return f"version {current} is for a later date; {promote}"
        is_overtaken = job.chosen_under != current
        if is_overtaken and job.choice and job.choice.is_behind(self._versions.source_of(current)):
            return f"version {current} came from a newer export during this run; {promote}"
        return None

    def _is_late(self, state: State, current: int | None) -> bool:
        """Whether this run fills in a date before the current version's."""
        as_of = self._job.as_of
        return bool(as_of and current and self._versions.date_of(current, state) > as_of)

    def _rival(self, number: int | None, current: int | None) -> int | None:
        """The version to gate against. For a late day, the one that was current in its time."""
        versions, state = self._versions, self._versions.state()
        if number == current or not self._is_late(state, current):
            return current
        earlier = (
            each
            for each in reversed(state.before(current))
            if each != number and versions.date_of(each, state) <= self._job.as_of
        )
        return next(filter(versions.exists, earlier), None)

    def publish(self, write_report: Callable[[Outcome], None], report: str) -> Outcome:
        """Gates against whichever version is current at the moment of the switch."""
        versions, store = self._versions, self._versions.store
        while True:
            with contextlib.ExitStack() as stack:
                current = versions.current()
                stack.enter_context(self._using(current))
                number = versions.find(self._checksum)
                if (rival := self._rival(number, current)) != current:
                    stack.enter_context(self._using(rival))
                if number is None:
                    bundle = stack.enter_context(self._assembled())
                    self._gate(bundle, rival, current)
                    number = versions.add(bundle, self._checksum, self._provenance())
                else:
                    self._gate(self._verified, rival, current)
                with store.locked():
                    now = versions.current()
                    if now in (current, number) and versions.exists(number):
                        outcome = self._commit(number, now, report)
                        write_report(outcome)
                        self._record(number, report)
                        return outcome

    def _using(self, number: int | None) -> contextlib.AbstractContextManager[Path]:
        return self._workspace.scratch(using_version(number or 0))

    @contextlib.contextmanager
    def _assembled(self) -> Iterator[Path]:
        """The bundle's files, copied. With links, damage to a stage would reach the version."""
        with self._workspace.scratch("bundle") as scratch:
            bundle = scratch / "bundle"
            write_json(bundle / MANIFEST, self._manifest.to_json())
            (bundle / MANIFEST).chmod(READ_ONLY)
            for name in self._manifest.files:
                (bundle / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._extras.get(name, self._verified / name), bundle / name)
                (bundle / name).chmod(READ_ONLY)
            check_files(bundle, self._manifest)
            yield bundle

    def _gate(self, candidate: Path, rival: int | None, current: int | None) -> None:
        from ...stages.gate import check

        if rival is not None and not self._versions.is_intact(rival):
            self._notes.append(f"version {rival} is missing or damaged, so it was not compared")
            rival, current = None, None if rival == current else current
        elif rival != current:
            compared = f"version {rival}" if rival else "none, since no earlier one is left"
            self._notes.append(f"this date is filled in late, so it was compared with {compared}")
        self._details["compared_with"] = rival
        with naming(self._job.originals), self._job.unchanged():
            live = self._versions.store.local_copy(rival) if rival else None
            result = check(candidate, live, self._job.gate, self._job.options.source.plugins)
        self._details["gate"] = result.report
        if not result.passed:
            stays = f"Version {current} stays current" if current else "Nothing is published"
            raise GateError(listed(f"the gate refused the new model. {stays}:", result.refusals))

    def _keys(self) -> dict[str, str]:
        return {name: stage.key for name, stage in self._done.items()}

    def _provenance(self) -> dict[str, Any]:
        return {
            "name": self._job.name,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "source": self._job.source_location,
            "source_digest": self._job.source_digest,
            "stages": self._keys(),
            **({"as_of": self._job.as_of} if self._job.as_of else {}),
        }

    def _commit(self, number: int, current: int | None, report: str) -> Outcome:
        state = self._versions.state()
        withheld = self._withheld(number, state, current)
        published = number != current and not withheld
        if published:
            self._versions.switch(state, number)
        return Outcome(
            number, published, withheld, report, self._details["gate"], tuple(self._notes)
        )

    def _record(self, number: int, report: str) -> None:
        """Notes the version in the output's state. Until then, later runs take it as unfinished."""
        job, state = self._job, self._versions.state()
        as_of = max(job.as_of, state.records[number].as_of if number in state.records else "")
        state.records[number] = Record(self._checksum, job.gate_key, self._keys(), report, as_of)
        state.last, current = max(state.last, number), self._versions.current()
        is_barred = not job.publish or state.pinned or job.source_digest in state.held
        if self._is_late(state, current) and not is_barred:
            self._versions.fill_in(state, number)
        self._versions.save(state)
