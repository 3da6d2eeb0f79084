"""Lowers the composite `attention` (see `graph.recognise.attention`) to one step.

The scores then never leave the cache, and the memory for them does not grow with their number.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import primitives, sizes
from ....graph.ir import Node, Value
from . import expressions as ex
from .context import Context
from .contractions import in_panels, in_rows
from .expressions import Constant, Expr
from .operations import applied
from .steps import Attention, Product, Store

_LARGEST_ROOT = 128


def _without_division(node: Node, operands: Sequence[Expr]) -> Expr:
    """Scales scores by a reciprocal, because a division costs a dozen multiplications."""
    if node.op == "div" and node.output.dtype == "float32" and isinstance(operands[1], Constant):
        (divisor,) = np.frombuffer(operands[1].data, np.float32)
        if 1 <= divisor <= _LARGEST_ROOT:
            return ex.apply("mul", operands[0], ex.constant(1 / divisor, "float32"))
    return applied(node, operands)


def _epilogue(context: Context, nodes: Sequence[Node], known: dict[Value, Expr]) -> list[Store]:
    """The elementwise nodes as stores that stay in registers. Other values are the `Result`."""
    stores, known = [], dict(known)
    for node in nodes:
        if node.op in primitives.ELEMENTWISE:
            operands = [known.get(x, ex.Result("float32")) for x in node.inputs]
            target = known[node.output] = context.temporary(node.output.dtype, node.output.shape)
            stores.append(Store(target, _without_division(node, operands), kept=False))
    return stores


def lower(context: Context, node: Node) -> Expr:
    (queries, keys, values, *others), body = node.inputs, node.attrs["body"]
    batch_rank, shape = keys.rank - 2, (*queries.shape[:-1], keys.shape[-1])
    rows = sizes.product(shape[batch_rank:-1])
    known = {own: context[x] for own, x in zip(body.inputs[3:], others, strict=True)}
    middle = next(place for place, each in enumerate(body.nodes) if each.op == "composite")
    before, (softmax, *after) = body.nodes[:middle], body.nodes[middle:]
    left, right = in_rows(context, queries), in_panels(context, context[keys], keys.shape, rows)
    stores = _epilogue(context, before, known)
    # A guard against NaN comes first, and does nothing in a row whose softmax is defined.
    guard = 2 if after[0].op == "ne" else 0
    result = context.room_for(node.output, "float32")
    step = Attention(
        node.output.shape,
        [Store(result, ex.Result("float32"))],
        Product(shape, stores, batch_rank, queries.shape[-1:], left, right),
        in_panels(context, context[values], values.shape, rows),
        masking=_epilogue(context, after[guard:], known),
        repairing=_epilogue(context, after, known),
        is_safe=dict(softmax.attrs["settings"])["safe"],
    )
    context.block.append(step)
    return result
