"""Looks back through reshapes, transposes and broadcasts, so that a pattern need not name them.

A pattern works in one index space, such as batch, head, query and key. A `View` says which of those
indices run along each axis of a value. Moves only regroup the indices, or drop the broadcast ones.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .. import sizes
from ..ir import Node, Value
from ..rewrite import MOVES, Editor
from ..sizes import Dim, Shape


class NoMatch(Exception):
    """The nodes are not the block that was looked for. The message tells a user why."""


@dataclass(eq=False)
class Index:
    """One index of the space. Where some reshape splits it, it gets an outer and an inner part."""

    size: Dim
    parts: tuple[Index, ...] = ()


# The indices along one axis, the outermost first. An axis of size 1 has none.
Axis: TypeAlias = Sequence[Index]


def new_axis(size: Dim) -> Axis:
    return () if size == 1 else (Index(size),)


def finest(*axes: Axis) -> list[Index]:
    """The indices of some axes in order, each split as far as it has been so far."""
    return [x for axis in axes for i in axis for x in (finest(i.parts) if i.parts else [i])]


def shape_of(axes: Iterable[Axis]) -> Shape:
    return tuple(sizes.product(index.size for index in axis) for axis in axes)


class View(NamedTuple):
    value: Value
    axes: Sequence[Axis]

    @property
    def indices(self) -> list[Index]:
        return finest(*self.axes)

    def same(self, other: View) -> bool:
        """Whether both are the same element at every position of the space."""
        return self.value is other.value and self.indices == other.indices


def _regrouped(indices: list[Index], shape: Shape) -> list[Axis] | None:
    axes: list[Axis] = []
    for dim in reversed(shape):
        if (halves := sizes.split_shape(tuple(index.size for index in indices), dim)) is None:
            return None
        head, tail = halves
        if len(head + tail) > len(indices):
            whole = indices[len(head) - 1]
            whole.parts = Index(head[-1]), Index(tail[0])
            indices = finest(indices)
        indices, last = indices[: len(head)], indices[len(head) :]
        axes.insert(0, last)
    return None if indices else axes


class Walker:
    """Goes from views to their operands, and notes the nodes that it has passed."""

    def __init__(self, producers: dict[Value, Node]) -> None:
        self._producers = producers
        self.passed: dict[Node, None] = {}

    def source(self, view: View) -> View:
        """The view before any reshapes, transposes and broadcasts that made it."""
        while (node := self._producers.get(view.value)) and node.op in MOVES:
            (x,) = node.inputs
            axes: list[Axis] | None
            if node.op == "reshape":
                axes = _regrouped(view.indices, x.shape)
            elif node.op == "transpose":
                axes = [view.axes[node.attrs["perm"].index(axis)] for axis in range(x.rank)]
            else:
                axes = [() if dim == 1 else a for dim, a in zip(x.shape, view.axes, strict=True)]
            if axes is None:
                break
            self.passed[node], view = None, View(x, axes)
        return view

    def op(self, view: View) -> str:
        node = self._producers.get(view.value)
        return node.op if node else ""

    def operands(self, view: View, *ops: str) -> list[View]:
        """Those of an elementwise node. With `ops`, there are none unless it is one of these."""
        if ops and self.op(view) not in ops:
            return []
        self.passed[node := self._producers[view.value]] = None
        return [self.source(View(x, view.axes)) for x in node.inputs]

    def reduced(self, view: View, kind: str, along: Axis) -> View | None:
        """The operand, if the view is a reduction of this kind along just these indices."""
        node = self._producers.get(view.value)
        if node is None or node.op != "reduce" or node.attrs["kind"] != kind:
            return None
        (x,), gone = node.inputs, node.attrs["axes"]
        inner = _regrouped(finest(along), tuple(x.shape[axis] for axis in gone))
        if inner is None or not set(finest(along)).isdisjoint(view.indices):
            return None
        kept, summed, self.passed[node] = iter(view.axes), iter(inner), None
        return self.source(View(x, [next(summed if a in gone else kept) for a in range(x.rank)]))


def arranged(editor: Editor, view: View, axes: Sequence[Axis]) -> Value:
    """Writes the moves that give a view these axes. It is broadcast along indices that it lacks."""
    have, wanted = view.indices, finest(*axes)
    x = editor.reshape(view.value, [index.size for index in have])
    x = editor.transpose(x, [have.index(index) for index in wanted if index in have])
    # A whole axis is broadcast last, so that a reshape of the others copies only distinct values.
    present = [() if set(have).isdisjoint(finest(axis)) else axis for axis in axes]
    if len(needed := finest(*present)) > len(have):
        x = editor.reshape(x, [index.size if index in have else 1 for index in needed])
        x = editor.broadcast(x, [index.size for index in needed])
    return editor.broadcast(editor.reshape(x, shape_of(present)), shape_of(axes))
