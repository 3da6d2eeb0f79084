"""V1 checkpoints: each shard is one table, with every slice in the typed field of a message."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ...base.atomic import PendingFile
from ...base.errors import FormatError
from ...protos.checkpoint_pb2 import SavedSlice, SavedSliceMeta, SavedTensorSlices, TensorSliceProto
from ...protos.tensor_pb2 import TensorProto
from ..dtypes import (
    STRING,
    Array,
    Shape,
    TensorType,
    byte_runs,
    flat_chunks,
    raw_bytes,
    type_numbered,
)
from ..files import MappedFiles, located, map_file
from ..messages import parse_binary
from ..tensors import known_shape, shape_to_proto, typed_values, view_values
from ..wire import Bytes, detach, field_header
from .slices import (
    CHECKPOINT_VERSION,
    Piece,
    StoredTensor,
    box_shape,
    check_version,
    slice_box,
    slice_key,
)
from .table import TableReader, WrittenBlock, is_large, write_entry, write_table

# TensorFlow refuses a slice that might exceed this, by the estimate in `V1Writer.check`.
MAX_SLICE_BYTES = 2**31
_ESTIMATE_OVERHEAD = 1024
# The types that V1 can hold, and the most bytes that an element of each takes.
_ELEMENT_BYTES = {
    **{"bool": 1, "uint8": 2, "quint8": 2, "uint16": 3, "float16": 3, "float32": 4},
    **{"float64": 8, "complex64": 8, "complex128": 16, "string": 10},
    **dict.fromkeys(["int8", "int16", "int32", "int64", "qint8", "qint32"], 10),
}
# Packed, these fields have the bytes of the array itself.
_RAW_FIELDS = frozenset({"float_val", "double_val", "scomplex_val", "dcomplex_val"})
_CHUNK_ELEMENTS = 2**16


def _values_path(kind: TensorType) -> list[int]:
    """The field numbers that lead from a table's value to the elements in it."""
    field = TensorProto.DESCRIPTOR.fields_by_name[kind.field].number
    return [SavedTensorSlices.DATA_FIELD_NUMBER, SavedSlice.DATA_FIELD_NUMBER, field]


class V1Index:
    """The tensors of a V1 checkpoint, from the first block of each shard."""

    def __init__(self, shards: Sequence[Path], files: MappedFiles) -> None:
        self.tensors: dict[str, StoredTensor] = {}
        self._tables: dict[Path, TableReader] = {}
        self._slices: dict[str, list[tuple[Path, TensorSliceProto]]] = defaultdict(list)
        for shard in shards:
            data = files.open(shard)
            with located(shard):
                self._tables[shard] = TableReader(data)
                for meta in _read_meta(self._tables[shard]):
                    with located(f"tensor {meta.name!r}"):
                        self._add(shard, meta)

    def _add(self, shard: Path, meta: SavedSliceMeta) -> None:
        kind, shape = type_numbered(meta.type), known_shape(meta.shape)
        stored = StoredTensor(kind, shape, partial(self._pieces, meta.name, kind, shape))
        first = self.tensors.setdefault(meta.name, stored)
        if (first.kind, first.shape) != (kind, shape):
            raise FormatError("has another type or shape than in an earlier shard")
        self._slices[meta.name] += [(shard, extents) for extents in meta.slice]

    def _pieces(self, name: str, kind: TensorType, shape: Shape) -> list[Piece]:
        pieces = []
        for shard, extents in self._slices[name]:
            box = slice_box(extents, shape)
            count = math.prod(box_shape(box))
            read = partial(self._read, shard, slice_key(name, extents), kind, count)
            pieces.append(Piece(box, read))
        return pieces

    def _read(self, shard: Path, key: bytes, kind: TensorType, count: int) -> Array:
        with located(shard):
            value = self._tables[shard].get(key)
            if value is None:
                raise FormatError("lacks a slice that it declares")
            rest, raw = (
                detach(value, _values_path(kind)) if kind.field in _RAW_FIELDS else (value, None)
            )
            message = parse_binary(SavedTensorSlices, rest, "a slice")
            if raw is not None:
                return view_values(raw, kind, count)
            values = typed_values(message.data.data, kind)
            if len(values) != count:
                raise FormatError(f"a slice has {len(values):,} values, and its shape {count:,}")
            return values


def _read_meta(table: TableReader) -> Sequence[SavedSliceMeta]:
    value = table.get(b"")
    header = parse_binary(SavedTensorSlices, value or b"", "its header")
    if not header.HasField("meta"):
        raise FormatError("is not a V1 checkpoint; if it is a V2 index, end its name in .index")
    check_version(header.meta.versions)
    return header.meta.tensor


