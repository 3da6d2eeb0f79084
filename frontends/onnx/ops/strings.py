"""Strings. They run on the host."""

from __future__ import annotations

from ....graph.ir import Value
from ....graph.nn import shapes
from ..op import OnnxOp
from ..table import register


@register("StringConcat")
def _concat(op: OnnxOp) -> Value:
    b = op.b
    shape = b.common_shape(*(x.shape for x in op.values))
    parts = b.stack([b.broadcast(x, shape) for x in op.values], -1)
    rows = shapes.flatten(b, parts, len(shape))
    (joined,) = b.host("strings.join", [rows], [("string", rows.shape[:1])], {"separator": b""})
    return b.reshape(joined, shape)


@register("RegexFullMatch", "pattern")
def _full_match(op: OnnxOp) -> Value:
    x, pattern = op.value(0), op.b.constant(op.raw("pattern"), "string")
    return op.b.host("regex.full_match", [x, pattern], [("bool", x.shape)])[0]
