"""`cellmill checkpoint convert`: tensors from one container to another."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path

import click

from ..base.errors import ConfigError, listed, printable, printable_lines
from ..formats.checkpoint.location import index_file

FORMATS = ("v1", "v2", "npz", "safetensors")


@click.group()
def command() -> None:
    """Work with checkpoints."""


@command.command()
@click.argument("src", type=click.Path(path_type=Path))
@click.argument("dst", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "--to",
    "file_format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: npz or safetensors if DST ends so, and otherwise v2.",
)
@click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Leave out these tensors. May be repeated."
)
@click.option("--force", is_flag=True, help="Replace DST if it exists.")
def convert(
    src: Path, dst: Path, file_format: str | None, exclude: tuple[str, ...], force: bool
) -> None:
    """Convert between V1 and V2 checkpoints, npz and safetensors.

    SRC may also be a SavedModel. DST is a file, or the prefix of a V2 checkpoint.
    """
    from ..formats.array_files import format_by_suffix, open_tensors, write_tensors

    dst = dst.expanduser()
    file_format = file_format or format_by_suffix(dst) or "v2"
    _check_destination(dst, file_format, format_by_suffix(dst), force)
    tensors = open_tensors(src.expanduser())
    for pattern in exclude:
        if not any(_matches(name, pattern) for name in tensors):
            raise ConfigError(f"--exclude {pattern!r} matches no tensor of {src}")
    kept = {
        name: read
        for name, read in tensors.items()
        if not any(_matches(name, pattern) for pattern in exclude)
    }
    disguised = write_tensors(kept, dst, file_format)
    if disguised:
        heading = (
            f"{file_format} cannot hold these as they are, so they are stored as integers. "
            "Converting back restores them:"
        )
        click.echo(printable_lines(listed(heading, map(repr, disguised))), err=True)
    click.echo(printable(f"{dst}: {file_format}, {len(kept):,} tensors"))


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_destination(dst: Path, file_format: str, by_suffix: str | None, force: bool) -> None:
    if dst.is_dir():
        raise ConfigError(f"{dst}: is a folder. Give a name in it, such as {dst / 'model.ckpt'}")
    # Readers go by the name, so a file must not promise another format.
    if (by_suffix or file_format in ("npz", "safetensors")) and by_suffix != file_format:
        advice = f"leave out .{by_suffix}" if by_suffix else f"end it in .{file_format}"
        raise ConfigError(f"{dst}: the name does not suit the format {file_format}; {advice}")
    if dst.suffix == ".index":
        raise ConfigError(f"{dst}: give the prefix, without .index")
    if not force and (dst.exists() or index_file(dst).exists()):
        raise ConfigError(f"{dst}: already exists. Add --force to replace it")
