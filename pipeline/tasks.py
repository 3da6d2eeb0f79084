"""The Luigi tasks: one for each stage, in a chain that ends in `Convert`."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call, untyped-decorator, call-arg"

from __future__ import annotations

import contextlib
import datetime
import importlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import luigi
from luigi.task import MixinNaiveBulkComplete

from ..backends.table import MYELIN, XLA
from ..base.errors import CellmillError, ConfigError, SourceNotReadyError
from ..base.isolation import cause_of_death
from ..base.urls import is_url
from ..runtime.remote import RemotePath
from ..stages.catalog import STAGES
from .config.fields import nearest
from .config.reader import RawConfig, as_override, read_configs
from .conversion import Conversion
from .job import resolve_job
from .publish.versions import Versions
from .stage_directory import completed

luigi.namespace("cellmill", scope=__name__)  # not inherited: users' subclasses keep their names

_FAILURE_CODES = ("task_failed", "missing_data", "scheduling_error", "not_run", "already_running")

# By the job's digest. The tasks of one job share a conversion, which is resolved only once.
_conversions: dict[str, Conversion] = {}


def _is_root_task(family_pattern: str) -> bool:
    """Whether this process is Luigi's command line, and was asked for such a task."""
    program = Path(sys.argv[0] if sys.argv else "")
    is_luigi = program.stem == "luigi" or program.parts[-2:] == ("luigi", "__main__.py")
    return is_luigi and any(
        re.fullmatch(family_pattern, word) and before not in ("--of", "--module")
        for before, word in itertools.pairwise(sys.argv)
    )


def _set_exit_codes() -> None:
    """Makes Luigi exit 1 on failure, and not 0, unless the user has set its codes."""
    config = luigi.configuration.get_config()
    for code in _FAILURE_CODES:
        if not config.has_option("retcode", code):
            config.set("retcode", code, "1")


class FolderTarget(luigi.Target):
    """A stage directory or a bundle. `path` is None until it is known."""

    def __init__(self, path: str | None) -> None:
        self.path = path

    def exists(self) -> bool:
        if self.path is None:
            return False
        return (RemotePath(self.path) if is_url(self.path) else Path(self.path)).exists()


