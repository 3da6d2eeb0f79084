"""Softmax, and the logarithms and exponentials that exporters spell it with."""

from __future__ import annotations

from ....graph import dtypes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import activations
from ..op import OnnxOp
from ..table import register


@register("Softmax LogSoftmax", "axis")
def _softmax(op: OnnxOp) -> Value:
    b, x, axis = op.b, op.value(0), op.axis()
    axes = [axis] if op.version >= 13 else range(axis, x.rank)
    weights = activations.softmax(b, x, axes)
    if op.type == "Softmax":
        return weights
    y = activations.log_softmax(b, x, axes, exact=True)
    op.tracer.exponentials[y] = weights
    return y


@register("Exp")
def _exp(op: OnnxOp) -> Value:
    return op.tracer.exponentials.get(op.value(0)) or op.b.unary("exp", op.value(0))


def _unwidened(b: Builder, x: Value) -> Value:
    """What a cast between floats was made from, or else x."""
    node = b.producer(x)
    is_cast = node and node.op == "cast" and {x.dtype, node.inputs[0].dtype} <= dtypes.FLOATS
    return node.inputs[0] if node and is_cast else x


@register("Log")
def _log(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    total = b.producer(_unwidened(b, x))
    total = b.producer(total.inputs[0]) if total and total.op == "reshape" else total
    if total and total.op == "reduce" and total.attrs["kind"] == "add":
        terms = b.producer(_unwidened(b, total.inputs[0]))
        if terms and terms.op == "exp":
            y = activations.log_of_sum(b, total.inputs[0], total.attrs["axes"])
            return b.cast(b.reshape(y, x.shape), x.dtype)
    return b.unary("log", x)
