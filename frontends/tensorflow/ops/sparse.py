"""Sparse tensors. Their dense shapes stay symbolic, so later ops can be compiled for them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....graph import sizes
from ....graph.builder import Builder, HostTypes, axis_of, replaced
from ....graph.ir import Value
from ....graph.nn.shapes import flatten
from ....graph.sizes import Dim
from ..op import Op
from ..registry import Result, register_op


def _parts(op: Op, indices: int, values: int, shape: int) -> tuple[Value, Value, list[Dim]]:
    """The inputs at these places as one sparse tensor."""
    dims, items = op.dims(shape), op.ranked(values, 1)
    places = op.b.coerce(op.value(indices), [items.shape[0], len(dims)], "a sparse tensor")
    return places, items, dims


def _offsets(b: Builder, indices: Value, dims: Sequence[Dim]) -> Value:
    """The row-major offset of each index, which must be in range."""
    offsets = b.full(indices.shape[:1], 0, "int64")
    for axis, dim in enumerate(dims):
        column = b.cast(b.index(indices, 1, axis), "int64")
        b.check_range(column, dim, "a sparse index")
        offsets = b.add(b.mul(offsets, dim), column)
    return offsets


@register_op("SparseToDense", "T Tindices", validate_indices=True)
def _to_dense(op: Op) -> Value:
    b, indices, dims, values = op.b, op.ranked(0, 0, 1, 2), op.dims(1), op.value(2)
    count = indices.shape[0] if indices.rank else 1
    if values.rank:
        values = b.coerce(values, [count], "a sparse tensor")
    inputs = [b.reshape(indices, [count, len(dims)]), b.size_vector(dims), values, op.scalar(3)]
    settings = {"validate": op.attrs["validate_indices"]}
    return b.host("sparse.to_dense", inputs, [(values.dtype, dims)], settings)[0]


@register_op("SparseReshape")
def _reshape(op: Op) -> Result:
    b, indices, old, new = op.b, op.ranked(0, 2), op.dims(1), op.dims(2)
    b.require(indices.shape[1], "==", len(old), "a sparse tensor")
    if -1 in new:
        axis = new.index(-1)
        new[axis] = sizes.floordiv(sizes.product(old), sizes.product(replaced(new, axis)))
    b.require(sizes.product(old), "==", sizes.product(new), "reshaping a sparse tensor")
    if new != old:
        inputs = [indices, b.size_vector(old), b.size_vector(new)]
        (indices,) = b.host("sparse.reshape", inputs, [("int64", [indices.shape[0], len(new)])])
    return {"output_indices": indices, "output_shape": b.size_vector(new)}


def _fill(op: Op, indices: Value, values: Value, rows: Dim) -> tuple[Value, ...]:
    b, count = op.b, op.b.new_symbol()
    types: HostTypes = [
        ("int64", [count, indices.shape[1]]),
        (values.dtype, [count]),
        ("bool", [rows]),
        ("int64", [values.shape[0]]),
    ]
    inputs = [indices, values, b.size(rows), op.scalar(3)]
    return b.host("sparse.fill_empty_rows", inputs, types, binds=[count])


_FILLED = ("output_values", "empty_row_indicator", "reverse_index_map")


@register_op("SparseFillEmptyRows", "T")
def _fill_empty_rows(op: Op) -> Result:
    values = op.ranked(1, 1)
    indices = op.b.coerce(op.value(0), [*values.shape, *op.ranked(2, 1).shape], "a sparse tensor")
    rows = op.b.bind_size(op.b.index(op.value(2), 0, 0))
    return dict(zip(("output_indices", *_FILLED), _fill(op, indices, values, rows), strict=True))


@register_op("RaggedFillEmptyRows", "T")
def _fill_empty_ragged_rows(op: Op) -> Result:
    b, values = op.b, op.ranked(1, 1)
    ids = b.expand_dims(b.coerce(op.value(0), values.shape, "a ragged tensor"), 1)
    indices, *rest = _fill(op, ids, values, op.dim(2))
    return {"output_value_rowids": b.index(indices, 1, 0), **dict(zip(_FILLED, rest, strict=True))}


def _reordered(b: Builder, indices: Value, values: Value) -> dict[str, Value]:
    types: HostTypes = [(x.dtype, x.shape) for x in (indices, values)]
    indices, values = b.host("sparse.reorder", [indices, values], types)
    return {"output_indices": indices, "output_values": values}


@register_op("SparseReorder", "T")
def _reorder(op: Op) -> Result:
    return _reordered(op.b, *_parts(op, 0, 1, 2)[:2])


@register_op("SparseConcat", "concat_dim N T")
def _concat(op: Op) -> Result:
    b, count = op.b, op.attrs["N"]
    parts = [_parts(op, i, count + i, 2 * count + i) for i in range(count)]
    first = parts[0][2]
    axis, moved = axis_of(op.attrs["concat_dim"], len(first)), []
    length: Dim = 0
    for indices, _, dims in parts:
        for have, want in zip(replaced(dims, axis), replaced(first, axis), strict=True):
            b.require(have, "==", want, "joining sparse tensors")
        moved.append(b.add(indices, b.size_vector(replaced([0] * len(dims), axis, length))))
        length += dims[axis]
    joined = _reordered(b, b.concat(moved, 0), b.concat([values for _, values, _ in parts], 0))
    return {**joined, "output_shape": b.size_vector(replaced(first, axis, length))}


@register_op("SparseSlice", "T")
def _slice(op: Op) -> Result:
    b, (indices, values, dims), count = op.b, _parts(op, 0, 1, 2), op.b.new_symbol()
    shape = [
        sizes.maximum(sizes.minimum(dim - start, size), 0)
        for dim, start, size in zip(dims, op.dims(3), op.dims(4), strict=True)
    ]
    types: HostTypes = [("int64", [count, len(dims)]), (values.dtype, [count])]
    indices, values = b.host(
        "sparse.slice", [indices, values, *op.values[3:]], types, binds=[count]
    )
    return {
        "output_indices": indices,
        "output_values": values,
        "output_shape": b.size_vector(shape),
    }


@register_op("SparseTensorDenseMatMul", "T Tindices", adjoint_a=False, adjoint_b=False)
def _matmul(op: Op) -> Value:
    b, (indices, values, dims), dense = op.b, _parts(op, 0, 1, 2), op.ranked(3, 2)
    if len(dims) != 2:
        op.refuse("the sparse operand must be a matrix")
    outer = int(op.attrs["adjoint_a"])
    dense = b.transpose(dense, [1, 0]) if op.attrs["adjoint_b"] else dense
    b.require(dims[1 - outer], "==", dense.shape[0], "a matrix product")
    rows = b.index(indices, 1, outer)
    b.check_range(rows, dims[outer], "a sparse index")
    terms = b.mul(b.gather(dense, b.index(indices, 1, 1 - outer)), b.expand_dims(values, 1))
    return b.scatter(b.full([dims[outer], dense.shape[1]], 0, dense.dtype), rows, terms, "add")


@register_op("SparseTensorDenseAdd", "T Tindices")
def _add_dense(op: Op) -> Value:
    b, (indices, values, dims) = op.b, _parts(op, 0, 1, 2)
    dense = flatten(b, b.coerce(op.value(3), dims, "adding a sparse tensor"))
    return b.reshape(b.scatter(dense, _offsets(b, indices, dims), values, "add"), dims)


@register_op("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", "T")
def _with_dense(op: Op) -> Value:
    b, (indices, values, dims) = op.b, _parts(op, 0, 1, 2)
    dense = flatten(b, b.broadcast(op.value(3), dims))
    met = b.gather(dense, _offsets(b, indices, dims), checked=False)
    return b.binary(op.type[-3:].lower(), values, met)


@register_op("SparseReduceSum SparseReduceMax", "T", keep_dims=False)
def _reduce(op: Op) -> Value:
    b, (indices, values, dims) = op.b, _parts(op, 0, 1, 2)
    gone = {axis_of(axis, len(dims)) for axis in op.integers(3)}
    shape = [1 if axis in gone else dim for axis, dim in enumerate(dims)]
    kept = b.mul(indices, b.constant([axis not in gone for axis in range(len(dims))], "int64"))
    offsets, result = _offsets(b, kept, shape), b.full([sizes.product(shape)], 0, values.dtype)
    if op.type == "SparseReduceSum":
        result = b.scatter(result, offsets, values, "add")
    else:
        # The implicit zeros take no part, unless there is nothing else.
        result = b.scatter(b.scatter(result, offsets, values, "set"), offsets, values, "max")
    if not op.attrs["keep_dims"]:
        shape = [dim for axis, dim in enumerate(dims) if axis not in gone]
    return b.reshape(result, shape)


@register_op("SparseSoftmax", "T")
def _softmax(op: Op) -> Value:
    b, (indices, values, dims) = op.b, _parts(op, 0, 1, 2)
    # TensorFlow gives the results in row-major order, whatever order the values came in.
    indices, values = _reordered(b, indices, values).values()
    rows = _offsets(b, indices, dims[:-1])

    def of_row(x: Value, mode: str, start: float) -> Value:
        totals = b.scatter(b.full([sizes.product(dims[:-1])], start, x.dtype), rows, x, mode)
        return b.gather(totals, rows, checked=False)

    powers = b.unary("exp", b.sub(values, of_row(values, "max", -math.inf)))
    return b.div(powers, of_row(powers, "add", 0))
