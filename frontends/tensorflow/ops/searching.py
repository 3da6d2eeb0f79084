"""Top-k, sorted search, and the selections whose size depends on the data."""

from __future__ import annotations

from ....graph import sizes
from ....graph.builder import Builder, HostTypes
from ....graph.dtypes import zero
from ....graph.ir import Value
from ....graph.nn import complex_numbers, indexing, reductions
from ....graph.nn.arithmetic import both, is_finite
from ....graph.nn.indexing import take_along
from ....graph.nn.shapes import flatten
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op


# Unsorted results may come in any order, so the sorted one serves.
@register_op("TopK TopKV2", "T Tk k", sorted=True, index_type="int32")
def _top_k(op: Op) -> Result:
    values, places = reductions.top_k(
        op.b, op.value(0), op.attrs["k"] if op.type == "TopK" else op.dim(1)
    )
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
    count, axis, largest = (op.attrs[name] for name in ("k", "reduction_dimension", "is_max_k"))
    values, places = reductions.top_k(op.b, op.value(0), count, axis, largest=largest)
    return {"values": values, "indices": op.b.cast(places, "int32")}


@register_op("NthElement", "T", reverse=False)
def _nth_element(op: Op) -> Value:
    b, x = op.b, op.value(0)
    place = b.gather(b.argsort(x, descending=op.attrs["reverse"]), op.scalar(1), -1)
    return b.index(take_along(b, x, b.expand_dims(place, -1)), -1, 0)


@register_op("InTopK InTopKV2", "T k")
def _in_top_k(op: Op) -> Value:
    b, scores = op.b, op.ranked(0, 2)
    targets = b.cast(b.coerce(op.value(1), scores.shape[:1], "the targets"), "int64")
    count = op.attrs["k"] if op.type == "InTopK" else b.cast(op.scalar(2), "int64")
    chosen = take_along(b, scores, b.expand_dims(targets, 1))
    better = b.reduce("add", b.cast(b.lt(chosen, scores), "int64"), [1])
    finite = b.reduce("min", is_finite(b, scores), [1])
    return both(b, b.le(0, targets), b.lt(targets, scores.shape[1]), finite, b.lt(better, count))


@register_op("LowerBound UpperBound", "T", out_type="int32")
def _bound(op: Op) -> Value:
    ordered, x = op.ranked(0, 2), op.ranked(1, 2)
    x = op.b.coerce(x, (ordered.shape[0], x.shape[1]), "a sorted search")
    places = reductions.search_sorted(op.b, ordered, x, upper=op.type == "UpperBound")
    return op.b.cast(places, op.attrs["out_type"])


@register_op("Bucketize", "T boundaries")
def _bucketize(op: Op) -> Value:
    return reductions.bucketize(op.b, op.value(0), op.attrs["boundaries"])


@register_op("Where", "T")
def _where(op: Op) -> Value:
    mask = complex_numbers.cast(op.b, op.tensor(0), "bool")
    assert isinstance(mask, Value)
    return indexing.nonzero(op.b, mask)


@register_op("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", "T Taxis", out_idx="int32")
def _unique(op: Op) -> Result:
    b, dtype = op.b, op.attrs["out_idx"]
    axes = op.integers(1) if op.type.endswith("V2") else []
    if len(axes) > 1:
        op.refuse("at most one axis may be given")
    x = op.value(0) if axes else op.ranked(0, 1)
    axis = axes[0] if axes else 0
    rows, places = indexing.unique(b, x, axis)
    result = {"y": rows, "idx": b.cast(places, dtype)}
    if "Counts" in op.type:
        result["count"] = reductions.tally(b, places, rows.shape[axis], dtype)
    return result


@register_op("ListDiff", "T", out_idx="int32")
def _difference(op: Op) -> Result:
    x, y, count = op.ranked(0, 1), op.ranked(1, 1), op.b.new_symbol()
    types: HostTypes = [(x.dtype, [count]), (op.attrs["out_idx"], [count])]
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
    types: HostTypes = [(x.dtype, [None, *x.shape[1:]])] * count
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
    b, rest, dims = op.b, op.ranked(0, 0, 1), op.dims(1)
    b.check_range(rest, sizes.product(dims), "an index")
    coordinates = []
    for dim in reversed(dims):
        coordinates.append(b.binary("rem", rest, dim))
        rest = b.div(rest, dim)
    return b.stack(coordinates[::-1])
