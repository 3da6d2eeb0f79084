"""From arrays to the JSON of a response."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from ....graph.dtypes import Array
from ...errors import RequestError
from ..json_tensors import dumps, writable

# Each row of several outputs is an object, which takes far more memory than its text.
_ROWS_AT_ONCE = 4096


def _columns(outputs: Mapping[str, Array]) -> dict[str, Any]:
    if not outputs:
        raise RequestError("Cannot convert empty tensor map to JSON")
    return {name: writable(array, name.endswith("_bytes")) for name, array in outputs.items()}


def _row_count(outputs: Mapping[str, Array]) -> int:
    count = None
    for name, array in outputs.items():
        if not array.ndim:
            raise RequestError(f"Tensor name: {name} has no shape information. Use 'inputs'")
        if count not in (None, len(array)):
            raise RequestError(
                f"Tensor name: {name} has inconsistent batch size: {len(array)} expecting: "
                f"{count}. Use 'inputs'"
            )
        count = len(array)
    return count or 0


def _rows(outputs: Mapping[str, Array]) -> Any:
    """A single output goes without its name."""
    columns = _columns(outputs)
    if len(columns) == 1:
        return columns.popitem()[1]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def predictions(outputs: Mapping[str, Array], in_rows: bool) -> bytes:
    """The answer to `:predict`."""
    if not in_rows:
        columns = _columns(outputs)
        return dumps({"outputs": columns if len(columns) > 1 else columns.popitem()[1]})
    if (count := _row_count(outputs)) <= _ROWS_AT_ONCE:
        return dumps({"predictions": _rows(outputs)})
    parts = (
        dumps(_rows({name: x[start : start + _ROWS_AT_ONCE] for name, x in outputs.items()}))[1:-1]
        for start in range(0, count, _ROWS_AT_ONCE)
    )
    return b'{"predictions":[%b]}' % b",".join(parts)


def split_predictions(outputs: Mapping[str, Array], ends: list[int]) -> list[bytes]:
    """The answers to several requests in row form, whose rows end at these places."""
    rows = _rows(outputs)
    return [dumps({"predictions": rows[start:end]}) for start, end in pairwise([0, *ends])]


def classifications(labels: list[list[str]], scores: Array) -> bytes:
    rows = zip(labels, scores, strict=True)
    return dumps({"results": [list(zip(*row, strict=True)) for row in rows]})


def regressions(values: Array) -> bytes:
    return dumps({"results": writable(values)})
