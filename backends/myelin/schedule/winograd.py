"""Lowers a 3 by 3 convolution by Winograd's method, which needs 16 multiplications in place of 36.

Each patch of 4 by 4 positions gives 2 by 2 results. Sums and differences turn the patch into 16
terms, each term meets a matrix of its own, and more sums give the results. A result still depends
only on its own window, and rounds about as the plain product does. With larger patches it would
do neither.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....graph import sizes
from ....graph.ir import Node
from ....graph.sizes import Dim, Shape
from ..abi import PANEL
from . import expressions as ex
from .context import Context
from .expressions import Expr, Load
from .steps import Map, Patched, Store

PATCH, STEP = 4, 2
_TERMS = PATCH * PATCH
# With fewer channels the sums cost what the products save. With fewer positions, reading the
# larger weights does.
_FEWEST_CHANNELS = 32
_FEWEST_POSITIONS = 100
# Unused elements after each term, so that the terms do not compete for one set of the cache.
_GAP = 5 * PANEL


def patches_of(node: Node) -> Shape:
    """The number of patches along each side of the image."""
    return tuple(sizes.ceildiv(dim, STEP) for dim in node.output.shape[1:-1])


def is_chosen(context: Context, node: Node) -> bool:
    """Whether the method suits this convolution. If so, its larger weights are accounted for."""
    filters, attrs, sides = node.inputs[1], node.attrs, node.output.shape[1:-1]
    *window, depth, columns = filters.fixed_shape
    return (
        window == [3, 3]
        and {attrs["groups"], *attrs["strides"], *attrs["dilations"]} == {1}
        and filters in context.weights
        and filters.dtype == context.narrow == "float32"
        and min(depth, columns) >= _FEWEST_CHANNELS
        and min(sizes.bounds(side)[1] for side in sides) >= PATCH
        and sizes.bounds(sizes.product(sides))[1] >= _FEWEST_POSITIONS
        and context.may_grow((_TERMS - 9) * depth * columns)
    )


def _terms_buffer(context: Context, shape: Shape) -> Load:
    """A temporary of the shape [16, *shape]. Each row of patches has its terms together."""
    batch, down, right, channels = shape
    each = right * channels + _GAP
    rows = context.temporary("float32", (batch, down, _TERMS * each))
    return Load(rows.buffer, 0, (each, *rows.strides[:2], *ex.contiguous((right, channels))))


def _spread(line: Sequence[Expr]) -> list[Expr]:
    a, b, c, d = line
    return [
        ex.apply("sub", a, c),
        ex.apply("add", b, c),
        ex.apply("sub", c, b),
        ex.apply("sub", b, d),
    ]


def _to_terms(context: Context, patches: Load, shape: Shape) -> Load:
    *outer, down, right, channel = patches.strides

    def at(row: int, column: int) -> Load:
        return Load(patches.buffer, patches.offset + row * down + column * right, (*outer, channel))

    rows = [_spread([at(row, column) for column in range(PATCH)]) for row in range(PATCH)]
    columns = [_spread(column) for column in zip(*rows, strict=True)]
    values = (value for row in zip(*columns, strict=True) for value in row)
    terms = _terms_buffer(context, shape)
    stores = [Store(ex.moved(terms, ex.selecting(i)), value) for i, value in enumerate(values)]
    context.block.append(Map(shape, stores))
    return terms


def _from_terms(context: Context, terms: Load, shape: Shape) -> Expr:
    """The results as [batch, patch, 2, patch, 2, channel].

    Along each side, the first is `m0 + (m1 + m2)` and the second `m1 - (m2 + m3)`.
    """
    each, batch, down, right, channel = terms.strides
    strides = (batch, down, PATCH * each, right, each, channel)
    signs = context.table(np.array([1, -1], np.float32))

    def joined(parts: Sequence[Expr], axis: int) -> Expr:
        sign = ex.remap(signs, ex.permuting([0 if a == axis else None for a in range(len(shape))]))
        return ex.apply("add", parts[0], ex.apply("mul", ex.apply("add", *parts[1:]), sign))

    def at(row: int, column: int) -> Load:
        return Load(terms.buffer, (row * PATCH + column) * each, strides)

    return joined([joined([at(row, column) for column in range(3)], 4) for row in range(3)], 2)


def convolve(context: Context, node: Node, patches: Load) -> Expr:
    """`patches` is the padded input as [batch, patch, patch, 4, 4, channel]."""
    filters, shape = node.inputs[1], node.output.shape
    (batch, *_), (down, right), (*_, depth, columns) = shape, patches_of(node), filters.fixed_shape
    left = _to_terms(context, patches, (batch, down, right, depth))
    terms = _terms_buffer(context, (batch, down, right, columns))
    matrix: Dim = sizes.ceildiv(columns, PANEL) * depth * PANEL
    weights = Load(context.requested(filters, "winograd"), 0, (matrix, PANEL, depth * PANEL))
    stores = [Store(terms, ex.Result("float32"))]
    space = _TERMS, batch, down, right, columns
    context.block.append(Patched(space, stores, 1, (depth,), left, weights))
    split = batch, down, STEP, right, STEP, columns
    result = context.copy(_from_terms(context, terms, split), split)
    whole = ex.whole(result.buffer, (batch, down * STEP, right * STEP, columns))
    return ex.moved(whole, ex.slicing([0] * len(shape), shape))
