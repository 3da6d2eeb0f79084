"""Fake quantisation: floats rounded to the grid that a quantised model would have."""

from __future__ import annotations

from ....graph.builder import axis_of
from ....graph.ir import Value
from ....graph.nn import arithmetic
from ....graph.nn.arithmetic import clamp
from ....graph.nn.shapes import along
from ...op_table import OneOf
from ..op import Op, widened
from ..registry import register_op

_FLOAT32_MAX = 3.4028234663852886e38


@register_op("FakeQuantWithMinMaxArgs", min=-6.0, max=6.0, num_bits=8, narrow_range=False)
@register_op(
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", num_bits=8, narrow_range=False
)
def _fake_quantise(op: Op) -> Value:
    x, *ends = op.values
    if not ends and op.attrs["min"] >= op.attrs["max"]:
        op.refuse("min must be less than max")
    low, high = ends or (op.b.constant(op.attrs[end], "float32") for end in ("min", "max"))
    return arithmetic.fake_quantize(
        op.b, x, low, high, op.attrs["num_bits"], op.attrs["narrow_range"]
    )


@register_op(
    "QuantizeAndDequantizeV2 QuantizeAndDequantizeV4",
    "T",
    signed_input=True,
    num_bits=8,
    range_given=False,
    round_mode=OneOf("HALF_TO_EVEN", "HALF_UP"),
    narrow_range=False,
    axis=-1,
)
@widened
def _quantise_and_dequantise(op: Op) -> Value:
    b, (x, low, high), bits, axis = op.b, op.values, op.attrs["num_bits"], op.attrs["axis"]
    if not op.attrs["range_given"]:
        axes = [a for a in range(x.rank) if axis == -1 or a != axis_of(axis, x.rank)]
        low, high = (b.reduce(kind, x, axes, keepdims=True) for kind in ("min", "max"))
    else:
        b.check(b.le(low, high), "a quantisation range must not end before it starts")
        if axis != -1:
            low, high = along(b, low, axis, x.rank), along(b, high, axis, x.rank)
    first, last = 0, 2**bits - 1
    if op.attrs["signed_input"]:
        first, last = op.attrs["narrow_range"] - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    # The end that reaches its level first decides the scale, and the other end is moved.
    from_low = b.select(b.lt(0, b.mul(low, first)), b.div(first, low), _FLOAT32_MAX)
    from_high = b.select(b.lt(0, b.mul(high, last)), b.div(last, high), _FLOAT32_MAX)
    by_low = b.lt(from_low, from_high)
    step = b.select(by_low, b.div(low, first), b.div(high, last))
    if op.attrs["range_given"]:
        start = b.select(by_low, low, b.mul(step, first))
        x = clamp(b, x, start, b.select(by_low, b.mul(step, last), high))
    levels = b.mul(x, b.minimum(from_low, from_high))
    half_up = op.attrs["round_mode"] == "HALF_UP"
    return b.mul(arithmetic.round_half_up(b, levels) if half_up else b.unary("round", levels), step)
