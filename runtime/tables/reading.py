"""Reads a table's files a batch of rows at a time, so that their size does not matter."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...base.errors import ConfigError, InputError
from ...base.text import encoding_of
from ...formats.table_files import codec_of, format_of
from ..places import Part, parts_of, readable
from .cells import Faults
from .csv_files import MAX_ROW, read_csv
from .rows import Knows, Rows, column_of

_BATCH_BYTES = 1 << 22

_Batches = Iterator[tuple[Rows, float]]  # each with the share of the file that ends with it


@dataclass(frozen=True)
class Reader:
    knows: Knows
    encoding: str | None = None
    separator: str | None = None
    reads_all: bool = False  # Otherwise the columns of Parquet that are not needed come as nulls.

    def table(self, path: Path) -> Iterator[Rows]:
        """The rows of a file or folder, in at least one batch."""
        return (rows for part in parts_of(path) for rows, _ in self.part(part))

    def part(self, part: Part) -> _Batches:
        place, kind = str(part.file), format_of(part.file.name)
        if kind is None:
            raise ConfigError(f"{place}: is no folder, and no .csv, .parquet or .jsonl file")
        if (self.separator and kind != "csv") or (self.encoding and kind == "parquet"):
            raise ConfigError(f"{place}: --separator is only for CSV, and --encoding for text")
        batches = self._parquet if kind == "parquet" else self._text
        with readable(part.file) as path:
            try:
                for rows, share in batches(path, place):
                    yield _with_keys(rows, part), share
            except UnicodeError as cause:
                advice = "Save it as UTF-8, or give 'cellmill run' --encoding, such as cp1252"
                problem = f"is not {self.encoding or 'UTF-8'} text"
                raise InputError(f"{place}: {problem}. {advice}") from cause
            except (pa.ArrowException, OSError) as cause:
                problem = getattr(cause, "strerror", None) or str(cause)
                raise InputError(f"{place}: cannot be read: {problem}") from cause

    def _text(self, path: Path, place: str) -> _Batches:
        with path.open("rb") as file:
            codec = codec_of(path.name)
            data = io.BufferedReader(pa.CompressedInputStream(file, codec)) if codec else file
            start = data.peek(4)
            encoding = encoding_of(start)
            if self.encoding and encoding == "utf-8-sig" and start[:3] != "".encode(encoding):
                encoding = self.encoding  # a byte-order mark would know better
            text, size = io.TextIOWrapper(data, encoding, newline=""), path.stat().st_size

            def line() -> str:
                if len(found := text.readline(MAX_ROW)) == MAX_ROW:
                    raise InputError(f"{place}: has a row of more than {MAX_ROW:,} characters")
                return found

            def chunk() -> str:
                return text.read(_BATCH_BYTES) + line()

            if format_of(path.name) == "csv":
                batches = read_csv(iter(line, ""), chunk, place, self.separator, self.knows)
            else:
                batches = _json_lines(chunk, place)
            for rows in batches:
                yield rows, file.tell() / size if path.is_file() else 0

    def _parquet(self, path: Path, place: str) -> _Batches:
        from pyarrow import parquet

        options = {"buffer_size": _BATCH_BYTES, "page_checksum_verification": True}
        with parquet.ParquetFile(path, pre_buffer=False, **options) as source:
            schema, first = source.schema_arrow, 1
            needed = [name for name in schema.names if self.reads_all or self.knows(name)]

            def rows_of(batch: Any) -> Rows:
                def column(at: int) -> Any:
                    name, kind = schema.names[at], schema.types[at]
                    place = batch.schema.get_all_field_indices(name)
                    return batch.column(place[0]) if place else pa.nulls(len(batch), kind)

                return Rows(schema.names, column, range(first, first + len(batch)), place)

            for index in range(source.num_row_groups):
                group = source.metadata.row_group(index)
                count = 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
                for batch in source.iter_batches(min(count, 1 << 16), [index], needed, False):
                    yield rows_of(batch), (first + len(batch) - 1) / source.metadata.num_rows
                    first += len(batch)
            if first == 1:
                yield rows_of(schema.empty_table()), 1


def _with_keys(rows: Rows, part: Part) -> Rows:
    keys = {key: value for key, value in part.keys.items() if key not in rows.names}

    def column(at: int) -> Any:
        if at >= len(keys):
            return rows.read(at - len(keys))
        return pa.repeat(pa.scalar([*keys.values()][at], pa.string()), len(rows))

    return replace(rows, names=[*keys, *rows.names], read=column) if keys else rows


def _json_lines(chunk: Callable[[], str], place: str) -> Iterator[Rows]:
    """Python parses the lines. Arrow needs one type for each field, and rounds large integers."""
    names: list[str] = []
    number = 0
    for text in iter(chunk, ""):
        records, numbers, faults = list[Any](), list[int](), Faults()
        for line in io.StringIO(text, newline=""):
            number += 1
            if line.isspace():
                continue
            try:
                if not isinstance(record := json.loads(line), dict):
                    raise ValueError("is no object")
            except (ValueError, RecursionError) as cause:
                faults[len(records)] = f"{getattr(cause, 'msg', cause)}. Give one object a line"
                record = {}
            records.append(record)
            numbers.append(number)
        names = list(dict.fromkeys(chain(names, chain.from_iterable(records))))

        def column(at: int, records: list[Any] = records, names: list[str] = names) -> Any:
            return column_of([record.get(names[at]) for record in records])

        rows = Rows(names, column, numbers, place, faults=faults)
        if faults and not names:
            raise rows.error(faults)
        if records:
            yield rows
    if not names:
        raise InputError(f"{place}: is empty")
