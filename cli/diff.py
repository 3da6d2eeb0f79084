"""`cellmill diff`: what changed between two checkpoints, models or bundles."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..base.errors import printable
from .options import tags_option
from .sources import local_source

if TYPE_CHECKING:
    from ..bundle.contents import Contents


def _measure(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"


def _change_line(change: Mapping[str, Any]) -> str:
    line = f"  {change['status']} {change['name']}"
    if "layer" in change:
        line += f" (in {change['layer']})"
    forms = dict.fromkeys(filter(None, [change.get("a"), change.get("b")]))
    if forms:
        line += f"  {' -> '.join(forms)}"
    if "differing" in change:
        line += f"  {change['differing']:,} of {change['elements']:,} differ"
    if "max_difference" in change:
        line += f", by at most {_measure(change['max_difference'])}"
    if change.get("relative_difference") is not None:
        line += f", relative {_measure(change['relative_difference'])}"
    return line


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    for side in "ab":
        yield f"{side.upper()}: {report[side]['kind']} {report[side]['path']}"
    for name in ("program", "signatures", "assets", "weights"):
        aspect = report[name]
        if aspect is None:
            continue
        line = f"{name}: {'changed' if aspect['changed'] else 'same'}"
        if aspect.get("signatures"):
            line += f" (in {', '.join(aspect['signatures'])})"
        if name == "weights":
            share = f"{len(aspect['changes']):,} of " if aspect["changed"] else ""
            line += f" ({share}{aspect['tensors']:,} tensors)"
        yield line
        yield from (f"  layer {layer}" for layer in aspect.get("layers", ()))
        yield from map(_change_line, aspect.get("changes", ()))
        for skipped in aspect.get("skipped", ()):
            yield f"  not compared: {skipped}, which only TensorFlow can read"
    if report["a"]["kind"] != report["b"]["kind"]:
        yield "Only the weights can be compared between these two kinds."


def _contents(path: Path, tags: Sequence[str] | None) -> Contents:
    from ..bundle.contents import file_contents
    from ..formats.bundles import is_bundle
    from ..frontends.options import SourceOptions
    from ..frontends.table import front_end_of

    if is_bundle(path) or (front_end := front_end_of(path)) is None:
        return file_contents(path, tags)
    return front_end.contents(
        SourceOptions(path.absolute(), tags=None if tags is None else tuple(tags))
    )


@click.command()
@click.argument("a")
@click.argument("b")
@tags_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(a: str, b: str, tags: tuple[str, ...] | None, as_json: bool) -> None:
    """Compare two checkpoints, models or bundles."""
    from ..bundle.diff import compare

    with local_source(a) as (first, a_shown), local_source(b) as (second, b_shown):
        report = compare(first, second, tags, _contents)
    report["a"]["path"], report["b"]["path"] = a_shown, b_shown
    click.echo(json.dumps(report) if as_json else "\n".join(map(printable, _lines(report))))
