"""Opens a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...base.errors import FormatError
from ...base.text import read_text
from ...protos import tensorflow_pb2
from ..checkpoint.location import checkpoint_at
from ..files import NotFoundError, PathLike, map_file, user_path
from ..messages import parse_binary, parse_text
from ..recognise import explain_foreign, is_graph, saved_model_file
from .signatures import INIT_SIGNATURE

MAX_TEXT_BYTES = 512 * 2**20
_SERVING_TAGS = frozenset({"serve"})
# A TensorFlow Hub module has no main op, only initialisers of tables.
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


@dataclass(frozen=True)
class SavedModel:
    """A parsed SavedModel, whose variables have not been read."""

    file: Path
    """`saved_model.pb` or `saved_model.pbtxt`."""
    proto: tensorflow_pb2.SavedModel
    checkpoint: Path | None
    """The prefix of its variables, if it has any."""

    @property
    def folder(self) -> Path:
        return self.file.parent

    def meta_graph(self, tags: Iterable[str] | None = None) -> tensorflow_pb2.MetaGraphDef:
        """The graph with exactly these tags. By default the only one, or the one for serving."""
        graphs = self.proto.meta_graphs
        if tags is None and len(graphs) == 1:
            return graphs[0]
        wanted = _SERVING_TAGS if tags is None else frozenset(tags)
        for graph in graphs:
            if frozenset(graph.meta_info_def.tags) == wanted:
                return graph
        choices = " or ".join(str(sorted(graph.meta_info_def.tags)) for graph in graphs)
        raise FormatError(
            f"{self.file}: has no graph with the tags {sorted(wanted)}; set the tags to {choices}"
        )


def read_saved_model(path: PathLike) -> SavedModel:
    """Opens a SavedModel, given its folder or its graph file."""
    given = user_path(path)
    file = saved_model_file(given)
    if foreign := explain_foreign(file or given):
        raise FormatError(foreign)
    if file is None:
        if os.path.isfile(given):
            raise FormatError(f"{given}: is not a SavedModel; give a folder with a saved_model.pb")
        raise NotFoundError(f"{given}: has no saved_model.pb or saved_model.pbtxt")
    if is_graph(file):
        raise FormatError(
            f"{file}: is a frozen graph, not a SavedModel. Give it another name, such as "
            f"model{file.suffix}, and give that file"
        )
    data = _text_to_binary(file) if file.suffix == ".pbtxt" else map_file(file)
    proto = parse_binary(tensorflow_pb2.SavedModel, data, file)
    if not proto.meta_graphs:
        raise FormatError(f"{file}: holds no graph; it is empty, or not part of a SavedModel")
    variables = checkpoint_at(file.parent / "variables" / "variables")
    return SavedModel(file, proto, variables.prefix if variables else None)


def node_name(tensor: str) -> str:
    """The node of a tensor or of a control input."""
    return tensor.removeprefix("^").partition(":")[0]


def init_ops(graph: tensorflow_pb2.MetaGraphDef) -> list[str]:
    """What TensorFlow's loader runs after it has restored the variables."""
    if INIT_SIGNATURE in graph.signature_def:
        return [info.name for info in graph.signature_def[INIT_SIGNATURE].outputs.values()]
    for name in _INIT_COLLECTIONS:
        if name in graph.collection_def:
            return list(graph.collection_def[name].node_list.value)
    return []


def asset_files(graph: tensorflow_pb2.MetaGraphDef) -> dict[str, str]:
    """The file in `assets` that each tensor stands for. Its node may hold the exporter's path."""
    assets = list(graph.asset_file_def)
    if not assets and "saved_model_assets" in graph.collection_def:
        packed = graph.collection_def["saved_model_assets"].any_list.value
        assets = [parse_binary(tensorflow_pb2.AssetFileDef, x.value, "an asset") for x in packed]
    return {asset.tensor_info.name: asset.filename for asset in assets}


def _text_to_binary(file: Path) -> bytes:
    from google.protobuf.message_factory import GetMessageClass

    pool = _tensorflow_pool()
    kind = GetMessageClass(pool.FindMessageTypeByName("tensorflow.SavedModel"))
    return parse_text(kind, read_text(file, MAX_TEXT_BYTES), file, pool).SerializeToString()


@cache
def _tensorflow_pool() -> Any:
    """Our messages under TensorFlow's package name, which text files spell out in `Any` fields."""
    from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, text_format, wrappers_pb2

    from ...protos import example_pb2, graph_pb2, object_graph_pb2, tensor_pb2

    pool = descriptor_pool.DescriptorPool()
    ours = [tensor_pb2, example_pb2, graph_pb2, object_graph_pb2, tensorflow_pb2]
    for module in [any_pb2, wrappers_pb2, *ours]:
        schema = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        text = text_format.MessageToString(schema).replace("cellmill.tensorflow", "tensorflow")
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return pool
