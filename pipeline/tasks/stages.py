"""The base of a job's Luigi tasks, and a task for each stage."""

# Luigi's functions have no annotations.
# mypy: disable-error-code="no-untyped-call, untyped-decorator, call-arg"

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import luigi

from ...backends.table import MYELIN, XLA
from ...base.errors import CellmillError, ConfigError, SourceNotReadyError
from ...base.failures import as_cellmill_error
from ...base.isolation import cause_of_death
from ...runtime.places import place_of
from ...stages.catalog import STAGES
from ..config.fields import nearest
from ..config.reader import RawConfig, read_configs
from ..conversion import Conversion
from ..job import resolve_job
from ..result import Result, failed_result
from ..stage_directory import completed
from .command import Overrides, announce, set_exit_codes

luigi.namespace("cellmill", scope=str(__package__))  # users' subclasses keep their own names

# By the job's digest. The tasks of one job share a conversion, which is resolved only once.
conversions: dict[str, Conversion] = {}


class FolderTarget(luigi.Target):
    """A stage directory or a bundle. `path` is None until it is known."""

    def __init__(self, path: str | None) -> None:
        self.path = path

    def exists(self) -> bool:
        return self.path is not None and place_of(self.path).exists()


class JobTask(luigi.Task):
    """The base of a job's tasks. No parameter is positional, so a subclass's date can be."""

    config = luigi.Parameter(positional=False, description="The YAML config.")
    model = luigi.Parameter(default="", positional=False, description="One of its models.")
    overrides = Overrides(default=(), positional=False, description="KEY=VALUE texts.")
    no_publish = luigi.BoolParameter(positional=False, description="Leave CURRENT alone.")
    as_of = luigi.Parameter(default="", positional=False, description="Set by dated tasks.")
    digest = luigi.Parameter(default="", positional=False, description="Set by cellmill.")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Luigi has not yet given a user's class its namespace, so any is taken.
        namespace = r"cellmill\." if cls.__module__.startswith(f"{__package__}.") else r"(\w+\.)*"
        set_exit_codes(namespace + cls.__name__)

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
                values["digest"] = resolve(values).job.digest
        return list(values.items())

    @cached_property
    def conversion(self) -> Conversion:
        """The run that this task is part of. The task keeps it, for a spawned worker's sake."""
        conversion = conversions.get(self.digest) or resolve(self.param_kwargs)
        if conversion.job.digest != self.digest:
            raise SourceNotReadyError(f"{self.config}: its input changed during the run. Run again")
        return conversion

    def _stage_task(self, name: str) -> Any:
        conversions.setdefault(self.digest, self.conversion)
        shared = {key: getattr(self, key) for key in JobTask.get_param_names()}
        task = _BUILT_IN[name](**shared) if name in _BUILT_IN else UserStage(stage=name, **shared)
        task.conversion = self.conversion
        return task

    def _show_progress(self, step: str, position: int) -> None:
        """Shows progress in the scheduler's page. The callbacks exist only inside a worker."""
        job = self.conversion.job
        if self.set_status_message and self.set_progress_percentage:
            self.set_status_message(f"{step}: step {position + 1} of {len(job.stage_names) + 1}")
            self.set_progress_percentage(100 * position // (len(job.stage_names) + 1))

    set_status_message: Any = None
    set_progress_percentage: Any = None

    def _tell(self, result: Result) -> None:
        if not ("conversion" in vars(self) and self.conversion.attended):
            announce(result)

    def _end(self) -> None:
        if "conversion" in vars(self) and not self.conversion.attended:
            self.conversion.end()

    def on_failure(self, exception: BaseException) -> Any:
        if "conversion" in vars(self) and (ending := self.conversion.journal.ending()):
            self._tell(ending[0])
        elif isinstance(exception, CellmillError | OSError):
            name = self.model or os.path.splitext(os.path.basename(self.config))[0]
            self._tell(failed_result(name, as_cellmill_error(exception)))
        self._end()
        if isinstance(exception, CellmillError):
            return str(exception)
        return super().on_failure(exception)


def raw_configs(values: Mapping[str, Any], overrides: list[str]) -> list[RawConfig]:
    raws = read_configs(values["config"], overrides)
    if not (name := values["model"]):
        return raws
    if chosen := [raw for raw in raws if raw.name == name]:
        return chosen
    advice = nearest(name, (raw.name for raw in raws))
    raise ConfigError(f"{values['config']}: has no model {name!r}; {advice}")


def resolve(values: Mapping[str, Any]) -> Conversion:
    raw, *others = raw_configs(values, list(values["overrides"]))
    if others:
        raise ConfigError(f"{values['config']}: has several models; choose one with --model")
    job = resolve_job(raw, publish=not values["no_publish"], as_of=values["as_of"])
    known = conversions.get(job.digest)
    if known is None or known.attended:
        known = conversions[job.digest] = Conversion(job)
    known.job = job  # the same contents, which may have moved
    return known


class StageTask(JobTask):
    stage: ClassVar[str]

    def requires(self) -> Any:
        names = self.conversion.job.stage_names
        position = names.index(self.stage) if self.stage in names else 0
        return self._stage_task(names[position - 1]) if position else []

    def complete(self) -> bool:
        """Whether the stage has all its files, even those that publishing frees."""
        stage = completed(self.conversion.job, self.stage).get(self.stage)
        return stage is not None and not stage.trimmed()

    def output(self) -> FolderTarget:
        stage = completed(self.conversion.job, self.stage).get(self.stage)
        return FolderTarget(str(stage.path) if stage else None)

    def run(self) -> None:
        if self.stage not in (names := self.conversion.job.stage_names):
            raise ConfigError(f"{self.config}: has no {self.stage}; add it, or use --overrides")
        self._show_progress(self.stage, names.index(self.stage))
        self.conversion.build(self.stage)


class LoadMasterSpec(StageTask):
    """Reads and checks the source, and writes its spec and cells."""

    stage = "load"


class Quantize(StageTask):
    """Gives each layer the fewest bits that the config's error budget allows."""

    stage = "quantize"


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
        Quantize,
        CompileMyelin,
        CompileXla,
        TransformComponents,
        ConvertVariables,
        Verify,
    )
}


@JobTask.event_handler(luigi.Event.DEPENDENCY_DISCOVERED)
def _begin(task: JobTask, _dependency: luigi.Task) -> None:
    """Opens the journal in the worker itself, since its children live for one task each."""
    if task.digest:
        task.conversion.begin()
        for stage in STAGES.values():  # once, and not again in each forked child
            importlib.import_module(f"...stages.{stage.module}", __package__)


@JobTask.event_handler(luigi.Event.PROCESS_FAILURE)
def _note_death(task: JobTask, message: str) -> None:
    status = re.search(r"exit code (-?\d+)$", message)
    _note_end(task, cause_of_death(int(status[1])) if status else f"died ({message})")


@JobTask.event_handler(luigi.Event.TIMEOUT)
def _note_timeout(task: JobTask, _message: str) -> None:
    _note_end(task, "was stopped by the [worker] timeout in Luigi's configuration")


def _note_end(task: JobTask, how: str) -> None:
    """Records the failure of a task whose process ended before it could do so."""
    if task.digest and not task.conversion.journal.ending():
        task._tell(task.conversion.died(f"its process {how}")[0])
        task._end()
