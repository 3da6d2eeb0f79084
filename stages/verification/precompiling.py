"""Has a back end that compiles for each shape start on the shapes that verification will use.

That takes seconds for a large model, which pass while other stages run. The sizes are a forecast:
verification compiles for whatever it really uses.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

from ...backends.interface import Compiler, Sizes
from ...base.files import read_json
from ...bundle.artifacts import Artifact
from ...bundle.manifest import SENTENCES_KIND
from ...bundle.program import read_cell, read_functions
from ...graph.ir import Cell
from .inputs.sizing import choose_sizes, sizes_of_call


def _forecast(model: Path, wanted: Set[str]) -> Iterator[tuple[str, Cell, Sizes | None]]:
    """The sizes that `Search` tries first for each cell's large call."""
    for function in read_functions(model).values():
        for plan in (function, *function.variants):
            if wanted.isdisjoint(plan.compiled_cells):
                continue
            cells = {segment.cell: read_cell(model, segment.cell) for segment in plan.segments}
            sizes = sizes_of_call(plan, [*cells.values()], large=True) or {}
            for name, cell in cells.items():
                if sizes.keys() >= {*cell.symbols}:
                    yield name, cell, sizes
                elif plan is not function and name in wanted:
                    # A variant's host work mostly refuses the call, so its cell is called alone.
                    yield name, cell, choose_sizes(cell.symbols, cell.constraints, [cell], True)


def precompile(compiler: Compiler[Any], model: Path, compiled: Path) -> None:
    """`model` and `compiled` are the directories of the stages that wrote cells and code."""
    if read_json(model / "cells" / "program.json")["kind"] == SENTENCES_KIND:
        return  # its sizes come from the sentences
    artifacts = read_json(compiled / "artifacts.json")["artifacts"]
    for name, cell, sizes in _forecast(model, artifacts.keys()):
        if name in artifacts and sizes is not None:
            compiler.precompile(cell, Artifact.from_json(artifacts.pop(name)), compiled, sizes)
