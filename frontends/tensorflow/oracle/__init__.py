"""Prepares a SavedModel or a frozen graph to be run by TensorFlow, for `verify.tensorflow`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....base.errors import printable
from ....base.names import alias_of
from ....formats.checkpoint.writer import CheckpointWriter
from ....formats.recognise import SAVED_MODEL_NAMES
from ....formats.saved_model.signatures import flatten_tensors
from ....protos import tensorflow_pb2 as pb
from ...interface import NoOracleError
from ...options import SourceOptions
from ..cells import Importer, saved_model_importer
from ..retarget import renamed

if TYPE_CHECKING:
    from ....bundle.reader import Bundle
    from ..source import SavedModelSource

_OUTSIDE = re.compile(
    "^(Save|Debug|Reader|MergeV2|(Read|Write)File$|MatchingFiles|ImmutableConst|Dump)"
    "|PyFunc|Dataset|Writer|Rpc|RemoteCall"
)


def _tensor_names(infos: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, str]:
    """The graph's tensor for each of the bundle's names."""
    return {alias_of(name, aliases): info.name for name, info in flatten_tensors(infos).items()}


def _nodes_run(meta_graph: pb.MetaGraphDef, fetched: list[str]) -> Iterator[Any]:
    """The nodes that TensorFlow may run to load the model and to fetch these tensors."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    names = [*fetched, meta_graph.saver_def.restore_op_name]
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in meta_graph.collection_def:
            names += meta_graph.collection_def[key].node_list.value
    if start := meta_graph.signature_def.get("__saved_model_init_op"):
        names += [info.name for info in start.outputs.values()]
    pending: list[Any] = []
    while names or pending:
        if pending:
            node = pending.pop()
        elif (node := nodes.pop(names.pop().lstrip("^").partition(":")[0], None)) is not None:
            names += node.input
        else:
            continue
        yield node
        called = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        for name in functions.keys() & {node.op, *called}:
            pending += functions.pop(name).node_def


def _reaches_outside(node: Any) -> bool:
    """Whether a node may write a file, read one of its own choosing, or run other code."""
    if node.op == "PrintV2":
        return bool(node.attr["output_stream"].s.startswith(b"file"))
    return bool(_OUTSIDE.search(node.op))


def _oracle(importer: Importer, folder: Path, aliases: Mapping[str, str]) -> Any:
    signatures = {
        name: (_tensor_names(each.inputs, aliases), _tensor_names(each.outputs, aliases))
        for name, each in importer.defined.items()
    }
    fetched = [name for _, outputs in signatures.values() for name in outputs.values()]
    if op := next(filter(_reaches_outside, _nodes_run(importer.meta_graph, fetched)), None):
        raise NoOracleError(f"which would run the model's {printable(op.op)} op")
    return str(folder), list(importer.meta_graph.meta_info_def.tags), signatures


def _write_graph(importer: Importer, folder: Path) -> None:
    proto = pb.SavedModel(saved_model_schema_version=1, meta_graphs=[importer.meta_graph])
    (folder / SAVED_MODEL_NAMES[0]).write_bytes(proto.SerializeToString())


def _write_weights(source: SavedModelSource, used: set[str | None], folder: Path) -> None:
    """Writes variables that hold what the bundle was given."""
    (folder / "variables").mkdir()
    old, new = source.open_weights(exported=True), source.open_weights()
    assert old is not None and new is not None
    with CheckpointWriter(folder / "variables" / "variables", version=2) as writer:
        for key in old.shapes:
            newer = renamed(key, source.options.rename)
            writer.add(key, new.get_tensor(newer) if newer in used else old.get_tensor(key))


def saved_model_oracle(source: SavedModelSource, bundle: Bundle, scratch: Path) -> Any:
    """TensorFlow gets the folder itself, or else a copy with the cut graph or the newer weights."""
    saved, options = source.saved, source.options
    assert saved is not None
    importer = saved_model_importer(saved, source.open_weights(exported=True), options)
    if not importer.is_edited and source.weights == source.exported:
        return _oracle(importer, saved.folder, options.aliases)
    copy = scratch / "model"
    copy.mkdir()
    if importer.is_edited:
        _write_graph(importer, copy)
    if source.weights != source.exported:
        _write_weights(source, {each.source for each in bundle.manifest.variables.values()}, copy)
    for child in saved.folder.iterdir():
        if child.name != "fingerprint.pb" and not (copy / child.name).exists():
            (copy / child.name).symlink_to(child)
    return _oracle(importer, copy, options.aliases)


def graph_oracle(importer: Importer, options: SourceOptions, scratch: Path) -> Any:
    """TensorFlow gets a frozen graph as a SavedModel without variables."""
    meta_graph = importer.meta_graph
    fillers = meta_graph.collection_def["table_initializer"].node_list.value
    start = meta_graph.graph_def.node.add(name="cellmill/fill_tables", op="NoOp")
    start.input.extend(f"^{name}" for name in fillers)
    meta_graph.collection_def["saved_model_main_op"].node_list.value.append(start.name)
    _write_graph(importer, scratch)
    return _oracle(importer, scratch, options.aliases)
