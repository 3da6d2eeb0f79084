"""Opens a bundle, and reads its files on demand."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import ConfigError, ModelError
from ..base.files import read_json
from ..formats.bundles import version_folder
from ..formats.variables.mapped import MappedVariables
from ..graph.dtypes import Array
from ..graph.ir import Cell, Graph, Node, Value
from ..graph.rewrite import rewrite
from .artifacts import Artifact
from .manifest import STORE, Manifest, check_files, version_of
from .origins import Origins
from .program import FunctionPlan, read_cell, read_functions

if TYPE_CHECKING:
    from ..protos.dragnn_pb2 import MasterSpec


class Bundle:
    """A version folder, or the current version of an output folder."""

    def __init__(self, path: Path, *, check: bool = True) -> None:
        self.folder = version_folder(Path(path).expanduser().absolute())
        self.manifest = Manifest.read(self.folder)
        if check:
            check_files(self.folder, self.manifest)
        self.version = version_of(self.folder)
        self.functions = read_functions(self.folder)
        self._origins = Origins(self.folder)
        self._cells: dict[str, Cell] = {}
        self._artifacts: dict[str, Any] = {}

    @cached_property
    def _store(self) -> MappedVariables:
        table = {name: entry._asdict() for name, entry in self.manifest.variables.items()}
        return MappedVariables(self.folder / STORE, table)

    @cached_property
    def master_spec(self) -> MasterSpec:
        """The completed spec, which the runtime follows. The one at the top is Google's form."""
        from ..specs.text import read_master_spec

        return read_master_spec(self.folder / "cells" / "MasterSpec")

    def require_signatures(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.functions]:
            raise ConfigError(
                f"{self.folder} has no signature {', '.join(map(repr, unknown))}. "
                f"It has {', '.join(self.functions)}"
            )

    def variable(self, name: str) -> Array:
        if name not in self.manifest.variables:
            raise ModelError(
                f"{self.folder}: is slim, and lacks the raw weights that this needs. Convert the "
                "model without myelin.slim, or name this machine's level in myelin.targets"
            )
        return self._store[name]

    def cell(self, name: str) -> Cell:
        if name not in self._cells:
            self._cells[name] = read_cell(self.folder, name)
        return self._cells[name]

    def cell_with_origins(self, name: str) -> Cell:
        """A copy of the cell in which nodes and constraints have their `origin`, if stored."""
        origins = self._origins.of_cell(name)
        return self.cell(name).with_origins(origins) if origins else self.cell(name)

    def whole_cell(self, plan: FunctionPlan) -> Cell:
        """A function's segments joined into one cell again."""
        inputs = tuple(
            Value(v.dtype, v.shape) for v in (*plan.inputs.values(), *plan.states.values())
        )
        slots, constraints = list(inputs), list(plan.constraints)
        nodes: list[Node] = []
        for segment in plan.segments:
            cell = self.cell(segment.cell)
            given = dict(
                zip(cell.graph.inputs, (slots[slot] for slot in segment.inputs), strict=True)
            )
            part = rewrite(replace(cell.graph, inputs=()), values=given)
            nodes += part.nodes
            slots += part.outputs
            constraints += cell.constraints
        outputs = tuple(slots[slot] for slot in plan.results)
        return Cell(Graph(inputs, tuple(nodes), outputs), tuple(constraints))

    def artifact(self, backend: str, cell: str) -> Artifact:
        if backend not in self._artifacts:
            self._artifacts[backend] = read_json(self.folder / backend / "artifacts.json")
        return Artifact.from_json(self._artifacts[backend]["artifacts"][cell])
