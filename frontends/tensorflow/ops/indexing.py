"""Gathers, scatters and one-hot encoding."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import dtypes, sizes
from ....graph.builder import Builder, axis_of, replaced
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.kernels import identity
from ....graph.sizes import Dim
from ..items import Handle
from ..op import Op, componentwise
from ..registry import OneOf, Result, register_op
from .variables import current, store

# "IGNORE" reads zeros and drops writes where an index is out of range.
_POLICY = OneOf("", "DEFAULT", "ERROR", "IGNORE")
_MODES = {"Update": "set", "Add": "add", "Sub": "add", "Mul": "mul", "Max": "max", "Min": "min"}


def _operand(op: Op) -> Value:
    return current(op) if isinstance(op.inputs[0], Handle) else op.value(0)


def _clamped(b: Builder, indices: Value, lengths: Value) -> Value:
    """Under XLA, an index that is out of range reads the nearest element, and writes none."""
    return b.maximum(b.minimum(b.cast(indices, "int64"), b.sub(lengths, 1)), 0)


def _gather_in_batches(b: Builder, x: Value, indices: Value, axis: int, batch: int) -> Value:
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


@register_op("Gather", "Tparams Tindices", validate_indices=True)
@register_op("GatherV2", "Tparams Tindices Taxis", batch_dims=0)
@register_op("ResourceGather", "dtype Tindices", batch_dims=0, validate_indices=True)
@componentwise
def _gather(op: Op) -> Result:
    x, indices, batch = _operand(op), op.value(1), op.attrs.get("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    axis = axis_of(op.integer(2) if op.type == "GatherV2" else batch, x.rank)
    if op.tracer.is_under_xla:
        indices = _clamped(op.b, indices, op.b.size(x.shape[axis]))
    if batch:
        return _gather_in_batches(op.b, x, indices, axis, batch)
    place = op.b.known_size(indices)
    if place is not None:
        return op.b.index(x, axis, place)
    return op.b.gather(x, indices, axis)


def _rows(op: Op, shape: Sequence[Dim], indices: Value) -> tuple[int, Value]:
    """How many axes the indices cover, and the flat row that each names, or -1 if none."""
    b, depth = op.b, indices.shape[-1]
    if not isinstance(depth, int):
        depth = b.resolve(depth)
    if not isinstance(depth, int) or depth > len(shape):
        op.refuse(f"the last axis of its indices must have a fixed size of at most {len(shape)}")
    wide = b.coerce(b.cast(indices, "int64"), (*indices.shape[:-1], depth), "indexing")
    if op.tracer.is_under_xla and "Gather" in op.type:
        wide = _clamped(b, wide, b.size_vector(shape[:depth]))
    valid = b.binary("and", b.le(0, wide), b.lt(wide, b.size_vector(shape[:depth])))
    strides = b.size_vector([sizes.product(shape[axis + 1 : depth]) for axis in range(depth)])
    rows = b.reduce("add", b.mul(wide, strides), [-1])
    if op.attrs.get("bad_indices_policy") == "IGNORE" or op.tracer.is_under_xla:
        return depth, b.select(b.reduce("min", valid, [-1]), rows, -1)
    b.check(valid, "an index is out of range")
    return depth, rows


@register_op("GatherNd", "Tparams Tindices", bad_indices_policy=_POLICY)
@register_op("ResourceGatherNd", "dtype Tindices")
@componentwise
def _gather_nd(op: Op) -> Result:
    b, x = op.b, _operand(op)
    depth, rows = _rows(op, x.shape, op.value(1))
    flat = b.reshape(x, (sizes.product(x.shape[:depth]), *x.shape[depth:]))
    found = b.gather(flat, rows, checked=False)
    if op.attrs.get("bad_indices_policy") != "IGNORE":
        return found
    is_valid = b.reshape(b.le(0, rows), (*rows.shape, *[1] * (x.rank - depth)))
    return b.select(is_valid, found, b.constant(zero(x.dtype), x.dtype))


def _scattered(b: Builder, x: Value, depth: int, rows: Value, updates: Value, verb: str) -> Value:
    rest, count = x.shape[depth:], sizes.product(rows.shape)
    updates = b.reshape(b.broadcast(updates, (*rows.shape, *rest)), (count, *rest))
    updates = b.unary("neg", updates) if verb == "Sub" else updates
    mode = "max" if _MODES[verb] == "add" and x.dtype == "bool" else _MODES[verb]
    if mode in ("max", "min") and x.dtype in dtypes.FLOATS:  # TensorFlow passes over a NaN here
        updates = b.select(b.eq(updates, updates), updates, identity(mode, x.dtype))
    flat = b.reshape(x, (sizes.product(x.shape[:depth]), *rest))
    return b.reshape(b.scatter(flat, b.reshape(rows, [count]), updates, mode), x.shape)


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
    b, indices, depth = op.b, op.value(0), op.dim(1)
    axis = axis_of(op.attrs["axis"], indices.rank + 1)
    dtype = "int64" if indices.dtype == "int64" else "int32"
    places = b.reshape(b.iota(depth, dtype), replaced([1] * (indices.rank + 1), axis, depth))
    is_hot = b.eq(b.expand_dims(b.cast(indices, dtype), axis), places)
    return b.select(is_hot, op.value(2), op.value(3))
