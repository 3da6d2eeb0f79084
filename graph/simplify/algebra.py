"""Removes work that changes nothing, such as `max(-inf, x)` or a select on a constant."""

from __future__ import annotations

from .. import dtypes
from ..ir import Node, Value
from ..kernels import identity
from ..rewrite import Editor


class Algebra(Editor):
    def replacement(self, node: Node) -> Value | None:
        op, result = node.op, node.output
        if op == "transpose":
            return self.transpose(node.inputs[0], node.attrs["perm"])
        if op == "select" and (known := self.number(node.inputs[0])) is not None:
            return node.inputs[1 if known else 2]
        if op in ("max", "min") or (op in ("or", "and") and result.dtype == "bool"):
            neutral = identity({"or": "max", "and": "min"}.get(op, op), result.dtype)
            for one, other in (node.inputs, node.inputs[::-1]):
                if self.number(one) == neutral:
                    return other
        if op == "pow" and result.dtype not in dtypes.HALVES:
            x, exponent = node.inputs[0], self.number(node.inputs[1])
            if exponent in (2, 3):
                square = self.emit("mul", [x, x], x.shape)
                return square if exponent == 2 else self.emit("mul", [square, x], x.shape)
        return None
