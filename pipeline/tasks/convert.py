"""`Convert`, the Luigi task that publishes, and that users subclass."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call, untyped-decorator, call-arg"

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import luigi
from luigi.task import MixinNaiveBulkComplete

from ...base.errors import CellmillError, ConfigError, SourceNotReadyError
from ..config.reader import RawConfig, as_override
from ..conversion import Conversion
from ..publish.versions import Versions
from ..result import new_result
from .stages import FolderTarget, JobTask, conversions, raw_configs, resolve


class Convert(MixinNaiveBulkComplete, JobTask):
    """Publishes the verified bundle. `output()` is the bundle to deploy.

    That is the current version if this one is withheld, unless publishing is off.

    With a digest, this is the last task of one job's chain. Without one, the job cannot be known
    yet: the task has a training task, a date or several models. It then runs a plain `Convert`
    for each model, once `upstream()` is done.
    """

    def upstream(self) -> Any:
        """Override to give the tasks that make the source, as in `requires`."""
        return []

    def settings(self) -> Mapping[str, Any]:
        """Override to change the config, by dotted key: `{"source.model": path}`."""
        return {}

    @classmethod
    def _resolves_early(cls) -> bool:
        is_plain = cls.upstream is Convert.upstream and cls.settings is Convert.settings
        return is_plain and cls.get_param_names() == Convert.get_param_names()

    @classmethod
    def of(cls, conversion: Conversion) -> Convert:
        """The task for a conversion that is already resolved, perhaps from no file."""
        job = conversion.job
        conversions[job.digest] = conversion
        task: Convert = cls(config=job.output, model=job.name, digest=job.digest)
        task.conversion = conversion
        return task

    def _date(self) -> str:
        dates = [value for value in self.param_kwargs.values() if isinstance(value, datetime.date)]
        return dates[0].isoformat() if dates else self.as_of

    def _overrides(self) -> list[str]:
        return [*self.overrides, *(as_override(*item) for item in self.settings().items())]

    def _models(self) -> list[RawConfig]:
        return raw_configs({"config": self.config, "model": self.model}, self._overrides())

    def _parts(self) -> list[Convert]:
        shared = {"overrides": self._overrides(), "no_publish": self.no_publish}
        return [
            Convert(config=self.config, model=raw.name, as_of=self._date(), **shared)
            for raw in self._models()
            if not self._is_skipped(raw)
        ]

    def _is_dated(self) -> bool:
        return bool(self._date()) and type(self) is not Convert

    def _is_skipped(self, raw: RawConfig) -> bool:
        with contextlib.suppress(CellmillError, OSError):  # the model's own task reports that
            return self._is_dated() and Versions(raw.check().output).state().skips(self._date())
        return False

    def _dated_bundle(self, raw: RawConfig) -> FolderTarget | None:
        """The bundle that a date hands on, or None if that date is not done.

        A date stays done when later ones have replaced its source and its version.
        """
        versions = Versions(raw.check().output)
        state = versions.state()
        number = state.dates.get(self.task_id)
        if not number and not state.skips(self._date()):
            return None
        current = versions.current()
        if not number or not (
            self.no_publish or versions.was_current_in_turn(number, state, current)
        ):
            number = current
        return FolderTarget(versions.location(number) if number else None)

    def _own_bundle(self) -> FolderTarget | None:
        if not self.digest or (result := self.conversion.settled()) is None:
            return None
        job = self.conversion.job
        versions = Versions(job.output)
        current = versions.current() if job.publish and result["status"] == "withheld" else None
        return FolderTarget(versions.location(current) if current else result["bundle"])

    def _bundles(self) -> list[FolderTarget | None]:
        """What each model gives, or None if it is not done."""
        if self.digest:
            return [self._own_bundle()]
        try:
            if self._is_dated():
                return [self._dated_bundle(raw) for raw in self._models()]
            if not all(task.complete() for task in luigi.task.flatten(self.upstream())):
                return [None] * len(self._models())
            return [part._own_bundle() for part in self._parts()]
        except ConfigError:
            return [None]

    def requires(self) -> Any:
        if self.digest:
            return self._stage_task(self.conversion.job.stage_names[-1])
        return self.upstream()

    def complete(self) -> bool:
        return all(self._bundles())

    def output(self) -> FolderTarget | list[FolderTarget]:
        bundles = [bundle or FolderTarget(None) for bundle in self._bundles()]
        return bundles if len(bundles) > 1 else bundles[0]

    def run(self) -> Iterator[list[Convert]]:
        if self.digest:
            self._show_progress("publish", len(self.conversion.job.stage_names))
            self._tell(self.conversion.finish())
            self._end()
            return
        parts = self._parts()
        if len(parts) == 1 and not parts[0].digest:
            resolve(parts[0].param_kwargs)  # raises what kept it from having a digest
        yield parts
        if self._date():
            for part in parts:
                part._mark_date(self.task_id)

    def _mark_date(self, task_id: str) -> None:
        result, versions = self.conversion.settled(), Versions(self.conversion.job.output)
        if result is None or result["version"] is None:
            raise SourceNotReadyError(f"{versions.output}: changed during the run. Run again")
        with versions.store.locked():
            state = versions.state()
            state.dates[task_id] = result["version"]
            versions.save(state)


@Convert.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _nothing_to_do(task: Convert) -> None:
    if task._is_dated():  # its source may be gone, so only the output can be asked
        for raw in task._models():
            versions, result = Versions(raw.check().output), new_result(raw.name, "unchanged")
            if record := versions.state().records.get(current := versions.current() or 0):
                result["version"], result["bundle"] = current, versions.location(current)
                result["report"] = f"{versions.output}/{record.report}"
                task._tell(result)
        return
    for part in [task] if task.digest else task._parts():
        if settled := part.conversion.settled():
            part._tell(settled)
    task._end()
