"""Sinks the transposes that a channels-first model has around each convolution, until they cancel.

Convolutions and pools take their channels last. Each node after one is redone on the channels-last
value, and its own result becomes a transpose of that. Only what leaves the graph, or meets a
primitive that is not handled here, is still transposed once unused nodes are pruned.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby
from operator import mul
from typing import NamedTuple

from .. import primitives, sizes
from ..ir import Node, Value
from ..rewrite import Editor
from ..sizes import Dim, Shape

_ALONG_AXES = {"broadcast", "slice", "pad", "concat", "cumulate", "gather", "arg", "transpose"}


class _Twin(NamedTuple):
    """The channels-last form of a value: [outer, channels, inner] as [outer, inner, channels].

    It does not depend on how those three are split into axes, so the value's reshapes share it.
    """

    value: Value
    channels: Dim
    inner: Dim


class _Layout(NamedTuple):
    """A shape whose axes from `start` to `stop` are the channels."""

    shape: Shape
    start: int
    stop: int

    @property
    def order(self) -> list[int]:
        """The transpose that puts them last."""
        axes = range(len(self.shape))
        return [*axes[: self.start], *axes[self.stop :], *axes[self.start : self.stop]]

    @property
    def moved(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def factors(self) -> tuple[Dim, Dim]:
        """As in `_Twin`."""
        channels, inner = self.shape[self.start : self.stop], self.shape[self.stop :]
        return sizes.product(channels), sizes.product(inner)

    def changed(self, shape: Shape, counts: Sequence[int]) -> _Layout:
        """The layout of `shape`, in which each axis of this one has become that many axes."""
        return _Layout(shape, sum(counts[: self.start]), sum(counts[: self.stop]))


def _layout_of(shape: Shape, twin: _Twin) -> _Layout | None:
    """It splits an axis that holds both channels and positions, as in a group norm."""
    if (rest := sizes.split_shape(shape, twin.inner)) is None:
        return None
    if (first := sizes.split_shape(rest[0], twin.channels)) is None:
        return None
    finer, stop = (*first[0], *first[1], *rest[1]), len(first[0] + first[1])
    while finer[stop - 1] == 1:  # as in one row of an image: that axis is no part of the channels
        stop -= 1
    return _Layout(finer, len(first[0]), stop)


def _reshaped(twin: _Twin, old: Shape, new: Shape) -> _Twin:
    """The twin of a reshape, whose positions may be spelt otherwise: ceil(h / 2) for h // 2."""
    if not _layout_of(new, twin) and (layout := _layout_of(old, twin)):
        leading = sizes.product(layout.shape[: layout.stop])
        for at in range(len(new)):
            if sizes.product(new[:at]) == leading:
                return twin._replace(inner=sizes.product(new[at:]))
    return twin


def _joins(finer: Shape, shape: Shape) -> bool:
    """Whether each axis of `shape` is a run of the axes of `finer`. None may have the size 1."""
    ends, wanted = ([*accumulate(each, mul)] for each in (finer, shape))
    return 1 not in (*finer, *shape) and ends[-1] == wanted[-1] and {*ends} >= {*wanted}


def _parts_of(axes: Sequence[int], shape: Shape, finer: Shape) -> list[int]:
    """The axes of `finer` that some axes of `shape` were split into."""
    found, at = list[int](), 0
    for axis, dim in enumerate(shape):
        stop = next(n for n in range(at + 1, len(finer) + 1) if sizes.product(finer[at:n]) == dim)
        found += range(at, stop) if axis in axes else ()
        at = stop
    return found


