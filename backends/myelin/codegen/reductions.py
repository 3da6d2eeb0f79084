"""Kernels that combine values along axes: reductions, pools, narrow products and running totals.

Lanes go along whichever axis is contiguous: the last reduced one, or else the last kept one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph import dtypes, kernels, sizes
from ..schedule import expressions as ex
from ..schedule.steps import Cumulate, Reduce
from ..writer import Vector, i64, literal
from .depthwise import emit_depthwise
from .kernel import Axis, Kernel, Point, Segment, is_contiguous, is_repeatable, merge_axes, views_of

# Float32 reductions that may be longer than this accumulate in float64.
_SHORT = {"add": 256, "dot": 1 << 14, "mul": 0}
_MAX_UNROLLED = 5
# Independent vectors in flight, to hide the latency of one addition.
_CHAINS = 4
# Only expressions up to this cost are written out several times.
_CHEAP = 6


def _identity(kind: str, dtype: str) -> Vector:
    return literal(ex.constant(kernels.identity(kind, dtype), dtype).data, dtype)


class _Reduction:
    def __init__(self, kernel: Kernel, step: Reduce) -> None:
        self.kernel, self.step = kernel, step
        self.kind = "add" if step.kind == "dot" else step.kind
        self.dtype = step.value.dtype
        longest = sizes.bounds(sizes.product(step.extent))[1]
        if self.dtype == "float32" and longest > _SHORT.get(step.kind, longest):
            self.dtype = "float64"

    def start(self, lanes: int) -> Vector:
        return self.kernel.splat(_identity(self.kind, self.dtype), lanes)

    def finish(self, point: Point, total: Vector) -> None:
        self.kernel.finish(self.step.stores, point, self.kernel.cast(total, self.step.value.dtype))

    def _include(
        self, total: Vector, point: Point, known: dict[Any, Vector] | None = None
    ) -> Vector:
        kernel, value = self.kernel, self.step.value
        if self.step.kind == "dot" and self.dtype in dtypes.FLOATS and isinstance(value, ex.Apply):
            factors = [kernel.evaluate(x, point, known) for x in value.operands]
            factors = [kernel.splat(kernel.cast(x, self.dtype), total.lanes) for x in factors]
            return kernel.call("@llvm.fmuladd", *factors, total)
        term = kernel.cast(kernel.evaluate(value, point, known), self.dtype)
        return kernel.apply(self.kind, term, total)

    def _include_rows(self, totals: list[Vector], rows: Point, inner: Point) -> list[Vector]:
        """Each of the lanes of `rows` has a total. What they all read is loaded once."""
        results: list[Vector] = []
        known: dict[Any, Vector] = {}
        for lane, total in enumerate(totals):
            point = inner
            if rows.lanes > 1:
                point = inner.at(rows.axis, self.kernel.add(rows.indices[rows.axis], lane))
                for load in ex.loads(self.step.value):
                    if load.lookups or load.strides[rows.axis] != 0:
                        known.pop(load.place, None)
            results.append(self._include(total, point, known))
        return results

    def across(self, point: Point, axes: Sequence[Axis], total: Vector) -> Vector:
        """Each lane has a result of its own."""
        if not axes:
            return self._include(total, point)
        (place, extent), rest = axes[0], axes[1:]
        unrolls = not rest and self.step.value.cost <= _CHEAP
        if unrolls and isinstance(extent, int) and extent <= _MAX_UNROLLED:
            for index in range(extent):
                total = self._include(total, point.at(place, index))
            return total
        with self.kernel.loop(0, self.kernel.dim(extent), 1, [total]) as loop:
            loop.values = [self.across(point.at(place, loop.index), rest, loop.values[0])]
        return loop.values[0]

    def _sweep(
        self,
        rows: Point,
        point: Point,
        axes: Sequence[Axis],
        segment: Segment,
        totals: list[Vector],
    ) -> list[Vector]:
        """Covers one segment of the last axis, at every position of the others."""
        place, extent = axes[0]
        start, stop, lanes = segment if len(axes) == 1 else (0, self.kernel.dim(extent), 1)
        with self.kernel.loop(start, stop, lanes, totals) as loop:
            inner = point.at(place, loop.index, lanes)
            if len(axes) == 1:
                loop.values = self._include_rows(loop.values, rows, inner)
            else:
                loop.values = self._sweep(rows, inner, axes[1:], segment, loop.values)
        return loop.values

    def _resized(self, total: Vector, lanes: int) -> Vector:
        """The same partial result in a power of two lanes."""
        kernel = self.kernel
        if total.lanes == 1 < lanes:
            return kernel.assemble([total, *[self.start(1)] * (lanes - 1)])
        if total.lanes & (total.lanes - 1) or total.lanes < lanes:
            wider = range(max(lanes, 1 << (total.lanes - 1).bit_length()))
            total = kernel.shuffle(
                total, self.start(total.lanes), [min(i, total.lanes) for i in wider]
            )
        while total.lanes > lanes:
            half = total.lanes // 2
            halves = (kernel.shuffle(total, total, range(at, at + half)) for at in (0, half))
            total = kernel.apply(self.kind, *halves)
        return total

    def _transposed(self, totals: list[Vector]) -> Vector:
        """Lane i of the result combines the lanes of `totals[i]`. There are as many as lanes."""
        kernel, lanes = self.kernel, len(totals)
        while len(totals) > 1:
            # Pairs within 128 bits are cheap, so those go first.
            group, width = (4, 1) if 4 * len(totals) > lanes else (lanes, 4)
            masks = [_alternate(lanes, group, width, odd) for odd in (0, 1)]
            totals = [
                kernel.apply(self.kind, *(kernel.shuffle(a, b, mask) for mask in masks))
                for a, b in zip(totals[::2], totals[1::2], strict=True)
            ]
        return totals[0]

    def along(self, rows: Point, axes: Sequence[Axis], widest: int) -> Vector:
        """Vectors run along the last reduced axis, for each of the lanes of `rows`."""
        kernel, totals = self.kernel, list[Vector]()
        for segment in kernel.segments(axes[-1].extent, widest):
            parts = self._sweep(rows, rows, axes, segment, [self.start(segment[2])] * rows.lanes)
            lanes = 1 if segment[2] == rows.lanes == 1 else kernel.module.lanes
            totals = [
                kernel.apply(self.kind, self._resized(total, lanes), self._resized(part, lanes))
                for total, part in zip(totals, parts, strict=False)
            ] or parts
        if rows.lanes == 1:
            return self._resized(totals[0], 1)
        return self._transposed([self._resized(total, rows.lanes) for total in totals])


def _alternate(lanes: int, group: int, width: int, odd: int) -> list[int]:
    """A shuffle: in each group, every other run of `width` lanes of one vector, then another."""
    return [
        source + start + run + lane
        for start in range(0, lanes, group)
        for source in (0, lanes)
        for run in range(odd * width, group, 2 * width)
        for lane in range(width)
    ]


def _arg(kernel: Kernel, step: Reduce, point: Point, axes: Sequence[Axis]) -> Vector:
    kind = step.kind.removeprefix("arg")
    first = [_identity(kind, step.value.dtype), i64(0)]
    extent = kernel.dim(axes[0].extent) if axes else 0
    with kernel.loop(0, extent, 1, [kernel.splat(x, point.lanes) for x in first]) as loop:
        best, place = loop.values
        value = kernel.evaluate(step.value, point.at(len(step.shape), loop.index))
        # Written as "not worse", so that a NaN wins, unless one has won already.
        pair = (value, best) if kind == "max" else (best, value)
        better = kernel.apply("not", kernel.apply("le", *pair))
        better = kernel.apply("and", better, kernel.apply("eq", best, best))
        index = i64(loop.index)
        loop.values = [
            kernel.apply("select", better, *xs) for xs in ((value, best), (index, place))
        ]
    return loop.values[1]


def emit_reduce(kernel: Kernel, step: Reduce) -> None:
    space, rank, lanes = (*step.shape, *step.extent), len(step.shape), kernel.module.lanes
    kernel.work = sizes.product(space) * (2 + step.value.cost)
    kernel.may_repeat = is_repeatable(step)
    views = list(ex.views(step.value))
    kept = merge_axes(space, range(rank), [*views, *views_of(step.stores)])
    gone = merge_axes(space, range(rank, len(space)), views)
    if step.kind.startswith("arg"):
        for point in kernel.points(kept, lanes if is_contiguous(kept, views) else 1):
            kernel.finish(step.stores, point, _arg(kernel, step, point, gone))
        return
    if emit_depthwise(kernel, step, kept, gone):
        return
    reduction = _Reduction(kernel, step)
    widest = lanes * (_CHAINS if step.value.cost <= _CHEAP else 1)
    if reduction.dtype == "float64":
        widest = max(lanes, widest // 2)
    run = sizes.bounds(gone[-1].extent)[1] if gone else 0
    across = is_contiguous(kept, views) and sizes.bounds(kept[-1].extent)[1] >= min(run, lanes)
    if run > 0 and not across and (not kept or (run >= 4 and is_contiguous(gone, views))):
        # With enough rows, a vector of them is done together, and shares one epilogue.
        together = kernel.may_repeat and step.value.cost <= _CHEAP and reduction.dtype == "float32"
        together = together and bool(kept) and sizes.is_nonnegative(kept[-1].extent - lanes)
        for point in kernel.points(kept, lanes if together else 1):
            reduction.finish(point, reduction.along(point, gone, lanes if together else widest))
        return
    if not across or sum(store.value.cost for store in step.stores) > _CHEAP:
        widest = lanes
    for point in kernel.points(kept, widest):
        reduction.finish(point, reduction.across(point, gone, reduction.start(point.lanes)))


def emit_cumulate(kernel: Kernel, step: Cumulate) -> None:
    kernel.work = sizes.product(step.shape) * (2 + step.value.cost)
    views = [step.target, *ex.views(step.value)]
    others = [place for place in range(len(step.shape)) if place != step.axis]
    axes = merge_axes(step.shape, others, views)
    for point in kernel.points(axes, kernel.module.lanes if is_contiguous(axes, views) else 1):
        start = kernel.splat(_identity(step.kind, step.value.dtype), point.lanes)
        with kernel.loop(0, kernel.dim(step.shape[step.axis]), 1, [start]) as loop:
            here = point.at(step.axis, loop.index)
            loop.values = [kernel.apply(step.kind, kernel.evaluate(step.value, here), *loop.values)]
            kernel.store(step.target, here, loop.values[0], {})
