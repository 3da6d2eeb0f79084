"""Lowers matrix products, convolutions and pooling.

A sliding window is only a view with more axes, so a convolution is a matrix product that reads its
rows in place. Products that would waste the tiled kernel's registers become reductions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....graph import dtypes, kernels, sizes
from ....graph.ir import Node, Value
from ....graph.sizes import Dim, Shape
from ..abi import BLOCK, BLOCK_WORDS, PANEL
from . import expressions as ex
from . import winograd
from .context import Context, Rule
from .expressions import Expr, Load
from .steps import Product, Store

# Up to this many columns, each is a dot product that is vectorised along the depth.
_FEW_COLUMNS = 2
_SHORTEST_DOT = 8
# A computed matrix is packed like weights if both sides may be longer, for more than a few rows.
_SMALL_SIDE = 128
_FEW_ROWS = 8
# The tiled kernel may keep the offset of each run of a window on the stack.
_MAX_RUNS = 2048


def _merged(depth: Shape, left: Load) -> tuple[Shape, Load]:
    """Joins the trailing axes of `left` into one run that is contiguous in memory."""
    rank = len(left.strides) - len(depth)
    axes = [(d, s) for d, s in zip(depth, left.strides[rank:], strict=True) if d != 1]
    if 0 in depth:
        axes = [(0, 1)]
    run: Dim = 1
    while axes and axes[-1][1] == run:
        run = run * axes.pop()[0]
    strides = (*left.strides[:rank], *(stride for _, stride in axes), int(run != 1))
    return (*(dim for dim, _ in axes), run), Load(left.buffer, left.offset, strides)


def _suits_dots(columns: Dim, run: Dim) -> bool:
    long = not isinstance(run, int) or run >= _SHORTEST_DOT
    return long and isinstance(columns, int) and columns <= _FEW_COLUMNS


def _dot(context: Context, left: Expr, right: Expr, shape: Shape, depth: Shape) -> Load:
    return context.reduce("dot", ex.apply("mul", ex.widened(left), ex.widened(right)), shape, depth)


def _by_columns(context: Context, right: Value) -> Load:
    """The right operand with its last axis moved before its depth, which is contiguous."""
    *depth, columns = right.shape
    if right in context.weights:
        return ex.whole(context.packed(right, "columns"), (columns, *depth))
    view = ex.remap(context[right], ex.permuting([right.rank - 1, *range(right.rank - 1)]))
    return context.dense(view, (columns, *depth))


def in_panels(context: Context, right: Expr, shape: Shape, rows: Dim) -> Load:
    """A computed right operand, [*batch, depth, columns], in whole panels."""
    *batch, depth, columns = shape
    right, padded = ex.widened(right), (*batch, depth, sizes.ceildiv(columns, PANEL) * PANEL)
    if padded != shape:
        right = context.pad(right, shape, [0] * len(shape), padded, ex.constant(0, "float32"))
    if (
        min(sizes.bounds(depth)[1], sizes.bounds(columns)[1]) > _SMALL_SIDE
        and sizes.bounds(rows)[1] > _FEW_ROWS
    ):
        # Rows that lie far apart would push one another out of the cache, each time they are read.
        split, rank = (*batch, depth, padded[-1] // PANEL, PANEL), len(batch)
        swap = ex.permuting([*range(rank), rank + 1, rank, rank + 2])
        panels = ex.remap(context.reshape(right, padded, split), swap)
        load = ex.moved(context.copy(panels, (*batch, split[-2], depth, PANEL)), swap)
        return Load(load.buffer, load.offset, load.strides[:-1])
    load = context.stored(right, padded)
    if load.strides[-1] != 1:
        load = context.copy(load, padded)
    return Load(load.buffer, load.offset, (*load.strides[:-1], PANEL))


def in_rows(context: Context, left: Value) -> Load:
    """A left operand in memory, with each row contiguous."""
    load = context.stored(ex.widened(context.in_order(left)), left.shape)
    return load if 1 in (load.strides[-1], left.shape[-1]) else context.copy(load, left.shape)


def _tiled(
    context: Context, target: Load, shape: Shape, depth: Shape, left: Load, right: Load
) -> Product:
    stores = [Store(target, ex.Result(target.dtype))]
    context.block.append(step := Product(shape, stores, len(right.strides) - 2, depth, left, right))
    return step


def _packed(context: Context, right: Value, groups: int) -> Load:
    """Weights as [group, depth, panel]."""
    depth = sizes.product(right.shape[:-1])
    group = sizes.ceildiv(right.shape[-1] // groups, PANEL) * depth * PANEL
    strides = (*([group] if groups > 1 else []), PANEL, depth * PANEL)
    return Load(context.packed(right, "panels", groups), 0, strides)


def _stacked(context: Context, right: Value) -> Load:
    """A batch of matrices of weights as [*batch, depth, panel]."""
    *batch, depth, columns = right.shape
    strides = ex.contiguous((*batch, sizes.ceildiv(columns, PANEL) * depth * PANEL))[:-1]
    return Load(context.packed(right, "stack"), 0, (*strides, PANEL, depth * PANEL))


def _rescaled(context: Context, result: Load, right: Value) -> Expr:
    """Undoes the scaling of int8 weights."""
    if context.narrow != "int8":
        return result
    strides = (*[0] * (len(result.strides) - 1), result.strides[-1])
    return ex.apply("mul", result, Load(context.packed(right, "scales"), 0, strides))


def _is_one_query(context: Context, left: Value, right: Value) -> bool:
    """Whether each matrix meets one row, and lies by columns: tiles would need it transposed."""
    view, depth = context[right], left.shape[-1]
    if right.rank == 2 or left.shape[-2] != 1 or context.weights.repeated_in(right) is not None:
        return False
    long = isinstance(depth, int) and depth >= PANEL
    return long and isinstance(view, Load) and not view.lookups and view.strides[-2] == 1


def _matmul(context: Context, node: Node) -> Expr:
    (a, b), shape, dtype = node.inputs, node.output.shape, node.output.dtype
    rank, depth = a.rank, a.shape[-1:]
    left = in_rows(context, a)
    dots = _suits_dots(shape[-1], depth[0]) or _is_one_query(context, a, b)
    if dots or left.dtype != "float32":
        batch: list[int | None] = [*range(rank - 2)] if b.rank > 2 else [None] * (rank - 2)
        if dots and b.rank == 2:
            right = ex.remap(_by_columns(context, b), ex.permuting([*batch, None, 0, 1]))
        else:
            order = ex.permuting([*batch, None, b.rank - 1, b.rank - 2])
            right = ex.remap(context.cheap(context[b], b.shape), order)
        left = ex.moved(left, ex.permuting([*range(rank - 1), None, rank - 1]))
        return ex.cast(_dot(context, left, right, shape, depth), dtype)
    result = context.room_for(node.output, "float32")
    if b.rank == 2 and b in context.weights:
        _tiled(context, result, shape, depth, left, _packed(context, b, 1))
        return ex.cast(_rescaled(context, result, b), dtype)
    stack = context.weights.repeated_in(b)
    if stack is not None and stack.shape[-2:] == b.shape[-2:]:
        _tiled(context, result, shape, depth, left, _stacked(context, stack))
        return ex.cast(result, dtype)
    rows = sizes.product(shape[b.rank - 2 : -1])
    _tiled(context, result, shape, depth, left, in_panels(context, context[b], b.shape, rows))
    return ex.cast(result, dtype)


class _Sliding(NamedTuple):
    """How a window moves over an image. Each has a number for each axis of space."""

    window: Sequence[Dim]
    positions: Sequence[Dim]
    steps: Sequence[int]

    @classmethod
    def of(cls, node: Node, window: Sequence[Dim]) -> _Sliding:
        return cls(window, node.output.shape[1:-1], node.attrs["strides"])


def _windows(
    context: Context, node: Node, x: Expr, shape: Shape, sliding: _Sliding, kind: str
) -> Load:
    """`x` as [batch, *positions, *window, channels], padded as needed."""
    window, positions, steps = sliding
    dilations = node.attrs.get("dilations", [1] * len(window))
    low, padded = (0, *node.attrs["low"], 0), list(shape)
    for axis, (count, step, width, dilation) in enumerate(
        zip(positions, steps, window, dilations, strict=True), 1
    ):
        span = (width - 1) * dilation + 1
        padded[axis] = low[axis] + shape[axis]
        # Without padding at the end, as many positions as fit are exactly the output's.
        if count != (padded[axis] - span + step) // step:
            padded[axis] = sizes.maximum(padded[axis], (count - 1) * step + span)
    x = ex.widened(x)
    if tuple(padded) == shape:
        load = context.dense(x, shape)
    else:
        fill = ex.constant(kernels.identity(kind, x.dtype), x.dtype)
        load = context.pad(x, shape, low, tuple(padded), fill)
    batch, *space, channel = load.strides
    strides = [
        batch,
        *(stride * step for stride, step in zip(space, steps, strict=True)),
        *(stride * dilation for stride, dilation in zip(space, dilations, strict=True)),
        channel,
    ]
    space = [shape[0], *positions, *window, shape[-1]]
    return Load(load.buffer, load.offset, ex.strides_for(space, strides))


def _conv_by_dots(context: Context, node: Node, left: Load, groups: int, along_depth: bool) -> Load:
    filters, shape = node.inputs[1], node.output.shape
    depth, rows, columns = filters.shape[:-1], shape[:-1], shape[-1] // groups
    if along_depth:
        right = _by_columns(context, filters)
        column_stride, *filter_strides = right.strides
    else:
        right = context.stored(context[filters], filters.shape)
        *filter_strides, column_stride = right.strides
    pair = ex.strides_for((groups, columns), [column_stride * columns, column_stride])
    right = Load(right.buffer, right.offset, (*[0] * len(rows), *pair, *filter_strides))
    pair = ex.strides_for((groups, columns), [depth[-1], 0])
    strides = (*left.strides[: len(rows)], *pair, *left.strides[len(rows) :])
    left = Load(left.buffer, left.offset, strides)
    return ex.whole(_dot(context, left, right, (*rows, groups, columns), depth).buffer, shape)


def _conv_by_tiles(context: Context, node: Node, left: Load, runs: Shape, groups: int) -> Expr:
    filters, shape = node.inputs[1], node.output.shape
    rows, columns = shape[:-1], shape[-1] // groups
    if filters in context.weights:
        right = _packed(context, filters, groups)
    else:
        right = _filters(context, filters, groups, sizes.product(rows))
    result = context.temporary("float32", shape)
    if groups == 1:
        _tiled(context, result, shape, runs, left, right)
    else:
        target = Load(result.buffer, 0, (columns, *result.strides))
        left = Load(left.buffer, left.offset, (filters.shape[-2], *left.strides))
        _tiled(context, target, (groups, *rows, columns), runs, left, right)
    return _rescaled(context, result, filters) if filters in context.weights else result


def _conv(context: Context, node: Node) -> Expr:
    groups, x, shape = node.attrs["groups"], context[node.inputs[0]], node.inputs[0].shape
    *window, depth, width = node.inputs[1].fixed_shape
    columns = width // groups
    if winograd.is_chosen(context, node):
        sliding = _Sliding([winograd.PATCH] * 2, winograd.patches_of(node), [winograd.STEP] * 2)
        return winograd.convolve(context, node, _windows(context, node, x, shape, sliding, "add"))
    if groups > 1 and depth == 1 and 1 < columns < _SHORTEST_DOT:
        # With each channel repeated for its filters, vectors can run along all of them.
        x = ex.remap(context.cheap(x, shape), ex.permuting([*range(len(shape)), None]))
        x = context.reshape(x, (*shape, columns), (*shape[:-1], width))
        groups, columns, shape = width, 1, (*shape[:-1], width)
    left = _windows(context, node, x, shape, _Sliding.of(node, window), "add")
    runs, merged = _merged((*window, depth), left)
    narrow = groups == 1 and _suits_dots(columns, runs[-1])
    thin = groups > 1 and (depth == 1 or columns <= _FEW_COLUMNS)
    scattered = sizes.evaluate(sizes.product(runs[:-1]), {}) > _MAX_RUNS
    if narrow or thin or scattered or left.dtype != "float32":
        return ex.cast(_conv_by_dots(context, node, left, groups, narrow), node.output.dtype)
    return ex.cast(_conv_by_tiles(context, node, merged, runs, groups), node.output.dtype)


def _filters(context: Context, filters: Value, groups: int, rows: Dim) -> Load:
    """Computed filters as [group, depth, panel]."""
    depth, columns = sizes.product(filters.shape[:-1]), filters.shape[-1] // groups
    if groups == 1:
        shape = (depth, columns)
        return in_panels(
            context, context.reshape(context[filters], filters.shape, shape), shape, rows
        )
    split = context.reshape(context[filters], filters.shape, (depth, groups, columns))
    return in_panels(
        context, ex.remap(split, ex.permuting([1, 0, 2])), (groups, depth, columns), rows
    )


def _narrow(context: Context, node: Node) -> Expr:
    """A product from `passes.narrowing`."""
    (x, weights), shape = node.inputs, node.output.shape
    if node.op == "narrow_conv":
        sliding = _Sliding.of(node, weights.shape[:-2])
        view = _windows(context, node, context[x], x.shape, sliding, "add")
        depth, left = _merged(weights.shape[:-1], view)
    else:
        depth, left = x.shape[-1:], in_rows(context, x)
    if node.op == "block_matmul":
        buffer = context.packed(weights, "blocks", node.attrs["block"], "int32")
        rows, stride = x.shape[-1], PANEL * BLOCK_WORDS // BLOCK
    else:
        group = 4 // dtypes.to_numpy(x.dtype).itemsize
        word = f"int{8 * group * dtypes.to_numpy(weights.dtype).itemsize}"
        buffer = context.packed(weights, "words", group, word)
        rows, stride = sizes.product(weights.shape[:-1]) // group, PANEL
    result = context.room_for(node.output, node.output.dtype)
    step = _tiled(context, result, shape, depth, left, Load(buffer, 0, (stride, rows * stride)))
    step.has_full_bytes = node.attrs.get("full_bytes", False)
    return result


def _pool(context: Context, node: Node) -> Expr:
    kind, window, shape = node.attrs["kind"], tuple(node.attrs["window"]), node.output.shape
    (x,) = node.inputs
    view = _windows(context, node, context[x], x.shape, _Sliding.of(node, window), kind)
    rows, last = len(shape) - 1, len(view.strides) - 1
    value = ex.moved(view, ex.permuting([*range(rows), last, *range(rows, last)]))
    return ex.cast(context.reduce(kind, value, shape, window), node.output.dtype)


RULES: dict[str, Rule] = {"matmul": _matmul, "conv": _conv, "pool": _pool}
RULES |= dict.fromkeys(("narrow_matmul", "narrow_conv", "block_matmul"), _narrow)
