"""Functions of each element, activations, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....graph import dtypes
from ....graph.builder import Builder, axis_of
from ....graph.ir import Value
from ....graph.nn import arithmetic, reductions, trigonometry
from ....graph.nn.arithmetic import square
from ....graph.nn.contraction import einsum, matmul
from ....graph.nn.norms import unit_length
from ....graph.nn.reductions import mean, moments
from ....graph.nn.shapes import flatten
from .. import activations
from ..activations import Axes, axes_of
from ..formulas import EPSILON, truth
from ..layer import Layer
from ..releases import Rule
from .table import alike, dims, function, is_tensorflows, real, tensor

Formula = Callable[..., Value]
Preparation = Callable[[Builder, Any], Value]


def _same(b: Builder, x: Any) -> Value:
    return tensor(b, x)


def _boolean(b: Builder, x: Any) -> Value:
    return truth(b, tensor(b, x))


def _unary(formula: str | Formula, tf: str, ops: str, prepare: Preparation = real) -> None:
    """The formula may be the name of a primitive."""

    @function(tf, ops)
    def convert(layer: Layer, x: Any) -> Value:
        b, x = layer.b, prepare(layer.b, x)
        return b.unary(formula, x) if isinstance(formula, str) else formula(b, x)


def _binary(formula: str | Formula, tf: str, ops: str, prepare: Preparation = _same) -> None:
    @function(tf, ops)
    def convert(layer: Layer, x: Any, y: Any) -> Value:
        b, (x, y) = layer.b, (prepare(layer.b, each) for each in alike(layer.b, x, y))
        return b.binary(formula, x, y) if isinstance(formula, str) else formula(b, x, y)


for _name in ("ceil", "cos", "erf", "erfc", "exp", "expm1", "floor", "log", "log1p", "sin", "sqrt"):
    _unary(_name, f"math.{_name}", _name.capitalize())
for _name, _formula in trigonometry.FUNCTIONS.items():
    _unary(_formula, f"math.{_name}", f"Arc{_name[1:]}" if _name[0] == "a" else _name.capitalize())
_unary("abs", "math.abs", "Abs Absolute", _same)
_unary("neg", "math.negative", "Negative", _same)
_unary("sign", "math.sign", "Sign", _same)
_unary("not", "math.logical_not", "LogicalNot", _boolean)
_unary(square, "math.square", "Square", _same)
_unary(lambda b, x: b.div(1, x), "math.reciprocal", "Reciprocal")
_unary(arithmetic.rsqrt, "math.rsqrt", "Rsqrt")
_unary(arithmetic.is_nan, "math.is_nan", "Isnan")
_unary(arithmetic.is_inf, "math.is_inf", "Isinf")
_unary(arithmetic.is_finite, "math.is_finite", "Isfinite")

_binary("add", "math.add __operators__.add nn.bias_add", "Add")
_binary("sub", "math.subtract", "Subtract")
_binary("mul", "math.multiply", "Multiply")
_binary("atan2", "", "Arctan2", real)
_binary("max", "math.maximum", "Maximum")
_binary("min", "math.minimum", "Minimum")
_binary("eq", "math.equal", "Equal")
_binary("ne", "math.not_equal", "NotEqual")
_binary("lt", "math.less", "Less")
_binary("le", "math.less_equal", "LessEqual")
_binary("and", "math.logical_and", "LogicalAnd", _boolean)
_binary("or", "math.logical_or", "LogicalOr", _boolean)
_binary("ne", "math.logical_xor", "LogicalXor", _boolean)
_binary(lambda b, x, y: b.lt(y, x), "math.greater", "Greater")
_binary(lambda b, x, y: b.le(y, x), "math.greater_equal", "GreaterEqual")
_binary(lambda b, x, y: square(b, b.sub(x, y)), "math.squared_difference", "")
_binary(arithmetic.divide_or_zero, "math.divide_no_nan", "DivideNoNan", real)
_binary(arithmetic.floor_mod, "math.floormod", "Mod")
_binary(arithmetic.power, "math.pow", "Power")


@function("__operators__.eq __operators__.ne")
def _equality_operator(layer: Layer, x: Any, y: Any = None) -> Value:
    if y is None:
        layer.refuse(
            "this Keras did not save the second operand of == or !=. Write tf.equal or "
            "tf.not_equal instead, or call export(...) on the model in memory"
        )
    return layer.b.binary(layer.config["function"][-2:], *alike(layer.b, x, y))


@function("math.divide math.truediv realdiv", "Divide TrueDivide")
def _divide(layer: Layer, x: Any, y: Any) -> Value:
    b, parts = layer.b, alike(layer.b, x, y)
    is_wide = is_tensorflows(layer) and parts[0].dtype in ("int32", "int64", "uint32", "uint64")
    return b.div(*(b.cast(each, "float64") if is_wide else real(b, each) for each in parts))


@function("math.floordiv floor_div", "FloorDivide")
def _floor_divide(layer: Layer, x: Any, y: Any) -> Value:
    """1.0 // 0.1 is 9 exactly, as in Python, but 10 if the quotient is rounded first."""
    b, (x, y) = layer.b, alike(layer.b, x, y)
    if x.dtype not in dtypes.FLOATS or not layer.follows(Rule.FLOOR_DIVISION_IS_EXACT):
        return arithmetic.floor_divide(b, x, y)
    whole = b.unary("round", b.div(b.sub(x, arithmetic.floor_mod(b, x, y)), y))
    return b.select(b.eq(y, 0), b.div(x, y), whole)


