"""Fuses each elementwise step into its producer, and drops the stores that nothing reads."""

from __future__ import annotations

from collections import Counter

from ....graph import sizes
from ....graph.sizes import Shape
from . import expressions as ex
from .expressions import Buffer, Load
from .steps import Block, Map, Step, Store, buffers_read, buffers_written, walk

# These bound the size of a kernel, and the time that LLVM takes for it.
MAX_FUSED_COST = 160
MAX_FUSED_STORES = 24


def _reshaped(step: Map, shape: Shape) -> list[Store] | None:
    if step.shape == shape:
        return step.stores
    change = ex.reshaping(step.shape, shape)
    try:
        return [Store(ex.moved(s.target, change), ex.remap(s.value, change)) for s in step.stores]
    except ex.NotAView:
        return None


def _accesses(stores: list[Store]) -> list[Load]:
    return [load for s in stores for expr in (s.target, s.value) for load in ex.loads(expr)]


def _independent(first: Map, earlier: list[Store], later: list[Store]) -> bool:
    """Whether both lists can share a loop: what one writes, the other uses at the same index."""
    written = {store.target.buffer.root for store in (*earlier, *later)}
    if any(load.buffer.root in written for load in first.operands()):
        return False
    before, after = _accesses(earlier), _accesses(later)
    shared = written & {x.buffer.root for x in before} & {x.buffer.root for x in after}
    loads = [load for load in (*before, *after) if load.buffer.root in shared]
    return not any(x.lookups for x in loads) and len({x.place for x in loads}) == len(shared)


def join(first: Step, second: Step) -> bool:
    """Adds the stores of `second` to `first`, if they can run position by position."""
    if not isinstance(first, Map) or type(second) is not Map:
        return False
    stores = [*first.stores, *second.stores]
    if len(stores) > MAX_FUSED_STORES or sum(s.value.cost for s in stores) > MAX_FUSED_COST:
        return False
    if first.shape != second.shape and sizes.product(first.shape) != sizes.product(second.shape):
        return False
    shape, earlier, later = first.shape, first.stores, _reshaped(second, first.shape)
    if later is None and type(first) is Map:
        shape, earlier, later = second.shape, _reshaped(first, second.shape) or [], second.stores
    if not earlier or not later or not _independent(first, earlier, later):
        return False
    first.shape, first.stores = shape, [*earlier, *later]
    return True


def fuse(block: Block) -> None:
    """Merges each step into the latest earlier step that it depends on, where `join` allows."""
    fused: Block = []
    last_write: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for step in block:
        for inner in step.blocks():
            fuse(inner)
        read, written = buffers_read(step), buffers_written(step)
        waits = [*(last_write.get(b, -1) for b in read), *(last_use.get(b, -1) for b in written)]
        place = max(waits, default=-1)
        if place < 0 or not join(fused[place], step):
            place = len(fused)
            fused.append(step)
        last_write.update(dict.fromkeys(written, place))
        for buffer in (*read, *written):
            last_use[buffer] = max(place, last_use.get(buffer, -1))
    block[:] = fused


def drop_unread(block: Block) -> None:
    """Keeps temporaries out of memory unless another step reads them."""
    readers = Counter(load.buffer.root for step in walk(block) for load in step.reads())

    def sweep(steps: Block) -> None:
        kept = []
        for step in reversed(steps):
            for inner in step.blocks():
                sweep(inner)
            if isinstance(step, Map):
                for store in step.stores:
                    buffer = store.target.buffer.root
                    store.kept = buffer.kind != "temporary" or readers[buffer] > 0
                if 0 in step.shape or not any(store.kept for store in step.stores):
                    readers.subtract(load.buffer.root for load in step.reads())
                    continue
            kept.append(step)
        steps[:] = kept[::-1]

    sweep(block)
