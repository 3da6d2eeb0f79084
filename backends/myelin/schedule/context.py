"""The state of a graph that is being lowered to steps."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ....graph import dtypes, sizes
from ....graph.dtypes import Array
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import Dim, Shape
from ..weights import Weights
from . import expressions as ex
from .expressions import Buffer, Expr, Load
from .steps import Block, Map, Reduce, Store

# An expression is stored once it costs more, which bounds recursion and the size of a kernel.
MAX_EXPRESSION_COST = 48
# The share by which faster layouts may enlarge the weights of a slim bundle.
_SLIM_GROWTH = 0.05


class Context:
    """Maps values to expressions. A value with one use is inlined there, and others are stored."""

    def __init__(self, graph: Graph, narrow: str, slim: bool) -> None:
        self.weights = Weights(graph)
        self.narrow = narrow  # the type that packed weights are stored in
        self.slim = slim  # whether the bundle will hold only the weights that the steps read
        self._growth = _SLIM_GROWTH * self.weights.size if slim else math.inf
        self.block: Block = []
        self.loops = 0
        self._expressions: dict[Value, Expr] = {}
        self._constants: dict[tuple[str, bytes], Buffer] = {}
        self._moves: dict[Value, Node] = {}  # a reshape or transpose of each value
        self._joined: dict[Value, tuple[Value, Dim]] = {}  # a longer join, and the place in it
        self._rooms: dict[Value, Load] = {}
        self._find_joins(graph)
        self._uses = Counter(graph.outputs)
        for node in graph.walk():
            self._uses.update(set(node.inputs))
            if node.op in ("reshape", "transpose"):
                self._moves[node.inputs[0]] = node
            for inner in node.graphs:
                # A captured value counts once more, so that a loop does not compute it again.
                self._uses.update((*inner.outputs, *inner.captures))

    def _find_joins(self, graph: Graph) -> None:
        """Finds the values that become one stretch of memory in a `concat` of the same graph."""
        reshaped: dict[Value, Value] = {}
        for node in graph.nodes:
            for inner in node.graphs:
                self._find_joins(inner)
            if node.op in ("reshape", "concat"):
                source = reshaped.get(node.inputs[0]) if node.op == "reshape" else node.output
                reshaped.update({node.output: source} if source else {})
            if node.op == "concat" and set(node.output.shape[: node.attrs["axis"]]) <= {1}:
                start: Dim = 0
                for part in node.inputs:
                    if part in reshaped:
                        self._joined.setdefault(reshaped[part], (node.output, start))
                    start += sizes.product(part.shape)

    def __getitem__(self, value: Value) -> Expr:
        return self._expressions[value]

    def define(self, value: Value, expr: Expr) -> None:
        if expr.cost > (0 if self._uses[value] > 1 else MAX_EXPRESSION_COST):
            expr = self.copy(expr, value.shape)
        self._expressions[value] = expr

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def temporary(self, dtype: str, shape: Shape) -> Load:
        return ex.whole(Buffer("temporary", dtype, sizes.product(shape), self.block), shape)

    def room_for(self, value: Value, dtype: str) -> Load:
        """A temporary for a value. If its one use is a transpose, it is written transposed.

        That saves a copy, and is done only where each row stays contiguous.
        """
        moves, last = list[Node](), value
        while self._uses[last] == 1 and last in self._moves:
            moves.append(self._moves[last])
            last = moves[-1].output
        room = self.temporary(dtype, last.shape)
        with suppress(ex.NotAView):
            for node in reversed(moves):
                perm = node.attrs.get("perm")
                back = perm and ex.permuting([perm.index(axis) for axis in range(len(perm))])
                room = ex.moved(room, back or ex.reshaping(node.output.shape, node.inputs[0].shape))
            if room.strides[-1:] == ex.contiguous(value.shape)[-1:]:
                return room
        return self.temporary(dtype, value.shape)

    def room_for_join(self, value: Value) -> Load:
        """A temporary for a `concat`. A nested one gets its part of the outer one's buffer."""
        if value not in self._rooms:
            chain = [value]
            while chain[-1] in self._joined and chain[-1] not in self._rooms:
                chain.append(self._joined[chain[-1]][0])
            last = chain.pop()
            room = self._rooms.setdefault(last, self.temporary(last.dtype, last.shape))
            for part in reversed(chain):
                offset = room.offset + self._joined[part][1]
                room = self._rooms[part] = Load(room.buffer, offset, ex.contiguous(part.shape))
        return self._rooms[value]

    def table(self, array: Array) -> Load:
        """A constant array in the object file."""
        key = dtypes.name_of(array.dtype), array.tobytes()
        buffer = self._constants.setdefault(key, Buffer("constant", key[0], array.size, key[1]))
        return ex.whole(buffer, array.shape)

    def packed(
        self, value: Value, layout: str = "plain", groups: int = 1, dtype: str = ""
    ) -> Buffer:
        """A weight-only value in a layout of `recipes`. Unless a step reads it, it is not made."""
        usual = value.dtype if layout in ("plain", "columns") else "float32"
        dtype = dtype or (self.narrow if layout in ("panels", "rows") else usual)
        return Buffer("packed", dtype, 0, lambda: self.weights.pack(value, layout, dtype, groups))

    def may_grow(self, elements: int) -> bool:
        """Takes `elements` from the budget for larger weights, if it has that many left."""
        fits = elements <= self._growth
        self._growth -= elements if fits else 0
        return fits

    def in_order(self, value: Value) -> Expr:
        """A value's expression. A strided view of weights becomes a contiguous packed weight."""
        expr, source = self[value], self.weights.repeated_in(value)
        if source is None or (
            isinstance(expr, Load) and expr.strides == ex.contiguous(source.shape)
        ):
            return expr
        return ex.whole(self.packed(source), source.shape)

    def store(self, target: Load, expr: Expr, shape: Shape) -> None:
        if 0 not in shape:
            self.block.append(Map(shape, [Store(target, expr)]))

    def copy(self, expr: Expr, shape: Shape) -> Load:
        """Stores the expression in a new contiguous buffer."""
        target = self.temporary(expr.dtype, shape)
        self.store(target, expr, shape)
        return target

    def stored(self, expr: Expr, shape: Shape) -> Load:
        """The expression as a strided view of memory."""
        return expr if isinstance(expr, Load) and not expr.lookups else self.copy(expr, shape)

    def cheap(self, expr: Expr, shape: Shape) -> Expr:
        """The expression in a form that may be read many times."""
        return self.copy(expr, shape) if expr.cost else expr

    def dense(self, expr: Expr, shape: Shape) -> Load:
        """The expression as contiguous memory."""
        load = self.stored(expr, shape)
        return load if load.strides == ex.contiguous(shape) else self.copy(load, shape)

    def reshape(self, expr: Expr, old: Shape, new: Shape) -> Expr:
        try:
            return ex.remap(expr, ex.reshaping(old, new))
        except ex.NotAView:
            return ex.whole(self.copy(expr, old).buffer, new)

    def pad(self, expr: Expr, inner: Shape, low: Sequence[Dim], outer: Shape, fill: Expr) -> Load:
        """Stores the expression in a buffer of the shape `outer`, padded with the scalar `fill`."""
        target = self.temporary(expr.dtype, outer)
        # The middle comes first, so that it can join the step that computes it.
        self.store(ex.moved(target, ex.slicing(low, inner)), expr, inner)
        fill = ex.remap(fill, ex.permuting([None] * len(outer)))
        for axis, (before, dim, total) in enumerate(zip(low, inner, outer, strict=True)):
            for start, count in ((0, before), (before + dim, total - before - dim)):
                starts = [start if a == axis else 0 for a in range(len(outer))]
                border = (*outer[:axis], count, *outer[axis + 1 :])
                self.store(ex.moved(target, ex.slicing(starts, border)), fill, border)
        return target

    def reduce(self, kind: str, value: Expr, shape: Shape, extent: Shape) -> Load:
        """Reduces an expression over `shape + extent`. 16-bit floats give float32."""
        value = ex.widened(value)
        target = self.temporary("int64" if kind.startswith("arg") else value.dtype, shape)
        stores = [Store(target, ex.Result(target.dtype))]
        self.block.append(Reduce(shape, stores, extent, kind, value))
        return target


# Gives the expression of a node's one result.
Rule = Callable[[Context, Node], Expr]
