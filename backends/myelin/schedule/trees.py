"""Lowers `tree_leaves` (see `graph.tree_walk`): a step for the keys, and one that walks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....graph.ir import Node
from ....graph.sizes import Dim
from . import expressions as ex
from .context import Context
from .expressions import Expr, Load
from .steps import Step


@dataclass(eq=False)
class Trees(Step):
    """Finds the `leaves` of `shape`, rows by trees. All three views are contiguous.

    `columns` and `count` are powers of two, so that a mask keeps any index within bounds.
    """

    shape: tuple[Dim, int]
    keys: Load
    columns: int  # of the keys
    nodes: Load
    count: int  # of the nodes
    leaves: Load

    def reads(self) -> Iterator[Load]:
        yield from (self.keys, self.nodes)

    def writes(self) -> Iterator[Load]:
        yield self.leaves


def lower(context: Context, node: Node) -> Expr:
    x, nodes = node.inputs
    (rows, features), trees, dtype = x.shape, node.output.shape[1], nodes.dtype
    assert isinstance(features, int) and isinstance(trees, int)
    limits, columns = np.iinfo(dtype), 1 << (2 * features - 1).bit_length()
    bits = ex.bitcast(context.cheap(context[x], x.shape), dtype)
    size = ex.apply("and", bits, ex.constant(limits.max, dtype))
    is_negative = ex.apply("lt", bits, ex.constant(0, dtype))
    ordered = ex.apply("select", is_negative, ex.apply("neg", size), size)
    is_nan = ex.apply("lt", ex.constant(np.array(np.inf, x.dtype).view(dtype), dtype), size)
    # Only leaves read the columns that are left unwritten, and no key is above their threshold.
    keys = context.temporary(dtype, (rows, columns))
    for first, end in ((0, limits.min), (features, limits.max)):
        side = ex.apply("select", is_nan, ex.constant(end, dtype), ordered)
        context.store(ex.moved(keys, ex.slicing((0, first), x.shape)), side, x.shape)
    table, count = context.dense(context[nodes], nodes.shape), nodes.fixed_shape[0]
    leaves = context.temporary("int32", node.output.shape)
    context.block.append(Trees((rows, trees), keys, columns, table, count, leaves))
    return leaves
