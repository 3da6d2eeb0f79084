"""Finds the first values of variables and tables, by tracing the restore and init ops.

Running the model's own restore op, with names for tensors, says which part of the checkpoint each
variable and table gets. That holds for both layouts and for partitioned variables.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...formats.messages import parse_binary
from ...formats.saved_model.reader import asset_files, init_ops
from ...graph.ir import Value
from ...protos import tensorflow_pb2 as pb
from .control.frames import structured
from .items import Handle, Missing, Saved
from .library import Library
from .resources import Resources
from .tf_graph import Body, Ref, TfNode, parse_ref
from .tracer import Tracer


def asset_feeds(meta_graph: pb.MetaGraphDef) -> dict[Ref, bytes]:
    """The tensors that name assets, each with its path from the model's folder."""
    files = asset_files(meta_graph).items()
    return {parse_ref(tensor): f"assets/{file}".encode() for tensor, file in files}


def _saved_by_name(meta_graph: pb.MetaGraphDef) -> Callable[[str], Saved]:
    """Matches variables with checkpoint keys by name, for a model that stores no Saver."""
    parts = {}
    if "variables" in meta_graph.collection_def:
        for data in meta_graph.collection_def["variables"].bytes_list.value:
            variable = parse_binary(pb.VariableDef, data, "a variable")
            info = variable.save_slice_info_def
            if info.full_name:
                part = tuple(zip(info.var_offset, info.var_shape, strict=False))
                parts[parse_ref(variable.variable_name).node] = Saved(info.full_name, part)
    return lambda name: parts.get(name, Saved(name))


def load(
    meta_graph: pb.MetaGraphDef, nodes: Mapping[str, TfNode], library: Library, resources: Resources
) -> None:
    """Fills `resources`. A failure counts only once a signature uses what it left unfilled."""
    feeds = asset_feeds(meta_graph)
    resources.assets.update(feeds.values())
    saver = meta_graph.saver_def
    if saver.filename_tensor_name:
        feeds[parse_ref(saver.filename_tensor_name)] = b""
    if not saver.restore_op_name:
        resources.find_saved = _saved_by_name(meta_graph)
    tracer = Tracer(library, resources, is_loading=True)
    arguments = [tracer.b.constant(path, "string") for path in feeds.values()]
    for ops in ([saver.restore_op_name], init_ops(meta_graph)):
        targets = [parse_ref(name).node for name in ops if name]
        tracer.run(structured(Body("", nodes, list(feeds), [], targets)), arguments, ())
    for handle, item in tracer.state.items():
        array = tracer.b.evaluate(item) if isinstance(item, Value) else None
        if array is not None:
            resources.initialised[handle] = array
        else:
            problem = f"the initial value of the variable {handle.name!r} is not a constant"
            resources.failed[handle] = Missing(problem)
    resources.forget_names()


def variable_nodes(
    nodes: Mapping[str, TfNode], library: Library, resources: Resources
) -> dict[str, str]:
    """The node of each restored variable, by its checkpoint key."""
    refs = [Ref(name) for name, node in nodes.items() if node.op == "VarHandleOp"]
    items = Tracer(library, resources).run(Body("", nodes, [], refs), [], tuple(range(len(refs))))
    return {
        item.saved.key: ref.node
        for ref, item in zip(refs, items, strict=True)
        if isinstance(item, Handle) and item.saved
    }
