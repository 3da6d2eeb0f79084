"""Converts items to and from plain values, which are all that cells and loops can carry."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from ...graph.builder import Builder
from ...graph.ir import Value
from .items import Complex, Item, TensorList

PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


def from_value(b: Builder, value: Value) -> Value | Complex:
    """Splits a complex input or variable into its parts."""
    if value.dtype not in PART_DTYPES:
        return value
    return Complex(*b.host("boxes.parts", [value], [(PART_DTYPES[value.dtype], value.shape)] * 2))


def to_value(b: Builder, item: Value | Complex) -> Value:
    if isinstance(item, Value):
        return item
    return b.host("boxes.complex", [item.real, item.imag], [(item.dtype, item.shape)])[0]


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
