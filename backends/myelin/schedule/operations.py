"""Lowers sources, elementwise primitives, data movement and reductions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import replaced
from ....graph.ir import Node, Value
from ....graph.sizes import Dim, Shape
from . import embeddings
from . import expressions as ex
from .context import Context, Rule
from .expressions import Buffer, Expr, Load, Lookup
from .steps import Cumulate, Scatter, Sort

_INT64 = np.iinfo(np.int64)


def elementwise(context: Context, node: Node) -> Expr:
    return applied(node, [context[value] for value in node.inputs])


def applied(node: Node, operands: Sequence[Expr]) -> Expr:
    if node.op in ("cast", "bitcast"):
        return (ex.cast if node.op == "cast" else ex.bitcast)(operands[0], node.output.dtype)
    return ex.apply(node.op, *operands)


def _constant(context: Context, node: Node) -> Expr:
    array = np.asarray(node.attrs["value"], dtypes.to_numpy(node.output.dtype))
    data = array.tobytes()
    first = data[: array.itemsize]
    if array.size and data == first * array.size:
        return ex.Constant(node.output.dtype, first)
    return context.table(array)


def _variable(context: Context, node: Node) -> Expr:
    value = node.output
    buffer = Buffer("variable", value.dtype, sizes.product(value.shape), node.attrs["name"])
    return ex.whole(buffer, value.shape)


def _size(context: Context, node: Node) -> Expr:
    return ex.Position(node.attrs["dim"], ())


def _iota(context: Context, node: Node) -> Expr:
    return ex.Position(0, ex.contiguous(node.output.shape))


def _broadcast(context: Context, node: Node) -> Expr:
    (x,) = node.inputs
    return context.cheap(context[x], x.shape)


def _reshape(context: Context, node: Node) -> Expr:
    (x,) = node.inputs
    try:
        return ex.remap(context[x], ex.reshaping(x.shape, node.output.shape))
    except ex.NotAView:
        return context.reshape(context.in_order(x), x.shape, node.output.shape)


def _transpose(context: Context, node: Node) -> Expr:
    return ex.remap(context[node.inputs[0]], ex.permuting(node.attrs["perm"]))


def _slice(context: Context, node: Node) -> Expr:
    change = ex.slicing(node.attrs["starts"], node.output.shape, node.attrs["steps"])
    return ex.remap(context[node.inputs[0]], change)


def _concat(context: Context, node: Node) -> Expr:
    axis, result = node.attrs["axis"], context.room_for_join(node.output)
    starts: list[Dim] = [0] * node.output.rank
    for part in node.inputs:
        target = ex.moved(result, ex.slicing(starts, part.shape))
        if context[part] != target:
            context.store(target, context[part], part.shape)
        starts[axis] += part.shape[axis]
    return result


def _pad(context: Context, node: Node) -> Expr:
    x, fill = node.inputs
    scalar = context.cheap(context[fill], ())
    return context.pad(context[x], x.shape, node.attrs["low"], node.output.shape, scalar)


def _gather(context: Context, node: Node) -> Expr:
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if x.shape[axis] == 0:
        return ex.constant(0, x.dtype)
    if axis == 0 and (rows := embeddings.rows_of(context, x, indices, node.origin)) is not None:
        return rows
    table = context.stored(context[x], x.shape)
    around = [None] * axis, [None] * (x.rank - axis - 1)
    index = context[indices]
    if axis and index.cost:
        index = context.copy(index, indices.shape)
    index = ex.remap(index, ex.permuting([*around[0], *range(indices.rank), *around[1]]))
    lookup = Lookup(ex.cast(index, "int64"), x.shape[axis], table.strides[axis], node.origin)
    strides = replaced(table.strides, axis, *[0] * indices.rank)
    return Load(table.buffer, table.offset, strides, (lookup,))


def _window(context: Context, x: Load, outer: Shape, inner: Shape, starts: Sequence[Value]) -> Load:
    """The part of `x` that begins at the clamped starts."""
    everywhere = ex.permuting([None] * len(inner))
    lookups = tuple(
        Lookup(ex.remap(context[start], everywhere), whole - part + 1, stride)
        for start, whole, part, stride in zip(starts, outer, inner, x.strides, strict=True)
        if whole != part
    )
    return Load(x.buffer, x.offset, ex.strides_for(inner, x.strides), lookups)


def _dynamic_slice(context: Context, node: Node) -> Expr:
    x, *starts = node.inputs
    return _window(context, context.stored(context[x], x.shape), x.shape, node.output.shape, starts)


def _apart_from(context: Context, update: Value, x: Value) -> Expr:
    """The update, copied first if it reads `x`, because `x` may be overwritten in place."""
    buffers = [{load.buffer for load in ex.loads(context[value])} for value in (update, x)]
    shared = buffers[0] & buffers[1]
    return context.copy(context[update], update.shape) if shared else context[update]


def _dynamic_update(context: Context, node: Node) -> Expr:
    x, update, *starts = node.inputs
    new = _apart_from(context, update, x)
    result = context.copy(context[x], x.shape)
    context.store(_window(context, result, x.shape, update.shape, starts), new, update.shape)
    return result


def _scatter(context: Context, node: Node) -> Expr:
    (x, indices, updates), mode = node.inputs, node.attrs["mode"]
    base, new = context[x], _apart_from(context, updates, x)
    if mode != "set":
        base, new = ex.widened(base), ex.widened(new)
    result = context.copy(base, x.shape)
    rows = ex.cast(context[indices], "int64")
    context.block.append(Scatter(updates.shape, result, x.shape[0], rows, new, mode))
    return ex.cast(result, x.dtype)


def _along(context: Context, node: Node, kind: str, axes: Sequence[int]) -> Expr:
    (x,) = node.inputs
    kept = [axis for axis in range(x.rank) if axis not in axes]
    value = ex.remap(context[x], ex.permuting([*kept, *axes]))
    result = context.reduce(kind, value, node.output.shape, tuple(x.shape[a] for a in axes))
    return ex.cast(result, node.output.dtype)


def _reduce(context: Context, node: Node) -> Expr:
    return _along(context, node, node.attrs["kind"], node.attrs["axes"])


def _arg(context: Context, node: Node) -> Expr:
    return _along(context, node, "arg" + node.attrs["kind"], [node.attrs["axis"]])


def _cumulate(context: Context, node: Node) -> Expr:
    (x,) = node.inputs
    value = ex.widened(context[x])
    result = context.temporary(value.dtype, x.shape)
    context.block.append(Cumulate(x.shape, result, value, node.attrs["axis"], node.attrs["kind"]))
    return ex.cast(result, x.dtype)


def _sort_key(x: Expr) -> Expr:
    """An int64 that is ordered as `x` is, with NaN last and the two zeros equal."""
    lowest, highest = ex.constant(_INT64.min, "int64"), ex.constant(_INT64.max, "int64")
    if x.dtype not in dtypes.FLOATS:
        key = ex.cast(x, "int64")
        return ex.apply("xor", key, lowest) if x.dtype == "uint64" else key
    wide = ex.cast(x, "float64")
    magnitude = ex.bitcast(ex.apply("abs", wide), "int64")
    negative = ex.apply("lt", wide, ex.constant(0, "float64"))
    key = ex.apply("select", negative, ex.apply("neg", magnitude), magnitude)
    return ex.apply("select", ex.apply("ne", wide, wide), highest, key)


def _argsort(context: Context, node: Node) -> Expr:
    (x,) = node.inputs
    key = _sort_key(context.cheap(context[x], x.shape))
    keys = context.copy(ex.apply("not", key) if node.attrs["descending"] else key, x.shape)
    order, spare = (context.temporary("int64", node.output.shape) for _ in range(2))
    shape = sizes.product(x.shape[:-1]), x.shape[-1]
    context.block.append(Sort(shape, node.output.shape[-1], keys, order, spare))
    return order


RULES: dict[str, Rule] = {
    "constant": _constant,
    "variable": _variable,
    "size": _size,
    "iota": _iota,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "pad": _pad,
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update": _dynamic_update,
    "scatter": _scatter,
    "reduce": _reduce,
    "arg": _arg,
    "cumulate": _cumulate,
    "argsort": _argsort,
    "argsort_first": _argsort,
}
