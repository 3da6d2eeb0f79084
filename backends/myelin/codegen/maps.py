"""Kernels that visit each position once: elementwise steps and scatters."""

from __future__ import annotations

from ....graph import sizes
from ..schedule import expressions as ex
from ..schedule.steps import Map, Scatter
from .kernel import Axis, Kernel, Point, is_contiguous, is_repeatable, merge_axes, views_of

# A long chain of dependent instructions runs faster beside a few more like it.
_LONG_CHAIN = 16
_MAX_WIDENED_COST = 64
# The side of the squares that a transpose is done in.
_SQUARE = 8
# The width of a strip of squares: one cache line of each row that is read.
_STRIP = 16


def _transposed_axis(kernel: Kernel, step: Map, axes: list[Axis]) -> Axis | None:
    """The axis along which a step reads its memory in order, if it writes along another."""
    (store, *others), views = step.stores, list(ex.views(step.stores[0].value))
    if others or not kernel.may_repeat or store.target.cost or store.value.dtype != "float32":
        return None
    if (
        store.value.cost > _SQUARE
        or is_contiguous(axes, views)
        or not is_contiguous(axes, [store.target])
    ):
        return None
    sides = [axis for axis in axes if sizes.bounds(axis.extent)[1] >= _SQUARE]
    found = (axis for axis in sides[:-1] if is_contiguous([axis], views))
    return next(found, None) if axes[-1] in sides and not any(x.cost for x in views) else None


def _transpose(kernel: Kernel, step: Map, axes: list[Axis], across: Axis) -> None:
    """Computes a square at a time, and transposes it in registers. A task is a strip of them."""
    (store,), (*outer, along) = step.stores, [axis for axis in axes if axis != across]
    height, width = kernel.dim(along.extent), kernel.dim(across.extent)
    side, strips = kernel.minimum(height, width), sizes.ceildiv(across.extent, _STRIP)
    with kernel.loop(*kernel.share(sizes.product(x.extent for x in outer) * strips)) as task:
        matrix, strip = kernel.divmod(task.index, kernel.dim(strips))
        start, left = kernel.unravel(Point({}), outer, matrix), kernel.mul(strip, _STRIP)
        right = kernel.minimum(kernel.add(left, _STRIP), width)
        if not all(sizes.at_most(_SQUARE, axis.extent) for axis in (along, across)):
            with kernel.when(kernel.compare("slt", side, _SQUARE)), kernel.loop(left, right) as x:
                for point in kernel.nest(start.at(across.place, x.index), [along], 1):
                    kernel.finish(step.stores, point)
        with (
            kernel.when(kernel.compare("sge", side, _SQUARE)),
            kernel.loop(0, height, _SQUARE) as rows,
            kernel.loop(left, right, _SQUARE) as columns,
        ):
            # The last square along each side steps back to end with it.
            row = kernel.minimum(rows.index, kernel.sub(height, _SQUARE))
            column = kernel.minimum(columns.index, kernel.sub(width, _SQUARE))
            first, count = start.at(across.place, column, _SQUARE), range(_SQUARE)
            points = (first.at(along.place, kernel.add(row, i)) for i in count)
            lines = [kernel.splat(kernel.evaluate(store.value, x), _SQUARE) for x in points]
            for bit in (1, 2, 4):  # swaps this bit of the line's number with that of the lane's
                low = [_SQUARE + lane - bit if lane & bit else lane for lane in count]
                lines = [
                    kernel.shuffle(lines[i & ~bit], lines[i | bit], [x + (i & bit) for x in low])
                    for i in count
                ]
            for i, line in enumerate(lines):
                point = start.at(across.place, kernel.add(column, i)).at(along.place, row, _SQUARE)
                kernel.store(store.target, point, line, {})


def emit_map(kernel: Kernel, step: Map) -> None:
    cost = sum(store.value.cost for store in step.stores)
    kernel.work = sizes.product(step.shape) * (cost + 2 * len(step.stores))
    kernel.may_repeat = is_repeatable(step)
    views = views_of(step.stores)
    axes, lanes = merge_axes(step.shape, range(len(step.shape)), views), kernel.module.lanes
    if (across := _transposed_axis(kernel, step, axes)) is not None:
        _transpose(kernel, step, axes, across)
        return
    if axes and _LONG_CHAIN <= cost <= _MAX_WIDENED_COST:
        lanes = kernel.widest(axes[-1], views, 4)
    for point in kernel.points(axes, lanes):
        kernel.finish(step.stores, point)


def emit_scatter(kernel: Kernel, step: Scatter) -> None:
    views = [step.target, *ex.views(step.updates)]
    axes = merge_axes(step.shape, range(1, len(step.shape)), views)
    with kernel.loop(0, kernel.dim(step.shape[0])) as loop:
        start = Point({0: loop.index})
        row = kernel.evaluate(step.indices, start).name
        with kernel.when(kernel.compare("ult", row, kernel.dim(step.rows))):
            for point in kernel.nest(start, axes, kernel.module.lanes):
                value, place = kernel.evaluate(step.updates, point), point.at(0, row)
                if step.mode != "set":
                    value = kernel.apply(step.mode, kernel.evaluate(step.target, place), value)
                kernel.store(step.target, place, value, {})
