"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import activations, arithmetic, strings, trigonometry
from ...op_table import OneOf
from ..op import Narrow, OnnxOp, Result
from ..reader import dtype_of
from ..symbolic import to_integer, truncated
from ..table import register

_PRIMITIVES = "Abs Ceil Cos Erf Expm1 Floor Log1p Neg Not Round Sigmoid Sign Sin Sqrt Tanh"
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "And", "Or", "Xor", "Max", "Min")},
    **{"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "Sum": "add"},
    **{"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "lt", "GreaterOrEqual": "le"},
}


def _primitive(name: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.unary(name, x)


# Functions of one tensor, each with the attributes that it takes, in order, and their defaults.
FUNCTIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    **{name.title(): (function, {}) for name, function in trigonometry.FUNCTIONS.items()},
    **{name: (_primitive(name.lower()), {}) for name in _PRIMITIVES.split()},
    "BitwiseNot": (_primitive("not"), {}),
    "Reciprocal": (lambda b, x: b.div(1, x), {}),
    "IsNaN": (arithmetic.is_nan, {}),
    "Relu": (activations.relu, {}),
    "Softplus": (activations.softplus, {}),
    "Softsign": (activations.softsign, {}),
    "Mish": (activations.mish, {}),
    "HardSwish": (activations.hard_silu, {}),
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "Elu": (activations.elu, {"alpha": 1.0}),
    "Celu": (activations.celu, {"alpha": 1.0}),
    "Selu": (activations.selu, {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "ThresholdedRelu": (activations.threshold, {"alpha": 1.0}),
}


def _function(op: OnnxOp) -> Value:
    function, settings = FUNCTIONS[op.type]
    return function(op.b, op.value(0), *(op.attrs[name] for name in settings))


for _name, (_, _settings) in FUNCTIONS.items():
    register(_name, **_settings)(_function)


@register(" ".join(_BINARY))
def _binary(op: OnnxOp) -> Value:
    operands = op.values[::-1] if op.type.startswith("Greater") else op.values
    return functools.reduce(functools.partial(op.b.binary, _BINARY[op.type]), operands)


@register("Mean")
def _mean(op: OnnxOp) -> Value:
    return op.b.div(functools.reduce(op.b.add, op.values), len(op.inputs))


@register("Div")
def _divide(op: OnnxOp) -> Value:
    b, (x, y) = op.b, op.values
    quotient = arithmetic.divide(b, x, y)
    # The builder follows a quotient of sizes only if it can prove that neither is negative.
    above, below = b.known_sizes(x), b.known_sizes(y)
    if above is None or below is None or below.size != 1 or None in [*above.flat, *below.flat]:
        return quotient
    divisor = below.item()
    if sizes.is_static(above.flat) or not sizes.at_most(1, divisor) or b.may_have_wrapped(x, y):
        return quotient
    dims = np.array([truncated(b, dim, divisor) for dim in above.flat], object)
    return b.from_sizes(dims.reshape(quotient.fixed_shape), x.dtype)


@register("Mod", fmod=OneOf(0, 1))
def _remainder(op: OnnxOp) -> Value:
    b, (x, y) = op.b, op.values
    if op.attrs["fmod"]:
        return arithmetic.truncate_mod(b, x, y)
    result = arithmetic.floor_mod(b, x, y)
    if x.dtype in dtypes.FLOATS:  # a zero has the divisor's sign too
        return b.select(b.eq(result, 0), b.mul(b.unary("sign", y), 0), result)
    return result


@register("Pow")
def _power(op: OnnxOp) -> Value:
    b, (x, y) = op.b, op.values
    exact = x.dtype if x.dtype in dtypes.FLOATS or y.dtype in dtypes.INTEGERS else "float64"
    if (known := op.known(1) if y.shape in ((), (1,)) else None) is not None and y.rank <= x.rank:
        y = b.constant(known.reshape(()))  # an exponent is part of a formula, and no weight
    return b.cast(arithmetic.power(b, b.cast(x, exact), b.cast(y, exact)), x.dtype)


@register("BitShift", direction=OneOf("LEFT", "RIGHT"))
def _shift(op: OnnxOp) -> Value:
    b, (x, count), is_left = op.b, op.values, op.attrs["direction"] == "LEFT"
    fits = arithmetic.both(b, b.le(0, count), b.lt(count, arithmetic.bits(x.dtype)))
    emptied = 0 if is_left else b.unary("neg", b.cast(b.lt(x, 0), x.dtype))
    return b.select(fits, b.binary("shl" if is_left else "shr", x, count), emptied)


@register("IsInf", "detect_negative detect_positive")
def _is_infinite(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    ends = {"detect_negative": -math.inf, "detect_positive": math.inf}
    found = [b.eq(x, end) for name, end in ends.items() if op.attrs[name]]
    return arithmetic.either(b, *found) if found else b.full(x.shape, False, "bool")


@register("Where")
def _where(op: OnnxOp) -> Value:
    return op.b.select(*op.values)


@register("Clip", "min max")
def _clip(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    for index, name, bound in ((1, "min", b.maximum), (2, "max", b.minimum)):
        if op.has(index):
            x = bound(x, op.scalar(index))
        elif name in op.attrs:
            limit = float(dtypes.float_info(x.dtype).max)
            x = bound(x, min(max(op.attrs[name], -limit), limit))
    return x


@register("PRelu")
def _parametric_relu(op: OnnxOp) -> Value:
    return activations.leaky_relu(op.b, op.value(0), op.value(1))


@register("Gelu com.microsoft.Gelu", approximate=OneOf("none", "tanh"))
def _gelu(op: OnnxOp) -> Value:
    return _widened_gelu(op.b, op.value(0), op.attrs["approximate"] == "tanh")


@arithmetic.widened
def _widened_gelu(b: Builder, x: Value, approximate: bool) -> Value:
    return activations.gelu(b, x, True) if approximate else activations.gelu_by_erf(b, x)


@register("com.microsoft.BiasGelu com.microsoft.FastGelu")
def _biased_gelu(op: OnnxOp) -> Value:
    x = op.b.add(op.value(0), op.value(1)) if op.has(1) else op.value(0)
    return _widened_gelu(op.b, x, op.type == "FastGelu")


@register("com.microsoft.QuickGelu", alpha=1.702)
def _quick_gelu(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    return b.mul(x, activations.sigmoid(b, b.mul(x, op.attrs["alpha"])))


def _cast(b: Builder, x: Value, dtype: str) -> Value:
    if x.dtype == "string" != dtype:
        return strings.to_numbers(b, x, dtype)
    if dtype == "string" != x.dtype:
        return strings.from_integers(b, x)
    return to_integer(b, x, dtype)


# Saturation and the mode of rounding apply only to 8-bit floats.
@register("Cast CastLike", "to saturate round_mode")
def _convert(op: OnnxOp) -> Value:
    item = op.inputs[0]
    x = item.value if isinstance(item, Narrow) else op.value(0)
    dtype = dtype_of(op.attrs["to"]) if op.type == "Cast" else op.value(1).dtype
    if (dtype == "string" and x.dtype in dtypes.FLOATS) or (x.dtype, dtype) == ("string", "bool"):
        op.refuse(f"ONNX does not say exactly how {x.dtype} becomes {dtype}")
    return _cast(op.b, x, dtype)


@register("BitCast", "to")
def _bitcast(op: OnnxOp) -> Value:
    x, dtype = op.value(0), dtype_of(op.attrs["to"])
    return op.b.cast(x, dtype) if "bool" in (x.dtype, dtype) else op.b.bitcast(x, dtype)


@register("Dropout", "ratio seed")
def _dropout(op: OnnxOp) -> Result:
    b, x = op.b, op.value(0)
    if op.has(2):
        drops = op.scalar(2)
        drops = arithmetic.both(b, drops, b.ne(op.scalar(1), 0)) if op.has(1) else drops
        if b.evaluate(drops):
            op.refuse("it is in training mode. Call model.eval() before exporting")
        b.check(b.unary("not", drops), "dropout cannot run in training mode")
    return x, b.full(x.shape, 1, "bool" if op.version >= 10 else x.dtype)
