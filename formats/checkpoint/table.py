"""The sorted table that is a V2 checkpoint's index, or a whole V1 checkpoint.

    data blocks | an empty block | index block | footer

A block is prefix-compressed entries, then restart offsets and their count. Five bytes follow it:
its compression and its checksum. The index has an entry for each data block.
"""

from __future__ import annotations

import os
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

from ...base.errors import FormatError
from ..recognise import TABLE_MAGIC
from ..wire import Bytes, crc32c, masked, read_varint, varint

_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_PLAIN, _SNAPPY = 0, 1
_BLOCK_BYTES = 262_144
_RESTART_INTERVAL = 16
# Snappy turns 3 bytes into at most 64.
_MAX_SNAPPY_GROWTH = 22
# Shared prefixes make the keys of a real block at most _RESTART_INTERVAL times its size.
_MAX_KEY_GROWTH = 64

_Entries = list[tuple[bytes, memoryview]]


class TableReader:
    """Reads a table. Each block's checksum is verified when the block is first needed."""

    def __init__(self, data: memoryview) -> None:
        if len(data) < _FOOTER_BYTES or data[-len(TABLE_MAGIC) :] != TABLE_MAGIC:
            raise FormatError("does not end as a checkpoint does; it is cut short or not one")
        self._data = data[:-_FOOTER_BYTES]
        footer = data[-_FOOTER_BYTES : -len(TABLE_MAGIC)]
        meta_offset, meta_size, at = _read_handle(footer, 0)
        self._block(meta_offset, meta_size)
        index = self._block(*_read_handle(footer, at)[:2])
        self._bounds = [key for key, _ in index]
        self._handles = [_read_handle(value, 0)[:2] for _, value in index]
        if sum(size for _, size in self._handles) > len(self._data):
            raise FormatError("is cut short or damaged: its blocks are larger than the file")
        self._latest: tuple[int, dict[bytes, memoryview]] = (-1, {})

    def items(self) -> Iterator[tuple[bytes, memoryview]]:
        for handle in self._handles:
            yield from self._block(*handle)

    def get(self, key: bytes) -> memoryview | None:
        number = bisect_left(self._bounds, key)
        if number == len(self._bounds):
            return None
        latest = self._latest
        if latest[0] != number:
            self._latest = latest = number, dict(self._block(*self._handles[number]))
        return latest[1].get(key)

    def _block(self, offset: int, size: int) -> _Entries:
        end = offset + size
        if end + _TRAILER.size > len(self._data):
            raise FormatError(f"is cut short or damaged: the block at byte {offset:,} overruns it")
        compression, checksum = _TRAILER.unpack_from(self._data, end)
        if masked(crc32c(self._data[offset : end + 1])) != checksum:
            raise FormatError(f"the block at byte {offset:,} fails its checksum; copy it again")
        if compression not in (_PLAIN, _SNAPPY):
            raise FormatError(f"the block at byte {offset:,} has unknown compression {compression}")
        block = self._data[offset:end]
        return _read_entries(_decompress(block) if compression == _SNAPPY else block)


def _read_handle(data: memoryview, at: int) -> tuple[int, int, int]:
    """The offset and size of a block, and the position after them."""
    offset, at = read_varint(data, at)
    size, at = read_varint(data, at)
    return offset, size, at


def _decompress(block: memoryview) -> memoryview:
    import cramjam

    if read_varint(block, 0)[0] > _MAX_SNAPPY_GROWTH * len(block):
        raise FormatError("a compressed block declares more bytes than it can hold")
    try:
        return memoryview(bytes(cramjam.snappy.decompress_raw(bytes(block))))
    except cramjam.DecompressionError as cause:
        raise FormatError(f"a compressed block is damaged: {cause}") from cause


