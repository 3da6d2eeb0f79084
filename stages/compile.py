"""The stage of each compiler: the model's cells become code. It sees no weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..backends.interface import CannotCompile, CompileOptions, Compiler
from ..base.files import write_json
from ..base.isolation import call_isolated
from ..bundle.artifacts import Artifact
from ..bundle.program import read_cell
from ..frontends.interface import Source
from .catalog import Done, cells_to_compile
from .options import Options


def _compile_each(
    compiler: Compiler[Any], options: CompileOptions, loaded: Path, names: Sequence[str], out: Path
) -> tuple[dict[str, Artifact], dict[str, str]]:
    """The artifact of each cell that can be compiled, and the reason for each that cannot."""
    built, refused = {}, {}
    for name in names:
        try:
            built[name] = compiler.compile(read_cell(loaded, name), out, name, options)
        except CannotCompile as refusal:
            refused[name] = str(refusal)
    return built, refused


def compile_cells(
    compiler: Compiler[Any], options: Options, source: Source, done: Done, out: Path
) -> None:
    names = cells_to_compile(compiler, options, done["load"])
    arguments = compiler, options.of(compiler), done[options.model_stage], names, out
    if names and compiler.needs_own_process:
        built, refused = call_isolated(_compile_each, *arguments)
    else:
        built, refused = _compile_each(*arguments)
    packed_weights = {
        r.name: asdict(r) for artifact in built.values() for r in artifact.packed_weights
    }
    # Apart from the artifacts, so that a new target leaves the convert stage's key alone.
    write_json(out / "packed_weights.json", list(packed_weights.values()), compact=True)
    artifacts = {name: each.to_json() for name, each in built.items()}
    write_json(out / "artifacts.json", {"artifacts": artifacts, "refused": refused}, compact=True)
