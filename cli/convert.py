"""`cellmill convert`."""

from __future__ import annotations

import atexit
import gc
import json
import os
import re
from importlib import resources
from pathlib import Path
from typing import Any

import click

from ..base.errors import printable
from ..base.text import encoding_of
from ..base.urls import is_url
from ..formats.recognise import explain_foreign
from ..pipeline.result import Result, summary
from ..runtime.remote import RemotePath
from .main import show_error

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_UNTELLING = re.compile(r"\d*|saved_model(\.pb(txt)?)?|onnx")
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
@click.option("--quantize", metavar="FILE", help="Use integers, tuned and judged on these inputs.")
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
    quantize: str | None,
    changes: tuple[str, ...],
    workers: int,
    scheduler_url: str | None,
    dry_run: bool,
    no_publish: bool,
    as_json: bool,
) -> None:
    """Convert, verify and publish models.

    Give configs, or one MODEL with --output: an .onnx, .keras or .h5 file, a SavedModel's folder, a
    frozen .pb, a jax.export file, a folder of exports, or hf://OWNER/NAME.
    """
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
    flags["quantize.data"] = quantize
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
    gc.set_threshold(500_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there a need to collect on the way out
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search reads every package
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads spin for 2**this cycles


def _config_for(target: str, output: str | None) -> str | dict[str, Any]:
    """A config file as it is, or a config made for a model."""
    from ..frontends.table import front_end_of
    from ..pipeline.sources.exports import stem_of

    path = Path(target).expanduser()
    if is_url(target) or path.is_dir() or stem_of(path.name) != path.name:
        is_model = True
    elif path.suffix.lower() in _CONFIG_SUFFIXES:
        is_model = False
    elif path.is_file():  # known by its contents
        is_model = bool(front_end_of(path) or explain_foreign(path) or _is_binary(path))
    else:
        is_model = output is not None
    if not is_model:
        return target
    if output is None:
        raise click.UsageError(f"{printable(target)} is a model, not a config: add --output DIR")
    return {"name": _name_for(target), "source": target}


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    return "\0" in head.decode(encoding_of(head), "replace")


def _name_for(target: str) -> str:
    """The last part of a model's path or URL that names it, and not its version or its format."""
    from ..pipeline.sources.exports import stem_of

    if is_url(target):
        parts = re.sub(r"@[^/]*", "", str(RemotePath(target))).split("/")[2:]
        parts = parts[:2] if target.startswith("hf://") else parts
    else:
        parts = os.path.abspath(os.path.expanduser(target)).split("/")
    telling = (stem_of(part) for part in reversed(parts) if not _UNTELLING.fullmatch(part))
    return printable(next(telling, "")).lstrip(".") or "model"


def _summarise(result: Result, *, to_stderr: bool) -> None:
    title, *lines = summary(result)
    text = "\n".join([click.style(title, fg=_COLOURS.get(result["status"]), bold=True), *lines])
    click.echo(text, err=to_stderr or bool(result["error"]))
    if result["error"]:
        show_error(result["error"])
