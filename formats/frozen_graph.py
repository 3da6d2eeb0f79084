"""Opens a frozen graph: a GraphDef, binary or text, that holds its weights as constants.

The weights stay in the file. Protobuf sees only the rest, so it makes no copy of them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path

from ..base.errors import FormatError
from ..base.text import read_text
from ..protos import tensorflow_pb2 as pb
from .dtypes import Array, TensorTypes, flat_chunks, type_of
from .files import located, map_file, release
from .messages import parse_binary, parse_text
from .recognise import explain_foreign, explain_not_a_graph, is_text
from .saved_model.reader import MAX_TEXT_BYTES
from .tensors import CONTENT_FIELD, known_shape, tensor_from_proto
from .wire import Bytes, detach, fields

# The op of a node whose value is `FrozenGraph.weights[its name]`.
WEIGHT_OP = "_FrozenWeight"

_WEIGHT_TYPES = (
    *(pb.DT_FLOAT, pb.DT_DOUBLE, pb.DT_HALF, pb.DT_BFLOAT16),
    *(pb.DT_QINT8, pb.DT_QUINT8, pb.DT_QINT16, pb.DT_QUINT16),
)
_NODE, _ATTRIBUTE = pb.GraphDef.NODE_FIELD_NUMBER, pb.NodeDef.ATTR_FIELD_NUMBER
_MAP_VALUE = 2
_CONTENT = (_MAP_VALUE, pb.AttrValue.TENSOR_FIELD_NUMBER, CONTENT_FIELD)
# Smaller constants stay in the graph, where they may take part in working out a size.
_MIN_WEIGHT_BYTES = 33
# Freezing keeps the node that read a variable, as an Identity with such a name.
_READ = re.compile(r"(.*/)?(read|ReadVariableOp)(_\d+)?")


class FrozenGraph:
    """With `whole`, every constant stays in `graph_def`, which TensorFlow can then read."""

    def __init__(self, path: Path, *, whole: bool = False) -> None:
        if problem := explain_foreign(path) or explain_not_a_graph(path):
            raise FormatError(problem)
        self.path, self.is_text = path, is_text(path)
        self.weights: dict[str, Array] = {}
        if self.is_text:
            parsed = parse_text(pb.GraphDef, read_text(path, MAX_TEXT_BYTES), path)
            self._data = memoryview(parsed.SerializeToString())
        else:
            self._data = map_file(path)
        with located(f"{path}: is cut short, damaged or not a GraphDef"):
            self.graph_def = self._parse(whole)
            nodes = self.graph_def.node
            if not nodes or not all(n.op and n.name and ":" not in n.name for n in nodes):
                raise FormatError("its nodes lack names or ops")
        release(self._data)

    def _parse(self, whole: bool) -> pb.GraphDef:
        nodes, rest = [], []
        for number, field, value in fields(self._data):
            if number == _NODE and not whole:
                nodes.append(self._node(value))
            else:
                rest.append(field)
        graph = parse_binary(pb.GraphDef, b"".join(rest), "its content")
        reads = [node for node in nodes if node.op == "Identity" and _READ.fullmatch(node.name)]
        variables = {name for node in reads for name in node.input}
        # A small variable is a weight too, or a value such as 0 or 1 would be compiled in.
        for node in (node for node in nodes if node.name in variables and _is_weight(node)):
            if math.prod(known_shape(node.attr["value"].tensor.tensor_shape)) < _MIN_WEIGHT_BYTES:
                self._take_weight(node)
        graph.node.extend(nodes)
        return graph

    def _node(self, data: memoryview) -> pb.NodeDef:
        rest, content = _without_content(data) if b"Const" in bytes(data[:4096]) else (data, None)
        node = parse_binary(pb.NodeDef, rest, "a node")
        if content is None:
            return node
        if not _is_weight(node) or not node.attr["value"].tensor.tensor_shape.dim:
            return parse_binary(pb.NodeDef, data, "a node")
        self._take_weight(node, content)
        return node

    def _take_weight(self, node: pb.NodeDef, content: memoryview | None = None) -> None:
        tensor = node.attr["value"].tensor
        with located(f"node {node.name!r}"):
            self.weights[node.name] = tensor_from_proto(tensor, content)
        node.op = WEIGHT_OP
        # A quantised weight becomes the integers that it is stored as.
        node.attr["dtype"].type = type_of(self.weights[node.name].dtype).number  # type: ignore[assignment]
        node.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
        del node.attr["value"]

    @property
    def types(self) -> TensorTypes:
        return {name: (type_of(x.dtype).name, x.shape) for name, x in self.weights.items()}

    def iter_chunks(self, key: str, /) -> Iterator[Array]:
        """A weight's elements, in flat pieces."""
        for chunk in flat_chunks(self.weights[key]):
            yield chunk.copy()  # a view of the file may be unaligned
            release(self._data)


def _is_weight(node: pb.NodeDef) -> bool:
    return (
        node.op == "Const" and node.attr.get("value", pb.AttrValue()).tensor.dtype in _WEIGHT_TYPES
    )


def _without_content(node: memoryview) -> tuple[Bytes, memoryview | None]:
    """A serialized node without the raw content of its one tensor, and that content."""
    parts: list[Bytes] = []
    contents = []
    for number, field, value in fields(node):
        content = None
        if number == _ATTRIBUTE and len(value) >= _MIN_WEIGHT_BYTES:
            rest, content = detach(field, (_ATTRIBUTE, *_CONTENT))
        if content is not None and len(content) >= _MIN_WEIGHT_BYTES:
            parts.append(rest)
            contents.append(content)
        else:
            parts.append(field)
    return (b"".join(parts), contents[0]) if len(contents) == 1 else (node, None)
