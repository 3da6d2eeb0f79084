"""ONNX Runtime's attention ops and rotary embeddings. ONNX's own are defined by functions."""

from __future__ import annotations

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import arithmetic, attention, indexing, shapes
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..table import register

SETTINGS = {"scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
OFF = OneOf(0)


def _by_head(b: Builder, x: Value, heads: Dim) -> Value:
    """From [batch, time, heads * depth] to [batch, heads, time, depth]."""
    return b.transpose(b.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def _joined(b: Builder, x: Value) -> Value:
    batch, heads, time, depth = x.shape
    return b.reshape(b.transpose(x, [0, 2, 1, 3]), [batch, time, heads * depth])


def _allowed(op: OnnxOp, mask: Value, batch: Dim, keys: Dim) -> Value:
    """From zeros and ones, or from the sequences' ends, which their starts may follow."""
    b = op.b
    if mask.rank in (2, 3):
        allowed = b.lt(0, b.coerce(mask, [batch, *mask.shape[1:-1], keys], "the mask"))
        return b.reshape(allowed, [batch, 1, 1 if mask.rank == 2 else mask.shape[1], keys])
    places, has_starts = b.iota(keys, mask.dtype), b.same(mask.shape[0], 2 * batch)
    bounds = b.coerce(mask, [batch * (1 + has_starts)], "the mask")
    ends, *starts = shapes.split(b, shapes.along(b, bounds, 0, 4), 0, 1 + has_starts)
    return arithmetic.both(b, b.lt(places, ends), *(b.le(each, places) for each in starts))


def _attend(op: OnnxOp, qkv: list[Value], mask: Value | None, bias: Value | None) -> Value:
    b, (query, key, _) = op.b, qkv
    queries, keys, causal = query.shape[2], key.shape[2], None
    if mask is not None:
        fill = b.constant(op.attrs["mask_filter_value"], query.dtype)
        penalty = b.select(_allowed(op, mask, query.shape[0], keys), 0, fill)
        bias = penalty if bias is None else b.add(bias, penalty)
    if op.attrs["unidirectional"]:
        causal = attention.causal_mask(b, queries, keys, keys - queries)
    y, _ = attention.attend(b, *qkv, scale=op.attrs["scale"] or None, mask=causal, bias=bias)
    return _joined(b, y)


def self_attention(
    op: OnnxOp, projected: Value, mask: Value | None, past: Value | None, bias: Value | None = None
) -> Result:
    """From queries, keys and values side by side. `past` is a stack of earlier keys and values."""
    b = op.b
    parts = shapes.split(b, projected, -1, op.attrs.get("qkv_hidden_sizes") or 3)
    query, *pair = (_by_head(b, x, op.attrs["num_heads"]) for x in parts)
    if past is not None:
        pair = [b.concat([b.index(past, 0, place), x], 2) for place, x in enumerate(pair)]
    return _attend(op, [query, *pair], mask, bias), b.stack(pair) if op.outputs > 1 else None


@register(
    "com.microsoft.Attention",
    "num_heads qkv_hidden_sizes",
    do_rotary=OFF,
    past_present_share_buffer=OFF,
    **SETTINGS,
)
def _attention(op: OnnxOp) -> Result:
    op.refuse_inputs_from(6)
    x = op.b.matmul(op.ranked(0, 3), op.ranked(1, 2))
    x = op.b.add(x, op.value(2)) if op.has(2) else x
    return self_attention(op, x, op.optional(3), op.optional(4), op.optional(5))


@register("com.microsoft.MultiHeadAttention", "num_heads", **SETTINGS)
def _multi_head_attention(op: OnnxOp) -> Result:
    op.refuse_inputs_from(8)
    b, heads = op.b, op.attrs["num_heads"]
    qkv = [op.ranked(0, 3), op.ranked(1, 3, 4), op.ranked(2, 3, 4)]
    if op.has(3):
        width = qkv[0].shape[2]
        biases = shapes.split(b, op.value(3), 0, [width, width, -1])
        # Keys and values that come by head are a cache, and have had their bias.
        qkv = [b.add(x, bias) if x.rank == 3 else x for x, bias in zip(qkv, biases, strict=True)]
    query, *pair = (_by_head(b, x, heads) if x.rank == 3 else x for x in qkv)
    if op.attrs["unidirectional"]:
        b.require(query.shape[2], "==", pair[0].shape[2], "causal attention")
    if op.has(6):
        pair = [b.concat([op.value(index), x], 2) for index, x in enumerate(pair, 6)]
    return _attend(op, [query, *pair], op.optional(4), op.optional(5)), *pair


def _rotated(op: OnnxOp, x: Value, positions: Value, caches: int, interleaved: int) -> Value:
    """Of x[batch, heads, time, depth]. The inputs from `caches` hold the cosines and the sines."""
    b, tables = op.b, (op.ranked(caches, 2), op.ranked(caches + 1, 2))
    cos, sin = (b.expand_dims(b.gather(table, positions), -3) for table in tables)
    if width := op.attrs.get("rotary_embedding_dim"):
        cos, sin = (b.slice_axis(each, -1, 0, width // 2) for each in (cos, sin))
    return attention.rotary(b, x, cos, sin, interleaved=bool(interleaved))


@register(
    "com.microsoft.RotaryEmbedding",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=OneOf(1.0),
    is_packed_batching=OFF,
)
def _rotary_embedding(op: OnnxOp) -> Value:
    b, given, positions = op.b, op.ranked(0, 3, 4), op.ranked(1, 0, 1, 2)
    heads = op.attrs["num_heads"] or given.shape[-1] // (2 * op.value(2).shape[-1])
    x = given if given.rank == 4 else _by_head(b, given, heads)
    if positions.rank < 2:  # the first position
        positions = b.add(b.iota(x.shape[2]), op.scalar(1))
    y = _rotated(op, x, positions, 2, op.attrs["interleaved"])
    return y if given.rank == 4 else _joined(b, y)


def _cached(b: Builder, past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """For each sequence: its part of the past, the new rows from `starts` on, and then zeros."""
    kept, places = 0 if past is None else past.shape[2], b.iota(length)
    rows = shapes.pad_axis(b, new if past is None else b.concat([past, new], 2), 2, 0, 1)
    later = b.minimum(b.add(b.sub(places, starts), kept), rows.shape[2] - 1)
    return indexing.gather(b, rows, b.select(b.lt(places, starts), places, later), 2, 1)


@register(
    "com.microsoft.GroupQueryAttention",
    "num_heads kv_num_heads",
    scale=0.0,
    softcap=0.0,
    do_rotary=0,
    rotary_interleaved=0,
    local_window_size=-1,
    causal=OneOf(1),
    smooth_softmax=OneOf(-1, 0),
    qk_output=OFF,
    sliding_window_cache=OFF,
    k_quant_type=OneOf("NONE"),
    v_quant_type=OneOf("NONE"),
)
def _grouped_query_attention(op: OnnxOp) -> Result:
    op.refuse_inputs_from(11)
    b, attrs, past = op.b, op.attrs, [op.optional(3), op.optional(4)]
    heads = [attrs["num_heads"], attrs["kv_num_heads"], attrs["kv_num_heads"]]
    if op.has(1):
        query, key, value = (_by_head(b, op.ranked(i, 3), count) for i, count in enumerate(heads))
    else:
        query, key, value = shapes.split(b, _by_head(b, op.ranked(0, 3), sum(heads)), 1, heads)
    batch, _, count, _ = query.shape
    total, kept = op.dim(6), past[0].shape[2] if past[0] else 0
    # A sequence ends at its entry of input 5. A first prompt starts at 0, and is padded after that.
    ends = b.add(b.cast(b.reshape(op.value(5), [batch, 1]), "int64"), 1)
    starts = b.select(b.eq(b.size(total), count), 0, b.sub(ends, count))
    b.check_range(starts, kept + 1, "the length of a sequence's past")
    b.check_range(b.sub(ends, 1), total, "the length of a sequence")
    positions, length = b.add(starts, b.iota(count)), sizes.maximum(total, kept)
    if attrs["do_rotary"]:
        at = op.value(9) if op.has(9) else positions
        query, key = (_rotated(op, x, at, 7, attrs["rotary_interleaved"]) for x in (query, key))
    pair = [_cached(b, past[0], key, starts, length), _cached(b, past[1], value, starts, length)]
    age = b.sub(b.reshape(positions, [batch, 1, count, 1]), b.iota(length))
    mask = arithmetic.both(b, b.le(0, age), b.lt(b.iota(length), shapes.along(b, ends, 0, 4)))
    if attrs["local_window_size"] >= 0:
        mask = arithmetic.both(b, mask, b.lt(age, attrs["local_window_size"]))
    bias = op.optional(10)
    y, _ = attention.attend(
        b,
        query,
        *pair,
        scale=attrs["scale"] or None,
        mask=mask,
        bias=bias and shapes.pad_axis(b, bias, 3, 0, length - bias.shape[3]),
        softcap=attrs["softcap"],
        masked_score=float(dtypes.float_info(query.dtype).min),
    )
    return _joined(b, y), *pair
