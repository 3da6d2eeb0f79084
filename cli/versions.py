"""The commands that manage an output's versions."""

from __future__ import annotations

import json
from pathlib import Path

import click

from ..base.errors import printable
from ..pipeline.locations import absolute_location
from ..pipeline.publish import prune as pruning
from ..pipeline.publish.versions import Versions


def _located(_context: click.Context, _argument: click.Parameter, value: str) -> str:
    return absolute_location(value, Path.cwd())


_output = click.argument("output", callback=_located)


@click.command()
@_output
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def versions(output: str, as_json: bool) -> None:
    """List the versions of an output, with their scores."""
    rows = Versions(output).describe()
    if as_json:
        click.echo(json.dumps(rows))
        return
    names = [*dict.fromkeys(name for row in rows for name in row["scores"])]
    dates = ["DATE".ljust(max(len(row["date"] or "") for row in rows))] * any(
        row["date"] for row in rows
    )
    lines = [["VERSION", "STATE", "CREATED", *dates, *map(printable, names), "SOURCE"]]
    for row in rows:
        state = ", ".join(word for word in ("current", "pinned", "held") if row[word])
        scores = ["-" if (x := row["scores"].get(name)) is None else f"{x:.4g}" for name in names]
        times = [row["created"] or "", *(row["date"] or "-" for _ in dates)]
        lines.append([str(row["version"]), state, *times, *scores, row["source"] or ""])
    widths = [7, 15, 25, *(max(9, len(name)) for name in lines[0][3:-1]), 0]
    for (number, *rest), is_current in zip(
        lines, [False, *(r["current"] for r in rows)], strict=True
    ):
        line = "  ".join([number.rjust(widths[0]), *map(str.ljust, rest, widths[1:])])
        click.secho(printable(line), bold=is_current)


@click.command()
@_output
@click.argument("number", type=int, required=False, metavar="[N]")
def rollback(output: str, number: int | None) -> None:
    """Go back to the previous version, or to N.

    It stays current until a new source arrives.
    """
    current = Versions(output).rollback(number)
    click.echo(f"Version {current} is current. Only a new source will replace it.")


@click.command()
@_output
@click.argument("number", type=int, metavar="N")
def promote(output: str, number: int) -> None:
    """Make version N current."""
    Versions(output).promote(number)
    click.echo(f"Version {number} is current.")


@click.command()
@_output
def pin(output: str) -> None:
    """Keep the current version, whatever is converted."""
    current = Versions(output).set_pinned(True)
    click.echo(f"Version {current} is pinned. Runs still make versions, but none becomes current.")


@click.command()
@_output
def unpin(output: str) -> None:
    """Let runs change the current version again."""
    Versions(output).set_pinned(False)
    click.echo("No version is pinned. The next run publishes as usual.")


@click.command()
@_output
@click.argument("date")
def skip(output: str, date: str) -> None:
    """Give up on a date whose Luigi task keeps failing."""
    skipped = Versions(output).skip(date)
    click.echo(f"{skipped} is skipped. Its tasks count as done, and make no version.")


@click.command()
@_output
@click.option("--keep", type=click.IntRange(min=0), required=True, help="How many to keep.")
@click.option("--work", type=click.Path(path_type=Path), help="The config's work, if it has one.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
def prune(output: str, keep: int, work: Path | None, dry_run: bool) -> None:
    """Remove old versions, with their stage directories and reports.

    It keeps the current version and those that rollback would go back to.
    """
    pruned = pruning.prune(output, keep, work, dry_run=dry_run)
    removed = "Would remove" if dry_run else "Removed"
    click.echo(f"{removed} versions: {', '.join(map(str, pruned.versions)) or 'none'}.")
    if pruned.busy:
        click.echo("A conversion is running, so every stage directory is kept.")
    else:
        click.echo(f"{removed} stage directories: {pruned.stages}.")
