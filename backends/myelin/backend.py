"""Myelin's row in the table of back ends, and its options."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...base.errors import ConfigError
from ...base.failures import missing_package
from ..interface import CompileOptions, Compiler, Executable, LoadOptions, StoredCell, Variables
from . import targets
from .abi import WeightType

if TYPE_CHECKING:
    from ...bundle.artifacts import Artifact, PackedWeight
    from ...bundle.manifest import Manifest
    from ...graph.dtypes import Array
    from ...graph.ir import Cell


@dataclass(frozen=True)
class MyelinOptions(CompileOptions):
    weights: WeightType = "float32"
    targets: tuple[str, ...] = ()  # empty: `targets.default_targets`
    slim: bool = False  # whether the bundle keeps only the weights that this code reads


class Myelin(Compiler[MyelinOptions]):
    name = "myelin"
    options = MyelinOptions
    libraries = ("llvmlite",)
    is_native = True
    has_steady_time = True

    def load(self, stored: StoredCell, options: LoadOptions) -> Executable:
        from .loader import load

        files = stored.artifact(), stored.folder, stored.variables
        return load(*files, threads=options.threads, target=options.target)

    def compile(self, cell: Cell, folder: Path, name: str, options: MyelinOptions) -> Artifact:
        if find_spec("llvmlite") is None:
            raise ConfigError(missing_package("llvmlite"))
        from .compiler import compile_cell

        return compile_cell(cell, folder, name, **self.settings(options))

    def targets(self, options: MyelinOptions) -> list[str]:
        names = options.targets or targets.default_targets()
        return sorted({targets.resolve(name).name for name in names})

    def runs_here(self, target: str) -> bool:
        return targets.runs_here(targets.resolve(target))

    def options_for_here(self, manifest: Manifest) -> MyelinOptions:
        weights = cast(WeightType, manifest.myelin_weights)
        return MyelinOptions(weights=weights, targets=(targets.best_level(),))

    def settings(self, options: MyelinOptions) -> dict[str, Any]:
        return {"weights": options.weights, "targets": self.targets(options), "slim": options.slim}

    def evaluate(self, packed: PackedWeight, variables: Variables) -> Iterator[Array]:
        from .recipes import evaluate

        return evaluate(packed, variables)