class ChannelsLast(Editor):
    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[Value, _Twin] = {}

    @staticmethod
    def begins_at(node: Node) -> bool:
        """Whether the node turns [batch, *space, channels] into [batch, channels, *space]."""
        rank = len(node.attrs.get("perm", ()))
        return rank > 2 and node.attrs["perm"] == (0, rank - 1, *range(1, rank - 1))

    def _moved(self, x: Value, layout: _Layout) -> Value:
        """`x` with its channels last."""
        twin = self._twins.get(x)
        if twin and twin[1:] == layout.factors:
            return self.reshape(twin.value, layout.moved)
        return self.transpose(self.reshape(x, layout.shape), layout.order)

    def _restored(self, moved: Value, layout: _Layout, shape: Shape) -> Value:
        """The opposite of `_moved`."""
        back = [layout.order.index(axis) for axis in range(moved.rank)]
        result = self.reshape(self.transpose(moved, back), shape)
        if layout.factors[0] != 1 and layout.stop < len(layout.shape):
            self._twins[result] = _Twin(moved, *layout.factors)
        return result

    def replacement(self, node: Node) -> Value | None:
        result = node.output
        operands = node.inputs[:1] if node.op in ("gather", "pad") else node.inputs
        if node.op == "reshape" and operands[0] in self._twins:
            (x,) = operands
            self._twins[result] = _reshaped(self._twins[x], x.shape, result.shape)
        if node.op == "reshape" or 0 in result.shape:
            return None
        lead = next((x for x in operands if x in self._twins), None)
        layout = None if lead is None else _layout_of(lead.shape, self._twins[lead])
        if lead is None or layout is None:
            if not self.begins_at(node):
                return self._merged(node)
            return self._restored(operands[0], _Layout(result.shape, 1, 2), result.shape)
        if node.op in primitives.ELEMENTWISE:
            moved = [self._moved(x, layout) for x in operands]
            new = self.emit(node.op, moved, layout.moved, result.dtype)
            return self._restored(new, layout, result.shape)
        if node.op == "reduce":
            return self._reduced(node, layout)
        if node.op in _ALONG_AXES and layout.shape == lead.shape:
            return self._along_axes(node, operands, layout)
        return self._merged(node)

    def _merged(self, node: Node) -> Value | None:
        """Makes one transpose of two, if the reshape between them only joins axes."""
        between = self.producers.get(node.inputs[0]) if node.op == "transpose" else None
        if between is None or between.op != "reshape":
            return None
        (x,), joined = between.inputs, between.output.shape
        first = self.producers.get(x)
        if first is None or first.op != "transpose" or not _joins(x.shape, joined):
            return None
        perm = [part for axis in node.attrs["perm"] for part in _parts_of([axis], joined, x.shape)]
        return self.reshape(self.transpose(x, perm), node.output.shape)

    def _reduced(self, node: Node, layout: _Layout) -> Value:
        (x,), result = node.inputs, node.output
        gone = _parts_of(node.attrs["axes"], x.shape, layout.shape)
        kept = [axis not in gone for axis in range(len(layout.shape))]
        rest = tuple(dim for dim, stays in zip(layout.shape, kept, strict=True) if stays)
        after, axes = layout.changed(rest, kept), tuple(sorted(map(layout.order.index, gone)))
        attrs = {"kind": node.attrs["kind"], "axes": axes}
        new = self.emit("reduce", [self._moved(x, layout)], after.moved, result.dtype, **attrs)
        return self._restored(new, after, result.shape)

    def _along_axes(self, node: Node, operands: Sequence[Value], layout: _Layout) -> Value:
        result, order, attrs = node.output, layout.order, dict(node.attrs)
        moved = [self._moved(x, layout._replace(shape=x.shape)) for x in operands]
        if node.op == "transpose":
            after = _after_transpose(layout, attrs["perm"])
            new = self.transpose(moved[0], [order.index(attrs["perm"][a]) for a in after.order])
            return self._restored(new, after, result.shape)
        counts = [1] * len(order)
        if "axis" in attrs:
            counts[attrs["axis"]] += result.rank - len(order)
            attrs["axis"] = order.index(attrs["axis"])
        for name in attrs.keys() & {"starts", "steps", "low"}:
            attrs[name] = tuple(attrs[name][axis] for axis in order)
        after, inputs = layout.changed(result.shape, counts), [*moved, *node.inputs[len(moved) :]]
        new = self.emit(node.op, inputs, after.moved, result.dtype, **attrs)
        return self._restored(new, after, result.shape)


def _after_transpose(layout: _Layout, perm: Sequence[int]) -> _Layout:
    """If it parts the channels' axes, as a pixel shuffle does, the longest run of them counts."""
    shape = tuple(layout.shape[axis] for axis in perm)
    runs = groupby(range(len(perm)), lambda axis: layout.start <= perm[axis] < layout.stop)
    spans = [list(run) for is_channels, run in runs if is_channels]
    choices = [_Layout(shape, span[0], span[-1] + 1) for span in spans]
    return max(choices, key=lambda each: sizes.bounds(each.factors[0])[1])
