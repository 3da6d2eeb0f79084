"""Hash buckets and feature crosses. They run on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph.ir import Value
from ....graph.nn import strings
from ....graph.sizes import Dim
from ..op import Op
from ..registry import Result, register_op

_METHODS = {"": "murmur", "Fast": "farmhash", "Strong": "siphash"}
_SEPARATOR = b"_X_"


@register_op(" ".join(f"StringToHashBucket{name}" for name in _METHODS), "num_buckets", key=())
def _bucket(op: Op) -> Value:
    method = _METHODS[op.type.removeprefix("StringToHashBucket")]
    return strings.hash_buckets(op.b, op.value(0), op.attrs["num_buckets"], method, op.attrs["key"])


def _cross(
    op: Op, kinds: str, columns: Sequence[Sequence[int]], function: str, **settings: Any
) -> tuple[Value, Value, Value]:
    """Each column lists its inputs: values, and splits (R), or indices and shape (S)."""
    b = op.b
    tensors: list[Value] = []
    counts: list[Dim] = []
    for kind, (values, *rest) in zip(kinds, columns, strict=True):
        tensors.append(op.ranked(values, 2 if kind == "D" else 1))
        if kind == "S":
            tensors.append(b.coerce(op.value(rest[0]), [*tensors[-1].shape, 2], "a sparse feature"))
            counts.append(op.dims(rest[1])[0])
        elif kind == "R":
            tensors.append(op.ranked(rest[0], 1))
            counts.append(tensors[-1].shape[0] - 1)
        else:
            counts.append(tensors[-1].shape[0])
        b.require(counts[-1], "==", counts[0], "the batch of crossed features")
    if not counts:
        op.refuse("there is no feature to cross")
    dtype = "string" if function == "join" else "int64"
    indices, crosses, width = strings.sparse_rows(
        b, f"hashing.{function}_cross", dtype, b.size(counts[0]), *tensors, kinds=kinds, **settings
    )
    return indices, crosses, b.size_vector([counts[0], width])


def _by_attributes(op: Op) -> tuple[str, dict[str, Any]]:
    if not op.attrs["hashed_output"]:
        return "join", {"separator": _SEPARATOR}
    buckets, start = op.attrs["num_buckets"], op.attrs["hash_key"]
    return "hash", {"buckets": max(buckets, 0), "start": start, "method": "farmhash", "key": ()}


@register_op(
    "SparseCross SparseCrossV2 SparseCrossHashed",
    "N sparse_types dense_types hashed_output num_buckets hash_key out_type internal_type",
)
def _sparse_cross(op: Op) -> Result:
    sparse, dense = op.attrs["N"], len(op.attrs["dense_types"])
    columns = [[sparse + i, i, 2 * sparse + i] for i in range(sparse)]
    columns += [[3 * sparse + i] for i in range(dense)]
    rest = 3 * sparse + dense
    if op.type == "SparseCross":
        function, settings = _by_attributes(op)
    elif op.type == "SparseCrossV2":
        function, settings = "join", {"separator": op.constant(rest).item()}
    else:
        strong, key = op.integer(rest + 1), tuple(op.integers(rest + 2))
        if len(key) != 2:
            op.refuse("the salt must have two words")
        if strong and "int64" in op.attrs["dense_types"]:
            op.refuse("TensorFlow defines no strong hash of a dense integer feature")
        method = "siphash" if strong else "farmhash"
        function = "hash"
        settings = {
            "buckets": max(op.integer(rest), 0),
            "start": None,
            "method": method,
            "key": key,
        }
    parts = _cross(op, "S" * sparse + "D" * dense, columns, function, **settings)
    return dict(zip(("output_indices", "output_values", "output_shape"), parts, strict=True))


@register_op(
    "RaggedCross",
    "Nsparse input_order hashed_output num_buckets hash_key ragged_values_types "
    "ragged_splits_types sparse_values_types dense_types out_values_type out_row_splits_type",
)
def _ragged_cross(op: Op) -> Result:
    b, kinds = op.b, op.attrs["input_order"]
    ragged, sparse, dense = map(kinds.count, "RSD")
    if len(kinds) != ragged + sparse + dense or len(op.inputs) != 2 * ragged + 3 * sparse + dense:
        op.refuse(f"input_order {kinds!r} does not describe the inputs")
    first = 2 * ragged
    waiting = {
        "R": iter([i, ragged + i] for i in range(ragged)),
        "S": iter([i + sparse, i, i + 2 * sparse] for i in range(first, first + sparse)),
        "D": iter([first + 3 * sparse + i] for i in range(dense)),
    }
    function, settings = _by_attributes(op)
    indices, values, shape = _cross(
        op, kinds, [next(waiting[k]) for k in kinds], function, **settings
    )
    dtype, rows = op.attrs["out_row_splits_type"], b.bind_size(b.index(shape, 0, 0))
    return {
        "output_values": values,
        "output_row_splits": strings.splits_of(b, indices, rows, dtype),
    }
