"""Activations, softmax, bias and normalisation."""

from __future__ import annotations

from ....graph import sizes
from ....graph.ir import Value
from ....graph.nn import activations, norms, reductions
from ....graph.nn.arithmetic import wide
from ....graph.nn.indexing import one_hot, take_along
from ....graph.nn.shapes import along
from ...op_table import OneOf, componentwise
from ..op import Op
from ..registry import Result, register_op
from .arithmetic import elementwise

for _name in ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "Softmax"):
    elementwise(_name)(getattr(activations, _name.lower()))
elementwise("LogSoftmax")(activations.log_softmax)


@register_op("LeakyRelu", "T", alpha=0.20000000298023224)
def _leaky_relu(op: Op) -> Value:
    return activations.leaky_relu(op.b, op.value(0), op.attrs["alpha"])


@register_op("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", "T Tlabels")
def _cross_entropy(op: Op) -> Result:
    b, (logits, labels) = op.b, op.values
    if op.type.startswith("Sparse"):
        logs = activations.log_softmax(b, wide(b, op.ranked(0, 2)))
        b.check_range(labels, logs.shape[1], "a label")
        places = b.expand_dims(b.cast(b.coerce(labels, logs.shape[:1], "the labels"), "int64"), 1)
        terms = take_along(b, logs, places)
        labels = b.cast(one_hot(b, labels, logs.shape[1]), logs.dtype)
    else:
        shape = b.common_shape(logits.shape, labels.shape)
        logs, labels = (
            activations.log_softmax(b, wide(b, b.broadcast(logits, shape))),
            wide(b, labels),
        )
        terms = b.mul(labels, logs)
    return {
        "loss": b.cast(b.unary("neg", b.reduce("add", terms, [-1])), logits.dtype),
        "backprop": b.cast(b.sub(b.unary("exp", logs), labels), logits.dtype),
    }


def _channel_axis(op: Op) -> int:
    return 1 if op.attrs["data_format"].startswith("NC") else op.value(0).rank - 1


def _per_channel(op: Op, index: int) -> Value:
    x, axis = op.value(0), _channel_axis(op)
    if x.rank < 2:
        op.refuse(f"input 0 must have at least two axes, but is {x}")
    vector = op.value(index)
    if vector.rank != 1:
        op.refuse(f"input {index} must be a vector, but is {vector}")
    op.b.require(x.shape[axis], "==", vector.shape[0], "a value for each channel")
    return along(op.b, vector, axis, x.rank)


@register_op("BiasAdd BiasAddV1", "T", data_format=OneOf("NHWC", "NCHW"))
@componentwise
def _bias_add(op: Op) -> Value:
    return op.b.add(op.value(0), _per_channel(op, 1))


def _running_average(op: Op, index: int, batch_value: Value) -> Value:
    b, factor = op.b, op.attrs["exponential_avg_factor"]
    fresh = b.reshape(batch_value, op.value(1).shape)
    return fresh if factor == 1 else b.add(b.mul(op.value(index), 1 - factor), b.mul(fresh, factor))


@register_op(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "T U",
    epsilon=9.999999747378752e-05,
    exponential_avg_factor=1.0,
    data_format=OneOf("NHWC", "NCHW", "NDHWC", "NCDHW"),
    is_training=True,
)
def _batch_norm(op: Op) -> Result:
    b, scale, offset = op.b, _per_channel(op, 1), _per_channel(op, 2)
    x, epsilon = b.cast(op.value(0), scale.dtype), op.attrs["epsilon"]
    if op.attrs["is_training"]:
        # Also at inference: tf-keras computes layer normalisation this way.
        axes = [axis for axis in range(x.rank) if axis != _channel_axis(op)]
        centre, variance = reductions.moments(b, x, axes)
        y = norms.layer_norm(b, x, axes, epsilon, scale, offset)
        count = sizes.product(x.shape[axis] for axis in axes)
        unbiased = b.div(b.mul(variance, count), sizes.maximum(count - 1, 1))
        moments = [_running_average(op, 3, centre), _running_average(op, 4, unbiased)]
    else:
        y = norms.batch_norm(b, x, _per_channel(op, 3), _per_channel(op, 4), epsilon, scale, offset)
        moments = op.values[3:]
    reserved = op.unavailable("its reserve space is only for gradients")
    return {
        "y": b.cast(y, op.value(0).dtype),
        "batch_mean": moments[0],
        "batch_variance": moments[1],
        **{f"reserve_space_{n}": reserved for n in (1, 2, 3)[: 3 if "V3" in op.type else 2]},
    }


@register_op("BatchNormWithGlobalNormalization", "T variance_epsilon scale_after_normalization")
def _global_batch_norm(op: Op) -> Value:
    x, centre, variance, offset, scale = op.values
    gain = scale if op.attrs["scale_after_normalization"] else None
    return norms.batch_norm(op.b, x, centre, variance, op.attrs["variance_epsilon"], gain, offset)


@register_op("LRN", "T", depth_radius=5, bias=1.0, alpha=1.0, beta=0.5)
def _local_response_norm(op: Op) -> Value:
    size, settings = 2 * op.attrs["depth_radius"] + 1, ("bias", "alpha", "beta")
    return norms.local_response_norm(op.b, op.ranked(0, 4), size, *(op.attrs[n] for n in settings))
