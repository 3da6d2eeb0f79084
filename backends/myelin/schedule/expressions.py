"""Element expressions: what a kernel computes at one position of its index space.

The leaves are strided views. Transposing, slicing, broadcasting or reshaping an expression only
changes their offsets and strides, so data movement costs nothing until something is stored.
An axis of size 1 always has the stride 0, so that equal views compare equal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from ....graph import dtypes, sizes
from ....graph.primitives import COMPARE, FLOAT_UNARY
from ....graph.sizes import Dim, Shape

_COSTLY = (FLOAT_UNARY - {"floor", "ceil", "round", "sqrt"}) | {"pow", "atan2", "rem"}


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for `size` elements.

    `source` is the position of an input or output, a variable's name, a constant's array, a
    function that makes a `PackedWeight`, or the block of steps that a temporary belongs to.
    """

    kind: Literal["input", "output", "variable", "constant", "packed", "temporary"]
    dtype: str
    size: Dim
    source: Any
    merged: Buffer | None = None  # the buffer that took its place, to save a copy

    @property
    def root(self) -> Buffer:
        buffer = self
        while buffer.merged is not None:
            buffer = buffer.merged
        return buffer


@dataclass(frozen=True, slots=True)
class Lookup:
    """Adds `stride` times an int64 `index` to an address. The index is clamped below `limit`."""

    index: Expr
    limit: Dim
    stride: Dim
    layer: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Load:
    buffer: Buffer
    offset: Dim
    strides: Shape
    lookups: tuple[Lookup, ...] = ()

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def cost(self) -> int:
        return sum(1 + lookup.index.cost for lookup in self.lookups)

    @property
    def place(self) -> tuple[Any, ...]:
        """Equal for two views that name the same element at every position."""
        return self.buffer.root, self.offset, self.strides, self.lookups


@dataclass(frozen=True, slots=True)
class Position:
    """The int64 offset that a view would have. It stands for `iota` and `size`."""

    offset: Dim
    strides: Shape
    dtype = "int64"
    cost = 0


@dataclass(frozen=True, slots=True)
class Constant:
    dtype: str
    data: bytes
    cost = 0


@dataclass(frozen=True, slots=True)
class Result:
    """What the reduction or matrix product of a step gave at this position."""

    dtype: str
    cost = 0


@dataclass(frozen=True, slots=True, eq=False)
class Apply:
    """An elementwise primitive. Only casts, bitcasts and selects see 16-bit floats."""

    op: str
    dtype: str
    operands: tuple[Expr, ...]
    cost: int = field(repr=False)  # roughly the instructions, operands included
    layer: str = ""  # the origin of its node


Expr: TypeAlias = Load | Position | Constant | Result | Apply
View: TypeAlias = Load | Position
Change: TypeAlias = Callable[[Dim, Shape], tuple[Dim, Shape]]


class NotAView(Exception):
    """Strides cannot express this reshape."""


def constant(value: Any, dtype: str) -> Constant:
    return Constant(dtype, np.asarray(value, dtypes.to_numpy(dtype)).tobytes())


def _apply(op: str, dtype: str, *operands: Expr) -> Apply:
    cost = (8 if op in _COSTLY else 1) + sum(operand.cost for operand in operands)
    return Apply(op, dtype, operands, cost)


def cast(x: Expr, dtype: str) -> Expr:
    if x.dtype == dtype:
        return x
    if x.dtype in dtypes.HALVES and dtype != "float32":
        return cast(widened(x), dtype)
    if dtype in dtypes.HALVES and x.dtype not in ("float32", "float64"):
        x = cast(x, "float32")
    return _apply("cast", dtype, x)


def bitcast(x: Expr, dtype: str) -> Expr:
    return _apply("bitcast", dtype, x)


def widened(x: Expr) -> Expr:
    """Arithmetic on 16-bit floats is done in float32."""
    return _apply("cast", "float32", x) if x.dtype in dtypes.HALVES else x


