"""`cellmill export-c`: a bundle as an object file and a header."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from ..backends.myelin import targets
from ..backends.myelin.export_c import Export
from ..backends.myelin.export_c.header import Entry
from ..backends.table import MYELIN
from ..base.errors import ConfigError, ModelError, listed, printable
from ..bundle.reader import Bundle
from ..runtime.model import locate
from ..runtime.vectors import check_vector


def _obstacle(bundle: Bundle, signature: str) -> str | None:
    plan = bundle.functions[signature]
    component = bundle.manifest.components[plan.component]
    if not plan.is_one_cell:
        return f"it runs {', '.join(component.host) or 'some of its steps'} in Python"
    if MYELIN.name not in component.backends:
        return "it was not compiled by Myelin"
    return None


def _entries(bundle: Bundle, wanted: Sequence[str]) -> list[Entry]:
    if bundle.manifest.takes_sentences:
        raise ModelError(
            f"{bundle.folder}: a DRAGNN model cannot be exported to C, since its features and "
            "transition systems run in Python. Use 'cellmill annotate' or cellmill.runtime"
        )
    bundle.require_signatures(wanted)
    obstacles = {name: _obstacle(bundle, name) for name in bundle.functions}
    chosen = list(dict.fromkeys(wanted or bundle.functions))
    if problems := [f"{name}: {obstacles[name]}" for name in chosen if obstacles[name]]:
        free = " ".join(f"--signature {name}" for name, found in obstacles.items() if not found)
        advice = f"Export the others with {free}" if free else "Serve it with cellmill.runtime"
        heading = f"{bundle.folder}: only native code can be exported to C"
        raise ModelError(f"{listed(heading, problems)}\n{advice}")
    entries = []
    for name in chosen:
        plan = bundle.functions[name]
        (segment,), first = plan.segments, len(plan.inputs) + len(plan.states)
        results = [slot - first for slot in plan.results]
        types = plan.inputs, plan.outputs, plan.states
        entries.append(Entry(name, *types, plan.constraints, segment.cell, segment.inputs, results))
    return entries


@click.command()
@click.argument("path", metavar="BUNDLE")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option("--name", default="model", show_default=True, help="Begins each C and file name.")
@click.option("--signature", "signatures", multiple=True, help="May be repeated. Default: all.")
@click.option(
    "--target", "level", help="As in myelin.targets. Default: this machine's, up to x86-64-v3."
)
@click.option("--weights-file", is_flag=True, help="Keep the weights out of the object file.")
def command(
    path: str,
    folder: Path,
    name: str,
    signatures: Sequence[str],
    level: str | None,
    weights_file: bool,
) -> None:
    """Write a bundle as an object file and a header, for C programs."""
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        raise ConfigError(f"--name must be letters and digits joined by single `_`, not {name!r}")
    target = targets.resolve((level or targets.default_target()).lower())
    bundle, folder = Bundle(locate(path)), folder.expanduser()
    entries = _entries(bundle, signatures)
    cells = {entry.cell: bundle.cell(entry.cell) for entry in entries}
    precision = bundle.manifest.myelin_weights
    export = Export(name, entries, cells, bundle.variable, target, precision)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".cellmill-", dir=folder) as temporary:
        scratch = Path(temporary)
        export.write(scratch, embed=not weights_file)
        if targets.runs_here(target):
            for cell in cells:
                check_vector(bundle.folder, cell, export.load(scratch, cell), "exported")
        else:
            click.echo(f"warning: not executed, as this machine is not {target.name}", err=True)
        for suffix in [".h", ".o", *[".weights"] * weights_file]:
            written = (scratch / f"{name}{suffix}").replace(folder / f"{name}{suffix}")
            click.echo(printable(str(written)))
