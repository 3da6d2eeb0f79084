"""Places all temporaries in one arena. Those whose lives do not overlap share a slot."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ....graph import dtypes, sizes
from ....graph.sizes import Dim
from .expressions import Buffer
from .steps import Block, buffers_read, buffers_written


@dataclass
class Arena:
    """Slot i needs `sizes[i]` bytes."""

    sizes: list[Dim] = field(default_factory=list)
    slots: dict[Buffer, int] = field(default_factory=dict)


def _scale(size: Dim) -> tuple[Any, int]:
    """Splits a size into its symbolic part and a factor. Sizes with the same part are ordered.

    The part takes the factor's sign, as both may be negative: `-8 * floordiv(-n, 8)` rounds n up.
    """
    (atoms, factor), *others = terms = sizes.terms(size)
    return (terms, 0) if others else ((atoms, factor < 0), abs(factor))


def plan(block: Block) -> Arena:
    arena = Arena()
    free: dict[Any, list[tuple[int, int]]] = defaultdict(list)

    def take(buffer: Buffer) -> None:
        size = buffer.size * dtypes.to_numpy(buffer.dtype).itemsize
        family, rank = _scale(size)
        slots = free[family]
        if slots:
            # The smallest slot that fits, or else the largest, which grows.
            had, slot = slots.pop(min(bisect_left(slots, (rank, 0)), len(slots) - 1))
            if had < rank:
                arena.sizes[slot] = size
        else:
            slot = len(arena.sizes)
            arena.sizes.append(size)
        arena.slots[buffer] = slot

    def visit(steps: Block) -> None:
        used = [
            [
                buffer
                for buffer in dict.fromkeys((*buffers_written(step), *buffers_read(step)))
                if buffer.kind == "temporary" and buffer.source is steps
            ]
            for step in steps
        ]
        last = {buffer: place for place, buffers in enumerate(used) for buffer in buffers}
        for place, step in enumerate(steps):
            for buffer in used[place]:
                if buffer not in arena.slots:
                    take(buffer)
            for inner in step.blocks():
                visit(inner)
            for slot in (arena.slots[buffer] for buffer in used[place] if last[buffer] == place):
                family, rank = _scale(arena.sizes[slot])
                insort(free[family], (rank, slot))

    visit(block)
    return arena