def apply(op: str, *operands: Expr) -> Expr:
    """Any elementwise primitive but the two casts."""
    dtype = operands[-1].dtype
    if op == "select":
        return _apply(op, dtype, *operands)
    wide = [widened(operand) for operand in operands]
    if op in COMPARE:
        return _apply(op, "bool", *wide)
    return cast(_apply(op, wide[0].dtype, *wide), dtype)


def views(expr: Expr) -> Iterator[View]:
    """All the leaves that depend on the position."""
    if isinstance(expr, Apply):
        for operand in expr.operands:
            yield from views(operand)
    elif isinstance(expr, Position):
        yield expr
    elif isinstance(expr, Load):
        yield expr
        for lookup in expr.lookups:
            yield from views(lookup.index)


def loads(expr: Expr) -> Iterator[Load]:
    return (view for view in views(expr) if isinstance(view, Load))


def moved(load: Load, change: Change) -> Load:
    lookups = tuple(
        Lookup(remap(x.index, change), x.limit, x.stride, x.layer) for x in load.lookups
    )
    return Load(load.buffer, *change(load.offset, load.strides), lookups)


def remap(expr: Expr, change: Change) -> Expr:
    """The expression with the offset and strides of each view changed."""
    if isinstance(expr, Apply):
        operands = tuple(remap(operand, change) for operand in expr.operands)
        return Apply(expr.op, expr.dtype, operands, expr.cost, expr.layer)
    if isinstance(expr, Position):
        return Position(*change(expr.offset, expr.strides))
    return moved(expr, change) if isinstance(expr, Load) else expr


def strides_for(shape: Sequence[Dim], strides: Sequence[Dim]) -> Shape:
    return tuple(0 if dim == 1 else stride for dim, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=4096)
def contiguous(shape: Shape) -> Shape:
    return strides_for(shape, [sizes.product(shape[axis + 1 :]) for axis in range(len(shape))])


def whole(buffer: Buffer, shape: Shape) -> Load:
    return Load(buffer, 0, contiguous(shape))


def permuting(axes: Sequence[int | None]) -> Change:
    """New axis i is old axis `axes[i]`. None makes an axis along which nothing changes."""

    def change(offset: Dim, strides: Shape) -> tuple[Dim, Shape]:
        return offset, tuple(0 if axis is None else strides[axis] for axis in axes)

    return change


def slicing(starts: Sequence[Dim], shape: Shape, steps: Sequence[int] | None = None) -> Change:
    def change(offset: Dim, strides: Shape) -> tuple[Dim, Shape]:
        for start, stride in zip(starts, strides, strict=True):
            if start != 0:
                offset = offset + start * stride
        if steps is not None:
            strides = tuple(stride * step for stride, step in zip(strides, steps, strict=True))
        return offset, strides_for(shape, strides)

    return change


def selecting(row: Dim) -> Change:
    """One position along the first axis, which goes."""
    return lambda offset, strides: (offset + row * strides[0], strides[1:])


@lru_cache(maxsize=4096)
def _reshaped(old: Shape, strides: Shape, new: Shape) -> Shape:
    # Runs of axes that step through memory evenly, as (length, stride), the outermost first.
    runs: list[tuple[Dim, Dim]] = []
    for dim, stride in zip(old, strides, strict=True):
        if dim != 1:
            joins = runs and runs[-1][1] == stride * dim
            runs.append((runs.pop()[0] * dim if joins else dim, stride))
    result: list[Dim] = []
    covered: Dim = 1
    for dim in reversed(new):
        result.append(runs[-1][1] * covered if runs else 0)
        covered = covered * dim
        # The outermost run takes all that is left, however its length is written.
        if len(runs) > 1 and covered == runs[-1][0]:
            runs.pop()
            covered = 1
    if len(runs) > 1:
        raise NotAView
    return strides_for(new, result[::-1])


def reshaping(old: Shape, new: Shape) -> Change:
    """The change raises `NotAView` for a view that has to be copied first."""
    return lambda offset, strides: (offset, _reshaped(old, strides, new))
