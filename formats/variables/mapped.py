"""Variables as views of a store's data file. This is on the serving path: it needs no protobuf."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import FormatError
from ..dtypes import STRING, Array, checked_shape, type_named
from ..files import located, map_file
from ..strings import decode_strings


class MappedVariables(Mapping[str, Array]):
    """Read-only arrays by name, given the `table` of the writer that made `data_file`.

    An entry has a variable's `dtype`, `shape`, and the `offset` and `size` of its bytes. One whose
    rows are padded also has their `stride`.
    """

    def __init__(self, data_file: Path, table: Mapping[str, Mapping[str, Any]]) -> None:
        self._path = data_file
        self._data = map_file(data_file)
        self._table = table
        self._arrays: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            entry = self._table[name]
            with located(f"{self._path}: variable {name!r}"):
                self._arrays[name] = view_variable(self._data, entry)
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._table

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)


def view_variable(data: memoryview, entry: Mapping[str, Any]) -> Array:
    try:
        kind, shape = type_named(entry["dtype"]), checked_shape(entry["shape"])
        start, end = entry["offset"], entry["offset"] + entry["size"]
        if not 0 <= start <= end <= len(data):
            raise FormatError(f"lies at bytes {start:,} to {end:,} of only {len(data):,}")
        if kind is STRING:
            values = decode_strings(data[start:end], math.prod(shape))
            values.flags.writeable = False
        else:
            values = np.frombuffer(data[start:end], kind.dtype)
        if "stride" in entry and values.size:
            values = values.reshape(-1, entry["stride"] // values.itemsize)[:, : shape[-1]]
        return values.reshape(shape)
    except FormatError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as cause:
        raise FormatError(f"its type, shape and size do not fit together: {cause}") from cause
