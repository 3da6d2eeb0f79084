"""Stable orders by int64 keys: a bottom-up merge sort, or a selection of the first few."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import sizes
from ..schedule.steps import Sort
from ..writer import Function, Index, i64
from .kernel import Kernel

_WORK_PER_KEY = 400
_LAST = 2**63 - 1


def _merge(code: Function, keys: str, source: str, target: str, bounds: list[Index]) -> None:
    """Merges the two sorted runs between the three bounds, without a branch on the keys."""
    start, middle, stop = bounds
    with code.loop(start, stop, 1, [i64(start)]) as loop:
        left = loop.values[0].name
        right = code.add(middle, code.sub(loop.index, left))
        first, second = (
            code.read_word(source, code.minimum(place, code.sub(stop, 1)))
            for place in (left, right)
        )
        in_order = code.compare("sle", code.read_word(keys, first), code.read_word(keys, second))
        takes_left = code.pure(f"or i1 {in_order}, {code.compare('sge', right, stop)}")
        takes_left = code.pure(f"and i1 {takes_left}, {code.compare('slt', left, middle)}")
        taken = i64(code.choose(takes_left, first, second))
        code.write(code.address(target, loop.index), taken)
        loop.values = [i64(code.choose(takes_left, code.add(left, 1), left))]


def _precedes(code: Function, a: Sequence[Index], b: Sequence[Index]) -> str:
    """Compares two pairs of a key and its position."""
    tied = code.pure(f"and i1 {code.compare('eq', a[0], b[0])}, {code.compare('slt', a[1], b[1])}")
    return code.pure(f"or i1 {code.compare('slt', a[0], b[0])}, {tied}")


def _select(code: Function, keys: str, length: Index, best: Sequence[str], count: Index) -> None:
    """Keeps the best keys so far and their positions, in order, in the two arrays of `best`."""
    with code.loop(0, count) as loop:
        for array in best:
            code.do(f"store i64 {_LAST}, ptr {code.address(array, loop.index)}")
    with code.loop(0, length) as each:
        new = [i64(x) for x in (code.read_word(keys, each.index), each.index)]
        worst = [code.read_word(array, code.sub(count, 1)) for array in best]
        belongs = _precedes(code, [x.name for x in new], worst)
        with code.when(belongs), code.loop(0, count, 1, new) as loop:
            moving, held = (
                [x.name for x in loop.values],
                [code.read_word(x, loop.index) for x in best],
            )
            swaps = _precedes(code, moving, held)
            for side, array in enumerate(best):
                stays = code.choose(swaps, moving[side], held[side])
                code.do(f"store i64 {stays}, ptr {code.address(array, loop.index)}")
                loop.values[side] = i64(code.choose(swaps, held[side], moving[side]))


def _sort(code: Function, keys: str, length: Index, order: str, spare: str) -> None:
    highest = code.maximum(code.sub(length, 1), 0)
    passes = code.sub(64, code.pure(f"call i64 @llvm.ctlz(i64 {highest}, i1 false)"))

    def holder(remaining: Index) -> str:
        """Each pass moves the positions to the other buffer, and the last one to `order`."""
        odd = code.pure(f"trunc i64 {remaining} to i1")
        return code.pure(f"select i1 {odd}, ptr {spare}, ptr {order}")

    with code.loop(0, length) as each:
        code.do(f"store i64 {each.index}, ptr {code.address(holder(passes), each.index)}")
    with code.loop(0, passes) as turn:
        remaining, width = code.sub(passes, turn.index), code.pure(f"shl i64 1, {turn.index}")
        source, target = holder(remaining), holder(code.sub(remaining, 1))
        pairs = code.add(code.pure(f"lshr i64 {highest}, {code.add(turn.index, 1)}"), 1)
        with code.loop(0, pairs) as pair:
            start = code.mul(pair.index, code.mul(width, 2))
            ends = [code.add(start, code.mul(width, runs)) for runs in range(3)]
            _merge(code, keys, source, target, [code.minimum(end, length) for end in ends])


def emit_sort(kernel: Kernel, step: Sort) -> None:
    kernel.work = sizes.product(step.shape) * _WORK_PER_KEY
    length, count = kernel.dim(step.shape[1]), kernel.dim(step.count)
    with kernel.loop(*kernel.share(step.shape[0])) as rows:
        keys = kernel.element(step.keys, kernel.mul(rows.index, length))
        order, spare = (
            kernel.element(x, kernel.mul(rows.index, count)) for x in (step.order, step.spare)
        )
        if count == length:
            _sort(kernel, keys, length, order, spare)
        else:
            _select(kernel, keys, length, (spare, order), count)
