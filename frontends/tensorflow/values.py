"""Converts items to and from plain values, which are all that cells and loops can carry."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from ...graph.ir import Value
from ...graph.nn.complex_numbers import Complex
from .items import Item, TensorList


def leaves(items: Iterable[Item]) -> list[Value]:
    """The values inside items."""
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
        return dataclasses.replace(item, rows=rows, length=rows.shape[0])
    return item


def with_leaves(items: Sequence[Item], values: Iterable[Value]) -> list[Item]:
    """Copies of the items, with these values in place of their `leaves`."""
    remaining = iter(values)
    return [_refilled(item, remaining) for item in items]
