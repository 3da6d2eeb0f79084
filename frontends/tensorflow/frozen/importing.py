"""Imports a frozen graph as a SavedModel that has neither signatures nor variables."""

from __future__ import annotations

from dataclasses import replace

from ....base.errors import printable
from ....formats.frozen_graph import FrozenGraph
from ....formats.saved_model.reader import node_name
from ....graph.model import ImportedModel
from ....protos import tensorflow_pb2 as pb
from ...op_table import UnsupportedModelError
from ...options import SourceOptions
from ..cells import DEFAULT, Importer
from ..resources import Resources

_FILL_TABLES = ("InitializeTable", "LookupTableImport")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_ADVICE = (
    "Choose other tensors with source.inputs and source.outputs, or register the missing ops "
    "(see docs/extending.md)."
)
_NOT_FROZEN = (
    "The graph is not frozen: it has variables, whose values are in a checkpoint. Freeze it with "
    "tf.compat.v1.graph_util.convert_variables_to_constants, or export a SavedModel."
)


def importer_of(graph: FrozenGraph, options: SourceOptions) -> Importer:
    meta_graph = pb.MetaGraphDef(graph_def=graph.graph_def)
    # Callers of a frozen graph run these once, usually through a node named init_all_tables.
    fillers = [node.name for node in graph.graph_def.node if node.op.startswith(_FILL_TABLES)]
    meta_graph.collection_def["table_initializer"].node_list.value.extend(fillers)
    return Importer(meta_graph, Resources(graph.types), options, needs_signature=False)


def import_frozen_graph(graph: FrozenGraph, options: SourceOptions) -> ImportedModel:
    importer = importer_of(graph, options)
    try:
        return importer.model()
    except UnsupportedModelError as error:
        problems = error.problems
    ops = {node.name: node.op for node in graph.graph_def.node}
    inputs = importer.defined[DEFAULT].inputs
    required = [k for k, x in inputs.items() if ops[node_name(x.name)] != "PlaceholderWithDefault"]
    if options.inputs or len(required) in (0, len(inputs)):
        has_variables = any(op in _VARIABLES for op in ops.values())
        raise UnsupportedModelError(problems, _NOT_FROZEN if has_variables else _ADVICE)
    # A flag with a default may be all that leads to the ops for training.
    model = import_frozen_graph(graph, replace(options, inputs=tuple(required)))
    fixed = sorted(set(inputs) - set(required))
    note = f"the placeholders {fixed} keep their defaults, since as inputs they need {problems[0]}"
    model.warnings.append(printable(note))
    return model
