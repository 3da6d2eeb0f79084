"""Runs the three steps of a Winograd convolution on a band of one image at a time.

The transformed input and output (the "terms") are four times as large as the image. Those of a
band of rows stay in the cache, and their memory does not grow with the height or the batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from ....graph import sizes
from ....graph.sizes import Dim, Shape
from . import expressions as ex
from .expressions import Apply, Buffer, Expr, Load
from .steps import Block, Loop, Map, Step, WinogradProduct, buffers_read, buffers_written

# Each band reads all the weights. If they fit the second-level cache beside its terms, it has few
# patches, so that those fit too. If not, it has enough to make up for fetching them.
_CACHED_WEIGHTS = 1 << 17
_FEW_PATCHES, _MANY_PATCHES = 48, 192


def _height(products: WinogradProduct) -> Dim | None:
    """The rows of patches in a band, or None if the image is too small for two."""
    terms, _, down, right, columns = products.shape
    cached = sizes.at_most(terms * products.depth[0] * columns, _CACHED_WEIGHTS)
    least = sizes.ceildiv(_FEW_PATCHES if cached else _MANY_PATCHES, sizes.maximum(right, 1))
    if not isinstance(down, int) or not isinstance(least, int):
        return least
    even = (rows for rows in range(least, 2 * least) if down % rows == 0)
    return next(even, least) if down >= 2 * least else None


def _can_band(before: Step, products: WinogradProduct, after: Step) -> bool:
    """Whether the steps are still as they were lowered, and share nothing but their terms."""
    if type(before) is not Map or type(after) is not Map:
        return False
    left, result = products.left.buffer, products.stores[0].target.buffer
    early = {*buffers_read(before), *buffers_written(before)}
    return (
        before.shape[:2] == after.shape[:2] == products.shape[1:3]
        and set(buffers_written(before)) == {left}
        and buffers_written(products) == [result]
        and result in buffers_read(after)
        and early.isdisjoint(buffers_written(after))
    )


class _Band:
    def __init__(self, index: str, products: WinogradProduct, height: Dim) -> None:
        _, batch, down, *_ = products.shape
        bands = sizes.ceildiv(down, height)
        self.loop = Loop(index, batch * bands, False, None, 0)
        sample = sizes.floordiv(sizes.symbol(index), bands)
        top = (sizes.symbol(index) - sample * bands) * height
        self._starts = sample, top
        self._rows = height if bands * height == down else sizes.minimum(height, down - top)
        self._terms: set[Buffer] = set()
        for terms in (products.left, products.stores[0].target):
            terms.buffer.size = terms.strides[0] * products.shape[0] * sizes.minimum(height, down)
            self._terms.add(terms.buffer)

    def restricted(self, step: Map, axis: int) -> Map:
        """The step on this band. Its axes of samples and of rows are `axis` and the next."""
        shape: Shape = (*step.shape[:axis], 1, self._rows, *step.shape[axis + 2 :])

        def change(moves: bool) -> ex.Change:
            starts = [*[0] * axis, *(self._starts if moves else (0, 0))]

            def sliced(offset: Dim, strides: Shape) -> tuple[Dim, Shape]:
                moved, kept = ex.slicing(starts, shape[: axis + 2])(offset, strides[: axis + 2])
                return moved, (*kept, *strides[axis + 2 :])

            return sliced

        def moved(load: Load) -> Load:
            return ex.moved(load, change(load.buffer not in self._terms))

        def remapped(expr: Expr) -> Expr:
            if isinstance(expr, Apply):
                return replace(expr, operands=tuple(map(remapped, expr.operands)))
            return moved(expr) if isinstance(expr, Load) else ex.remap(expr, change(True))

        step.stores = [
            replace(store, target=moved(store.target), value=remapped(store.value))
            for store in step.stores
        ]
        if isinstance(step, WinogradProduct):
            step.left, step.patches = moved(step.left), moved(step.patches)
        step.shape = shape
        return step


def _band(block: Block, names: Iterator[str]) -> None:
    for step in block:
        for inner in step.blocks():
            _band(inner, names)
    for place in reversed(range(1, len(block) - 1)):
        if not isinstance(products := block[place], WinogradProduct):
            continue
        before, after, height = block[place - 1], block[place + 1], _height(products)
        if height is not None and _can_band(before, products, after):
            band = _Band(next(names), products, height)
            steps = zip(block[place - 1 : place + 2], (0, 1, 0), strict=True)
            band.loop.body = [band.restricted(s, axis) for s, axis in steps if isinstance(s, Map)]
            block[place - 1 : place + 2] = [band.loop]


def split_into_bands(block: Block) -> None:
    _band(block, (f"band {number}" for number in count()))
