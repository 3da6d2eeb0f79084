"""Reads a table file a batch of rows at a time, so that its size does not matter."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base.errors import InputError
from ...base.text import encoding_of
from ...formats.table_files import TABLE_FORMATS
from .csv_layout import layout_of
from .rows import Rows

_BATCH_BYTES = 1 << 22  # also the most that one row of a CSV file may have

Progress = Callable[[float], None]  # is told the share of the file that has been read
_Batches = Iterator[tuple[Rows, float]]  # each with the share of the file that ends with it


def read_rows(path: Path, progress: Progress = lambda share: None) -> Iterator[Rows]:
    """The file's rows, in at least one batch."""
    read = {"csv": _csv, "parquet": _parquet, "jsonl": _json_lines}[
        TABLE_FORMATS[path.suffix.lower()]
    ]
    try:
        with path.open("rb") as file:
            for rows, share in read(path, file):
                yield rows
                progress(min(share, 1))
    except (pa.ArrowException, UnicodeError) as cause:
        advice = ". Save it as UTF-8" if re.search("(?i)utf|codec", str(cause)) else ""
        raise InputError(f"{path}: cannot be read: {cause}{advice}") from cause
    except OSError as cause:
        raise InputError(f"{path}: cannot be read: {cause.strerror or cause}") from cause


def _csv(path: Path, file: BinaryIO) -> _Batches:
    from pyarrow import csv

    layout, marks = layout_of(path), set[str]()
    skipped: list[int] = []  # blank rows of another width, by their number below the header
    uneven: list[Any] = []

    def on_uneven(row: Any) -> str:
        if row.text.strip(f" \t\r{layout.delimiter}"):
            uneven.append(row)
            return "error"
        skipped.append(row.number - layout.header_line)
        return "skip"

    keys = [str(index) for index in range(len(layout.names))]
    first, encoding = 1, layout.encoding.removesuffix("-sig")  # Arrow skips that mark itself
    # Arrow reads many blocks ahead, so the file's position says little.
    share, step = 0.0, _BATCH_BYTES / path.stat().st_size
    try:
        for batch in csv.open_csv(
            file,
            csv.ReadOptions(
                use_threads=False,  # rows have numbers only so
                block_size=_BATCH_BYTES,
                skip_rows=layout.header_line,
                column_names=keys,
                encoding=encoding,
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ):
            table = pa.table(batch.columns, names=layout.names)
            numbers = np.arange(first, first + len(batch))
            first, share = first + len(batch), share + step
            numbers += np.searchsorted(np.subtract(skipped, range(len(skipped))), numbers, "right")
            if not pc.all(_has_text(table[0])).as_py():
                kept = reduce(pc.or_, map(_has_text, table.columns))
                table, numbers = table.filter(kept), numbers[kept.to_numpy()]
            if len(numbers):
                numbers += layout.header_row
                yield Rows(table, numbers, str(path), layout.delimiter, marks), share
    except pa.ArrowInvalid as cause:
        if uneven:
            number = uneven[0].number - layout.header_line + layout.header_row
            problem = f"has {uneven[0].actual_columns} cells, and the header has {len(keys)}"
            raise InputError(f"{path}: row {number} {problem}") from cause
        if first > 1 or not re.search("Empty CSV|Could not skip", str(cause)):
            raise
    empty = pa.table([pa.array([], pa.string())] * len(keys), names=layout.names)
    yield Rows(empty, np.arange(0), str(path), layout.delimiter, marks), 1


def _has_text(cells: Any) -> Any:
    return pc.not_equal(pc.ascii_trim_whitespace(cells), "")


def _parquet(path: Path, file: BinaryIO) -> _Batches:
    from pyarrow import parquet

    source, first = parquet.ParquetFile(file, buffer_size=_BATCH_BYTES, pre_buffer=False), 1
    names = [name for name in source.schema_arrow.names if not name.startswith("__index_level_")]
    for index in range(source.num_row_groups):
        group = source.metadata.row_group(index)
        count = min(1 << 16, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
        for batch in source.iter_batches(count, [index], names):
            numbers, first = np.arange(first, first + len(batch)), first + len(batch)
            yield Rows(pa.table(batch), numbers, str(path)), first / source.metadata.num_rows
    yield Rows(source.schema_arrow.empty_table().select(names), np.arange(0), str(path)), 1


def _check_lines(path: Path, lines: list[str], first: int) -> None:
    """Refuses the first line that is not JSON. Arrow does not say which one that is."""
    from json import loads

    def refuse(word: str) -> None:
        raise ValueError(f"JSON has no {word}")

    for number, line in enumerate(lines, first):
        try:
            loads(line.strip() or "{}", parse_constant=refuse)
        except (ValueError, RecursionError) as cause:
            problem = getattr(cause, "msg", cause)
            raise InputError(f"{path}: row {number}: {problem}. Give one object a line") from cause


def _json_lines(path: Path, file: BinaryIO) -> _Batches:
    """Each batch has its own column types, as `1` in one may be followed by `1.5` in the next."""
    from pyarrow import json

    encoding, size = encoding_of(file.read(4)), path.stat().st_size
    file.seek(0)
    text, first, names = io.TextIOWrapper(file, encoding), 1, list[str]()
    while lines := text.readlines(_BATCH_BYTES):
        numbers = np.flatnonzero([not line.isspace() for line in lines]) + first
        data, first = "".join(lines).encode(), first + len(lines)
        if not len(numbers):
            continue
        whole = json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        try:
            table = json.read_json(pa.BufferReader(data), whole)
        except pa.ArrowInvalid as cause:
            problem, _, row = str(cause).rpartition(" in row ")
            if not row.isdecimal():
                _check_lines(path, lines, first - len(lines))
                raise
            number = numbers[min(int(row), len(numbers) - 1)]
            raise InputError(f"{path}: row {number}: {problem}. Give one object a line") from cause
        if len(table) != len(numbers):
            raise InputError(f"{path}: is not JSON Lines. Give one object a line")
        # Arrow takes text that looks like a date for one, which would change it.
        if dates := [
            (each.name, pa.string()) for each in table.schema if pa.types.is_temporal(each.type)
        ]:
            as_text = json.ParseOptions(explicit_schema=pa.schema(dates))
            table = json.read_json(pa.BufferReader(data), whole, as_text).select(table.column_names)
        names = list(dict.fromkeys([*names, *table.column_names]))
        columns = [table[n] if n in table.column_names else pa.nulls(len(table)) for n in names]
        yield Rows(pa.table(columns, names=names), numbers, str(path)), file.tell() / size
    if not names:
        raise InputError(f"{path}: is empty")
