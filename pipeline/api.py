"""Converting from Python, which is also how the command line does it."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping

from ..base.errors import CellmillError, ConfigError
from ..base.failures import as_cellmill_error
from ..base.isolation import ProcessDied, Worker
from .config.reader import ConfigSource, Overrides, RawConfig, read_configs
from .conversion import Conversion
from .job import resolve_job
from .journal import Ending
from .progress import showing_progress
from .result import Result, failed_result

_log = logging.getLogger("cellmill")


def convert(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    publish: bool = True,
    dry_run: bool = False,
    workers: int = 1,
    scheduler_url: str | None = None,
) -> Result:
    """Converts the model of a config file or dict, and returns the fields of `--json`.

    A failure raises its kind of `CellmillError`, with those fields as its attribute `result`.
    """
    raws = read_configs(config, overrides)
    if len(raws) > 1:
        raise ConfigError(f"the config has {len(raws)} models; call convert_all")
    ((result, error),) = _convert(raws, publish, dry_run, workers, scheduler_url)
    if error:
        vars(error)["result"] = result
        raise error
    return result


def convert_all(
    configs: ConfigSource | Iterable[ConfigSource],
    overrides: Overrides = (),
    *,
    publish: bool = True,
    dry_run: bool = False,
    workers: int = 1,
    scheduler_url: str | None = None,
) -> list[Result]:
    """Converts every model of some configs. A failure is a result too, and stops no other model."""
    raws: list[RawConfig | Ending] = []
    for config in [configs] if isinstance(configs, str | os.PathLike | Mapping) else configs:
        try:
            raws += read_configs(config, overrides)
        except ConfigError as error:
            stem = "model" if isinstance(config, Mapping) else os.path.basename(config)
            raws.append(_failure(os.path.splitext(stem)[0], error))
    return [result for result, _ in _convert(raws, publish, dry_run, workers, scheduler_url)]


def _failure(name: str, cause: Exception) -> Ending:
    _log.debug("%s failed", name, exc_info=cause)
    error = as_cellmill_error(cause)
    return failed_result(name, error), error


def _convert(
    raws: Iterable[RawConfig | Ending],
    publish: bool,
    dry_run: bool,
    workers: int,
    scheduler_url: str | None,
) -> list[Ending]:
    runs: list[Conversion | Ending] = []
    outputs: dict[str, str] = {}
    for raw in raws:
        if not isinstance(raw, RawConfig):
            runs.append(raw)
            continue
        try:
            with showing_progress(raw.name, "reading its source and output"):
                runs.append(_start(raw, publish, dry_run, outputs))
        except Exception as cause:
            runs.append(_failure(raw.name, cause))
    due = [run for run in runs if isinstance(run, Conversion)]
    try:
        if due and (workers > 1 or scheduler_url):
            from .scheduling import schedule

            endings = iter(schedule(due, workers, scheduler_url))
        # With one worker and no scheduler, Luigi would only add the time of its import.
        elif len(runs) > 1:
            with contextlib.closing(Worker("its process", is_stand_in=True)) as worker:
                endings = iter([_run_apart(conversion, worker) for conversion in due])
        else:
            endings = map(_finish, due)
        return [next(endings) if isinstance(run, Conversion) else run for run in runs]
    finally:
        for conversion in due:
            conversion.end()


def _start(
    raw: RawConfig, publish: bool, dry_run: bool, outputs: dict[str, str]
) -> Conversion | Ending:
    """The model's conversion, or its ending if there is nothing to do."""
    job = resolve_job(raw, publish=publish)
    if job.output in outputs:
        raise ConfigError(
            f"{raw.file}: output: {job.output} is also the output of {outputs[job.output]}. "
            "Give each model its own"
        )
    outputs[job.output] = job.name
    conversion = Conversion(job, attended=True)
    if dry_run:
        return conversion.plan(), None
    if result := conversion.settled():
        conversion.end()
        return result, None
    return conversion


def _finish(conversion: Conversion) -> Ending:
    try:
        return conversion.finish(), None
    except (CellmillError, OSError) as cause:
        failure = _failure(conversion.job.name, cause)
        return conversion.journal.ending() or failure


def _result_of(conversion: Conversion) -> Result:
    """Runs a conversion, and gives only its result, since its error may not pickle."""
    return _finish(conversion)[0]


def _run_apart(conversion: Conversion, worker: Worker) -> Ending:
    """Runs one of several models in another process, so that a crash there stops no other."""
    try:
        conversion.begin()  # the journal must outlive that process
        result = worker.call(_result_of, conversion)
        return result, CellmillError(result["error"]) if result["error"] else None
    except ProcessDied as death:
        return conversion.died(str(death))
    except Exception as cause:
        return _failure(conversion.job.name, cause)
    finally:
        conversion.end()
