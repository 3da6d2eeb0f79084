"""The kinds of value that TensorFlow nodes give during import: tensors, lists, tables, ..."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...graph.dtypes import Array
from ...graph.ir import Value
from ...graph.model import Variable
from ...graph.nn.complex_numbers import Complex
from ...graph.sizes import Dim
from ..op_table import Refusal as Refusal

PartialShape: TypeAlias = tuple[Dim | None, ...] | None


@dataclass(frozen=True, eq=False)
class TensorList:
    """A TensorList, or the contents of a TensorArray: rows of one tensor, zero until written."""

    dtype: str
    length: Dim
    element: PartialShape
    rows: Value | None = None  # None until the first write settles the elements' shape
    grows: bool = False  # whether a write past the end lengthens it

    @property
    def is_boxed(self) -> bool:
        """Whether the elements differ in shape. `rows` is then a vector of the host's objects."""
        return self.rows is not None and self.rows.dtype != self.dtype


@dataclass(eq=False)
class Table:
    """A lookup table. It is read-only once the model has been restored and initialised."""

    key_dtype: str
    value_dtype: str
    keys: Variable | None = None
    values: Variable | None = None

    def fill(self, keys: Array, values: Array) -> None:
        self.keys = Variable(self.key_dtype, keys.shape, value=keys)
        self.values = Variable(self.value_dtype, values.shape, value=values)


@dataclass(frozen=True, eq=False)
class Saved:
    """A tensor of the checkpoint, or the part of it with these (start, length) per axis."""

    key: str
    part: tuple[tuple[int, int], ...] | None = None


@dataclass(eq=False)
class Handle:
    """A variable. One of TensorFlow 1's reference variables also stands for its value."""

    name: str
    dtype: str
    shape: PartialShape
    is_reference: bool
    saved: Saved | None = None


@dataclass(frozen=True, eq=False)
class Alias:
    """The Identity of a reference variable. It shares its memory, so it sees later assignments."""

    handle: Handle


@dataclass(frozen=True, eq=False, repr=False)
class Missing:
    """A result that could not be converted. It is an error only if an output needs it."""

    problem: str | None = None
    causes: tuple[Missing, ...] = ()
    misfit: str = ""  # the sizes at fault, if TensorFlow would fail at this node too

    def problems(self) -> list[str]:
        """Every problem behind it, earliest first."""
        return list(dict.fromkeys(each.problem for each in self._all() if each.problem))

    def only_misfit(self) -> str:
        """The first misfit behind it, if it has no other kind of problem."""
        misfits = [each.misfit for each in self._all() if each.problem]
        return misfits[0] if misfits and all(misfits) else ""

    def _all(self) -> list[Missing]:
        found, pending = {self: None}, [self]
        while pending:
            fresh = [cause for cause in pending.pop().causes if cause not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
        return list(reversed(found))


Item: TypeAlias = Value | Complex | TensorList | Table | Saved | Handle | Alias | Missing


def leaves(items: Iterable[Item]) -> list[Value]:
    """The plain values inside items, which are all that cells and loops can carry."""
    found: list[Value] = []
    for item in items:
        if isinstance(item, Value):
            found.append(item)
        elif isinstance(item, Complex):
            found += [item.real, item.imag]
        elif isinstance(item, TensorList) and item.rows is not None:
            found.append(item.rows)
    return found


def _refilled(item: Item, values: Iterator[Value]) -> Item:
    if isinstance(item, Value):
        return next(values)
    if isinstance(item, Complex):
        return Complex(next(values), next(values))
    if isinstance(item, TensorList) and item.rows is not None:
        rows = next(values)
        return replace(item, rows=rows, length=rows.shape[0])
    return item


def with_leaves(items: Sequence[Item], values: Iterable[Value]) -> list[Item]:
    """Copies of the items, with these values in place of their `leaves`."""
    remaining = iter(values)
    return [_refilled(item, remaining) for item in items]
