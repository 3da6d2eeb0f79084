"""`cellmill convert`."""

from __future__ import annotations

import atexit
import gc
import json
import os
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from ..base.errors import ConfigError, printable
from ..formats.archive import SUFFIXES
from ..pipeline.result import Result, StageResult, headline, verified_text
from .main import show_error

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_OTHER_MODEL_SUFFIXES = (*SUFFIXES, ".tflite", ".onnx")  # the last two get advice
_COLOURS = {"published": "green", "withheld": "yellow", "refused": "red", "failed": "red"}


@click.command("convert")
@click.argument("targets", nargs=-1, metavar="CONFIG.yaml... | MODEL")
@click.option("--example", is_flag=True, help="Convert the tagger that comes with cellmill.")
@click.option("--output", "-o", metavar="DIR", help="The folder or URL that gets the versions.")
@click.option(
    "--myelin",
    metavar="LIST",
    help="Signatures (DRAGNN: components) for native code: all, none or a,b.",
)
@click.option("--xla", metavar="LIST", help="The same for StableHLO.")
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a config key.")
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Tasks to run at once.")
@click.option("--scheduler-url", metavar="URL", help="Share the work through this luigid.")
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and write nothing.")
@click.option("--no-publish", is_flag=True, help="Make a version, but not the current one.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each model.")
def command(
    targets: tuple[str, ...],
    example: bool,
    output: str | None,
    myelin: str | None,
    xla: str | None,
    changes: tuple[str, ...],
    workers: int,
    scheduler_url: str | None,
    dry_run: bool,
    no_publish: bool,
    as_json: bool,
) -> None:
    """Convert, verify and publish models.

    Give configs, or one MODEL with --output: a .keras or .h5 file, a SavedModel's folder, a frozen
    .pb or a jax.export file.
    """
    if find_spec("pydantic") is None or find_spec("yaml") is None:
        raise ConfigError(
            "this install has cellmill's runtime alone. To convert, install all of it"
        )
    _tune_process()
    from ..pipeline.api import convert_all
    from ..pipeline.config.reader import as_override

    if scheduler_url and "://" not in scheduler_url:
        raise click.UsageError("--scheduler-url needs a URL, such as http://localhost:8082")
    if example == bool(targets):
        raise click.UsageError("give config files, a model with --output, or --example")
    configs: list[Any] = [_config_for(target, output) for target in targets]
    if example:
        package = f"{str(__package__).rpartition('.')[0]}.configs"
        configs, output = [str(resources.files(package) / "tagger.yaml")], output or "build/tagger"
    flags = {"output": output, "myelin.components": myelin, "xla.components": xla}
    overrides = [as_override(key, value) for key, value in flags.items() if value is not None]
    results = convert_all(
        configs,
        [*overrides, *changes],
        publish=not no_publish,
        dry_run=dry_run,
        workers=workers,
        scheduler_url=scheduler_url,
    )
    for result in results:
        if as_json:
            click.echo(json.dumps(result))
        _summarise(result, to_stderr=as_json)
    failures = [result for result in results if result["exit_code"]]
    if failures and len(results) > 1:
        names = ", ".join(result["name"] for result in failures)
        show_error(f"{len(failures)} of {len(results)} models failed: {names}")
    raise click.exceptions.Exit(failures[0]["exit_code"] if failures else 0)


def _tune_process() -> None:
    """Shortens this process's start and end, which are most of a small conversion."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there a need to collect on the way out
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search reads every package
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads spin for 2**this cycles


def _config_for(target: str, output: str | None) -> str | dict[str, Any]:
    """A config file as it is, or a config made for a model."""
    from ..frontends import table

    path, model_suffixes = Path(target).expanduser(), table.SUFFIXES + _OTHER_MODEL_SUFFIXES
    suffix = path.suffix.lower()
    is_model = path.is_dir() or "://" in target or path.name.lower().endswith(model_suffixes)
    if not is_model and suffix not in _CONFIG_SUFFIXES and path.is_file():
        is_model = table.front_end_of(path) is not None  # known by its contents
    if not is_model and (suffix in _CONFIG_SUFFIXES or path.is_file() or output is None):
        return target
    if output is None:
        raise click.UsageError(f"{printable(target)} is a model, not a config: add --output DIR")
    path = path.absolute().resolve() if path.name in ("", "..") else path
    name = path.absolute().parent.name if path.stem == "saved_model" and suffix else path.name
    if not path.is_dir():
        name = name.partition(".")[0]
    return {"name": printable(name).lstrip(".") or "model", "source": {"saved_model": target}}


def _summarise(result: Result, *, to_stderr: bool) -> None:
    title = f"{printable(result['name'])}: {headline(result)}"
    lines = [f"{stage['name']:<10} {_stage_text(stage, result)}" for stage in result["stages"]]
    if result["verified"]:
        lines.append(f"{'compared':<10} {verified_text(result['verified'])}")
        if original := result["verified"]["original"]:
            lines.append(f"{'original':<10} {original}")
    lines += [f"{'note':<10} {note}" for note in result["notes"]]
    lines += [f"{key:<10} {result.get(key)}" for key in ("bundle", "report") if result.get(key)]
    text = click.style(title, fg=_COLOURS.get(result["status"]), bold=True)
    text += "".join(f"\n  {printable(line)}" for line in lines)
    click.echo(text, err=to_stderr or bool(result["error"]))
    if result["error"]:
        show_error(result["error"])


def _stage_text(stage: StageResult, result: Result) -> str:
    if stage["off"]:
        return "off"
    if stage["reused"]:
        return "reused"
    if result["status"] != "planned":
        return f"ran in {stage['seconds']:.2f} s"
    return f"would run: {stage['reason']}"
