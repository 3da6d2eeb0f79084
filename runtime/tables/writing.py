"""Writes scores as a table or as an .npz file, a batch at a time."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base.atomic import writing
from ...base.errors import InputError
from ...formats.table_files import codec_of, format_of, suffix_of
from ...graph.dtypes import Array
from ..npz import write_npz
from .cells import is_kind, is_text


class Batch(NamedTuple):
    kept: Mapping[str, Any]  # Arrow arrays
    outputs: Mapping[str, Array]
    scored: Array | None = None  # which rows have outputs, if not all


Write = Callable[[Batch], None]


@contextlib.contextmanager
def writer(path: Path) -> Iterator[Write]:
    """Takes one batch or more. The file appears whole or not at all."""
    kind, codec, started, last = format_of(path.name), codec_of(path.name), False, Batch({}, {})
    with contextlib.ExitStack() as stack:
        if kind is None:
            put = stack.enter_context(_npz(path))
        else:
            file = stack.enter_context(writing(path))
            file = stack.enter_context(pa.CompressedOutputStream(file, codec)) if codec else file
            put = {"csv": _csv, "parquet": _parquet, "jsonl": _json_lines}[kind](file, path, stack)

        def write(batch: Batch) -> None:
            nonlocal started, last
            last = batch
            arrays = [*batch.kept.values(), *batch.outputs.values()]
            # An empty batch knows neither its types nor its free sizes.
            if any(map(len, arrays)) or batch.scored is not None:
                started = True
                put(batch)

        yield write
        if not started:
            put(last)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> int:
    """Writes arrays as the columns of a table, and gives the number of rows."""
    if len({x.shape[:1] for x in arrays.values()}) > 1 or not all(x.ndim for x in arrays.values()):
        shapes = ", ".join(f"{key} {list(x.shape)}" for key, x in arrays.items())
        raise InputError(f"these have no first axis in common, so they make no table: {shapes}")
    columns = {key: x.astype(object) if x.dtype.kind in "SU" else x for key, x in arrays.items()}
    with writer(path) as write:
        write(Batch({}, columns))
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


def _table(batch: Batch, outputs: list[tuple[str, Any]]) -> Any:
    if batch.scored is not None:
        places = pa.array(np.cumsum(batch.scored) - 1, mask=~batch.scored)
        outputs = [(name, cells.take(places)) for name, cells in outputs]
    names, columns = zip(*batch.kept.items(), *outputs, strict=True)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the column {twice!r} would be written twice. Do not keep it")
    return pa.table(list(columns), names=names)


def _nested_table(batch: Batch, as_text: bool) -> Any:
    columns = []
    for name, array in batch.outputs.items():
        cells = _values(name, array.reshape(-1))
        if as_text and pa.types.is_float32(cells.type):  # 0.1, and not 0.10000000149011612
            cells = cells.cast(pa.string()).cast(pa.float64())
        for axis in range(array.ndim - 1 if array.shape[1:] != (1,) else 0, 0, -1):
            ends = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
            cells = pa.ListArray.from_arrays(ends.astype(np.int32), cells)
        columns.append((name, cells))
    return _table(batch, columns)


def _inert(cells: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not is_text(cells):
        return cells
    cells = cells.cast(pa.string())
    is_number = pc.match_substring_regex(cells, r"^\s*[-+]([\d.,]+([eE][-+]?\d+)?)?\s*$")
    runs = pc.and_not(pc.match_substring_regex(cells, r"^(\s*[-+=@]|[\t\r])"), is_number)
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)


def _csv(file: IO[bytes], path: Path, _: object) -> Write:
    from pyarrow import csv

    header: list[str] = []
    separator = "\t" if suffix_of(path.name) == ".tsv" else ","

    def write(batch: Batch) -> None:
        if nested := [name for name, cells in batch.kept.items() if is_kind(cells, "nested")]:
            raise InputError(f"the column {nested[0]!r} holds lists, so it cannot be kept in CSV")
        columns: list[Any] = []
        for name, array in batch.outputs.items():
            flat = array.reshape(len(array), math.prod(array.shape[1:])).T
            labels = [name] if len(flat) == 1 else [f"{name}_{at}" for at in range(len(flat))]
            columns += zip(labels, (_values(name, cells) for cells in flat), strict=True)
        table = _table(batch, columns)
        names = _inert(pa.array(table.column_names)).to_pylist()
        if header and names != header:
            raise InputError("an output's size varies between rows. Write Parquet or JSON Lines")
        columns = [_inert(cells) for cells in table.columns]
        if len(columns) == 1 and columns[0].null_count:  # an empty line would be no row
            columns = [columns[0].cast(pa.string()).fill_null("")]
        csv.write_csv(
            pa.table(columns, names=names),
            file,
            csv.WriteOptions(include_header=not header, delimiter=separator),
        )
        header[:] = names

    return write


def _parquet(file: IO[bytes], _: object, stack: contextlib.ExitStack) -> Write:
    from pyarrow import parquet

    sink: Any = None

    def write(batch: Batch) -> None:
        nonlocal sink
        table = _nested_table(batch, as_text=False)
        if sink is None:  # the first batch fixes the types
            fields = [x.with_type(pa.string()) if x.type == pa.null() else x for x in table.schema]
            sink = stack.enter_context(
                parquet.ParquetWriter(file, pa.schema(fields), use_dictionary=False)
            )
        try:
            if any(
                is_text(x) and not is_text(y)
                for x, y in zip(table.columns, sink.schema, strict=True)
            ):
                raise ValueError("text follows numbers")
            sink.write(table.cast(sink.schema))
        except (ValueError, pa.ArrowNotImplementedError) as cause:
            problem = f"a kept column changes its type in a later row ({cause})"
            raise InputError(f"{problem}. Write CSV or JSON Lines") from cause

    return write


def _json_lines(file: IO[bytes], *_: object) -> Write:
    def other(value: Any) -> Any:
        if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
            return int(value)
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

    strict = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=other).encode

    def encode(row: Any) -> str:
        try:
            return strict(row)
        except ValueError:  # JSON has no NaN and no infinity, so they become null
            return strict(json.loads(json.dumps(row, default=other), parse_constant=lambda _: None))

    def write(batch: Batch) -> None:
        rows = _nested_table(batch, as_text=True).to_pylist()
        file.write("".join([f"{encode(row)}\n" for row in rows]).encode())

    return write


def _as_array(name: str, cells: Any) -> Array:
    if cells.null_count or is_kind(cells, "nested", "decimal"):
        raise InputError(f"the column {name!r} has gaps, lists or decimals, which .npz cannot keep")
    array: Array = cells.to_numpy(False)
    return cells.cast(pa.large_binary()).to_numpy(False) if array.dtype == object else array


@contextlib.contextmanager
def _npz(path: Path) -> Iterator[Write]:
    """A member of an .npz file is written in one go, so numeric outputs wait in scratch files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    parts: dict[str, list[Array]] = {}
    files: dict[str, IO[bytes]] = {}

    def write(batch: Batch) -> None:
        if twice := batch.kept.keys() & batch.outputs.keys():
            raise InputError(f"the kept column {min(twice)!r} has the name of an output")
        kept = {name: _as_array(name, cells) for name, cells in batch.kept.items()}
        for name, array in {**kept, **batch.outputs}.items():
            first = parts.setdefault(name, [array[:0]])[0]
            if first.shape[1:] != array.shape[1:] or first.dtype != array.dtype:
                raise InputError(f"the size or type of {name!r} varies between rows")
            if name in kept or array.dtype == object or not array.size:
                parts[name].append(array)
                continue
            if name not in files:
                files[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
            files[name].write(array.tobytes())
            files[name].flush()

    with contextlib.ExitStack() as stack:
        yield write
        arrays = {name: np.concatenate(pieces) for name, pieces in parts.items()}
        for name, file in files.items():
            empty = arrays[name]
            arrays[name] = np.memmap(file, empty.dtype, "r").reshape(-1, *empty.shape[1:])
        write_npz(path, arrays)
