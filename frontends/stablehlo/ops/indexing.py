"""Slices, gathers and scatters.

The primitives index one axis. So the axes that an op indexes are merged into one, and each place
among them gets a single number.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....graph import dtypes, sizes
from ....graph.builder import Builder, replaced
from ....graph.ir import Value
from ....graph.nn.arithmetic import both, clamp
from ....graph.nn.shapes import along, inverse
from ....graph.sizes import Dim
from ..op import HloOp, register
from .regions import lone_op, reduction_kind


def _as_index(b: Builder, x: Value) -> Value:
    return b.cast(b.minimum(x, 1 << 62) if x.dtype == "uint64" else x, "int64")


def _window(b: Builder, x: Value, starts: Mapping[int, Value], shape: Sequence[Dim]) -> Value:
    """A window whose starts, 0 where none is given, are clamped so that it fits."""
    first: list[Dim] = [0] * x.rank
    moving = {}
    for axis, start in starts.items():
        known, room = b.known_size(start), x.shape[axis] - shape[axis]
        if known is not None:
            first[axis] = sizes.minimum(sizes.maximum(known, 0), room)
        elif not b.same(room, 0):
            moving[axis] = _as_index(b, start)
    x = b.slice(x, first, [x.shape[a] if a in moving else shape[a] for a in range(x.rank)])
    if len(moving) == 1 and shape[axis := min(moving)] == 1:
        # As a gather, a loop's reading of a row becomes one of its xs.
        b.require_window(x, shape)
        return b.expand_dims(b.gather(x, moving[axis], axis, checked=False), axis)
    return b.dynamic_slice(x, [moving.get(a, 0) for a in range(x.rank)], shape) if moving else x


def _strided(
    op: HloOp, starts: Sequence[Dim], limits: Sequence[Dim], steps: Sequence[int]
) -> Value:
    counts = [sizes.ceildiv(z - a, step) for a, z, step in zip(starts, limits, steps, strict=True)]
    return op.b.slice(op.value(0), starts, counts, steps)


@register("slice", "start_indices limit_indices strides")
def _slice(op: HloOp) -> Value:
    return _strided(op, *(op.attrs[name] for name in ("start_indices", "limit_indices", "strides")))


@register("dynamic_slice", "slice_sizes")
def _dynamic_slice(op: HloOp) -> Value:
    x, *starts = op.values
    return _window(op.b, x, dict(enumerate(starts)), op.attrs["slice_sizes"])


@register("real_dynamic_slice")
def _real_dynamic_slice(op: HloOp) -> Value:
    """With symbolic sizes, JAX writes `dynamic_slice` so: a clamped start, and that plus a size."""
    b, (x, start, limit, _), tensors = op.b, op.values, op.translator.tensors
    starts, limits, steps = op.sizes_in(start), op.sizes_in(limit), op.integers(3)
    if starts is not None and limits is not None:
        return _strided(op, starts, limits, steps)
    clamped, total, shape = op.maker(1), op.maker(2), None
    if total and total.kind == "add" and total.operands[0] == op.instruction.operands[1]:
        shape = op.sizes_in(*op.real([tensors[total.operands[1]]]))
    if shape is None or set(steps) != {1}:
        op.refuse("the size of the slice depends on the data")
    if clamped and clamped.kind == "clamp":
        low, wanted, high = op.real([tensors[name] for name in clamped.operands])
        room = [dim - size for dim, size in zip(x.shape, shape, strict=True)]
        highest = op.sizes_in(high) or ()
        is_room = len(highest) == x.rank and all(map(b.same, highest, room))
        start = wanted if is_room and set(op.sizes_in(low) or ()) == {0} else start
    return _window(b, x, {axis: b.element(start, axis) for axis in range(x.rank)}, shape)


@register("dynamic_update_slice")
def _dynamic_update(op: HloOp) -> Value:
    b, (x, update, *starts) = op.b, op.values
    shape = [a if b.same(a, c) else c for a, c in zip(x.shape, update.shape, strict=True)]
    update = b.coerce(update, shape, "updating a slice")
    return b.dynamic_update(x, update, [_as_index(b, start) for start in starts])


def _starts(
    b: Builder,
    indices: Value,
    vector_axis: int,
    axes: Sequence[int],
    batching: tuple[Sequence[int], Sequence[int]],
) -> tuple[dict[int, Value], tuple[Dim, ...]]:
    """Where each window starts along each indexed axis, and the shape of the windows' batch."""
    batch = replaced(indices.shape, vector_axis)
    if len(axes) == 1:
        starts = {axes[0]: b.reshape(indices, batch)}
    else:
        starts = {axis: b.index(indices, vector_axis, place) for place, axis in enumerate(axes)}
    for axis, own in zip(*batching, strict=True):
        place = own - (own > vector_axis)
        starts[axis] = b.broadcast(along(b, b.iota(batch[place]), place, len(batch)), batch)
    return starts, batch


def _places(
    b: Builder, x: Value, starts: Mapping[int, Value], window: Sequence[Dim], batch: Sequence[Dim]
) -> Value:
    """[*batch, *window along the axes of `starts`]: each element's place among those axes."""
    rank, total = len(batch) + len(starts), None
    for position, (axis, start) in enumerate(starts.items(), len(batch)):
        place = b.reshape(start, [*start.shape, *[1] * (rank - start.rank)])
        if window[axis] != 1:
            place = b.add(place, along(b, b.iota(window[axis]), position, rank))
        total = place if total is None else b.add(b.mul(total, x.shape[axis]), place)
    shape = [*batch, *(window[axis] for axis in starts)]
    return b.broadcast(b.constant(0, "int64") if total is None else total, shape)


