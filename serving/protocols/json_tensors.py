"""From nested JSON lists to arrays, and back."""

from __future__ import annotations

import array
import base64
import math
from itertools import chain
from typing import Any

import numpy as np
import orjson

from ...formats.dtypes import string_array
from ...graph import dtypes
from ...graph.dtypes import Array
from ..errors import RequestError
from .documents import bytes_of, malformed, type_name

MAX_RANK = 32

# NumPy would also make numbers of `true`, of `null` and of "1.5".
_JSON_TYPES: dict[str, set[type]] = {
    **{name: {float, int} for name in dtypes.FLOATS},
    **{name: {int} for name in dtypes.INTEGERS},
    "bool": {bool},
    "string": {str, dict},
}
_ONLY_LISTS = {list}
_FLOAT32 = np.dtype(np.float32)
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY
_NOT_FINITE = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}


def _shape_of(value: Any) -> list[int]:
    """The shape that a value has if it is regular."""
    shape = []
    while type(value) is list:
        shape.append(len(value))
        value = value[0] if value else None
    return shape


def _irregular(items: list[Any]) -> RequestError:
    wanted = _shape_of(items[0])
    found = next(shape for item in items if (shape := _shape_of(item))[:1] != wanted[:1])
    sizes = [math.prod(shape) for shape in (wanted, found)]
    if sizes[0] != sizes[1]:
        return RequestError(f"Expecting tensor size: {sizes[0]} but got: {sizes[1]}")
    return RequestError(f"Expecting shape {wanted} but got: {found}")


def _wrong_type(item: Any, dtype: str) -> RequestError:
    wanted = _TYPE_NAMES.get(dtype, dtype)
    return malformed(item, f"Type: {type_name(item)} is not of expected type: {wanted}")


def array_of(value: Any, dtype: str) -> Array:
    """Nested lists as an array. It goes a level at a time, so that the loops run in C."""
    shape: list[int] = []
    items = [value]
    while items and type(first := items[0]) is list:
        shape.append(len(first))
        if len(items) == 1:
            items = first
        elif set(map(type, items)) == _ONLY_LISTS and len(set(map(len, items))) == 1:
            items = list(chain.from_iterable(items))
        else:
            raise _irregular(items)
        if len(shape) > MAX_RANK:
            raise RequestError(
                f"The lists are nested too deeply: a tensor has up to {MAX_RANK} axes"
            )
    allowed = _JSON_TYPES.get(dtype)
    if allowed is None:
        raise RequestError(f"JSON has no values of type: {dtype}. Use gRPC", "UNIMPLEMENTED")
    if not allowed.issuperset(map(type, items)):
        odd = next(item for item in items if type(item) not in allowed)
        raise _irregular(items) if type(odd) is list else _wrong_type(odd, dtype)
    if dtype == "string":
        return string_array(list(map(bytes_of, items))).reshape(shape)
    try:
        if dtype == "float32":  # as in C, and with no warning, a number too large is infinite
            return np.ndarray(shape, _FLOAT32, array.array("f", items))
        with np.errstate(over="ignore"):
            return np.array(items, dtypes.to_numpy(dtype)).reshape(shape)
    except (OverflowError, TypeError):
        is_low = dtype in dtypes.INTEGERS and min(items) < np.iinfo(dtype).min
        odd = min(items) if is_low else max(items, key=None if dtype in dtypes.INTEGERS else abs)
        raise _wrong_type(odd, dtype) from None


def _base64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


def _text(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _base64(data)


def writable(array: Array, as_base64: bool = False) -> Any:
    """A tensor as something that orjson writes, and that has its rows if it has any."""
    kind = array.dtype.kind
    if kind == "O":
        if array.size and type(array.flat[0]) is list:  # of a sentence's words
            return array.tolist()
        convert = _base64 if as_base64 else _text
        items = np.fromiter(map(convert, array.flat), object, array.size)
        return items.reshape(array.shape).tolist()
    if kind == "c":
        raise RequestError(f"Failed to write JSON value for tensor type: {array.dtype}. Use gRPC")
    if kind not in "biu" and array.itemsize < 4:
        array = array.astype(np.float32)
    if not array.ndim:
        return array[()]
    return np.ascontiguousarray(array) if array.size else array.tolist()


def _with_special_numbers(value: Any) -> Any:
    """Writes out the arrays that hold NaN or an infinity, for which orjson would give null."""
    if isinstance(value, dict):
        return {key: _with_special_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_special_numbers, value))
    if not isinstance(value, np.ndarray | np.floating):
        return value
    special = np.asarray(value)[~np.isfinite(value)].tolist()
    words = [_NOT_FINITE[str(number)] for number in special]
    pieces = orjson.dumps(value, option=_OPTIONS).split(b"null")
    return orjson.Fragment(b"".join(map(bytes.__add__, pieces, [*words, b""])))


def dumps(document: Any) -> bytes:
    """Floats get the fewest digits that give back the same number of their type."""
    data = orjson.dumps(document, option=_OPTIONS)
    if b"null" in data:
        return orjson.dumps(_with_special_numbers(document), option=_OPTIONS)
    return data
