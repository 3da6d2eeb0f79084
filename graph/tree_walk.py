"""The primitive `tree_leaves`, which finds the leaf that each row reaches in each tree.

`tree_leaves(x[rows, features], nodes[count, 3])` gives int32 `[rows, trees]`. `nodes` has integers
as wide as the floats of `x`, its count is a power of two, and tree t begins at node t. A node is a
threshold, a column of `keys(x)`, and a later node: the walk goes on there, or at the node after it
if the column's key is above the threshold. A leaf has the highest integer as its threshold, its
number in place of the column, and itself as the next node. Other tables give unspecified leaves.

Comparing integer keys leaves one kind of node for every test and either rule for missing values,
and is exact for infinities and denormals.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dtypes import Array


def keys(x: Any, xp: Any = np) -> Any:
    """Integers in the order of the floats, twice: with NaN as the lowest, and as the highest.

    `xp` is NumPy, or a module like it.
    """
    bits = x.view(f"i{x.dtype.itemsize}")
    limits, infinity = np.iinfo(bits.dtype), np.array(np.inf, x.dtype).view(bits.dtype)
    size = bits & limits.max
    ordered = xp.where(bits < 0, -size, size)
    sides = [xp.where(size > infinity, end, ordered) for end in (limits.min, limits.max)]
    return xp.concatenate(sides, axis=-1)


def step(columns: Any, nodes: Any, places: Any, xp: Any = np) -> Any:
    """The next node of each walk."""
    threshold, column, following = (nodes[:, field][places] for field in range(3))
    key = xp.take_along_axis(columns, xp.clip(column, 0, columns.shape[1] - 1), axis=1)
    return xp.maximum(places, (following + (key > threshold)) & (len(nodes) - 1))


def tree_leaves(x: Array, nodes: Array, trees: int) -> Any:
    columns = keys(x.astype(f"f{nodes.itemsize}"))  # verification also runs a cell in float64
    places = np.broadcast_to(np.arange(trees, dtype=nodes.dtype), (len(x), trees))
    while ((following := step(columns, nodes, places)) != places).any():
        places = following
    return nodes[places, 1]
