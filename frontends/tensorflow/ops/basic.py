"""Constants, ops that pass their input on, casts and selection."""

from __future__ import annotations

import math

from ....formats.tensors import dtype_name, shape_from_proto, tensor_from_proto
from ....graph import dtypes
from ....graph.dtypes import Array
from ....graph.folding import MAX_ELEMENTS
from ....graph.ir import Value
from ....graph.nn import arithmetic, complex_numbers
from ....graph.nn.arithmetic import is_finite
from ....graph.nn.complex_numbers import PART_DTYPES, Complex
from ....protos import tensorflow_pb2 as pb
from ...op_table import OneOf, componentwise
from ..op import Op
from ..registry import Result, register_op
from ..tf_graph import LimitError

# A constant may store fewer elements than it declares, and then repeats the last.
MAX_REPEATED_ELEMENTS = 1 << 28
MAX_PADDED_ELEMENTS = 1 << 22
MAX_PADDED_BYTES = 1 << 28  # of all constants together


def _stored_elements(tensor: pb.TensorProto) -> int:
    count = sum(len(items) for field, items in tensor.ListFields() if field.name.endswith("_val"))
    return count // 2 if dtype_name(tensor.dtype) in PART_DTYPES else count


def _count_padding(op: Op, tensor: pb.TensorProto, count: int, stored: int) -> None:
    """Adds up what the constants take beyond what they store. One repeated number takes none."""
    dtype = dtype_name(tensor.dtype)
    if stored >= count or (stored <= 1 and dtype != "string"):
        return
    if dtype == "string":
        width = len(tensor.string_val[-1]) if stored else 0
    else:
        width = dtypes.to_numpy(dtype).itemsize
    resources, identity = op.tracer.resources, hash(tensor.SerializeToString())
    if identity not in resources.padded:
        resources.padded.add(identity)
        resources.padded_bytes += (count - stored) * width
    if resources.padded_bytes > MAX_PADDED_BYTES:
        raise LimitError(
            "the model's constants declare more than they store, by over "
            f"{MAX_PADDED_BYTES >> 20} MiB in all, which is the limit"
        )


@register_op("Const HostConst", "dtype value")
def _constant(op: Op) -> Result:
    tensor = op.attrs["value"]
    dtype, shape = dtype_name(tensor.dtype), shape_from_proto(tensor.tensor_shape)
    if dtype not in dtypes.TENSORS:
        op.refuse(f"constants of {dtype} are not supported")
    dims = [size for size in shape or () if size is not None]
    count = math.prod(dims)
    if not tensor.tensor_content:
        stored = _stored_elements(tensor)
        limit = MAX_REPEATED_ELEMENTS if stored <= 1 else MAX_PADDED_ELEMENTS
        if count - stored > limit:
            op.refuse(f"it declares {count:,} elements but stores {stored}; the limit is {limit:,}")
        _count_padding(op, tensor, count, stored)
        if stored <= 1 and count > MAX_ELEMENTS:
            scalar = pb.TensorProto()
            scalar.CopyFrom(tensor)
            scalar.ClearField("tensor_shape")
            tensor = scalar

    def part(array: Array) -> Value:
        return op.b.broadcast(op.b.parameter(array), dims)

    array = tensor_from_proto(tensor)
    return Complex(part(array.real), part(array.imag)) if dtype in PART_DTYPES else part(array)


@register_op("Placeholder PlaceholderV2", "dtype", shape=None)
def _placeholder(op: Op) -> Result:
    op.refuse("the outputs need it, but it is not among the inputs")


@register_op("NoOp ControlTrigger")
@register_op("PrintV2", output_stream="stderr", end="\n")
def _nothing(op: Op) -> Result:
    return None


@register_op("Identity RefIdentity StopGradient Snapshot DeepCopy GuaranteeConst", "T")
@register_op("DebugGradientIdentity XlaOptimizationBarrier", "T")
@register_op("PreventGradient", "T", message="")
@register_op("Print", "T U", message="", first_n=-1, summarize=3)
@register_op("PlaceholderWithDefault", "dtype shape")
def _identity(op: Op) -> Result:
    return list(op.inputs) if op.type == "XlaOptimizationBarrier" else op.inputs[0]


@register_op("IdentityN", "T")
def _identities(op: Op) -> Result:
    return list(op.inputs)


@register_op("EnsureShape", "T shape")
@componentwise
def _ensure_shape(op: Op) -> Result:
    x, shape = op.value(0), op.attrs["shape"]
    if shape is None:
        return x
    if len(shape) != x.rank:
        op.refuse(f"it demands the shape {list(shape)} of {x}")
    dims = [have if want is None else want for have, want in zip(x.shape, shape, strict=True)]
    return op.b.coerce(x, dims, "tf.ensure_shape")


@register_op("CheckNumerics CheckNumericsV2", "T message")
def _check_numerics(op: Op) -> Result:
    op.b.check(is_finite(op.b, op.value(0)), "tf.debugging.check_numerics met NaN or Inf")
    return op.value(0)


@register_op("Cast", "SrcT DstT", Truncate=OneOf(False))
def _cast(op: Op) -> Result:
    return complex_numbers.cast(op.b, op.tensor(0), op.attrs["DstT"])


@register_op("Bitcast", "T type")
def _bitcast(op: Op) -> Result:
    return arithmetic.bitcast(op.b, op.value(0), op.attrs["type"])


@register_op("Select SelectV2", "T")
@componentwise
def _select(op: Op) -> Result:
    condition, x, y = op.values
    b = op.b
    if op.type == "Select":  # which broadcasts no size, but lets a condition choose whole rows
        pairs = zip(x.shape, y.shape, strict=True)
        shape = [b.unify(one, other, "selecting") for one, other in pairs]
        for axis, dim in enumerate(condition.shape):
            shape[axis] = b.unify(shape[axis], dim, "selecting")
        x, y = (b.coerce(each, shape, "selecting") for each in (x, y))
        condition = b.coerce(condition, shape[: condition.rank], "selecting")
        condition = b.reshape(condition, (*condition.shape, *[1] * (x.rank - condition.rank)))
    return b.select(condition, x, y)
