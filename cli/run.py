"""`cellmill run`: one call of a signature, from an .npz file to another."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from ..base.errors import ConfigError, printable
from ..formats import npz
from ..graph.dtypes import Array
from ..runtime.cases import read_inputs
from ..runtime.model import load
from .options import backend_option


def _storable(name: str, array: Array) -> Array:
    """The array in a type that loads without pickle."""
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype != object:
        return array
    if any(item.endswith(b"\0") for item in array.flat):
        raise ConfigError(
            f"the output {name!r} has a string that ends in NUL, which an .npz file would drop. "
            "Call the model from Python"
        )
    return np.array(array.tolist(), "S").reshape(array.shape)


@click.command()
@click.argument("bundle")
@click.option(
    "--input",
    "source",
    required=True,
    type=click.Path(path_type=Path),
    help="An .npz file with an array per input. A test case's in/<name> keys also work.",
)
@click.option(
    "--output",
    "target",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="The .npz file to write, with an array per output.",
)
@click.option("--signature", help="Default: serving_default, or the only one.")
@backend_option
def command(
    bundle: str, source: Path, target: Path, signature: str | None, backend: str | None
) -> None:
    """Run a bundle on arrays."""
    arrays = read_inputs(source.expanduser())
    outputs = load(bundle, backend).run(arrays, signature)
    with npz.writing_npz(target.expanduser()) as archive:
        for name, array in outputs.items():
            npz.write_member(archive, name, _storable(name, array))
    for name, array in outputs.items():
        click.echo(printable(f"{name}: {array.dtype}{list(array.shape)}"), err=True)
