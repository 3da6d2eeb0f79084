"""The steps of a schedule. Each is one native kernel, or control flow over blocks of steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ....graph.sizes import Dim, Shape
from .expressions import Buffer, Expr, Load, loads


class Step:
    layer = ""  # the origin of the node that it was made for

    def reads(self) -> Iterator[Load]:
        """What it reads from memory, leaving out its blocks."""
        return iter(())

    def writes(self) -> Iterator[Load]:
        return iter(())

    def blocks(self) -> list[Block]:
        return []


Block: TypeAlias = list[Step]


@dataclass(slots=True)
class Store:
    target: Load
    value: Expr
    # False where only later stores of the same step use the value, which stays in a register.
    kept: bool = True


@dataclass(eq=False)
class Map(Step):
    """Does its stores, in order, at each position of `shape`.

    Its subclasses first compute a `Result`, and the stores are their epilogue.
    """

    shape: Shape
    stores: list[Store]

    def operands(self) -> Iterator[Load]:
        """What the `Result` is computed from. Any position may read any part of these."""
        return iter(())

    def reads(self) -> Iterator[Load]:
        yield from self.operands()
        stored = set()
        for store in self.stores:
            needed = [*loads(store.value), *list(loads(store.target))[1:]]
            yield from (load for load in needed if load.place not in stored)
            stored.add(store.target.place)

    def writes(self) -> Iterator[Load]:
        return (store.target for store in self.stores if store.kept)


@dataclass(eq=False)
class Reduce(Map):
    """Combines `value`, an expression over `shape + extent`, along the axes of `extent`.

    The kind is add, mul, max, min, argmax, argmin, or dot: a sum of products that may be fused.
    """

    extent: Shape
    kind: str
    value: Expr

    def operands(self) -> Iterator[Load]:
        return loads(self.value)


@dataclass(eq=False)
class Product(Map):
    """A matrix product or convolution. `shape` is batch axes, row axes and the columns.

    `left` is over the batch axes, the row axes and `depth`, and contiguous along the last.
    `right` is over the batch axes, the flattened depth and the panels, which are all whole. If
    `left` holds integers, the sums are int32, and an element of `right` holds a `group` of depths.
    """

    batch_rank: int
    depth: Shape
    left: Load
    right: Load
    has_full_bytes: bool = field(default=False, kw_only=True)  # see `abi.FULL_BYTE_WEIGHT`

    @property
    def group(self) -> int:
        """How many elements of `left` make a 32-bit word."""
        return {"uint8": 4, "int16": 2}.get(self.left.dtype, 1)

    def operands(self) -> Iterator[Load]:
        yield from (self.left, self.right)


@dataclass(eq=False)
class WinogradProduct(Product):
    """The 16 products of `winograd`, between the steps that make and that use their terms.

    Its fallback reads the input `patches`, [1, batch, patch, patch, 4, 4, channel], and the
    `filters` as the model has them.
    """

    patches: Load
    filters: Load

    def operands(self) -> Iterator[Load]:
        yield from (self.left, self.right, self.patches, self.filters)


@dataclass(eq=False)
class Attention(Map):
    """The softmax of `scores` along its last axis, times `values`. No score reaches memory.

    `values` is laid out as a product's right operand. `masking` is an epilogue for the softmax's
    weights, and `repairing` takes its place in a row where they are NaN. If `is_safe`, a row whose
    scores are all minus infinity has weights of zero and not NaN.
    """

    scores: Product
    values: Load
    masking: list[Store]
    repairing: list[Store]
    is_safe: bool

    def operands(self) -> Iterator[Load]:
        repair = Map(self.scores.shape, self.repairing)
        yield from (*self.scores.reads(), self.values, *repair.reads())


@dataclass(eq=False)
class Cumulate(Step):
    """A running reduction of `value` along one axis."""

    shape: Shape
    target: Load
    value: Expr
    axis: int
    kind: str

    def reads(self) -> Iterator[Load]:
        return loads(self.value)

    def writes(self) -> Iterator[Load]:
        yield self.target


@dataclass(eq=False)
class Scatter(Step):
    """Combines `updates`, of `shape`, into those of the `rows` of `target` that `indices` names."""

    shape: Shape
    target: Load
    rows: Dim
    indices: Expr
    updates: Expr
    mode: str

    def reads(self) -> Iterator[Load]:
        yield from (self.target, *loads(self.indices), *loads(self.updates))

    def writes(self) -> Iterator[Load]:
        yield self.target


@dataclass(eq=False)
class Sort(Step):
    """The first `count` places of the stable rising order of each row of int64 `keys`.

    All three views are contiguous.
    """

    shape: tuple[Dim, Dim]
    count: Dim
    keys: Load
    order: Load
    spare: Load

    def reads(self) -> Iterator[Load]:
        yield self.keys

    def writes(self) -> Iterator[Load]:
        yield from (self.order, self.spare)


@dataclass(eq=False)
class Guarded(Step):
    """A step that depends on one bool in memory."""

    flag: Load

    def reads(self) -> Iterator[Load]:
        yield self.flag


@dataclass(eq=False)
class Check(Guarded):
    message: str


@dataclass(eq=False)
class Branch(Guarded):
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)

    def blocks(self) -> list[Block]:
        return [self.then, self.otherwise]


@dataclass(eq=False)
class While(Guarded):
    test: Block = field(default_factory=list)  # sets the flag
    body: Block = field(default_factory=list)

    def blocks(self) -> list[Block]:
        return [self.test, self.body]


@dataclass(eq=False)
class Loop(Step):
    """Runs `body` with the size symbol `index` at each position below `length`.

    `prelude` runs once for each `chunk` iterations, ahead of them. The symbol `chunk_start` is then
    the first position of the chunk. If `iterations` is in memory, the loop ends after that many.
    """

    index: str
    length: Dim
    reverse: bool
    iterations: Load | None
    chunk: Dim
    prelude: Block = field(default_factory=list)
    body: Block = field(default_factory=list)

    @property
    def chunk_start(self) -> str:
        return f"chunk start of {self.index}"

    def reads(self) -> Iterator[Load]:
        if self.iterations is not None:
            yield self.iterations

    def blocks(self) -> list[Block]:
        return [self.prelude, self.body]


def walk(block: Block) -> Iterator[Step]:
    """Every step, each before those of its own blocks."""
    for step in block:
        yield step
        for inner in step.blocks():
            yield from walk(inner)


def buffers_read(step: Step) -> list[Buffer]:
    return [load.buffer.root for inner in walk([step]) for load in inner.reads()]


def buffers_written(step: Step) -> list[Buffer]:
    return [load.buffer.root for inner in walk([step]) for load in inner.writes()]
