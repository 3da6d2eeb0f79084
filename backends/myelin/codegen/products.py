"""The kernel of a matrix product or convolution: a loop over blocks, each with its epilogue."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....graph import dtypes, sizes
from ..abi import BLOCK, CHAIN, PANEL
from ..schedule.expressions import Load
from ..schedule.steps import Product, Step, Store, WinogradProduct
from ..writer import SCALARS, Index, Vector, i64
from .dots import sums_in_int16
from .kernel import TURN, Axis, Kernel, Point, is_multiple, is_repeatable, merge_axes, views_of
from .tiles import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    SPARE_ROWS,
    STREAMING_ROWS,
    Form,
    Operands,
    Piece,
    call_block,
    tile_columns,
)

# A depth of more than two pieces is summed in pieces, so that rounding errors do not pile up.
_DEPTH_PIECE, _BLOCKS_PIECE = 2048, 4 * BLOCK
# Weights that stream come in shorter pieces. Those of one tile fill this much of the first cache.
_PIECE_BYTES = 24 << 10
# With less depth, the weights of a block stay in the first-level cache.
_STREAMING_DEPTH = 96
# The packed weights of a cell stream if they have more bytes than this.
_CACHED_BYTES = 3 << 20
# An epilogue up to this cost does two vectors at a time.
_CHEAP_EPILOGUE = 6
# This many weights fit any first-level cache.
_CACHED_WEIGHTS = 6000
# With at most this depth and at least this many results, storing them is much of the time.
_SHALLOW, _DISTANT = 128, 1 << 17
_BLOCK_PANELS = BLOCK_COLUMNS // PANEL


def weights_stream(steps: Iterable[Step]) -> bool:
    """Whether the products among these steps have more weights than a core's caches hold."""
    total = 0
    for step in steps:
        if isinstance(step, Product):
            matrices = step.shape[0] if isinstance(step, WinogradProduct) else 1
            count = sizes.product((matrices, *step.depth, step.shape[-1]))
            if isinstance(count, int):
                total += count * dtypes.to_numpy(step.right.dtype).itemsize // step.group
    return total > _CACHED_BYTES


def _rows(
    kernel: Kernel, corner: Point, axes: Sequence[Axis], first: Index, count: Index
) -> Iterator[tuple[Index, Point]]:
    """Opens a loop over consecutive rows. The axes count like an odometer, without dividing."""
    start = kernel.unravel(corner, axes, first)
    digits = [i64(start.indices[axis.place]) for axis in axes]
    with kernel.loop(0, count, 1, digits) as loop:
        point = corner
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


