"""Attention: with one head and no weights to speak of, with many heads, and with grouped heads."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ...entries import OneOf
from ...tensorflow.ops.formulas import both
from .. import activations
from ..formulas import einsum, repeat, require_rank, truth
from ..layer import Layer
from ..registry import register_layer
from .core import MASKED_SCORE, masked_softmax
from .noise import refuse_random


def _lags(b: Builder, queries: Dim, keys: Dim) -> Value:
    """How far each key lies behind each query, for a batch of one."""
    return b.sub(b.reshape(b.iota(queries, "int32"), [1, queries, 1]), b.iota(keys, "int32"))


def _scores(layer: Layer, query: Value, key: Value) -> Value:
    b, is_additive = layer.b, layer.instance.spec.class_name == "AdditiveAttention"
    scale = None
    if layer.config["use_scale"]:
        scale = layer.weight("scale", query.shape[-1:] if is_additive else [])
    if not is_additive and layer.config["score_mode"] == "dot":
        scores = b.matmul(query, b.transpose(key, [*range(key.rank - 2), -1, -2]))
        return scores if scale is None else b.mul(scores, scale)
    sums = b.add(b.expand_dims(query, -2), b.expand_dims(key, -3))
    if is_additive:
        terms = b.unary("tanh", sums)
        return b.reduce("add", terms if scale is None else b.mul(terms, scale), [-1])
    terms = b.unary("tanh", sums if scale is None else b.mul(sums, scale))
    return b.mul(b.reduce("add", terms, [-1]), layer.weight("concat_score_weight", []))


@register_layer(
    "Attention AdditiveAttention",
    "use_scale",
    score_mode=OneOf("dot", "concat"),
    dropout=0.0,
    causal=False,
)
def _attention(
    layer: Layer,
    inputs: Sequence[Value],
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    b, (query, value, *keys) = layer.b, inputs
    if layer.training and layer.config["dropout"]:
        refuse_random(layer)
    scores = _scores(layer, query, keys[0] if keys else value)
    query_mask, value_mask = layer.mask(query), layer.mask(value)
    masks = [] if value_mask is None else [b.expand_dims(truth(b, value_mask), -2)]
    if use_causal_mask or layer.config["causal"]:
        masks.append(b.le(0, _lags(b, *scores.shape[-2:])))
    weights = masked_softmax(layer, scores, both(b, *masks) if masks else None, -1, robust=False)
    y = b.matmul(weights, value)
    if query_mask is not None:
        y = layer.masked(b.select(b.expand_dims(truth(b, query_mask), -1), y, 0), query_mask)
    return [y, weights] if return_attention_scores else y


def _project(
    layer: Layer, name: str, x: Value, inner: int, shape: Sequence[Dim], **more: Any
) -> Value:
    """Maps the last `inner` axes to new ones, by the EinsumDense that Keras keeps for it."""
    old, new = "ab"[:inner], string.ascii_lowercase[2 : 2 + len(shape)]
    y: Value = layer.sublayer(
        f"{name}_dense",
        "EinsumDense",
        equation=f"...{old},{old}{new}->...{new}",
        output_shape=list(shape),
        bias_axes=new if layer.config["use_bias"] else None,
        **more,
    )(x)
    return y


def _weights(
    layer: Layer, scores: Value, mask: Value | None, count: int, *, is_fused: bool
) -> Value:
    """The softmax over the last `count` axes."""
    b, axes = layer.b, list(range(-count, 0))
    while mask is not None and mask.rank < scores.rank:
        mask = b.expand_dims(mask, max(-2 * count - 1, -mask.rank - 1))
    if mask is not None and is_fused:
        # Keras 3's fused path spreads a query that may see nothing evenly. Its other gives zeros.
        return activations.softmax(b, b.select(truth(b, mask), scores, MASKED_SCORE), axes)
    return masked_softmax(layer, scores, mask, axes, robust=layer.config["softmax_robust_masking"])


_HEADS: dict[str, Any] = {
    "dropout": 0.0,
    "use_bias": True,
    "use_gate": False,
    "sliding_window": None,
    "flash_attention": None,
    "softmax_robust_masking": False,
    "output_shape": None,
    "attention_axes": None,
}


@register_layer(
    "MultiHeadAttention",
    "num_heads key_dim query_shape key_shape value_shape",
    value_dim=None,
    **_HEADS,
)
@register_layer(
    "GroupedQueryAttention GroupQueryAttention",
    "head_dim num_query_heads num_key_value_heads",
    **_HEADS,
)
def _multi_head(
    layer: Layer,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Value | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    b, config = layer.b, layer.config
    if layer.training and config["dropout"]:
        refuse_random(layer)
    if is_grouped := "head_dim" in config:
        require_rank(layer, query, 3)
        heads, shared_heads = config["num_query_heads"], config["num_key_value_heads"]
        depth = width = config["head_dim"]
    else:
        heads = shared_heads = config["num_heads"]
        depth, width = config["key_dim"], config["value_dim"] or config["key_dim"]
    takes_masks = layer.tracer.generation == 3 and not is_grouped
    query_mask = layer.mask(query) if takes_masks else query_mask or layer.mask(query)
    sides = [(query_mask, -1), (value_mask or layer.mask(value), -2)]
    sides.append((key_mask or (key and layer.mask(key)), -2))
    masks = [b.expand_dims(truth(b, mask), axis) for mask, axis in sides if mask is not None]
    if takes_masks:  # off the tensors themselves, so that the layers after it find none there
        for x in filter(None, (query, value, key)):
            layer.tracer.masks.pop(x, None)
    if use_causal_mask:
        masks.append(b.le(0, _lags(b, query.shape[1], value.shape[1])))
    if config["sliding_window"] is not None:
        distances = b.unary("abs", _lags(b, query.shape[1], value.shape[1]))
        masks.append(b.lt(distances, config["sliding_window"]))
    if attention_mask is not None:
        given = attention_mask if isinstance(attention_mask, Value) else b.constant(attention_mask)
        masks.append(truth(b, given) if masks or layer.tracer.generation == 3 else given)

    q = b.mul(_project(layer, "query", query, 1, [heads, depth]), depth**-0.5)
    k = _project(layer, "key", key or value, 1, [shared_heads, depth])
    gate = config["use_gate"] and _project(
        layer, "gate", query, 1, [heads, width], activation="sigmoid"
    )
    v = _project(layer, "value", value, 1, [shared_heads, width])
    if shared_heads != heads:
        k, v = (repeat(b, x, -2, heads // shared_heads) for x in (k, v))

    chosen = config["attention_axes"]
    axes = range(1, q.rank - 2) if chosen is None else activations.axes_of(chosen, 0)
    axes = [axis if axis >= 0 else q.rank - 1 + axis for axis in axes]
    target = string.ascii_lowercase[: q.rank]
    source = "".join(c.upper() if axis in axes else c for axis, c in enumerate(target))
    pairs = "".join(c for axis, c in enumerate(target[:-1]) if axis not in axes)
    pairs += "".join(letters[axis] for letters in (target, source) for axis in axes)
    is_fused = layer.tracer.generation == 3 and q.rank == 4
    is_fused = is_fused and not (config["dropout"] or return_attention_scores)
    scores = einsum(b, f"{target},{source}->{pairs}", q, k)
    weights = _weights(
        layer, scores, both(b, *masks) if masks else None, len(axes), is_fused=is_fused
    )
    y = einsum(b, f"{pairs},{source}->{target}", weights, v)

    shape = (None if is_grouped else config["output_shape"]) or query.shape[-1:]
    shape = shape if isinstance(shape, list | tuple) else [shape]
    y = layer.masked(_project(layer, "output", b.mul(y, gate) if gate else y, 2, shape), query_mask)
    return [y, weights] if return_attention_scores else y
