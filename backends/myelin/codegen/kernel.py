"""What all kernels share: arguments, loops over an index space, and evaluating expressions.

A kernel is `void (ptr arguments, i64 begin, i64 end)`, and does the tasks from `begin` to `end`.
All its addresses and symbolic sizes are arguments, so steps of one form share one kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ....graph import sizes
from ....graph.sizes import Dim, Shape
from ..schedule import expressions as ex
from ..schedule.expressions import Buffer, Expr, Load, View
from ..schedule.steps import Step, Store
from ..writer import SCALARS, Index, Module, Vector, i64, literal
from .arithmetic import Arithmetic

# A step is worth splitting among threads from about this many vector instructions on.
PARALLEL_WORK = 40_000
# Or from this many in a large model, whose products keep the threads awake.
_AWAKE_WORK = 10_000
# Vectors in one task along a vectorised axis, so that threads share no cache line.
_TASK_VECTORS = 4
# A task of this many positions outweighs the division that finds its indices.
_LONG_TASK = 256
# Zeros for the widest load, which stands in for a row of an empty table.
_ZEROS = bytes(512)
# Goes up by one on each run of a step, which alternates its order by it. No result depends on it.
TURN = sizes.symbol("turn of the step")


class Address(NamedTuple):
    buffer: Buffer
    offset: Dim


Segment: TypeAlias = tuple[Index, Index, int]  # start, stop and lanes
Argument: TypeAlias = Address | sizes.Size


class Axis(NamedTuple):
    """Adjacent axes merged into one loop. `place` is the innermost, whose stride the loop uses."""

    place: int
    extent: Dim


class Point(NamedTuple):
    """`lanes` consecutive positions along one axis. Axes that are not named are at 0."""

    indices: Mapping[int, Index]
    axis: int = -1
    lanes: int = 1

    def at(self, place: int, index: Index, lanes: int | None = None) -> Point:
        indices = {**self.indices, place: index}
        return self._replace(indices=indices) if lanes is None else Point(indices, place, lanes)


def views_of(stores: Iterable[Store]) -> list[View]:
    return [view for s in stores for expr in (s.target, s.value) for view in ex.views(expr)]


def merge_axes(shape: Shape, places: Iterable[int], views: Sequence[View]) -> list[Axis]:
    axes: list[Axis] = []
    for place in places:
        extent = shape[place]
        if extent == 1:
            continue
        if axes and all(v.strides[axes[-1].place] == v.strides[place] * extent for v in views):
            extent = axes.pop().extent * extent
        axes.append(Axis(place, extent))
    return axes


def is_repeatable(step: Step) -> bool:
    read = {load.buffer.root for load in step.reads()}
    return read.isdisjoint(load.buffer.root for load in step.writes())


def is_contiguous(axes: Sequence[Axis], views: Sequence[View]) -> bool:
    """Whether the last axis is worth vectorising."""
    return bool(axes) and all(view.strides[axes[-1].place] in (0, 1) for view in views)


def is_multiple(dim: Dim, factor: int) -> bool:
    return all(coefficient % factor == 0 for _, coefficient in sizes.terms(dim))


def in_memory(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


class Kernel(Arithmetic):
    """The function that does one step of a schedule."""

    def __init__(self, module: Module, generic: bool) -> None:
        """A `generic` kernel reads its constants from memory, so that more steps can share it."""
        super().__init__(module)
        self._generic = generic
        self.arguments: dict[Argument, str] = {}
        self._constants: dict[ex.Constant, Vector] = {}
        self._scalars: dict[Load, Vector] = {}
        self.tasks: Dim = 1
        self.work: Dim = 0  # in scalar operations
        self.may_repeat = False  # whether it does no harm to do a position twice

    def _argument(self, argument: Argument, kind: str) -> str:
        if argument not in self.arguments:
            slot = self.early(f"getelementptr i64, ptr %arguments, i64 {len(self.arguments)}")
            self.arguments[argument] = self.early(f"load {kind}, ptr {slot}")
        return self.arguments[argument]

    def dim(self, dim: Dim) -> Index:
        return dim if isinstance(dim, int) else self._argument(dim, "i64")

    def element(self, load: Load, offset: Index) -> str:
        base = self._argument(Address(load.buffer.root, load.offset), "ptr")
        return self.address(base, offset, SCALARS[in_memory(load.dtype)])

    def define(self, stem: str) -> str:
        parameters = "ptr %arguments, i64 %begin, i64 %end"
        return self.module.function(stem, "void", parameters, self.body("ret void"))

    # Loops

    @property
    def spare_work(self) -> Dim:
        """How far the work exceeds the least that is worth splitting among threads."""
        least = _AWAKE_WORK if self.module.streams else PARALLEL_WORK
        return self.work - least * self.module.lanes

    @property
    def may_split(self) -> bool:
        return not isinstance(self.spare_work, int) or self.spare_work >= 0

    def share(self, tasks: Dim) -> tuple[Index, Index]:
        """Sets the number of tasks that threads may share. Gives the range that one call does."""
        if tasks == 1 or not self.may_split:
            return 0, self.dim(tasks)
        self.tasks = tasks
        return "%begin", "%end"

    def widest(self, axis: Axis, views: Sequence[View], most: int) -> int:
        """The vector width, up to `most` registers, that divides the axis if it is contiguous."""
        while most > 1 and not is_multiple(axis.extent, most * self.module.lanes):
            most //= 2
        return self.module.lanes * (most if is_contiguous([axis], views) else 1)

    def chained(self, axis: Axis, views: Sequence[View]) -> int:
        """The vector width for a long dependency chain: several registers hide its latency."""
        most = self.module.target.registers // 8
        lanes = self.widest(axis, views, most)
        long = isinstance(axis.extent, int) and axis.extent >= 2 * most * self.module.lanes
        return most * self.module.lanes if long and is_contiguous([axis], views) else lanes

    def segments(self, extent: Dim, widest: int) -> Iterator[Segment]:
        """Covers an axis with ranges, each a whole number of vectors of its own length."""
        usual, start = min(widest, self.module.lanes), 0
        if isinstance(extent, int):
            for lanes in (widest, usual, extent % usual):
                if lanes and extent - start >= lanes:
                    stop = extent - (extent - start) % lanes
                    yield start, stop, lanes
                    start = stop
            return
        total = self.dim(extent)
        if is_multiple(extent, usual):
            yield 0, total, widest if is_multiple(extent, widest) else usual
            return
        whole = self.pure(f"and i64 {total}, {-usual}")
        yield 0, whole, usual
        yield whole, total, 1

    def along(
        self, point: Point, axis: Axis, lanes: int, part: tuple[Index, Index] | None = None
    ) -> Iterator[Point]:
        """Opens a loop for each segment. The bounds of a `part` are multiples of `lanes`."""
        extent, ranges = self.dim(axis.extent), list(self.segments(axis.extent, lanes))
        last: Index | None = None
        if self.may_repeat and len(ranges) > 1 and ranges[-1][2] < self.module.lanes:
            # The last vector steps back to end with the axis, which saves the code for a tail.
            lanes = self.module.lanes
            last = self.sub(extent, lanes)
            if isinstance(extent, int):
                ranges = [(0, extent, lanes)] if ranges[0][2] == lanes else ranges
            else:
                short = self.compare("slt", extent, lanes)
                ranges = [
                    (0, self.choose(short, 0, extent), lanes),
                    (0, self.choose(short, extent, 0), 1),
                ]
        for start, stop, width in ranges:
            if part is not None:
                start, stop = self.maximum(start, part[0]), self.minimum(stop, part[1])
            with self.loop(start, stop, width) as loop:
                steps_back = last is not None and width == lanes
                index = self.minimum(loop.index, last or 0) if steps_back else loop.index
                yield point.at(axis.place, index, width)

    def nest(self, point: Point, axes: Sequence[Axis], lanes: int) -> Iterator[Point]:
        """Opens loops over the axes, with the last one vectorised."""
        if not axes:
            yield point
        elif len(axes) == 1:
            yield from self.along(point, axes[0], lanes)
        else:
            with self.loop(0, self.dim(axes[0].extent)) as loop:
                yield from self.nest(point.at(axes[0].place, loop.index), axes[1:], lanes)

    def points(self, axes: Sequence[Axis], lanes: int) -> Iterator[Point]:
        """Like `nest`, with the first axis shared among threads."""
        zero = Point({})
        if not axes or not self.may_split:
            yield from self.nest(zero, axes, lanes)
        elif len(axes) == 1 and lanes > 1:
            grain = _TASK_VECTORS * lanes
            begin, end = self.share(sizes.ceildiv(axes[0].extent, grain))
            yield from self.along(
                zero, axes[0], lanes, (self.mul(begin, grain), self.mul(end, grain))
            )
        else:
            # The first axis is often a batch of one, so the next joins it if that costs little.
            rest = sizes.product(axis.extent for axis in axes[2:])
            is_long = rest >= _LONG_TASK if isinstance(rest, int) else self.module.streams
            count = 2 if is_long else 1
            tasks = sizes.product(axis.extent for axis in axes[:count])
            with self.loop(*self.share(tasks)) as loop:
                start = self.unravel(zero, axes[:count], loop.index)
                yield from self.nest(start, axes[count:], lanes)

    def unravel(self, point: Point, axes: Sequence[Axis], flat: Index) -> Point:
        for axis in reversed(axes[1:]):
            flat, index = self.divmod(flat, self.dim(axis.extent))
            point = point.at(axis.place, index)
        return point.at(axes[0].place, flat) if axes else point

    # Expressions

    def offset(self, view: View, point: Point) -> Index:
        total: Index = 0
        for place, index in point.indices.items():
            if index != 0:
                total = self.add(total, self.mul(index, self.dim(view.strides[place])))
        return total

    def _step(self, view: View, point: Point) -> Index:
        return self.dim(view.strides[point.axis]) if point.lanes > 1 else 0

    def _pointers(self, load: Load, point: Point, known: dict[Any, Vector]) -> list[str]:
        """The address of each lane, or only the first if they are the same or consecutive."""
        step, first = self._step(load, point), self.offset(load, point)
        indices = [self.evaluate(lookup.index, point, known) for lookup in load.lookups]
        apart = step not in (0, 1) or any(index.lanes > 1 for index in indices)
        pointers = []
        for lane in range(point.lanes if apart else 1):
            offset, empty = self.add(first, self.mul(step, lane)), []
            for lookup, index in zip(load.lookups, indices, strict=True):
                last = self.sub(self.dim(lookup.limit), 1)
                row = self.maximum(self.minimum(self.lane(index, lane).name, last), 0)
                offset = self.add(offset, self.mul(row, self.dim(lookup.stride)))
                if not sizes.is_nonnegative(lookup.limit - 1):
                    empty.append(self.compare("slt", last, 0))
            pointer = self.element(load, offset)
            for flag in empty:
                zeros = self.module.constant(_ZEROS)
                pointer = self.pure(f"select i1 {flag}, ptr {zeros}, ptr {pointer}")
            pointers.append(pointer)
        return pointers

    def _scalar(self, load: Load) -> Vector:
        """A value that nothing writes and all positions share, read once before any loop."""
        if load not in self._scalars:
            dtype = in_memory(load.dtype)
            name = self.early(f"load {SCALARS[dtype]}, ptr {self.element(load, 0)}")
            self._scalars[load] = Vector(name, dtype, 1)
        return self.cast(self._scalars[load], load.dtype)

    def _load(self, load: Load, point: Point, known: dict[Any, Vector]) -> Vector:
        is_first = not load.lookups and all(dim == 0 for dim in (load.offset, *load.strides))
        if is_first and load.buffer.kind in ("variable", "packed"):
            return self._scalar(load)
        pointers, dtype = self._pointers(load, point, known), in_memory(load.dtype)
        if len(pointers) > 1:
            value = self.assemble([self.read(pointer, dtype) for pointer in pointers])
        else:
            value = self.read(pointers[0], dtype, point.lanes if self._step(load, point) else 1)
        return self.cast(value, load.dtype)

    def _position(self, view: ex.Position, point: Point) -> Vector:
        first = i64(self.add(self.dim(view.offset), self.offset(view, point)))
        step = self._step(view, point)
        if step == 0:
            return first
        lanes = ", ".join(f"i64 {lane}" for lane in range(point.lanes))
        ramp = Vector(f"<{lanes}>", "int64", point.lanes)
        return self.apply("add", first, self.apply("mul", ramp, i64(step)))

    def _constant(self, value: ex.Constant) -> Vector:
        if not self._generic or value.dtype == "bool" or not any(value.data):
            return literal(value.data, value.dtype)
        if value not in self._constants:
            table = Load(Buffer("constant", value.dtype, 1, value.data), 0, ())
            name = self.early(f"load {SCALARS[value.dtype]}, ptr {self.element(table, 0)}")
            self._constants[value] = Vector(name, value.dtype, 1)
        return self._constants[value]

    def evaluate(self, expr: Expr, point: Point, known: dict[Any, Vector] | None = None) -> Vector:
        """The value at a point: a scalar if it is the same in all lanes.

        `known` holds what is in registers: the `Result`, and what was loaded or stored here.
        """
        known = {} if known is None else known
        if isinstance(expr, ex.Constant):
            return self._constant(expr)
        if isinstance(expr, ex.Position):
            return self._position(expr, point)
        if isinstance(expr, ex.Result):
            return known[ex.Result]
        if isinstance(expr, Load):
            if expr.place not in known:
                known[expr.place] = self._load(expr, point, known)
            return known[expr.place]
        operands = [self.evaluate(operand, point, known) for operand in expr.operands]
        if expr.op in ("cast", "bitcast"):
            return (self.cast if expr.op == "cast" else self.bitcast)(operands[0], expr.dtype)
        return self.apply(expr.op, *operands)

    def store(self, target: Load, point: Point, value: Vector, known: dict[Any, Vector]) -> None:
        value = self.splat(self.cast(value, in_memory(value.dtype)), point.lanes)
        pointers = self._pointers(target, point, known)
        for lane, pointer in enumerate(pointers):
            self.write(pointer, value if len(pointers) == 1 else self.lane(value, lane))

    def finish(
        self,
        stores: Sequence[Store],
        point: Point,
        result: Vector | None = None,
        known: dict[Any, Vector] | None = None,
    ) -> None:
        """Does a step's stores at one point. `known` is as for `evaluate`."""
        known = {} if known is None else known
        if result is not None:
            known[ex.Result] = result
        for store in stores:
            value = known[store.target.place] = self.evaluate(store.value, point, known)
            if store.kept:
                self.store(store.target, point, value, known)
