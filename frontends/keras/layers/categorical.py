"""Preprocessing of categories: encoding, hashing and crossing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ...entries import OneOf
from ...tensorflow.ops.formulas import flatten
from ...tf_ops import tf_op
from ..formulas import floats, per_axis, require_rank
from ..layer import Layer
from ..policies import policy_of
from ..registry import register_layer

MODES = OneOf("int", "one_hot", "multi_hot", "count", "binary")
_CROSS_KEY = 0xDECAFCAFFE  # that of tf.sparse.cross_hashed


def output_type(layer: Layer) -> str:
    """These layers' dtype is that of their output."""
    name = policy_of(layer.config).name
    if name in dtypes.INTEGERS:
        return str(name)
    return "int64" if layer.config["output_mode"] == "int" else layer.dtype


def encoded(
    layer: Layer, ids: Value, depth: int, dtype: str, weights: Value | None = None
) -> Value:
    """Numbers in the layer's `output_mode`. Those of `depth` and more count for nothing."""
    b, mode = layer.b, layer.config["output_mode"]
    if mode == "int":
        return b.cast(ids, dtype)
    ids = b.cast(ids if ids.rank else b.expand_dims(ids, 0), "int64")
    if mode == "one_hot":
        is_column = ids.shape[-1] == 1 and (ids.rank > 1 or layer.tracer.generation == 2)
        return b.cast(b.eq(ids if is_column else b.expand_dims(ids, -1), b.iota(depth)), dtype)
    require_rank(layer, ids, 1, 2)
    settings = {"T": "float32", "binary_output": mode in ("multi_hot", "binary")}
    counts = tf_op(b, "DenseBincount", ids, depth, weights or np.zeros(0, "float32"), **settings)
    return b.cast(counts, dtype)


def as_text(b: Builder, x: Value) -> Value:
    text: Value = x if x.dtype == "string" else tf_op(b, "AsString", b.cast(x, "int64"), T="int64")
    return text


def hashed(b: Builder, x: Value, buckets: int, salt: Any) -> Value:
    name = "StringToHashBucketFast" if salt is None else "StringToHashBucketStrong"
    key = () if salt is None else tuple(per_axis(salt, 2))
    y: Value = tf_op(b, name, as_text(b, x), num_buckets=buckets, key=key)
    return y


def equals(b: Builder, x: Value, token: Any) -> Value:
    token = token.encode() if isinstance(token, str) else token
    y: Value = tf_op(b, "Equal", x, b.constant(token, x.dtype))
    return y


@register_layer(
    "CategoryEncoding",
    "num_tokens",
    output_mode=OneOf("multi_hot", "one_hot", "count", "binary"),
    sparse=OneOf(False),
)
def _category_encoding(layer: Layer, inputs: Value, count_weights: Value | None = None) -> Value:
    b, depth, ids = layer.b, layer.config["num_tokens"], layer.b.cast(inputs, "int64")
    if layer.tracer.generation == 2:
        b.check_range(ids, depth, "a category")
    return encoded(
        layer, ids, depth, output_type(layer), count_weights and floats(layer, count_weights)
    )


@register_layer(
    "Hashing", "num_bins", mask_value=None, salt=None, output_mode=MODES, sparse=OneOf(False)
)
def _hashing(layer: Layer, inputs: Value) -> Value:
    b, config, x = layer.b, layer.config, inputs
    bins = config["num_bins"]
    if layer.tracer.generation == 3 and config["output_mode"] == "one_hot" and x.shape[-1:] == (1,):
        x = b.reshape(x, x.shape[:-1])
    if layer.tracer.generation == 2 and x.dtype in dtypes.FLOATS:
        layer.refuse(f"it hashes strings and integers, not {x}")
    if config["mask_value"] is None or bins == 1:
        ids = hashed(b, x, bins, config["salt"])
    else:
        ids = b.add(hashed(b, x, bins - 1, config["salt"]), 1)
        ids = b.select(equals(b, x, config["mask_value"]), 0, ids)
    return encoded(layer, ids, bins, output_type(layer))


@register_layer(
    "HashedCrossing", "num_bins", output_mode=OneOf("int", "one_hot"), sparse=OneOf(False)
)
def _hashed_crossing(layer: Layer, inputs: Sequence[Value]) -> Value:
    b, shape, bins = layer.b, inputs[0].shape, layer.config["num_bins"]
    count = sizes.product(shape[:1])
    columns = [
        b.reshape(x if x.dtype == "string" else b.cast(x, "int64"), [count, 1]) for x in inputs
    ]
    crossed = tf_op(
        b,
        "SparseCross",
        *columns,
        N=0,
        sparse_types=(),
        dense_types=tuple(x.dtype for x in columns),
        hashed_output=True,
        num_buckets=bins,
        hash_key=_CROSS_KEY,
        out_type="int64",
        internal_type="int64",
    )
    ids = b.coerce(flatten(b, crossed["output_values"]), [count], "crossing")
    return encoded(layer, b.reshape(ids, shape), bins, output_type(layer))
