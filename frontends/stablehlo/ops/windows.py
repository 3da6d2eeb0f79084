"""`reduce_window`: pooling, running totals, and any other window tap by tap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import reductions, shapes
from ....graph.nn.shapes import move_axis
from ....graph.sizes import Dim
from ..op import HloOp, register
from .reductions import fold_rows
from .regions import combined, is_identity, reduction_kind

_MAX_TAPS = 1024
_MAX_POOLED_AXES = 3


class _Axis(NamedTuple):
    width: Dim
    stride: int
    spacing: int  # of the input's elements
    dilation: int  # of the window's
    low: Dim
    high: Dim

    @property
    def is_dense(self) -> bool:
        return self.spacing == self.dilation == 1


_UNTOUCHED = _Axis(1, 1, 1, 1, 0, 0)


def _axes(op: HloOp, count: int) -> list[_Axis]:
    if op.type == "reduce_window":
        widths = op.attrs["window_dimensions"]
        names = ("window_strides", "base_dilations", "window_dilations")
        steps = [op.attrs.get(name, [1] * len(widths)) for name in names]
        padding = list(itertools.chain(*op.attrs.get("padding", [(0, 0)] * len(widths))))
    else:
        widths, padding = op.dims(2 * count), op.dims(2 * count + 4)
        steps = [op.integers(2 * count + place) for place in (1, 2, 3)]
    return [_Axis(*each) for each in zip(widths, *steps, padding[::2], padding[1::2], strict=True)]


def _running_direction(b: Builder, axis: _Axis, length: Dim) -> bool | None:
    """If the windows are the prefixes of an axis, False; if its suffixes, True."""
    if axis.is_dense and axis.stride == 1 and b.same(axis.width, length):
        for reverse, (long, none) in enumerate([(axis.low, axis.high), (axis.high, axis.low)]):
            if none == 0 and b.same(long, length - 1):
                return bool(reverse)
    return None


def _pooled(b: Builder, kind: str, x: Value, axes: Sequence[_Axis], active: range) -> Value:
    """Pools over some neighbouring axes. Those before are the batch, and those after channels."""
    if kind == "min":
        return b.unary("neg", _pooled(b, "max", b.unary("neg", x), axes, active))
    before, space, after = (
        x.shape[: active.start],
        [axes[a] for a in active],
        x.shape[active.stop :],
    )
    x = b.reshape(x, [sizes.product(before), *(x.shape[a] for a in active), sizes.product(after)])
    widths = sizes.evaluate_shape(tuple(axis.width for axis in space), {})
    y = b.pool(kind, x, widths, [a.stride for a in space], [(a.low, a.high) for a in space])
    return b.reshape(y, [*before, *y.shape[1:-1], *after])


def _as_primitive(b: Builder, kind: str, x: Value, axes: Sequence[_Axis]) -> Value | None:
    active = [place for place, axis in enumerate(axes) if axis != _UNTOUCHED]
    if not active or not all(axis.is_dense for axis in axes):
        return None
    if all(b.same(axes[a].width, x.shape[a]) and axes[a].low == axes[a].high == 0 for a in active):
        return b.reduce(kind, x, active, keepdims=True)
    span = range(active[0], active[-1] + 1)
    if (
        kind != "mul"
        and x.dtype in dtypes.FLOATS
        and len(span) <= _MAX_POOLED_AXES
        and sizes.is_static(axis.width for axis in axes)
        and all(sizes.is_nonnegative(end) for axis in axes for end in (axis.low, axis.high))
    ):
        return _pooled(b, kind, x, axes, span)
    return None


def _by_taps(
    op: HloOp, xs: Sequence[Value], starts: Sequence[Value], axes: Sequence[_Axis]
) -> list[Value]:
    b, widths = op.b, [axis.width for axis in axes]
    fixed = [width for width in widths if isinstance(width, int)]
    if len(fixed) < len(widths) or math.prod(fixed) > _MAX_TAPS:
        op.refuse(f"a window of this kind must have a fixed size of at most {_MAX_TAPS}: {widths}")
    gaps, padding = [a.spacing - 1 for a in axes], [(a.low, a.high) for a in axes]
    xs = [
        shapes.pad(b, shapes.dilate(b, x, gaps, s), padding, fill=s)
        for x, s in zip(xs, starts, strict=True)
    ]
    shape = [
        sizes.maximum((dim - (axis.width - 1) * axis.dilation - 1) // axis.stride + 1, 0)
        for dim, axis in zip(xs[0].shape, axes, strict=True)
    ]
    totals = [b.broadcast(start, shape) for start in starts]
    for tap in itertools.product(*map(range, fixed)):
        first = [place * axis.dilation for place, axis in zip(tap, axes, strict=True)]
        taken = [b.slice(x, first, shape, [a.stride for a in axes], in_bounds=True) for x in xs]
        totals = combined(op, [*totals, *taken])
    return totals


@register(
    "reduce_window", "window_dimensions window_strides base_dilations window_dilations padding"
)
@register("@stablehlo.dynamic_reduce_window")
def _reduce_window(op: HloOp) -> Sequence[Value]:
    b, count = op.b, len(op.instruction.results)
    xs, starts, axes = op.values[:count], op.values[count : 2 * count], _axes(op, count)
    kind = reduction_kind(op.regions[0])
    kind = kind if kind and is_identity(op, kind, starts[0]) else None
    active = [place for place, axis in enumerate(axes) if axis != _UNTOUCHED]
    if len(active) == 1:
        (axis,) = active
        reverse = _running_direction(b, axes[axis], xs[0].shape[axis])
        if reverse is not None and kind:
            return [reductions.cumulate(b, kind, xs[0], axis, reverse=reverse)]
        if reverse is not None:
            rows = fold_rows(op, [move_axis(b, x, axis, 0) for x in xs], starts, reverse=reverse)[1]
            return [move_axis(b, y, 0, axis) for y in rows]
    result = _as_primitive(b, kind, xs[0], axes) if kind else None
    return [result] if result else _by_taps(op, xs, starts, axes)
