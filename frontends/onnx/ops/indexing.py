"""Gathers, scatters and selections. A negative index counts from the end."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import indexing, reductions, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..table import register

_REDUCTIONS = OneOf("none", "add", "mul", "max", "min")


def _mode(op: OnnxOp) -> str:
    return str(op.attrs["reduction"]).replace("none", "set")


def _places(op: OnnxOp) -> Value:
    """The second input, as checked places along the op's axis."""
    length = op.value(0).shape[op.axis()]
    places = indexing.wrapped(op.b, op.b.cast(op.value(1), "int64"), length)
    op.b.check_range(places, length, "an index")
    return places


def _vectors(b: Builder, indices: Value, shape: tuple[Dim, ...]) -> Value:
    depth, indices = b.resolve(indices.shape[-1]), b.cast(indices, "int64")
    lengths = b.size_vector(shape[:depth] if isinstance(depth, int) else shape)
    return b.select(b.lt(indices, 0), b.add(indices, lengths), indices)


@register("Gather", "axis")
def _gather(op: OnnxOp) -> Value:
    b, (x, indices), axis = op.b, op.values, op.axis()
    if isinstance(place := b.known_size(indices), int):
        return indexing.index(b, x, [*[indexing.Range()] * axis, place])
    return b.gather(x, _places(op), axis, checked=False)


@register("GatherElements", "axis")
def _gather_elements(op: OnnxOp) -> Value:
    return indexing.take_along(op.b, op.value(0), _places(op), op.axis())


@register("ScatterElements Scatter", "axis", reduction=_REDUCTIONS)
def _scatter_elements(op: OnnxOp) -> Value:
    return indexing.put_along(op.b, op.value(0), _places(op), op.value(2), op.axis(), _mode(op))


@register("GatherND", batch_dims=0)
def _gather_nd(op: OnnxOp) -> Value:
    (x, indices), batch = op.values, op.attrs["batch_dims"]
    return indexing.gather_nd(op.b, x, _vectors(op.b, indices, x.shape[batch:]), batch)


@register("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(op: OnnxOp) -> Value:
    x, indices, updates = op.values
    return indexing.scatter_nd(op.b, x, _vectors(op.b, indices, x.shape), updates, _mode(op))


@register("TensorScatter", "axis", mode=OneOf("linear", "circular"))
def _write_cache(op: OnnxOp) -> Value:
    b, cache, update, axis = op.b, op.value(0), op.value(1), op.axis()
    places = shapes.along(b, b.iota(update.shape[axis]), axis, cache.rank)
    if op.has(2):
        places = b.add(places, shapes.along(b, op.ranked(2, 1), 0, cache.rank))
    if op.attrs["mode"] == "circular":
        places = b.binary("rem", places, cache.shape[axis])
    b.check_range(places, cache.shape[axis], "a place in the cache")
    return indexing.put_along(b, cache, b.broadcast(places, update.shape), update, axis)


@register("OneHot", "axis")
def _one_hot(op: OnnxOp) -> Value:
    b, values = op.b, op.b.coerce(op.value(2), [2], "the values of a one-hot tensor")
    depth = b.bind_size(b.cast(op.scalar(1), "int64"))
    indices = indexing.wrapped(b, b.cast(op.value(0), "int64"), depth)
    chosen = indexing.one_hot(b, indices, depth, op.attrs["axis"])
    return b.select(chosen, b.index(values, 0, 1), b.index(values, 0, 0))


@register("NonZero")
def _nonzero(op: OnnxOp) -> Value:
    return op.b.transpose(indexing.nonzero(op.b, op.value(0)), [1, 0])


def _along_or_flat(op: OnnxOp) -> tuple[Value, int]:
    x = op.value(0)
    return (x, op.axis()) if "axis" in op.attrs else (shapes.flatten(op.b, x), 0)


@register("Compress", "axis")
def _compress(op: OnnxOp) -> Value:
    b, (x, axis) = op.b, _along_or_flat(op)
    return b.gather(x, shapes.flatten(b, indexing.nonzero(b, op.ranked(1, 1))), axis)


@register("Unique", "axis", sorted=OneOf(1, 0))
def _unique(op: OnnxOp) -> Result:
    b, (x, axis) = op.b, _along_or_flat(op)
    distinct, inverse = indexing.unique(b, x, axis)
    count, length = distinct.shape[axis], x.shape[axis]
    if op.attrs["sorted"]:
        width = sizes.product(dim for other, dim in enumerate(x.shape) if other != axis)
        rows = b.reshape(shapes.move_axis(b, distinct, axis, 0), [count, width])
        # A stable sort by each column, from the last, gives lexicographic order.
        (order,), _ = b.scan(
            width,
            [b.iota(count)],
            [b.transpose(rows, [1, 0])],
            lambda _, now, keys: ([b.gather(now[0], b.argsort(b.gather(keys[0], now[0])))], []),
            reverse=True,
        )
        distinct, inverse = b.gather(distinct, order, axis), b.gather(b.argsort(order), inverse)
    first = b.scatter(b.full([count], length, "int64"), inverse, b.iota(length), "min")
    return distinct, first, inverse, reductions.tally(b, inverse, count)
