"""Makes a signature's inputs from a batch of rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base.errors import InputError
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from .cells import Faults, any_in_row, is_kind, is_list, is_text
from .matching import LABELS, Match, Matcher, row_size
from .program import Vocabulary, traits_of
from .reading import Reader
from .rows import Rows

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|summe|gesamt)\W*")


@dataclass
class Tally:
    """The rows that a job has met, and by column, the cells that its owner should know about."""

    rows: int = 0
    rejected: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)  # categories
    misspelt: Counter[str] = field(default_factory=Counter)  # of those
    unbroken: Counter[str] = field(default_factory=Counter)  # texts with a no-break space

    def __add__(self, other: Tally) -> Tally:
        return Tally(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def lines(self) -> Iterator[str]:
        for counts, what in (
            (self.gaps, "no value"),
            (self.unknown, "an unknown category"),
            (self.unbroken, "a no-break space, which the model may not take for a space,"),
        ):
            for column, count in (+counts).items():
                line = f"{column!r} has {what} in {count:,} rows ({count / self.rows:.1%})"
                if counts is self.unknown and (near := self.misspelt[column]):
                    line += f"; {near:,} are a known one in another letter case or spelling"
                yield line


class Feed:
    """Each input with the rows along its first axis, even if the model takes a scalar."""

    def __init__(self, bundle: Bundle, match: Match, rows: Rows) -> None:
        self._plan, self._rows = bundle.functions[match.signature], rows
        self._traits = traits_of(bundle, match.signature)
        self.faults: Faults = dict(rows.faults)
        self.gaps: dict[str, Array] = {}  # by column: the rows that have one
        self.tally = Tally(len(rows))
        dtype = {name: value.dtype for name, value in self._plan.inputs.items()}
        numeric = [c for n, each in match.columns.items() if dtype[n] != "string" for c in each]
        for name, features in match.features.items():
            kinds = self._traits.features[name]
            numeric += [c for key, cs in features.items() if kinds[key] != "string" for c in cs]
        for column in numeric:
            rows.notation.observe(rows.cells(column))
        self.inputs = {name: self._array(name, each) for name, each in match.columns.items()}
        self.inputs |= {name: self._records(name, each) for name, each in match.features.items()}
        if rows.notation.separator and len(rows) > 2 and self._ends_in_totals():
            self.faults[len(rows) - 1] = "holds the totals of the rows above. Remove it"

    def _ends_in_totals(self) -> bool:
        """Whether the last row is called a total, and some number in it is as large as one."""
        if not _TOTAL.fullmatch(self._rows.read(0)[-1].as_py() or ""):
            return False
        arrays = (x.astype(float) for x in self.inputs.values() if x.dtype.kind in "iuf")
        return any((abs(x[-1]) > 0.99 * abs(np.nansum(x[:-1], 0))).any() for x in arrays)

    def _array(self, name: str, columns: list[str]) -> Array:
        rows, value, default = self._rows, self._plan.inputs[name], self._plan.defaults.get(name)
        shape = [size if isinstance(size, int) else -1 for size in value.shape[1:]]
        parts, holes = [], []
        for column in columns:
            values, gaps, faults = rows.array(column, value.dtype, [*shape, row_size(value)])
            self.gaps[column] = any_in_row(gaps)
            self.tally.gaps[column] = int(self.gaps[column].sum())
            if is_text(cells := rows.cells(column)) and value.dtype == "string":
                found = pc.match_substring(cells.cast(pa.large_binary()), "\xa0")
                self.tally.unbroken[column] = found.true_count
            if default is not None and default.size == 1:
                values[gaps] = default.flat[0]
            elif values.dtype.kind in "iub":
                why = f"column {column!r}: is empty, and the input takes only whole numbers"
                faults = dict.fromkeys(np.flatnonzero(self.gaps[column]).tolist(), why) | faults
            self.faults = faults | self.faults
            parts.append(values)
            holes.append(gaps)
        if not len(rows):
            return np.empty((0, *map(abs, shape)), parts[0].dtype)
        try:
            array = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
            array = array if array.ndim == 1 + len(shape) else array.reshape(len(rows), *shape)
        except ValueError as cause:
            problem = f"{len(parts)} columns with cells of shape {list(parts[0].shape[1:])}"
            raise InputError(f"{rows.place}: {problem} do not fit {name!r}: {value}") from cause
        flat = array.reshape(len(rows), -1)
        for (owner, at), vocabulary in self._traits.vocabularies.items():
            if owner == name and at < flat.shape[1]:
                index, inner = divmod(at, flat.shape[1] // len(columns))
                label = columns[index] + (f"[{inner}]" if holes[index][0].size > 1 else "")
                gaps = holes[index].reshape(len(rows), -1)[:, inner]
                self._count_unknown(columns[index], label, flat[:, at], gaps, vocabulary)
        return array

    def _count_unknown(
        self, column: str, label: str, cells: Array, gaps: Array, known: Vocabulary
    ) -> None:
        """In CSV, it first mends the cells that differ from a category only invisibly."""
        places = np.flatnonzero(known.lacks(cells) & ~gaps)
        is_number = is_kind(self._rows.cells(column), "integer")
        if cells.dtype == object and is_number and known.has_leading_zeros:
            raise InputError(
                f"{self._rows.place}: column {column!r} holds integers, and some of the model's "
                "categories begin with 0. Read it as text"
            )
        if cells.dtype == object and self._rows.notation.separator:
            meant = {word: known.respelt(word) for word in set(cells[places])}
            cells[places] = np.array([meant[word] for word in cells[places]], object)
            places = places[known.lacks(cells[places])]
        counts = Counter(cells[places].tolist())
        self.tally.unknown[label] = len(places)
        self.tally.misspelt[label] = sum(n for word, n in counts.items() if known.resembles(word))

    def _records(self, name: str, features: dict[str, list[str]]) -> Array:
        """A tf.Example for each row. A gap leaves its feature out."""
        from ...graph.host.examples import LIST_KINDS
        from ...protos.example_pb2 import Example

        records = [Example() for _ in range(len(self._rows))]
        for key, column in ((key, column) for key, each in features.items() for column in each):
            cells, dtype = self._rows.cells(column), self._traits.features[name][key]
            owners = np.arange(len(cells))
            if is_list(cells):
                owners = owners.repeat(pc.list_value_length(cells).fill_null(0).to_numpy())
            values, gaps, faults = self._rows.array(column, dtype, flat=True)
            self.faults = {int(owners[at]): why for at, why in faults.items()} | self.faults
            given = ~gaps | (is_list(cells) and dtype == "string")
            for owner, value in zip(owners[given].tolist(), values[given].tolist(), strict=True):
                getattr(records[owner].features.feature[key], LIST_KINDS[dtype]).value.append(value)
        array = np.array([record.SerializeToString() for record in records], object)
        return array.reshape(-1, *[1] * len(self._plan.inputs[name].shape[1:]))


def table_inputs(
    bundle: Bundle, signature: str | None, path: Path, count: int, label: str | None = None
) -> tuple[str, dict[str, Array]]:
    """The signature that a table feeds, and the readable ones of its first `count` rows."""
    matcher, feeds = Matcher(bundle, signature, others=[label] if label else LABELS), []
    for rows in filter(len, Reader(matcher.knows).table(path)):
        feed = Feed(bundle, match := matcher.match(rows), rows.slice(0, count))
        feeds.append({name: np.delete(x, [*feed.faults], 0) for name, x in feed.inputs.items()})
        if (count := count - len(rows)) <= 0:
            break
    try:
        inputs = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
    except (LookupError, ValueError) as cause:
        raise InputError(f"{path}: has no rows, or rows of different sizes") from cause
    return match.signature, inputs
