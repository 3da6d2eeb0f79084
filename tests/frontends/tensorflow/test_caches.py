"""Loops that read a value which they also lengthen: their results, and that they compile."""

import numpy as np
import pytest
from tf_compare import compare, floats, tf

from cellmill.graph.partition import needs_host

WEIGHTS = [0.4 * floats(8, 8, seed=seed) for seed in range(3)]
POSITIONS = floats(9, 8)
CALLS = [
    {"x": floats(batch, length, 8), "n": np.array(trips, np.int32)}
    for batch, length, trips in [(2, 3, 4), (1, 1, 1), (3, 2, 0)]
]


def heads(x):
    return tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, 2, 4]), [0, 2, 1, 3])


def decode(x, n, goes_on=lambda h: True):
    def body(i, h, keys, values):
        query, key, value = (heads(h @ weights) for weights in WEIGHTS)
        keys, values = tf.concat([keys, key], 2), tf.concat([values, value], 2)
        scores = tf.nn.softmax(tf.matmul(query, keys, transpose_b=True))
        mixed = tf.reshape(tf.einsum("bhqk,bhkd->bhqd", scores, values), [-1, 8])
        return i + 1, tf.tanh(h + mixed + tf.gather(POSITIONS, tf.shape(keys)[2])), keys, values

    shapes = [tf.TensorShape(s) for s in ([], [None, 8], [None, 2, None, 4], [None, 2, None, 4])]
    first = 0, x[:, 0], heads(x), heads(-x)
    return tf.while_loop(lambda i, h, *_: (i < n) & goes_on(h), body, first, tuple(shapes))


def summaries(x, n):
    def body(i, rows):
        # Padding holds zeros, which would win a maximum, and whose logarithm spoils a sum.
        low = -tf.abs(rows) - 1
        place = tf.cast(tf.argmax(low, 1), tf.float32)
        logs = tf.debugging.check_numerics(tf.math.log(tf.abs(rows)), "logs")
        both = tf.cumsum(tf.concat([logs, rows], 1), 1)
        new = tf.reduce_max(low, 1) + place + tf.reduce_mean(both, 1) + rows[:, -1] + rows[:, 0]
        return [i + 1, tf.concat([rows, tf.sin(new)[:, None]], 1)]

    shapes = [tf.TensorShape([]), tf.TensorShape([None, None, 8])]
    return tf.while_loop(lambda i, _: i < n, body, [0, x], shapes)


def function(x, n):
    return {
        "counted": decode(x, n),
        "early": decode(x, 5, lambda h: tf.reduce_sum(h[0]) < 1),
        "summaries": summaries(x, n),
    }


@pytest.mark.parametrize(
    "backend",
    ["reference", *(pytest.param(b, marks=pytest.mark.exhaustive) for b in ("myelin", "xla"))],
)
def test_they_compile_and_give_tensorflows_results(backend):
    model = compare(function, *CALLS, backends=[backend])
    nodes = [node for s in model.plan.segments for node in model._cells[s.cell].graph.nodes]
    loops = [(node.op, needs_host(node)) for node in nodes if node.graphs]
    assert sorted(loops) == [("scan", False), ("scan", False), ("while", False)]
    model.rejects({"x": floats(1, 6, 8), "n": np.array(4, np.int32)}, "sizes do not fit")
