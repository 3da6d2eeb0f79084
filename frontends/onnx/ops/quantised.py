"""Quantised ops, with their exact meaning in integers. Weights stay in their stored types.

Sums are int32 and never saturate, and rounding is half to even.
"""

from __future__ import annotations

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder, axis_of
from ....graph.ir import Value, types_of
from ....graph.nn import activations, arithmetic, contraction, indexing, reductions, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import Item, Narrow, OnnxOp, Result
from ..reader import PACKED, dtype_of
from ..table import register
from . import attention, windows
from .products import scaled, transposed_product

# Those of `reduce_range`, and of int8.
_WEIGHT_RANGES = (-64, 64), (-128, 127)


def unpack(b: Builder, packed: Value, bits: int, count: Dim, dtype: str = "uint8") -> Value:
    """The first integers along the last axis of bytes, each of which holds its lowest first."""
    shifts = b.constant(np.arange(0, 8, bits), "uint8")
    fields = b.binary("and", b.binary("shr", b.expand_dims(packed, -1), shifts), 2**bits - 1)
    x = b.reshape(fields, [*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
    x, sign = b.cast(b.slice_axis(x, -1, 0, count), dtype), 2 ** (bits - 1)
    return x if dtype == "uint8" else b.sub(b.binary("xor", x, sign), sign)


def _integers(op: OnnxOp, index: int) -> Value | None:
    item = op.inputs[index] if op.has(index) else None
    return item.value if isinstance(item, Narrow) else op.optional(index)


def _centred(b: Builder, x: Value, zero: Value | None) -> Value:
    x = b.cast(x, "int32")
    return x if zero is None else b.sub(x, b.cast(zero, "int32"))


def _bounded(op: OnnxOp, centred: Value, index: int, zero: int) -> Value:
    """Clamps weights to a range that they are in already, so that a compiler can rely on it."""
    is_stored = not isinstance(op.inputs[index], Narrow) and centred.rank > 1
    weights = op.known(index) if is_stored else None
    if weights is None or not weights.size:
        return centred
    if (zeros := op.known(zero) if op.has(zero) else np.zeros(1)) is None:
        return centred
    low, high = int(weights.min()) - int(zeros.max()), int(weights.max()) - int(zeros.min())
    bounds = next((each for each in _WEIGHT_RANGES if each[0] <= low and high <= each[1]), ())
    b, types = op.b, types_of([centred])
    for name, bound in zip(("max", "min"), bounds, strict=False):  # `emit_many` folds nothing
        limit = b.emit_many("broadcast", [b.full([1] * centred.rank, bound, "int32")], types)
        (centred,) = b.emit_many(name, [centred, *limit], types)
    return centred


def _dequantised(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    return b.mul(b.cast(_centred(b, x, zero), "float32"), b.cast(scale, "float32"))


def _levels(b: Builder, steps: Value, zero: Value | None, dtype: str, bits: int = 0) -> Value:
    """Rounds a number of steps from the zero point to the nearest level that the type has."""
    bits = bits or arithmetic.bits(dtype)
    low = -(2 ** (bits - 1)) if dtype in dtypes.SIGNED else 0
    levels = b.unary("round", arithmetic.wide(b, steps))
    levels = levels if zero is None else b.add(levels, b.cast(zero, "float32"))
    return b.cast(arithmetic.clamp(b, levels, low, low + 2**bits - 1), dtype)


def _laid_out(op: OnnxOp, x: Value, settings: Value, axis: int, block: int = 0) -> Value:
    """Scales or zero points, for the whole tensor, each place of an axis or each block of it."""
    b = op.b
    if block:
        return b.slice_axis(shapes.repeat(b, settings, axis, block), axis, 0, x.shape[axis])
    if sizes.product(settings.shape) == 1:
        return b.reshape(settings, [])
    return (
        shapes.along(b, settings, axis_of(axis, x.rank), x.rank) if settings.rank == 1 else settings
    )


def _scale_and_zero(op: OnnxOp, x: Value) -> tuple[Value, Value | None]:
    layout, zero = (op.attrs["axis"], op.attrs["block_size"]), _integers(op, 2)
    return _laid_out(op, x, op.value(1), *layout), zero and _laid_out(op, x, zero, *layout)


_LINEAR = {"axis": 1, "block_size": 0, "output_dtype": 0}


@register("QuantizeLinear com.microsoft.QuantizeLinear", "saturate", precision=0, **_LINEAR)
def _quantise(op: OnnxOp) -> Item:
    b, x, number = op.b, op.value(0), op.attrs["output_dtype"]
    scale, zero = _scale_and_zero(op, x)
    if zero is None:
        bits, dtype = PACKED.get(number) or (0, dtype_of(number) if number else "uint8")
    else:
        bits, dtype = getattr(op.inputs[2], "bits", 0), zero.dtype
    exact = dtype_of(op.attrs["precision"]) if op.attrs["precision"] else scale.dtype
    exact = exact if exact in dtypes.FLOATS else "float32"
    y = _levels(b, b.div(b.cast(x, exact), b.cast(scale, exact)), zero, dtype, bits)
    return Narrow(y, bits) if bits else y


@register("DequantizeLinear com.microsoft.DequantizeLinear", **_LINEAR)
def _dequantise(op: OnnxOp) -> Value:
    x, number = _integers(op, 0) or op.value(0), op.attrs["output_dtype"]
    scale, zero = _scale_and_zero(op, x)
    y = _dequantised(op.b, _bounded(op, _centred(op.b, x, zero), 0, 2), scale, None)
    return op.b.cast(y, dtype_of(number) if number else op.value(1).dtype)


def _quantised_by_range(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    low = b.minimum(b.reduce("min", x, range(x.rank)), 0)
    high = b.maximum(b.reduce("max", x, range(x.rank)), 0)
    scale = b.select(b.eq(high, low), 1, b.div(b.sub(high, low), 255))
    zero = _levels(b, b.div(b.unary("neg", low), scale), None, "uint8")
    return _levels(b, b.div(x, scale), zero, "uint8"), scale, zero


@register("DynamicQuantizeLinear")
def _quantise_by_range(op: OnnxOp) -> Result:
    return _quantised_by_range(op.b, op.value(0))


def _operand(op: OnnxOp, index: int, zero: int, axis: int) -> Value:
    """An input less its zero point, which may be one for each place along the axis."""
    x = op.value(index)
    x = _centred(op.b, x, _laid_out(op, x, op.value(zero), axis) if op.has(zero) else None)
    return _bounded(op, x, index, zero)


def _requantised(op: OnnxOp, sums: Value, scale: Value, index: int, dtype: str = "") -> Value:
    """Sums of this scale, as levels of the scale at input `index` and the zero point after it."""
    b, zero = op.b, op.scalar(index + 1) if op.has(index + 1) else None
    factor = b.div(b.cast(scale, "float32"), b.cast(op.scalar(index), "float32"))
    return _levels(b, b.mul(b.cast(sums, "float32"), factor), zero, zero.dtype if zero else dtype)


def _rescaled(op: OnnxOp, sums: Value, scale: Value, bias: int) -> Value:
    y = op.b.mul(op.b.cast(sums, scale.dtype), scale)
    return op.b.add(y, op.value(bias)) if op.has(bias) else y


def _scales(op: OnnxOp, left: int, right: int) -> Value:
    """That of a matrix product, from those of its operands' rows and columns."""
    b, x = op.b, op.value(0)
    return b.mul(
        *(
            arithmetic.wide(b, _laid_out(op, x, op.value(i), a))
            for i, a in ((left, -2), (right, -1))
        )
    )


@register("MatMulInteger")
def _integer_matmul(op: OnnxOp) -> Value:
    return contraction.matmul(op.b, _operand(op, 0, 2, -2), _operand(op, 1, 3, -1))


@register("QLinearMatMul")
def _quantised_matmul(op: OnnxOp) -> Value:
    sums = contraction.matmul(op.b, _operand(op, 0, 2, -2), _operand(op, 3, 5, -1))
    return _requantised(op, sums, _scales(op, 1, 4), 6)


@register("com.microsoft.MatMulIntegerToFloat")
def _integer_matmul_to_float(op: OnnxOp) -> Value:
    sums = contraction.matmul(op.b, _operand(op, 0, 4, -2), _operand(op, 1, 5, -1))
    return op.b.cast(_rescaled(op, sums, _scales(op, 2, 3), 6), op.value(2).dtype)


@register("com.microsoft.DynamicQuantizeMatMul")
def _matmul_by_range(op: OnnxOp) -> Value:
    b, (x, scale, zero) = op.b, _quantised_by_range(op.b, op.value(0))
    sums = contraction.matmul(b, _centred(b, x, zero), _operand(op, 1, 3, -1))
    return _rescaled(op, sums, b.mul(scale, op.value(2)), 4)


@register("com.microsoft.QGemm", alpha=1.0, transA=0, transB=0)
def _quantised_gemm(op: OnnxOp) -> Value:
    weights = _operand(op, 3, 5, 0 if op.attrs["transB"] else 1)
    sums = transposed_product(op, _operand(op, 0, 2, 0), weights)
    sums = op.b.add(sums, op.value(6)) if op.has(6) else sums
    scale = scaled(op, _scales(op, 1, 4), "alpha")
    return (
        _requantised(op, sums, scale, 7)
        if op.has(7)
        else op.b.mul(op.b.cast(sums, "float32"), scale)
    )


@register(
    "com.microsoft.QAttention",
    "num_heads",
    do_rotary=attention.OFF,
    past_present_share_buffer=attention.OFF,
    **attention.SETTINGS,
)
def _quantised_attention(op: OnnxOp) -> Result:
    sums = op.b.matmul(_operand(op, 0, 6, -2), _operand(op, 1, 7, -1))
    projected = _rescaled(op, sums, _scales(op, 3, 4), 2)
    return attention.self_attention(op, projected, op.optional(5), op.optional(8))


@register("ConvInteger", f"{windows.WINDOW} group", auto_pad=windows.AUTO_PAD)
def _integer_convolution(op: OnnxOp) -> Value:
    return windows.convolve(op, _operand(op, 0, 2, 1), _operand(op, 1, 3, 0), None)


@register("QLinearConv", f"{windows.WINDOW} group", auto_pad=windows.AUTO_PAD)
def _quantised_convolution(op: OnnxOp) -> Value:
    sums = windows.convolve(op, _operand(op, 0, 2, 1), _operand(op, 3, 5, 0), op.optional(8))
    return _requantised(op, sums, op.b.mul(op.scalar(1), _laid_out(op, sums, op.value(4), 1)), 6)


def _real(op: OnnxOp, index: int) -> Value:
    """An input, by the scale and the zero point that follow it."""
    zero = op.scalar(index + 2) if op.has(index + 2) else None
    return _dequantised(op.b, op.value(index), op.scalar(index + 1), zero)


def _quantised(op: OnnxOp, y: Value, index: int, like: int = 0) -> Value:
    """By the scale at input `index`, and the zero point after it."""
    zero = op.scalar(index + 1) if op.has(index + 1) else None
    return _levels(op.b, op.b.div(y, op.scalar(index)), zero, op.value(like).dtype)


@register("com.microsoft.QLinearAdd com.microsoft.QLinearMul")
def _quantised_binary(op: OnnxOp) -> Value:
    return _quantised(op, op.b.binary(op.type[-3:].lower(), _real(op, 0), _real(op, 3)), 6)


@register("com.microsoft.QLinearSigmoid")
def _quantised_sigmoid(op: OnnxOp) -> Value:
    return _quantised(op, activations.sigmoid(op.b, _real(op, 0)), 3)


@register("com.microsoft.QLinearLeakyRelu", alpha=0.01)
def _quantised_leaky_relu(op: OnnxOp) -> Value:
    return _quantised(op, activations.leaky_relu(op.b, _real(op, 0), op.attrs["alpha"]), 3)


@register("com.microsoft.QLinearSoftmax", "opset", axis=-1)
def _quantised_softmax(op: OnnxOp) -> Value:
    axes = [op.axis()] if op.attrs["opset"] >= 13 else range(op.axis(), op.value(0).rank)
    return _quantised(op, activations.softmax(op.b, _real(op, 0), axes), 3)


@register("com.microsoft.QLinearConcat", "axis")
def _quantised_concat(op: OnnxOp) -> Value:
    parts = [_real(op, index) for index in range(2, len(op.inputs), 3)]
    return _quantised(op, op.b.concat(parts, op.attrs["axis"]), 0, like=2)


@register("com.microsoft.QLinearGlobalAveragePool", channels_last=OneOf(0))
def _quantised_global_average(op: OnnxOp) -> Value:
    x = _real(op, 0)
    return _quantised(op, reductions.mean(op.b, x, range(2, x.rank), keepdims=True), 3)


@register(
    "com.microsoft.QLinearAveragePool",
    "kernel_shape strides pads ceil_mode count_include_pad",
    auto_pad=windows.AUTO_PAD,
    channels_last=OneOf(0),
)
def _quantised_average_pool(op: OnnxOp) -> Value:
    y = windows.pool(op, "mean", windows.channels_last(op.b, _real(op, 0)))
    return _quantised(op, windows.channels_first(op.b, y), 3)


# `accuracy_level` allows a kernel to be less exact than this.
@register(
    "com.microsoft.MatMulNBits",
    "K N block_size accuracy_level",
    bits=OneOf(4, 2, 8),
    weight_prepacked=OneOf(0),
)
def _packed_matmul(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    depth, width, bits, block = (op.attrs[name] for name in ("K", "N", "bits", "block_size"))
    if op.has(4):
        op.refuse("g_idx is not supported")
    blocks = sizes.ceildiv(depth, block)
    levels = unpack(b, b.reshape(op.value(1), [width, blocks, block * bits // 8]), bits, block)
    zero = (
        b.reshape(op.value(3), [width, -1]) if op.has(3) else b.constant([2 ** (bits - 1)], "uint8")
    )
    zero = unpack(b, zero, bits, blocks) if op.has(3) and zero.dtype == "uint8" else zero
    steps = b.sub(b.cast(levels, "float32"), b.cast(b.expand_dims(zero, -1), "float32"))
    weights = b.mul(steps, b.cast(b.reshape(op.value(2), [width, blocks, 1]), "float32"))
    weights = b.slice_axis(b.reshape(weights, [width, blocks * block]), 1, 0, depth)
    y = contraction.matmul(b, b.cast(x, "float32"), weights, transpose_y=True)
    y = b.add(y, b.cast(op.value(5), "float32")) if op.has(5) else y
    return b.cast(y, x.dtype)


@register(
    "com.microsoft.GatherBlockQuantized",
    block_size=128,
    bits=OneOf(4, 2, 8),
    gather_axis=OneOf(0),
    quantize_axis=OneOf(1, -1),
)
def _packed_embedding(op: OnnxOp) -> Value:
    b, table, bits = op.b, _integers(op, 0) or op.value(0), op.attrs["bits"]
    if table.rank != 2:
        op.refuse(f"the table must be a matrix, not {table}")
    rows = indexing.wrapped(b, op.value(1), table.shape[0])
    x, scale, zero = b.gather(table, rows), b.gather(op.value(2), rows), _integers(op, 3)
    zero = zero and b.gather(zero, rows)
    if not isinstance(op.inputs[0], Narrow):
        x, middle = unpack(b, x, bits, x.shape[-1] * (8 // bits)), 2 ** (bits - 1)
        zero = (
            unpack(b, zero, bits, scale.shape[-1]) if zero else b.full(scale.shape, middle, "uint8")
        )
    layout = -1, op.attrs["block_size"]
    y = _dequantised(
        b, x, _laid_out(op, x, scale, *layout), zero and _laid_out(op, x, zero, *layout)
    )
    return b.cast(y, scale.dtype)
