"""From arrays to the JSON of a response."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from ...graph.dtypes import Array
from ..errors import RequestError

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY
_NOT_FINITE = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}


def _base64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


def _text(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _base64(data)


def _writable(name: str, array: Array) -> Any:
    """A tensor as something that orjson writes, and that has its rows if it has any."""
    kind = array.dtype.kind
    if kind == "O":
        convert = _base64 if name.endswith("_bytes") else _text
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


def _lists(_name: str, rows: Array) -> Any:
    return rows.tolist()


def _tensors(outputs: Mapping[str, Array], in_rows: bool, of_sentences: bool) -> Any:
    """A single output goes without its name."""
    convert: Callable[[str, Array], Any] = _lists if of_sentences else _writable
    columns, count = {}, None
    for name, array in outputs.items():
        if in_rows:
            if not array.ndim:
                raise RequestError(f"Tensor name: {name} has no shape information. Use 'inputs'")
            if count not in (None, len(array)):
                raise RequestError(
                    f"Tensor name: {name} has inconsistent batch size: {len(array)} expecting: "
                    f"{count}. Use 'inputs'"
                )
            count = len(array)
        columns[name] = value = convert(name, array)
    if not columns:
        raise RequestError("Cannot convert empty tensor map to JSON")
    if len(columns) > 1 and in_rows:
        value = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    elif len(columns) > 1:
        value = columns
    return value


def predictions(outputs: Mapping[str, Array], in_rows: bool, of_sentences: bool) -> bytes:
    """The answer to `:predict`."""
    return dumps(
        {"predictions" if in_rows else "outputs": _tensors(outputs, in_rows, of_sentences)}
    )


def split_predictions(outputs: Mapping[str, Array], ends: list[int]) -> list[bytes]:
    """The answers to several requests in row form, whose rows end at these places."""
    rows = _tensors(outputs, True, False)
    return [dumps({"predictions": rows[start:end]}) for start, end in pairwise([0, *ends])]


def classifications(labels: list[list[str]], scores: Array) -> bytes:
    rows = zip(labels, scores, strict=True)
    return dumps({"results": [list(zip(*row, strict=True)) for row in rows]})


def regressions(values: Array) -> bytes:
    return dumps({"results": _writable("", values)})
