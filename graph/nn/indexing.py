"""Reads and writes elements by their places: NumPy's indexing, gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType

from .. import sizes
from ..builder import Builder, axis_of, replaced
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim
from .shapes import along, flatten, move_axis


@dataclass(frozen=True)
class Range:
    """One axis of a Python slice. An end that depends on the data is a scalar."""

    begin: Dim | Value | None = None
    end: Dim | Value | None = None
    step: int = 1


# One part of a subscript. None adds an axis.
Subscript = Range | Dim | Value | EllipsisType | None


def wrapped(b: Builder, index: Value, length: Dim) -> Value:
    """Counts a negative index from the end."""
    span = b.span(index)
    if span and sizes.at_most(0, span[0]):
        return index
    return b.select(b.lt(index, 0), b.add(index, length), index)


def _from_start(index: Dim, length: Dim) -> Dim:
    """As `wrapped`, for a size."""
    is_negative = 1 if sizes.at_most(index, -1) else sizes.minimum(sizes.maximum(-index, 0), 1)
    return index + is_negative * length


def _clamped(b: Builder, bound: Dim | Value, length: Dim, step: int) -> Dim:
    """One end of a slice, between the places where it would be empty."""
    low, high = (0, length) if step > 0 else (-1, length - 1)
    if isinstance(bound, Value):
        index = wrapped(b, b.cast(bound, "int64"), length)
        # The outer bounds say again, in terms of sizes, what the clamp has ensured.
        bound = b.bind_size(b.sub(b.minimum(b.maximum(index, low), high), low)) + low
        return sizes.minimum(bound, high)
    if sizes.at_most(0, bound):
        return sizes.minimum(bound, high)
    if sizes.at_most(bound, -1):
        return sizes.maximum(bound + length, low)
    return sizes.minimum(sizes.maximum(_from_start(bound, length), low), high)


def _window(b: Builder, part: Range, length: Dim) -> tuple[Dim | Value, Dim]:
    """Where a range starts, and how many elements it has."""
    begin, end, step = part.begin, part.end, part.step
    if isinstance(begin, Value) and isinstance(end, Value) and step == 1:
        first, last = b.linear(begin), b.linear(end)
        width = last.offset - first.offset
        moves_as_one = first.base is last.base and first.scale == last.scale
        if moves_as_one and sizes.at_most(0, width) and b.lies_within(begin, length - width + 1):
            return begin, width
    whole = (0, length) if step > 0 else (length - 1, -1)
    start = whole[0] if begin is None else _clamped(b, begin, length, step)
    stop = whole[1] if end is None else _clamped(b, end, length, step)
    distance = stop - start if step > 0 else start - stop
    if step > 0 and isinstance(begin, int) and begin > 0:
        distance = stop - begin  # as good, and the size stays simple through many slices
    return start, sizes.ceildiv(sizes.maximum(distance, 0), abs(step))


def index(b: Builder, x: Value, parts: Sequence[Subscript]) -> Value:
    """`x[parts]`, as in NumPy. An index that depends on the data is an integer scalar."""
    spare = x.rank - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or any(isinstance(part, Range) and not part.step for part in parts):
        raise ShapeError("a slice has a step of 0, or more indices than the tensor has axes")
    shape: list[Dim] = []
    windows: list[tuple[Dim | Value, Dim, int]] = []
    for part in (*parts, ...):
        axis = len(windows)
        if part is None:
            shape.append(1)
        elif isinstance(part, EllipsisType):
            shape += x.shape[axis : axis + spare]
            windows += [(0, dim, 1) for dim in x.shape[axis : axis + spare]]
            spare = 0
        elif isinstance(part, Range):
            start, count = _window(b, part, x.shape[axis])
            shape.append(count)
            windows.append((start, count, part.step))
        elif isinstance(part, Value):
            x = b.gather(x, wrapped(b, part, x.shape[axis]), axis)
        else:
            place = _from_start(part, x.shape[axis])
            b.require(place, ">=", 0, "indexing")
            b.require(x.shape[axis], ">=", place + 1, "indexing")
            windows.append((place, 1, 1))
    for axis, (start, count, _) in enumerate(windows):
        if isinstance(start, Value):
            x = b.dynamic_slice(
                x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, count)
            )
    starts = [0 if isinstance(start, Value) else start for start, _, _ in windows]
    counts, steps = [count for _, count, _ in windows], [step for _, _, step in windows]
    return b.reshape(b.slice(x, starts, counts, steps, in_bounds=True), shape)


def gather(b: Builder, x: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
    """As `numpy.take`, in each batch. An index outside [0, length) fails the call."""
    axis, batch = axis_of(axis, x.rank), batch_dims + indices.rank * (batch_dims < 0)
    if not batch:
        place = b.known_size(indices)
        return b.gather(x, indices, axis) if place is None else b.index(x, axis, place)
    lead = [b.unify(x.shape[a], indices.shape[a], "gathering") for a in range(batch)]
    indices = b.coerce(indices, (*lead, *indices.shape[batch:]), "gathering")
    b.check_range(indices, x.shape[axis], "an index")
    between, length, count = x.shape[batch:axis], x.shape[axis], sizes.product(lead)
    moved = b.transpose(x, [*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)])
    rows = b.reshape(moved, (count * length, *between, *x.shape[axis + 1 :]))
    picked = indices.rank - batch
    offsets = b.reshape(b.mul(b.iota(count), length), (*lead, *[1] * picked))
    found = b.gather(rows, b.add(b.cast(indices, "int64"), offsets), checked=False)
    end = indices.rank + len(between)
    middle = [*range(indices.rank, end), *range(batch, indices.rank)]
    return b.transpose(found, [*range(batch), *middle, *range(end, found.rank)])


def _flat_places(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """The place in the flattened x of each element that `take_along` reads."""
    axis, indices = axis_of(axis, x.rank), b.cast(indices, "int64")
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices} do not have the rank of {x}")
    if axis == x.rank - 1 and all(map(b.same, x.shape[:-1], indices.shape[:-1])):
        rows = b.reshape(b.iota(sizes.product(x.shape[:-1])), [*x.shape[:-1], 1])
        return b.add(b.mul(rows, x.shape[-1]), indices)
    places = b.mul(indices, sizes.product(x.shape[axis + 1 :]))
    for other, count in enumerate(indices.shape):
        if other != axis:
            b.require(x.shape[other], ">=", count, "indexing along an axis")
            steps = b.mul(b.iota(count), sizes.product(x.shape[other + 1 :]))
            places = b.add(places, along(b, steps, other, x.rank))
    return places


def take_along(b: Builder, x: Value, indices: Value, axis: int = -1) -> Value:
    """`y[i, j] = x[i, indices[i, j]]`, for any rank and axis. The caller checks the range."""
    places = _flat_places(b, x, indices, axis)
    return b.gather(flatten(b, x), places, checked=False)


def put_along(
    b: Builder, x: Value, indices: Value, updates: Value, axis: int = -1, mode: str = "set"
) -> Value:
    """Writes where `take_along` reads, in one of the modes of the primitive `scatter`."""
    return scatter_rows(b, x, x.rank, _flat_places(b, x, indices, axis), updates, mode)


def flat_rows(
    b: Builder, shape: Sequence[Dim], indices: Value, outside: str = "fail"
) -> tuple[int, Value]:
    """For index vectors along the last axis: their length, and each one's row-major number.

    A vector `outside` the shape may `fail` the call, `clamp` to its edge, or `drop`, as row -1.
    """
    depth = b.resolve(indices.shape[-1])
    if not isinstance(depth, int) or depth > len(shape):
        raise ShapeError(f"the indices' last axis must have a fixed size of at most {len(shape)}")
    wide = b.coerce(b.cast(indices, "int64"), (*indices.shape[:-1], depth), "indexing")
    if outside == "clamp":
        wide = b.maximum(b.minimum(wide, b.sub(b.size_vector(shape[:depth]), 1)), 0)
    valid = b.binary("and", b.le(0, wide), b.lt(wide, b.size_vector(shape[:depth])))
    strides = b.size_vector([sizes.product(shape[axis + 1 : depth]) for axis in range(depth)])
    rows = b.reduce("add", b.mul(wide, strides), [-1])
    if outside != "fail":
        return depth, b.select(b.reduce("min", valid, [-1]), rows, -1)
    b.check(valid, "an index is out of range")
    return depth, rows


def gather_nd(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The parts of x that index vectors name. One that is out of range fails the call."""
    depth, rows = flat_rows(b, x.shape[batch_dims:], indices)
    if not batch_dims:
        return b.gather(flatten(b, x, depth), rows, checked=False)
    batch, rest = x.shape[:batch_dims], x.shape[batch_dims:]
    flat = b.reshape(x, (*batch, sizes.product(rest[:depth]), *rest[depth:]))
    return gather(b, flat, rows, batch_dims, batch_dims)


