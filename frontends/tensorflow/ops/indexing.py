"""Gathers, scatters and one-hot encoding."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import dtypes
from ....graph.builder import Builder, axis_of
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.kernels import identity
from ....graph.nn import indexing
from ....graph.nn.shapes import flatten
from ....graph.sizes import Dim
from ...op_table import OneOf, componentwise
from ..items import Handle
from ..op import Op
from ..registry import Result, register_op
from .variables import current, store

# "IGNORE" reads zeros and drops writes where an index is out of range.
_POLICY = OneOf("", "DEFAULT", "ERROR", "IGNORE")
_MODES = {"Update": "set", "Add": "add", "Sub": "add", "Mul": "mul", "Max": "max", "Min": "min"}


def _operand(op: Op) -> Value:
    return current(op) if isinstance(op.inputs[0], Handle) else op.value(0)


@register_op("Gather", "Tparams Tindices", validate_indices=True)
@register_op("GatherV2", "Tparams Tindices Taxis", batch_dims=0)
@register_op("ResourceGather", "dtype Tindices", batch_dims=0, validate_indices=True)
@componentwise
def _gather(op: Op) -> Result:
    x, indices, batch = _operand(op), op.value(1), op.attrs.get("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    axis = axis_of(op.integer(2) if op.type == "GatherV2" else batch, x.rank)
    if op.tracer.is_under_xla:  # which reads the nearest element, and writes none
        indices = op.b.maximum(op.b.minimum(op.b.cast(indices, "int64"), x.shape[axis] - 1), 0)
    return indexing.gather(op.b, x, indices, axis, batch)


def _rows(op: Op, shape: Sequence[Dim], indices: Value) -> tuple[int, Value]:
    outside = "drop" if op.attrs.get("bad_indices_policy") == "IGNORE" else "fail"
    if op.tracer.is_under_xla:
        outside = "clamp" if "Gather" in op.type else "drop"
    return indexing.flat_rows(op.b, shape, indices, outside)


@register_op("GatherNd", "Tparams Tindices", bad_indices_policy=_POLICY)
@register_op("ResourceGatherNd", "dtype Tindices")
@componentwise
def _gather_nd(op: Op) -> Result:
    b, x = op.b, _operand(op)
    depth, rows = _rows(op, x.shape, op.value(1))
    found = b.gather(flatten(b, x, depth), rows, checked=False)
    if op.attrs.get("bad_indices_policy") != "IGNORE":
        return found
    is_valid = b.reshape(b.le(0, rows), (*rows.shape, *[1] * (x.rank - depth)))
    return b.select(is_valid, found, b.constant(zero(x.dtype), x.dtype))


def _scattered(b: Builder, x: Value, depth: int, rows: Value, updates: Value, verb: str) -> Value:
    mode, updates = _MODES[verb], b.unary("neg", updates) if verb == "Sub" else updates
    if mode in ("max", "min") and x.dtype in dtypes.FLOATS:  # TensorFlow passes over a NaN here
        updates = b.select(b.eq(updates, updates), updates, identity(mode, x.dtype))
    return indexing.scatter_rows(b, x, depth, rows, updates, mode)


def _scatter_nd(op: Op, x: Value, indices: Value, updates: Value, verb: str) -> Value:
    indices = op.b.expand_dims(indices, 1) if indices.rank == 1 and updates.rank else indices
    depth, rows = _rows(op, x.shape, indices)
    return _scattered(op.b, x, depth, rows, updates, verb)


def _each_verb(prefix: str, verbs: str = "Update Add Sub Max Min") -> str:
    return " ".join(prefix + verb for verb in verbs.split())


def _verb(op: Op) -> str:
    return next(verb for verb in _MODES if op.type.endswith(verb))


@register_op("ScatterNd", "T Tindices", bad_indices_policy=_POLICY)
@componentwise
def _scatter_into_zeros(op: Op) -> Result:
    updates = op.value(1)
    x = op.b.full(op.dims(2), zero(updates.dtype), updates.dtype)
    return _scatter_nd(op, x, op.value(0), updates, "Add")


@register_op(_each_verb("TensorScatter"), "T Tindices", bad_indices_policy=_POLICY)
@componentwise
def _scatter_into_tensor(op: Op) -> Result:
    return _scatter_nd(op, op.value(0), op.value(1), op.value(2), _verb(op))


@register_op(
    f"{_each_verb('ResourceScatterNd')} {_each_verb('ScatterNd')}",
    "T Tindices",
    use_locking=True,
    bad_indices_policy=_POLICY,
)
def _scatter_into_variable(op: Op) -> Result:
    return store(op, _scatter_nd(op, current(op), op.value(1), op.value(2), _verb(op)))


@register_op(_each_verb("ResourceScatter", " ".join(_MODES)), "dtype Tindices")
@register_op(_each_verb("Scatter", " ".join(_MODES)), "T Tindices", use_locking=False)
def _scatter_rows(op: Op) -> Result:
    x, rows = current(op), op.value(1)
    if not op.tracer.is_under_xla:
        op.b.check_range(rows, x.shape[0], "an index")
    return store(op, _scattered(op.b, x, 1, rows, op.value(2), _verb(op)))


@register_op("OneHot", "T", axis=-1, TI="int64")
@componentwise
def _one_hot(op: Op) -> Result:
    is_hot = indexing.one_hot(op.b, op.value(0), op.dim(1), op.attrs["axis"])
    return op.b.select(is_hot, op.value(2), op.value(3))