class Blocks:
    """Writes the code for the blocks of one product."""

    def __init__(self, kernel: Kernel, step: Product, streams: bool) -> None:
        self.kernel, self.step = kernel, step
        self._sums = "float32" if step.group == 1 else "int32"
        self.row_places = range(step.batch_rank, len(step.shape) - 1)
        self.rows = sizes.product(step.shape[step.batch_rank : -1])
        self.taps = math.prod(sizes.evaluate_shape(step.depth[:-1], {}))
        deep = sizes.bounds(sizes.product(step.depth))[1] >= _STREAMING_DEPTH
        self.streams = streams and deep and step.right.strides[-2] == PANEL
        self.block_rows = STREAMING_ROWS if self.streams else BLOCK_ROWS
        # The last block takes up to half as many more rows, which alone would read all weights
        # again. That is a multiple of every tile's height, so that none writes beyond the buffer.
        self.most_rows = self.block_rows * 3 // 2
        blocks = sizes.ceildiv(self.rows - self.block_rows // 2, self.block_rows)
        self.row_blocks = sizes.maximum(blocks, sizes.minimum(self.rows, 1))
        self.pointers = kernel.early(f"alloca [{self.most_rows + SPARE_ROWS} x ptr]")
        self.result = kernel.early(f"alloca [{self.most_rows * BLOCK_COLUMNS} x float], align 64")

    def offsets(self) -> str:
        """A table of where each run of the depth begins in a row."""
        kernel, step = self.kernel, self.step
        strides = step.left.strides[len(step.shape) - 1 : -1]
        if sizes.is_static(strides):
            offsets = [0]
            for extent, stride in zip(step.depth[:-1], strides, strict=True):
                steps = [sizes.evaluate(stride * i, {}) for i in range(sizes.evaluate(extent, {}))]
                offsets = [offset + each for offset in offsets for each in steps]
            return kernel.module.constant(
                b"".join((x // step.group).to_bytes(8, "little") for x in offsets)
            )
        table = kernel.early(f"alloca [{self.taps} x i64]")
        axes = [Axis(*each) for each in enumerate(step.depth[:-1], len(step.shape) - 1)]
        for tap, point in _rows(kernel, Point({}), axes, 0, self.taps):
            words = kernel.divmod(kernel.offset(step.left, point), step.group)[0]
            kernel.do(f"store i64 {words}, ptr {kernel.address(table, tap)}")
        return table

    def find_rows(self, batch: Point, first: Index, count: Index) -> None:
        kernel, step = self.kernel, self.step
        axes = merge_axes(step.shape, self.row_places, [step.left])
        for row, point in _rows(kernel, batch, axes, first, count):
            pointer = kernel.element(step.left, kernel.offset(step.left, point))
            kernel.do(f"store ptr {pointer}, ptr {kernel.address(self.pointers, row)}")
        last = kernel.read(kernel.address(self.pointers, kernel.sub(count, 1)), "int64")
        kernel.write(kernel.address(self.pointers, count), kernel.splat(last, SPARE_ROWS))

    def _call(self, operands: Operands, count: Index, column: Index, piece: Piece) -> None:
        """Computes the block that begins at `column`."""
        kernel, columns = self.kernel, self.step.shape[-1]
        pieces = self.streams or self._piece_length() is not None
        stride = 2 if is_multiple(self.step.depth[-1], 2) else 1
        form = Form(self.step.right.dtype, stride, pieces, self.streams, self.step.group)
        may_chain = sums_in_int16(kernel, form.group)
        if may_chain and self.step.has_full_bytes:
            form, may_chain = form._replace(splits_bytes=True), False

        def call(width: int, arguments: Operands) -> None:
            if not (may_chain and is_multiple(self.step.depth[-1], CHAIN)):
                call_block(kernel, form, width, arguments, count, piece)
                return
            right = self.step.right  # the layout `words` ends with whether it has headroom
            end = kernel.element(
                right, kernel.dim(sizes.ceildiv(columns, PANEL) * right.strides[-1])
            )
            for room in (False, True):
                with kernel.when(kernel.pure(f"icmp eq {kernel.read(end, 'int32')}, {int(room)}")):
                    call_block(
                        kernel, form._replace(has_headroom=room), width, arguments, count, piece
                    )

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

    def _piece_length(self) -> int | None:
        """How much of a run one call of the block function takes, unless it takes all runs."""
        run = self.step.depth[-1]
        longest = sizes.bounds(run)[1]
        if self.step.group == 1 and self.step.right.dtype == "int32":  # weights of 4 bits
            return _BLOCKS_PIECE
        most = _PIECE_BYTES // (4 * tile_columns(self.kernel.module))
        if self.streams and longest >= _STREAMING_DEPTH and longest * self.taps > most * 3 // 2:
            if not isinstance(run, int):
                return most
            return -(-run // (-(-run // most) * PANEL)) * PANEL
        return _DEPTH_PIECE if self.taps == 1 and longest > 2 * _DEPTH_PIECE else None

    def multiply(self, operands: Operands, first: Index, count: Index, column: Index) -> None:
        kernel, length = self.kernel, self._piece_length()
        # The elements from this block's weights to the next one's. After the last comes the first.
        more = kernel.compare(
            "slt", kernel.add(column, BLOCK_COLUMNS), kernel.dim(self.step.shape[-1])
        )
        panels = kernel.sub(0, kernel.divmod(column, PANEL)[0])
        if isinstance(
            self.step, WinogradProduct
        ):  # or the next matrix, if this one has served all rows
            last = kernel.compare("eq", kernel.add(first, count), kernel.dim(self.rows))
            matrix = kernel.dim(sizes.ceildiv(self.step.shape[-1], PANEL))
            panels = kernel.add(panels, kernel.choose(last, matrix, 0))
        onward = kernel.mul(kernel.choose(more, _BLOCK_PANELS, panels), operands.panel_stride)
        if length is None:
            self._call(operands, count, column, Piece("false", onward))
            return
        offset = kernel.early("alloca i64")
        with (
            kernel.loop(0, self.taps) as tap,
            kernel.loop(0, operands.run, length, entered=True) as loop,
        ):
            start = kernel.add(kernel.read_word(operands.offsets, tap.index), loop.index)
            kernel.do(f"store i64 {start}, ptr {offset}")
            done = kernel.add(kernel.mul(tap.index, operands.run), loop.index)
            run = kernel.minimum(kernel.sub(operands.run, loop.index), length)
            skipped = kernel.mul(done, operands.depth_stride)
            right = kernel.address(operands.right, skipped, SCALARS[self.step.right.dtype])
            last = kernel.compare("eq", kernel.add(done, run), kernel.mul(self.taps, operands.run))
            following = kernel.choose(
                last, kernel.sub(onward, skipped), kernel.mul(run, operands.depth_stride)
            )
            arguments = operands._replace(offsets=offset, taps=1, run=run, right=right)
            self._call(arguments, count, column, Piece(kernel.compare("ne", done, 0), following))

    def _distant(self, rows: Axis) -> list[Load]:
        """What a shallow product's epilogue touches beyond the caches, and so fetches early."""
        step = self.step
        shallow = sizes.bounds(sizes.product(step.depth))[1] <= _SHALLOW
        each = sizes.product([dim for dim in step.shape if isinstance(dim, int)])
        if not (self.kernel.module.streams and shallow and sizes.is_nonnegative(each - _DISTANT)):
            return []
        touched = [*step.writes(), *list(step.reads())[len(list(step.operands())) :]]
        return [
            x for x in touched if x.strides[rows.place] != 0 and x.strides[-1] == 1 and not x.cost
        ]

    def transform(
        self, stores: list[Store], batch: Point, first: Index, count: Index, column: Index
    ) -> None:
        """Replaces each sum of the block by the value of the last of these stores, if any."""
        if stores:
            self.finish(batch, first, count, column, stores)

    def finish(
        self,
        batch: Point,
        first: Index,
        count: Index,
        column: Index,
        in_place: Sequence[Store] = (),
    ) -> None:
        """Does the step's epilogue for one block, or else `in_place` as `transform` says."""
        kernel, lanes = self.kernel, self.kernel.module.lanes
        step = replace(self.step, stores=list(in_place)) if in_place else self.step
        axes = merge_axes(step.shape, self.row_places, views_of(step.stores))
        columns = Axis(len(step.shape) - 1, step.shape[-1])
        part = (
            None
            if sizes.is_nonnegative(BLOCK_COLUMNS - columns.extent)
            else (column, kernel.add(column, BLOCK_COLUMNS))
        )
        # A vector that steps back must stay within the block.
        last = columns.extent % BLOCK_COLUMNS if isinstance(columns.extent, int) else 1
        kernel.may_repeat = is_repeatable(step) and not 0 < last < lanes and not in_place
        if sum(store.value.cost for store in step.stores) <= _CHEAP_EPILOGUE:
            lanes = kernel.widest(columns, views_of(step.stores), 2)
        elif kernel.module.streams:
            lanes = kernel.chained(columns, views_of(step.stores))
        distant = [] if in_place or not axes else self._distant(axes[-1])
        for row, start in _rows(kernel, batch, axes, first, count):
            line = kernel.sub(kernel.mul(row, BLOCK_COLUMNS), column)
            for point in kernel.along(start, columns, lanes, part):
                place = kernel.add(line, point.indices[columns.place])
                pointer, known = kernel.address(self.result, place, "float"), dict[Any, Vector]()
                kernel.finish(
                    step.stores, point, kernel.read(pointer, self._sums, point.lanes), known
                )
                for view in distant:
                    ahead = kernel.mul(kernel.dim(view.strides[axes[-1].place]), self.block_rows)
                    later = kernel.add(kernel.offset(view, point), ahead)
                    for lane in range(0, point.lanes, PANEL):
                        kernel.prefetch(kernel.element(view, kernel.add(later, lane)), 2)
                if in_place:
                    value = known[step.stores[-1].target.place]
                    kernel.write(pointer, kernel.splat(value, point.lanes))

    def _clear_if_empty(self) -> None:
        """Tiles need a depth, so without one the sums are set here, once for all blocks."""
        kernel, run = self.kernel, self.step.depth[-1]
        if not sizes.is_nonnegative(run - 1):
            zeros = Vector("zeroinitializer", "float32", PANEL)
            empty = kernel.compare("eq", kernel.dim(run), 0)
            with kernel.when(empty), kernel.loop(0, self.most_rows * BLOCK_COLUMNS, PANEL) as loop:
                kernel.write(kernel.address(self.result, loop.index, "float"), zeros)

    def _ordered(self, task: Index, begin: Index, end: Index) -> Index:
        """Every other run of few rows goes backwards, to begin with weights that are cached."""
        kernel, step = self.kernel, self.step
        if step.right.buffer.kind != "packed" or step.batch_rank:
            return task
        columns, depth = sizes.evaluate_shape((step.shape[-1], sizes.product(step.depth)), {})
        if columns <= BLOCK_COLUMNS or columns * depth <= _CACHED_WEIGHTS:
            return task
        odd = kernel.pure(f"trunc i64 {kernel.dim(TURN)} to i1")
        few = kernel.compare("sle", kernel.dim(self.rows), self.most_rows)
        mirrored = kernel.sub(kernel.add(begin, end), kernel.add(task, 1))
        return kernel.choose(kernel.pure(f"and i1 {odd}, {few}"), mirrored, task)

    def batch(self, matrix: Index) -> Point:
        axes = [Axis(*each) for each in enumerate(self.step.shape[: self.step.batch_rank])]
        return self.kernel.unravel(Point({}), axes, matrix)

    def count(self, first: Index) -> Index:
        """The number of rows in the block that begins at `first`."""
        kernel = self.kernel
        rest = kernel.sub(kernel.dim(self.rows), first)
        if self.row_blocks == 1:
            return rest
        return kernel.choose(kernel.compare("sle", rest, self.most_rows), rest, self.block_rows)

    def operands(self, offsets: str, batch: Point, column_block: Index) -> Operands:
        kernel, right = self.kernel, self.step.right
        depth_stride, panel_stride = map(kernel.dim, right.strides[-2:])
        panels = kernel.mul(kernel.mul(column_block, _BLOCK_PANELS), panel_stride)
        start = kernel.element(right, kernel.add(kernel.offset(right, batch), panels))
        left = self.pointers, offsets, self.taps, kernel.dim(self.step.depth[-1])
        return Operands(*left, start, depth_stride, panel_stride, self.result)

    def emit(self) -> None:
        """A task is one block. The tasks of one block of rows are consecutive."""
        kernel, step = self.kernel, self.step
        kernel.work = sizes.product((*step.shape, *step.depth))
        batches = step.shape[: step.batch_rank]
        column_blocks = sizes.ceildiv(step.shape[-1], BLOCK_COLUMNS)
        counts = [sizes.product(batches), self.row_blocks, column_blocks]
        axes = [Axis(place, count) for place, count in enumerate(counts) if count != 1]
        offsets, (begin, end) = self.offsets(), kernel.share(sizes.product(counts))
        self._clear_if_empty()
        with kernel.loop(begin, end) as loop:
            task = kernel.unravel(Point({}), axes, self._ordered(loop.index, begin, end)).indices
            matrix, row_block, column_block = (task.get(place, 0) for place in range(len(counts)))
            batch = self.batch(matrix)
            first = kernel.mul(row_block, self.block_rows)
            count, column = self.count(first), kernel.mul(column_block, BLOCK_COLUMNS)
            new_rows = (kernel.compare("eq", column, 0), kernel.compare("eq", loop.index, begin))
            with kernel.when(kernel.pure(f"or i1 {', '.join(new_rows)}")):
                self.find_rows(batch, first, count)
            operands = self.operands(offsets, batch, column_block)
            if sizes.is_nonnegative(step.depth[-1] - 1):
                self.multiply(operands, first, count, column)
            else:
                with kernel.when(kernel.compare("ne", operands.run, 0)):
                    self.multiply(operands, first, count, column)
            self.finish(batch, first, count, column)


def emit_product(kernel: Kernel, step: Product) -> None:
    if step.group > 1:  # from here on, the depth counts words
        step = replace(step, depth=(*step.depth[:-1], step.depth[-1] // step.group))
    Blocks(kernel, step, kernel.module.streams).emit()
