"""Converts a model as Google's converter does: compiles, transforms, and stores the variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import ModelError
from ..formats.checkpoint.reader import CheckpointReader, tensor_types
from ..formats.recognise import saved_model_file
from ..formats.saved_model.reader import read_saved_model
from ..formats.variables.store import ArrayVariableStoreWriter
from ..frontends.dragnn.loading import load_step_cells
from ..graph.dtypes import Array
from ..graph.model import Function, ImportedModel
from ..protos.dragnn_pb2 import MasterSpec
from ..specs.faults import Faults
from ..specs.text import format_master_spec, read_master_spec
from ..specs.transformers import transform
from .cells import frozen, verify
from .compilers import MYELIN, XLA, CellCompiler, check_lists, with_cells
from .lookups import Layers, look_up_variables
from .output import MASTER_SPEC, STEP_SPEC, check_output, replacing
from .term_maps import check_term_maps


@dataclass(frozen=True)
class Flags:
    """The command's flags, under the names that Google gave them."""

    saved_model_dir: Path
    master_spec_file: Path
    output_dir: str  # as it was typed, since it enters the MasterSpec so
    myelin_components: tuple[str, ...] = ()
    xla_components: tuple[str, ...] = ()
    xla_model_name: str = ""

    @property
    def lists(self) -> dict[CellCompiler, tuple[str, ...]]:
        return {MYELIN: self.myelin_components, XLA: self.xla_components}


def _advice(flags: Flags) -> str:
    return f"run `cellmill convert {flags.saved_model_dir} --output DIR` for a bundle instead"


def _layers(function: Function) -> Layers:
    widths = (value.fixed_shape[-1] for value in function.cell.graph.outputs)
    return dict(zip(function.outputs, widths, strict=True))


def _specs(flags: Flags, spec: MasterSpec, cells: ImportedModel) -> dict[str, MasterSpec]:
    """Each MasterSpec of the output by its file. A compiler starts from that of the one before."""
    specs = {}
    for compiler, names in flags.lists.items():
        if names:
            functions = {name: cells.functions[name] for name in names}
            spec = with_cells(spec, compiler, functions, flags.output_dir, flags.xla_model_name)
            specs[f"{compiler.name}/{STEP_SPEC}"] = spec
    return {**specs, MASTER_SPEC: transform(spec)}


def _write_cells(
    flags: Flags, spec: MasterSpec, cells: ImportedModel, read: Callable[[str], Array], out: Path
) -> None:
    def weights(name: str) -> Array:
        variable = cells.variables[name]
        return read(str(variable.key)) if variable.value is None else variable.value

    for compiler, names in flags.lists.items():
        for component in (each for each in spec.component if each.name in names):
            function = cells.functions[component.name]
            path = out / compiler.cell_file(component.name)
            path.parent.mkdir(exist_ok=True)
            verify(compiler.write(frozen(function, weights), path), function, component, weights)


def convert(flags: Flags) -> list[str]:
    """Writes `flags.output_dir`, and gives warnings."""
    output, inputs = Path(flags.output_dir), [flags.saved_model_dir, flags.master_spec_file]
    check_output(output, inputs)
    if flags.saved_model_dir.is_dir() and saved_model_file(flags.saved_model_dir) is None:
        raise ModelError(
            f"{flags.saved_model_dir}: has no saved_model.pb, which Google's converter needs. "
            f"For a training checkpoint, {_advice(flags)}"
        )
    model = read_saved_model(flags.saved_model_dir)
    spec = read_master_spec(flags.master_spec_file)
    checkpoint = CheckpointReader(model.folder / "variables" / "variables")
    types = tensor_types(checkpoint)

    faults = Faults()
    refusal = (
        f"{flags.master_spec_file}: Google's converter cannot convert this model. "
        f"If the model itself is sound, {_advice(flags)}. The reasons:"
    )
    check_lists(spec, flags.lists, faults)
    faults.raise_any(refusal)
    cells = ImportedModel({}, {})
    if compiled := [*flags.myelin_components, *flags.xla_components]:
        graph = model.meta_graph().graph_def
        try:
            cells = load_step_cells(spec, types, graph, compiled)
        except ModelError as cause:
            raise ModelError(f"{refusal} {cause}") from cause
    specs = _specs(flags, spec, cells)
    cell_layers = {name: _layers(function) for name, function in cells.functions.items()}
    variables = look_up_variables(specs[MASTER_SPEC], types, cell_layers, faults)
    # Google's converter tries only the first of these, and so must be started in the right folder.
    folders = [Path(), flags.master_spec_file.parent, model.folder / "assets.extra"]
    for component in specs[MASTER_SPEC].component:
        check_term_maps(component, folders, faults.inside(f"component {component.name!r}"))
    faults.raise_any(refusal)

    with replacing(output, inputs) as out:
        _write_cells(flags, spec, cells, checkpoint.get_tensor, out)
        for name, each in specs.items():
            (out / name).write_bytes(format_master_spec(each).encode())
        with ArrayVariableStoreWriter(out, align=None) as store:
            for variable in variables:
                shape, chunks = variable.layout(checkpoint.get_tensor)
                store.add(variable.name, chunks, variable.dtype, shape, variable.format)
    return [*cells.warnings, *faults.warnings]
