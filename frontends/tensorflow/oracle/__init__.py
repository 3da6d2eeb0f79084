"""Prepares a SavedModel to be run by TensorFlow itself, for `verify.tensorflow`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....base.names import alias_of
from ....formats.checkpoint.writer import CheckpointWriter
from ....formats.saved_model.reader import read_saved_model
from ....formats.saved_model.signatures import flatten_tensors
from ...interface import Oracle
from ..retarget import renamed

if TYPE_CHECKING:
    from ..source import SavedModelSource


def _tensor_names(infos: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, str]:
    """The graph's tensor for each of the bundle's names."""
    return {alias_of(name, aliases): info.name for name, info in flatten_tensors(infos).items()}


def _with_new_weights(source: SavedModelSource, folder: Path, used: set[str], copy: Path) -> Path:
    """A copy of the SavedModel whose variables hold what the bundle was given."""
    (copy / "variables").mkdir(parents=True)
    for child in folder.iterdir():
        if child.name not in ("variables", "fingerprint.pb"):
            (copy / child.name).symlink_to(child)
    old, new = source.open_weights(exported=True), source.open_weights()
    assert old is not None and new is not None
    with CheckpointWriter(copy / "variables" / "variables", version=2) as writer:
        for key in old.shapes:
            newer = renamed(key, source.options.rename)
            writer.add(key, new.get_tensor(newer) if newer in used else old.get_tensor(key))
    return copy


def saved_model_oracle(source: SavedModelSource, keys: Iterable[str], scratch: Path) -> Oracle:
    assert source.graph is not None
    folder, aliases = source.graph.parent, source.options.aliases
    meta_graph = read_saved_model(folder).meta_graph(source.options.tags)
    if source.weights != source.exported:
        folder = _with_new_weights(source, folder, set(keys), scratch / "model")
    signatures = {
        name: (_tensor_names(each.inputs, aliases), _tensor_names(each.outputs, aliases))
        for name, each in meta_graph.signature_def.items()
    }
    settings = str(folder), list(meta_graph.meta_info_def.tags), signatures
    return Oracle(Path(__file__).with_name("script.py"), settings)
