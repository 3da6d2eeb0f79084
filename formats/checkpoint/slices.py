"""The slices in which a checkpoint stores a tensor: their keys, and where they lie."""

from __future__ import annotations

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...base.errors import FormatError
from ...protos.checkpoint_pb2 import TensorSliceProto
from ...protos.tensor_pb2 import VersionDef
from ..dtypes import Array, Box, Shape, TensorType

CHECKPOINT_VERSION = 1
_WHOLE_AXIS = -1


@dataclass(frozen=True)
class Piece:
    """A box of a tensor that is stored in one place."""

    box: Box
    read: Callable[[], Array]
    """Verifies the piece and returns its values, flat, as a view of the file where possible."""


@dataclass(frozen=True)
class StoredTensor:
    """A tensor as the index describes it. `pieces` finds where its values are."""

    kind: TensorType
    shape: Shape
    pieces: Callable[[], list[Piece]]


def check_version(version: VersionDef) -> None:
    if version.min_consumer > CHECKPOINT_VERSION or CHECKPOINT_VERSION in version.bad_consumers:
        raise FormatError(
            f"needs a reader of checkpoint version {version.min_consumer}, and this one reads "
            f"version {CHECKPOINT_VERSION}"
        )


def is_unicode(name: str) -> bool:
    """False for a name with lone surrogates, which stand for bytes that were not UTF-8."""
    return name == name.encode(errors="replace").decode()


def name_to_key(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def key_to_name(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def slice_key(name: str, extents: TensorSliceProto) -> bytes:
    """The table key of a slice, in an encoding that sorts as its parts do."""
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    escaped = b"".join(escapes.get(byte, bytes([byte])) for byte in name_to_key(name))
    parts = [_unsigned(0), escaped, b"\x00\x01", _unsigned(len(extents.extent))]
    for extent in extents.extent:
        length = extent.length if extent.HasField("length") else _WHOLE_AXIS
        parts += [_signed(extent.start), _signed(length)]
    return b"".join(parts)


def _unsigned(value: int) -> bytes:
    size = (value.bit_length() + 7) // 8
    return bytes([size]) + value.to_bytes(size, "big")


def _signed(value: int) -> bytes:
    size = (~value if value < 0 else value).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << (7 * size)
    return (value % (1 << 8 * size) ^ top_bits).to_bytes(size, "big")


def whole_box(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def box_shape(box: Box) -> Shape:
    return tuple(axis.stop - axis.start for axis in box)


def slice_box(extents: TensorSliceProto, shape: Shape) -> Box:
    if len(extents.extent) != len(shape):
        raise FormatError(f"a slice has {len(extents.extent)} axes, and the tensor {len(shape)}")
    box = []
    for extent, size in zip(extents.extent, shape, strict=True):
        is_whole = not extent.HasField("length") or extent.length == _WHOLE_AXIS
        stop = extent.start + (size if is_whole else extent.length)
        if not 0 <= extent.start <= stop <= size:
            raise FormatError(f"a slice lies outside the shape {list(shape)}")
        box.append(slice(extent.start, stop))
    return tuple(box)


def check_tiling(boxes: Sequence[Box], shape: Shape) -> None:
    """Raises unless the boxes cover every element exactly once.

    They do if and only if their volumes add up to the whole however the marks on each axis are
    spaced. Trying one random spacing takes linear time, and errs once in about 2^64.
    """
    marks: dict[tuple[int, int], int] = defaultdict(partial(secrets.randbits, 70))

    def volume(box: Box) -> int:
        return math.prod(marks[n, axis.stop] - marks[n, axis.start] for n, axis in enumerate(box))

    if sum(map(volume, boxes)) != volume(whole_box(shape)):
        raise FormatError(
            f"its {len(boxes)} slices overlap or leave gaps in the shape {list(shape)}; "
            "part of the checkpoint may be missing"
        )


def overlap(piece: Box, wanted: Box) -> tuple[Box, Box] | None:
    """What two boxes share, relative to each of them."""
    in_piece, in_wanted = [], []
    for first, second in zip(piece, wanted, strict=True):
        start, stop = max(first.start, second.start), min(first.stop, second.stop)
        if start >= stop:
            return None
        in_piece.append(slice(start - first.start, stop - first.start))
        in_wanted.append(slice(start - second.start, stop - second.start))
    return tuple(in_piece), tuple(in_wanted)
