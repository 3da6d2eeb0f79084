"""Symbolic sizes: the arithmetic that JAX writes for them, and its assertions as constraints.

The builder follows sums, products, maxima and minima itself. A floor division and its remainder
come as several ops that correct a truncating one, so they are recognised here as a whole.
"""

from __future__ import annotations

import re
from typing import Any

from ....base.errors import printable
from ....graph import sizes
from ....graph.ir import Value
from ....graph.sizes import Dim
from ..module import Name
from ..op import HloOp, register

_SPECIFICATION = re.compile(r"shapes specifications: (.*?)\. (?:Obtained|Please)")
_MAX_REASON = 160


def _size(op: HloOp, name: Name) -> Dim | None:
    value = op.translator.tensors.get(name)
    return op.b.known_size(value) if isinstance(value, Value) else None


def _matches(op: HloOp, name: Name, pattern: Any) -> bool:
    """Whether a scalar is a given size, or is made as `(op, *operands)`."""
    if not isinstance(pattern, tuple):
        return bool(_size(op, name) == pattern)
    maker, (kind, *operands) = op.translator.makers.get(name), pattern
    return (
        maker is not None
        and maker.attrs.get("comparison_direction", maker.kind) == kind
        and all(_matches(op, *pair) for pair in zip(maker.operands, operands, strict=True))
    )


def selected_size(op: HloOp) -> Dim | None:
    """The size that a `select` gives, if it is part of a floor division or remainder of sizes."""
    result, last = op.instruction.results[0], op.maker(2)
    if last is not None and last.kind in ("divide", "remainder"):
        x, y = (_size(op, name) for name in last.operands)
        if x is None or y is None or not sizes.is_nonnegative(y) or y == 0:
            return None
        quotient, rest = ("divide", x, y), ("remainder", x, y)
        inexact = ("NE", rest, 0)
        signs_differ = ("NE", ("sign", x), ("sign", y))
        floored = ("select", ("and", signs_differ, inexact), ("subtract", quotient, 1), quotient)
        if _matches(op, result, floored):
            return sizes.floordiv(x, y)
        wrong_sign = ("NE", ("LT", rest, 0), ("LT", y, 0))
        modulo = ("select", ("and", wrong_sign, inexact), ("add", rest, y), rest)
        return x - sizes.floordiv(x, y) * y if _matches(op, result, modulo) else None
    y = _size(op, op.instruction.operands[2])
    if y is not None and sizes.is_nonnegative(y):
        return sizes.maximum(y, 1) if _matches(op, result, ("select", ("EQ", y, 0), 1, y)) else None
    return None


@register("get_dimension_size", "dimension")
def _dimension(op: HloOp) -> Value:
    return op.b.size(op.inputs[0].shape[op.attrs["dimension"]], op.dtype)


@register("@shape_assertion", "error_message")
def _assertion(op: HloOp) -> list[Value]:
    b, test, message = op.b, op.maker(0), op.attrs.get("error_message", "")
    shapes = _SPECIFICATION.search(message)
    detail = printable((shapes[1] if shapes else message.partition(". ")[0])[:_MAX_REASON])
    reason = f"the JAX export ({detail})"
    if test is not None and test.kind == "compare":
        left, right = (_size(op, name) for name in test.operands)
        direction = test.attrs["comparison_direction"]
        if left is not None and right is not None and direction in ("EQ", "GE", "LE"):
            left, right = (right, left) if direction == "LE" else (left, right)
            b.require(left, "==" if direction == "EQ" else ">=", right, reason)
            return []
    b.check(op.value(0), f"the input sizes do not fit {reason}")
    return []
