"""TensorProto messages to arrays and back, by the rules of TensorFlow's C++ decoder."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..base.errors import FormatError
from ..protos.tensor_pb2 import TensorProto, TensorShapeProto
from .dtypes import (
    STRING,
    Array,
    Shape,
    TensorType,
    as_tensor,
    checked_shape,
    flat_chunks,
    raw_bytes,
    string_array,
    type_numbered,
    without_spare_bits,
)
from .files import located
from .messages import MAX_MESSAGE_BYTES, parse_binary
from .strings import decode_strings, encode_strings
from .wire import Bytes, detach, field_header

# The last value of a message repeats to fill its shape, so a few bytes can ask for any size.
MAX_FILLED_BYTES = 2**30
CONTENT_FIELD = TensorProto.TENSOR_CONTENT_FIELD_NUMBER

# The types that the typed fields have on the wire.
FIELD_DTYPES = {
    "float_val": "float32",
    "scomplex_val": "float32",
    "double_val": "float64",
    "dcomplex_val": "float64",
    "int_val": "int32",
    "half_val": "int32",
    "int64_val": "int64",
    "uint32_val": "uint32",
    "uint64_val": "uint64",
    "bool_val": "bool",
}


def dtype_name(number: int) -> str:
    """The name of a DataType, such as "float32" or "string". A reference has its base's name."""
    return type_numbered(number).name


def shape_from_proto(shape: TensorShapeProto) -> tuple[int | None, ...] | None:
    """A shape with None for each unknown size, or None if the rank is unknown."""
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def known_shape(shape: TensorShapeProto) -> Shape:
    if shape.unknown_rank:
        raise FormatError("has a shape of unknown rank")
    return checked_shape([dim.size for dim in shape.dim])


def shape_to_proto(shape: Shape) -> TensorShapeProto:
    return TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in shape])


def readable_type(number: int) -> TensorType:
    kind = type_numbered(number)
    if not kind.is_numeric and kind is not STRING:
        raise FormatError(f"is a {kind.name}, which has no value outside TensorFlow")
    return kind


def parse_tensor(data: Bytes) -> Array:
    """The array in a serialized TensorProto.

    Numbers sent as raw content come back as a read-only view of `data`, which may be unaligned.
    Strings come back as an object array of bytes.
    """
    rest, content = detach(byte_view(data), [CONTENT_FIELD])
    return tensor_from_proto(parse_binary(TensorProto, rest, "the tensor message"), content)


def byte_view(data: Bytes) -> memoryview:
    view = memoryview(data).toreadonly()
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def tensor_from_proto(proto: TensorProto, content: Bytes | None = None) -> Array:
    """The array in a TensorProto. `content` stands for a `tensor_content` detached from it."""
    with located("the tensor message"):
        kind, shape = readable_type(proto.dtype), known_shape(proto.tensor_shape)
        count = math.prod(shape)
        content = memoryview(proto.tensor_content if content is None else content)
        if count == 0:
            return np.empty(shape, kind.dtype)
        if not content:
            values = _filled(typed_values(proto, kind), kind, count)
        elif kind is STRING:
            values = decode_strings(content, count)
        else:
            values = view_values(content, kind, count)
        return without_spare_bits(values, kind).reshape(shape)


def view_values(data: memoryview, kind: TensorType, count: int) -> Array:
    size = count * kind.dtype.itemsize
    if len(data) != size:
        raise FormatError(f"has {len(data):,} bytes, but {count:,} of {kind.name} take {size:,}")
    return np.frombuffer(data, kind.dtype)


def typed_values(proto: TensorProto, kind: TensorType) -> Array:
    """The values in the typed field of a message, however many there are."""
    field = getattr(proto, kind.field)
    if kind is STRING:
        return string_array(list(field))
    if kind.field == "float8_val":
        return np.frombuffer(field, kind.dtype)
    values = np.array(field, FIELD_DTYPES[kind.field])
    if kind.dtype.kind == "c":
        return values[: len(values) // 2 * 2].view(kind.dtype)
    if kind.field == "half_val" or kind.bits:
        return values.astype(f"u{kind.dtype.itemsize}").view(kind.dtype)
    return values.astype(kind.dtype, copy=False)


def _filled(values: Array, kind: TensorType, count: int) -> Array:
    if len(values) >= count:
        return values[:count]
    if (count - len(values)) * kind.dtype.itemsize > MAX_FILLED_BYTES:
        raise FormatError(
            f"stores {len(values):,} values but declares {count:,} of {kind.name}, and the limit "
            f"on repeated values is {MAX_FILLED_BYTES >> 20:,} MiB; make it a variable"
        )
    if len(values) == 0:
        return np.full(count, b"", object) if kind is STRING else np.zeros(count, kind.dtype)
    filled = np.empty(count, kind.dtype)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1:]
    return filled


def tensor_parts(value: Any, type_name: str | None = None) -> list[Bytes]:
    """A serialized TensorProto in pieces, the content last and not copied."""
    with located("the tensor"):
        array, kind = as_tensor(value, type_name)
        content: list[Bytes]
        if kind is STRING:
            content = [encode_strings(list(array.flat))]
        else:
            check_message_size(array.nbytes)
            content = [raw_bytes(chunk) for chunk in flat_chunks(array, MAX_MESSAGE_BYTES)]
        size = sum(map(len, content))
        head = TensorProto(tensor_shape=shape_to_proto(array.shape))
        head.dtype = kind.number  # type: ignore[assignment]  # enums are ints
        parts = [head.SerializeToString() + (field_header(CONTENT_FIELD, size) if size else b"")]
        check_message_size(len(parts[0]) + size)
        return [*parts, *content]


def check_message_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise FormatError(f"needs {size:,} bytes, and a message holds under 2 GiB; split it")


def encode_tensor(value: Any, type_name: str | None = None) -> bytes:
    """An array as a serialized TensorProto. `type_name` selects a quantized type."""
    return b"".join(tensor_parts(value, type_name))
