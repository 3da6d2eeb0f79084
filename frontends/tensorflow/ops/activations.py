"""Activations, softmax, bias and normalisation."""

from __future__ import annotations

from ....graph import activations, sizes
from ....graph.ir import Value
from ..op import Op, componentwise
from ..registry import OneOf, Result, register_op
from .arithmetic import elementwise
from .formulas import along, mean, ranked, rsqrt, square, take_along_last, wide, widened

# Lambdas, since an op belongs to the family whose module defines its function.
elementwise("Relu")(lambda b, x: activations.relu(b, x))
elementwise("Relu6")(lambda b, x: activations.relu6(b, x))
elementwise("Elu")(lambda b, x: activations.elu(b, x))
elementwise("Selu", widen=True)(lambda b, x: activations.selu(b, x))
elementwise("Softplus", widen=True)(lambda b, x: activations.softplus(b, x))
elementwise("Softsign", widen=True)(lambda b, x: activations.softsign(b, x))


@register_op("LeakyRelu", "T", alpha=0.20000000298023224)
def _leaky_relu(op: Op) -> Value:
    x = op.value(0)
    return op.b.select(op.b.lt(0, x), x, op.b.mul(x, op.attrs["alpha"]))


@register_op("Softmax LogSoftmax", "T")
@widened
def _softmax(op: Op) -> Value:
    formula = activations.softmax if op.type == "Softmax" else activations.log_softmax
    return formula(op.b, op.value(0))


@register_op("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", "T Tlabels")
def _cross_entropy(op: Op) -> Result:
    b, (logits, labels) = op.b, op.values
    if op.type.startswith("Sparse"):
        logs = activations.log_softmax(b, wide(b, ranked(op, 0, 2)))
        b.check_range(labels, logs.shape[1], "a label")
        places = b.expand_dims(b.cast(b.coerce(labels, logs.shape[:1], "the labels"), "int64"), 1)
        terms = take_along_last(b, logs, places)
        labels = b.cast(b.eq(places, b.iota(logs.shape[1])), logs.dtype)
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
    x = b.cast(op.value(0), scale.dtype)
    if op.attrs["is_training"]:
        # Also at inference: tf-keras computes layer normalisation this way.
        axes = [axis for axis in range(x.rank) if axis != _channel_axis(op)]
        centre = mean(b, x, axes, keepdims=True)
        centred = b.sub(x, centre)
        variance = mean(b, square(b, centred), axes, keepdims=True)
        gain = b.mul(rsqrt(b, b.add(variance, op.attrs["epsilon"])), scale)
        y = b.add(b.mul(centred, gain), offset)
        count = sizes.product(x.shape[axis] for axis in axes)
        unbiased = b.div(b.mul(variance, count), sizes.maximum(count - 1, 1))
        moments = [_running_average(op, 3, centre), _running_average(op, 4, unbiased)]
    else:
        gain = b.mul(rsqrt(b, b.add(_per_channel(op, 4), op.attrs["epsilon"])), scale)
        y = b.add(b.mul(x, gain), b.sub(offset, b.mul(_per_channel(op, 3), gain)))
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
    b, (x, centre, variance, offset, scale) = op.b, op.values
    gain = rsqrt(b, b.add(variance, op.attrs["variance_epsilon"]))
    gain = b.mul(gain, scale) if op.attrs["scale_after_normalization"] else gain
    return b.add(b.mul(x, gain), b.sub(offset, b.mul(centre, gain)))


@register_op("LRN", "T", depth_radius=5, bias=1.0, alpha=1.0, beta=0.5)
@widened
def _local_response_norm(op: Op) -> Value:
    b, x, radius = op.b, ranked(op, 0, 4), op.attrs["depth_radius"]
    squares = b.reshape(square(b, x), [sizes.product(x.shape[:3]), x.shape[3], 1])
    sums = b.reshape(b.pool("add", squares, [2 * radius + 1], [1], [(radius, radius)]), x.shape)
    base = b.add(b.mul(sums, op.attrs["alpha"]), op.attrs["bias"])
    return b.mul(x, b.binary("pow", base, -op.attrs["beta"]))
