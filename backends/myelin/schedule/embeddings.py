"""Reads the embedding tables of a slim bundle, which holds no raw copy of them.

A table that is also the matrix of a product, as a language model's often is, is read from that
product's panels. Another is stored in the narrow type, in int8 with a scale for each row.
"""

from __future__ import annotations

from ....graph import sizes
from ....graph.ir import Value
from ..abi import PANEL
from . import expressions as ex
from .context import Context
from .expressions import Expr, Load, Lookup

# A smaller or thinner table is not worth the loss of digits.
_FEWEST_ELEMENTS, _FEWEST_COLUMNS = 4096, 8


def _from_panels(context: Context, matrix: Value, row: Expr, step: sizes.Shape, layer: str) -> Load:
    depth, rows = matrix.fixed_shape
    last = ex.constant(rows - 1, "int64")
    row = ex.apply("min", ex.apply("max", row, ex.constant(0, "int64")), last)
    panel = ex.apply("shr", row, ex.constant(PANEL.bit_length() - 1, "int64"))
    column = ex.apply("and", row, ex.constant(PANEL - 1, "int64"))
    lookups = (
        Lookup(panel, sizes.ceildiv(rows, PANEL), depth * PANEL, layer),
        Lookup(column, PANEL, 1),
    )
    return Load(context.packed(matrix, "panels"), 0, tuple(PANEL * x for x in step), lookups)


def rows_of(context: Context, table: Value, indices: Value, layer: str) -> Expr | None:
    """The rows at `indices`, or None if the table is to be read as it is."""
    weights = context.weights
    if not (context.slim and table.rank == 2 and weights.reads_variables(table)):
        return None
    rows, width = table.fixed_shape
    if table.dtype != "float32" or width < _FEWEST_COLUMNS or rows * width < _FEWEST_ELEMENTS:
        return None
    matrix = weights.multiplied_transpose(table)
    if matrix is None and context.narrow == "float32":
        return None
    row = context.cheap(ex.cast(context[indices], "int64"), indices.shape)
    row = ex.remap(row, ex.permuting([*range(indices.rank), None]))
    step = (*[0] * indices.rank, 1)
    if matrix is not None:
        stored = _from_panels(context, matrix, row, step, layer)
    else:
        matrix = weights.transposed(table)
        stored = Load(context.packed(matrix, "rows"), 0, step, (Lookup(row, rows, width, layer),))
    if context.narrow != "int8":
        return ex.cast(stored, "float32")
    scales = Load(context.packed(matrix, "scales"), 0, (0,) * len(step), (Lookup(row, rows, 1),))
    return ex.apply("mul", ex.cast(stored, "float32"), scales)
