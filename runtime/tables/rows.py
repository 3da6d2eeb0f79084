"""A batch of a table's rows, whose columns are found by name and read when they are asked for."""

from __future__ import annotations

import contextlib
import json
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ...base.errors import InputError
from .cells import Converted, Faults, Notation, convert, is_kind, is_list

Knows = Callable[[str], bool]  # whether a name is that of a column which the job needs


def folded(name: str) -> str:
    """A column's name without what people vary: letter case, padding, and a space for `_`."""
    return unicodedata.normalize("NFC", name).strip().casefold().replace(" ", "_")


def as_text(value: Any) -> str | None:
    is_plain = value is None or isinstance(value, str)
    return value if is_plain else json.dumps(value, ensure_ascii=False, default=str).strip('"')


def column_of(values: Any) -> Any:
    """Python's values, or pandas', as an Arrow array. Values of mixed types become text."""
    with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
        return pa.array(values, from_pandas=True)
    given = [value for value in values if value is not None]
    if all(type(value) is int for value in given):
        for kind in (pa.uint64(), pa.decimal128(38)):
            with contextlib.suppress(pa.ArrowException, OverflowError):
                return pa.array(list(values), kind)
    if not any(isinstance(value, list) for value in given):
        gaps = values.isna() if hasattr(values, "isna") else None
        return pa.array(list(map(as_text, values)), pa.string(), mask=gaps)
    lists = [value if isinstance(value, list) else [value] for value in values]
    inner = column_of([each for value in lists for each in value])
    return pa.ListArray.from_arrays([0, *accumulate(map(len, lists))], inner)


@dataclass(frozen=True)
class Rows:
    names: list[str]
    read: Callable[[int], Any]  # a column by its place. In a CSV file, all are text.
    numbers: Any  # of each row, as the table's owner counts them
    place: str  # the file, for messages
    notation: Notation = field(default_factory=Notation)  # all of a file's batches share it
    faults: Faults = field(default_factory=dict)  # of the rows that could not be read

    @classmethod
    def of_frame(cls, frame: Any) -> Rows:
        """The rows of a pandas or Polars DataFrame, or of an Arrow table."""
        place = "the DataFrame"
        if hasattr(frame, "map_partitions"):
            raise InputError("call the model on each partition of a Dask DataFrame: map_partitions")
        if hasattr(frame, "iloc"):
            names = list(map(str, frame.columns))
            return cls(names, lambda at: column_of(frame.iloc[:, at]), frame.index, place)
        table = pa.table(frame)
        return cls(table.column_names, table.column, range(len(table)), place)

    def __len__(self) -> int:
        return len(self.numbers)

    def slice(self, start: int, count: int) -> Rows:
        part = slice(start, start + count)
        faults = {at - start: why for at, why in self.faults.items() if 0 <= at - start < count}
        return replace(
            self, read=lambda at: self._cells(at)[part], numbers=self.numbers[part], faults=faults
        )

    def only(self, name: str) -> Rows:
        """One column, without the memory of the others."""
        cells = self.cells(name)
        return replace(self, names=[name], read=lambda _: cells)

    @cached_property
    def _read(self) -> dict[int, Any]:
        return {}

    def _cells(self, at: int) -> Any:
        if at not in self._read:
            cells = self.read(at)
            cells = cells.combine_chunks() if hasattr(cells, "chunks") else cells
            if is_kind(cells, "dictionary") and cells.type.value_type == pa.string_view():
                cells = cells.dictionary.cast(pa.large_string()).take(cells.indices)
            cells = cells.dictionary_decode() if is_kind(cells, "dictionary") else cells
            # Polars gives views, which few of Arrow's functions take.
            self._read[at] = (
                cells.cast(pa.large_string()) if is_kind(cells, "string_view") else cells
            )
        return self._read[at]

    def cells(self, name: str) -> Any:
        try:
            return self._cells(self.names.index(name))
        except UnicodeError as cause:
            raise InputError(f"{self.place}: column {name!r}: {cause}") from cause

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(name), []).append(name)
        return found

    def find(self, wanted: str) -> str | None:
        """The column of this name, or else the one that differs only in letter case or spaces."""
        found = self._spellings.get(folded(wanted), [])
        found = [name for name in found if name == wanted] or found
        if len(found) > 1:
            raise InputError(f"{self.place}: has {len(found)} columns named {wanted!r}; rename one")
        return found[0] if found else None

    def require(self, wanted: str, purpose: str) -> str:
        if (name := self.find(wanted)) is None:
            raise InputError(f"{self.place}: has no column {wanted!r} {purpose}. {self.listing()}")
        return name

    def listing(self) -> str:
        shown = ", ".join(repr(name[:40]) for name in self.names[:30])
        return f"Its columns are {shown}" + (" and more" if len(self.names) > 30 else "")

    def array(
        self, name: str, dtype: str, sizes: Sequence[Any] = (), *, flat: bool = False
    ) -> Converted:
        """A column in a model's type, with its name in each fault. `flat` joins its lists."""
        cells = self.cells(name)
        cells = cells.flatten() if flat and is_list(cells) else cells
        try:
            values, gaps, faults = convert(cells, dtype, self.notation, sizes)
        except (ValueError, pa.ArrowNotImplementedError) as cause:
            raise InputError(f"{self.place}: column {name!r}: {cause}") from cause
        return Converted(values, gaps, {at: f"column {name!r}: {x}" for at, x in faults.items()})

    def error(self, faults: Faults) -> InputError:
        """The error for the first of these rows."""
        at, why = min(faults.items())
        mark = "," if why.startswith("column ") else ":"
        return InputError(f"{self.place}: row {self.numbers[at]}{mark} {why}")
