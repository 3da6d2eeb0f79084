"""XLA's windows, which start where the data says. A start is clamped so that the window fits."""

from __future__ import annotations

from ....graph.ir import Value
from ..op import Op
from ..registry import Result, register_op


def _starts(op: Op, index: int) -> list[Value]:
    rank = op.value(0).rank
    starts = op.b.coerce(op.value(index), [rank], "the start of a window")
    return [op.b.element(starts, axis) for axis in range(rank)]


@register_op("XlaDynamicSlice", "T Tindices")
def _dynamic_slice(op: Op) -> Result:
    x, window = op.value(0), op.dims(2)
    if len(window) != x.rank:
        op.refuse(f"a window of rank {len(window)} does not fit {x}")
    return op.b.dynamic_slice(x, _starts(op, 1), window)


@register_op("XlaDynamicUpdateSlice", "T Tindices")
def _dynamic_update_slice(op: Op) -> Result:
    x, update = op.value(0), op.value(1)
    if update.rank != x.rank:
        op.refuse(f"the update {update} does not have the rank of {x}")
    return op.b.dynamic_update(x, update, _starts(op, 2))
