"""Which tensor of a checkpoint holds which variable of a TF2 model."""

from __future__ import annotations

from ...base.errors import FormatError
from ...protos.object_graph_pb2 import TrackableObjectGraph
from ..messages import parse_binary
from .reader import CheckpointReader

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def read_object_graph(reader: CheckpointReader) -> TrackableObjectGraph | None:
    """The checkpoint's graph of objects, or None if it goes by variable names, as TF1's do."""
    if OBJECT_GRAPH_KEY not in reader:
        return None
    where = f"{reader.location.prefix}: tensor {OBJECT_GRAPH_KEY!r}"
    if (reader.type_names[OBJECT_GRAPH_KEY], reader.shapes[OBJECT_GRAPH_KEY]) != ("string", ()):
        raise FormatError(f"{where}: is not a single string")
    return parse_binary(TrackableObjectGraph, reader.get_tensor(OBJECT_GRAPH_KEY).item(), where)


def checkpoint_keys(reader: CheckpointReader) -> dict[int, str]:
    """The key of each variable by its node id, which is the same in the SavedModel beside it."""
    graph = read_object_graph(reader) or TrackableObjectGraph()
    return {
        node_id: attribute.checkpoint_key
        for node_id, node in enumerate(graph.nodes)
        for attribute in node.attributes
        if attribute.name == "VARIABLE_VALUE"
    }