class JobTask(luigi.Task):
    """The base of a job's tasks. No parameter is positional, so a subclass's date can be."""

    config = luigi.Parameter(positional=False, description="The YAML config.")
    model = luigi.Parameter(default="", positional=False, description="One of its models.")
    overrides = luigi.ListParameter(default=(), positional=False, description="KEY=VALUE texts.")
    no_publish = luigi.BoolParameter(positional=False, description="Leave CURRENT alone.")
    as_of = luigi.Parameter(default="", positional=False, description="Set by dated tasks.")
    digest = luigi.Parameter(default="", positional=False, description="Set by cellmill.")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Luigi has not yet given a user's class its namespace, so any is taken.
        namespace = r"cellmill\." if cls.__module__ == __name__ else r"(\w+\.)*"
        if _is_root_task(namespace + cls.__name__):
            _set_exit_codes()

    @classmethod
    def _resolves_early(cls) -> bool:
        return True

    @classmethod
    def get_param_values(cls, params: Any, args: Any, kwargs: Any) -> Any:
        """Fills in the digest. Luigi remembers tasks, and their being done, by their parameters."""
        if isinstance(kwargs.get("config"), os.PathLike):
            kwargs = {**kwargs, "config": os.fspath(kwargs["config"])}
        values = dict(super().get_param_values(params, args, kwargs))
        if cls._resolves_early() and not values["digest"]:
            # A fault is raised again when the task runs, where Luigi reports it as a failure.
            with contextlib.suppress(CellmillError, OSError):
                values["digest"] = _resolve(values).job.digest
        return list(values.items())

    @cached_property
    def conversion(self) -> Conversion:
        """The run that this task is part of. The task keeps it, for a spawned worker's sake."""
        conversion = _conversions.get(self.digest) or _resolve(self.param_kwargs)
        if conversion.job.digest != self.digest:
            raise SourceNotReadyError(f"{self.config}: its input changed during the run. Run again")
        return conversion

    def _stage_task(self, name: str) -> Any:
        _conversions.setdefault(self.digest, self.conversion)
        shared = {key: getattr(self, key) for key in JobTask.get_param_names()}
        task = _BUILT_IN[name](**shared) if name in _BUILT_IN else UserStage(stage=name, **shared)
        task.conversion = self.conversion
        return task

    def _announce(self, step: str, position: int) -> None:
        """Shows progress in the scheduler's page. The callbacks exist only inside a worker."""
        job = self.conversion.job
        if self.set_status_message and self.set_progress_percentage:
            self.set_status_message(f"{step}: step {position + 1} of {len(job.stage_names) + 1}")
            self.set_progress_percentage(100 * position // (len(job.stage_names) + 1))

    set_status_message: Any = None
    set_progress_percentage: Any = None

    def _end(self) -> None:
        if "conversion" in vars(self) and not self.conversion.attended:
            self.conversion.end()

    def on_failure(self, exception: BaseException) -> Any:
        self._end()
        if isinstance(exception, CellmillError):
            return str(exception)
        return super().on_failure(exception)


def _raw_configs(values: Mapping[str, Any], overrides: list[str]) -> list[RawConfig]:
    raws = read_configs(values["config"], overrides)
    if not (name := values["model"]):
        return raws
    if chosen := [raw for raw in raws if raw.name == name]:
        return chosen
    advice = nearest(name, (raw.name for raw in raws))
    raise ConfigError(f"{values['config']}: has no model {name!r}; {advice}")


def _resolve(values: Mapping[str, Any]) -> Conversion:
    raw, *others = _raw_configs(values, list(values["overrides"]))
    if others:
        raise ConfigError(f"{values['config']}: has several models; choose one with --model")
    job = resolve_job(raw, publish=not values["no_publish"], as_of=values["as_of"])
    known = _conversions.get(job.digest)
    if known is None or known.attended:
        known = _conversions[job.digest] = Conversion(job)
    known.job = job  # the same contents, which may have moved
    return known


class StageTask(JobTask):
    stage: ClassVar[str]

    def requires(self) -> Any:
        names = self.conversion.job.stage_names
        position = names.index(self.stage)
        return self._stage_task(names[position - 1]) if position else []

    def complete(self) -> bool:
        """Whether the stage has all its files, even those that publishing frees."""
        stage = completed(self.conversion.job, self.stage).get(self.stage)
        return stage is not None and not stage.trimmed()

    def output(self) -> FolderTarget:
        stage = completed(self.conversion.job, self.stage).get(self.stage)
        return FolderTarget(str(stage.path) if stage else None)

    def run(self) -> None:
        self._announce(self.stage, self.conversion.job.stage_names.index(self.stage))
        self.conversion.build(self.stage)


class LoadMasterSpec(StageTask):
    """Reads and checks the source, and writes its spec and cells."""

    stage = "load"


class CompileMyelin(StageTask):
    """Compiles the cells to native code."""

    stage = MYELIN.name


class CompileXla(StageTask):
    """Exports the cells to StableHLO."""

    stage = XLA.name


class TransformComponents(StageTask):
    """Writes the final MasterSpec."""

    stage = "transform"


class ConvertVariables(StageTask):
    """Writes the ArrayVariableStore."""

    stage = "convert"


class Verify(StageTask):
    """Assembles the bundle, and compares its compiled code with the reference."""

    stage = "verify"


class UserStage(StageTask):
    """Runs a stage that has no task of its own, such as one of the config's `stages`."""

    stage = luigi.Parameter(positional=False)


_BUILT_IN: dict[str, type[StageTask]] = {
    task.stage: task
    for task in (
        LoadMasterSpec,
        CompileMyelin,
        CompileXla,
        TransformComponents,
        ConvertVariables,
        Verify,
    )
}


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
        _conversions[job.digest] = conversion
        task: Convert = cls(config=job.output, model=job.name, digest=job.digest)
        task.conversion = conversion
        return task

    def _date(self) -> str:
        dates = [value for value in self.param_kwargs.values() if isinstance(value, datetime.date)]
        return dates[0].isoformat() if dates else self.as_of

    def _overrides(self) -> list[str]:
        return [*self.overrides, *(as_override(*item) for item in self.settings().items())]

    def _models(self) -> list[RawConfig]:
        return _raw_configs({"config": self.config, "model": self.model}, self._overrides())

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
            self._announce("publish", len(self.conversion.job.stage_names))
            self.conversion.finish()
            self._end()
            return
        parts = self._parts()
        if len(parts) == 1 and not parts[0].digest:
            _resolve(parts[0].param_kwargs)  # raises what kept it from having a digest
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


@JobTask.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)
def _begin(task: JobTask, _dependency: luigi.Task) -> None:
    """Opens the journal in the worker itself, since its children live for one task each."""
    if task.digest:
        task.conversion.begin()
        for stage in STAGES.values():  # once, and not again in each forked child
            importlib.import_module(f"..stages.{stage.module}", __package__)


@Convert.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def _clear_debris(task: Convert) -> None:
    task._end()


@JobTask.event_handler(luigi.Event.PROCESS_FAILURE)
def _note_death(task: JobTask, message: str) -> None:
    status = re.search(r"exit code (-?\d+)$", message)
    _note_end(task, cause_of_death(int(status[1])) if status else f"died ({message})")


@JobTask.event_handler(luigi.Event.TIMEOUT)
def _note_timeout(task: JobTask, _message: str) -> None:
    _note_end(task, "was stopped by the [worker] timeout in Luigi's configuration")


def _note_end(task: JobTask, how: str) -> None:
    """Records the failure of a task whose process ended before it could do so."""
    if task.digest and not task.conversion.ending():
        _, error = task.conversion.died(f"its process {how}")
        if not task.conversion.attended:
            logging.getLogger("luigi-interface").error("%s", error)
        task._end()