def _read_entries(block: memoryview) -> _Entries:
    end = len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    if end < 0:
        raise FormatError("a block is too short for its restart points")
    entries: _Entries = []
    allowance = _MAX_KEY_GROWTH * len(block)
    key = b""
    at = 0
    while at < end:
        shared, at = read_varint(block, at)
        unshared, at = read_varint(block, at)
        size, at = read_varint(block, at)
        start = at + unshared
        allowance -= shared
        if shared > len(key) or start + size > end or allowance < 0:
            raise FormatError("an entry does not fit its block")
        key = key[:shared] + block[at:start]
        if entries and key <= entries[-1][0]:
            raise FormatError("the keys of a block are out of order")
        at = start + size
        entries.append((key, block[start:at]))
    return entries


@dataclass(frozen=True)
class WrittenBlock:
    last_key: bytes
    handle: bytes


class _BlockBuilder:
    def __init__(self, restart_interval: int) -> None:
        self.parts: list[Iterable[Bytes]] = []
        self.last_key = b""
        self._restart_interval = restart_interval
        self._restarts = [0]
        self._count = 0
        self._entry_bytes = 0

    @property
    def size(self) -> int:
        return self._entry_bytes + 4 * len(self._restarts) + 4

    def add(self, key: bytes, size: int, value: Iterable[Bytes]) -> None:
        shared = 0
        if self._count % self._restart_interval:
            shared = _shared_length(self.last_key, key)
        elif self._count:
            self._restarts.append(self._entry_bytes)
        head = varint(shared) + varint(len(key) - shared) + varint(size) + key[shared:]
        self.parts += [[head], value]
        self.last_key = key
        self._count += 1
        self._entry_bytes += len(head) + size

    def write(self, file: BinaryIO) -> WrittenBlock:
        handle = varint(file.tell()) + varint(self.size)
        words = [*self._restarts, len(self._restarts)]
        crc = 0
        for part in chain(*self.parts, [struct.pack(f"<{len(words)}IB", *words, _PLAIN)]):
            crc = crc32c(part, crc)
            file.write(part)
        file.write(struct.pack("<I", masked(crc)))
        return WrittenBlock(self.last_key, handle)


def is_large(key: bytes, size: int) -> bool:
    """Whether an entry gets a block to itself."""
    return len(key) + size >= 2 * _BLOCK_BYTES


def write_entry(file: BinaryIO, key: bytes, size: int, value: Iterable[Bytes]) -> WrittenBlock:
    """Streams one entry as a block, ahead of `write_table`.

    Readers find blocks through the index, so their order in the file does not matter.
    """
    block = _BlockBuilder(_RESTART_INTERVAL)
    block.add(key, size, value)
    return block.write(file)


def write_table(file: BinaryIO, entries: Iterable[tuple[bytes, Bytes | WrittenBlock]]) -> None:
    """Writes entries, given in key order, in the same blocks as TensorFlow would."""
    index = _BlockBuilder(1)
    block = _BlockBuilder(_RESTART_INTERVAL)
    # A block's index key depends on the key after it.
    unlisted = None
    for key, value in entries:
        is_apart = isinstance(value, WrittenBlock) or is_large(key, len(value))
        if block.parts and (is_apart or block.size >= _BLOCK_BYTES):
            unlisted, block = block.write(file), _BlockBuilder(_RESTART_INTERVAL)
        if unlisted:
            index.add(_key_between(unlisted.last_key, key), len(unlisted.handle), [unlisted.handle])
        if isinstance(value, WrittenBlock):
            unlisted = value
        else:
            unlisted = None
            block.add(key, len(value), [value])
    if last := block.write(file) if block.parts else unlisted:
        index.add(_key_after(last.last_key), len(last.handle), [last.handle])
    handles = _BlockBuilder(1).write(file).handle + index.write(file).handle
    file.write(handles.ljust(_FOOTER_BYTES - len(TABLE_MAGIC), b"\0") + TABLE_MAGIC)


def _shared_length(first: bytes, second: bytes) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (these are not paths)


def _key_between(last: bytes, following: bytes) -> bytes:
    at = _shared_length(last, following)
    if at < len(last) and last[at] + 1 < following[at]:
        return last[:at] + bytes([last[at] + 1])
    return last


def _key_after(last: bytes) -> bytes:
    at = len(last) - len(last.lstrip(b"\xff"))
    return last[:at] + bytes([last[at] + 1]) if at < len(last) else last
