"""Strings. They run on the host."""

from __future__ import annotations

from ....graph.ir import Value
from ....graph.nn import strings
from ..op import OnnxOp
from ..table import register


@register("StringConcat")
def _concat(op: OnnxOp) -> Value:
    return strings.join(op.b, op.values)


@register("RegexFullMatch", "pattern")
def _full_match(op: OnnxOp) -> Value:
    x, pattern = op.value(0), op.b.constant(op.raw("pattern"), "string")
    return strings.per_element(op.b, "regex.full_match", "bool", x, pattern)
