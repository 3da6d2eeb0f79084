"""Normalisation, with ONNX Runtime's fused forms."""

from __future__ import annotations

from ....graph.ir import Value
from ....graph.nn import arithmetic, norms, reductions, shapes
from ...op_table import OneOf
from ..op import OnnxOp, Result
from ..reader import dtype_of
from ..table import register

# The type of the statistics. They are computed in float32 or better, whatever it is.
_STASH = OneOf(1, 10, 11, 16)


def _by_channel(op: OnnxOp, index: int) -> Value:
    x, dtype = op.value(0), arithmetic.wide(op.b, op.value(0)).dtype
    return shapes.along(op.b, op.b.cast(op.value(index), dtype), min(1, x.rank - 1), x.rank)


@register("BatchNormalization", "epsilon momentum spatial", training_mode=OneOf(0))
def _batch_norm(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    scale, offset, centre, variance = (_by_channel(op, index) for index in range(1, 5))
    wide, epsilon = arithmetic.wide(b, x), op.attrs["epsilon"]
    return b.cast(norms.batch_norm(b, wide, centre, variance, epsilon, scale, offset), x.dtype)


@register("InstanceNormalization", "epsilon")
def _instance_norm(op: OnnxOp) -> Value:
    x, weights = op.value(0), (_by_channel(op, 1), _by_channel(op, 2))
    return norms.layer_norm(op.b, x, range(2, x.rank), op.attrs["epsilon"], *weights)


@register("GroupNormalization", "epsilon num_groups", stash_type=_STASH)
def _group_norm(op: OnnxOp) -> Value:
    x, groups = op.value(0), op.attrs["num_groups"]
    weights = [_by_channel(op, 1), _by_channel(op, 2)]
    if op.version < 21:  # they have an element for each group
        weights = [shapes.repeat(op.b, each, 0, x.shape[1] // groups) for each in weights]
    return norms.group_norm(op.b, x, 1, groups, op.attrs["epsilon"], *weights)


@register("LayerNormalization", "axis epsilon", stash_type=_STASH)
def _layer_norm(op: OnnxOp) -> Result:
    b, x, epsilon = op.b, op.value(0), op.attrs["epsilon"]
    axes = range(op.axis(), x.rank)
    y = norms.layer_norm(b, x, axes, epsilon, op.value(1), op.optional(2))
    if op.outputs == 1:
        return y
    centre, variance = reductions.moments(b, arithmetic.wide(b, x), axes)
    statistics = centre, arithmetic.rsqrt(b, b.add(variance, epsilon))
    return y, *(b.cast(each, dtype_of(op.attrs["stash_type"])) for each in statistics)


@register("RMSNormalization SimplifiedLayerNormalization", axis=-1, epsilon=1e-5, stash_type=_STASH)
def _rms_norm(op: OnnxOp) -> Value:
    x, scale = op.values
    y = norms.rms_norm(op.b, x, range(op.axis(), x.rank), op.attrs["epsilon"], scale)
    return op.b.cast(y, scale.dtype)


@register(
    "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
    epsilon=1e-12,
)
def _skip_norm(op: OnnxOp) -> Result:
    b, epsilon, is_simple = op.b, op.attrs["epsilon"], "Simplified" in op.type
    x, bias = op.value(0), op.optional(3 if is_simple else 4)
    x = b.add(x if bias is None else b.add(x, bias), op.value(1))
    if is_simple:
        return norms.rms_norm(b, x, [-1], epsilon, op.value(2)), None, None, x
    # The two outputs in between are statistics, for training.
    return norms.layer_norm(b, x, [-1], epsilon, op.value(2), op.optional(3)), None, None, x


@register("com.microsoft.EmbedLayerNormalization", epsilon=1e-12, mask_index_type=OneOf(1, 0))
def _embed_and_norm(op: OnnxOp) -> Result:
    b, tokens = op.b, op.ranked(0, 2)
    positions = op.value(8) if op.has(8) else b.iota(tokens.shape[1])
    x = b.add(b.gather(op.value(2), tokens), b.gather(op.value(3), positions))
    if op.has(1):
        x = b.add(x, b.gather(op.value(4), op.value(1)))
    mask = op.value(7) if op.has(7) else b.full(tokens.shape, 0, "int32")
    lengths = b.reduce("add", b.cast(b.eq(mask, 1), "int32"), [1])
    return norms.layer_norm(b, x, [-1], op.attrs["epsilon"], op.value(5), op.value(6)), lengths, x


@register("LpNormalization", "axis", p=OneOf(2, 1))
def _unit_length(op: OnnxOp) -> Value:
    return norms.normalize(op.b, op.value(0), [op.axis()], op.attrs["p"])


@register("LRN", "size alpha beta bias")
def _local_response_norm(op: OnnxOp) -> Value:
    b, (size, alpha, beta, bias) = op.b, (op.attrs[n] for n in ("size", "alpha", "beta", "bias"))
    x = shapes.move_axis(b, op.value(0), 1, -1)
    y = norms.local_response_norm(b, x, size, bias, alpha / size, beta)
    return shapes.move_axis(b, y, -1, 1)
