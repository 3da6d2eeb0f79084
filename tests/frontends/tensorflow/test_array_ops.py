"""Ops that move, index and make tensors, against TensorFlow."""

import numpy as np
import pytest
from array_cases import CALLS, MEASURED, MOVES, OTHERS
from tf_compare import Converted, compare, floats, tf


def results(cases, x, n):
    return {name: case(x, n) for name, case in cases.items()}


@pytest.mark.parametrize("cases", [MOVES, OTHERS], ids=["moves", "others"])
def test_all_is_compiled_with_free_sizes(cases):
    assert not compare(lambda x, n: results(cases, x, n), *CALLS).host_work


def test_sizes_from_the_data():
    compare(lambda x, n: results(MEASURED, x, n), *CALLS)


@pytest.mark.parametrize(
    "convert",
    [lambda x: x.astype("S6").astype(object), lambda x: x + 1j * x * x],
    ids=["strings", "complex"],
)
def test_moves_of_other_types(convert):
    calls = [{**call, "x": convert(call["x"])} for call in CALLS]
    compare(lambda x, n: results(MOVES, x, n), *calls, backends=["reference"])


def test_every_python_slice():
    ends = (None, -3, -1, 0, 2)
    slices = [slice(a, b, step) for a in ends for b in ends for step in (1, 2, -2)]
    calls = [{"x": floats(length)} for length in (0, 1, 2, 5)]
    compare(lambda x: {"y": [x[each] for each in slices]}, *calls, backends=["reference"])


def test_squeezing_drops_the_axis_of_a_one_row_slice():
    def function(x, y):
        return {"last": tf.squeeze(x[:, -1:]) - y, "first": tf.squeeze(x[:, :1]) - y}

    compare(function, *({"x": floats(n, t), "y": floats(n)} for n, t in [(3, 2), (2, 5), (4, 1)]))


def test_bad_indices_are_errors():
    def function(x, i):
        return {
            "rows": tf.gather(x, i[:1]),
            "points": tf.gather_nd(x, [i[1:3]]),
            "set": tf.tensor_scatter_nd_update(x, [i[3:4]], x[:1]),
            "window": tf.slice(x, [i[4], 0], [2, 2]),
        }

    def call(place=0, index=0):
        return {"x": floats(3, 2), "i": np.int32(np.eye(5)[place] * index)}

    model = Converted.of(function, [call()]).agrees(call())
    for place, index in [(0, 3), (0, -1), (2, 2), (3, 3), (4, 2)]:
        model.rejects(call(place, index), "out of range")


def test_the_size_of_a_slice_may_come_to_minus_one():
    def function(x, start):
        size = tf.shape(x)[0] - 3
        return {
            "fixed": tf.slice(x, [1, 0], [size, 2]),
            "moving": tf.slice(x, [0, start], [1, size]),
        }

    calls = [{"x": floats(rows, 4), "start": np.array(1, np.int32)} for rows in (5, 3, 2, 1)]
    compare(function, *calls[:3]).rejects(calls[3], "slicing")
