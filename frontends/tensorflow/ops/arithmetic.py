"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..items import Complex
from ..op import Op, componentwise
from ..registry import register_op
from .complex_numbers import on_complex
from .formulas import both, rsqrt, square, widened

Formula = Callable[..., Value]

# Larger constant powers of floats round differently as repeated products.
_MAX_UNROLLED_POWER = 4


def elementwise(names: str, *, widen: bool = False) -> Callable[[Formula], Formula]:
    """Registers `formula(builder, *inputs)`. With `widen`, 16-bit floats go through float32."""

    def register(formula: Formula) -> Formula:
        def on_real(op: Op) -> Value:
            return formula(op.b, *op.values)

        @register_op(names, "T")
        @functools.wraps(formula)
        def convert(op: Op) -> Value | Complex:
            if isinstance(op.inputs[0], Complex):
                return on_complex(op)
            return widened(on_real)(op) if widen else on_real(op)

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

elementwise("Greater")(lambda b, x, y: b.lt(y, x))
elementwise("GreaterEqual")(lambda b, x, y: b.le(y, x))
elementwise("IsNan")(lambda b, x: b.ne(x, x))
elementwise("IsInf")(lambda b, x: b.eq(b.unary("abs", x), math.inf))
elementwise("IsFinite")(lambda b, x: b.lt(b.unary("abs", x), math.inf))
elementwise("Square")(lambda b, x: square(b, x))
elementwise("SquaredDifference")(lambda b, x, y: square(b, b.sub(x, y)))
elementwise("Rsqrt", widen=True)(lambda b, x: rsqrt(b, x))
elementwise("Reciprocal Inv")(lambda b, x: b.div(1, _divisor(b, x)))
elementwise("DivNoNan")(lambda b, x, y: b.select(b.eq(y, 0), 0, b.div(x, y)))
elementwise("MulNoNan")(lambda b, x, y: b.select(b.eq(y, 0), 0, b.mul(x, y)))
elementwise("Xdivy")(lambda b, x, y: b.select(b.eq(x, 0), 0, b.div(x, y)))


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


@elementwise("Xlogy", widen=True)
def _xlogy(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.eq(x, 0), 0, b.mul(x, b.unary("log", y)))


@elementwise("Xlog1py", widen=True)
def _xlog1py(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.eq(x, 0), 0, b.mul(x, b.unary("log1p", y)))


@elementwise("Add AddV2")
def _add(b: Builder, x: Value, y: Value) -> Value:
    return join_strings(b, [x, y], b"") if x.dtype == "string" else b.add(x, y)


def join_strings(b: Builder, parts: Sequence[Value], separator: bytes) -> Value:
    shape = b.common_shape(*(part.shape for part in parts))
    count = sizes.product(shape)
    columns = b.stack([b.reshape(b.broadcast(part, shape), [count]) for part in parts], 1)
    (joined,) = b.host("strings.join", [columns], [("string", [count])], {"separator": separator})
    return b.reshape(joined, shape)


@register_op("AddN AccumulateNV2", "N T shape")
@componentwise
def _add_n(op: Op) -> Value:
    b, first = op.b, op.value(0)
    return functools.reduce(b.add, (b.coerce(x, first.shape, "tf.add_n") for x in op.values))


@elementwise("Round Rint")
def _round(b: Builder, x: Value) -> Value:
    return x if x.dtype in dtypes.INTEGERS else b.unary("round", x)


@elementwise("ClipByValue")
def _clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@register_op("ApproximateEqual", "T", tolerance=1e-5)
def _approximately_equal(op: Op) -> Value:
    return op.b.lt(op.b.unary("abs", op.b.sub(*op.values)), op.attrs["tolerance"])


def _divisor(b: Builder, y: Value) -> Value:
    if y.dtype in dtypes.INTEGERS:
        b.check(b.ne(y, 0), "an integer is divided by zero")
    return y


@elementwise("Div RealDiv")
def _divide(b: Builder, x: Value, y: Value) -> Value:
    return b.div(x, _divisor(b, y))


@elementwise("TruncateDiv")
def _truncate_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = _divide(b, x, y)
    if x.dtype in dtypes.INTEGERS:
        return quotient
    return b.select(b.lt(quotient, 0), b.unary("ceil", quotient), b.unary("floor", quotient))


@elementwise("Mod TruncateMod")
def _truncate_modulo(b: Builder, x: Value, y: Value) -> Value:
    return b.binary("rem", x, _divisor(b, y))


def _of_sizes(b: Builder, function: Callable[[Dim, Dim], Dim], x: Value, y: Value) -> Value | None:
    """Keeps arithmetic on symbolic sizes symbolic, whatever their signs."""
    left, right = b.known_sizes(x), b.known_sizes(y)
    if left is None or right is None:
        return None
    left, right = np.broadcast_arrays(left, right)
    operands = [*left.flat, *right.flat]
    if None in operands or sizes.is_static(operands) or b.may_have_wrapped(x, y):
        return None
    results = np.array(list(map(function, left.flat, right.flat)), object)
    return b.from_sizes(results.reshape(left.shape), x.dtype)


def _rounded_up(b: Builder, remainder: Value, y: Value) -> Value:
    """Where truncating a quotient went up, so that flooring differs from it."""
    return both(b, b.ne(remainder, 0), b.ne(b.lt(remainder, 0), b.lt(y, 0)))


@elementwise("FloorDiv")
def _floor_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = _divide(b, x, y)
    if x.dtype in dtypes.FLOATS:
        return b.unary("floor", quotient)
    correction = b.cast(_rounded_up(b, b.binary("rem", x, y), y), x.dtype)
    return _of_sizes(b, sizes.floordiv, x, y) or b.sub(quotient, correction)


@elementwise("FloorMod")
def _floor_modulo(b: Builder, x: Value, y: Value) -> Value:
    remainder = _truncate_modulo(b, x, y)
    floored = b.select(_rounded_up(b, remainder, y), b.add(remainder, y), remainder)
    return _of_sizes(b, _size_modulo, x, y) or floored


def _size_modulo(left: Dim, right: Dim) -> Dim:
    return left - sizes.floordiv(left, right) * right


@elementwise("Pow", widen=True)
def _power(b: Builder, x: Value, y: Value) -> Value:
    known = b.constant_value(y) if y.rank == 0 else None
    if known is not None and known.item() in range(1, _MAX_UNROLLED_POWER + 1):
        return functools.reduce(b.mul, [x] * int(known))
    if x.dtype in dtypes.FLOATS:
        return b.binary("pow", x, y)
    b.check(b.le(0, y), "an integer is raised to a negative power")
    result = b.full(b.common_shape(x.shape, y.shape), 1, x.dtype)
    exponents = b.constant_value(y)
    bits = 8 * dtypes.to_numpy(y.dtype).itemsize
    for _ in range(bits if exponents is None else int(exponents.max(initial=0)).bit_length()):
        result = b.select(b.ne(b.binary("and", y, 1), 0), b.mul(result, x), result)
        x, y = square(b, x), b.binary("shr", y, 1)
    return result


@elementwise("PopulationCount")
def _population_count(b: Builder, x: Value) -> Value:
    places = b.iota(8 * dtypes.to_numpy(x.dtype).itemsize, x.dtype)
    bits = b.binary("and", b.binary("shr", b.expand_dims(x, -1), places), 1)
    return b.reduce("add", b.cast(bits, "uint8"), [-1])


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
