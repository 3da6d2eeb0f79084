"""`cellmill inspect`: what a bundle, model or checkpoint holds, and whether it converts."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from ..backends.table import REFERENCE
from ..base.errors import ConfigError, GateError, ModelError, VerificationError, printable
from ..bundle.verified import verified_in, verified_text
from ..formats.bundles import is_bundle
from ..formats.saved_model.signatures import tensor_text
from .options import tags_option
from .sources import local_source


def _tensors(tensors: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {tensor_text(tensor)}" for name, tensor in tensors.items())


def _once(entries: Mapping[str, Any], same_as: Mapping[str, str]) -> dict[str, Any]:
    """The entries, with each that has several names under all of them."""
    return {
        ", ".join([*(other for other, first in same_as.items() if first == name), name]): entry
        for name, entry in entries.items()
        if name not in same_as
    }


def _bundle_lines(bundle: Mapping[str, Any]) -> Iterator[str]:
    yield "Bundle, version {version} ({kind}, format {format_version})".format_map(bundle)
    yield ""
    yield "Components"
    for name, entry in _once(bundle["components"], bundle["same_as"]).items():
        backends = [b for b in (*entry["backends"], REFERENCE.name) if b not in entry["refused"]]
        yield f"  {name}: {', '.join(backends)}"
        yield from (f"    not on {backend}: {why}" for backend, why in entry["refused"].items())
        if entry["host"]:
            yield f"    on the host: {', '.join(entry['host'])}"
    yield ""
    yield "Signatures"
    for name, signature in _once(bundle["signatures"], bundle["same_as"]).items():
        yield f"  {name}({_tensors(signature['inputs'])}) -> {_tensors(signature['outputs'])}"
        if signature["state"]:
            yield f"    state: {', '.join(signature['state'])}"
    yield ""
    yield "Variables"
    for each in bundle["variables"]:
        if each["origin"] != "packed":
            yield f"  {each['name']}: {each['dtype']}{each['shape']}"
    report = bundle["verification"]
    yield ""
    yield f"Verified to rtol {report['rtol']:g}, atol {report['atol']:g}"
    if verified := verified_in(report):
        yield f"  {verified_text(verified)}"
        yield from [f"  {verified['original']}"] * bool(verified["original"])
    for row in report["comparisons"]:
        worst = max((errors["max_abs_error"] for errors in row["outputs"].values()), default=0)
        yield f"  {row['subject']} on {row['backend']} against {row['against']}: {worst:.1e}"
    for backend, states in report["artifacts"].items():
        yield from (f"  {backend} ({t}): {s}" for t, s in states.items() if s != "executed")
    yield from (f"  note: {note}" for note in report.get("notes", ()))
    yield ""
    yield "Bytes"
    yield from (f"  {name}: {size:,}" for name, size in bundle["sizes"].items())


def _describe_bundle(path: Path) -> dict[str, Any]:
    from ..bundle.describe import describe_bundle
    from ..runtime import model

    description = describe_bundle(model.locate(str(path)), check=True)
    for cell in description["cells"]:
        del cell["layers"]
    return description


def _rehearse(path: Path, tags: tuple[str, ...] | None) -> None:
    """Converts with the default options, into a folder that is thrown away."""
    from ..pipeline.api import convert

    source = {"model": str(path.absolute())} | ({"tags": list(tags)} if tags else {})
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        convert({"name": "model", "source": source, "output": f"{scratch}/out"})


def _conversion(path: Path, tags: tuple[str, ...] | None, in_full: bool) -> dict[str, Any]:
    from ..frontends.options import SourceOptions
    from ..frontends.table import locate
    from ..stages.load import preview

    try:
        found = preview(locate(SourceOptions(path.absolute(), tags=tags)))
        if in_full:
            _rehearse(path, tags)
        return {"converts": True, **found}
    except (ModelError, ConfigError, VerificationError, GateError) as error:
        return {"converts": False, "reason": str(error)}


def _conversion_lines(conversion: Mapping[str, Any]) -> Iterator[str]:
    yield ""
    if not conversion["converts"]:
        yield from f"Does not convert: {conversion['reason']}".split("\n")
        return
    yield "Converts"
    for name, work in _once(conversion["host"], conversion["same_as"]).items():
        yield f"  {name}: " + (f"on the host: {', '.join(work)}" if work else "all compiled")
    yield from (f"  warning: {warning}" for warning in conversion["warnings"])


def _describe_source(
    path: Path, shown_as: str, tags: tuple[str, ...] | None, in_full: bool
) -> tuple[dict[str, Any], list[str]]:
    from ..frontends.table import front_end_of
    from ..frontends.tensorflow.description import describe_files

    if (front_end := front_end_of(path)) is None:
        return describe_files(path, shown_as)  # a checkpoint, or an error that says what it is
    description, lines = front_end.describe(path, shown_as)
    description["conversion"] = _conversion(path, tags, in_full)
    return description, [*lines, *_conversion_lines(description["conversion"])]


@click.command()
@click.argument("path")
@tags_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--check", is_flag=True, help="Try a whole conversion, and exit with 3 if it fails.")
def command(path: str, tags: tuple[str, ...] | None, as_json: bool, check: bool) -> None:
    """Describe a bundle, model or checkpoint."""
    with local_source(path) as (local, shown_as):
        if is_bundle(local):
            description = _describe_bundle(local)
            lines = list(_bundle_lines(description))
            is_usable = True
        else:
            description, lines = _describe_source(local, shown_as, tags, check)
            is_usable = description.get("conversion", {}).get("converts", False)
    click.echo(json.dumps(description) if as_json else "\n".join(map(printable, lines)))
    if check and not is_usable:
        why = "" if "conversion" in description else ": a checkpoint holds only weights"
        raise ModelError(printable(f"{shown_as}: does not convert{why}"))
