"""The kernel of a depthwise convolution: neighbouring positions share their loads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph import sizes
from ..schedule import expressions as ex
from ..schedule.expressions import Load
from ..schedule.steps import Reduce
from ..writer import Index, Vector
from .kernel import Axis, Kernel, Point, views_of

# The positions that are done together, the best first. One that divides the row wins.
_SPANS = (7, 8, 6, 5, 4)
_WIDEST_WINDOW = 7
_MOST_TERMS = 256
# An epilogue up to this cost is written out for each position.
_CHEAP_EPILOGUE = 6
# The sums of this many channels wait on the stack for a longer one.
_CHANNELS = 256


def _factors(
    kernel: Kernel, step: Reduce, kept: Sequence[Axis], gone: Sequence[Axis]
) -> tuple[Load, Load] | None:
    """The image and the filter, if the step is a depthwise convolution that this kernel suits."""
    if step.kind != "dot" or step.value.dtype != "float32" or len(kept) < 2 or not gone:
        return None
    image, filters = step.value.operands if isinstance(step.value, ex.Apply) else (None, None)
    if not (isinstance(image, Load) and isinstance(filters, Load)) or image.cost or filters.cost:
        return None
    row, channels, window = kept[-2], kept[-1], gone[-1]
    moves = (image.strides[row.place], image.strides[window.place], filters.strides[window.place])
    fixed = (row.extent, channels.extent, *(axis.extent for axis in gone), *moves)
    fits = (
        kernel.may_repeat
        and sizes.is_static(fixed)
        and [x.strides[channels.place] for x in (image, filters)] == [1, 1]
        and filters.strides[row.place] == 0
        and sizes.is_nonnegative(row.extent - min(_SPANS))
        and sizes.is_nonnegative(channels.extent - kernel.module.lanes)
        and sizes.is_nonnegative(_WIDEST_WINDOW - window.extent)
        and sizes.is_nonnegative(_MOST_TERMS - sizes.product(step.extent))
    )
    return (image, filters) if fits else None


class _Depthwise:
    def __init__(self, kernel: Kernel, step: Reduce, image: Load, filters: Load, row: Axis) -> None:
        self.kernel, self.step, self.image, self.filters = kernel, step, image, filters
        self.row, self.length = row.place, sizes.evaluate(row.extent, {})
        spans = [span for span in _SPANS if span <= self.length]
        self.span = min(spans, key=lambda span: -self.length % span)

    def sums(self, point: Point, axes: Sequence[Axis], sums: list[Vector]) -> list[Vector]:
        kernel, (place, extent) = self.kernel, axes[0]
        if len(axes) > 1:
            with kernel.loop(0, kernel.dim(extent), 1, sums) as loop:
                loop.values = self.sums(point.at(place, loop.index), axes[1:], loop.values)
            return loop.values
        loaded: dict[tuple[Load, int], Vector] = {}

        def read(load: Load, position: int, tap: int) -> Vector:
            offset = sizes.evaluate(
                position * load.strides[self.row] + tap * load.strides[place], {}
            )
            if (load, offset) not in loaded:
                start = kernel.element(load, kernel.offset(load, point))
                pointer = kernel.address(start, offset, "float")
                loaded[load, offset] = kernel.read(pointer, "float32", point.lanes)
            return loaded[load, offset]

        sums = list(sums)
        for position in range(self.span):
            for tap in range(sizes.evaluate(extent, {})):
                factors = (read(load, position, tap) for load in (self.image, self.filters))
                sums[position] = kernel.call("@llvm.fmuladd", *factors, sums[position])
        return sums

    def _zeros(self, point: Point) -> list[Vector]:
        return [Vector("zeroinitializer", "float32", point.lanes)] * self.span

    def at_once(self, first: Point, channels: Axis, window: Sequence[Axis]) -> None:
        """Does a span, with the epilogue of each vector right after its sums."""
        kernel, stores = self.kernel, self.step.stores
        for point in kernel.along(first, channels, kernel.module.lanes):
            known: dict[Any, Vector] = {}
            for position, total in enumerate(self.sums(point, window, self._zeros(point))):
                # What is the same along the row, such as a bias, is loaded once.
                known = {
                    load.place: known[load.place]
                    for store in stores
                    for load in ex.loads(store.value)
                    if load.place in known and not load.lookups and load.strides[self.row] == 0
                }
                here = point.at(self.row, kernel.add(first.indices[self.row], position))
                kernel.finish(stores, here, total, known)

    def in_two_passes(self, first: Point, channels: Axis, window: Sequence[Axis]) -> None:
        """Does a span's sums for many channels, and then their epilogue in wide vectors."""
        kernel, stores = self.kernel, self.step.stores
        room = kernel.early(f"alloca [{self.span * _CHANNELS} x float], align 64")
        kernel.may_repeat = False  # a vector must not step back out of its group of channels
        with kernel.loop(0, kernel.dim(channels.extent), _CHANNELS) as group:
            part = group.index, kernel.add(group.index, _CHANNELS)

            def place(position: Index, point: Point) -> str:
                channel = kernel.sub(point.indices[channels.place], group.index)
                return kernel.address(
                    room, kernel.add(kernel.mul(position, _CHANNELS), channel), "float"
                )

            for point in kernel.along(first, channels, kernel.module.lanes, part):
                for position, total in enumerate(self.sums(point, window, self._zeros(point))):
                    kernel.write(place(position, point), total)
            with kernel.loop(0, self.span) as loop:
                here = first.at(self.row, kernel.add(first.indices[self.row], loop.index))
                lanes = kernel.chained(channels, views_of(stores))
                for point in kernel.along(here, channels, lanes, part):
                    total = kernel.read(place(loop.index, point), "float32", point.lanes)
                    kernel.finish(stores, point, total)


def emit_depthwise(
    kernel: Kernel, step: Reduce, kept: Sequence[Axis], gone: Sequence[Axis]
) -> bool:
    """Writes the kernel, if the step is such a convolution."""
    factors = _factors(kernel, step, kept, gone)
    if factors is None:
        return False
    *outer, row, channels = kept
    writer = _Depthwise(kernel, step, *factors, row)
    with kernel.loop(*kernel.share(sizes.product(axis.extent for axis in outer))) as task:
        start = kernel.unravel(Point({}), outer, task.index)
        with kernel.loop(0, writer.length, writer.span) as loop:
            # The last span steps back to end with the row.
            first = start.at(row.place, kernel.minimum(loop.index, writer.length - writer.span))
            cheap = sum(store.value.cost for store in step.stores) <= _CHEAP_EPILOGUE
            (writer.at_once if cheap else writer.in_two_passes)(first, channels, gone)
    return True
