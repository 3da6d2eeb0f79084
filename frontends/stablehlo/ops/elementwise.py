"""Elementwise ops. Where StableHLO leaves a result open, it is the one that XLA gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import arithmetic, trigonometry
from ..op import HloOp, register_elementwise
from .symbolic import selected_size

Formula = Callable[..., Value]


def _broadcast_source(b: Builder, x: Value) -> Value | None:
    """The operand, if x is a broadcast."""
    node = b.producer(x)
    return node.inputs[0] if node and node.op == "broadcast" else None


def aligned(b: Builder, values: Sequence[Value]) -> list[Value]:
    """Operands with one way of writing their shape: that of the first which is no broadcast.

    JAX writes sizes in its own way. Relabelling a product to agree with its bias would keep the
    compilers from fusing them.
    """
    shaped = [x for x in values if x.rank]
    model = next((x for x in shaped if _broadcast_source(b, x) is None), None)
    if model is None:
        return list(values)

    def fit(x: Value) -> Value:
        if not x.rank or x.shape == model.shape:
            return x
        source, relabelled = _broadcast_source(b, x), b.coerce(x, model.shape, "an elementwise op")
        return relabelled if source is None else b.broadcast(source, model.shape)

    return list(map(fit, values))


def formula(kinds: str) -> Callable[[Formula], Formula]:
    """Registers `function(builder, *operands)`."""

    def add(function: Formula) -> Formula:
        register_elementwise(kinds)(lambda op: function(op.b, *aligned(op.b, op.values)))
        return function

    return add


def combine(b: Builder, primitive: str, x: Value, y: Value) -> Value:
    """A binary primitive. On bools, sums and maxima are "or", and products and minima "and"."""
    if x.dtype == "bool":
        primitive = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(primitive, primitive)
    return b.binary(primitive, x, y)


def _primitive(name: str) -> Formula:
    return lambda b, *xs: b.unary(name, *xs) if len(xs) == 1 else combine(b, name, *xs)


_PRIMITIVES = {
    **{name: name for name in ("abs", "floor", "ceil", "sqrt", "log", "tanh", "atan2")},
    **{name: name for name in ("not", "and", "or", "xor")},
    "add": "add",
    "subtract": "sub",
    "negate": "neg",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "logistic": "sigmoid",
    "sine": "sin",
    "cosine": "cos",
    "round_nearest_even": "round",
    "chlo.erf": "erf",
    "chlo.erfc": "erfc",
}
for _kind, _name in _PRIMITIVES.items():
    formula(_kind)(_primitive(_name))

formula("rsqrt")(arithmetic.rsqrt)
formula("is_finite")(arithmetic.is_finite)
formula("round_nearest_afz")(arithmetic.round_half_away)
formula("tan")(trigonometry.tan)
formula("sign")(lambda b, x: arithmetic.signed_like(b, b.constant(1, x.dtype), x))
formula("popcnt")(lambda b, x: b.cast(arithmetic.population_count(b, x), x.dtype))
formula("clamp")(lambda b, low, x, high: combine(b, "min", combine(b, "max", x, low), high))


_MHLO: dict[str, Formula] = {"erf": _primitive("erf"), **trigonometry.FUNCTIONS}


# Newer exports hold these as composites, which bring their own formulas.
@register_elementwise(" ".join(f"@mhlo.{name}" for name in _MHLO), "mhlo.attributes mhlo.version")
def _from_mhlo(op: HloOp) -> Value:
    if op.attrs.get("mhlo.attributes") or op.attrs.get("mhlo.version", 1) != 1:
        op.refuse("only version 1, with no attributes, is supported")
    return _MHLO[op.type.removeprefix("@mhlo.")](op.b, op.value(0))


@formula("cbrt")
@arithmetic.widened
def _cube_root(b: Builder, x: Value) -> Value:
    return arithmetic.signed_like(b, b.binary("pow", b.unary("abs", x), 1 / 3), x)


@register_elementwise("power")
def _power(op: HloOp) -> Value:
    if op.dtype not in dtypes.FLOATS:
        op.refuse(f"it is not supported on {op.dtype}")
    return op.b.binary("pow", *aligned(op.b, op.values))


def _may_be_zero(b: Builder, y: Value) -> bool:
    known = b.constant_value(_broadcast_source(b, y) or y)
    return y.dtype not in dtypes.FLOATS and (known is None or not known.all())


@formula("divide")
def _divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    if not _may_be_zero(b, y):
        return quotient
    return b.select(b.eq(y, 0), b.unary("not", b.constant(0, x.dtype)), quotient)


@formula("remainder")
def _remainder(b: Builder, x: Value, y: Value) -> Value:
    rest = b.binary("rem", x, y)
    return b.select(b.eq(y, 0), x, rest) if _may_be_zero(b, y) else rest


def _bits(x: Value) -> int:
    return arithmetic.bits(x.dtype)


@register_elementwise("shift_left shift_right_logical shift_right_arithmetic")
def _shift(op: HloOp) -> Value:
    """The count is unsigned, and a large one shifts everything out."""
    b, (x, count) = op.b, aligned(op.b, op.values)
    bits = _bits(x)
    count = b.bitcast(count, f"uint{bits}")
    if op.type == "shift_right_arithmetic":
        count = b.bitcast(b.minimum(count, bits - 1), f"int{bits}")
        return b.bitcast(b.binary("shr", b.bitcast(x, f"int{bits}"), count), x.dtype)
    moved = b.binary("shl" if op.type == "shift_left" else "shr", b.bitcast(x, count.dtype), count)
    return b.bitcast(b.select(b.lt(count, bits), moved, 0), x.dtype)


@formula("count_leading_zeros")
def _leading_zeros(b: Builder, x: Value) -> Value:
    unsigned = f"uint{_bits(x)}"
    shifted = b.binary("shr", b.expand_dims(b.bitcast(x, unsigned), -1), b.iota(_bits(x), unsigned))
    return b.reduce("add", b.cast(b.eq(shifted, 0), x.dtype), [-1])


@register_elementwise("convert")
def _convert(op: HloOp) -> Value:
    return op.b.cast(op.value(0), op.dtype)


@register_elementwise("bitcast_convert")
def _bitcast(op: HloOp) -> Value:
    return arithmetic.bitcast(op.b, op.value(0), op.dtype)


@register_elementwise("reduce_precision", "exponent_bits mantissa_bits")
def _reduce_precision(op: HloOp) -> Value:
    """Rounds the mantissa to even. Too large an exponent gives infinity, and too small zero."""
    b, x = op.b, op.value(0)
    mantissa, unsigned = int(dtypes.float_info(x.dtype).nmant), f"uint{_bits(x)}"
    rounded = x
    if (dropped := mantissa - op.attrs["mantissa_bits"]) > 0:
        bits = b.bitcast(x, unsigned)
        odd = b.binary("and", b.binary("shr", bits, dropped), 1)
        bits = b.add(bits, b.add(odd, (1 << dropped - 1) - 1))
        rounded = b.bitcast(b.binary("shl", b.binary("shr", bits, dropped), dropped), x.dtype)
    if op.attrs["exponent_bits"] < _bits(x) - 1 - mantissa:
        size, bias = b.unary("abs", rounded), (1 << op.attrs["exponent_bits"] - 1) - 1
        rounded = b.select(b.le(2.0 ** (bias + 1), size), b.mul(rounded, math.inf), rounded)
        rounded = b.select(b.lt(size, 2.0 ** (1 - bias)), b.mul(rounded, 0), rounded)
    return b.select(b.eq(x, x), rounded, x)


def total_order(b: Builder, x: Value) -> Value:
    """Numbers that compare as `x` does in IEEE's total order, where -0.0 lies below 0.0."""
    if x.dtype not in dtypes.FLOATS:
        return b.cast(x, "int32") if x.dtype == "bool" else x
    bits = b.bitcast(x, f"int{_bits(x)}")
    return b.select(b.lt(bits, 0), b.binary("xor", bits, int(np.iinfo(bits.dtype).max)), bits)


@register_elementwise("compare", "comparison_direction compare_type")
def _compare(op: HloOp) -> Value:
    b, (x, y), direction = op.b, aligned(op.b, op.values), op.attrs["comparison_direction"]
    if op.attrs.get("compare_type") == "TOTALORDER" or x.dtype == "bool":
        x, y = total_order(b, x), total_order(b, y)
    # JAX wraps a negative index around. Without that, a loop reads its rows in plain order.
    span = b.span(x) if direction == "LT" and b.known_size(y) == 0 else None
    if span and sizes.is_nonnegative(span[0]):
        return b.constant(False)
    if direction in ("GT", "GE"):
        x, y = y, x
    return b.binary(direction.lower().replace("g", "l"), x, y)


@register_elementwise("select")
def _select(op: HloOp) -> Value:
    b, (condition, x, y) = op.b, op.values
    if not (condition.rank or x.rank or y.rank):
        if (known := b.constant_value(condition)) is not None and x.dtype not in dtypes.FLOATS:
            return x if known else y
        if x.dtype in dtypes.SIGNED and (size := selected_size(op)) is not None:
            return b.size(size, x.dtype)
    return b.select(*aligned(b, [condition, x, y]))
