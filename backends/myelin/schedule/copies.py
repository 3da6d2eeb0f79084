"""Removes copies: the producer writes straight to the target, so loop state changes in place."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from ....graph import sizes
from . import expressions as ex
from .expressions import Buffer, Load
from .steps import Block, Map, Step, buffers_read, buffers_written


def copied(step: Step) -> tuple[Buffer, Buffer] | None:
    """The source and the target, if the step only copies one whole buffer to another."""
    if type(step) is not Map or len(step.stores) != 1:
        return None
    source, target = step.stores[0].value, step.stores[0].target
    if not isinstance(source, Load):
        return None
    size = sizes.product(step.shape)
    for load in (source, target):
        if load != ex.whole(load.buffer, step.shape) or load.buffer.size != size:
            return None
    return source.buffer.root, target.buffer.root


def _can_overwrite(step: Step, source: Buffer, target: Buffer) -> bool:
    """Whether the step reads each element of `target` only where it writes it in `source`."""
    if type(step) is not Map or len(step.stores) != 1:
        return False
    written = step.stores[0].target
    return written.buffer.root is source and all(
        load.place[1:] == written.place[1:] and not load.lookups
        for load in step.reads()
        if load.buffer.root is target
    )


def merge_copied(block: Block) -> None:
    """Makes a copy's source an alias of its target, where no step would see the difference."""
    for step in block:
        for inner in step.blocks():
            merge_copied(inner)
    # The rising positions of the steps that use a buffer, and of those that write it.
    uses: dict[Buffer, list[int]] = defaultdict(list)
    writes: dict[Buffer, list[int]] = defaultdict(list)
    for place, step in enumerate(block):
        written = set(buffers_written(step))
        for buffer in written:
            writes[buffer].append(place)
        for buffer in written.union(buffers_read(step)):
            uses[buffer].append(place)

    def can_merge(source: Buffer, target: Buffer, place: int) -> bool:
        if source.kind != "temporary" or source.source is not block:
            return False
        first, last = uses[source][0], uses[source][-1]
        if bisect_right(writes[source], place) < len(writes[source]):
            return False
        if bisect_right(writes[target], last) > bisect_right(writes[target], place):
            return False
        start = bisect_left(uses[target], first)
        if uses[target][start] == first < place:
            return uses[target][start + 1] == place and _can_overwrite(block[first], source, target)
        return uses[target][start] == place

    for place in reversed(range(len(block))):
        pair = copied(block[place])
        if pair is None:
            continue
        source, target = pair
        if source is not target and can_merge(source, target, place):
            source.merged = target
            for positions in (uses, writes):
                for position in set(positions.pop(source, ())):
                    at = bisect_left(positions[target], position)
                    if positions[target][at : at + 1] != [position]:
                        insort(positions[target], position)


def drop_idle_copies(block: Block) -> None:
    block[:] = [step for step in block if not (pair := copied(step)) or pair[0] is not pair[1]]
    for step in block:
        for inner in step.blocks():
            drop_idle_copies(inner)
