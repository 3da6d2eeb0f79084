"""Walks decision trees, several at a time and without a branch on the data.

Each step of a walk waits for two loads in turn, so the processor needs other walks to keep busy.
"""

from __future__ import annotations

import math
from functools import reduce

from ....graph import sizes
from ..schedule.trees import Trees
from ..writer import Index, Vector, i64
from .kernel import Kernel

_WALKS = 8  # in step with each other; with more, their places would not fit the registers
_ROWS = 32  # go through the same trees in turn, while those are in the first-level cache
_WORK_PER_WALK = 400


def _walk(kernel: Kernel, step: Trees, row: Index, roots: list[Index]) -> list[Vector]:
    """The leaves that one row reaches from these nodes."""
    dtype = step.nodes.dtype
    keys = kernel.element(step.keys, kernel.mul(row, step.columns))

    def field(place: Index, index: int) -> Vector:
        offset = kernel.add(kernel.mul(place, 3), index)
        return kernel.read(kernel.element(step.nodes, offset), dtype)

    def masked(x: Vector, size: int) -> str:
        low = kernel.instruction("and", x, kernel.number(size - 1, x))
        return (low if dtype == "int64" else kernel.convert("zext", low, "int64")).name

    def following(place: Index) -> str:
        column = field(place, 1)
        key = kernel.read(kernel.address(keys, masked(column, step.columns), column.type), dtype)
        is_above = kernel.convert(
            "zext", kernel.instruction("icmp sgt", key, field(place, 0)), dtype
        )
        return masked(kernel.instruction("add", field(place, 2), is_above), step.count)

    # A walk moves only forward, so all have ended when the sum of their places stays the same.
    with kernel.loop(0, step.count, 1, [*map(i64, roots), i64(-1)]) as loop:
        *places, before = (value.name for value in loop.values)
        places = [following(place) for place in places]
        total = reduce(kernel.add, list[Index](places))
        done, more = kernel.fresh(), kernel.fresh()
        kernel.do(f"br i1 {kernel.compare('sle', total, before)}, label %{done}, label %{more}")
        kernel.label(more)
        loop.values = [i64(each) for each in (*places, total)]
    kernel.do(f"br label %{done}")
    kernel.label(done)
    return [kernel.cast(field(place, 1), "int32") for place in places]


def emit_trees(kernel: Kernel, step: Trees) -> None:
    (rows, trees), walks = step.shape, math.gcd(step.shape[1], _WALKS)
    kernel.work = rows * trees * _WORK_PER_WALK
    with kernel.loop(*kernel.share(sizes.ceildiv(rows, _ROWS))) as block:
        first = kernel.mul(block.index, _ROWS)
        end = kernel.minimum(kernel.add(first, _ROWS), kernel.dim(rows))
        with kernel.loop(0, trees, walks) as group, kernel.loop(first, end, entered=True) as row:
            roots = [kernel.add(group.index, walk) for walk in range(walks)]
            for root, leaf in zip(roots, _walk(kernel, step, row.index, roots), strict=True):
                place = kernel.add(kernel.mul(row.index, trees), root)
                kernel.write(kernel.element(step.leaves, place), leaf)
