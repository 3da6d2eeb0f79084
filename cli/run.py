"""`cellmill run`: a signature on the rows of a table, or on the arrays of an .npz file."""

from __future__ import annotations

import csv
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import click

from ..base.errors import ConfigError, printable
from ..base.urls import redacted
from ..formats.table_files import holds_table, is_misleading, suffix_of, takes_table
from ..runtime.model import Version, open_version
from ..runtime.npz import score_npz, write_npz
from ..runtime.places import Place, lies_in, place_of, readable, writable
from .options import backend_option

_STEPS = 1000  # of the progress bar


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """It is first drawn after a batch, so that the notes on the columns come before it."""
    bar = click.progressbar(length=_STEPS, file=sys.stderr, hidden=not sys.stderr.isatty())
    with ExitStack() as stack:
        drawn = cache(lambda: stack.enter_context(bar))
        yield lambda share: drawn().update(int(share * _STEPS) - bar.pos)


def _place(_context: click.Context, _option: click.Parameter, text: str | None) -> Place | None:
    return None if text is None else place_of(text)


def _encoding(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError as cause:
        raise click.BadParameter(f"{name!r} is no text encoding, as cp1252 is") from cause
    return name


def _separator(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    mark = "\t" if text.lower() in ("tab", "\\t") else text.strip(" ") or text
    if len(mark) != 1 or mark in '"\r\n':
        raise click.BadParameter("give one character, or tab")
    return mark


def _columns(version: Version, flags: tuple[str, ...]) -> dict[str, list[str]]:
    """The lists by input. One that names no input is under ""."""
    inputs = {name for plan in version.bundle.functions.values() for name in plan.inputs}
    lists = {}
    for flag in flags:
        name = next((name for name in inputs if flag.startswith(f"{name}=")), "")
        if name in lists:
            raise ConfigError("--columns: give all of an input's columns in one list, as A,B,C")
        lines = flag.removeprefix(f"{name}=" if name else "").splitlines()
        lists[name] = [each for row in csv.reader(lines, skipinitialspace=True) for each in row]
    return lists


def _run_arrays(
    version: Version, source: Place, target: Place, signature: str | None, keep: tuple[str, ...]
) -> tuple[str, list[str]]:
    if lies_in(target, source):
        raise ConfigError(f"{target}: is the input, which the scores would replace")
    with readable(source) as path, writable(target) as written:
        arrays = score_npz(version, signature, path, keep)
        if takes_table(target.name, from_table=False):
            from ..runtime.tables.writing import write_arrays

            return f"{write_arrays(written, arrays):,} rows", []
        write_npz(written, arrays)
    lines = [f"{name}: {x.dtype}{list(x.shape)}" for name, x in arrays.items()]
    if is_misleading(target.name):
        lines.append(f"warning: {target} is an .npz file. For text, end it in .csv or .jsonl")
    return "arrays", lines


@click.command()
@click.argument("bundle")
@click.option(
    "--input",
    "source",
    required=True,
    metavar="FILE|FOLDER|URL",
    callback=_place,
    help="A .csv, .parquet or .jsonl table, a folder of parts, or an .npz with an array per input.",
)
@click.option(
    "--output",
    "target",
    required=True,
    metavar="FILE|URL",
    callback=_place,
    help="The file to write, in any of those formats.",
)
@click.option("--signature", help="Default: serving_default, or the only one.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Copy a column to the output. May be repeated."
)
@click.option(
    "--columns",
    multiple=True,
    metavar="[INPUT=]A,B,C",
    help="The columns of an input, in the order of training.",
)
@click.option(
    "--rejects",
    metavar="FILE|URL",
    callback=_place,
    help="Go on past rows that cannot be scored, and write them here with the reason.",
)
@click.option(
    "--encoding", metavar="NAME", callback=_encoding, help="Of the input. Default: UTF-8."
)
@click.option(
    "--separator", metavar="CHAR", callback=_separator, help="Of CSV. Default: what its header has."
)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=1,
    help="Processes that score a folder's parts.",
)
@backend_option
def command(
    bundle: str,
    source: Place,
    target: Place,
    signature: str | None,
    keep: tuple[str, ...],
    backend: str | None,
    **flags: Any,
) -> None:
    """Run a bundle on a table or on arrays."""
    version = open_version(bundle, backend)
    if holds_table(source) if isinstance(source, Path) else suffix_of(source.name) != ".npz":
        from ..runtime.tables.files import Request, score_table

        flags["columns"] = _columns(version, flags["columns"])
        with _progress_bar() as show:
            tally = score_table(
                version, Request(source, target, signature, backend, keep, **flags), show
            )
        result, lines = f"{tally.rows:,} rows", [f"warning: {line}" for line in tally.lines()]
        if flags["rejects"]:
            lines.insert(0, f"{flags['rejects']}: {tally.rejected:,} rows, which got no scores")
    elif idle := [name for name, value in flags.items() if value and value != 1]:
        raise ConfigError(f"--{idle[0]} is for tables, and {source} is none")
    else:
        result, lines = _run_arrays(version, source, target, signature, keep)
    number = f"version {version.bundle.version} of " if version.bundle.version else ""
    for line in [f"{target}: {result}, scored by {number}{redacted(bundle)}", *lines]:
        click.echo(printable(line), err=True)
