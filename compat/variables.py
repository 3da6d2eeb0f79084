"""The variables that Google's runtime reads, derived from those of a checkpoint.

Google's exporter adds them to the graph as nodes, so they are in no checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..formats.variables.store import Format
from ..graph.dtypes import Array, to_numpy

# Computes a value, given a function that reads a tensor of the checkpoint by its key.
Derive = Callable[[Callable[[str], Array]], Array]

# The order in which the runtime's vector code takes each run of 16 bfloat16 values.
_BFLOAT16_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]


@dataclass(frozen=True)
class StoreEntry:
    """An entry of the variable store, and how to compute it."""

    name: str
    derive: Derive
    format: Format = Format.FLAT
    block: int = 0  # the columns in each block of a blocked matrix
    dtype: str = "float32"

    def layout(self, read: Callable[[str], Array]) -> tuple[tuple[int, ...], Iterator[Array]]:
        """Its shape in the store, and its values in consecutive chunks."""
        value = self.derive(read)
        if not self.block:
            return value.shape, iter([value])
        starts = range(0, value.shape[1], self.block)
        blocks = (self._block(value[:, start : start + self.block]) for start in starts)
        return (len(starts), len(value), self.block), blocks

    def _block(self, columns: Array) -> Array:
        block = np.pad(columns, [(0, 0), (0, self.block - columns.shape[1])])
        if self.dtype == "float32":
            return block
        # The runtime's type keeps the upper half of a float32, without rounding.
        upper = block.reshape(-1, 16)[:, _BFLOAT16_ORDER].view(np.uint32) >> 16
        return upper.astype(np.uint16).view(to_numpy(self.dtype))


def flexible_block(width: int) -> int:
    """The block width that pads this many columns least, or 0 to transpose instead."""
    if width <= 3:
        return 0
    return 48 if -width % 48 <= -width % 32 else 32


def flexible(name: str, derive: Derive, width: int) -> StoreEntry:
    """A matrix in the layout that Google's converter rates fastest for its width."""
    name = f"{name}/FlexibleMatrixKernel"
    if block := flexible_block(width):
        return StoreEntry(name, derive, Format.COLUMN_BLOCKED_ROW_MAJOR_MATRIX, block)
    return StoreEntry(name, lambda read: derive(read).T, Format.ROW_MAJOR_MATRIX)


def lstm_matrix(name: str, derive: Derive, in_bfloat16: bool) -> StoreEntry:
    suffix, dtype = ("/bfloat16", "bfloat16") if in_bfloat16 else ("", "float32")
    layout = Format.COLUMN_BLOCKED_ROW_MAJOR_MATRIX
    return StoreEntry(f"{name}/matrix/blocked48{suffix}", derive, layout, 48, dtype)


def rows(derive: Derive, part: slice) -> Derive:
    return lambda read: derive(read)[part]


def side_by_side(*parts: Derive) -> Derive:
    return lambda read: np.concatenate([part(read) for part in parts], axis=-1)


def product(left: Derive, right: Derive) -> Derive:
    return lambda read: np.atleast_2d(left(read)) @ right(read)