def _activation(name: str, tf: str, ops: str) -> None:
    @function(tf, ops)
    def convert(layer: Layer, x: Any, **settings: Any) -> Value:
        return activations.formula_of(layer, name)(layer.b, real(layer.b, x), **settings)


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
    """If the bounds cross, the result is `low`."""
    b, (x, low, high) = layer.b, alike(layer.b, x, low, high)
    return b.maximum(b.minimum(x, high), low)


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
        x = _widened(layer, x) if ops in ("Sum", "Prod") else x
        y = mean(b, x, axes, keepdims=True) if is_tf_mean else formula(b, x, axes)
        return y if keepdims else b.reshape(y, [n for a, n in enumerate(y.shape) if a not in axes])


def _reducer(
    kind: str, prepare: Preparation = _same
) -> Callable[[Builder, Value, list[int]], Value]:
    return lambda b, x, axes: b.reduce(kind, prepare(b, x), axes, keepdims=True)


def _widened(
    layer: Layer, x: Value, narrow: Sequence[str] = ("bool", "int8", "int16", "uint8", "uint16")
) -> Value:
    """`keras.ops` adds up these types in 32 bits. In `tf`, a sum wraps around."""
    if x.dtype not in narrow or is_tensorflows(layer):
        return x
    return layer.b.cast(x, "uint32" if x.dtype in dtypes.UNSIGNED else "int32")


def _variance(b: Builder, x: Value, axes: list[int]) -> Value:
    return moments(b, real(b, x), axes)[1]


_reduction("math.reduce_sum", "Sum", _reducer("add"))
_reduction("math.reduce_prod", "Prod", _reducer("mul"))
_reduction("math.reduce_max", "Max Amax", _reducer("max"))
_reduction("math.reduce_min", "Min Amin", _reducer("min"))
_reduction("math.reduce_any", "Any", _reducer("max", _boolean))
_reduction("math.reduce_all", "All", _reducer("min", _boolean))
_reduction("math.reduce_mean", "Mean", lambda b, x, a: mean(b, real(b, x), a, keepdims=True))
_reduction("math.reduce_variance", "Var", _variance)
_reduction("math.reduce_std", "Std", lambda b, x, a: b.unary("sqrt", _variance(b, x, a)))
_reduction(
    "math.reduce_logsumexp",
    "Logsumexp",
    lambda b, x, a: reductions.log_sum_exp(b, real(b, x), a, keepdims=True),
)


def _extreme(kind: str, tf: str, ops: str) -> None:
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
        if not is_tf and x.dtype in dtypes.FLOATS and layer.follows(Rule.NEGATIVE_ZERO_IS_LESS):
            is_negative_zero = arithmetic.both(b, b.eq(searched, 0), b.lt(b.div(1, searched), 0))
            searched = b.select(is_negative_zero, -float(np.finfo(x.dtype).tiny), searched)
        y = reductions.arg_extreme(b, kind, searched, axis or 0, skip_nan=True)
        y = b.cast(y, dtype or ("int64" if is_tf else "int32"))
        if not keepdims:
            return y
        return b.reshape(y, [1] * x.rank) if axis is None else b.expand_dims(y, axis)


_extreme("max", "math.argmax", "Argmax")
_extreme("min", "math.argmin", "Argmin")


@function("math.top_k", "TopK")
def _top_k(
    layer: Layer,
    x: Value,
    k: int = 1,
    sorted: bool = True,
    is_stable: bool = True,
    index_type: str = "int32",
) -> Any:
    values, places = reductions.top_k(layer.b, x, dims(layer.b, k)[0])
    return [values, layer.b.cast(places, index_type)]


@function("math.cumsum", "Cumsum")
def _cumsum(
    layer: Layer, x: Value, axis: int | None = 0, exclusive: bool = False, reverse: bool = False
) -> Any:
    x = _widened(layer, flatten(layer.b, x) if axis is None else x, ["bool"])
    return reductions.cumulate(layer.b, "add", x, axis or 0, exclusive=exclusive, reverse=reverse)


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
    if order not in (None, 1, 2, "euclidean") or not isinstance(axis, int):
        layer.refuse("only the norms 1 and 2 along one axis are supported")
    return reductions.vector_norm(
        layer.b, x, [axis], 1 if order == 1 else 2, keepdims=bool(keepdims)
    )


@function("linalg.matmul", "Matmul")
def _matmul(
    layer: Layer, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    x, y = (_widened(layer, each, ["int8"]) for each in alike(layer.b, x, y))
    return matmul(layer.b, x, y, transpose_x=transpose_a, transpose_y=transpose_b)


@function(ops="Einsum")
def _einsum(layer: Layer, *operands: Any, equation: str) -> Value:
    values = alike(layer.b, *operands)
    if values[0].dtype == "int8" and not layer.follows(Rule.EINSUM_KEEPS_INT8):
        values = [layer.b.cast(each, "int32") for each in values]
    return einsum(layer.b, equation, *values)
