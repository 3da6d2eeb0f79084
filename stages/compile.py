"""The myelin and xla stages: load's cells become code. Neither sees a weight."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from ..backends.interface import CannotCompile
from ..base.files import write_json
from ..base.isolation import call_isolated
from ..bundle.artifacts import Artifact
from ..bundle.program import read_cell
from ..frontends.source import Source
from ..graph.ir import Cell
from .catalog import Done, myelin_targets, selected_cells
from .options import Components, Options

Results = Mapping[str, Artifact | CannotCompile]


def _cells(backend: str, chosen: Components, loaded: Path) -> list[str]:
    return sorted({c for cells in selected_cells(backend, chosen, loaded).values() for c in cells})


def _write_results(results: Results, out: Path) -> None:
    built = {name: each for name, each in results.items() if isinstance(each, Artifact)}
    requests = {r.name: asdict(r) for artifact in built.values() for r in artifact.requests}
    # Apart from the artifacts, so that a new target leaves the convert stage's key alone.
    write_json(out / "requests.json", list(requests.values()))
    artifacts = {name: each.to_json() for name, each in built.items()}
    refused = {name: str(each) for name, each in results.items() if name not in built}
    write_json(out / "artifacts.json", {"artifacts": artifacts, "refused": refused})


def _each(loaded: Path, names: Sequence[str], compile: Callable[[Cell, str], Artifact]) -> Results:
    """Compiles each cell that can be compiled, and says of the others why not."""
    results: dict[str, Artifact | CannotCompile] = {}
    for name in names:
        try:
            results[name] = compile(read_cell(loaded, name), name)
        except CannotCompile as refusal:
            results[name] = refusal
    return results


def compile_myelin(options: Options, source: Source, done: Done, out: Path) -> None:
    def compile(cell: Cell, name: str) -> Artifact:
        from ..backends.myelin.compiler import compile_cell

        targets, weights = myelin_targets(options), options.myelin.weights
        return compile_cell(cell, out, name, targets=targets, weights=weights)

    names = _cells("myelin", options.myelin.components, done["load"])
    _write_results(_each(done["load"], names, compile), out)


def _export(loaded: Path, names: Sequence[str], out: Path, platforms: Sequence[str]) -> Results:
    from ..backends.xla.compiler import compile_cell

    return _each(loaded, names, lambda cell, name: compile_cell(cell, out, name, platforms))


def compile_xla(options: Options, source: Source, done: Done, out: Path) -> None:
    names = _cells("xla", options.xla.components, done["load"])
    arguments = (done["load"], names, out, options.xla.platforms)
    _write_results(call_isolated(_export, *arguments) if names else {}, out)
