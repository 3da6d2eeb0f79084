"""XLA's row in the table of back ends, and its options."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import ConfigError
from ..interface import CompileOptions, Compiler, Executable, LoadOptions, Sizes, StoredCell

if TYPE_CHECKING:
    from ...bundle.artifacts import Artifact
    from ...bundle.manifest import Manifest
    from ...graph.ir import Cell


@dataclass(frozen=True)
class XlaOptions(CompileOptions):
    model_name: str = ""  # for the final MasterSpec
    platforms: tuple[str, ...] = ("cpu",)


class Xla(Compiler[XlaOptions]):
    name = "xla"
    options = XlaOptions
    libraries = ("jax", "jaxlib")
    can_cancel = False
    compiles_each_shape = True
    needs_own_process = True

    def load(self, stored: StoredCell, options: LoadOptions) -> Executable:
        if find_spec("jax") is None:
            raise ConfigError("the xla back end needs jax: run 'pip install jax flatbuffers'")
        from .loader import load

        files = stored.artifact(), stored.folder, stored.variables
        return load(*files, cell=stored.cell, options=options)

    def compile(self, cell: Cell, folder: Path, name: str, options: XlaOptions) -> Artifact:
        from .compiler import compile_cell

        return compile_cell(cell, folder, name, options.platforms)

    def warm_up(self) -> None:
        import_module(".compiler", __package__)

    def precompile(self, cell: Cell, artifact: Artifact, folder: Path, sizes: Sizes) -> None:
        from .loader import precompile

        precompile(cell, artifact, folder, sizes)

    def targets(self, options: XlaOptions) -> list[str]:
        return list(options.platforms)

    def runs_here(self, target: str) -> bool:
        from .loader import platform

        return target == platform()

    def options_for_here(self, manifest: Manifest) -> XlaOptions:
        from .loader import platform

        return XlaOptions(platforms=(platform(),))
