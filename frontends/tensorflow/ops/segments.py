"""Reductions by segment id, and counts by bin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....graph import dtypes, kernels, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import reductions, strings
from ....graph.nn.arithmetic import wide
from ....graph.nn.shapes import along, flatten
from ....graph.sizes import Dim
from ...op_table import componentwise
from ..op import Op
from ..registry import register_op
from .searching import count_of_ids, rows_by_id

_MODES = {"Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_TYPES = "T Tidx Tindices Tsegmentids Tnumsegments"


def _combined(b: Builder, mode: str, rows: Value, ids: Value, count: Dim, start: Any) -> Value:
    terms = wide(b, rows)
    return b.scatter(b.full((count, *rows.shape[1:]), start, terms.dtype), ids, terms, mode)


def _finite_identity(mode: str, dtype: str) -> Any:
    start = kernels.identity(mode, dtype)
    if not math.isinf(start):
        return start
    element = dtypes.to_numpy(dtype).type
    return float(np.nextafter(element(start), element(0)))


def _unsorted(op: Op) -> Value:
    b, count, mode = op.b, op.dim(2), _MODES[op.type.removeprefix("UnsortedSegment")]
    rows, ids = rows_by_id(b, op.value(0), op.value(1))
    # A negative id drops its row. Under XLA, so does one that is too large.
    if not op.tracer.is_under_xla:
        is_below = b.lt(b.cast(ids, "int64"), count)
        b.check(is_below, "a segment id is not below the number of segments")
    return b.cast(
        _combined(b, mode, rows, ids, count, _finite_identity(mode, rows.dtype)), rows.dtype
    )


register_op("UnsortedSegmentSum", _TYPES)(componentwise(_unsorted))
register_op("UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", _TYPES)(_unsorted)


def _sorted(b: Builder, kind: str, rows: Value, ids: Value, count: Dim | None) -> Value:
    rows, ids = rows_by_id(b, rows, ids)
    count = count_of_ids(b, ids) if count is None else count
    b.check_range(ids, count, "a segment id")
    b.check(b.eq(b.cumulate("max", ids, 0), ids), "segment ids must be sorted")
    mode = _MODES[kind]
    result = _combined(b, mode, rows, ids, count, kernels.identity(mode, rows.dtype))
    if kind not in ("Sum", "Prod"):
        members = along(b, reductions.tally(b, ids, count), 0, result.rank)
        divisor = b.cast(b.maximum(members, 1), result.dtype)
        if mode == "add":
            result = b.div(result, b.unary("sqrt", divisor) if kind == "SqrtN" else divisor)
        else:
            result = b.select(b.eq(members, 0), 0, result)
    return b.cast(result, rows.dtype)


@register_op("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", _TYPES)
def _segment(op: Op) -> Value:
    return _sorted(op.b, op.type.removeprefix("Segment"), op.value(0), op.ranked(1, 1), None)


@register_op(
    "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments "
    "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
    f"{_TYPES} sparse_gradient",
)
def _sparse_segment(op: Op) -> Value:
    kind, counted, _ = op.type.removeprefix("SparseSegment").partition("With")
    rows = op.b.gather(op.value(0), op.ranked(1, 1))
    return _sorted(op.b, kind, rows, op.ranked(2, 1), op.dim(3) if counted else None)


def _counts(op: Op, bins: Value, rows: Value | None = None, row_count: Dim = 1) -> Value:
    """Counts for each row, if any, and bin. The op's last inputs are the size and the weights."""
    b, size, weights = op.b, op.dim(len(op.inputs) - 2), op.values[-1]
    binary = op.attrs.get("binary_output", False)
    if binary or 0 in weights.shape:
        weights = b.constant(1, weights.dtype)
    elif not b.same(given := sizes.product(weights.shape), count := sizes.product(bins.shape)):
        # Weights that turn out to be empty count as ones. Clamped indices then all read that one.
        b.require(given * (given - count), "==", 0, "counting with weights")
        padded = b.pad(flatten(b, weights), [0], [1], 1)
        weights = b.gather(padded, b.iota(count), checked=False)
    by_row = None if rows is None else (rows, row_count)
    return reductions.bincount(b, bins, size, weights, by_row, binary=binary)


@register_op("Bincount", "T")
def _bincount(op: Op) -> Value:
    return _counts(op, op.value(0))


@register_op("DenseBincount", "T Tidx", binary_output=False)
def _dense_bincount(op: Op) -> Value:
    bins = op.ranked(0, 0, 1, 2)
    if bins.rank < 2:
        return _counts(op, bins)
    return _counts(op, bins, op.b.expand_dims(op.b.iota(bins.shape[0]), 1), bins.shape[0])


@register_op("SparseBincount", "T Tidx", binary_output=False)
def _sparse_bincount(op: Op) -> Value:
    indices, bins = op.ranked(0, 2), op.ranked(1, 1)
    if indices.shape[1] == 1:
        return _counts(op, bins)
    rows, row_count = op.b.index(indices, 1, 0), op.dims(2)[0]
    op.b.check_range(rows, row_count, "a sparse index")
    return _counts(op, bins, rows, row_count)


@register_op("RaggedBincount", "T Tidx", binary_output=False)
def _ragged_bincount(op: Op) -> Value:
    splits, bins = op.ranked(0, 1), op.ranked(1, 1)
    return _counts(op, bins, strings.row_of_each(op.b, bins, splits), splits.shape[0] - 1)


@register_op("HistogramFixedWidth", "T", dtype="int32")
def _histogram(op: Op) -> Value:
    b, count, dtype = op.b, op.dim(2), op.attrs["dtype"]
    x, limits = flatten(b, op.value(0)), b.coerce(op.value(1), [2], "a histogram's range")
    low, high = b.index(limits, 0, 0), b.index(limits, 0, 1)
    b.require(count, ">=", 1, "a histogram")
    b.check(b.lt(low, high), "a histogram's range must not be empty")
    b.check(b.eq(x, x), "a histogram's values must not be NaN")
    # These widths and this order of rounding decide the bin of a value on an edge.
    step = b.sub(b.div(b.cast(high, "float64"), count), b.div(b.cast(low, "float64"), count))
    offsets = b.sub(b.cast(b.maximum(x, low), "float64"), b.cast(low, "float64"))
    bins = b.cast(b.minimum(b.div(offsets, step), count - 1), "int64")
    return reductions.tally(b, bins, count, dtype)
