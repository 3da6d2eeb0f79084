"""Functions of each element, activations, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ....graph import dtypes
from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ...tensorflow.ops.formulas import clamp, flatten, mean, square
from ...tf_ops import tf_op
from .. import activations
from ..activations import Axes, axes_of
from ..formulas import EPSILON, einsum, truth, unit_length
from ..layer import Layer
from ..layers.normalisation import moments
from .table import alike, function, is_tensorflows, real, tensor

Preparation = Callable[[Builder, Any], Value]


def _same(b: Builder, x: Any) -> Value:
    return tensor(b, x)


def _boolean(b: Builder, x: Any) -> Value:
    return truth(b, tensor(b, x))


def _unary(op: str, tf: str, ops: str, prepare: Preparation = real) -> None:
    @function(tf, ops)
    def convert(layer: Layer, x: Any) -> Any:
        return tf_op(layer.b, op, prepare(layer.b, x))


def _binary(op: str, tf: str, ops: str, prepare: Preparation = _same) -> None:
    @function(tf, ops)
    def convert(layer: Layer, x: Any, y: Any) -> Any:
        return tf_op(layer.b, op, *(prepare(layer.b, each) for each in alike(layer.b, x, y)))


for _op in ("Ceil", "Cos", "Cosh", "Erf", "Erfc", "Exp", "Expm1", "Floor", "Log", "Log1p"):
    _unary(_op, f"math.{_op.lower()}", _op)
for _op in ("Reciprocal", "Rsqrt", "Sin", "Sinh", "Sqrt", "Tan"):
    _unary(_op, f"math.{_op.lower()}", _op)
for _op in ("cos", "cosh", "sin", "sinh", "tan", "tanh"):
    _unary(f"A{_op}", f"math.a{_op}", f"Arc{_op}")
_unary("Abs", "math.abs", "Abs Absolute", _same)
_unary("Neg", "math.negative", "Negative", _same)
_unary("Sign", "math.sign", "Sign", _same)
_unary("Square", "math.square", "Square", _same)
_unary("IsNan", "math.is_nan", "Isnan")
_unary("IsInf", "math.is_inf", "Isinf")
_unary("IsFinite", "math.is_finite", "Isfinite")
_unary("LogicalNot", "math.logical_not", "LogicalNot", _boolean)

_binary("AddV2", "math.add __operators__.add nn.bias_add", "Add")
_binary("Sub", "math.subtract", "Subtract")
_binary("Mul", "math.multiply", "Multiply")
_binary("DivNoNan", "math.divide_no_nan", "DivideNoNan", real)
_binary("FloorDiv", "math.floordiv floor_div", "FloorDivide")
_binary("FloorMod", "math.floormod", "Mod")
_binary("Pow", "math.pow", "Power")
_binary("Atan2", "", "Arctan2", real)
_binary("SquaredDifference", "math.squared_difference", "")
_binary("Maximum", "math.maximum", "Maximum")
_binary("Minimum", "math.minimum", "Minimum")
_binary("Equal", "math.equal __operators__.eq", "Equal")
_binary("NotEqual", "math.not_equal __operators__.ne", "NotEqual")
_binary("Less", "math.less", "Less")
_binary("LessEqual", "math.less_equal", "LessEqual")
_binary("Greater", "math.greater", "Greater")
_binary("GreaterEqual", "math.greater_equal", "GreaterEqual")
_binary("LogicalAnd", "math.logical_and", "LogicalAnd", _boolean)
_binary("LogicalOr", "math.logical_or", "LogicalOr", _boolean)
_binary("NotEqual", "math.logical_xor", "LogicalXor", _boolean)


@function("math.divide math.truediv realdiv", "Divide TrueDivide")
def _divide(layer: Layer, x: Any, y: Any) -> Value:
    b, parts = layer.b, alike(layer.b, x, y)
    is_wide = is_tensorflows(layer) and parts[0].dtype in ("int32", "int64", "uint32", "uint64")
    return b.div(*(b.cast(each, "float64") if is_wide else real(b, each) for each in parts))


def _activation(name: str, tf: str, ops: str) -> None:
    @function(tf, ops)
    def convert(layer: Layer, x: Any, **settings: Any) -> Value:
        return activations.FORMULAS[name](layer.b, real(layer.b, x), **settings)


for _name in ("elu", "gelu", "relu6", "selu", "silu", "softsign"):
    _activation(_name, f"nn.{_name}", _name.capitalize())
for _name in ("sigmoid", "softplus", "tanh", "log_sigmoid"):
    _activation(_name, f"math.{_name}", _name.title().replace("_", ""))
for _name in (
    *("celu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_tanh", "mish"),
    *("soft_shrink", "sparse_plus", "sparse_sigmoid", "sparsemax", "squareplus", "tanh_shrink"),
):
    _activation(_name, "", _name.title().replace("_", ""))
_activation("relu", "nn.relu", "Relu ReLU")


@function("nn.leaky_relu", "LeakyRelu")
def _leaky_relu(layer: Layer, x: Any, negative_slope: float = 0.2) -> Value:
    return activations.leaky_relu(layer.b, real(layer.b, x), negative_slope)


@function("nn.softmax", "Softmax")
def _softmax(layer: Layer, x: Value, axis: Axes = -1) -> Value:
    return activations.softmax(layer.b, x, -1 if axis is None and is_tensorflows(layer) else axis)


@function("nn.log_softmax", "LogSoftmax")
def _log_softmax(layer: Layer, x: Value, axis: int | None = -1) -> Value:
    if axis is None and not is_tensorflows(layer):
        layer.refuse("it needs an axis")
    return activations.log_softmax(layer.b, x, -1 if axis is None else axis)


@function("math.round", "Round")
def _round(layer: Layer, x: Value, decimals: int = 0) -> Value:
    b = layer.b
    if not decimals:
        return b.unary("round", x) if x.dtype in dtypes.FLOATS else x
    return b.div(b.unary("round", b.mul(x, 10.0**decimals)), 10.0**decimals)


@function(ops="Log2 Log10")
def _logarithm(layer: Layer, x: Value) -> Value:
    base = int(layer.instance.spec.class_name.removeprefix("Log"))
    return layer.b.div(layer.b.unary("log", real(layer.b, x)), math.log(base))


@function("clip_by_value", "Clip")
def _clip(layer: Layer, x: Any, low: Any, high: Any) -> Value:
    return clamp(layer.b, *alike(layer.b, x, low, high))


@function("where", "Where")
def _where(layer: Layer, condition: Any, x: Any, y: Any) -> Value:
    if x is None or y is None:
        layer.refuse("it needs two tensors to choose from")
    return layer.b.select(_boolean(layer.b, condition), *alike(layer.b, x, y))


@function("math.add_n")
def _add_all(layer: Layer, x: list[Any]) -> Value:
    return functools.reduce(layer.b.add, alike(layer.b, *x))


def _reduction(tf: str, ops: str, formula: Callable[[Builder, Value, list[int]], Value]) -> None:
    """The formula keeps the axes that it reduces."""

    @function(tf, ops)
    def convert(layer: Layer, x: Any, axis: Axes = None, keepdims: bool | None = False) -> Value:
        b, x = layer.b, tensor(layer.b, x)
        axes = [axis_of(each, x.rank) for each in axes_of(axis, x.rank)]
        is_tf_mean = tf == "math.reduce_mean" and is_tensorflows(layer)  # of integers, an integer
        y = mean(b, x, axes, keepdims=True) if is_tf_mean else formula(b, x, axes)
        return y if keepdims else b.reshape(y, [n for a, n in enumerate(y.shape) if a not in axes])


def _reducer(
    kind: str, prepare: Preparation = _same
) -> Callable[[Builder, Value, list[int]], Value]:
    return lambda b, x, axes: b.reduce(kind, prepare(b, x), axes, keepdims=True)


def _countable(b: Builder, x: Value) -> Value:
    is_narrow = x.dtype in ("bool", "int8", "int16")
    return b.cast(x, "int32") if is_narrow else x


def _log_sum_exp(b: Builder, x: Value, axes: list[int]) -> Value:
    peak = b.reduce("max", x, axes, keepdims=True)
    peak = b.select(tf_op(b, "IsFinite", peak), peak, 0)
    total = b.reduce("add", b.unary("exp", b.sub(x, peak)), axes, keepdims=True)
    return b.add(b.unary("log", total), peak)


def _variance(b: Builder, x: Value, axes: list[int]) -> Value:
    return moments(b, real(b, x), axes)[1]


_reduction("math.reduce_sum", "Sum", _reducer("add", _countable))
_reduction("math.reduce_prod", "Prod", _reducer("mul", _countable))
_reduction("math.reduce_max", "Max Amax", _reducer("max"))
_reduction("math.reduce_min", "Min Amin", _reducer("min"))
_reduction("math.reduce_any", "Any", _reducer("max", _boolean))
_reduction("math.reduce_all", "All", _reducer("min", _boolean))
_reduction("math.reduce_mean", "Mean", lambda b, x, a: mean(b, real(b, x), a, keepdims=True))
_reduction("math.reduce_variance", "Var", _variance)
_reduction("math.reduce_std", "Std", lambda b, x, a: b.unary("sqrt", _variance(b, x, a)))
_reduction("math.reduce_logsumexp", "Logsumexp", _log_sum_exp)


def _extreme(op: str, tf: str, ops: str) -> None:
    @function(tf, ops)
    def convert(
        layer: Layer,
        x: Value,
        axis: int | None = None,
        keepdims: bool = False,
        dtype: str | None = None,
    ) -> Value:
        b, is_tf = layer.b, is_tensorflows(layer)
        searched = flatten(b, x) if axis is None and not is_tf else x
        y: Value = tf_op(
            b, op, searched, axis or 0, output_type=dtype or ("int64" if is_tf else "int32")
        )
        if not keepdims:
            return y
        return b.reshape(y, [1] * x.rank) if axis is None else b.expand_dims(y, axis)


_extreme("ArgMax", "math.argmax", "Argmax")
_extreme("ArgMin", "math.argmin", "Argmin")


@function("math.top_k", "TopK")
def _top_k(
    layer: Layer,
    x: Value,
    k: int = 1,
    sorted: bool = True,
    is_stable: bool = True,
    index_type: str = "int32",
) -> Any:
    return list(tf_op(layer.b, "TopKV2", x, k, index_type=index_type).values())


@function("math.cumsum", "Cumsum")
def _cumsum(
    layer: Layer, x: Value, axis: int | None = 0, exclusive: bool = False, reverse: bool = False
) -> Any:
    x = _countable(layer.b, flatten(layer.b, x) if axis is None else x)
    return tf_op(layer.b, "Cumsum", x, axis or 0, exclusive=exclusive, reverse=reverse)


@function("math.l2_normalize", "Normalize")
def _normalize(
    layer: Layer, x: Value, axis: Axes = None, order: int = 2, epsilon: float | None = None
) -> Value:
    if order != 2:
        layer.refuse(f"the order must be 2, not {order}")
    if is_tensorflows(layer):
        least = 1e-12 if epsilon is None else epsilon
    else:
        least = (EPSILON if epsilon is None else epsilon) ** 2
    return unit_length(layer.b, x, axes_of(axis, x.rank), least)


@function("norm", "Norm")
def _norm(
    layer: Layer,
    x: Value,
    order: Any = None,
    axis: int | None = None,
    keepdims: bool | None = False,
) -> Value:
    b = layer.b
    if order not in (None, 1, 2, "euclidean") or not isinstance(axis, int):
        layer.refuse("only the norms 1 and 2 along one axis are supported")
    total = b.reduce(
        "add", b.unary("abs", x) if order == 1 else square(b, x), [axis], keepdims=bool(keepdims)
    )
    return total if order == 1 else b.unary("sqrt", total)


@function("linalg.matmul", "Matmul")
def _matmul(
    layer: Layer, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    b, (x, y) = layer.b, alike(layer.b, x, y)
    if y.rank == 1:
        return einsum(b, "...i,i->...", x, y)
    product: Value = tf_op(b, "BatchMatMulV2", x, y, adj_x=transpose_a, adj_y=transpose_b)
    return product


@function(ops="Einsum")
def _einsum(layer: Layer, *operands: Any, equation: str) -> Value:
    return einsum(layer.b, equation, *alike(layer.b, *operands))
