"""Top-k, sorted search, and the selections whose size depends on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....graph import sizes
from ....graph.builder import Builder, axis_of
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.sizes import Dim, Size
from ..items import Complex
from ..op import Op
from ..registry import OneOf, Result, register_op
from .formulas import Types, both, either, flatten, move_axis, ranked, scalar, take_along_last

# Up to this many boundaries, comparing with all of them beats a binary search.
_MAX_LINEAR_SEARCH = 32
# The steps of a binary search over a symbolic length: enough for any axis that fits in memory.
_SEARCH_STEPS = 40


def _top(b: Builder, x: Value, count: Dim, *, largest: bool = True) -> tuple[Value, Value]:
    b.require(x.shape[axis_of(-1, x.rank)], ">=", count, "taking the top k")
    if count == 1 and largest:
        places = b.expand_dims(b.arg("max", x, -1), -1)
    else:
        places = b.slice_axis(b.argsort(x, descending=largest), -1, 0, count)
    return take_along_last(b, x, places), places


# Unsorted results may come in any order, so the sorted one serves.
@register_op("TopK TopKV2", "T Tk k", sorted=True, index_type="int32")
def _top_k(op: Op) -> Result:
    values, places = _top(op.b, op.value(0), op.attrs["k"] if op.type == "TopK" else op.dim(1))
    return {"values": values, "indices": op.b.cast(places, op.attrs["index_type"])}


# The exact result meets any target of recall.
@register_op(
    "ApproxTopK",
    "T k recall_target",
    reduction_dimension=-1,
    is_max_k=True,
    reduction_input_size_override=OneOf(-1),
    aggregate_to_topk=OneOf(True),
)
def _approximate_top_k(op: Op) -> Result:
    b, x = op.b, op.value(0)
    axis = axis_of(op.attrs["reduction_dimension"], x.rank)
    found = _top(b, move_axis(b, x, axis, -1), op.attrs["k"], largest=op.attrs["is_max_k"])
    values, places = (move_axis(b, each, -1, axis) for each in found)
    return {"values": values, "indices": b.cast(places, "int32")}


@register_op("NthElement", "T", reverse=False)
def _nth_element(op: Op) -> Value:
    b, x = op.b, op.value(0)
    place = b.gather(b.argsort(x, descending=op.attrs["reverse"]), scalar(op, 1), -1)
    return b.index(take_along_last(b, x, b.expand_dims(place, -1)), -1, 0)


@register_op("InTopK InTopKV2", "T k")
def _in_top_k(op: Op) -> Value:
    b, scores = op.b, ranked(op, 0, 2)
    targets = b.cast(b.coerce(op.value(1), scores.shape[:1], "the targets"), "int64")
    count = op.attrs["k"] if op.type == "InTopK" else b.cast(scalar(op, 2), "int64")
    chosen = take_along_last(b, scores, b.expand_dims(targets, 1))
    better = b.reduce("add", b.cast(b.lt(chosen, scores), "int64"), [1])
    finite = b.reduce("min", b.lt(b.unary("abs", scores), math.inf), [1])
    return both(b, b.le(0, targets), b.lt(targets, scores.shape[1]), finite, b.lt(better, count))


def _insertion_places(b: Builder, ordered: Value, x: Value, *, upper: bool) -> Value:
    """Where each of x[rows, m] belongs in ordered[rows, n]. NaN goes as in C++'s searches."""
    length = ordered.shape[1]

    def passes(boundary: Value, values: Value) -> Value:
        return b.unary("not", b.lt(values, boundary)) if upper else b.lt(boundary, values)

    if not isinstance(length, Size) and length <= _MAX_LINEAR_SEARCH:
        passed = passes(b.expand_dims(ordered, 1), b.expand_dims(x, 2))
        return b.reduce("add", b.cast(passed, "int64"), [2])

    def step(
        bit: Value, places: Sequence[Value], _: Sequence[Value]
    ) -> tuple[list[Value], list[Value]]:
        further = b.add(places[0], b.binary("shl", 1, bit))
        boundary = take_along_last(b, ordered, b.sub(b.minimum(further, length), 1))
        advance = both(b, b.le(further, length), passes(boundary, x))
        return [b.select(advance, further, places[0])], []

    steps = _SEARCH_STEPS if isinstance(length, Size) else length.bit_length()
    return b.scan(steps, [b.full(x.shape, 0, "int64")], [], step, reverse=True)[0][0]


@register_op("LowerBound UpperBound", "T", out_type="int32")
def _bound(op: Op) -> Value:
    ordered, x = ranked(op, 0, 2), ranked(op, 1, 2)
    x = op.b.coerce(x, (ordered.shape[0], x.shape[1]), "a sorted search")
    places = _insertion_places(op.b, ordered, x, upper=op.type == "UpperBound")
    return op.b.cast(places, op.attrs["out_type"])


