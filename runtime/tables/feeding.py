"""Matches a table's columns with a signature's inputs, and makes the inputs of each batch."""

from __future__ import annotations

import itertools
import logging
import math
import string
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import InputError
from ...base.names import natural_order
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...graph.dtypes import Array
from ...graph.ir import Value
from ..signature import with_signature
from .rows import Rows

# Each note is logged once, though a conversion reads the gate's table several times.
_note = lru_cache(maxsize=64)(logging.getLogger("cellmill").info)


def _example_features(bundle: Bundle, plan: FunctionPlan, name: str) -> dict[str, str]:
    """The type of each feature that is parsed from an input, if that holds tf.Example records."""
    from ...graph.host.examples import parser_settings

    graph = bundle.whole_cell(plan).graph
    reached, readers = {graph.inputs[list(plan.inputs).index(name)]}, []
    for node in graph.walk():
        if not reached.isdisjoint(node.operands):
            readers.append(node)
            reached.update(node.outputs, *(inner.inputs for inner in node.graphs))
    return {
        key: dtype for each in parser_settings(readers) for _, key, dtype, _ in each["features"]
    }


def _named(rows: Rows, name: str) -> list[str]:
    """The column `name`, or else `name_0`, `name_1` and so on."""
    if (column := rows.find(name)) is not None:
        return [column]
    numbered = (rows.find(f"{name}_{index}") for index in itertools.count())
    return [column for column in itertools.takewhile(bool, numbered) if column]


def _row_size(value: Value) -> int | None:
    """The number of values in one row of an input, if that is fixed."""
    sizes = [size for size in value.shape[1:] if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(value.shape[1:]) else None


class Feeder:
    """Columns go to inputs by name. One input may instead take all the columns that are left.

    `reserved` columns, such as a label or an id, are not among those that are left.
    """

    def __init__(
        self, bundle: Bundle, signature: str, first: Rows, reserved: Collection[str] = ()
    ) -> None:
        self.plan = plan = bundle.functions[signature]
        self._columns = {name: found for name in plan.inputs if (found := _named(first, name))}
        self._features: dict[str, tuple[str, list[str]]] = {}
        self._records: str | None = None  # the input that gets tf.Example records
        lacking = [
            name for name in plan.inputs if name not in self._columns and name not in plan.defaults
        ]
        try:
            if len(lacking) > 1:
                names = ", ".join(map(repr, lacking))
                raise InputError(f"has no columns for the inputs {names}. {first.listing()}")
            for name in lacking:
                if plan.inputs[name].dtype == "string" and (
                    features := _example_features(bundle, plan, name)
                ):
                    self._match_features(first, name, features)
                else:
                    self._columns[name] = self._left_over(first, name, reserved)
        except InputError as error:
            raise InputError(f"{first.place}: {with_signature(error, signature, plan)}") from error

    def _match_features(self, first: Rows, name: str, features: dict[str, str]) -> None:
        """The model itself refuses a record that lacks a feature that it requires."""
        self._records = name
        for key, dtype in features.items():
            if columns := _named(first, key):
                self._features[key] = dtype, columns
        if not self._features:
            wanted = ", ".join(map(repr, features))
            raise InputError(f"has none of the features {wanted}. {first.listing()}")
        if absent := [key for key in features if key not in self._features]:
            _note("no column gives these features: %s", ", ".join(map(repr, absent)))

    def _left_over(self, first: Rows, name: str, reserved: Collection[str]) -> list[str]:
        value = self.plan.inputs[name]
        is_text, size = value.dtype == "string", _row_size(value)
        taken = {column for columns in self._columns.values() for column in columns}
        # A column with no name is the index that pandas writes.
        left = [column for column in first.names if column.strip() and column not in taken]
        left = [column for column in left if column not in reserved]
        fitting = [c for c in left if not len(first) or first.is_numeric(c) != is_text]
        holds_lists = len(fitting) == 1 and first.holds_lists(fitting[0])
        if not fitting or (size not in (None, len(fitting)) and not holds_lists):
            kind = "text" if is_text else "numeric"
            others = [
                f"{c!r} (which begins {str(first.table[c][0])[:20]!r})"
                for c in left
                if c not in fitting
            ]
            raise InputError(
                f"has no column {name!r}, and {len(fitting)} other {kind} columns where that input "
                f"takes {size or 'some'}. Columns that are kept, or hold labels, do not count"
                + (f", nor do {', '.join(others[:5])}. " if others else ". ")
                + first.listing()
            )
        is_numbered = len({column.rstrip(string.digits) for column in fitting}) == 1
        in_order = sorted(fitting, key=natural_order)
        if is_numbered and fitting != in_order:
            raise InputError(
                f"has the columns {in_order[0]!r} to {in_order[-1]!r} out of order, so their order "
                f"in {name!r} is unclear. Sort them, or name them {name}_0, {name}_1 and so on"
            )
        _note("the input %r takes the columns from %r to %r", name, fitting[0], fitting[-1])
        return [first.require(column, "") for column in fitting]

    def inputs(self, rows: Rows) -> dict[str, Array]:
        """Each input with the rows along its first axis, even if the model takes a scalar."""
        inputs = {name: self._array(rows, name) for name in self._columns}
        if self._records:
            records = np.array([*self._examples(rows)], object)
            inputs[self._records] = records.reshape(
                -1, *[1] * len(self.plan.inputs[self._records].shape[1:])
            )
        return inputs

    def _array(self, rows: Rows, name: str) -> Array:
        value = self.plan.inputs[name]
        parts = [rows.array(column, value.dtype) for column in self._columns[name]]
        array = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
        shape = [size if isinstance(size, int) else -1 for size in value.shape[1:]]
        if not len(rows):
            return np.empty((0, *(abs(size) for size in shape)), array.dtype)
        if array.ndim == 1 + len(shape):
            return array
        try:
            return array.reshape(len(rows), *shape)
        except ValueError as cause:
            problem = f"gives the input {name!r} rows of shape {list(array.shape[1:])}"
            raise InputError(f"{rows.place}: {problem}, but it is {value}") from cause

    def _examples(self, rows: Rows) -> Iterator[bytes]:
        from ...graph.host.examples import LIST_KINDS
        from ...protos.example_pb2 import Example

        columns: list[tuple[str, str, Any]] = [
            (key, LIST_KINDS[dtype], rows.lists(column, dtype))
            for key, (dtype, names) in self._features.items()
            for column in names
        ]
        for index in range(len(rows)):
            record = Example()
            for key, kind, cells in columns:
                if cells[index] is not None:
                    getattr(record.features.feature[key], kind).value.extend(cells[index])
            yield record.SerializeToString()


def table_inputs(bundle: Bundle, signature: str, path: Path, count: int) -> dict[str, Array]:
    """A signature's inputs from the first rows of a table: at most `count`, and perhaps fewer."""
    from .reading import read_rows

    rows = next(read_rows(path))[:count]
    return Feeder(bundle, signature, rows, ["label", "labels"]).inputs(rows)
