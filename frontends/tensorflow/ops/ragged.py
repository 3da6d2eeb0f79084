"""Ragged tensors. The ops that follow their row partitions run on the host."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import HostTypes
from ....graph.ir import Value
from ....graph.nn.shapes import along, flatten
from ....graph.sizes import Dim
from ..op import Op
from ..registry import Result, register_op

_PARTITIONS = {"ROW_SPLITS": "S", "VALUE_ROWIDS": "I"}


def _wanted_shape(op: Op, rank: int) -> list[Dim | None]:
    """The sizes that the op asks for. None fits the data."""
    if op.value(0).rank == 0:
        return [None] * rank
    dims = op.dims(0)
    if len(dims) != rank:
        op.refuse(f"the shape must have {rank} entries, not {len(dims)}")
    return [None if dim == -1 else dim for dim in dims]


@register_op(
    "RaggedTensorToTensor", "T Tindex Tshape num_row_partition_tensors row_partition_types"
)
def _to_dense(op: Op) -> Value:
    b, (_, values, default, *parts), names = op.b, op.values, op.attrs["row_partition_types"]
    if names[0] == "FIRST_DIM_SIZE":
        rows, names, parts = op.dim(3), names[1:], parts[1:]
    else:
        rows = op.ranked(3, 1).shape[0] - 1
    if not names or not set(names) <= set(_PARTITIONS):
        op.refuse(f"row_partition_types cannot be {list(op.attrs['row_partition_types'])}")
    wanted = _wanted_shape(op, len(parts) + values.rank)
    outer = [rows if wanted[0] is None else wanted[0], *wanted[1 : len(parts) + 1]]
    inner = values.shape[1:]
    for want, have in zip(wanted[len(outer) :], inner, strict=True):
        if want is not None:
            b.require(want, "==", have, "the uniform axes of a ragged tensor")
    shape = b.size_vector([-1 if dim is None else dim for dim in outer])
    inputs = [shape, values, b.broadcast(default, inner), b.size(rows), *parts]
    settings = {"kinds": "".join(_PARTITIONS[name] for name in names)}
    return b.host("ragged.to_dense", inputs, [(values.dtype, [*outer, *inner])], settings)[0]


@register_op("RaggedTensorToSparse", "RAGGED_RANK T Tsplits")
def _to_sparse(op: Op) -> Result:
    b, (*splits, values) = op.b, op.values
    count, *inner = values.shape
    types: HostTypes = [("int64", [count, len(splits) + 1])]
    types += [("bool", [None, 0])] * len(splits)
    outer, *extents = b.host("ragged.indices", [b.size(count), *splits], types)
    columns = [b.index(outer, 1, axis) for axis in range(len(splits) + 1)]
    columns = [along(b, column, 0, values.rank) for column in columns]
    columns += [along(b, b.iota(dim), axis, values.rank) for axis, dim in enumerate(inner, 1)]
    shape = [splits[0].shape[0] - 1, *(extent.shape[0] for extent in extents), *inner]
    return {
        "sparse_indices": b.stack([flatten(b, b.broadcast(c, values.shape)) for c in columns], 1),
        "sparse_values": flatten(b, values),
        "sparse_dense_shape": b.size_vector(shape),
    }


@register_op("RaggedRange", "T", Tsplits="int64")
def _range(op: Op) -> Result:
    b, operands = op.b, [op.ranked(index, 0, 1) for index in range(3)]
    (rows,) = b.common_shape([1], *(x.shape for x in operands))
    types: HostTypes = [(op.attrs["Tsplits"], [rows + 1]), (operands[0].dtype, [None])]
    splits, values = b.host("ragged.range", [b.broadcast(x, [rows]) for x in operands], types)
    return {"rt_nested_splits": splits, "rt_dense_values": values}


@register_op("RaggedGather", "Tvalues Tindices Tsplits PARAMS_RAGGED_RANK OUTPUT_RAGGED_RANK")
def _gather(op: Op) -> Result:
    b, (*splits, values, indices) = op.b, op.values
    dtype, rows = splits[0].dtype, flatten(b, indices)
    if indices.rank == 0:
        op.refuse("the indices must have at least one axis")
    b.check_range(rows, splits[0].shape[0] - 1, "an index")
    types: HostTypes = [(dtype, [rows.shape[0] + 1])]
    types += [(dtype, [None])] * (len(splits) - 1) + [(values.dtype, [None, *values.shape[1:]])]
    *gathered, values = b.host("ragged.gather", [values, rows, *splits], types)
    uniform = [
        b.mul(b.iota(sizes.product(indices.shape[:axis]) + 1, dtype), indices.shape[axis])
        for axis in range(1, indices.rank)
    ]
    return {"output_nested_splits": [*uniform, *gathered], "output_dense_values": values}
