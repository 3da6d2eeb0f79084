"""Computes only the part of a value that is read.

A classifier reads one token of a transformer's last layer, and a strided 1 by 1 convolution reads a
quarter of an image. Such a window moves back through the graph for as long as nothing else reads
the values, and the products on its way shrink to it.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ....graph import primitives, sizes
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import Dim, Shape
from .editing import emit, from_layer

_PASSABLE = primitives.ELEMENTWISE | {"broadcast", "reshape", "transpose", "reduce"}


class _Cut(NamedTuple):
    """Part of an axis. The axis is seen as `[before, length, after]`, and the middle is sliced."""

    length: Dim
    start: Dim
    taken: Dim
    step: int
    before: Dim = 1
    after: Dim = 1

    @property
    def saves_half(self) -> bool:
        unbounded = isinstance(self.taken, int) and not isinstance(self.length, int)
        return unbounded or self.step > 1 or sizes.at_most(2 * self.taken, self.length)


# A cut for each axis, or None where all of the axis is read.
_Window: TypeAlias = tuple[_Cut | None, ...]


def _all_of(value: Value) -> _Window:
    return (None,) * value.rank


def _shape(value: Value, window: _Window) -> Shape:
    pairs = zip(value.shape, window, strict=True)
    return tuple(cut.before * cut.taken * cut.after if cut else dim for dim, cut in pairs)


def _sliced(node: Node) -> _Window:
    """What a slice reads, if that is worth following."""
    (x,), starts, steps = node.inputs, node.attrs["starts"], node.attrs["steps"]
    axes = zip(x.shape, starts, node.output.shape, steps, strict=True)
    window = tuple(
        None if (start, count, step) == (0, length, 1) else _Cut(length, start, count, step)
        for length, start, count, step in axes
    )
    worthwhile = min(steps, default=1) > 0 and any(cut.saves_half for cut in window if cut)
    return window if worthwhile else _all_of(x)


def _reshaped(window: _Window, old: Shape, new: Shape) -> _Window | None:
    """The same elements in another shape, if each cut has an axis to itself there."""
    result: list[_Cut | None] = [None] * len(new)
    for axis, cut in enumerate(window):
        if cut is None:
            continue
        outer = sizes.product((*old[:axis], cut.before))
        inner = sizes.product((cut.after, *old[axis + 1 :]))
        for place, dim in enumerate(new):
            before = sizes.exact_quotient(outer, sizes.product(new[:place]))
            after = sizes.exact_quotient(inner, sizes.product(new[place + 1 :]))
            if before is None or after is None or result[place]:
                continue
            if before * cut.length * after == dim:
                result[place] = cut._replace(before=before, after=after)
                break
        else:
            return None
    return tuple(result)


def _strides(node: Node, window: _Window) -> list[int]:
    """The strides with which a convolution gives only this window of its result."""
    pairs = zip(node.attrs["strides"], window[1:-1], strict=True)
    return [stride * (cut.step if cut else 1) for stride, cut in pairs]


def _convolved(node: Node, window: _Window) -> _Window | None:
    """What a convolution reads for this window. It skips input only where its filter is 1 wide."""
    if (
        window[0]
        or window[-1]
        or any((c.start, c.before, c.after) != (0, 1, 1) for c in window if c)
    ):
        return None
    (x, filters), counts = node.inputs, _shape(node.output, window)[1:-1]
    steps, widths = _strides(node, window), filters.shape[:-2]
    axes = zip(x.shape[1:-1], counts, steps, widths, node.attrs["low"], strict=True)
    cuts = [
        _Cut(length, 0, count, step)
        if step > 1 and (width, low) == (1, 0) and sizes.at_most((count - 1) * step + 1, length)
        else None
        for length, count, step, width, low in axes
    ]
    return None, *cuts, None


def _first_operand(node: Node, window: _Window) -> _Window | None:
    """The window of the first operand that gives this one of the result, or None if none does."""
    x = node.inputs[0]
    if node.op == "conv":
        return _convolved(node, window)
    if node.op == "matmul":
        shared = window[-1:] if node.inputs[1].rank == 2 else (*window[:-2], window[-1])
        return None if any(shared) else window
    if node.op == "reshape":
        return _reshaped(window, node.output.shape, x.shape)
    if node.op == "transpose":
        return tuple(window[node.attrs["perm"].index(axis)] for axis in range(x.rank))
    if node.op == "broadcast":
        return tuple(None if dim == 1 else cut for dim, cut in zip(x.shape, window, strict=True))
    if node.op == "reduce":
        kept = iter(window)
        return tuple(None if axis in node.attrs["axes"] else next(kept) for axis in range(x.rank))
    return window


def _operands(node: Node, first: _Window) -> list[tuple[Value, _Window]]:
    if node.op in primitives.PRODUCTS:
        return [(node.inputs[0], first), (node.inputs[1], _all_of(node.inputs[1]))]
    return [(value, first) for value in node.inputs]


def _find_windows(graph: Graph) -> dict[Value, _Window]:
    """The values that come from a product, and of which all readers read the same window."""
    costly: set[Value] = set()
    for node in graph.nodes:
        follows = node.op in _PASSABLE and not costly.isdisjoint(node.inputs)
        if (follows or node.op in primitives.PRODUCTS) and 0 not in node.output.shape:
            costly.add(node.output)
    wanted: dict[Value, set[_Window]] = defaultdict(set)
    wanted.update({value: {_all_of(value)} for value in graph.outputs})
    found: dict[Value, _Window] = {}
    for node in reversed(graph.nodes):
        reads = [(value, _all_of(value)) for value in node.operands]
        if node.op == "slice":
            reads = _operands(node, _sliced(node))
        elif not costly.isdisjoint(node.outputs):
            result, windows = node.output, wanted[node.output]
            window = next(iter(windows)) if len(windows) == 1 else _all_of(result)
            if any(window) and (first := _first_operand(node, window)) is not None:
                found[result], reads = window, _operands(node, first)
            elif node.op == "conv":
                reads = _operands(node, _convolved(node, _all_of(result)) or ())
        for value, window in reads:
            wanted[value].add(window)
    return found


def _uncut(dim: Dim) -> list[tuple[Dim, Dim, Dim, int]]:
    return [] if dim == 1 else [(dim, 0, dim, 1)]


class _Cropper:
    def __init__(self, graph: Graph) -> None:
        self._windows = _find_windows(graph)
        self._parts = {x: Value(x.dtype, _shape(x, w)) for x, w in self._windows.items()}

    def _part(self, x: Value, window: _Window, nodes: list[Node]) -> Value:
        if x in self._parts or not any(window):
            return self._parts.get(x, x)
        axes: list[tuple[Dim, Dim, Dim, int]] = []
        for dim, cut in zip(x.shape, window, strict=True):
            if cut is None:
                axes += _uncut(dim)
            else:
                axes += [*_uncut(cut.before), cut[:4], *_uncut(cut.after)]
        lengths, starts, counts, steps = zip(*axes, strict=True)
        split = emit(nodes, "reshape", [x], lengths)
        part = emit(nodes, "slice", [split], counts, starts=starts, steps=steps)
        return emit(nodes, "reshape", [part], _shape(x, window))

    def _conv(self, node: Node) -> Node:
        """The convolution for its window. Where its input is already cropped, the stride is 1."""
        (x, filters), result = node.inputs, node.output
        strides = _strides(node, self._windows.get(result, _all_of(result)))
        skipped = self._windows.get(x, _all_of(x))[1:-1]
        strides = [1 if cut else stride for stride, cut in zip(strides, skipped, strict=True)]
        if self._parts.keys().isdisjoint((x, result)):
            return node
        return replace(
            node,
            inputs=(self._parts.get(x, x), filters),
            outputs=(self._parts.get(result, result),),
            attrs={**node.attrs, "strides": tuple(strides)},
        )

    def cropped(self, node: Node) -> list[Node]:
        if node.op == "conv":
            return [self._conv(node)]
        if node.op == "slice" and node.inputs[0] in self._parts:
            return [Node("reshape", (self._parts[node.inputs[0]],), node.outputs, {}, node.origin)]
        if self._parts.keys().isdisjoint(node.outputs):
            return [node.with_graphs(crop) if node.graphs else node]
        nodes: list[Node] = []
        reads = _operands(node, _first_operand(node, self._windows[node.output]) or ())
        inputs = tuple(self._part(value, window, nodes) for value, window in reads)
        nodes.append(replace(node, inputs=inputs, outputs=(self._parts[node.output],)))
        return from_layer(node.origin, nodes)


def crop(graph: Graph) -> Graph:
    cropper = _Cropper(graph)
    nodes = tuple(new for node in graph.nodes for new in cropper.cropped(node))
    return Graph(graph.inputs, nodes, graph.outputs)
