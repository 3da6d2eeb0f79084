"""Some rows of a table, and their cells as arrays of the types that a model takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base.errors import InputError
from ...graph import dtypes
from ...graph.dtypes import Array
from ..signature import as_array

_NUMBER = r"(?i)^\s*[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?|true|false)\s*$"
_FAULTS = (ValueError, TypeError, pa.ArrowNotImplementedError)


def _is_text(kind: Any) -> bool:
    tests = ("is_string", "is_large_string", "is_string_view", "is_binary", "is_large_binary")
    return any(getattr(pa.types, test)(kind) for test in tests)


def _is_list(kind: Any) -> bool:
    return any(
        test(kind)
        for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    )


def _matches(cells: Any, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


@dataclass(frozen=True)
class Rows:
    """A batch of a table's rows. A CSV file's cells are all text until a model asks for them."""

    table: Any  # a pyarrow.Table
    numbers: Array  # of each row, as its owner counts them
    place: str  # the file, for messages
    delimiter: str = ""  # if the file is CSV
    # The decimal marks met so far in a file with semicolons. All its batches share this set.
    marks: set[str] = field(default_factory=set)

    @classmethod
    def of_frame(cls, frame: Any) -> Rows:
        """The rows of a pandas or Polars DataFrame, or of an Arrow table."""
        try:
            is_pandas = hasattr(frame, "iloc")
            table = (
                pa.Table.from_pandas(frame, preserve_index=False) if is_pandas else pa.table(frame)
            )
        except _FAULTS as cause:
            raise InputError(f"the DataFrame cannot be read: {cause}") from cause
        if is_pandas:  # Arrow reads pandas' NaN as a missing value
            for index, column in enumerate(table.schema):
                if pa.types.is_floating(column.type):
                    table = table.set_column(index, column, table[index].fill_null(np.nan))
        return cls(table, np.arange(table.num_rows), "the DataFrame")

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, part: slice) -> Rows:
        return replace(self, table=self.table[part], numbers=self.numbers[part])

    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    def find(self, wanted: str) -> str | None:
        """The column of this name, or else the one that differs only in letter case or spaces."""
        found = [name for name in self.names if name == wanted] or [
            name for name in self.names if name.strip().casefold() == wanted.strip().casefold()
        ]
        if len(found) > 1:
            raise InputError(f"{self.place}: has {len(found)} columns named {wanted!r}; rename one")
        return found[0] if found else None

    def require(self, wanted: str, purpose: str) -> str:
        if (name := self.find(wanted)) is None:
            raise InputError(f"{self.place}: has no column {wanted!r} {purpose}. {self.listing()}")
        return name

    def label_column(self, label: str | None) -> str:
        """The column that a metric's `label` names: by default, `label` or `labels`."""
        default = None if label else self.find("label") or self.find("labels")
        purpose = "for the labels; name it in the metric's label"
        return default or self.require(label or "label", purpose)

    def listing(self) -> str:
        shown = ", ".join(map(repr, self.names[:30]))
        return f"Its columns are {shown}" + (" and more" if len(self.names) > 30 else "")

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds numbers. In CSV most cells decide, so a bad one is reported."""
        cells = self.table[self.names.index(name)]
        if self.delimiter:
            return 2 * _matches(cells, _NUMBER) >= max(1, _matches(cells, r"\S"))
        kind = cells.type
        while _is_list(kind):
            kind = kind.value_type
        tests = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
        )
        return any(test(kind) for test in tests)

    def holds_lists(self, name: str) -> bool:
        return _is_list(self.table[self.names.index(name)].type)

    def array(self, name: str, dtype: str) -> Array:
        """A column as an array with one row for each of these. Lists give it more axes."""
        return np.asarray(self._located(name, lambda cells: self._stacked(cells, dtype)))

    def lists(self, name: str, dtype: str) -> list[list[Any] | None]:
        """Each cell's values, or None for an empty cell. The lengths may differ."""

        def convert(cells: Any) -> list[list[Any] | None]:
            present = cells.is_valid()
            if self.delimiter:
                present = pc.match_substring_regex(cells, "." if dtype == "string" else r"\S")
            given = cells.filter(present)
            is_list = _is_list(given.type)
            lengths = iter(given.value_lengths().to_pylist() if is_list else [1] * len(given))
            values = iter(self._stacked(given.flatten() if is_list else given, dtype).tolist())
            return [
                [next(values) for _ in range(next(lengths))] if is_present else None
                for is_present in present.to_pylist()
            ]

        return list(self._located(name, convert))

    def _located(self, name: str, convert: Callable[[Any], Any]) -> Any:
        """Converts a column. On a fault, it finds the first cell that causes one, by halving."""
        cells = self.table[name].combine_chunks()
        try:
            return convert(cells)
        except _FAULTS as cause:
            good, bad, fault = 0, len(cells), cause
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                convert(cells[:middle])
                good = middle
            except _FAULTS as cause:
                bad, fault = middle, cause
        row = f"row {self.numbers[good]}, " if len(cells) else ""
        raise InputError(f"{self.place}: {row}column {name!r}: {fault}")

    def _stacked(self, cells: Any, dtype: str) -> Array:
        shape = [len(cells)]
        while True:
            if cells.null_count:
                raise ValueError("is empty")
            if pa.types.is_dictionary(cells.type):
                cells = cells.dictionary_decode()
            if not _is_list(cells.type):
                return self._values(cells, dtype).reshape(shape)
            lengths = pc.unique(pc.list_value_length(cells)).to_pylist()
            if len(lengths) > 1:
                raise ValueError(f"has {lengths[-1]} values, but earlier rows have {lengths[0]}")
            shape.append(lengths[0] if lengths else 0)
            cells = cells.flatten()

    def _values(self, cells: Any, dtype: str) -> Array:
        if dtype == "string":
            if len(cells) and not _is_text(cells.type) and not pa.types.is_integer(cells.type):
                raise ValueError(f"holds {cells.type} values, but must hold text")
            text = cells.cast(pa.string()) if pa.types.is_integer(cells.type) else cells
            return np.asarray(text.cast(pa.large_binary()).to_numpy(zero_copy_only=False), object)
        if _is_text(cells.type):
            cells = self._parsed(cells.cast(pa.string()), dtype)
        elif pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.float64())
        values = cells.to_numpy(zero_copy_only=False)
        if values.dtype.kind == "f" and dtype not in dtypes.FLOATS and values.size:
            # Tables turn whole numbers into floats, as pandas does in a column with a gap.
            if not (is_whole := (values % 1 == 0) & (abs(values) < 2**53)).all():
                raise ValueError(f"holds {values[~is_whole][0]}, but must hold a whole number")
            values = values.astype(np.int64)
        return as_array(values, dtype)

    def _parsed(self, cells: Any, dtype: str) -> Any:
        """Text as numbers, the way that programs and spreadsheets write them."""
        if self.delimiter == ";":
            # Beside decimal commas, `1.234` may mean a thousand and more.
            marks = self.marks | {mark for mark in ",." if _matches(cells, f"[{mark}]")}
            if len(marks) > 1:
                raise ValueError(
                    f"{cells[-1].as_py()!r} is unclear, as the file has numbers with commas and "
                    "with points. Save it with one decimal mark and no thousands separators"
                )
            self.marks.update(marks)
            cells = pc.replace_substring(cells, ",", ".") if "," in marks else cells
        kinds = (
            [pa.float64()] if dtype in dtypes.FLOATS else [pa.int64(), pa.uint64(), pa.float64()]
        )
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(kinds[0])
        plain = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        for written, meant in (("^true$", "1"), ("^false$", "0"), (r"^\+", ""), ("^\u2212", "-")):
            plain = pc.replace_substring_regex(plain, written, meant)
        for kind in kinds:
            with contextlib.suppress(pa.ArrowInvalid):
                return plain.cast(kind)
        # `_located` shortens the column until the first bad cell is its last.
        last = cells[-1].as_py()
        raise ValueError(f"{last[:40]!r} is not a number" if last.strip() else "is empty")
