"""The converter's two compilers: which components they take, and their edits of the MasterSpec."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..base.errors import ConfigError, listed
from ..graph.model import Function
from ..protos.dragnn_pb2 import MasterSpec
from ..specs.faults import Faults, unknown
from ..specs.names import component_type, unit_name
from ..specs.transformers.compilation import compilation_spec, mark_compiled
from . import cells
from .output import file_stem


@dataclass(frozen=True)
class CellCompiler:
    """How a component's cell is written, and how a MasterSpec refers to its file."""

    name: Literal["myelin", "xla"]
    suffix: str
    resource: str
    file_format: str
    record_format: str
    write: Callable[[Function, Path], cells.Run]

    def cell_file(self, component: str) -> str:
        return f"{self.name}/{file_stem(component)}{self.suffix}"


MYELIN = CellCompiler(
    "myelin", ".flow", "myelin-flow", "model", "sling.myelin.Flow", cells.write_myelin
)
XLA = CellCompiler("xla", ".mlir", "stablehlo", "text", "mlir.stablehlo", cells.write_xla)


def check_lists(
    spec: MasterSpec, lists: Mapping[CellCompiler, Collection[str]], faults: Faults
) -> None:
    """Checks each compiler's list of components. A bad flag raises, and a bad spec is a fault."""
    names = Counter(component.name for component in spec.component)
    problems = [
        f"--{compiler.name}_components: {unknown('component', name, names)}"
        for compiler, chosen in lists.items()
        for name in chosen
        if name not in names
    ]
    problems += [
        f"{name!r} is in both lists, and a component can have only one compiler"
        for name in lists[MYELIN]
        if name in lists[XLA]
    ]
    if problems:
        raise ConfigError(listed("cannot compile the listed components:", problems))
    if not names:
        faults.add("it has no component")
    for component in spec.component:
        own = faults.inside(f"component {component.name!r}")
        if names[component.name] > 1:
            own.add("two components have this name")
        for compiler in (compiler for compiler in lists if component.name in lists[compiler]):
            if any(resource.name == compiler.resource for resource in component.resource):
                own.add(f"it already has a resource {compiler.resource!r}")
            if (kind := component_type(component)) != "DynamicComponent":
                own.add(f"Google's converter compiles only DynamicComponent, not {kind!r}")
            if (unit := unit_name(component)) == "LayerNormBasicLSTMNetwork":
                own.add(f"Google's converter cannot compile a {unit}, which hides its state")


def with_cells(
    spec: MasterSpec,
    compiler: CellCompiler,
    functions: Mapping[str, Function],
    folder: str,
    model_name: str,
) -> MasterSpec:
    """A copy of `spec` in which each component of `functions` refers to its cell in `folder`."""
    result = copy.deepcopy(spec)
    for component in (each for each in result.component if each.name in functions):
        mark_compiled(component, compiler.name)
        component.resource.add(name=compiler.resource).part.add(
            file_pattern=os.path.join(folder, compiler.cell_file(component.name)),
            file_format=compiler.file_format,
            record_format=compiler.record_format,
        )
        if compiler is XLA and model_name:
            compilation = compilation_spec(component)
            compilation.model_name = model_name
            compilation.cell_subgraph_spec.CopyFrom(cells.cell_spec(functions[component.name]))
    return result