def scatter_rows(b: Builder, x: Value, depth: int, rows: Value, updates: Value, mode: str) -> Value:
    """Updates the parts of x that these `flat_rows` name. Rows out of range are dropped."""
    rest, count = x.shape[depth:], sizes.product(rows.shape)
    updates = b.reshape(b.broadcast(updates, (*rows.shape, *rest)), (count, *rest))
    mode = {"add": "max", "mul": "min"}.get(mode, mode) if x.dtype == "bool" else mode
    return b.reshape(b.scatter(flatten(b, x, depth), flatten(b, rows), updates, mode), x.shape)


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, mode: str = "set") -> Value:
    """Writes where `gather_nd` reads."""
    return scatter_rows(b, x, *flat_rows(b, x.shape, indices), updates, mode)


def one_hot(b: Builder, indices: Value, depth: Dim, axis: int = -1) -> Value:
    """Bools, with a new axis. An index outside [0, depth) gives none that is true."""
    axis = axis_of(axis, indices.rank + 1)
    dtype = "int32" if indices.dtype in ("int32", "uint8") else "int64"
    places = b.reshape(b.iota(depth, dtype), replaced([1] * (indices.rank + 1), axis, depth))
    return b.eq(b.expand_dims(b.cast(indices, dtype), axis), places)


def nonzero(b: Builder, x: Value) -> Value:
    """An int64 row with the indices of each element that is not zero. It runs on the host."""
    return b.host("sets.where", [b.cast(x, "bool")], [("int64", [None, x.rank])])[0]


def unique(b: Builder, x: Value, axis: int = 0) -> tuple[Value, Value]:
    """The distinct slices in order of first appearance, and each slice's place among them."""
    x = move_axis(b, x, axis, 0)
    rows, places = b.host(
        "sets.unique", [x], [(x.dtype, [None, *x.shape[1:]]), ("int64", [x.shape[0]])]
    )
    return move_axis(b, rows, 0, axis), places
