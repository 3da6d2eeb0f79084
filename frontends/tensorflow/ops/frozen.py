"""The weights of a frozen graph, which its reader leaves in the file."""

from __future__ import annotations

from ....formats.frozen_graph import WEIGHT_OP
from ..items import Handle, Saved
from ..op import Op
from ..registry import Result, register_op


@register_op(WEIGHT_OP, "dtype shape")
def _weight(op: Op) -> Result:
    name = op.tracer.path[-1]
    return op.tracer.read(Handle(name, op.attrs["dtype"], op.attrs["shape"], False, Saved(name)))
