"""Attention: with one head and no weights to speak of, with many heads, and with grouped heads."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import both
from ....graph.nn.attention import attend, causal_mask
from ....graph.nn.contraction import matmul
from ....graph.sizes import Dim
from ...op_table import OneOf
from .. import activations
from ..formulas import require_rank, truth
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .core import masked_softmax, softmax_of_masked
from .noise import refuse_random


def _causal(b: Builder, queries: Dim, keys: Dim) -> Value:
    return b.expand_dims(causal_mask(b, queries, keys), 0)


def _scores(layer: Layer, query: Value, key: Value) -> Value:
    b, is_additive = layer.b, layer.instance.spec.class_name == "AdditiveAttention"
    scale = None
    if layer.config["use_scale"]:
        scale = layer.weight("scale", query.shape[-1:] if is_additive else [])
    if not is_additive and layer.config["score_mode"] == "dot":
        scores = matmul(b, query, key, transpose_y=True)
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
        masks.append(_causal(b, *scores.shape[-2:]))
    mask = both(b, *masks) if masks else None
    is_strict = mask is not None and layer.follows(Rule.ATTENTION_ZEROES_MASKED)
    weights = softmax_of_masked(b, scores, mask, [-1], replaces=is_strict, zeroes=is_strict)
    y = b.matmul(weights, value)
    if query_mask is not None:
        y = b.select(b.expand_dims(truth(b, query_mask), -1), y, 0)
        y = layer.masked(y, None if layer.follows(Rule.LIST_DROPS_MASKS) else query_mask)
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


def _attention_axes(layer: Layer, rank: int) -> list[int]:
    """The axes to attend over, in a tensor [batch, ..., heads, depth] of this rank."""
    if (chosen := layer.config["attention_axes"]) is None:
        return list(range(1, rank - 2))
    axes = activations.axes_of(chosen, 0)
    end = rank if min(axes) < 0 and layer.follows(Rule.NEGATIVE_AXES_COUNT_HEADS) else rank - 1
    return [axis + end * (axis < 0) for axis in axes]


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
    tensors = [x for x in (query, value, key) if x is not None]
    has_masks, result_mask = any(map(layer.mask, tensors)), layer.mask(query)
    sides = [(query_mask or result_mask, -1), (value_mask or layer.mask(value), -2)]
    sides.append((key_mask or (key and layer.mask(key)), -2))
    if has_masks and layer.follows(Rule.HEADS_IGNORE_MASKS):
        sides, result_mask = [], None
    masks = [b.expand_dims(truth(b, mask), axis) for mask, axis in sides if mask is not None]
    if has_masks and not is_grouped and layer.follows(Rule.HEADS_STRIP_MASKS):
        for x in tensors:  # off the tensors themselves, so that later layers find none there
            layer.tracer.masks.pop(x, None)
    if use_causal_mask:
        masks.append(_causal(b, query.shape[1], value.shape[1]))
    if config["sliding_window"] is not None:
        lags = b.sub(b.reshape(b.iota(query.shape[1]), [1, -1, 1]), b.iota(value.shape[1]))
        masks.append(b.lt(b.unary("abs", lags), config["sliding_window"]))
    if attention_mask is not None:
        given = attention_mask if isinstance(attention_mask, Value) else b.constant(attention_mask)
        is_flag = masks or given.dtype == "bool"
        is_flag = is_flag or (not is_grouped and layer.follows(Rule.HEADS_TAKE_FLAGS))
        masks.append(truth(b, given) if is_flag else given)

    q = b.mul(_project(layer, "query", query, 1, [heads, depth]), depth**-0.5)
    k = _project(layer, "key", key or value, 1, [shared_heads, depth])
    gate = config["use_gate"] and _project(
        layer, "gate", query, 1, [heads, width], activation="sigmoid"
    )
    v = _project(layer, "value", value, 1, [shared_heads, width])
    axes, mask = _attention_axes(layer, q.rank), both(b, *masks) if masks else None
    # Keras's fused path always attends over axis 1, and spreads a wholly masked row evenly.
    is_fused = q.rank == 4 and not (config["dropout"] or return_attention_scores)
    is_fused = is_fused and (axes != [1] or bool(masks)) and layer.follows(Rule.HEADS_ARE_FUSED)
    axes = [1] if is_fused else axes
    last, robust = list(range(-len(axes), 0)), config["softmax_robust_masking"]
    while mask is not None and mask.rank < q.rank - 1 + len(axes):
        mask = b.expand_dims(mask, max(-2 * len(axes) - 1, -mask.rank - 1))

    def weigh(scores: Value) -> Value:
        if is_fused:
            return softmax_of_masked(b, scores, mask and truth(b, mask), last, replaces=True)
        return masked_softmax(layer, scores, mask, last, robust=robust)

    y, weights = attend(b, q, k, v, axes=axes, heads=-2, scale=1, weigh=weigh)
    shape = (None if is_grouped else config["output_shape"]) or query.shape[-1:]
    shape = shape if isinstance(shape, list | tuple) else [shape]
    y = layer.masked(
        _project(layer, "output", b.mul(y, gate) if gate else y, 2, shape), result_mask
    )
    return [y, weights] if return_attention_scores else y
