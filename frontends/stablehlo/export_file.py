"""Reads what `jax.export.Exported.serialize` writes: a flatbuffer around a StableHLO module.

JAX's own reader would import JAX, check no offsets, and refuse a function whose arguments are of
classes that are not registered in this process. Importing this is cheap.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...base.errors import FormatError, ModelError
from ...formats.recognise import explain_foreign
from .module import HloType

_MAGIC = b"ML\xefR"
_CONVENTIONS = range(6, 11)
_MAX_DEPTH = 64
_MAX_NODES = 1 << 17
# The numbers of the fields of `Exported`, `PyTreeDef` and `AbstractValue`.
_VERSION, _NAME, _IN_TREE, _IN_TYPES, _OUT_TREE, _OUT_TYPES, _PLATFORMS = 0, 1, 2, 3, 4, 5, 9
_MODULE, _CONVENTION, _KEPT, _SHARED_TYPES, _IN_PLACES, _OUT_PLACES = 13, 14, 15, 19, 22, 23
_KIND, _CHILDREN, _KEYS = 0, 1, 2
_SHAPE, _DTYPE = 1, 2
_LEAF, _DICT = 0, 4
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16"),
)

TreePath = tuple[int | str, ...]


class Leaf(NamedTuple):
    """An array among a function's arguments or results."""

    path: TreePath  # an argument's begins with 0 and its place, or with 1 and its keyword
    dtype: str
    shape: tuple[str, ...]  # as the export spells it: `3`, `batch`, `2*t`

    @property
    def type(self) -> HloType:
        fixed = (int(size) if size.isascii() and size.isdigit() else None for size in self.shape)
        return HloType(self.dtype, tuple(fixed))


@dataclass(frozen=True)
class JaxExport:
    name: str
    inputs: list[Leaf]
    outputs: list[Leaf]
    kept: list[int]  # the inputs that the module takes: it leaves out those that it never reads
    platforms: list[str]
    convention: int
    module: tuple[int, int]  # its offset and length in the file


class _Damaged(Exception):
    pass


class _Table:
    def __init__(self, file: BinaryIO, place: int) -> None:
        self._file, self._end = file, os.fstat(file.fileno()).st_size
        self._start = self._followed(place)
        self._fields = self._start - self._number("<i", self._start)

    def _check(self, start: int, count: int) -> None:
        if start < 0:
            raise _Damaged("is damaged: an offset leads out of it")
        if start + count > self._end:
            raise _Damaged(
                f"is truncated: it has {self._end:,} bytes, but needs at least {start + count:,}"
            )

    def read(self, start: int, count: int) -> bytes:
        self._check(start, count)
        self._file.seek(start)
        return self._file.read(count)

    def _number(self, form: str, place: int) -> int:
        return int(struct.unpack(form, self.read(place, struct.calcsize(form)))[0])

    def _followed(self, place: int) -> int:
        return place + self._number("<I", place)

    def place(self, field: int) -> int | None:
        entry = 4 + 2 * field
        has_entry = entry < self._number("<H", self._fields)
        offset = self._number("<H", self._fields + entry) if has_entry else 0
        return self._start + offset if offset else None

    def number(self, field: int, form: str) -> int:
        place = self.place(field)
        return 0 if place is None else self._number(form, place)

    def table(self, field: int) -> _Table:
        if (place := self.place(field)) is None:
            raise _Damaged("is damaged: a part is missing")
        return _Table(self._file, place)

    def span(self, place: int | None, width: int = 1) -> tuple[int, int]:
        """The start and length of the vector that an offset at this place leads to."""
        if place is None:
            return 0, 0
        start = self._followed(place)
        count = self._number("<I", start)
        self._check(start + 4, count * width)
        return start + 4, count

    def _items(self, field: int, width: int) -> range:
        start, count = self.span(self.place(field), width)
        if count > _MAX_NODES:
            raise _Damaged(f"has a list of more than {_MAX_NODES:,} items, which is the limit")
        return range(start, start + count * width, width)

    def text(self, place: int | None) -> str:
        start, count = self.span(place)
        return self.read(start, count + 1)[:-1].decode(errors="replace")

    def numbers(self, field: int, form: str) -> list[int]:
        return [self._number(form, place) for place in self._items(field, struct.calcsize(form))]

    def texts(self, field: int) -> list[str]:
        return list(map(self.text, self._items(field, 4)))

    def tables(self, field: int) -> list[_Table]:
        return [_Table(self._file, place) for place in self._items(field, 4)]