@register_op("Bucketize", "T boundaries")
def _bucketize(op: Op) -> Value:
    b, x, boundaries = op.b, op.value(0), op.attrs["boundaries"]
    if list(boundaries) != sorted(boundaries):
        op.refuse("the boundaries must be sorted")
    # The boundaries are float32, and C++ compares an integer with one as a float32.
    dtype = "float64" if x.dtype == "float64" else "float32"
    row = b.expand_dims(flatten(b, b.cast(x, dtype)), 0)
    places = _insertion_places(b, b.constant([boundaries], dtype), row, upper=True)
    return b.cast(b.reshape(places, x.shape), "int32")


@register_op("Where", "T")
def _where(op: Op) -> Value:
    b, x = op.b, op.inputs[0]
    mask = either(b, b.ne(x.real, 0), b.ne(x.imag, 0)) if isinstance(x, Complex) else op.value(0)
    return b.host("sets.where", [b.cast(mask, "bool")], [("int64", [None, mask.rank])])[0]


@register_op("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", "T Taxis", out_idx="int32")
def _unique(op: Op) -> Result:
    b, dtype = op.b, op.attrs["out_idx"]
    axes = op.integers(1) if op.type.endswith("V2") else []
    if len(axes) > 1:
        op.refuse("at most one axis may be given")
    x = op.value(0) if axes else ranked(op, 0, 1)
    axis = axis_of(axes[0], x.rank) if axes else 0
    x = move_axis(b, x, axis, 0)
    types: Types = [(x.dtype, [None, *x.shape[1:]]), ("int64", [x.shape[0]])]
    rows, places = b.host("sets.unique", [x], types)
    result = {"y": move_axis(b, rows, 0, axis), "idx": b.cast(places, dtype)}
    if "Counts" in op.type:
        ones = b.full(places.shape, 1, dtype)
        result["count"] = b.scatter(b.full(rows.shape[:1], 0, dtype), places, ones, "add")
    return result


@register_op("ListDiff", "T", out_idx="int32")
def _difference(op: Op) -> Result:
    x, y, count = ranked(op, 0, 1), ranked(op, 1, 1), op.b.new_symbol()
    types: Types = [(x.dtype, [count]), (op.attrs["out_idx"], [count])]
    kept, places = op.b.host("sets.difference", [x, y], types, binds=[count])
    return {"out": kept, "idx": places}


def rows_by_id(b: Builder, x: Value, ids: Value) -> tuple[Value, Value]:
    """Ids that label the leading axes of `x`, as a vector, and the row of `x` for each."""
    x = b.coerce(x, (*ids.shape, *x.shape[ids.rank :]), "labelling rows with ids")
    return flatten(b, x, ids.rank), flatten(b, ids)


def count_of_ids(b: Builder, ids: Value) -> Dim:
    """One more than the largest of a vector of ids, or 0 if there are none."""
    return b.bind_size(b.add(b.maximum(b.reduce("max", b.cast(ids, "int64"), [0]), -1), 1))


@register_op("DynamicPartition", "T num_partitions")
def _partition(op: Op) -> Result:
    (x, parts), count = rows_by_id(op.b, *op.values), op.attrs["num_partitions"]
    op.b.check_range(parts, count, "a partition")
    types: Types = [(x.dtype, [None, *x.shape[1:]])] * count
    return list(op.b.host("sets.partition", [x, parts], types, {"count": count}))


@register_op("DynamicStitch ParallelDynamicStitch", "N T")
def _stitch(op: Op) -> Value:
    b, values, count = op.b, op.values, op.attrs["N"]
    pairs = [rows_by_id(b, x, ids) for ids, x in zip(values[:count], values[count:], strict=True)]
    rows, ids = (b.concat(parts, 0) for parts in zip(*pairs, strict=True))
    length = count_of_ids(b, ids)
    b.check_range(ids, length, "an index")
    known = b.constant_value(ids)
    if known is not None and len(set(known.tolist())) == length:
        # As a gather, so that sizes among the rows stay known.
        sources = {target: source for source, target in enumerate(known.tolist())}
        return b.gather(rows, b.constant([sources[i] for i in sorted(sources)], "int64"))
    empty = b.full((length, *rows.shape[1:]), zero(rows.dtype), rows.dtype)
    return b.scatter(empty, ids, rows, "set")


@register_op("UnravelIndex", "Tidx")
def _unravel_index(op: Op) -> Value:
    b, rest, dims = op.b, ranked(op, 0, 0, 1), op.dims(1)
    b.check_range(rest, sizes.product(dims), "an index")
    coordinates = []
    for dim in reversed(dims):
        coordinates.append(b.binary("rem", rest, dim))
        rest = b.div(rest, dim)
    return b.stack(coordinates[::-1])
