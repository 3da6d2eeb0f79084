"""Lowers a 3 by 3 convolution by Winograd's method, which needs 16 multiplications in place of 36.

This is F(2x2, 3x3). The input transform turns each patch of 4 by 4 positions into 16 "terms". Each
term is multiplied by a matrix of its own, and the output transform gives 2 by 2 results. With
larger patches, a result would depend on inputs outside its own window.

The transforms can overflow where the plain sum does not, they turn an infinity into NaN, and a huge
input leaves its rounding error in a result even under a weight of zero. So a band of the image that
holds such an input is done by the plain sum.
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
from .expressions import Buffer, Expr, Load
from .steps import Block, Branch, Map, Reduce, Step, Store, WinogradProduct

PATCH, STEP = 4, 2
_TERMS = PATCH * PATCH
# With fewer channels the sums cost what the products save. With fewer positions, reading the
# larger weights does.
_FEWEST_CHANNELS = 32
_FEWEST_POSITIONS = 100
# Unused elements after each term, so that the terms do not compete for one set of the cache.
_GAP = 5 * PANEL
# From this magnitude on, an input is huge. Rasters mark "no data" with -2^31 or -3.4e38.
_HUGE = np.float32(2**30)
# Added to the bits of a magnitude, this makes those of a NaN negative, and keeps the others' order.
_NAN_WRAPS = (1 << 23) - 1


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
        and context.may_grow(_TERMS * depth * columns)
    )


def _terms_buffer(context: Context, shape: Shape) -> Load:
    """A temporary of the shape [16, *shape]. Each row of patches has its terms together."""
    batch, down, right, channels = shape
    each = right * channels + _GAP
    rows = context.temporary("float32", (batch, down, _TERMS * each))
    return Load(rows.buffer, 0, (each, *rows.strides[:2], *ex.contiguous((right, channels))))


def _transformed(line: Sequence[Expr]) -> list[Expr]:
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

    rows = [_transformed([at(row, column) for column in range(PATCH)]) for row in range(PATCH)]
    columns = [_transformed(column) for column in zip(*rows, strict=True)]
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
    weights = Load(context.packed(filters, "winograd"), 0, (matrix, PANEL, depth * PANEL))
    stores = [Store(terms, ex.Result("float32"))]
    space = _TERMS, batch, down, right, columns
    plain = context.stored(context[filters], filters.shape)
    whole_patches = ex.moved(patches, ex.permuting([None, *range(len(patches.strides))]))
    context.block.append(
        WinogradProduct(space, stores, 1, (depth,), left, weights, whole_patches, plain)
    )
    split = batch, down, STEP, right, STEP, columns
    result = context.copy(_from_terms(context, terms, split), split)
    whole = ex.whole(result.buffer, (batch, down * STEP, right * STEP, columns))
    return ex.moved(whole, ex.slicing([0] * len(shape), shape))


def _find_huge(step: WinogradProduct, flag: Load) -> Step:
    """The step that sets `flag` if the patches hold a huge number. NaN needs no fallback."""
    (_, batch, down, right, _), patches = step.shape, step.patches
    extent = batch, down * STEP + 2, right * STEP + 2, step.depth[0]
    image = Load(patches.buffer, patches.offset, (patches.strides[1], *patches.strides[-3:]))
    magnitude = ex.bitcast(ex.apply("abs", image), "int32")
    key = ex.apply("add", magnitude, ex.constant(_NAN_WRAPS, "int32"))
    limit = ex.constant(int(_HUGE.view(np.int32)) + _NAN_WRAPS, "int32")
    return Reduce((), [Store(flag, ex.apply("le", limit, ex.Result("int32")))], extent, "max", key)


def _plain_sums(step: WinogradProduct, block: Block) -> None:
    """Appends steps that write the terms from which `_from_terms` gets the plain sums, exactly.

    Along each side those are `first, 0, 0, -second`.
    """
    (_, batch, down, right, columns), (depth,), filters = step.shape, step.depth, step.filters
    if filters.strides[-1] != 1:
        whole = 3, 3, depth, columns
        filters = ex.whole(Buffer("temporary", "float32", sizes.product(whole), block), whole)
        block.append(Map(whole, [Store(filters, step.filters)]))
    terms, (_, *image, row, column, channel) = step.stores[0].target, step.patches.strides
    each, *outer, last = terms.strides
    shape, extent = (batch, down, right, STEP, STEP, columns), (3, 3, depth)
    strides = (*image, row, column, 0, row, column, channel)
    left = Load(step.patches.buffer, step.patches.offset, strides)
    weights = ex.moved(filters, ex.permuting([*[None] * 5, 3, 0, 1, 2]))
    signs = Buffer("constant", "float32", 4, np.array([1, -1, -1, 1], np.float32).tobytes())
    signed = ex.apply("mul", ex.Result("float32"), Load(signs, 0, (0, 0, 0, 2, 1, 0)))
    stores = []
    for middle_row, middle_column in np.ndindex(2, 2):
        offset = terms.offset + (middle_row * PATCH + middle_column) * each
        steps = (3 - 2 * middle_row) * PATCH * each, (3 - 2 * middle_column) * each
        value = ex.constant(0, "float32") if middle_row or middle_column else signed
        stores.append(Store(Load(terms.buffer, offset, (*outer, *steps, last)), value))
    block.append(Reduce(shape, stores, extent, "dot", ex.apply("mul", left, weights)))


def add_fallbacks(block: Block) -> None:
    """Puts a branch around each step of products. This comes last, as nothing fuses across one."""
    steps: Block = []
    for step in block:
        for inner in step.blocks():
            add_fallbacks(inner)
        if not isinstance(step, WinogradProduct):
            steps.append(step)
            continue
        branch = Branch(Load(Buffer("temporary", "bool", 1, block), 0, ()), otherwise=[step])
        _plain_sums(step, branch.then)
        steps += [_find_huge(step, branch.flag), branch]
        for new in (steps[-2], *branch.then):
            new.layer = step.layer
    block[:] = steps
