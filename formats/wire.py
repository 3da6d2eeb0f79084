"""Varints, checksums, and just enough of protobuf's encoding to leave a large field in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from fastcrc import crc32

from ..base.errors import FormatError

Bytes: TypeAlias = bytes | bytearray | memoryview

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# A message with more fields than this has its values in them, and is better left to protobuf.
_MAX_SCANNED_FIELDS = 32


def crc32c(data: Bytes, previous: int = 0) -> int:
    """The CRC-32C of `data`, or of what gave `previous` followed by `data`."""
    return crc32.iscsi(data, previous)


def masked(crc: int) -> int:
    """A CRC in the form that TensorFlow stores."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    raise FormatError("a number is cut short or too long")


def field_header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a string, a message or a packed field."""
    return varint(number << 3 | _DELIMITED) + varint(size)


def fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field of a serialized message: its number, all of its bytes, and those of its value."""
    at = 0
    while at < len(message):
        number, start, end = _next_field(message, at)
        if end > len(message):
            raise FormatError(f"the field at byte {at:,} lacks {end - len(message):,} bytes")
        yield number, message[at:end], message[start:end]
        at = end


def detach(message: memoryview, path: Sequence[int]) -> tuple[Bytes, memoryview | None]:
    """Splits a serialized message into one nested field's bytes and everything else.

    `path` gives the field numbers from the outside in. The field comes back as a view. If it is
    absent, repeated or oddly encoded, the message comes back whole, with None. Protobuf parses
    the rest in either case, so its rules decide what is valid.
    """
    span = _only_field(message, path[0])
    if span is None:
        return message, None
    header, start, end = span
    if len(path) == 1:
        return b"".join([message[:header], message[end:]]), message[start:end]
    rest, leaf = detach(message[start:end], path[1:])
    if leaf is None:
        return message, None
    return b"".join([message[:header], field_header(path[0], len(rest)), rest, message[end:]]), leaf


def _only_field(message: memoryview, number: int) -> tuple[int, int, int] | None:
    """Where the header of a field starts, and where its bytes start and end."""
    found = None
    at = 0
    for _ in range(_MAX_SCANNED_FIELDS):
        if at >= len(message):
            return found if at == len(message) else None
        try:
            field, start, end = _next_field(message, at)
        except FormatError:
            return None
        if field == number:
            if found or message[at:start] != field_header(number, end - start):
                return None
            found = at, start, end
        at = end
    return None


def _next_field(message: memoryview, at: int) -> tuple[int, int, int]:
    """The number of the field at a position, and where its value starts and ends."""
    tag, start = read_varint(message, at)
    kind = tag & 7
    if kind == _DELIMITED:
        size, start = read_varint(message, start)
    elif kind == _VARINT:
        size = read_varint(message, start)[1] - start
    elif kind in (_FIXED32, _FIXED64):
        size = 4 if kind == _FIXED32 else 8
    else:
        raise FormatError("a field is a group or has no known encoding")
    return tag >> 3, start, start + size
