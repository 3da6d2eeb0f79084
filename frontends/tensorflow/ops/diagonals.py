"""Bands and diagonals of matrices."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.nn import shapes
from ....graph.sizes import Dim
from ...op_table import OneOf, componentwise
from ..op import Op
from ..registry import Result, register_op

# How diagonals above the main one, and those below it, are aligned when they are stored as rows.
_ALIGN = OneOf("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def _zero(b: Builder, x: Value) -> Value:
    return b.constant(zero(x.dtype), x.dtype)


def _grid(b: Builder, rows: Dim, columns: Dim) -> tuple[Value, Value]:
    return b.expand_dims(b.iota(rows), 1), b.iota(columns)


@register_op("MatrixBandPart", "T", Tindex="int64")
@componentwise
def _band_part(op: Op) -> Result:
    b, x = op.b, op.value(0)

    def width(index: int) -> Value | None:
        """A negative one keeps the whole triangle."""
        given = b.cast(op.value(index), "int64")
        known = b.known_size(given)
        if known is not None and sizes.at_most(known, -1):
            return None
        return b.select(b.lt(given, 0), 2**62, given)

    return shapes.band(b, x, width(1), width(2))


def _band(op: Op, index: int) -> tuple[int, int]:
    """The lowest and highest diagonal. The first version of each op has only the main one."""
    offsets = op.integers(index) if len(op.inputs) > index else [0]
    if offsets[0] > offsets[-1]:
        op.refuse("its lowest diagonal lies above its highest")
    return offsets[0], offsets[-1]


def _longest(rows: Dim, columns: Dim, low: int, high: int) -> Dim:
    return sizes.minimum(rows + min(high, 0), columns - max(low, 0))


def _indent(op: Op, diagonal: Value, rows: Dim, columns: Dim, longest: Dim) -> Value:
    """Where each diagonal begins in the row that stores it."""
    b = op.b
    above, below = (side == "RIGHT" for side in op.attrs.get("align", "LEFT_LEFT").split("_"))
    length = b.minimum(
        b.add(b.minimum(diagonal, 0), rows), b.sub(b.size(columns), b.maximum(diagonal, 0))
    )
    is_right = b.binary(
        "or", b.binary("and", b.le(0, diagonal), above), b.binary("and", b.le(diagonal, 0), below)
    )
    return b.select(is_right, b.sub(b.size(longest), length), 0)


def _placed(
    op: Op, stored: Value, band: tuple[int, int], rows: Dim, columns: Dim, rest: Value
) -> Value:
    """Matrices with the stored diagonals in the band, and `rest` elsewhere."""
    b, (low, high) = op.b, band
    stored = b.expand_dims(stored, -2) if low == high else stored
    *batch, _, _ = stored.shape
    longest = _longest(rows, columns, low, high)
    stored = b.coerce(stored, (*batch, high - low + 1, longest), "setting diagonals")
    row, column = _grid(b, rows, columns)
    diagonal = b.sub(column, row)
    along = b.add(b.minimum(row, column), _indent(op, diagonal, rows, columns, longest))
    places = b.add(b.mul(b.sub(high, diagonal), longest), along)
    flat = b.reshape(stored, (*batch, (high - low + 1) * longest))
    is_inside = b.binary("and", b.le(low, diagonal), b.le(diagonal, high))
    return b.select(is_inside, b.gather(flat, places, -1, checked=False), rest)


@register_op("MatrixDiag MatrixDiagV2", "T")
@register_op("MatrixDiagV3", "T", align=_ALIGN)
@componentwise
def _matrix_diag(op: Op) -> Result:
    stored, (low, high) = op.value(0), _band(op, 1)
    least = (stored.shape[-1] - min(high, 0), stored.shape[-1] + max(low, 0))
    given = (-1, -1) if op.type == "MatrixDiag" else (op.dim(2), op.dim(3))
    if given == (-1, -1):
        least = (sizes.maximum(*least),) * 2
    rows, columns = (need if dim == -1 else dim for dim, need in zip(given, least, strict=True))
    rest = _zero(op.b, stored) if op.type == "MatrixDiag" else op.value(4)
    return _placed(op, stored, (low, high), rows, columns, rest)


@register_op("MatrixSetDiag MatrixSetDiagV2", "T")
@register_op("MatrixSetDiagV3", "T", align=_ALIGN)
@componentwise
def _set_diag(op: Op) -> Result:
    x = op.value(0)
    return _placed(op, op.value(1), _band(op, 2), x.shape[-2], x.shape[-1], x)


@register_op("MatrixDiagPart MatrixDiagPartV2", "T")
@register_op("MatrixDiagPartV3", "T", align=_ALIGN)
@componentwise
def _matrix_diag_part(op: Op) -> Result:
    b, x, (low, high) = op.b, op.value(0), _band(op, 1)
    *batch, rows, columns = x.shape
    longest = _longest(rows, columns, low, high)
    number, place = _grid(b, high - low + 1, longest)
    diagonal = b.sub(high, number)
    along = b.sub(place, _indent(op, diagonal, rows, columns, longest))
    row, column = b.sub(along, b.minimum(diagonal, 0)), b.add(along, b.maximum(diagonal, 0))
    flat = b.reshape(x, (*batch, rows * columns))
    found = b.gather(flat, b.add(b.mul(row, columns), column), -1, checked=False)
    if low == high:
        return b.index(found, -2, 0)
    is_inside = b.binary("and", b.lt(row, rows), b.lt(column, columns))
    return b.select(b.binary("and", b.le(0, along), is_inside), found, op.value(2))


@register_op("Diag", "T")
@componentwise
def _diag(op: Op) -> Result:
    b, x = op.b, op.value(0)
    count = sizes.product(x.shape)
    matrix = b.select(b.eq(*_grid(b, count, count)), b.reshape(x, [count]), _zero(b, x))
    return b.reshape(matrix, x.shape * 2)


@register_op("DiagPart", "T")
@componentwise
def _diag_part(op: Op) -> Result:
    b, x = op.b, op.value(0)
    half = x.shape[: x.rank // 2]
    count = sizes.product(half)
    flat = b.reshape(b.coerce(x, half * 2, "taking a diagonal"), [count * count])
    return b.reshape(b.gather(flat, b.mul(b.iota(count), count + 1), checked=False), half)
