"""Preprocessing of categories: encoding, hashing and crossing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import strings
from ....graph.nn.indexing import one_hot
from ....graph.nn.reductions import bincount
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..formulas import floats, require_rank
from ..layer import Layer
from ..policies import policy_of
from ..registry import register_layer
from ..releases import Rule

MODES = OneOf("int", "one_hot", "multi_hot", "count", "binary")
_DEFAULT_KEY = 0xDECAFCAFFE  # that of tf.sparse.cross_hashed
_UNUSED_SALT = (_DEFAULT_KEY, _DEFAULT_KEY)


def output_type(layer: Layer) -> str:
    """These layers' dtype is that of their output."""
    name = policy_of(layer.config).name
    if name in dtypes.INTEGERS:
        return str(name)
    return "int64" if layer.config["output_mode"] == "int" else layer.dtype


def encoded(
    layer: Layer,
    ids: Value,
    depth: int,
    dtype: str,
    weights: Value | None = None,
    *,
    keeps_column: bool = False,
) -> Value:
    """Numbers in the layer's `output_mode`. Those of `depth` and more count for nothing."""
    b, mode = layer.b, layer.config["output_mode"]
    if mode == "int":
        return b.cast(ids, dtype)
    ids = b.cast(ids if ids.rank else b.expand_dims(ids, 0), "int64")
    if mode == "one_hot":
        if (
            ids.shape[-1] == 1
            and not keeps_column
            and (ids.rank > 1 or layer.follows(Rule.ONE_HOT_OF_ONE_ROW))
        ):
            ids = b.reshape(ids, ids.shape[:-1])
        return b.cast(one_hot(b, ids, depth), dtype)
    require_rank(layer, ids, 1, 2)
    rows = (b.expand_dims(b.iota(ids.shape[0]), 1), ids.shape[0]) if ids.rank == 2 else None
    return b.cast(counted(layer, ids, depth, rows, weights), dtype)


def counted(
    layer: Layer,
    ids: Value,
    depth: int,
    rows: tuple[Value, Dim] | None,
    weights: Value | None = None,
) -> Value:
    """The modes `count`, `tf_idf` and `multi_hot`, for each of the rows."""
    is_binary = layer.config["output_mode"] in ("multi_hot", "binary")
    weights = layer.b.constant(1, "float32") if is_binary or weights is None else weights
    return bincount(layer.b, ids, depth, weights, rows, binary=is_binary)


def keeps_column(layer: Layer, x: Value) -> bool:
    """Whether the one-hot encoding of [batch, 1] is [batch, 1, depth], for layers that may."""
    is_column = layer.config["output_mode"] == "one_hot" and x.shape[-1:] == (1,)
    return is_column and layer.follows(Rule.ONE_HOT_KEEPS_COLUMN)


def equals(b: Builder, x: Value, token: Any) -> Value:
    token = token.encode() if isinstance(token, str) else token
    return b.eq(x, b.constant(token, x.dtype))


def hash_buckets(b: Builder, x: Value, buckets: int, salt: int | Sequence[int] | None) -> Value:
    """Numbers are hashed as the text of an integer."""
    x = x if x.dtype == "string" else strings.from_integers(b, b.cast(x, "int64"))
    if salt is None:
        return strings.hash_buckets(b, x, buckets, "farmhash")
    return strings.hash_buckets(
        b, x, buckets, "siphash", [salt] * 2 if isinstance(salt, int) else salt
    )


@register_layer(
    "CategoryEncoding",
    "num_tokens",
    output_mode=OneOf("multi_hot", "one_hot", "count", "binary"),
    sparse=OneOf(False),
)
def _category_encoding(layer: Layer, inputs: Value, count_weights: Value | None = None) -> Value:
    b, depth, ids = layer.b, layer.config["num_tokens"], layer.b.cast(inputs, "int64")
    if layer.follows(Rule.CATEGORIES_ARE_CHECKED):
        b.check_range(ids, depth, "a category")
    weights, is_kept = count_weights and floats(layer, count_weights), keeps_column(layer, ids)
    return encoded(layer, ids, depth, output_type(layer), weights, keeps_column=is_kept)


@register_layer(
    "Hashing", "num_bins", mask_value=None, salt=None, output_mode=MODES, sparse=OneOf(False)
)
def _hashing(layer: Layer, inputs: Value) -> Value:
    b, config, x = layer.b, layer.config, inputs
    bins, salt = config["num_bins"], config["salt"]
    if salt in (_UNUSED_SALT, list(_UNUSED_SALT)) and layer.follows(Rule.HASHING_SAVES_UNUSED_SALT):
        salt = None
    if x.dtype in dtypes.FLOATS and layer.follows(Rule.CATEGORIES_ARE_CHECKED):
        layer.refuse(f"it hashes strings and integers, not {x}")
    if config["mask_value"] is None or bins == 1:
        ids = hash_buckets(b, x, bins, salt)
    else:
        ids = b.add(hash_buckets(b, x, bins - 1, salt), 1)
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
    settings = {"buckets": max(bins, 0), "start": _DEFAULT_KEY, "method": "farmhash", "key": ()}
    _, ids, _ = strings.sparse_rows(
        b,
        "hashing.hash_cross",
        "int64",
        b.size(count),
        *columns,
        kinds="D" * len(columns),
        **settings,
    )
    ids = b.coerce(ids, [count], "crossing")
    return encoded(layer, b.reshape(ids, shape), bins, output_type(layer))
