"""Writes a model's outputs as a table, a batch at a time."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base.atomic import writing
from ...base.errors import InputError
from ...formats.table_files import TABLE_FORMATS
from ...graph.dtypes import Array

# Text that a spreadsheet would run as a formula. A signed number is none.
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.,eE+-])"

Batch = tuple[Mapping[str, Any], Mapping[str, Array]]  # kept columns, and outputs


def write_table(path: Path, batches: Iterable[Batch], *, kept_from_csv: bool) -> None:
    """The file appears whole or not at all."""
    kind = TABLE_FORMATS[path.suffix.lower()]
    with writing(path) as file:
        if kind == "csv":
            tables = (_flat_table(*batch, kept_from_csv) for batch in batches)
            _write_csv(file, tables, "\t" if path.suffix.lower() == ".tsv" else ",")
        else:
            write = _write_parquet if kind == "parquet" else _write_json_lines
            write(file, (_nested_table(*batch, kind == "jsonl") for batch in batches))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> int:
    """Writes arrays as the columns of a table, and gives the number of rows."""
    if len({x.shape[:1] for x in arrays.values()}) > 1 or not all(x.ndim for x in arrays.values()):
        shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in arrays.items())
        raise InputError(f"these have no first axis in common, so they make no table: {shapes}")
    columns = {key: x.astype(object) if x.dtype.kind in "SU" else x for key, x in arrays.items()}
    write_table(path, [({}, columns)], kept_from_csv=False)
    return len(next(iter(arrays.values())))


def _values(name: str, array: Array) -> Any:
    if array.dtype.kind == "c":
        raise InputError(f"the output {name!r} is complex, which no table holds. Write .npz")
    if array.dtype != object:
        return pa.array(array.astype(np.float32) if array.dtype.name.endswith("float16") else array)
    try:
        return pa.array(array, pa.binary()).cast(pa.string())
    except pa.ArrowInvalid as cause:
        raise InputError(f"the output {name!r} is not UTF-8 text. Write .npz") from cause


def _table(columns: list[tuple[str, Any]]) -> Any:
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(
            f"the column {twice!r} would be written twice. Do not keep it, or rename it"
        )
    return pa.table(dict(columns))


def _inert(cells: Any) -> Any:
    """Puts an apostrophe before text that looks like a formula, so that it stays text."""
    if pa.types.is_dictionary(cells.type) or pa.types.is_large_string(cells.type):
        cells = cells.cast(pa.string())
    return (
        pc.replace_substring_regex(cells, _FORMULA, r"'\1", max_replacements=1)
        if pa.types.is_string(cells.type)
        else cells
    )


def _flat_table(kept: Mapping[str, Any], outputs: Mapping[str, Array], kept_from_csv: bool) -> Any:
    columns = [(name, cells if kept_from_csv else _inert(cells)) for name, cells in kept.items()]
    for name, array in outputs.items():
        flat = array.reshape(len(array), math.prod(array.shape[1:]))
        for index, cells in enumerate(flat.T):
            label = name if flat.shape[1] == 1 else f"{name}_{index}"
            columns.append((label, _inert(_values(name, cells))))
    return _table(columns)


def _nested_table(kept: Mapping[str, Any], outputs: Mapping[str, Array], as_text: bool) -> Any:
    columns = list(kept.items())
    for name, array in outputs.items():
        cells = _values(name, array.reshape(-1))
        if as_text and pa.types.is_float32(cells.type):  # 0.1, and not 0.10000000149011612
            cells = cells.cast(pa.string()).cast(pa.float64())
        for axis in range(array.ndim - 1 if array.shape[1:] != (1,) else 0, 0, -1):
            ends = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
            cells = pa.ListArray.from_arrays(ends.astype(np.int32), cells)
        columns.append((name, cells))
    return _table(columns)


def _alike(tables: Iterator[Any], first: Any) -> Iterator[Any]:
    """The tables with the column types of the first, which the file's header has fixed."""
    for table in itertools.chain([first], tables):
        try:
            yield table.cast(first.schema)
        except (ValueError, pa.ArrowNotImplementedError) as cause:
            raise InputError(
                f"a column changes its type or width in a later row: {cause}"
            ) from cause


def _write_csv(file: BinaryIO, tables: Iterator[Any], delimiter: str) -> None:
    from pyarrow import csv

    first = next(tables)
    if nested := [each.name for each in first.schema if pa.types.is_nested(each.type)]:
        raise InputError(f"the column {nested[0]!r} holds lists, so it cannot be kept in CSV")
    options = csv.WriteOptions(delimiter=delimiter)
    with csv.CSVWriter(file, first.schema, write_options=options) as writer:
        for table in _alike(tables, first):
            writer.write(table)


def _write_parquet(file: BinaryIO, tables: Iterator[Any]) -> None:
    from pyarrow import parquet

    first = next(tables)
    with parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in _alike(tables, first):
            writer.write(table)


def _write_json_lines(file: BinaryIO, tables: Iterator[Any]) -> None:
    strict = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode

    def encode(row: Any) -> str:
        try:
            return strict(row)
        except ValueError:  # JSON has no NaN and no infinity, so they become null
            return strict(json.loads(json.dumps(row, default=str), parse_constant=lambda _: None))

    for table in tables:
        file.write("".join([f"{encode(row)}\n" for row in table.to_pylist()]).encode())
