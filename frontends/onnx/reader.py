"""Reads an ONNX file, and leaves its large tensors on the disk.

Before protobuf parses the file, each large tensor in it is replaced by a reference to its place in
that file, in ONNX's own form for external data. So weights are read in one way wherever they are,
and only in pieces.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper, numpy_helper

from ...base.errors import FormatError, ModelError, printable
from ...formats import wire
from ...formats.recognise import explain_pointer
from ...graph import dtypes
from ...graph.dtypes import Array

# The most elements that one tensor may have, if the file holds it.
MAX_ELEMENTS = 1 << 33
# Integers that are stored several to a byte, lowest bits first: their bits, and the type to use.
PACKED: dict[int, tuple[int, str]] = {
    TensorProto.UINT4: (4, "uint8"),
    TensorProto.INT4: (4, "int8"),
    25: (2, "uint8"),  # UINT2 and INT2, which older releases of `onnx` do not name
    26: (2, "int8"),
}

_LARGE_BYTES = 1 << 14
_CHUNK_BYTES = 1 << 24
_MAX_DEPTH = 64
# An attribute or a tensor with more fields than this is a list of numbers, one to a field.
_MAX_LEAF_FIELDS = 32
# For each kind of message, the fields that lead to tensors, by their numbers.
_INSIDE = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_RAW_FIELDS = (TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER)


def _without_weights(data: memoryview, kind: str, at: int, file: str, depth: int = 0) -> bytes:
    """A serialized message that refers to its large tensors. It lies at byte `at` of `file`."""
    if depth > _MAX_DEPTH:
        raise FormatError("its graphs are nested too deeply")
    limit = _MAX_LEAF_FIELDS if kind in ("attribute", "tensor") else None
    parts: list[wire.Bytes] = []
    done = 0
    for number, whole, value in islice(wire.fields(data), limit):
        start = at + done + len(whole) - len(value)
        done += len(whole)
        if len(value) >= _LARGE_BYTES and number in _INSIDE[kind]:
            inner = _without_weights(value, _INSIDE[kind][number], start, file, depth + 1)
            parts += [wire.field_header(number, len(inner)), inner]
        elif len(value) >= _LARGE_BYTES and kind == "tensor" and number in _RAW_FIELDS:
            reference = TensorProto(data_location=TensorProto.EXTERNAL)
            for key, text in (("location", file), ("offset", start), ("length", len(value))):
                reference.external_data.add(key=key, value=str(text))
            # A later field overrides an earlier one, and some writers state the default location.
            rest = _without_weights(data[done:], kind, at + done, file, depth + 1)
            return b"".join([*parts, rest, reference.SerializeToString()])
        else:
            parts.append(whole)
    return b"".join([*parts, data[done:]])


def _check_names(message: Message) -> None:
    """protobuf gives a name that is not UTF-8 as bytes."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING) and field.name != "doc_string":
            for item in [value] if isinstance(value, Message | str | bytes) else value:
                if isinstance(item, bytes):
                    raise ValueError(f"the name {item!r:.60} is not UTF-8")
                if isinstance(item, Message):
                    _check_names(item)


