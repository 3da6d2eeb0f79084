"""`cellmill run`: a signature on the rows of a table, or on the arrays of an .npz file."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from ..base.errors import ConfigError, printable
from ..runtime.cases import is_table, read_inputs, take_kept, write_arrays
from ..runtime.model import open_version
from .options import backend_option

_STEPS = 1000  # of the progress bar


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
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column to the output.")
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
    if is_table(source) | is_table(target):
        from ..runtime.tables.files import score_file

        with click.progressbar(
            length=_STEPS, file=sys.stderr, hidden=not sys.stderr.isatty()
        ) as bar:

            def show(share: float) -> None:
                bar.update(int(share * _STEPS) - bar.pos)

            count = score_file(open_version(bundle, backend), signature, source, target, keep, show)
        click.echo(printable(f"{target}: {count:,} rows"), err=True)
        return
    arrays, version = read_inputs(source), open_version(bundle, backend)
    name = version.resolve(signature)
    kept = take_kept(source, arrays, keep, version.bundle.functions[name].inputs)
    outputs = version.callers[name].run(arrays)
    if twice := kept.keys() & outputs.keys():
        raise ConfigError(f"--keep {min(twice)}: the model has an output of that name")
    write_arrays(target, kept | outputs)
    for name, array in outputs.items():
        click.echo(printable(f"{name}: {array.dtype}{list(array.shape)}"), err=True)
