"""V2 checkpoints: a table of entries, and raw tensors in data shards."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Literal

import numpy as np

from ...base.atomic import PendingFile, writing
from ...base.errors import FormatError
from ...protos.checkpoint_pb2 import BundleEntryProto, BundleHeaderProto
from ...protos.tensor_pb2 import VersionDef
from ..dtypes import STRING, Array, Box, Shape, TensorType, byte_runs, type_numbered
from ..files import MappedFiles, located
from ..messages import parse_binary
from ..strings import encode_lengths, read_lengths, split_strings
from ..tensors import known_shape, shape_to_proto, view_values
from ..wire import Bytes, crc32c, masked
from .location import data_file, index_file
from .slices import (
    CHECKPOINT_VERSION,
    Piece,
    StoredTensor,
    box_shape,
    check_version,
    key_to_name,
    name_to_key,
    slice_box,
    slice_key,
    whole_box,
)
from .table import TableReader, write_table

_VERIFY_BYTES = 64 * 2**20
_SLICE_MARK = b"\0"


class V2Index:
    """The tensors of a V2 checkpoint. Data shards are opened when they are first read."""

    def __init__(self, prefix: Path, files: MappedFiles) -> None:
        self._prefix = prefix
        self._files = files
        self.tensors: dict[str, StoredTensor] = {}
        data = files.open(index_file(prefix))
        with located(index_file(prefix)):
            self._values = dict(TableReader(data).items())
            self._header = _read_header(self._values.pop(b"", None))
            for key, value in self._values.items():
                if not key.startswith(_SLICE_MARK):
                    self._add(key_to_name(key), value)

    def _add(self, name: str, value: memoryview) -> None:
        with located(f"tensor {name!r}"):
            entry = parse_binary(BundleEntryProto, value, "its entry")
            kind, shape = type_numbered(entry.dtype), known_shape(entry.shape)
        self.tensors[name] = StoredTensor(kind, shape, partial(self._pieces, name, entry, shape))

    def _pieces(self, name: str, entry: BundleEntryProto, shape: Shape) -> list[Piece]:
        if not entry.slices:
            return [self._piece(entry, whole_box(shape))]
        pieces = []
        for extents in entry.slices:
            box = slice_box(extents, shape)
            value = self._values.get(slice_key(name, extents))
            if value is None:
                raise FormatError("the index lacks one of its slices")
            part = parse_binary(BundleEntryProto, value, "the entry of a slice")
            if part.dtype != entry.dtype or known_shape(part.shape) != box_shape(box):
                raise FormatError("a slice has another type or shape than the index declares")
            pieces.append(self._piece(part, box))
        return pieces

    def _piece(self, entry: BundleEntryProto, box: Box) -> Piece:
        count = self._header.num_shards
        if not 0 <= entry.shard_id < count:
            raise FormatError(f"lies in shard {entry.shard_id}, but there are only {count}")
        file = data_file(self._prefix, entry.shard_id, count)
        shard = self._files.open(file)
        end = entry.offset + entry.size
        if not 0 <= entry.offset <= end <= len(shard):
            raise FormatError(
                f"{file}: has {len(shard):,} bytes, but the tensor lies at {entry.offset:,} to "
                f"{end:,}; the file is cut short or belongs to another checkpoint"
            )
        data = shard[entry.offset : end]
        return Piece(box, partial(self._read, file, data, entry, math.prod(box_shape(box))))

    def _read(self, file: Path, data: memoryview, entry: BundleEntryProto, count: int) -> Array:
        kind = type_numbered(entry.dtype)
        is_swapped = self._header.endianness == BundleHeaderProto.BIG
        with located(file):
            if kind is STRING:
                lengths, rest = read_lengths(data, count)
                crc = _lengths_crc(lengths, "big" if is_swapped else "little")
                _check(crc32c(rest, crc), entry)
                return split_strings(rest[4:], lengths)
            values = view_values(data, kind, count)
            _check(self._crc(data), entry)
        return _swapped(values) if is_swapped else values

    def _crc(self, data: memoryview) -> int:
        crc = 0
        for start in range(0, len(data), _VERIFY_BYTES):
            if start:
                self._files.release()
            crc = crc32c(data[start : start + _VERIFY_BYTES], crc)
        return crc


def _read_header(value: memoryview | None) -> BundleHeaderProto:
    if value is None:
        raise FormatError("has no header, so it is not the index of a checkpoint")
    header = parse_binary(BundleHeaderProto, value, "its header")
    check_version(header.version)
    if header.endianness not in (BundleHeaderProto.LITTLE, BundleHeaderProto.BIG):
        raise FormatError(f"has the unknown byte order {header.endianness}")
    return header


def _check(crc: int, entry: BundleEntryProto) -> None:
    if masked(crc) != entry.crc32c:
        raise FormatError("the checksum does not match; the file is damaged, so copy it again")


def _lengths_crc(lengths: Sequence[int], byte_order: Literal["little", "big"] = "little") -> int:
    """Checksums cover string lengths as fixed-width numbers, though the file has varints."""
    if max(lengths, default=0) >= 2**64:
        raise FormatError("a string has an impossible length")
    widths = [4 if length < 2**32 else 8 for length in lengths]
    return crc32c(b"".join(map(int.to_bytes, lengths, widths, repeat(byte_order))))


def _swapped(values: Array) -> Array:
    width = values.itemsize // 2 if values.dtype.kind == "c" else values.itemsize
    return np.asarray(values.view(f"u{width}").byteswap()).view(values.dtype)


class V2Writer:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._data = PendingFile(data_file(prefix, 0, 1))
        header = BundleHeaderProto(num_shards=1, version=VersionDef(producer=CHECKPOINT_VERSION))
        self._entries = {b"": header.SerializeToString()}

    def check(self, name: str, array: Array, kind: TensorType) -> None:
        if name_to_key(name).startswith(_SLICE_MARK):
            raise FormatError("a name in a V2 checkpoint cannot begin with NUL")

    def add(self, name: str, array: Array, kind: TensorType) -> None:
        file = self._data.file
        offset = file.tell()
        crc = 0
        parts: Iterable[Bytes]
        if kind is STRING:
            strings = list(array.flat)
            file.write(encode_lengths(strings))
            crc = _lengths_crc([len(string) for string in strings])
            parts = [struct.pack("<I", masked(crc)), *strings]
        else:
            parts = byte_runs(array)
        for part in parts:
            crc = crc32c(part, crc)
            file.write(part)
        entry = BundleEntryProto(
            shape=shape_to_proto(array.shape),
            offset=offset,
            size=file.tell() - offset,
            crc32c=masked(crc),
        )
        entry.dtype = kind.number  # type: ignore[assignment]  # enums are ints
        self._entries[name_to_key(name)] = entry.SerializeToString()

    def finish(self) -> None:
        # Readers go by the index, so it appears last.
        with writing(index_file(self._prefix)) as file:
            write_table(file, sorted(self._entries.items()))
            file.flush()
            self._data.commit()

    def discard(self) -> None:
        self._data.discard()
