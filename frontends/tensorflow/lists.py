"""Operations on lists of tensors, which TensorLists and TensorArrays share.

A list is one tensor of rows for as long as its elements have one shape. Otherwise its rows are
boxes, which only the host can open.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ...graph import sizes
from ...graph.builder import Builder
from ...graph.dtypes import zero
from ...graph.ir import Value
from ...graph.sizes import Dim
from ..op_table import Refusal
from .items import PartialShape, TensorList


def blank(b: Builder, dtype: str) -> Value:
    """The scalar that a list holds where nothing was written."""
    if dtype == "object":
        return b.host("boxes.empty", [], [("object", ())])[0]
    return b.constant(zero(dtype), dtype)


def from_rows(rows: Value, *, grows: bool = False) -> TensorList:
    return TensorList(rows.dtype, rows.shape[0], rows.shape[1:], rows, grows)


def holding(items: TensorList, rows: Value) -> TensorList:
    return dataclasses.replace(items, rows=rows, length=rows.shape[0])


def allocated(b: Builder, items: TensorList, element: Sequence[Dim]) -> TensorList:
    """A list that nothing was written to, with zeros of this shape for its elements."""
    return holding(items, b.broadcast(blank(b, items.dtype), (items.length, *element)))


def rows_of(b: Builder, items: TensorList, hint: PartialShape = None) -> Value:
    if items.rows is not None:
        return items.rows
    shapes = [shape for shape in (items.element, hint) if shape is not None]
    element = [next((d for d in dims if d is not None), None) for dims in zip(*shapes, strict=True)]
    known = [dim for dim in element if dim is not None]
    if not shapes or len(known) < len(element):
        raise Refusal("a list is read before the shape of its elements is known")
    return rows_of(b, allocated(b, items, known))


def _pack(b: Builder, rows: Value) -> Value:
    return b.host("boxes.pack", [rows], [("object", rows.shape[:1])])[0]


def boxed(b: Builder, items: TensorList, like: TensorList) -> TensorList:
    """The list in the form that takes elements of any shape, of the rank of those of `like`."""
    if items.is_boxed:
        return items
    if items.rows is None:
        rows = b.broadcast(blank(b, "object"), [items.length])
    else:
        rows = _pack(b, items.rows)
    rank = len(like.element or ()) if like.is_boxed else rows_of(b, like).rank - 1
    declared = items.element if items.rows is None else None
    element = tuple(d if isinstance(d, int) else None for d in declared or (None,) * rank)
    return dataclasses.replace(items, rows=rows, element=element)


def _takes(b: Builder, items: TensorList, new: Value) -> tuple[Value, Value, TensorList]:
    """The list's rows and the `new` ones in one form, and the list in that form."""
    if new.dtype != items.dtype:
        raise Refusal(f"a list of {items.dtype} cannot hold {new.dtype}")
    if items.rows is None or (items.length == 0 and not items.is_boxed):
        items = allocated(b, items, new.shape[1:])
    rows = rows_of(b, items)
    if not items.is_boxed and rows.rank != new.rank:
        raise Refusal("the elements of a list differ in rank")
    if not items.is_boxed and all(map(b.same, rows.shape[1:], new.shape[1:])):
        return rows, b.coerce(new, (new.shape[0], *rows.shape[1:]), "a list's elements"), items
    items = boxed(b, items, items)
    return rows_of(b, items), _pack(b, new), items


def _opened(b: Builder, items: TensorList, rows: Value) -> Value:
    if not items.is_boxed:
        return rows
    element = items.element or ()
    settings = {"dtype": items.dtype, "element": element}
    return b.host("boxes.stack", [rows], [(items.dtype, (rows.shape[0], *element))], settings)[0]


def gather(b: Builder, items: TensorList, indices: Value, hint: PartialShape = None) -> Value:
    rows = rows_of(b, items, hint)
    if _is_every_index(b, indices, items.length):
        return _opened(b, items, rows)
    b.check_range(indices, items.length, "the index into a list")
    found = b.gather(rows, indices, checked=False)
    if items.is_boxed and not indices.rank:
        return b.index(_opened(b, items, b.expand_dims(found, 0)), 0, 0)
    return _opened(b, items, found)


def stack(b: Builder, items: TensorList, hint: PartialShape = None) -> Value:
    return _opened(b, items, rows_of(b, items, hint))


def concat(b: Builder, items: TensorList, hint: PartialShape = None) -> tuple[Value, ...]:
    """The elements joined along their first axis, and the length of each."""
    rows = rows_of(b, items, hint)
    if items.is_boxed:
        element = items.element or ()
        types = [(items.dtype, (None, *element[1:])), ("int64", rows.shape)]
        return b.host("boxes.concat", [rows], types, {"dtype": items.dtype, "element": element})
    count, length, *rest = rows.shape
    return b.reshape(rows, (count * length, *rest)), b.full([count], length, "int64")


def resized(b: Builder, items: TensorList, length: Dim) -> TensorList:
    if items.rows is None or length == items.length:
        return dataclasses.replace(items, length=length)
    kept, rest = sizes.minimum(length, items.length), [0] * (items.rows.rank - 1)
    rows = b.slice_axis(items.rows, 0, 0, kept)
    fill = blank(b, rows.dtype)
    return holding(items, b.pad(rows, [0, *rest], [length - kept, *rest], fill))


def push(b: Builder, items: TensorList, element: Value) -> TensorList:
    rows, new, items = _takes(b, items, b.expand_dims(element, 0))
    return holding(items, b.concat([rows, new], 0))


def write(b: Builder, items: TensorList, index: Value, element: Value) -> TensorList:
    if items.grows and b.equals(index, items.length):
        return push(b, items, element)
    if items.grows and not b.lies_within(index, items.length):
        items = resized(b, items, sizes.maximum(items.length, b.bind_size(b.add(index, 1))))
    b.check_range(index, items.length, "the index into a list")
    rows, new, items = _takes(b, items, b.expand_dims(element, 0))
    if items.length == 1:
        return holding(items, new)
    # A loop of no iterations may have an empty list, and `scans` sees to that.
    fits = b.lies_within(index, items.length)
    return holding(items, b.dynamic_update(rows, new, [index, *[0] * (rows.rank - 1)], fits=fits))


def scatter(b: Builder, items: TensorList, indices: Value, elements: Value) -> TensorList:
    (count,) = indices.shape
    if items.grows and items.length == 0 and _is_every_index(b, indices, count):
        items = resized(b, items, count)
    if _is_every_index(b, indices, items.length):
        rows = b.coerce(elements, (items.length, *elements.shape[1:]), "filling a list")
        return from_rows(rows, grows=items.grows)
    if items.grows:
        needed = b.maximum(b.add(b.reduce("max", indices, [0]), 1), 0)
        items = resized(b, items, sizes.maximum(items.length, b.bind_size(needed)))
    b.check_range(indices, items.length, "the index into a list")
    rows, new, items = _takes(b, items, elements)
    return holding(items, b.scatter(rows, indices, new, "set"))


def _is_every_index(b: Builder, indices: Value, length: Dim) -> bool:
    """Whether a vector is 0, 1, ... up to the length."""
    if indices.rank != 1 or not b.same(indices.shape[0], length):
        return False
    known = b.constant_value(indices)
    if known is not None:
        return bool(known.tolist() == list(range(len(known))))
    node = b.producer(indices)
    if node and node.op == "cast":
        node = b.producer(node.inputs[0])
    return node is not None and node.op == "iota"