def _paths(root: _Table) -> list[TreePath]:
    pending: list[tuple[_Table, TreePath]] = [(root, ())]
    found, seen = [], 0
    while pending:
        node, path = pending.pop()
        kind, children = node.number(_KIND, "b"), node.tables(_CHILDREN)
        keys: list[int | str] = [*(node.texts(_KEYS) if kind == _DICT else range(len(children)))]
        seen += len(children)
        if len(path) > _MAX_DEPTH or seen > _MAX_NODES or len(keys) != len(children):
            raise _Damaged("is damaged: its arguments or results are no tree")
        found += [path] if kind == _LEAF else []
        pending += [(c, (*path, key)) for c, key in zip(children, keys, strict=True)][::-1]
    return found


def _leaves(root: _Table, tree: int, types: int, places: int) -> list[Leaf]:
    paths, shared = _paths(root.table(tree)), dict(enumerate(root.tables(_SHARED_TYPES)))
    tables = [shared[p] for p in root.numbers(places, "<I") if p in shared] or root.tables(types)
    if len(paths) != len(tables):
        raise _Damaged("is damaged: its arguments or results do not have a type each")
    names = dict(enumerate(_DTYPES))
    return [
        Leaf(path, names.get(table.number(_DTYPE, "b"), "other"), tuple(table.texts(_SHAPE)))
        for path, table in zip(paths, tables, strict=True)
    ]


def _has_header(file: BinaryIO) -> bool:
    """The format has no magic number, but its first table is at the start and has these fields."""
    try:
        if not 4 <= int.from_bytes(file.read(4), "little") <= 256:
            return False
        root = _Table(file, 0)
        fields = (_NAME, _IN_TREE, _OUT_TREE, _PLATFORMS, _MODULE, _CONVENTION)
        return all(map(root.place, fields)) and 0 < root.number(_VERSION, "<H") < 100
    except _Damaged:
        return False


def is_export(path: Path) -> bool:
    """Whether a file begins as an export does, though it may be cut short."""
    try:
        with path.open("rb") as file:
            return _has_header(file)
    except OSError:
        return False


@contextmanager
def _opened(path: Path) -> Iterator[_Table]:
    with path.open("rb") as file:
        if not _has_header(file):
            size = path.stat().st_size
            why = f"it has only {size} bytes" if size < 256 else "it does not begin as one"
            raise FormatError(
                explain_foreign(path) or f"{path}: is no serialized jax.export: {why}"
            )
        try:
            yield _Table(file, 0)
        except _Damaged as error:
            raise FormatError(f"{path}: {error}") from None


def read_export(path: Path) -> JaxExport:
    """All but the module, whose bytes are only checked to be there."""
    with _opened(path) as root:
        export = JaxExport(
            root.text(root.place(_NAME)),  # the last thing in the file
            _leaves(root, _IN_TREE, _IN_TYPES, _IN_PLACES),
            _leaves(root, _OUT_TREE, _OUT_TYPES, _OUT_PLACES),
            root.numbers(_KEPT, "<H"),
            root.texts(_PLATFORMS),
            root.number(_CONVENTION, "<H"),
            root.span(root.place(_MODULE)),
        )
        if root.read(export.module[0], len(_MAGIC)) != _MAGIC:
            raise _Damaged("is damaged: it holds no StableHLO module")
        has_paths = all(len(leaf.path) > 1 for leaf in export.inputs)
        if not has_paths or any(place >= len(export.inputs) for place in export.kept):
            raise _Damaged("is damaged: its arguments do not fit its module")
    return export


def read_artifact(path: Path, export: JaxExport) -> memoryview:
    """The StableHLO module, mapped from the file."""
    from ...formats.files import map_file

    if export.convention not in _CONVENTIONS:
        raise ModelError(
            f"{path}: has version {export.convention} of JAX's calling convention, and only "
            f"{_CONVENTIONS[0]} to {_CONVENTIONS[-1]} are supported"
        )
    start, count = export.module
    return map_file(path)[start : start + count]
