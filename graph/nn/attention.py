"""Scaled dot-product attention, its masks, and rotary position embeddings."""

from __future__ import annotations

import math

from ..builder import Builder, Operand
from ..ir import Value
from ..sizes import Dim
from .activations import softmax, tanh
from .contraction import matmul
from .shapes import repeat, split, unstack


def causal_mask(b: Builder, queries: Dim, keys: Dim, offset: Operand = 0) -> Value:
    """[queries, keys], true where the key is not later than the query's place plus `offset`."""
    return b.le(b.iota(keys), b.add(b.expand_dims(b.iota(queries), 1), offset))


def attend(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    *,
    scale: Operand | None = None,
    mask: Value | None = None,
    bias: Value | None = None,
    softcap: float = 0.0,
    masked_score: float = -math.inf,
) -> tuple[Value, Value]:
    """The result and the weights, for operands [..., heads, time, depth].

    Keys and values may have fewer heads, each of which serves a group of neighbouring query heads.
    The scores are scaled, by default by 1 / sqrt(depth), then capped, given the bias, and replaced
    by `masked_score` where the bool mask is false.
    """
    if query.rank > 2 and not b.same(query.shape[-3], key.shape[-3]):
        key, value = (repeat(b, x, -3, query.shape[-3] // x.shape[-3]) for x in (key, value))
    if scale is None:
        scale = b.cast(b.div(1, b.unary("sqrt", b.size(query.shape[-1], "float64"))), query.dtype)
    scores = b.mul(matmul(b, query, key, transpose_y=True), scale)
    scores = b.mul(tanh(b, b.div(scores, softcap)), softcap) if softcap else scores
    scores = scores if bias is None else b.add(scores, bias)
    weights = softmax(b, scores if mask is None else b.select(mask, scores, masked_score))
    return b.matmul(b.cast(weights, value.dtype), value), weights


def rotary(b: Builder, x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """Rotates pairs of features, one for each angle along the last axis. The rest pass through.

    A pair is two neighbours if `interleaved`, and otherwise has one from each half.
    """
    half = cos.shape[-1]
    turned, rest = split(b, x, -1, [2 * half, -1])
    if interleaved:
        one, other = unstack(b, b.reshape(turned, [*x.shape[:-1], half, 2]), -1, 2)
    else:
        one, other = split(b, turned, -1, [half, half])
    pair = [b.sub(b.mul(one, cos), b.mul(other, sin)), b.add(b.mul(one, sin), b.mul(other, cos))]
    parts = [b.reshape(b.stack(pair, -1), turned.shape)] if interleaved else pair
    return b.concat([*parts, rest], -1)
