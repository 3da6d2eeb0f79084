"""Matrix products, Einstein summation and the cross product."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....graph.ir import Value
from ....graph.nn import contraction
from ....graph.nn.complex_numbers import Complex, bilinear, conjugate
from ....graph.nn.shapes import move_axis, roll
from ...op_table import componentwise
from ..op import Op
from ..registry import register_op


def _product(op: Op, function: Callable[[Value, Value], Value]) -> Value | Complex:
    if not isinstance(op.inputs[0], Complex):
        return function(op.value(0), op.value(1))
    operands = [
        conjugate(op.b, op.complex(index)) if op.attrs.get(adjoint) else op.complex(index)
        for index, adjoint in enumerate(("adj_x", "adj_y"))
    ]
    return bilinear(op.b, function, *operands)


# The other attributes are hints for gradients and for choosing a kernel.
@register_op(
    "MatMul SparseMatMul",
    "T Ta Tb grad_a grad_b a_is_sparse b_is_sparse",
    transpose_a=False,
    transpose_b=False,
)
@register_op(
    "BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "T Ta Tb Tout grad_x grad_y",
    adj_x=False,
    adj_y=False,
)
def _matmul(op: Op) -> Value | Complex:
    b, batched = op.b, op.type.startswith("Batch")
    flips = [
        op.attrs[name]
        for name in (("adj_x", "adj_y") if batched else ("transpose_a", "transpose_b"))
    ]

    def prepared(x: Value, flip: bool) -> Value:
        if x.rank < 2 or (x.rank > 2 and not batched):
            op.refuse(f"{x} is not a matrix")
        if op.type == "SparseMatMul":
            x = b.cast(x, "float32")
        elif "Tout" in op.attrs and not isinstance(op.inputs[0], Complex):
            x = b.cast(x, op.attrs["Tout"])
        return move_axis(b, x, -1, -2) if flip else x

    return _product(op, lambda x, y: b.matmul(prepared(x, flips[0]), prepared(y, flips[1])))


@register_op("Einsum", "equation N T")
def _einsum(op: Op) -> Any:
    summation = functools.partial(contraction.einsum, op.b, op.attrs["equation"])
    if len(op.inputs) == 2:
        return _product(op, summation)
    return componentwise(lambda part: summation(*part.values))(op)


@register_op("Cross", "T")
def _cross(op: Op) -> Value:
    b, (x, y) = op.b, op.values
    x = b.coerce(x, (*y.shape[:-1], 3), "a cross product")
    y = b.coerce(y, x.shape, "a cross product")

    return b.sub(*(b.mul(roll(b, x, -1, -by), roll(b, y, -1, by)) for by in (1, -1)))
