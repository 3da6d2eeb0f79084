"""Variables and tables: their handles, restoring them, and reading and assigning variables."""

from __future__ import annotations

from collections.abc import Hashable

from ....formats.frozen_graph import WEIGHT_OP
from ....graph.ir import Value
from ....graph.model import Variable
from ....graph.nn.complex_numbers import Complex
from ..items import Handle, Item, Missing, Saved, Table
from ..op import Op
from ..registry import Result, register_op


def _identity(op: Op, *, by_name: bool) -> Hashable:
    name = op.attrs["shared_name"] or (op.attrs.get("use_node_name_sharing") and op.tracer.path[-1])
    return (op.attrs["container"], name) if by_name and name else op.tracer.path


@register_op(
    "VarHandleOp", "dtype shape", container="", shared_name="", allowed_devices=(), debug_name=""
)
@register_op("VariableV2 Variable", "dtype shape", container="", shared_name="")
def _variable(op: Op) -> Result:
    resources, name = op.tracer.resources, op.attrs["shared_name"] or op.tracer.path[-1]
    # The first Variable op could not tell a scalar from an unknown shape.
    shape = op.attrs["shape"] or None if op.type == "Variable" else op.attrs["shape"]
    handle = Handle(name, op.attrs["dtype"], shape, is_reference=op.type != "VarHandleOp")
    by_name = resources.shares_by_name or len(op.tracer.path) > 1
    return resources.shared(_identity(op, by_name=by_name), handle)


@register_op(WEIGHT_OP, "dtype shape")
def _weight(op: Op) -> Result:
    """A weight of a frozen graph, which its reader leaves in the file."""
    name = op.tracer.path[-1]
    return op.tracer.read(Handle(name, op.attrs["dtype"], op.attrs["shape"], False, Saved(name)))


def current(op: Op) -> Value:
    """The value of the variable that is the first input."""
    item = op.tracer.read(op.item(0, Handle))
    if isinstance(item, Missing):
        op.refuse(f"its variable has no value ({'; '.join(item.problems())})")
    if not isinstance(item, Value):
        op.refuse("complex variables can only be read and assigned")
    return item


def store(op: Op, value: Item) -> Result:
    """Assigns the variable that is the first input."""
    tracer, handle = op.tracer, op.item(0, Handle)
    if isinstance(value, Saved):
        handle.saved = value
        tracer.state.pop(handle, None)
    elif not isinstance(value, Value | Complex) or value.dtype != handle.dtype:
        op.refuse(f"the variable {handle.name!r} must be assigned a tensor of {handle.dtype}")
    else:
        before = None if tracer.is_loading else tracer.state.get(handle)
        if isinstance(before, Value) and isinstance(value, Value):
            value = op.b.coerce(value, before.shape, "assigning a variable")
        tracer.assign(handle, value)
    return handle


@register_op("ReadVariableOp", "dtype")
def _read(op: Op) -> Result:
    return op.tracer.read(op.item(0, Handle))


@register_op("AssignVariableOp", "dtype", validate_shape=False)
@register_op("Assign", "T", validate_shape=True, use_locking=True)
def _assign(op: Op) -> Result:
    return store(op, op.inputs[1])


@register_op("AssignAddVariableOp AssignSubVariableOp", "dtype")
@register_op("AssignAdd AssignSub", "T", use_locking=False)
def _increase(op: Op) -> Result:
    return store(op, op.b.binary("add" if "Add" in op.type else "sub", current(op), op.value(1)))


@register_op("VariableShape", out_type="int32")
def _shape(op: Op) -> Result:
    return op.b.size_vector(current(op).shape, op.attrs["out_type"])


@register_op("VarIsInitializedOp")
@register_op("IsVariableInitialized", "dtype")
def _is_initialised(op: Op) -> Result:
    handle = op.item(0, Handle)
    is_set = not op.tracer.is_loading or handle.saved is not None or handle in op.tracer.state
    return op.b.constant(is_set, "bool")


@register_op("DisableCopyOnRead")
def _hint(op: Op) -> Result:
    return None


def _saved(op: Op, name: bytes, spec: bytes) -> Saved:
    """A spec is the whole shape and then a range per axis, as in "10 4 5,5:-"."""
    if not op.tracer.is_loading:
        op.refuse("it reads a checkpoint while the model runs")
    key = name.decode(errors="surrogateescape")
    if not spec:
        return Saved(key)
    *shape, ranges = spec.decode().split()
    part = []
    for size, text in zip(shape, ranges.split(":"), strict=True):
        start, count = ("0", size) if text == "-" else text.split(",")
        part.append((int(start), int(count)))
    return Saved(key, None if part == [(0, int(size)) for size in shape] else tuple(part))


@register_op("RestoreV2", "dtypes")
def _restore(op: Op) -> Result:
    return [_saved(op, *pair) for pair in zip(op.constant(1), op.constant(2), strict=True)]


@register_op("Restore RestoreSlice", "dt", preferred_shard=-1)
def _restore_one(op: Op) -> Result:
    spec = op.constant(2).item() if op.type == "RestoreSlice" else b""
    return _saved(op, op.constant(1).item(), spec)


@register_op(
    "HashTable HashTableV2 MutableHashTable MutableHashTableV2 AnonymousHashTable "
    "AnonymousMutableHashTable",
    "key_dtype value_dtype",
    container="",
    shared_name="",
    use_node_name_sharing=False,
)
@register_op(
    "MutableHashTableOfTensors MutableHashTableOfTensorsV2 AnonymousMutableHashTableOfTensors",
    "key_dtype value_dtype",
    container="",
    shared_name="",
    use_node_name_sharing=False,
    value_shape=(),
)
def _table(op: Op) -> Result:
    table = Table(op.attrs["key_dtype"], op.attrs["value_dtype"])
    return op.tracer.resources.shared(_identity(op, by_name=True), table)


def _column(op: Op, index: int, dtype: str) -> Variable:
    item = op.inputs[index]
    if isinstance(item, Saved) and item.part is None:
        return op.tracer.resources.stored(item.key, dtype)
    array = op.constant(index)
    return Variable(dtype, array.shape, value=array)


@register_op("LookupTableImport LookupTableImportV2", "Tin Tout")
@register_op("InitializeTable InitializeTableV2", "Tkey Tval")
def _fill_table(op: Op) -> Result:
    table = op.table(0)
    keys, values = _column(op, 1, table.key_dtype), _column(op, 2, table.value_dtype)
    if len(keys.shape) != 1 or keys.shape != values.shape[:1]:
        op.refuse(f"a table cannot map keys of {list(keys.shape)} to {list(values.shape)}")
    table.keys, table.values = keys, values
    return None
