"""The kernel of a matrix product or convolution: a loop over blocks, each with its epilogue."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ....graph import sizes
from ..abi import PANEL
from ..schedule.steps import Product
from ..writer import SCALARS, Index, Vector, i64
from .kernel import TURN, Axis, Kernel, Point, is_multiple, is_repeatable, merge_axes, views_of
from .tiles import BLOCK_COLUMNS, BLOCK_ROWS, SPARE_ROWS, Operands, block_function

# A longer depth is summed in pieces, so that rounding errors do not pile up.
_DEPTH_PIECE = 2048
# An epilogue up to this cost does two vectors at a time.
_CHEAP_EPILOGUE = 6
# The last block takes this many more rows, which alone would read all weights again. It is a
# multiple of every tile's height, so that none writes beyond the buffer.
_EXTRA_ROWS = 24
_MOST_ROWS = BLOCK_ROWS + _EXTRA_ROWS
# This many weights fit any first-level cache.
_CACHED_WEIGHTS = 6000


def _rows(
    kernel: Kernel, origin: Point, axes: Sequence[Axis], first: Index, count: Index
) -> Iterator[tuple[Index, Point]]:
    """Opens a loop over consecutive rows. The axes count like an odometer, without dividing."""
    start = kernel.unravel(origin, axes, first)
    digits = [i64(start.indices[axis.place]) for axis in axes]
    with kernel.loop(0, count, 1, digits) as loop:
        point = origin
        for axis, digit in zip(axes, loop.values, strict=True):
            point = point.at(axis.place, digit.name)
        yield loop.index, point
        carry: Index = 1
        for place in reversed(range(len(axes))):
            index = kernel.add(loop.values[place].name, carry)
            if place:
                wraps = kernel.compare("eq", index, kernel.dim(axes[place].extent))
                index, carry = kernel.choose(wraps, 0, index), kernel.choose(wraps, 1, 0)
            loop.values[place] = i64(index)


class _Product:
    def __init__(self, kernel: Kernel, step: Product) -> None:
        self.kernel, self.step = kernel, step
        self.row_places = range(step.batch_rank, len(step.shape) - 1)
        self.rows = sizes.product(step.shape[step.batch_rank : -1])
        blocks = sizes.ceildiv(self.rows - _EXTRA_ROWS, BLOCK_ROWS)
        self.row_blocks = sizes.maximum(blocks, sizes.minimum(self.rows, 1))
        self.taps = math.prod(sizes.evaluate_shape(step.depth[:-1], {}))
        self.pointers = kernel.early(f"alloca [{_MOST_ROWS + SPARE_ROWS} x ptr]")
        self.result = self._buffer()

    def _buffer(self) -> str:
        return self.kernel.early(f"alloca [{_MOST_ROWS * BLOCK_COLUMNS} x float], align 64")

    def _offsets(self) -> str:
        """A table of where each run of the depth begins in a row."""
        kernel, step = self.kernel, self.step
        strides = step.left.strides[len(step.shape) - 1 : -1]
        if sizes.is_static(strides):
            offsets = [0]
            for extent, stride in zip(step.depth[:-1], strides, strict=True):
                steps = [sizes.evaluate(stride * i, {}) for i in range(sizes.evaluate(extent, {}))]
                offsets = [offset + each for offset in offsets for each in steps]
            return kernel.module.constant(b"".join(x.to_bytes(8, "little") for x in offsets))
        table = kernel.early(f"alloca [{self.taps} x i64]")
        axes = [Axis(*each) for each in enumerate(step.depth[:-1], len(step.shape) - 1)]
        for tap, point in _rows(kernel, Point({}), axes, 0, self.taps):
            kernel.do(
                f"store i64 {kernel.offset(step.left, point)}, ptr {kernel.address(table, tap)}"
            )
        return table

    def _find_rows(self, batch: Point, first: Index, count: Index) -> None:
        kernel, step = self.kernel, self.step
        axes = merge_axes(step.shape, self.row_places, [step.left])
        for row, point in _rows(kernel, batch, axes, first, count):
            pointer = kernel.element(step.left, kernel.offset(step.left, point))
            kernel.do(f"store ptr {pointer}, ptr {kernel.address(self.pointers, row)}")
        last = kernel.read(kernel.address(self.pointers, kernel.sub(count, 1)), "int64")
        kernel.write(kernel.address(self.pointers, count), kernel.splat(last, SPARE_ROWS))

    def _call(self, operands: Operands, count: Index, column: Index) -> None:
        """Computes the block that begins at `column`."""
        kernel, dtype, columns = self.kernel, self.step.right.dtype, self.step.shape[-1]
        even = is_multiple(self.step.depth[-1], 2)
        known = count if isinstance(count, int) else None

        def call(width: int, arguments: Operands) -> None:
            function = block_function(kernel.module, dtype, width, known, even)
            kernel.do(f"call void {function}({arguments}, i64 {count})")

        if not isinstance(columns, int):
            width = kernel.minimum(kernel.sub(kernel.dim(columns), column), BLOCK_COLUMNS)
            with kernel.loop(0, width, PANEL) as loop:
                skipped = kernel.mul(kernel.divmod(loop.index, PANEL)[0], operands.panel_stride)
                right = kernel.address(operands.right, skipped, "float")
                result = kernel.address(operands.result, loop.index, "float")
                call(PANEL, operands._replace(right=right, result=result))
        elif columns <= BLOCK_COLUMNS or columns % BLOCK_COLUMNS == 0:
            call(min(columns, BLOCK_COLUMNS), operands)
        else:
            for test, width in (("sle", BLOCK_COLUMNS), ("sgt", columns % BLOCK_COLUMNS)):
                with kernel.when(kernel.compare(test, column, columns - BLOCK_COLUMNS)):
                    call(width, operands)

    def _multiply(self, operands: Operands, count: Index, column: Index) -> None:
        kernel = self.kernel
        if self.taps > 1 or sizes.bounds(self.step.depth[-1])[1] <= 2 * _DEPTH_PIECE:
            self._call(operands, count, column)
            return
        offset, piece = kernel.early("alloca i64"), self._buffer()
        with kernel.loop(0, operands.run, _DEPTH_PIECE, entered=True) as loop:
            later = kernel.compare("ne", loop.index, 0)
            kernel.do(f"store i64 {loop.index}, ptr {offset}")
            skipped = kernel.mul(loop.index, operands.depth_stride)
            arguments = operands._replace(
                offsets=offset,
                run=kernel.minimum(kernel.sub(operands.run, loop.index), _DEPTH_PIECE),
                right=kernel.address(operands.right, skipped, SCALARS[self.step.right.dtype]),
                result=kernel.pure(f"select i1 {later}, ptr {piece}, ptr {self.result}"),
            )
            self._call(arguments, count, column)
            with (
                kernel.when(later),
                kernel.loop(0, kernel.mul(count, BLOCK_COLUMNS), PANEL) as each,
            ):
                places = [kernel.address(x, each.index, "float") for x in (self.result, piece)]
                parts = [kernel.read(place, "float32", PANEL) for place in places]
                kernel.write(places[0], kernel.apply("add", *parts))

    def _finish(self, batch: Point, first: Index, count: Index, column: Index) -> None:
        kernel, step, lanes = self.kernel, self.step, self.kernel.module.lanes
        axes = merge_axes(step.shape, self.row_places, views_of(step.stores))
        columns = Axis(len(step.shape) - 1, step.shape[-1])
        part = None if column == 0 else (column, kernel.add(column, BLOCK_COLUMNS))
        # A vector that steps back must stay within the block.
        last = columns.extent % BLOCK_COLUMNS if isinstance(columns.extent, int) else 1
        kernel.may_repeat = is_repeatable(step) and not 0 < last < lanes
        if sum(store.value.cost for store in step.stores) <= _CHEAP_EPILOGUE:
            lanes = kernel.widest(columns, views_of(step.stores), 2)
        for row, start in _rows(kernel, batch, axes, first, count):
            line = kernel.sub(kernel.mul(row, BLOCK_COLUMNS), column)
            for point in kernel.along(start, columns, lanes, part):
                place = kernel.add(line, point.indices[columns.place])
                result = kernel.read(
                    kernel.address(self.result, place, "float"), "float32", point.lanes
                )
                kernel.finish(step.stores, point, result)

    def _clear_if_empty(self) -> None:
        """Tiles need a depth, so without one the sums are set here, once for all blocks."""
        kernel, run = self.kernel, self.step.depth[-1]
        if not sizes.is_nonnegative(run - 1):
            zeros = Vector("zeroinitializer", "float32", PANEL)
            empty = kernel.compare("eq", kernel.dim(run), 0)
            with kernel.when(empty), kernel.loop(0, _MOST_ROWS * BLOCK_COLUMNS, PANEL) as loop:
                kernel.write(kernel.address(self.result, loop.index, "float"), zeros)

    def _ordered(self, task: Index, begin: Index, end: Index) -> Index:
        """Every other run of few rows goes backwards, to begin with weights that are cached."""
        kernel, step = self.kernel, self.step
        if step.right.buffer.kind != "request" or step.batch_rank:
            return task
        columns, depth = sizes.evaluate_shape((step.shape[-1], sizes.product(step.depth)), {})
        if columns <= BLOCK_COLUMNS or columns * depth <= _CACHED_WEIGHTS:
            return task
        odd = kernel.pure(f"trunc i64 {kernel.dim(TURN)} to i1")
        few = kernel.compare("sle", kernel.dim(self.rows), _MOST_ROWS)
        mirrored = kernel.sub(kernel.add(begin, end), kernel.add(task, 1))
        return kernel.choose(kernel.pure(f"and i1 {odd}, {few}"), mirrored, task)

    def _count(self, first: Index) -> Index:
        """The number of rows in the block that begins at `first`."""
        kernel = self.kernel
        rest = kernel.sub(kernel.dim(self.rows), first)
        if self.row_blocks == 1:
            return rest
        return kernel.choose(kernel.compare("sle", rest, _MOST_ROWS), rest, BLOCK_ROWS)

    def _operands(self, offsets: str, batch: Point, column_block: Index) -> Operands:
        kernel, right = self.kernel, self.step.right
        depth_stride, panel_stride = map(kernel.dim, right.strides[-2:])
        panels = kernel.mul(kernel.mul(column_block, BLOCK_COLUMNS // PANEL), panel_stride)
        start = kernel.element(right, kernel.add(kernel.offset(right, batch), panels))
        left = self.pointers, offsets, self.taps, kernel.dim(self.step.depth[-1])
        return Operands(*left, start, depth_stride, panel_stride, self.result)

    def emit(self) -> None:
        """A task is one block. The tasks of one block of rows are consecutive."""
        kernel, step = self.kernel, self.step
        kernel.work = sizes.product((*step.shape, *step.depth))
        batches = step.shape[: step.batch_rank]
        batch_axes = [Axis(*each) for each in enumerate(batches)]
        column_blocks = sizes.ceildiv(step.shape[-1], BLOCK_COLUMNS)
        counts = [sizes.product(batches), self.row_blocks, column_blocks]
        axes = [Axis(place, count) for place, count in enumerate(counts) if count != 1]
        offsets, (begin, end) = self._offsets(), kernel.share(sizes.product(counts))
        self._clear_if_empty()
        with kernel.loop(begin, end) as loop:
            task = kernel.unravel(Point({}), axes, self._ordered(loop.index, begin, end)).indices
            matrix, row_block, column_block = (task.get(place, 0) for place in range(len(counts)))
            batch = kernel.unravel(Point({}), batch_axes, matrix)
            first = kernel.mul(row_block, BLOCK_ROWS)
            count, column = self._count(first), kernel.mul(column_block, BLOCK_COLUMNS)
            new_rows = (kernel.compare("eq", column, 0), kernel.compare("eq", loop.index, begin))
            with kernel.when(kernel.pure(f"or i1 {', '.join(new_rows)}")):
                self._find_rows(batch, first, count)
            operands = self._operands(offsets, batch, column_block)
            if sizes.is_nonnegative(step.depth[-1] - 1):
                self._multiply(operands, count, column)
            else:
                with kernel.when(kernel.compare("ne", operands.run, 0)):
                    self._multiply(operands, count, column)
            self._finish(batch, first, count, column)


def emit_product(kernel: Kernel, step: Product) -> None:
    _Product(kernel, step).emit()