# Sorted or unique indices are promises that only allow faster code.
@register("gather dynamic_gather", "dimension_numbers slice_sizes indices_are_sorted")
def _gather(op: HloOp) -> Value:
    b, x, numbers = op.b, op.value(0), op.attrs["dimension_numbers"]
    window = list(op.attrs["slice_sizes"] if op.type == "gather" else op.dims(2))
    batching = numbers["operand_batching_dims"], numbers["start_indices_batching_dims"]
    starts, batch = _starts(
        b, op.value(1), numbers["index_vector_dim"], numbers["start_index_map"], batching
    )
    gone = {*numbers["collapsed_slice_dims"], *batching[0]}
    window = [1 if axis in gone else size for axis, size in enumerate(window)]
    # Each axis of the result is an axis of x, or if negative, of the batch.
    offsets, batches = iter(a for a in range(x.rank) if a not in gone), iter(range(-len(batch), 0))
    rank = len(batch) + len(numbers["offset_dims"])
    wanted = [next(offsets if a in numbers["offset_dims"] else batches) for a in range(rank)]
    shape = [batch[label] if label < 0 else window[label] for label in wanted]
    if not batch:
        return b.reshape(_window(b, x, starts, window), shape)

    axes = sorted(axis for axis in starts if not b.same(window[axis], x.shape[axis]))
    b.require_window(x, window)
    x = b.slice(x, [0] * x.rank, [x.shape[a] if a in axes else window[a] for a in range(x.rank)])
    before = list(range(axes[0] if axes else 0))
    after = [axis for axis in range(x.rank) if axis not in (*before, *axes)]
    if len(axes) == 1 and window[axes[0]] == 1:
        rows, places, inner = x, starts[axes[0]], []  # the primitive clamps
    else:
        fitted = {a: clamp(b, _as_index(b, starts[a]), 0, x.shape[a] - window[a]) for a in axes}
        places, inner = _places(b, x, fitted, window, batch), axes
        merged = sizes.product(x.shape[axis] for axis in axes)
        rows = b.transpose(x, [*before, *axes, *after])
        rows = b.reshape(rows, [*x.shape[: len(before)], merged, *(x.shape[a] for a in after)])
    result = b.gather(rows, places, len(before), checked=False)
    labels = [*before, *range(-len(batch), 0), *inner, *after]
    # The axes that the result lacks have size 1, so they may go anywhere.
    kept = [label for label in labels if label in wanted]
    result = b.reshape(result, [result.shape[labels.index(label)] for label in kept])
    result = b.transpose(result, [kept.index(label) for label in wanted if label in kept])
    return b.reshape(result, shape)


def _scatter_mode(op: HloOp, updates: Value) -> tuple[str, Value]:
    region = op.regions[0]
    if region.results == region.arguments[1:]:
        return "set", updates
    kind = lone_op(region) or ""
    mode = "add" if kind == "subtract" else reduction_kind(region)
    if mode is None or (kind == "subtract" and updates.dtype in dtypes.UNSIGNED | {"bool"}):
        op.refuse("it must set, add, subtract, multiply, or take the maximum or minimum")
    return mode, op.b.unary("neg", updates) if kind == "subtract" else updates


@register("scatter", "scatter_dimension_numbers indices_are_sorted unique_indices")
def _scatter(op: HloOp) -> Value:
    """A window that does not fit is dropped whole, as in XLA."""
    if len(op.inputs) != 3:
        op.refuse("it must update one tensor")
    b, (x, indices, updates), numbers = op.b, op.values, op.attrs["scatter_dimension_numbers"]
    mode, updates = _scatter_mode(op, updates)
    batching = numbers["input_batching_dims"], numbers["scatter_indices_batching_dims"]
    indexed, inner = numbers["scattered_dims_to_operand_dims"], numbers["update_window_dims"]
    starts, batch = _starts(
        b, _as_index(b, indices), numbers["index_vector_dim"], indexed, batching
    )
    kept = [a for a in range(x.rank) if a not in (*numbers["inserted_window_dims"], *batching[0])]
    source = dict(zip(kept, inner, strict=True))  # the axis of the updates, for each of x
    window = [updates.shape[source[axis]] if axis in source else 1 for axis in range(x.rank)]
    whole = [axis for axis in kept if b.same(window[axis], x.shape[axis])]
    axes = [axis for axis in range(x.rank) if axis not in whole]

    zero = b.constant(0, "int64")
    places = _places(b, x, {axis: starts.get(axis, zero) for axis in axes}, window, batch)
    fits = [both(b, b.le(0, starts[a]), b.le(starts[a], x.shape[a] - window[a])) for a in indexed]
    if fits:
        valid = b.reshape(both(b, *fits), [*batch, *[1] * len(axes)])
        places = b.select(valid, places, -1)
    row, count = [x.shape[axis] for axis in whole], sizes.product(places.shape)
    outer = [axis for axis in range(updates.rank) if axis not in inner]
    updates = b.transpose(updates, [*outer, *(source[a] for a in (*axes, *whole) if a in source)])
    moved = b.transpose(x, [*axes, *whole])
    rows = b.reshape(moved, [sizes.product(moved.shape[: len(axes)]), *row])
    rows = b.scatter(rows, b.reshape(places, [count]), b.reshape(updates, [count, *row]), mode)
    return b.transpose(b.reshape(rows, moved.shape), inverse([*axes, *whole]))
