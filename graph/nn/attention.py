"""Scaled dot-product attention, its masks, and rotary position embeddings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from string import ascii_lowercase

from ..builder import Builder, Operand, axis_of
from ..ir import Value
from ..sizes import Dim
from .activations import soft_cap, softmax
from .contraction import einsum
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
    axes: Sequence[int] = (-2,),
    heads: int = -3,
    scale: Operand | None = None,
    mask: Value | None = None,
    bias: Value | None = None,
    softcap: float = 0.0,
    masked_score: float = -math.inf,
    weigh: Callable[[Value], Value] | None = None,
) -> tuple[Value, Value]:
    """The result, and the weights [*other axes, *query's `axes`, *key's `axes`].

    Operands are [..., heads, time, depth] by default. Keys and values may have fewer heads, each of
    which serves a group of neighbouring query heads. The scores are scaled, by default by
    1 / sqrt(depth), then capped, given the bias, and replaced by `masked_score` where the bool mask
    is false. `weigh` takes the place of their softmax.
    """
    if query.rank >= -heads and not b.same(count := query.shape[heads], key.shape[heads]):
        key, value = (repeat(b, x, heads, count // x.shape[heads]) for x in (key, value))
    if scale is None:
        scale = b.cast(b.div(1, b.unary("sqrt", b.size(query.shape[-1], "float64"))), query.dtype)
    axes, target = [axis_of(axis, query.rank) for axis in axes], ascii_lowercase[: query.rank]
    source = "".join(c.upper() if axis in axes else c for axis, c in enumerate(target))
    pairs = "".join(c for axis, c in enumerate(target[:-1]) if axis not in axes)
    pairs += "".join(letters[axis] for letters in (target, source) for axis in axes)
    scores = einsum(b, f"{target},{source}->{pairs}", query, key)
    scores = scores if scale == 1 else b.mul(scores, scale)
    scores = soft_cap(b, scores, softcap) if softcap else scores
    scores = scores if bias is None else b.add(scores, bias)
    scores = scores if mask is None else b.select(mask, scores, masked_score)
    weights = weigh(scores) if weigh else softmax(b, scores, range(-len(axes), 0))
    return einsum(b, f"{pairs},{source}->{target}", b.cast(weights, value.dtype), value), weights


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
