"""The kernel of attention, which holds only one block of scores at a time.

This is FlashAttention's online softmax. For each row it keeps the largest score so far, and the
sums of the weights and of the weighted values relative to it. A larger score rescales both.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....graph import sizes
from ..abi import PANEL
from ..mathlib.exp import exp_of_negative
from ..mathlib.terms import Term
from ..schedule.steps import Attention, Product
from ..writer import Index, Vector, i64
from .kernel import Kernel, Point
from .products import Blocks
from .tiles import BLOCK_COLUMNS, SPARE_ROWS, Form, Operands, Piece, call_block

# Not minus infinity, so that a block in which all keys are masked gives weights of zero.
_LOWEST = float(np.finfo(np.float32).min)


def _folded(x: Term, lanes: int, combine: Callable[[Term, Term], Term]) -> Term:
    while x.value.lanes > lanes:
        half = x.value.lanes // 2
        halves = (x.code.shuffle(x.value, x.value, range(at, at + half)) for at in (0, half))
        x = combine(*map(x.beside, halves))
    return x


def _larger(a: Term, b: Term) -> Term:
    """It may drop a NaN, which still reaches the row's sum as its own weight."""
    return (a > b).select(a, b)


class _Attention:
    def __init__(self, kernel: Kernel, step: Attention) -> None:
        self.kernel, self.step, self.lanes = kernel, step, kernel.module.lanes
        self.scores = Blocks(kernel, step.scores, streams=False)
        # Its left operand is the block of weights, which `emit` points it to.
        keys, unused = step.scores.shape[-1:], step.scores.left
        mixing = Product(step.shape, step.stores, step.scores.batch_rank, keys, unused, step.values)
        self.mixing = Blocks(kernel, mixing, streams=False)
        features = sizes.evaluate(step.shape[-1], {})
        # For each block of features: the first, how many there are, and where their sums are.
        self.outputs = [
            (first, min(BLOCK_COLUMNS, features - first), self._room(BLOCK_COLUMNS))
            for first in range(0, features, BLOCK_COLUMNS)
        ]
        self.largest, self.shrinking, self.totals = map(self._room, (1, 1, self.lanes))

    def _room(self, each: int) -> str:
        return self.kernel.early(f"alloca [{self.scores.most_rows * each} x float], align 64")

    def _get(self, base: str, row: Index, stride: int, lanes: int | None = None) -> Term:
        place = self.kernel.address(base, self.kernel.mul(row, stride), "float")
        return Term(self.kernel, self.kernel.read(place, "float32", lanes or stride))

    def _put(self, base: str, row: Index, stride: int, x: Term) -> None:
        self.kernel.write(self.kernel.address(base, self.kernel.mul(row, stride), "float"), x.value)

    def _splat(self, x: Term, lanes: int) -> Term:
        return x.beside(self.kernel.splat(x.value, lanes))

    def _whole_vectors(self, width: int) -> int:
        return -(-width // self.lanes) * self.lanes

    def _clear(self, count: Index) -> None:
        zero = Term(self.kernel, Vector("0.0", "float32", 1))
        with self.kernel.loop(0, count) as row:
            self._put(self.largest, row.index, 1, zero.like(_LOWEST))
            self._put(self.totals, row.index, self.lanes, self._splat(zero, self.lanes))
            self._clear_sums(row.index)

    def _clear_sums(self, row: Index) -> None:
        for _, width, sums in self.outputs:
            zeros = Vector("zeroinitializer", "float32", self._whole_vectors(width))
            self._put(sums, row, BLOCK_COLUMNS, Term(self.kernel, zeros))

    def _score(self, batch: Point, first: Index, count: Index, key: Index) -> None:
        """Leaves the scores of a block of keys in the result of `scores`."""
        scores, block = self.scores, self.kernel.divmod(key, BLOCK_COLUMNS)[0]
        scores.multiply(scores.operands(scores.offsets(), batch, block), first, count, key)
        scores.transform(scores.step.stores, batch, first, count, key)

    def _pad(self, count: Index, width: Index, span: int) -> None:
        """Fills each row of `width` scores up to `span` with minus infinity."""
        kernel, result = self.kernel, self.scores.result
        with kernel.when(kernel.compare("ne", width, span)):
            places = ", ".join(f"i8 {lane}" for lane in range(span))
            ramp = Vector(f"<{places}>", "int8", span)
            inside = Term(kernel, kernel.apply("lt", ramp, kernel.cast(i64(width), "int8")))
            with kernel.loop(0, count) as row:
                line = self._get(result, row.index, BLOCK_COLUMNS, span)
                self._put(result, row.index, BLOCK_COLUMNS, inside.select(line, -math.inf))

    def _weigh(self, count: Index, span: int) -> None:
        """Turns the scores into weights. Short loops let the processor overlap several rows."""
        kernel, result, lanes = self.kernel, self.scores.result, self.lanes
        with kernel.loop(0, count) as row:
            old = self._get(self.largest, row.index, 1)
            new = _larger(
                _folded(self._get(result, row.index, BLOCK_COLUMNS, span), 1, _larger), old
            )
            self._put(self.largest, row.index, 1, new)
            self._put(self.shrinking, row.index, 1, old - new)
        with kernel.loop(0, count, 8) as row:
            shrinking = exp_of_negative(self._get(self.shrinking, row.index, 1, 8))
            self._put(self.shrinking, row.index, 1, shrinking)
        with kernel.loop(0, count) as row:
            largest = self._splat(self._get(self.largest, row.index, 1), span)
            weights = exp_of_negative(self._get(result, row.index, BLOCK_COLUMNS, span) - largest)
            self._put(result, row.index, BLOCK_COLUMNS, weights)
            shrinking = self._get(self.shrinking, row.index, 1)
            total = self._get(self.totals, row.index, lanes).mul_add(
                self._splat(shrinking, lanes), _folded(weights, lanes, Term.__add__)
            )
            self._put(self.totals, row.index, lanes, total)
            self._scale(row.index, shrinking)

    def _scale(self, row: Index, factor: Term) -> None:
        for _, width, sums in self.outputs:
            line = self._get(sums, row, BLOCK_COLUMNS, self._whole_vectors(width))
            self._put(sums, row, BLOCK_COLUMNS, line * self._splat(factor, line.value.lanes))

    def _mix(self, batch: Point, count: Index, key: Index, keys: Index, row: Index = 0) -> None:
        """Adds the weighted values of a block of keys to the sums, from `row` on."""
        kernel, mixing = self.kernel, self.mixing
        form = Form("float32", 1, pieces=True)
        for first, width, sums in self.outputs:
            whole = mixing.operands(kernel.module.constant(bytes(8)), batch, first // BLOCK_COLUMNS)
            right = kernel.address(whole.right, kernel.mul(key, whole.depth_stride), "float")
            result = kernel.address(sums, kernel.mul(row, BLOCK_COLUMNS), "float")
            operands: Operands = whole._replace(run=keys, right=right, result=result)
            call_block(kernel, form, width, operands, count, Piece("true", 0))

    def _repair(self, batch: Point, first: Index, row: Index, total: Term) -> None:
        """Computes a row again if its softmax is NaN, which a mask or a guard may replace."""
        kernel, keys = self.kernel, self.kernel.dim(self.step.scores.shape[-1])
        weight = total.like(math.nan)
        if self.step.is_safe:
            weight = total.equals(0).select(0, weight)
        self._clear_sums(row)
        with kernel.loop(0, keys, BLOCK_COLUMNS) as key:
            self._put(self.scores.result, 0, BLOCK_COLUMNS, self._splat(weight, BLOCK_COLUMNS))
            self.scores.transform(self.step.repairing, batch, kernel.add(first, row), 1, key.index)
            width = kernel.minimum(kernel.sub(keys, key.index), BLOCK_COLUMNS)
            self._mix(batch, 1, key.index, width, row)

    def _finish(self, batch: Point, first: Index, count: Index) -> None:
        kernel = self.kernel
        # Without keys the result is zero, as that of any empty product is.
        empty = kernel.compare("eq", kernel.dim(self.step.scores.shape[-1]), 0)
        with kernel.loop(0, count) as row:
            total = _folded(self._get(self.totals, row.index, self.lanes), 1, Term.__add__)
            total = total.beside(Vector(empty, "bool", 1)).select(1, total)
            if self.step.repairing or self.step.is_safe:
                is_defined = total > 0
                with kernel.when(kernel.apply("not", is_defined.value).name):
                    self._repair(batch, first, row.index, total)
                total = is_defined.select(total, 1)
            self._scale(row.index, total.like(1) / total)
        for column, _, sums in self.outputs:
            self.mixing.result = sums
            self.mixing.finish(batch, first, count, column)

    def emit(self) -> None:
        """A task is one block of rows."""
        kernel, scores, mixing = self.kernel, self.scores, self.mixing
        keys = kernel.dim(scores.step.shape[-1])
        kernel.work = sizes.product(scores.step.shape) * (
            scores.step.depth[0] + self.step.shape[-1]
        )
        with kernel.loop(0, scores.most_rows + SPARE_ROWS) as row:
            start = kernel.mul(kernel.minimum(row.index, scores.most_rows - 1), BLOCK_COLUMNS)
            weights = kernel.address(scores.result, start, "float")
            kernel.do(f"store ptr {weights}, ptr {kernel.address(mixing.pointers, row.index)}")
        counts = sizes.product(scores.step.shape[: scores.step.batch_rank]), scores.row_blocks
        with kernel.loop(*kernel.share(sizes.product(counts))) as loop:
            matrix, block = kernel.divmod(loop.index, kernel.dim(counts[1]))
            first = kernel.mul(block, scores.block_rows)
            count, batch = scores.count(first), scores.batch(matrix)
            scores.find_rows(batch, first, count)
            self._clear(count)
            with kernel.loop(0, keys, BLOCK_COLUMNS) as key:
                width = kernel.minimum(kernel.sub(keys, key.index), BLOCK_COLUMNS)
                self._score(batch, first, count, key.index)
                for test, span in (("sle", PANEL), ("sgt", BLOCK_COLUMNS)):
                    with kernel.when(kernel.compare(test, width, PANEL)):
                        self._pad(count, width, span)
                        self._weigh(count, span)
                scores.transform(self.step.masking, batch, first, count, key.index)
                self._mix(batch, count, key.index, width)
            self._finish(batch, first, count)


def emit_attention(kernel: Kernel, step: Attention) -> None:
    _Attention(kernel, step).emit()
