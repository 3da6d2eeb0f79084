"""`dragnn-converter`: the flags and the output of Google's DRAGNN converter."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

import click

from ..base.errors import printable
from ..base.failures import as_cellmill_error
from .main import show_error


def _given(_context: click.Context, option: click.Parameter, value: str) -> str:
    if not value:  # a script's unset variable must not mean the current folder
        raise click.BadParameter("is empty", param=option)
    return value


def _names(_context: click.Context, _option: click.Parameter, value: str) -> tuple[str, ...]:
    return tuple(sorted(set(value.split(",")) - {""}))


@click.command("dragnn-converter", context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--saved_model_dir", required=True, callback=_given, help="The SavedModel.")
@click.option("--master_spec_file", required=True, callback=_given, help="Its MasterSpec.")
@click.option("--output_dir", required=True, callback=_given, help="Replaced on success.")
@click.option(
    "--myelin_components",
    default="",
    callback=_names,
    help="Components to write as Myelin flows, with commas between.",
)
@click.option(
    "--xla_components",
    default="",
    callback=_names,
    help="Components to write as StableHLO, with commas between.",
)
@click.option("--xla_model_name", default="", help="Recorded in each component of that list.")
@click.option("--debug", is_flag=True, help="Show tracebacks.")
def main(
    saved_model_dir: str,
    master_spec_file: str,
    output_dir: str,
    myelin_components: tuple[str, ...],
    xla_components: tuple[str, ...],
    xla_model_name: str,
    debug: bool,
) -> None:
    """Converts a DRAGNN model for Google's DRAGNN runtime, as Google's converter does.

    To run the model with cellmill, use `cellmill convert`.
    """
    from ..compat.converter import Flags, convert

    inputs = Path(saved_model_dir), Path(master_spec_file)
    try:
        warnings = convert(
            Flags(*inputs, output_dir, myelin_components, xla_components, xla_model_name)
        )
    except Exception as cause:
        if debug:
            traceback.print_exc()
        error = as_cellmill_error(cause)
        show_error(str(error))
        sys.exit(error.exit_code)
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    click.echo(printable(f"wrote {output_dir}"), err=True)


if __name__ == "__main__":
    main()
