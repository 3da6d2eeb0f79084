"""Attention is one step that stores no scores, and gives what the separate steps give."""

import numpy as np
import pytest
from assertions import assert_close
from myelin_cells import Sketch, arena_bytes, compiled
from native_code import LEVELS_HERE

from cellmill.backends.reference.interpreter import Interpreter


def attend(b, query, key, value, masked=lambda scores: scores):
    """The result, and the weights."""
    scores = masked(b.matmul(query, b.transpose(key, [0, 1, 3, 2])))
    powers = b.unary("exp", b.sub(scores, b.reduce("max", scores, [3], keepdims=True)))
    weights = b.div(powers, b.reduce("add", powers, [3], keepdims=True))
    return b.matmul(weights, value), weights


def is_joined(b, *outputs):
    return any(step.startswith("attention") for step in b.steps(*outputs))


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_any_number_of_queries_and_keys(level):
    b = Sketch()
    operands, mask = [b.x("n", 2, "q", 9), b.x("n", 2, "k", 9), b.x("n", 2, "k", 70)], b.x("q", "k")

    def masked(scores):
        doubled = b.add(mask, b.reduce("max", mask, [0]))  # a step that comes after the product
        return b.add(b.mul(scores, 0.7), doubled)

    y = b.add(b.transpose(attend(b, *operands, masked)[0], [0, 2, 1, 3]), b.w(70))
    assert is_joined(b, y)
    shapes = [
        (1, 1, 1),
        (2, 7, 64),
        (1, 72, 65),
        (1, 3, 17),
        (1, 125, 200),
        (0, 3, 3),
        (1, 0, 3),
        (1, 3, 0),
    ]
    calls = (dict(zip("nqk", shape, strict=True)) for shape in shapes)
    b.agrees([y], *calls, targets=[level], threads=2)


def test_infinite_and_undefined_scores():
    b = Sketch()
    operands, mask = [b.x(1, 1, 17, 8), b.x(1, 1, 133, 8), b.x(1, 1, 133, 16)], b.x(17, 133)
    y, _ = attend(b, *operands, lambda scores: b.add(scores, mask))
    assert is_joined(b, y)
    cell = b.finish([y])
    inputs = b.inputs(cell, {})
    given = inputs[-1]
    given[0], given[1, :130], given[2, 3:], given[3] = -np.inf, -np.inf, -np.inf, -3.4028235e38
    given[4, 70], given[5, 0], given[6, 132], given[7, 100] = np.inf, np.nan, np.nan, 3e38
    (expected,) = Interpreter(cell, {}.__getitem__).run(inputs, {})
    assert np.isnan(expected).any(-1).sum() == 4
    assert_close(compiled(cell, {}).run(inputs, {})[0], expected, 2e-5, "attention")


def test_memory_does_not_grow_with_the_scores():
    b = Sketch()
    x = b.x(1, 1, "t", 16)
    assert arena_bytes(compiled(b.finish([attend(b, x, x, x)[0]]), {}), t=10_000) < 2_000_000


def test_weights_that_are_wanted_too_are_stored():
    b = Sketch()
    x = b.x(1, 2, 20, 16)
    y, weights = attend(b, x, x, x)
    assert not is_joined(b, y, b.unary("neg", weights))


def test_a_loop_may_attend_to_its_own_state():
    b = Sketch()
    last, _ = b.scan(2, [b.x(1, 1, 100, 16)], [], lambda _, x, __: ([attend(b, *x * 3)[0]], []))
    b.agrees(last, tolerance=2e-4)


def test_one_query_reads_a_growing_cache_where_it_is_returned():
    b = Sketch()
    new, past = b.x("n", 2, 1, 16), b.x(2, "n", 2, "t", 16)
    key, value = (b.concat([b.index(past, 0, side), new], 2) for side in (0, 1))
    outputs = [attend(b, new, key, value)[0], b.stack([key, value])]
    assert sum(step.startswith("copy") for step in b.steps(*outputs)) == 4
    b.agrees(outputs, {"n": 2, "t": 0}, {"n": 1, "t": 37})
