"""Prepares a SavedModel or a frozen graph to be run by TensorFlow, for `verify.tensorflow`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....base.names import alias_of
from ....formats.checkpoint.writer import CheckpointWriter
from ....formats.recognise import SAVED_MODEL_NAMES
from ....formats.saved_model.signatures import flatten_tensors
from ....protos import tensorflow_pb2 as pb
from ...interface import Oracle
from ...options import SourceOptions
from ..cells import Importer, saved_model_importer
from ..retarget import renamed

if TYPE_CHECKING:
    from ..source import SavedModelSource


def _tensor_names(infos: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, str]:
    """The graph's tensor for each of the bundle's names."""
    return {alias_of(name, aliases): info.name for name, info in flatten_tensors(infos).items()}


def _oracle(importer: Importer, folder: Path, aliases: Mapping[str, str]) -> Oracle:
    signatures = {
        name: (_tensor_names(each.inputs, aliases), _tensor_names(each.outputs, aliases))
        for name, each in importer.defined.items()
    }
    settings = str(folder), list(importer.meta_graph.meta_info_def.tags), signatures
    return Oracle(Path(__file__).with_name("script.py"), settings)


def _write_graph(importer: Importer, folder: Path) -> None:
    proto = pb.SavedModel(saved_model_schema_version=1, meta_graphs=[importer.meta_graph])
    (folder / SAVED_MODEL_NAMES[0]).write_bytes(proto.SerializeToString())


def _write_weights(source: SavedModelSource, used: set[str], folder: Path) -> None:
    """Writes variables that hold what the bundle was given."""
    (folder / "variables").mkdir()
    old, new = source.open_weights(exported=True), source.open_weights()
    assert old is not None and new is not None
    with CheckpointWriter(folder / "variables" / "variables", version=2) as writer:
        for key in old.shapes:
            newer = renamed(key, source.options.rename)
            writer.add(key, new.get_tensor(newer) if newer in used else old.get_tensor(key))


def saved_model_oracle(source: SavedModelSource, keys: Iterable[str], scratch: Path) -> Oracle:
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
        _write_weights(source, set(keys), copy)
    for child in saved.folder.iterdir():
        if child.name != "fingerprint.pb" and not (copy / child.name).exists():
            (copy / child.name).symlink_to(child)
    return _oracle(importer, copy, options.aliases)


def graph_oracle(importer: Importer, options: SourceOptions, scratch: Path) -> Oracle:
    """TensorFlow gets a frozen graph as a SavedModel without variables."""
    meta_graph = importer.meta_graph
    fillers = meta_graph.collection_def["table_initializer"].node_list.value
    start = meta_graph.graph_def.node.add(name="cellmill/fill_tables", op="NoOp")
    start.input.extend(f"^{name}" for name in fillers)
    meta_graph.collection_def["saved_model_main_op"].node_list.value.append(start.name)
    _write_graph(importer, scratch)
    return _oracle(importer, scratch, options.aliases)
