"""Matches a table's columns with a signature's inputs, by name."""

from __future__ import annotations

import contextlib
import csv
import io
import logging
import math
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...base.errors import InputError
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ...graph.ir import Value
from ..signature import chosen_signature, default_signature, describe
from .cells import holds_numbers, is_list
from .program import traits_of
from .rows import Rows, folded

Columns = Sequence[str] | Mapping[str, Sequence[str]] | None  # of one input, or of several by name
Offer = Callable[[str, list[str]], str]  # how a user gives these columns to this input

LABELS = ("label", "labels")
_TEXT = "text"  # the signature of a model that has a tokenizer
# Row numbers and keys, under the names that pandas and people give them.
_NO_FEATURE = re.compile(r"(index|row|key|(.*_)?id|unnamed:_\d+|__index_level_\d+__)?")

# Each note is logged once, though a conversion reads the gate's table several times.
_note = lru_cache(maxsize=64)(logging.getLogger("cellmill").info)


def offer_flag(_: str, names: list[str]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return f"--columns {shlex.quote(line.getvalue())}"


class Match(NamedTuple):
    signature: str
    columns: dict[str, list[str]]  # by input
    features: dict[str, dict[str, list[str]]]  # by input that takes tf.Example records, and feature


def row_size(value: Value) -> int | None:
    """The number of values in one row of an input, if that is fixed."""
    sizes = [size for size in value.shape[1:] if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(value.shape[1:]) else None


def check_names(name: str, value: Value, columns: Sequence[str], source: str) -> None:
    """Refuses names that cannot be those of an input's values. One may be a column of lists."""
    if len({*columns}) < len(columns):
        twice = next(column for column in columns if columns.count(column) > 1)
        raise InputError(f"{source} names {twice!r} twice")
    if not columns or (len(columns) > 1 and row_size(value) not in (None, len(columns))):
        raise InputError(f"{source} names {len(columns)} columns, but {name!r} is {value}")


def own_columns(rows: Rows, name: str, size: int | None = None) -> list[str]:
    """The column `name`, or else `name_0`, `name_1` and so on, if that gives a whole row."""
    if (column := rows.find(name)) and (size in (None, 1) or is_list(rows.cells(column))):
        return [column]
    pattern = re.compile(re.escape(folded(name)) + r"_\d+")
    count = sum(bool(pattern.fullmatch(folded(each))) for each in rows.names)
    found = [column for index in range(count) if (column := rows.find(f"{name}_{index}"))]
    return found if len(found) == count and size in (None, count) else []


def spare_columns(rows: Rows, value: Value, taken: Collection[str]) -> list[str]:
    """The columns that have no other use, and could be an input's."""
    names = {folded(name) for name in (*taken, *LABELS)}
    left = [
        n for n in rows.names if folded(n) not in names and not _NO_FEATURE.fullmatch(folded(n))
    ]
    return [n for n in left if value.dtype == "string" or holds_numbers(rows.cells(n))]


class Matcher:
    """`others` are the further columns that a job needs, such as an id or a label."""

    def __init__(
        self,
        bundle: Bundle,
        signature: str | None,
        columns: Columns = None,
        others: Collection[str] = (),
        offer: Offer = offer_flag,
    ) -> None:
        self.bundle, self._others, self._offer = bundle, others, offer
        if signature is None and _TEXT in bundle.functions:
            default = default_signature(bundle.functions)
            self._signatures = [*dict.fromkeys([default or _TEXT, _TEXT])]
        else:
            self._signatures = [chosen_signature(bundle.functions, signature)]
        lists = (
            columns if isinstance(columns, Mapping) else {} if columns is None else {"": columns}
        )
        if any(isinstance(names, str) for names in lists.values()):
            raise InputError("columns must be a list of names, or a dict of such lists by input")
        self._given = {name: [*map(str, names)] for name, names in lists.items()}
        known = [*others, *(column for names in self._given.values() for column in names)]
        for name in self._signatures:
            known += bundle.functions[name].inputs
            for names in (
                *bundle.manifest.columns(name).values(),
                *traits_of(bundle, name).features.values(),
            ):
                known += names
        self._known = set(map(folded, known))

    def knows(self, column: str) -> bool:
        name = folded(column)
        return name in self._known or re.sub(r"_\d+$", "", name) in self._known

    def match(self, rows: Rows) -> Match:
        """A model with a tokenizer takes the signature `text`, unless the table has its tokens."""
        if len(self._signatures) > 1:
            for signature, given in zip(self._signatures, ({}, self._given), strict=True):
                with contextlib.suppress(InputError):
                    return self._match(rows, signature, given)
        *_, signature = self._signatures
        return self._match(rows, signature, self._given)

    def _match(self, rows: Rows, signature: str, given: dict[str, list[str]]) -> Match:
        plan, stored = self.bundle.functions[signature], self.bundle.manifest.columns(signature)
        match = Match(signature, {}, {})
        for name, value in plan.inputs.items():
            found = [column for each in stored.get(name, ()) if (column := rows.find(each))]
            if not found or len(found) < len(stored[name]):
                found = own_columns(rows, name, row_size(value))
            if found:
                match.columns[name] = found
                continue
            features = traits_of(self.bundle, signature).features.get(name, ())
            if present := {key: own for key in features if (own := own_columns(rows, key))}:
                match.features[name] = present
        for name, columns in given.items():
            name = name or _only_candidate(plan, match)
            if name not in plan.inputs:
                raise InputError(f"there is no input {name!r} in {describe(signature, plan)}")
            check_names(name, plan.inputs[name], columns, "the list of columns")
            places = {folded(each): at for at, each in enumerate(stored.get(name, ()))}
            if any(places.get(folded(each), at) != at for at, each in enumerate(columns)):
                raise InputError(f"the bundle has these columns of {name!r} in another order")
            match.columns[name] = [rows.require(each, f"for {name!r}") for each in columns]
            match.features.pop(name, None)
        fed = {*match.columns, *match.features}
        lacking = [name for name in plan.inputs if name not in {*fed, *plan.defaults}]
        if lacking or not fed:
            problem = self._lack(rows, match, lacking or [*plan.inputs])
            raise InputError(
                f"{rows.place}: {problem}\nThe signature is {describe(signature, plan)}"
            )
        absent = [name for name in plan.inputs if name not in fed]
        for name, features in traits_of(self.bundle, signature).features.items():
            # The model itself refuses a record that lacks a feature that it requires.
            absent += [key for key in features if key not in match.features.get(name, features)]
        if absent and signature != _TEXT:
            _note("no column gives these, so their defaults apply: %s", repr(absent)[1:-1])
        return match

    def _lack(self, rows: Rows, match: Match, lacking: list[str]) -> str:
        """What is missing, and how to give it."""
        inputs = self.bundle.functions[match.signature].inputs
        named = {
            **traits_of(self.bundle, match.signature).features,
            **self.bundle.manifest.columns(match.signature),
        }
        absent = [c for name in lacking for c in named.get(name, [name]) if not rows.find(c)]
        problem = f"has no column {', '.join(map(repr, absent or lacking))}. {rows.listing()}"
        numbers = [name for name in rows.names if re.fullmatch(r"-?[\d.,]+(e[-+]\d+)?", name)]
        if 2 * len(numbers) > len(rows.names) and numbers != [*map(str, range(len(numbers)))]:
            return "its first row holds numbers. Add a header with the names of the columns"
        if len(lacking) != 1 or (name := lacking[0]) in named:
            return problem
        taken = [*self._others, *(column for each in match.columns.values() for column in each)]
        spare, size = spare_columns(rows, inputs[name], taken), row_size(inputs[name])
        if size == 1:
            offer = self._offer(name, spare if len(spare) == len(inputs) == 1 else ["NAME"])
            return f"{problem}. If it has another name, give\n  {offer}"
        return (
            f"the bundle has no names for the {size or 'several'} columns of the input {name!r}. "
            f"Give them in the order of training. These {len(spare)} are in the table's order:\n"
            f"  {self._offer(name, spare or ['A', 'B', 'C'])}"
        )


def _only_candidate(plan: FunctionPlan, match: Match) -> str:
    """The input that a bare list of columns is for."""
    required = [name for name in plan.inputs if name not in plan.defaults]
    lacking = [name for name in required if name not in {*match.columns, *match.features}]
    wide = [name for name in required if row_size(plan.inputs[name]) != 1]
    if len(names := lacking or wide or required) != 1:
        raise InputError(
            f"say which of {', '.join(map(repr, names))} the columns are for: "
            "--columns INPUT=A,B,C, or in Python columns={INPUT: [A, B, C]}"
        )
    return names[0]
