"""All that DRAGNN takes from TensorFlow's front end: checkpoints, and cells inside a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ...base.errors import ModelError, printable
from ..tensorflow.source import CheckpointSource as CheckpointSource
from ..tensorflow.source import checkpoint_files as checkpoint_files

if TYPE_CHECKING:
    from ...formats.dtypes import TensorTypes
    from ...graph.ir import Cell
    from ...graph.model import Variable
    from ...protos import tensorflow_pb2 as pb


def under_model_names(tensors: TensorTypes, rename: Mapping[str, str]) -> TensorTypes:
    """A checkpoint's tensors, also under the names that the model knows them by."""
    from ..tensorflow.retarget import renamed

    backwards = {new: old for old, new in rename.items()}
    return {**tensors} | {renamed(name, backwards): kind for name, kind in tensors.items()}


def import_subgraph(
    graph_def: pb.GraphDef,
    feeds: Mapping[str, tuple[str, Sequence[int | None]]],
    fetches: Sequence[str],
    variables: TensorTypes,
) -> tuple[Cell, dict[str, Variable]]:
    """The cell between tensors of a flat graph. Variables are named by their checkpoint keys."""
    from ..tensorflow.functions import FunctionBuilder
    from ..tensorflow.items import Saved
    from ..tensorflow.library import Library
    from ..tensorflow.resources import Resources
    from ..tensorflow.signatures.records import GraphSignature, Input
    from ..tensorflow.tf_graph import parse_ref, read_nodes

    resources = Resources(variables, names_by_key=True)
    resources.find_saved = Saved
    signature = GraphSignature(
        {name: Input(parse_ref(name), dtype, tuple(s)) for name, (dtype, s) in feeds.items()},
        {f"{name} ({place})": parse_ref(name) for place, name in enumerate(fetches)},
    )
    builder = FunctionBuilder(read_nodes(graph_def.node), Library(graph_def), resources, {})
    functions, _ = builder.functions({"": signature})
    if states := functions[""].states:
        raise ModelError(printable(f"a cell must not assign variables, but assigns {list(states)}"))
    return functions[""].cell, builder.variables(functions)
