"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.host import special
from ....graph.ir import Value
from ....graph.nn import arithmetic, strings, trigonometry
from ....graph.nn.arithmetic import both, square
from ....graph.nn.complex_numbers import Complex
from ...op_table import componentwise
from ..op import Op, widened
from ..registry import register_op
from .complex_numbers import on_complex

Formula = Callable[..., Value]


def elementwise(names: str) -> Callable[[Formula], Formula]:
    """Registers `formula(builder, *inputs)`."""

    def register(formula: Formula) -> Formula:
        @register_op(names, "T")
        @functools.wraps(formula)
        def convert(op: Op) -> Value | Complex:
            is_complex = isinstance(op.inputs[0], Complex)
            return on_complex(op) if is_complex else formula(op.b, *op.values)

        return formula

    return register


def _primitive(name: str) -> Formula:
    return lambda b, *xs: b.unary(name, *xs) if len(xs) == 1 else b.binary(name, *xs)


_PRIMITIVES = {
    **{name: name.lower() for name in ("Floor", "Ceil", "Sqrt", "Exp", "Expm1", "Log", "Log1p")},
    **{name: name.lower() for name in ("Tanh", "Sigmoid", "Erf", "Erfc", "Sin", "Cos", "Atan2")},
    **{name: name.lower() for name in ("Neg", "Abs", "Sign", "Sub", "Mul")},
    "Maximum": "max",
    "Minimum": "min",
    "Less": "lt",
    "LessEqual": "le",
    "LogicalNot Invert": "not",
    "LogicalAnd BitwiseAnd": "and",
    "LogicalOr BitwiseOr": "or",
    "BitwiseXor": "xor",
    "LeftShift": "shl",
    "RightShift": "shr",
}
for _names, _name in _PRIMITIVES.items():
    elementwise(_names)(_primitive(_name))

_FORMULAS: dict[str, Formula] = {
    "Greater": lambda b, x, y: b.lt(y, x),
    "GreaterEqual": lambda b, x, y: b.le(y, x),
    "IsNan": arithmetic.is_nan,
    "IsInf": arithmetic.is_inf,
    "IsFinite": arithmetic.is_finite,
    "Square": square,
    "SquaredDifference": lambda b, x, y: square(b, b.sub(x, y)),
    "Rsqrt": arithmetic.rsqrt,
    "Round Rint": lambda b, x: x if x.dtype in dtypes.INTEGERS else b.unary("round", x),
    "ClipByValue": lambda b, x, low, high: b.maximum(b.minimum(x, high), low),
    "Reciprocal Inv": lambda b, x: arithmetic.divide(b, 1, x),
    "Div RealDiv": arithmetic.divide,
    "Mod TruncateMod": arithmetic.truncate_mod,
    "FloorDiv": arithmetic.floor_divide,
    "FloorMod": arithmetic.floor_mod,
    "Pow": arithmetic.power,
    "PopulationCount": arithmetic.population_count,
    "DivNoNan": arithmetic.divide_or_zero,
    "MulNoNan": lambda b, x, y: b.select(b.eq(y, 0), 0, b.mul(x, y)),
    "Xdivy": lambda b, x, y: b.select(b.eq(x, 0), 0, b.div(x, y)),
    **{name.capitalize(): formula for name, formula in trigonometry.FUNCTIONS.items()},
}
for _names, _formula in _FORMULAS.items():
    elementwise(_names)(_formula)


@register_op("Equal NotEqual", "T", incompatible_shape_error=True)
def _equality(op: Op) -> Value | Complex:
    shapes = [x.shape for x in op.inputs if isinstance(x, Value | Complex)]
    pairs = zip(*map(reversed, shapes), strict=False)
    clash = any(sizes.is_static(pair) and 1 not in pair and pair[0] != pair[1] for pair in pairs)
    if clash and not op.attrs["incompatible_shape_error"]:
        return op.b.constant(op.type == "NotEqual")
    if isinstance(op.inputs[0], Complex):
        return on_complex(op)
    return op.b.binary("eq" if op.type == "Equal" else "ne", *op.values)


@register_op("Xlogy Xlog1py", "T")
@widened
def _times_logarithm(op: Op) -> Value:
    b, (x, y) = op.b, op.values
    return b.select(b.eq(x, 0), 0, b.mul(x, b.unary("log" if op.type == "Xlogy" else "log1p", y)))


@register_op(" ".join(special.FUNCTIONS), "T")
@widened
def _special(op: Op) -> Value:
    shape = op.b.common_shape(*(x.shape for x in op.values))
    operands, result = [op.b.broadcast(x, shape) for x in op.values], (op.value(0).dtype, shape)
    return op.b.host("special.apply", operands, [result], {"name": op.type})[0]


@elementwise("Add AddV2")
def _add(b: Builder, x: Value, y: Value) -> Value:
    return strings.join(b, [x, y]) if x.dtype == "string" else b.add(x, y)


@register_op("AddN AccumulateNV2", "N T shape")
@componentwise
def _add_n(op: Op) -> Value:
    b, first = op.b, op.value(0)
    return functools.reduce(b.add, (b.coerce(x, first.shape, "tf.add_n") for x in op.values))


@register_op("ApproximateEqual", "T", tolerance=1e-5)
def _approximately_equal(op: Op) -> Value:
    return op.b.lt(op.b.unary("abs", op.b.sub(*op.values)), op.attrs["tolerance"])


@elementwise("TruncateDiv")
def _truncate_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = arithmetic.divide(b, x, y)
    if x.dtype in dtypes.INTEGERS:
        return quotient
    return b.select(b.lt(quotient, 0), b.unary("ceil", quotient), b.unary("floor", quotient))


@elementwise("NextAfter")
def _next_after(b: Builder, x: Value, y: Value) -> Value:
    integer = "int64" if x.dtype == "float64" else "int32"
    away_from_zero = b.eq(b.lt(x, y), b.lt(0, x))
    step = b.select(away_from_zero, b.constant(1, integer), -1)
    moved = b.bitcast(b.add(b.bitcast(x, integer), step), x.dtype)
    # The neighbours of zero have the lowest bit set, and the sign bit of the direction.
    sign = b.binary("and", b.bitcast(y, integer), int(np.iinfo(integer).min))
    moved = b.select(b.eq(x, 0), b.bitcast(b.binary("or", sign, 1), x.dtype), moved)
    unordered = b.unary("not", both(b, b.eq(x, x), b.eq(y, y)))
    return b.select(unordered, math.nan, b.select(b.eq(x, y), y, moved))
