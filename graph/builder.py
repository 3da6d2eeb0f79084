"""Builds cells: one method per primitive, with broadcasting and shape inference.

Axes may be negative. Sizes that must agree but are written differently become constraints.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import dtypes, primitives, sizes
from .broadcasting import Broadcaster
from .constraints import ShapeError
from .dtypes import Array
from .ir import Graph, Value, types_of
from .sizes import Dim, Size

Operand = Value | int | float | bool | Size
Results = Sequence[Value]
HostTypes = list[tuple[str, Sequence[Dim | None]]]
Step = tuple[Results, Results]  # of a scan: the next carries, and a row of each result


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def replaced(items: Sequence[Any], index: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:index], *new, *items[index + 1 :])


def _binary(op: str) -> Callable[[Builder, Operand, Operand], Value]:
    return lambda self, a, b: self.binary(op, a, b)


class Builder(Broadcaster):
    # Sources

    def size(self, dim: Dim, dtype: str = "int64") -> Value:
        return self.cast(self.emit("size", [], "int64", (), dim=dim), dtype)

    def size_vector(self, dims: Sequence[Dim], dtype: str = "int64") -> Value:
        if sizes.is_static(dims):
            return self.constant(np.array(dims, np.int64), dtype)
        return self.stack([self.size(dim, dtype) for dim in dims])

    def from_sizes(self, dims: Array, dtype: str) -> Value:
        """The tensor that holds an object array of sizes."""
        return self.reshape(self.size_vector(list(dims.flat), dtype), dims.shape)

    def iota(self, length: Dim, dtype: str = "int64") -> Value:
        return self.cast(self.emit("iota", [], "int64", [length]), dtype)

    def operand(self, x: Operand, dtype: str) -> Value:
        if isinstance(x, Value):
            return x
        return self.size(x, dtype) if isinstance(x, Size) else self.constant(x, dtype)

    def full(self, shape: Sequence[Dim], fill: Any, dtype: str) -> Value:
        return self.broadcast(self.operand(fill, dtype), shape)

    # Elementwise. Operands broadcast as in NumPy, and numbers take the dtype of the values.

    def unary(self, op: str, x: Value) -> Value:
        if op in primitives.FLOAT_UNARY and x.dtype not in dtypes.FLOATS:
            raise ShapeError(f"{op} takes floats, not {x.dtype}")
        return self.emit(op, [x], x.dtype, x.shape)

    def _pair(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        dtype = next(x.dtype for x in (a, b) if isinstance(x, Value))
        a, b = self.operand(a, dtype), self.operand(b, dtype)
        if a.dtype != b.dtype:
            raise ShapeError(f"operands differ in type: {a} and {b}")
        return a, b

    def binary(self, op: str, a: Operand, b: Operand) -> Value:
        """A primitive of `BINARY` or `COMPARE`."""
        a, b = self._pair(a, b)
        shape = self.common_shape(a.shape, b.shape)
        dtype = "bool" if op in primitives.COMPARE else a.dtype
        return self.emit(op, [self.broadcast(x, shape) for x in (a, b)], dtype, shape)

    add, sub, mul, div = _binary("add"), _binary("sub"), _binary("mul"), _binary("div")
    maximum, minimum = _binary("max"), _binary("min")
    eq, ne, lt, le = _binary("eq"), _binary("ne"), _binary("lt"), _binary("le")

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        a, b = self._pair(a, b)
        shape = self.common_shape(condition.shape, a.shape, b.shape)
        operands = [self.broadcast(x, shape) for x in (condition, a, b)]
        return self.emit("select", operands, a.dtype, shape)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.emit("cast", [x], dtype, x.shape)

    def bitcast(self, x: Value, dtype: str) -> Value:
        if dtypes.to_numpy(dtype).itemsize != dtypes.to_numpy(x.dtype).itemsize:
            raise ShapeError(f"cannot reinterpret {x.dtype} as {dtype}, which has another width")
        return x if x.dtype == dtype else self.emit("bitcast", [x], dtype, x.shape)

    # Data movement

    def _relabel(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.emit("reshape", [x], x.dtype, shape)

    def coerce(self, x: Value, shape: Sequence[Dim], reason: str) -> Value:
        """Requires `x` to have this shape, and gives it with the shape written so."""
        if x.rank != len(shape):
            raise ShapeError(f"{reason} needs rank {len(shape)}, but has {x}")
        for have, want in zip(x.shape, shape, strict=True):
            self.require(have, "==", want, reason)
        return self._relabel(x, shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One size may be -1, for all that is left."""
        total, shape = sizes.product(x.shape), [self.simplest(dim, x.shape) for dim in shape]
        if -1 in shape:
            axis = shape.index(-1)
            shape[axis] = sizes.floordiv(total, sizes.product(replaced(shape, axis)))
        for dim in shape:
            self.require(dim, ">=", 0, "reshaping")
        self.require(total, "==", sizes.product(shape), "reshaping")
        return self._relabel(x, shape)

    def expand_dims(self, x: Value, axis: int) -> Value:
        axis = axis_of(axis, x.rank + 1)
        return self._relabel(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        if x.shape == tuple(shape):
            return x
        if x.rank > len(shape):
            raise ShapeError(f"cannot broadcast {x} to {list(shape)}")
        x = self._relabel(x, (1,) * (len(shape) - x.rank) + x.shape)
        kept = []
        for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
            before = self.size_to_broadcast(have, want)
            if before is None:
                # Indices are clamped, so an axis of size 1 is repeated and any other is copied.
                x = self.gather(x, self.iota(want), axis, checked=False)
            kept.append(want if before is None else before)
        x = self.coerce(x, kept, "broadcasting")
        for dim in shape:
            self.require(dim, ">=", 0, "a shape")
        return x if x.shape == tuple(shape) else self.emit("broadcast", [x], x.dtype, shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        order = tuple(axis_of(axis, x.rank) for axis in perm)
        if sorted(order) != list(range(x.rank)):
            raise ShapeError(f"{list(perm)} is no order of the axes of {x}")
        if order == tuple(range(x.rank)):
            return x
        return self.emit("transpose", [x], x.dtype, [x.shape[a] for a in order], perm=order)

    def slice(
        self,
        x: Value,
        starts: Sequence[Dim],
        counts: Sequence[Dim],
        steps: Sequence[int] | None = None,
        *,
        in_bounds: bool = False,
    ) -> Value:
        """Pass `in_bounds` where the caller has clamped the window, which may then be empty."""
        steps = tuple(map(int, steps or [1] * x.rank))
        first = tuple(s if isinstance(s, Size) else int(s) for s in starts)
        for start, count, step, dim in zip(first, counts, steps, x.shape, strict=True):
            if not in_bounds and count != 0:
                ends = (start, start + (count - 1) * step)
                low, high = ends if step > 0 else ends[::-1]
                self.require(count, ">=", 0, "slicing")
                self.require(low, ">=", 0, "slicing")
                self.require(dim, ">=", high + 1, "slicing")
        if tuple(counts) == x.shape and set(first) <= {0} and set(steps) <= {1}:
            return x
        return self.emit("slice", [x], x.dtype, counts, starts=first, steps=steps)

    def slice_axis(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        axis = axis_of(axis, x.rank)
        starts, steps = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
        return self.slice(x, starts, replaced(x.shape, axis, count), steps)

    def index(self, x: Value, axis: int, position: Dim) -> Value:
        """One position along an axis, which goes."""
        rest = replaced(x.shape, axis_of(axis, x.rank))
        return self._relabel(self.slice_axis(x, axis, position, 1), rest)

    def element(self, x: Value, place: int) -> Value:
        """One element of a tensor, by flat index. It is the scalar put there, if there is one."""
        node = self.producer(x)
        if node and node.op == "concat" and all(part.shape == (1,) for part in node.inputs):
            return self.element(node.inputs[place], 0)
        if x.shape == (1,) and node and node.op == "reshape" and not node.inputs[0].rank:
            return node.inputs[0]
        return self.index(self.reshape(x, [-1]), 0, place) if x.rank else x

    def reverse(self, x: Value, axis: int) -> Value:
        return self.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)

    def concat(self, parts: Results, axis: int) -> Value:
        axis, shape = axis_of(axis, parts[0].rank), list(parts[0].shape)
        for part in parts[1:]:
            if (part.dtype, part.rank) != (parts[0].dtype, len(shape)):
                raise ShapeError(f"cannot join {parts[0]} and {part}")
            for a, dim in enumerate(part.shape):
                shape[a] = shape[a] + dim if a == axis else self.unify(shape[a], dim, "joining")
        parts = [self._relabel(p, replaced(shape, axis, p.shape[axis])) for p in parts]
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        return self.emit("concat", parts, parts[0].dtype, shape, axis=axis)

    def stack(self, parts: Results, axis: int = 0) -> Value:
        return self.concat([self.expand_dims(part, axis) for part in parts], axis)

    def pad(self, x: Value, low: Sequence[Dim], high: Sequence[Dim], fill: Operand = 0) -> Value:
        for amount in (*low, *high):
            self.require(amount, ">=", 0, "padding")
        shape = [a + dim + b for a, dim, b in zip(low, x.shape, high, strict=True)]
        if tuple(shape) == x.shape:
            return x
        before = tuple(a if isinstance(a, Size) else int(a) for a in low)
        return self.emit("pad", [x, self.operand(fill, x.dtype)], x.dtype, shape, low=before)

    def check(self, condition: Value, message: str) -> None:
        known = self.constant_value(condition)
        if known is None or not known.all():
            self.emit_many("check", [condition], [], message=message)

    def check_range(self, indices: Value, limit: Dim, what: str) -> None:
        """Fails the call unless every index lies in [0, limit)."""
        if self.lies_within(indices, limit):
            return
        wide = self.cast(indices, "int64")
        valid = self.binary("and", self.le(0, wide), self.lt(wide, limit))
        bound = "" if isinstance(limit, Size) else f" [0, {limit})"
        self.check(valid, f"{what} is out of range{bound}")

    def gather(self, x: Value, indices: Value, axis: int = 0, *, checked: bool = True) -> Value:
        axis = axis_of(axis, x.rank)
        if checked:
            self.check_range(indices, x.shape[axis], "an index")
        shape = replaced(x.shape, axis, *indices.shape)
        return self.emit("gather", [x, indices], x.dtype, shape, axis=axis)

    def require_window(self, x: Value, window: Sequence[Dim]) -> None:
        for inner, outer in zip(window, x.shape, strict=True):
            self.require(inner, ">=", 0, "slicing")
            self.require(outer, ">=", inner, "slicing")

    def _starts(self, starts: Sequence[Operand]) -> list[Value]:
        return [self.cast(self.operand(start, "int64"), "int64") for start in starts]

    def dynamic_slice(self, x: Value, starts: Sequence[Operand], shape: Sequence[Dim]) -> Value:
        self.require_window(x, shape)
        return self.emit("dynamic_slice", [x, *self._starts(starts)], x.dtype, shape)

    def dynamic_update(
        self, x: Value, update: Value, starts: Sequence[Operand], *, fits: bool = False
    ) -> Value:
        """Pass `fits` to call `require_window` later, should the node be kept."""
        if not fits:
            self.require_window(x, update.shape)
        operands = [*self._pair(x, update), *self._starts(starts)]
        return self.emit("dynamic_update", operands, x.dtype, x.shape)

    def scatter(self, x: Value, indices: Value, updates: Value, mode: str) -> Value:
        """Drops rows that are out of range: use `check_range` where they are an error."""
        (count,) = indices.shape
        updates = self.coerce(self._pair(x, updates)[1], (count, *x.shape[1:]), "scattering")
        return self.emit("scatter", [x, indices, updates], x.dtype, x.shape, mode=mode)

    # Arithmetic across elements

    def reduce(self, kind: str, x: Value, axes: Sequence[int], *, keepdims: bool = False) -> Value:
        gone = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
        if not gone:
            return x
        shape = [dim for axis, dim in enumerate(x.shape) if axis not in gone]
        result = self.emit("reduce", [x], x.dtype, shape, kind=kind, axes=gone)
        kept = [1 if axis in gone else dim for axis, dim in enumerate(x.shape)]
        return self._relabel(result, kept) if keepdims else result

    def arg(self, kind: str, x: Value, axis: int) -> Value:
        axis = axis_of(axis, x.rank)
        return self.emit("arg", [x], "int64", replaced(x.shape, axis), kind=kind, axis=axis)

    def cumulate(self, kind: str, x: Value, axis: int) -> Value:
        return self.emit("cumulate", [x], x.dtype, x.shape, kind=kind, axis=axis_of(axis, x.rank))

    def argsort(self, x: Value, *, descending: bool = False) -> Value:
        return self.emit("argsort", [x], "int64", x.shape, descending=descending)

    def matmul(self, a: Value, b: Value) -> Value:
        """As NumPy's, for operands of rank 2 or more."""
        a, b = self._pair(a, b)
        if a.rank < 2 or b.rank < 2:
            raise ShapeError(f"cannot multiply {a} by {b}")
        depth = self.unify(a.shape[-1], b.shape[-2], "a matrix product")
        a = self._relabel(a, (*a.shape[:-1], depth))
        b = self._relabel(b, (*b.shape[:-2], depth, b.shape[-1]))
        if b.rank > 2:
            batch = self.common_shape(a.shape[:-2], b.shape[:-2])
            a, b = (self.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
        return self.emit("matmul", [a, b], a.dtype, (*a.shape[:-1], b.shape[-1]))

    def _positions(
        self, x: Value, spans: Sequence[int], strides: Sequence[int], padding: Sequence[Any]
    ) -> list[Dim]:
        space = []
        for dim, span, stride, (low, high) in zip(
            x.shape[1:-1], spans, strides, padding, strict=True
        ):
            if stride < 1 or span < 1:
                raise ShapeError("windows and strides must be positive")
            space.append((dim + low + high - span + stride) // stride)
            for amount in (low, high, space[-1]):
                self.require(amount, ">=", 0, "a sliding window")
        return space

    def conv(
        self,
        x: Value,
        weights: Value,
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: Sequence[tuple[Dim, Dim]],
        groups: int = 1,
    ) -> Value:
        x, weights = self._pair(x, weights)
        if not sizes.is_static(weights.shape):
            raise ShapeError(f"a convolution's filter must have a fixed shape, not {weights}")
        *window, depth, width = weights.fixed_shape
        if groups < 1 or width % groups:
            raise ShapeError(f"{width} filters do not divide into {groups} groups")
        x = self.coerce(x, (*x.shape[:-1], depth * groups), "a convolution's channels")
        spans = primitives.spans(window, dilations)
        return self.emit(
            "conv",
            [x, weights],
            x.dtype,
            (x.shape[0], *self._positions(x, spans, strides, padding), width),
            strides=tuple(strides),
            dilations=tuple(dilations),
            low=tuple(low for low, _ in padding),
            groups=groups,
        )

    def pool(
        self,
        kind: str,
        x: Value,
        window: Sequence[int],
        strides: Sequence[int],
        padding: Sequence[tuple[Dim, Dim]],
    ) -> Value:
        return self.emit(
            "pool",
            [x],
            x.dtype,
            (x.shape[0], *self._positions(x, window, strides, padding), x.shape[-1]),
            kind=kind,
            window=tuple(window),
            strides=tuple(strides),
            low=tuple(low for low, _ in padding),
        )

    def fft(self, real: Value, imaginary: Value, *, inverse: bool = False) -> tuple[Value, ...]:
        if isinstance(real.shape[-1], Size):
            raise ShapeError("a Fourier transform must have a fixed length")
        parts = [real, self.coerce(imaginary, real.shape, "a Fourier transform")]
        return self.emit_many("fft", parts, types_of(parts), inverse=inverse)

    # Control flow and the host

    def like(self, values: Results, models: Results, reason: str) -> list[Value]:
        if [value.dtype for value in values] != [model.dtype for model in models]:
            raise ShapeError(f"{reason} must keep their types: {list(models)}, {list(values)}")
        return [self.coerce(v, m.shape, reason) for v, m in zip(values, models, strict=True)]

    def scan(
        self,
        length: Dim,
        carries: Results,
        xs: Results,
        body: Callable[[Value, Results, Results], Step],
        *,
        reverse: bool = False,
        iterations: Value | None = None,
    ) -> tuple[Results, Results]:
        """`body(index, carries, rows of xs)` gives the next carries and a row of each result."""
        count = len(carries)
        xs = [self.coerce(x, (length, *x.shape[1:]), "a loop's length") for x in xs]

        def step(index: Value, *rest: Value) -> Results:
            self.count_up(index, length)
            following, rows = body(index, rest[:count], rest[count:])
            return [*self.like(following, carries, "a loop's values"), *rows]

        row_types = [(x.dtype, x.shape[1:]) for x in xs]
        graph = self.subgraph([("int64", ()), *types_of(carries), *row_types], step)
        results = self.emit_many(
            "scan",
            [*([] if iterations is None else [self.cast(iterations, "int64")]), *carries, *xs],
            [*types_of(carries), *((y.dtype, (length, *y.shape)) for y in graph.outputs[count:])],
            body=graph,
            length=length,
            carries=count,
            reverse=reverse,
            bounded=iterations is not None,
        )
        return results[:count], results[count:]

    def while_loop(
        self,
        carries: Results,
        test: Callable[[Results], Value],
        body: Callable[[Results], Results],
    ) -> Results:
        types = types_of(carries)
        return self.emit_many(
            "while",
            carries,
            types,
            test=self.subgraph(types, lambda *now: [test(now)]),
            body=self.subgraph(types, lambda *now: self.like(body(now), now, "a loop's values")),
            binds=(),
        )

    def cond(
        self, condition: Value, then: Callable[[], Results], otherwise: Callable[[], Results]
    ) -> Results:
        known = self.constant_value(condition)
        if known is not None:
            return then() if known else otherwise()
        first: Graph = self.subgraph([], then)
        second = self.subgraph([], lambda: self.like(otherwise(), first.outputs, "branches"))
        return self.emit_many(
            "cond", [condition], types_of(first.outputs), then=first, otherwise=second, binds=()
        )

    def host(
        self,
        function: str,
        inputs: Results,
        types: Sequence[tuple[str, Sequence[Dim | None]]],
        settings: Mapping[str, Any] | None = None,
        binds: Sequence[Size] = (),
    ) -> tuple[Value, ...]:
        """Calls a host function. A size of None depends on the data, and gets a new symbol.

        To share one such symbol among results, make it with `new_symbol` and list it in `binds`.
        """
        bound, resolved = list(binds), []
        for dtype, shape in types:
            dims = [self.new_symbol() if dim is None else dim for dim in shape]
            bound += [d for d, given in zip(dims, shape, strict=True) if given is None]  # type: ignore[misc]
            resolved.append((dtype, dims))
        return self.emit_many(
            "host",
            inputs,
            resolved,
            function=function,
            settings=tuple(sorted((settings or {}).items())),
            binds=tuple(str(size) for size in bound),
        )

    def bind_size(self, scalar: Value) -> Dim:
        """An integer scalar as a size. If it depends on the data, the host binds a new symbol."""
        known = self.known_sizes(scalar)
        if known is not None and known.item() is not None:
            dim: Dim = known.item()
            return dim
        dim = self.host("extent", [scalar], [("bool", [None, 0])])[0].shape[0]
        self.learn(scalar, dim)
        return dim
