"""Seeded TensorFlow functions with free sizes, branches and loops, and calls for them.

A function is a list of steps. Each takes earlier matrices and adds one, so that any step can follow
any other. Many calls do not fit their function: there TensorFlow fails, and so must cellmill.
"""

import itertools
import random

import numpy as np
from tf_compare import floats, tf

SPECS = {
    "x": tf.TensorSpec([None, None], tf.float32, "x"),
    "y": tf.TensorSpec([None, None], tf.float32, "y"),
    "flag": tf.TensorSpec([], tf.bool, "flag"),
    "n": tf.TensorSpec([], tf.int32, "n"),
}


def rows(a):
    return tf.shape(a)[0]


def squeezed(a, b, given):
    """The rank after the squeeze decides which axis is summed."""
    total = tf.reduce_sum(tf.squeeze(a)[..., None], 0)
    return tf.reshape(total, [1, tf.size(total)])


def written_in_turn(a, b, given):
    array = tf.TensorArray(tf.float32, rows(a), clear_after_read=False).unstack(a)

    def step(i, array):
        return i + 1, array.write(i, array.read(i) + array.read(i - 1))

    return tf.while_loop(lambda i, _: i < rows(a), step, (1, array))[1].stack()


PLAIN = [
    lambda a, b, given: a + b,
    lambda a, b, given: tf.tanh(a * b),
    lambda a, b, given: tf.where(a > 0, a, b),
    lambda a, b, given: a - a[:1],
    lambda a, b, given: a * tf.constant([[0.5, -1.5, 2.0]]),
    lambda a, b, given: tf.broadcast_to(a, tf.shape(b)),
    lambda a, b, given: tf.matmul(a, b, transpose_b=True),
    lambda a, b, given: tf.concat([a, b], 0),
    lambda a, b, given: tf.transpose(a),
    lambda a, b, given: a[1:],
    lambda a, b, given: a[::-2, -2:],
    lambda a, b, given: a[-1][None],
    lambda a, b, given: a[: given["n"]],
    lambda a, b, given: tf.gather(a, [given["n"]]),
    lambda a, b, given: tf.reduce_sum(a, 0, keepdims=True),
    lambda a, b, given: tf.nn.softmax(a),
    lambda a, b, given: tf.cumsum(tf.pad(a, [[1, 0], [0, 0]])),
    lambda a, b, given: tf.tile(a, [2, 1]),
    lambda a, b, given: tf.reshape(a, [-1, 2]),
    lambda a, b, given: tf.reshape(a, tf.where(given["flag"], [-1, 1], [1, -1])),
    lambda a, b, given: tf.split(a, [given["n"], given["n"] * 0 - 1])[1],
    lambda a, b, given: tf.boolean_mask(a, tf.reduce_sum(a, 1) > 0),
    written_in_turn,
    squeezed,
    lambda a, b, given: tf.concat([a, tf.reduce_sum(tf.cos(a), 0, keepdims=True)], 0),
    lambda a, b, given: tf.concat([a, tf.tanh(tf.matmul(a[:, -1:], a, transpose_a=True))], 0),
]
CONDITIONS = [
    lambda a, given: given["flag"],
    lambda a, given: given["n"] > 0,
    lambda a, given: rows(a) > 1,
    lambda a, given: tf.reduce_any(a > 0),
]


def _branch(choose, depth, kinds):
    test, sides = choose.choice(CONDITIONS), [_steps(choose, 1, depth, kinds) for _ in range(2)]

    def branch(a, b, given):
        then, otherwise = (lambda side=side: side(a, b, given) for side in sides)
        return tf.cond(test(a, given), then, otherwise)

    return branch


def _loop(choose, depth, kinds):
    # A rank cannot change from trip to trip: such a call is refused.
    kinds = [kind for kind in kinds if kind is not squeezed]
    body, by_size = _steps(choose, 1, depth, kinds), choose.random() < 0.5

    def loop(a, b, given):
        trips = tf.minimum(rows(b), 2) if by_size else given["n"]
        return tf.while_loop(
            lambda i, _: i < trips,
            lambda i, now: (i + 1, body(now, b, given)),
            (0, a),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
        )[1]

    return loop


def _steps(choose, count, depth, kinds):
    steps = []
    for place in range(count):
        if depth and choose.random() < 0.4:
            step = choose.choice([_branch, _loop])(choose, depth - 1, kinds)
        else:
            step = choose.choice(kinds)
        steps.append((step, choose.randrange(place + 1)))

    def run(a, b, given):
        values = [b, a]
        for step, other in steps:
            result = step(values[-1], values[other], given)
            # Hides fixed sizes, so that TensorFlow refuses no function before it is called.
            values.append(tf.compat.v1.placeholder_with_default(result, [None, None]))
        return values[-1]

    return run


def random_function(seed):
    steps = _steps(random.Random(seed), 3, 2, PLAIN)
    return lambda **given: {"z": steps(given["x"], given["y"], given)}


def random_calls(seed, count):
    """Calls at sizes 0, 1 and more. In half of them, the two matrices have one shape."""
    choose, shapes = random.Random(seed), list(itertools.product([0, 1, 2, 3], [1, 2, 3, 3]))
    for number in range(count):
        first = choose.choice(shapes)
        yield {
            "x": floats(*first, seed=number),
            "y": floats(*(first if number % 2 else choose.choice(shapes)), seed=number + count),
            "flag": np.array(choose.random() < 0.5),
            "n": np.array(choose.randrange(3), np.int32),
        }
