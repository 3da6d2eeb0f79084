"""Ops of older models, and the splitting of a tensor into a list."""

import numpy as np
from tf_compare import Converted, compare, floats, tf

RAW, REFERENCE = tf.raw_ops, ["reference"]


def test_fused_convolutions_and_the_first_suppression():
    def function(x):
        common = {"filter": floats(3, 3, 2, 4), "strides": [1, 2, 2, 1], "padding": "VALID"}
        common["paddings"] = [[0, 0], [1, 2], [2, 1], [0, 0]]
        boxes = tf.reshape(x, [-1, 4])
        return {
            "padded": RAW.FusedPadConv2D(input=x, mode="SYMMETRIC", **common),
            "resized": RAW.FusedResizeAndPadConv2D(input=x, size=[9, 7], mode="REFLECT", **common),
            "kept": RAW.NonMaxSuppression(
                boxes=boxes, scores=boxes[:, 0], max_output_size=9, iou_threshold=0.2
            ),
        }

    compare(function, {"x": floats(1, 6, 4, 2)}, backends=REFERENCE)


def test_the_buckets_of_tensorflow_transform():
    """TensorFlow has dropped this kernel. It took a lower bound, at most the last boundary's."""
    boundaries = [np.float32([-1, 0, 0.5]), np.sort(floats(300)), np.float32([])]

    def function(x):
        return {"y": RAW.BoostedTreesBucketize(float_values=[x] * 3, bucket_boundaries=boundaries)}

    def formula(x):
        places = [np.minimum(np.searchsorted(b, x), max(len(b) - 1, 0)) for b in boundaries]
        return {"y": [tf.constant(each, tf.int32) for each in places]}

    calls = [{"x": np.float32([-9, -1, -0.5, 0, 0.2, 0.5, 9])}, {"x": floats(20)}]
    compare(function, *calls, oracle=formula, backends=REFERENCE)


def test_splitting_into_a_list():
    def function(x, lengths):
        uneven = tf.TensorArray(tf.float32, 3, infer_shape=False).split(x, lengths)
        even = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x[:4], [2, 2])
        return {"middle": uneven.read(1), "joined": uneven.concat(), "even": even.stack()}

    calls = [{"x": floats(sum(n), 2), "lengths": np.int64(n)} for n in ([1, 3, 2], [4, 0, 1])]
    model = Converted.of(function, calls, backends=REFERENCE).agrees(*calls)
    model.rejects({"x": floats(6, 2), "lengths": np.int64([1, 1, 1])}, "must add up to 6")
