"""What a checkpoint, a model or a bundle holds, in the one form that `diff` compares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..base.files import file_digest, files_under, json_digest
from ..formats.array_files import (
    Tensor,
    Tensors,
    checkpoint_tensors,
    format_by_suffix,
    open_tensors,
)
from ..formats.bundles import is_bundle
from ..formats.checkpoint.object_graph import OBJECT_GRAPH_KEY, checkpoint_keys
from ..formats.checkpoint.reader import CheckpointReader
from ..formats.dtypes import Array, type_numbered, type_of
from ..formats.recognise import saved_model_file
from ..formats.saved_model.reader import read_saved_model
from ..formats.saved_model.signatures import describe_signatures
from ..formats.saved_model.structure import read_program
from ..formats.tensors import tensor_from_proto
from ..graph import dtypes
from ..graph.ir import Cell, Graph, Value
from ..graph.model import Variable
from ..protos.tensor_pb2 import TensorProto
from .planning import ProgramWriter
from .program import FunctionPlan
from .reader import Bundle

_ASSET_FOLDERS = ("assets", "assets.extra")


@dataclass
class Contents:
    """A field is None if its kind has no such thing."""

    kind: str
    tensors: Tensors
    """By checkpoint key, where there is one."""
    uses: list[str] = field(default_factory=list)
    """The tensors that the program reads, in the order that it does."""
    opaque: set[str] = field(default_factory=set)
    """Variants, such as the state of an iterator, which only TensorFlow can read."""
    program: dict[str, str] | None = None
    signatures: dict[str, Any] | None = None
    assets: dict[str, str] | None = None
    layers: dict[str, Counter[str]] = field(default_factory=dict)
    """The nodes of each layer, as text."""
    readers: dict[str, str] = field(default_factory=dict)
    """The layer that first reads each tensor."""


def file_contents(path: Path, tags: Sequence[str] | None = None) -> Contents:
    """Of a SavedModel, a bundle, a checkpoint or a file of arrays."""
    if saved_model_file(path):
        return _open_saved_model(path, tags)
    if is_bundle(path):
        return _open_bundle(path)
    if format_by_suffix(path):
        return Contents("checkpoint", _without_graph(open_tensors(path)))
    return _open_checkpoint(CheckpointReader(path))


def _without_graph(tensors: Tensors) -> dict[str, Callable[[], Tensor]]:
    # The object graph is no weight, and its bytes vary between equal exports.
    return {name: read for name, read in tensors.items() if name != OBJECT_GRAPH_KEY}


def _open_checkpoint(reader: CheckpointReader) -> Contents:
    opaque = {name for name, kind in reader.type_names.items() if kind in ("variant", "resource")}
    return Contents("checkpoint", _without_graph(checkpoint_tensors(reader)), opaque=opaque)


def _open_saved_model(path: Path, tags: Sequence[str] | None) -> Contents:
    def read_constant(proto: TensorProto) -> Tensor:
        return tensor_from_proto(proto), type_numbered(proto.dtype)

    model = read_saved_model(path)
    graph = model.meta_graph(tags)
    reader = CheckpointReader(model.checkpoint) if model.checkpoint else None
    variables = _open_checkpoint(reader) if reader else Contents("checkpoint", {})
    program = read_program(graph, checkpoint_keys(reader) if reader else {})
    constants = {name: partial(read_constant, proto) for name, proto in program.constants.items()}
    tensors: Tensors = {**variables.tensors, **constants}
    assets = {
        f"{folder}/{name}": file_digest(file)
        for folder in _ASSET_FOLDERS
        for name, file in files_under(model.folder / folder).items()
    }
    uses = [name for name in program.weights if name in tensors]
    signatures = describe_signatures(graph)
    return Contents(
        "SavedModel", tensors, uses, variables.opaque, program.digests, signatures, assets
    )


def _open_bundle(path: Path) -> Contents:
    bundle = Bundle(path)

    def read(name: str) -> Tensor:
        values = bundle.variable(name)
        return values, type_of(values.dtype)

    manifest = bundle.manifest
    raw = {name: entry for name, entry in manifest.variables.items() if entry.origin != "packed"}
    names = {name: entry.source or f"constant {name}" for name, entry in raw.items()}
    tensors = {shown: partial(read, name) for name, shown in names.items()}
    assets = {name: sha for name, sha in manifest.files.items() if name.startswith("resources/")}
    program = {"": manifest.program_digest}
    side = Contents("bundle", tensors, list(tensors), set(), program, manifest.signatures, assets)
    cells = dict.fromkeys(s.cell for plan in bundle.functions.values() for s in plan.segments)
    _note_layers(side, map(bundle.cell_with_origins, cells), names)
    return side


def model_contents(
    kind: str,
    program: ProgramWriter,
    variables: Mapping[str, Variable],
    chunks: Callable[[str], Iterable[Array]] | None,
    resources: Mapping[str, Path],
) -> Contents:
    """Of an imported model. `chunks` reads a variable by its key."""

    def read(variable: Variable) -> Tensor:
        if variable.key is None or chunks is None:
            values = np.asarray(variable.value)
        else:
            empty = np.empty(0, dtypes.to_numpy(variable.dtype))
            values = np.concatenate([empty, *chunks(variable.key)]).reshape(variable.shape)
        return values, type_of(values.dtype)

    names = {name: each.key or f"constant {name}" for name, each in variables.items()}
    tensors = {names[name]: partial(read, each) for name, each in variables.items()}
    texts = {name: text for text, name in program.cells.items()}
    digests = {name: _digest(plan, texts) for name, plan in program.functions.items()}
    signatures = {
        name: {"inputs": _types(plan.inputs), "outputs": _types(plan.outputs)}
        for name, plan in program.functions.items()
    }
    assets = {name: file_digest(path) for name, path in resources.items()}
    side = Contents(kind, tensors, list(tensors), set(), digests, signatures, assets)
    _note_layers(side, [cells[0] for cells in program.uses.values()], names)
    return side


def _digest(plan: FunctionPlan, texts: Mapping[str, str]) -> str:
    """Of what a function computes, whatever its inputs, outputs and cells are named."""
    stored = plan.to_json()
    defaults = [stored.get("defaults", {}).get(name) for name in plan.inputs]
    segments = [(texts[each.cell], each.inputs) for each in plan.all_segments]
    return json_digest([plan.results, stored["constraints"], defaults, segments])


def _types(values: Mapping[str, Value]) -> dict[str, Any]:
    return {
        name: {"dtype": x.dtype, "shape": [d if isinstance(d, int) else None for d in x.shape]}
        for name, x in values.items()
    }


def _note_layers(side: Contents, cells: Iterable[Cell], names: Mapping[str, str]) -> None:
    for node in (node for cell in cells for node in cell.graph.walk()):
        if node.origin and node.op == "variable":
            side.readers.setdefault(names[node.attrs["name"]], node.origin)
        elif node.origin and node.op != "constant":  # layers share their equal constants
            settings = [x for x in node.attrs.values() if not isinstance(x, Graph)]
            text = f"{node.op}{node.inputs}{node.outputs}{settings}"
            side.layers.setdefault(node.origin, Counter())[text] += 1
