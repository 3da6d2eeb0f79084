"""Takes the large constants out of a StableHLO artifact, which jaxlib's parser would copy twice.

The artifact is MLIR bytecode: a header and then sections. One section holds every attribute and
type end to end, and another their lengths. All else refers to them by number, so an attribute can
be replaced by a shorter one. A constant's elements give way to a single element, its *marker*,
which MLIR reads as a tensor that repeats that element.

Without this, reading an export of 256 MiB takes 2.2 GB of memory in place of 150 MB, and nine times
as long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array

_MIN_BYTES = 4096
_ENTRIES, _LENGTHS = 2, 3  # the numbers of those two sections
_IS_ALIGNED = 0x80
# The codes of VHLO, the dialect that artifacts are written in. They never change.
_TENSOR, _RANKED_TYPE = 15, 20
_DTYPES = {
    **{2: "bfloat16", 3: "float16", 4: "float32", 5: "float64"},
    **{11: "int8", 12: "int16", 13: "int32", 14: "int64"},
    **{16: "uint8", 17: "uint16", 18: "uint32", 19: "uint64"},
}
_MARKER_TOPS = range(0x04, 0x7B)  # as the highest byte of a float, these make it a normal number


class Marker(NamedTuple):
    """What the parser finds in place of a constant that was taken out."""

    dtype: str
    shape: tuple[int | None, ...]
    element: bytes


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise ValueError("the data ends early")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self) -> int:
        """The zeros at the low end of its first byte count the bytes that follow."""
        if not (first := self.rest[0]):
            return int.from_bytes(self.take(9)[1:], "little")
        width = (first & -first).bit_length()
        return int.from_bytes(self.take(width), "little") >> width


def _written(*numbers: int) -> bytes:
    widths = [max(1, -(-number.bit_length() // 7)) for number in numbers]
    pairs = zip(numbers, widths, strict=True)
    return b"".join(((2 * n + 1) << (width - 1)).to_bytes(width, "little") for n, width in pairs)


class _Artifact:
    """Raises `ValueError` or `LookupError` for bytes that are laid out in any other way."""

    def __init__(self, data: memoryview) -> None:
        cursor = _Cursor(data)
        cursor.take(4), cursor.number()  # the magic number and the version
        cursor.take(bytes(cursor.rest[:256]).index(0) + 1)  # the producer's name
        self._header = data[: len(data) - len(cursor.rest)]
        self._sections: dict[int, memoryview] = {}
        while cursor.rest:
            (kind,) = cursor.take(1)
            if kind & _IS_ALIGNED or kind in self._sections:
                raise ValueError("a section cannot be moved")
            self._sections[kind] = cursor.take(cursor.number())
        lengths, entries = _Cursor(self._sections[_LENGTHS]), _Cursor(self._sections[_ENTRIES])
        self._counts = lengths.number(), lengths.number()  # of the attributes, and of the types
        self.entries: list[memoryview] = []
        # The entries come in runs of one dialect. Each has a flag, which is set unless it is text.
        self._runs: list[tuple[int, list[int]]] = []
        while lengths.rest:
            dialect, count = lengths.number(), lengths.number()
            flagged = [lengths.number() for _ in range(count)]
            self.entries += [entries.take(each >> 1) for each in flagged]
            self._runs.append((dialect, [each & 1 for each in flagged]))

    def tensors(self) -> Iterator[tuple[int, int, Array]]:
        """Each attribute that holds all elements of a tensor: its place, its type, and them."""
        types = self.entries[self._counts[0] :]
        for place, entry in enumerate(self.entries[: self._counts[0]]):
            if len(entry) < _MIN_BYTES or (cursor := _Cursor(entry)).number() != _TENSOR:
                continue
            if (described := _Cursor(types[kind := cursor.number()])).number() != _RANKED_TYPE:
                continue
            shape = [described.number() >> 1 for _ in range(described.number())]  # signed numbers
            dtype = _DTYPES.get(_Cursor(types[described.number()]).number())
            if dtype and cursor.number() == len(cursor.rest):
                array = np.frombuffer(cursor.rest, dtypes.to_numpy(dtype))
                if array.size == math.prod(shape):
                    yield place, kind, array.reshape(shape)

    def joined(self) -> bytes:
        lengths, entries = [*self._counts], iter(self.entries)
        for dialect, flags in self._runs:
            lengths += [dialect, len(flags), *(len(next(entries)) << 1 | flag for flag in flags)]
        changed = {_ENTRIES: b"".join(self.entries), _LENGTHS: _written(*lengths)}
        parts = [self._header]
        for kind, section in self._sections.items():
            content = memoryview(changed.get(kind, section))
            parts += [memoryview(bytes([kind]) + _written(len(content))), content]
        return b"".join(parts)


def without_large_constants(data: memoryview) -> tuple[bytes, dict[Marker, Array]]:
    """A smaller artifact, and views of the constants that it lacks.

    One that this cannot read stays whole, for jaxlib to parse or to say what is wrong with it.
    """
    try:
        artifact = _Artifact(data)
        tensors = list(artifact.tensors())
    except (ValueError, LookupError):
        return bytes(data), {}
    taken = {bytes(entry) for entry in artifact.entries if len(entry) < _MIN_BYTES}
    unused: dict[int, Iterator[int]] = {}  # for each type
    constants = {}
    for place, kind, array in tensors:
        low_bits = 8 * (array.itemsize - 1)
        numbers = range(_MARKER_TOPS.start << low_bits, _MARKER_TOPS.stop << low_bits)
        for number in unused.setdefault(kind, iter(numbers)):
            element = number.to_bytes(array.itemsize, "little")
            if (entry := _written(_TENSOR, kind, len(element)) + element) not in taken:
                artifact.entries[place] = memoryview(entry)
                constants[Marker(dtypes.name_of(array.dtype), array.shape, element)] = array
                break
    return artifact.joined(), constants
