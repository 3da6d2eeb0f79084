"""`cellmill run`: a signature on the rows of a table, or on the arrays of an .npz file."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import click

from ..base.errors import printable
from ..formats.table_files import holds_table, is_misleading, takes_table
from ..runtime.model import open_version
from ..runtime.npz import score_npz, write_npz
from .options import backend_option

_STEPS = 1000  # of the progress bar


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """It is first drawn after a batch, so that the notes on the columns come before it."""
    bar = click.progressbar(length=_STEPS, file=sys.stderr, hidden=not sys.stderr.isatty())
    with ExitStack() as stack:
        drawn = cache(lambda: stack.enter_context(bar))
        yield lambda share: drawn().update(int(share * _STEPS) - bar.pos)


@click.command()
@click.argument("bundle")
@click.option(
    "--input",
    "source",
    required=True,
    type=click.Path(path_type=Path),
    help="A .csv, .parquet or .jsonl table, or an .npz file with an array per input.",
)
@click.option(
    "--output",
    "target",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="The file to write, in any of those formats.",
)
@click.option("--signature", help="Default: serving_default, or the only one.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Copy a column to the output. May be repeated."
)
@backend_option
def command(
    bundle: str,
    source: Path,
    target: Path,
    signature: str | None,
    keep: tuple[str, ...],
    backend: str | None,
) -> None:
    """Run a bundle on a table or on arrays."""
    source, target = source.expanduser(), target.expanduser()
    version = open_version(bundle, backend)
    if holds_table(source):
        from ..runtime.tables.files import score_table

        with _progress_bar() as show:
            count = score_table(version, signature, source, target, keep, show)
        lines = [f"{target}: {count:,} rows"]
    elif takes_table(target, from_table=False):
        from ..runtime.tables.writing import write_arrays

        count = write_arrays(target, score_npz(version, signature, source, keep))
        lines = [f"{target}: {count:,} rows"]
    else:
        arrays = score_npz(version, signature, source, keep)
        write_npz(target, arrays)
        lines = [f"{name}: {x.dtype}{list(x.shape)}" for name, x in arrays.items()]
        if is_misleading(target):
            lines.append(f"warning: {target} is an .npz file. For text, end it in .csv or .jsonl")
    for line in lines:
        click.echo(printable(line), err=True)