class V1Writer:
    """Writes a V1 file. Large tensors go straight in; small ones wait in a spool, to be sorted."""

    def __init__(self, path: Path) -> None:
        self._table = PendingFile(path)
        self._spool = PendingFile(path)
        self._values: dict[bytes, slice | WrittenBlock] = {}
        self._header = SavedTensorSlices()
        self._header.meta.versions.producer = CHECKPOINT_VERSION

    def check(self, name: str, array: Array, kind: TensorType) -> None:
        if kind.name not in _ELEMENT_BYTES:
            raise FormatError(f"a V1 checkpoint cannot hold {kind.name}; write version 2")
        label = _label(name, array.ndim)
        estimate = _ESTIMATE_OVERHEAD + label.ByteSize() + array.size * _ELEMENT_BYTES[kind.name]
        if kind is STRING:
            estimate += sum(map(len, array.flat))
        if estimate > MAX_SLICE_BYTES:
            raise FormatError(
                f"could take {estimate:,} bytes, and V1's limit for one tensor is "
                f"{MAX_SLICE_BYTES:,}; write version 2"
            )

    def add(self, name: str, array: Array, kind: TensorType) -> None:
        label = _label(name, array.ndim)
        key = slice_key(name, label.slice)
        size, value = _encode_slice(label, array, kind)
        if is_large(key, size):
            self._values[key] = write_entry(self._table.file, key, size, value)
        else:
            start = self._spool.file.tell()
            self._spool.file.writelines(value)
            self._values[key] = slice(start, start + size)
        self._header.meta.tensor.add(
            name=name, shape=shape_to_proto(array.shape), type=kind.number, slice=[label.slice]
        )

    def finish(self) -> None:
        self._spool.file.flush()
        spool = map_file(self._spool.temporary)
        values = [
            (key, spool[place] if isinstance(place, slice) else place)
            for key, place in sorted(self._values.items())
        ]
        write_table(self._table.file, [(b"", self._header.SerializeToString()), *values])
        self._table.commit()

    def discard(self) -> None:
        self._spool.discard()
        self._table.discard()


def _label(name: str, rank: int) -> SavedSlice:
    """The message for the whole of a tensor, without its values."""
    return SavedSlice(name=name, slice=TensorSliceProto(extent=[TensorSliceProto.Extent()] * rank))


def _encode_slice(label: SavedSlice, array: Array, kind: TensorType) -> tuple[int, Iterator[Bytes]]:
    """The size of the message for a tensor, and its bytes, which are made as they are read."""
    outer, middle, inner = _values_path(kind)
    if kind is STRING:
        head = b""
        size = sum(len(field_header(inner, len(item))) + len(item) for item in array.flat)
        values: Iterator[Bytes] = (field_header(inner, len(item)) + item for item in array.flat)
    else:
        if kind.field in _RAW_FIELDS:
            size, values = array.nbytes, byte_runs(array)
        else:
            size = sum(int(_varint_sizes(numbers).sum()) for numbers in _integers(array, kind))
            values = map(_varints, _integers(array, kind))
        head = field_header(inner, size) if size else b""
    head = label.SerializeToString() + field_header(middle, len(head) + size) + head
    head = field_header(outer, len(head) + size) + head
    return len(head) + size, chain([head], values)


def _integers(array: Array, kind: TensorType) -> Iterator[Array]:
    """The values as protobuf's varints see them: sign-extended to 64 bits."""
    for chunk in flat_chunks(array, _CHUNK_ELEMENTS * array.itemsize):
        numbers = chunk.view(np.uint16) if kind.field == "half_val" else chunk
        yield numbers.astype(np.int64).view(np.uint64)


def _varint_sizes(numbers: Array) -> Array:
    sizes = np.ones(len(numbers), np.uint8)
    for bits in range(7, int(numbers.max()).bit_length(), 7):
        sizes += numbers >= 1 << bits
    return sizes


def _varints(numbers: Array) -> memoryview:
    sizes = _varint_sizes(numbers)
    width = int(sizes.max())
    groups = np.empty((len(numbers), width), np.uint8)
    used = np.empty(groups.shape, bool)
    for place in range(width):
        continues = (sizes > place + 1).view(np.uint8) << 7
        groups[:, place] = (numbers >> 7 * place).astype(np.uint8) & 0x7F | continues
        used[:, place] = sizes > place
    return raw_bytes(groups[used])
