"""TensorFlow's element types and shapes, as NumPy has them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..base.errors import FormatError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]
# The name of the type, and the shape, of each tensor of a checkpoint.
TensorTypes: TypeAlias = Mapping[str, tuple[str, Shape]]

MAX_RANK = 64  # NumPy's limit
_MAX_ELEMENTS = 2**58  # so that the size in bytes of any type fits 63 bits
_REFERENCE_OFFSET = 100
_COPY_BYTES = 4 * 2**20
# A run stays in the processor's cache between its checksum and its write. Longer ones also make
# Linux look for large pages, which in a virtual machine are often slow to fill.
_WRITE_BYTES = 2**16


@dataclass(frozen=True)
class TensorType:
    number: int
    """The value of the DataType enum."""
    name: str
    field: str
    """The field of TensorProto that holds values of this type."""
    stored_as: str = ""
    """NumPy's name for the type, where it differs."""
    bits: int = 0
    """The width of a type that uses only part of its byte."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        name = self.stored_as or self.name
        if name in np.sctypeDict:
            return np.dtype(name)
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype

    @property
    def is_numeric(self) -> bool:
        return self.stored_as != "object"


STRING = TensorType(7, "string", "string_val", "object")
TYPES = (
    TensorType(1, "float32", "float_val"),
    TensorType(2, "float64", "double_val"),
    TensorType(3, "int32", "int_val"),
    TensorType(4, "uint8", "int_val"),
    TensorType(5, "int16", "int_val"),
    TensorType(6, "int8", "int_val"),
    STRING,
    TensorType(8, "complex64", "scomplex_val"),
    TensorType(9, "int64", "int64_val"),
    TensorType(10, "bool", "bool_val"),
    TensorType(11, "qint8", "int_val", "int8"),
    TensorType(12, "quint8", "int_val", "uint8"),
    TensorType(13, "qint32", "int_val", "int32"),
    TensorType(14, "bfloat16", "half_val"),
    TensorType(15, "qint16", "int_val", "int16"),
    TensorType(16, "quint16", "int_val", "uint16"),
    TensorType(17, "uint16", "int_val"),
    TensorType(18, "complex128", "dcomplex_val"),
    TensorType(19, "float16", "half_val"),
    TensorType(20, "resource", "resource_handle_val", "object"),
    TensorType(21, "variant", "variant_val", "object"),
    TensorType(22, "uint32", "uint32_val"),
    TensorType(23, "uint64", "uint64_val"),
    TensorType(24, "float8_e5m2", "float8_val"),
    TensorType(25, "float8_e4m3fn", "float8_val"),
    TensorType(26, "float8_e4m3fnuz", "float8_val"),
    TensorType(27, "float8_e4m3b11fnuz", "float8_val"),
    TensorType(28, "float8_e5m2fnuz", "float8_val"),
    TensorType(29, "int4", "int_val", bits=4),
    TensorType(30, "uint4", "int_val", bits=4),
    TensorType(31, "int2", "int_val", bits=2),
    TensorType(32, "uint2", "int_val", bits=2),
    TensorType(33, "float4_e2m1fn", "float8_val", bits=4),
)
_BY_NUMBER = {kind.number + offset: kind for kind in TYPES for offset in (0, _REFERENCE_OFFSET)}
_BY_NAME = {kind.name: kind for kind in TYPES}


def type_numbered(number: int) -> TensorType:
    if number not in _BY_NUMBER:
        raise FormatError(f"has the data type number {number}, which cellmill does not know")
    return _BY_NUMBER[number]


def type_named(name: str) -> TensorType:
    if name not in _BY_NAME:
        raise FormatError(f"has the type {name}, which TensorFlow's formats cannot hold")
    return _BY_NAME[name]


def type_of(dtype: np.dtype[Any]) -> TensorType:
    return STRING if dtype.kind in "OSUT" else type_named(dtype.name)


def checked_shape(sizes: Sequence[int]) -> Shape:
    """A shape from a file, once it is sure that an array can have it."""
    if len(sizes) > MAX_RANK:
        raise FormatError(f"has {len(sizes)} axes, and the limit is {MAX_RANK}")
    if any(size < 0 for size in sizes) or math.prod(filter(None, sizes)) > _MAX_ELEMENTS:
        raise FormatError(f"declares the impossible shape {list(sizes)}")
    return tuple(sizes)


def as_tensor(value: Any, type_name: str | None = None) -> tuple[Array, TensorType]:
    """A caller's value as an array to write, and its type.

    `type_name` tells the quantized types from the integers that hold them.
    """
    try:
        array = np.asarray(value)
    except UnicodeError:  # bytes beside str
        array = np.asarray(value, dtype=object)
    except ValueError as cause:
        raise FormatError(f"is not an array: {cause}") from cause
    kind = type_of(array.dtype)
    if kind is STRING:
        # Convert the caller's own value again: NumPy's fixed-width strings drop trailing NULs.
        objects = np.asarray(value, dtype=object)
        array = string_array([_as_bytes(item) for item in objects.flat]).reshape(objects.shape)
    if type_name is not None and type_name != kind.name:
        wanted = type_named(type_name)
        if not wanted.is_numeric or wanted.dtype != kind.dtype:
            raise FormatError(f"holds {kind.name}, which cannot be written as {type_name}")
        kind = wanted
    return array, kind


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    raise FormatError(f"holds a Python {type(item).__name__}; use numbers, bytes or str")


def string_array(strings: Sequence[bytes]) -> Array:
    array = np.empty(len(strings), object)
    array[:] = strings
    return array


def without_spare_bits(array: Array, kind: TensorType) -> Array:
    """Clears the unused bits of each byte, into which TensorFlow may have copied the sign."""
    if not kind.bits:
        return array
    return np.asarray(array.view(np.uint8) & ((1 << kind.bits) - 1)).view(kind.dtype)


def boxes(shape: Shape, max_elements: int) -> Iterator[Box]:
    """Cuts a shape into boxes of at most `max_elements`, consecutive in row-major order."""
    if 0 in shape:
        return
    split = len(shape)
    while split and math.prod(shape[split - 1 :]) <= max_elements:
        split -= 1
    whole = tuple(slice(0, size) for size in shape[split:])
    if split == 0:
        yield whole
        return
    length, step = shape[split - 1], max(1, max_elements // math.prod(shape[split:]))
    for index in np.ndindex(shape[: split - 1]):
        leading = [slice(at, at + 1) for at in index]
        for start in range(0, length, step):
            yield (*leading, slice(start, min(start + step, length)), *whole)


def view_box(array: Array, box: Box) -> Array:
    """A view of one box of an array. Indexing alone would turn rank 0 into a scalar."""
    return array[box] if box else array


def flat_chunks(array: Array, max_bytes: int = _COPY_BYTES) -> Iterator[Array]:
    """An array in contiguous little-endian runs, which are views unless its layout forbids."""
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    for box in boxes(array.shape, max(1, max_bytes // array.itemsize)):
        yield np.ascontiguousarray(view_box(array, box), native).reshape(-1)


def raw_bytes(chunk: Array) -> memoryview:
    """The bytes of a flat, contiguous array. Python's buffers do not know the narrow floats."""
    return chunk.view(np.uint8).data


def byte_runs(array: Array) -> Iterator[memoryview]:
    """An array's little-endian bytes, in runs of the size that is best to checksum and write."""
    for chunk in flat_chunks(array):
        data = raw_bytes(chunk)
        for start in range(0, len(data), _WRITE_BYTES):
            yield data[start : start + _WRITE_BYTES]
