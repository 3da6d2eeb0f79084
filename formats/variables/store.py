"""DRAGNN's ArrayVariableStore: a text spec, and a data file that is only the variables.

Each variable is a number of equal views, and every view is padded with zeros to 32 bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
from google.protobuf import text_format

from ...base.atomic import PendingFile, writing
from ...base.errors import FormatError
from ...base.text import read_text
from ...protos.dragnn_pb2 import ArrayVariableStoreSpec, VariableSpec
from ..bundles import is_bundle, read_manifest, version_folder
from ..dtypes import (
    STRING,
    Array,
    Shape,
    TensorType,
    as_tensor,
    flat_chunks,
    raw_bytes,
    type_named,
    type_of,
)
from ..files import PathLike, located, map_file, user_path
from ..messages import parse_text
from ..strings import encode_strings
from .mapped import MappedVariables, view_variable

SPEC_FILE = "ArrayVariableStoreSpec"
DATA_FILE = "ArrayVariableStoreData"
MAX_SPEC_BYTES = 256 * 2**20

_ALIGNMENT = 32
_HEADER: dict[str, Any] = {"version": 0, "alignment_bytes": _ALIGNMENT, "is_little_endian": True}
_PADDING_PREFIX = "__padding__/"
_MAX_DIMENSION = 2**32 - 1
# The format records no types. These are what Google's converter stores, by their width.
_TYPE_BY_WIDTH = ((4, "float32"), (2, "bfloat16"), (8, "float64"), (1, "uint8"))


class Format(IntEnum):
    FLAT = VariableSpec.FORMAT_FLAT
    ROW_MAJOR_MATRIX = VariableSpec.FORMAT_ROW_MAJOR_MATRIX
    COLUMN_BLOCKED_ROW_MAJOR_MATRIX = VariableSpec.FORMAT_COLUMN_BLOCKED_ROW_MAJOR_MATRIX


FLAT, ROW_MAJOR_MATRIX, COLUMN_BLOCKED_ROW_MAJOR_MATRIX = Format
_RANKS = {FLAT: 1, ROW_MAJOR_MATRIX: 2, COLUMN_BLOCKED_ROW_MAJOR_MATRIX: 3}


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


class ArrayVariableStoreWriter:
    """Streams variables into a folder. The files appear when the `with` block ends well.

    With `align`, a multiple of 32, named padding variables make each variable start on such a
    boundary. With None, the files are exactly what Google's converter writes. The data is not
    synced: whoever publishes the folder does that.
    """

    def __init__(self, folder: Path, align: int | None = 64) -> None:
        self._folder = folder
        self._align = align or _ALIGNMENT
        self._data = PendingFile(folder / DATA_FILE)
        self._keys: set[tuple[str, Format]] = set()
        self.spec = ArrayVariableStoreSpec(**_HEADER)
        self.table: dict[str, dict[str, Any]] = {}
        """Each variable's type and place, for `MappedVariables`. A name has its first format."""

    def add(
        self,
        name: str,
        chunks: Iterable[Array],
        dtype: Any,
        shape: Sequence[int],
        format: int = FLAT,
    ) -> None:
        """Writes a variable from consecutive chunks of any shapes.

        The shape of a blocked matrix is (blocks, rows, block width).
        """
        layout, shape = Format(format), tuple(map(int, shape))
        file = self._data.file
        with located(f"{self._data.path}: variable {name!r}"):
            if (name, layout) in self._keys:
                raise FormatError("was already added")
            kind = type_named(dtype) if isinstance(dtype, str) else type_of(np.dtype(dtype))
            variable = _describe(name, kind, shape, layout)
            self._pad()
            offset = file.tell()
            values = _checked(chunks, kind, math.prod(shape))
            if kind is STRING:
                variable.view_size = file.write(encode_strings([s for c in values for s in c]))
                variable.dimension[:] = _flat_dimension(variable.view_size)
            elif layout is FLAT or variable.view_size % _ALIGNMENT == 0:
                file.writelines(map(raw_bytes, values))
            else:
                file.writelines(_padded_rows(values, variable.view_size))
        entry = {"dtype": kind.name, "shape": list(shape), "offset": offset}
        entry["size"] = file.tell() - offset
        if layout is not FLAT and variable.view_size % _ALIGNMENT:
            entry["stride"] = _padded(variable.view_size)
        file.write(bytes(-file.tell() % _ALIGNMENT))
        self._keys.add((name, layout))
        self.spec.variable.append(variable)
        self.table.setdefault(name, entry)

    def written(self) -> MappedVariables:
        """The variables added so far. The writer stays open."""
        self._data.file.flush()
        return MappedVariables(self._data.temporary, dict(self.table))

    def _pad(self) -> None:
        if size := -self._data.file.tell() % self._align:
            name = f"{_PADDING_PREFIX}{len(self.spec.variable)}"
            self.spec.variable.append(_describe(name, type_named("float32"), (size // 4,), FLAT))
            self._data.file.write(bytes(size))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                with writing(self._folder / SPEC_FILE) as file:
                    file.write(text_format.MessageToString(self.spec, as_utf8=False).encode())
                    self._data.file.close()
                    self._data.temporary.replace(self._data.path)
        finally:
            self._data.discard()


def _flat_dimension(count: int) -> list[int]:
    # The field has 32 bits. A reader needs only the view's size, so a larger count is left out.
    return [count] if count <= _MAX_DIMENSION else []


def _describe(name: str, kind: TensorType, shape: Shape, layout: Format) -> VariableSpec:
    width = kind.dtype.itemsize
    if layout is FLAT:
        views, columns, dimension = 1, math.prod(shape), _flat_dimension(math.prod(shape))
    elif layout is ROW_MAJOR_MATRIX and len(shape) >= 2 and kind.is_numeric:
        views, columns = math.prod(shape[:-1]), shape[-1]
        dimension = [views, columns]
    elif len(shape) == 3 and kind.is_numeric and shape[2] * width % _ALIGNMENT == 0:
        blocks, rows, columns = shape
        views, dimension = blocks * rows, [rows, blocks * columns, columns]
    else:
        raise FormatError(f"{kind.name} {list(shape)} cannot be stored as {layout.name}")
    if max(dimension, default=0) > _MAX_DIMENSION:
        raise FormatError(f"the shape {list(shape)} is too large for {layout.name}")
    return VariableSpec(
        name=name,
        format=f"FORMAT_{layout.name}",
        num_views=views,
        view_size=columns * width,
        dimension=dimension,
    )


def _checked(chunks: Iterable[Array], kind: TensorType, count: int) -> Iterator[Array]:
    """The chunks, flat and contiguous, provided that they have the declared type and count."""
    seen = 0
    for chunk in chunks:
        values, _ = as_tensor(chunk, kind.name)
        seen += values.size
        yield from flat_chunks(values)
    if seen != count:
        raise FormatError(f"was given {seen:,} values, but its shape has {count:,}")


def _padded_rows(chunks: Iterable[Array], row_bytes: int) -> Iterator[memoryview]:
    waiting = np.empty(0, np.uint8)
    for chunk in chunks:
        data = np.concatenate([waiting, chunk.view(np.uint8)])
        rows = len(data) // row_bytes
        padded = np.zeros((rows, _padded(row_bytes)), np.uint8)
        padded[:, :row_bytes] = data[: rows * row_bytes].reshape(rows, row_bytes)
        waiting = data[rows * row_bytes :]
        yield raw_bytes(padded.reshape(-1))


class ArrayVariableStore(Mapping[str, Array]):
    """The variables of a bundle, or of Google's converter, as read-only views of the data file.

    `bundle` is a version folder, an output folder (meaning its current version), or any folder with
    the two files of a store. A bundle's manifest gives types and shapes. Without one, elements of
    2, 4 and 8 bytes are read as bfloat16, float32 and float64.
    """

    def __init__(self, bundle: PathLike) -> None:
        folder, table = user_path(bundle), {}
        if is_bundle(folder):
            folder = version_folder(folder)
            table = read_manifest(folder)["variables"]
        self._path = folder / DATA_FILE
        self._data = map_file(self._path)
        spec_file = folder / SPEC_FILE
        text = read_text(spec_file, MAX_SPEC_BYTES)
        self.spec = parse_text(ArrayVariableStoreSpec, text, spec_file)
        with located(spec_file):
            self._entries = _read_entries(self.spec, len(self._data))
        self._formats: dict[str, Format] = {}
        for name, layout in self._entries:
            self._formats.setdefault(name, layout)
        for name, entry in table.items():
            if name in self._formats:
                self._entries[name, self._formats[name]] = entry

    def lookup(self, name: str, format: int | None = None) -> Array:
        """A variable; `format` chooses among those that share a name.

        A blocked matrix has the shape (blocks, rows, block width).
        """
        entry = self._entries[name, self._formats[name] if format is None else Format(format)]
        with located(f"{self._path}: variable {name!r}"):
            if entry is None:
                raise FormatError("its dimensions do not fit its views")
            return view_variable(self._data, entry)

    def __getitem__(self, name: str) -> Array:
        return self.lookup(name)

    def __contains__(self, name: object) -> bool:
        return name in self._formats

    def __iter__(self) -> Iterator[str]:
        return iter(self._formats)

    def __len__(self) -> int:
        return len(self._formats)


def _read_entries(
    spec: ArrayVariableStoreSpec, data_bytes: int
) -> dict[tuple[str, Format], dict[str, Any] | None]:
    for field, expected in _HEADER.items():
        if not spec.HasField(field) or getattr(spec, field) != expected:
            raise FormatError(f"{field} must be {str(expected).lower()}")
    entries = {}
    offset = 0
    for variable in spec.variable:
        with located(f"variable {variable.name!r}"):
            layout = _checked_format(variable)
            if (variable.name, layout) in entries:
                raise FormatError("is listed twice")
        if not variable.name.startswith(_PADDING_PREFIX):
            entries[variable.name, layout] = _infer_entry(variable, layout, offset)
        offset += variable.num_views * _padded(variable.view_size)
    if offset != data_bytes:
        raise FormatError(f"describes {offset:,} bytes, but {DATA_FILE} has {data_bytes:,}")
    return entries


def _checked_format(variable: VariableSpec) -> Format:
    if variable.format == VariableSpec.FORMAT_UNKNOWN:
        raise FormatError("has no format")
    layout = Format(variable.format)
    if layout is FLAT and variable.num_views != 1:
        raise FormatError(f"is flat, but has {variable.num_views} views")
    if layout is COLUMN_BLOCKED_ROW_MAJOR_MATRIX and variable.view_size % _ALIGNMENT:
        raise FormatError(f"is blocked, but its views are not a multiple of {_ALIGNMENT} bytes")
    return layout


def _infer_entry(variable: VariableSpec, layout: Format, offset: int) -> dict[str, Any] | None:
    """A table entry from the spec alone, or None if the dimensions do not fit the views."""
    shape = list(variable.dimension)
    if len(shape) != _RANKS[layout]:
        return None
    if layout is COLUMN_BLOCKED_ROW_MAJOR_MATRIX:
        rows, columns, block = shape
        if not block or columns % block:
            return None
        shape = [columns // block, rows, block]
    types = [name for width, name in _TYPE_BY_WIDTH if width * shape[-1] == variable.view_size]
    if not types or math.prod(shape[:-1]) != variable.num_views:
        return None
    entry = {"dtype": types[0], "shape": shape, "offset": offset}
    if layout is FLAT:
        return entry | {"size": variable.view_size}
    stride = _padded(variable.view_size)
    return entry | {"size": variable.num_views * stride, "stride": stride}