def dtype_of(number: int) -> str:
    """The name of one of ONNX's element types."""
    if number not in TensorProto.DataType.values() or not number:
        raise ModelError(f"there is no element type {number}")
    name = dtypes.name_of(helper.tensor_dtype_to_np_dtype(number))
    if name not in dtypes.COMPILED | {"string"}:
        raise ModelError(f"tensors of {name} are not supported here")
    return name


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their sub-graphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor of the model, not yet read. Packed integers are a vector of their bytes."""

    proto: TensorProto
    dtype: str
    shape: tuple[int, ...]
    path: Path | None = None  # None if the proto holds the elements
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def chunks(self) -> Iterator[Array]:
        """The elements in row-major order, in flat pieces."""
        dtype = dtypes.to_numpy(self.dtype)
        if self.path is None:
            yield self._inline().reshape(-1)
            return
        step = _CHUNK_BYTES // dtype.itemsize
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.size, step):
                yield np.frombuffer(file.read(min(step, self.size - start) * dtype.itemsize), dtype)

    def read(self) -> Array:
        empty = np.empty(0, dtypes.to_numpy(self.dtype))
        return np.concatenate([empty, *self.chunks()]).reshape(self.shape)

    def _inline(self) -> Array:
        proto = self.proto
        try:
            if self.dtype == "string":
                return np.array(list(proto.string_data), object).reshape(self.shape)
            if proto.data_type in PACKED:
                packed = proto.raw_data or np.array(proto.int32_data).astype(np.uint8).tobytes()
                return np.frombuffer(packed, np.uint8).reshape(self.shape)
            return numpy_helper.to_array(proto)
        except ValueError as cause:
            problem = f"the tensor {proto.name!r} does not hold the elements of {list(proto.dims)}"
            raise FormatError(printable(problem)) from cause


class OnnxFile:
    """A parsed model, and the way to its tensors."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if pointer := explain_pointer(path):
            raise FormatError(pointer)
        try:
            with path.open("rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            self.model = onnx.ModelProto.FromString(_without_weights(data, "model", 0, path.name))
            _check_names(self.model)
            if not (self.model.graph.output and self.model.opset_import):
                raise ValueError("it lacks outputs or opsets")
        except (ValueError, DecodeError) as cause:
            raise FormatError(f"{path}: is damaged, or is no ONNX model: {cause}") from cause
        bodies = [self.model.graph.node, *(each.node for each in self.model.functions)]
        nodes = [node for body in bodies for node in walk(body)]
        graphs = [self.model.graph, *(graph for node in nodes for graph in subgraphs(node))]
        # Every tensor in the file, by a key that its `doc_string` keeps: its name, unless taken.
        self.tensors: dict[str, TensorProto] = {}
        named = [(tensor.name, tensor) for graph in graphs for tensor in graph.initializer]
        for node in nodes:
            held = [each.t for each in node.attribute if each.HasField("t")]
            named += [(node.output[0] if node.output else "", tensor) for tensor in held]
        for place, (name, tensor) in enumerate(named):
            tensor.doc_string = name if name and name not in self.tensors else f"{name}#{place}"
            self.tensors[tensor.doc_string] = tensor

    def key_of(self, tensor: TensorProto) -> str | None:
        """The key of a tensor of this file. One from the definition of an op has none."""
        return tensor.doc_string if self.tensors.get(tensor.doc_string) is tensor else None

    def data_files(self) -> dict[str, Path]:
        """The files of external data, by the names that the model gives them."""
        external = [t for t in self.tensors.values() if t.data_location == TensorProto.EXTERNAL]
        names = {_reference(tensor).get("location", "") for tensor in external}
        return {name: self._data_file(name) for name in sorted(names - {self.path.name})}

    def _data_file(self, name: str) -> Path:
        parts = PurePosixPath(name.replace("\\", "/"))
        if parts.is_absolute() or ".." in parts.parts or not parts.name or "\0" in name:
            problem = f"{self.path}: names the external data {name!r}, which is outside its folder"
            raise ModelError(printable(problem))
        # A link to a model may stand alone, or among links to its other files.
        beside, behind = self.path.parent / parts, self.path.resolve().parent / parts
        return behind if behind.is_file() and not beside.is_file() else beside

    def stored(self, proto: TensorProto) -> StoredTensor:
        shape, label = tuple(proto.dims), printable(f"the tensor {proto.name!r}")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
            raise FormatError(f"{label} has the impossible shape {list(shape)}")
        if proto.data_type in PACKED:
            dtype, shape = "uint8", (-(-math.prod(shape) * PACKED[proto.data_type][0] // 8),)
        else:
            dtype = dtype_of(proto.data_type)
        if proto.data_location != TensorProto.EXTERNAL:
            return StoredTensor(proto, dtype, shape)
        if self.key_of(proto) is None:
            raise ModelError(f"{label} is the default of an attribute, and must not be external")
        reference, size = _reference(proto), math.prod(shape) * dtypes.to_numpy(dtype).itemsize
        path, offset = self._data_file(reference.get("location", "")), reference.get("offset", "0")
        is_located = offset.isdecimal() and reference.get("length") in (None, str(size))
        if dtype == "string" or not is_located:
            raise FormatError(f"{label} needs {size:,} bytes, but is stored as {reference}")
        if not path.is_file():
            raise FormatError(printable(f"{path}: is missing. It holds the weights of {self.path}"))
        if path.stat().st_size < int(offset) + size:
            raise FormatError(explain_pointer(path) or f"{path}: is cut short: it lacks {label}")
        return StoredTensor(proto, dtype, shape, path, int(offset))

    def check_complete(self) -> None:
        """Raises if a file of external data is missing or too short."""
        for tensor in self.tensors.values():
            if tensor.data_location == TensorProto.EXTERNAL:
                self.stored(tensor)

    def iter_chunks(self, key: str, /) -> Iterator[Array]:
        return self.stored(self.tensors[key]).chunks()


def _reference(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}
