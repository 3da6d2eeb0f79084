"""Attention is one step that stores no scores, and gives what the separate steps give."""

import numpy as np
import pytest
from assertions import assert_close
from myelin_cells import Sketch, arena_bytes, compiled
from native_code import LEVELS_HERE

from cellmill.backends.myelin.passes.optimise import optimise
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.graph.nn.activations import log_softmax, softmax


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


def by_reciprocal(b, scores, _):
    peak = b.maximum(-np.inf, b.reduce("max", scores, [-1], keepdims=True))
    powers = b.unary("exp", b.sub(scores, peak))
    return b.mul(b.div(1, b.reduce("add", powers, [-1], keepdims=True)), powers)


def without_nan(b, scores, _):
    weights = softmax(b, scores)
    return b.select(b.ne(weights, weights), b.w(1), weights)


def safe(b, scores, _):
    counts = b.unary("not", b.eq(scores, -np.inf))
    is_masked = b.unary("not", b.reduce("max", counts, [-1], keepdims=True))
    return b.select(is_masked, 0, softmax(b, scores))


def flattened(b, scores, _):
    rows = b.reshape(scores, [-1, scores.shape[-1]])
    return b.reshape(softmax(b, rows), scores.shape)


SPELLINGS = {
    "reciprocal": by_reciprocal,
    "log_softmax": lambda b, scores, _: b.unary("exp", log_softmax(b, scores)),
    "NaN guard": without_nan,
    "safe softmax": safe,
    "times a mask": lambda b, scores, kept: b.mul(softmax(b, scores), b.cast(kept, "float32")),
    "selected": lambda b, scores, kept: b.div(b.select(kept, softmax(b, scores), 0), 0.9),
    "flattened": flattened,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_fused_and_keeps_its_own_nan(spelling):
    b = Sketch()
    query, key, value = b.x("n", 2, "q", 8), b.x("n", 2, 8, "k"), b.x("n", 2, "k", 80)
    bias, kept = b.x("q", "k"), b.x("n", 1, "q", "k", dtype="bool")
    scores = b.select(kept, b.add(b.matmul(query, key), bias), -np.inf)
    y = b.matmul(SPELLINGS[spelling](b, scores, kept), value)
    assert is_joined(b, y)
    cell, sizes = b.finish([y]), {"n": 2, "q": 75, "k": 70}
    inputs = *_, value, bias, kept = b.inputs(cell, sizes)
    kept[:, :, [0, 74]], kept[:, :, 1, :66] = False, False
    bias[2], bias[3, ::2], bias[4, 60:], value[1, 0, 69, 5] = -np.inf, np.nan, np.inf, np.nan
    (expected,) = Interpreter(cell, b.values.__getitem__).run(inputs, sizes)
    assert_close(compiled(cell, b.values).run(inputs, sizes)[0], expected, 2e-5, spelling)


def test_either_product_may_be_transposed():
    b = Sketch()
    query, key, value = b.x("n", 8, 20), b.x("n", 20, 8), b.x("n", 16, 20)
    weights = softmax(b, b.transpose(b.matmul(key, query), [0, 2, 1]))
    y = b.matmul(value, b.transpose(weights, [0, 2, 1]))
    assert is_joined(b, y)
    b.agrees([y], {"n": 2})


@pytest.mark.parametrize("queries", ["q", 1])
def test_grouped_heads_are_not_copied(queries):
    b = Sketch()

    def repeated(x):
        return b.reshape(b.broadcast(x, [x.shape[0], 2, 8, *x.shape[3:]]), [-1, 16, *x.shape[3:]])

    key, value = (repeated(b.x("n", 2, 1, "k", 16)) for _ in range(2))
    y, _ = attend(b, b.x("n", 16, queries, 16), b.mul(key, 0.5), value)
    native = b.agrees([y], {"n": 2, "q": 19, "k": 70})
    one_copy = 16 * 1000 * 16 * 4
    assert arena_bytes(native, n=1, q=1, k=1000) < one_copy / 2


NEAR_MISSES = {
    "also needed for the model's output": lambda b, s, v: [b.matmul(softmax(b, s), v), s],
    "not along the keys": lambda b, s, v: [b.matmul(b.transpose(softmax(b, s), [1, 0]), v)],
    "go through `sqrt`": lambda b, s, v: [b.matmul(b.unary("sqrt", softmax(b, s)), v)],
    "other than zero": lambda b, s, v: [b.matmul(b.select(b.lt(v, 0), softmax(b, s), 1), v)],
    "8 features": lambda b, s, v: [b.matmul(softmax(b, s), b.slice_axis(v, 1, 0, 8))],
    "are weights": lambda b, s, v: [b.matmul(softmax(b, s), b.w(20, 20))],
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_a_near_miss_stays_apart_and_says_why(reason):
    b, misses = Sketch(), []
    outputs = NEAR_MISSES[reason](b, b.matmul(b.x(20, 8), b.x(8, 20)), b.x(20, 20))
    optimise(b.finish(outputs).graph, misses=misses)
    assert [reason in miss.reason for miss in misses] == [True]
    assert not is_joined(b, *outputs)
    b.agrees(outputs)


def test_a_loop_may_attend_to_its_own_state():
    b = Sketch()
    last, _ = b.scan(2, [b.x(1, 1, 100, 16)], [], lambda _, x, __: ([attend(b, *x * 3)[0]], []))
    b.agrees(last, tolerance=2e-4)


def test_a_loop_body_may_use_constants_from_outside():
    b = Sketch()

    def layer(_, state, __):
        (x,) = state
        scores = b.matmul(x, b.transpose(x, [1, 0]))
        return [b.matmul(b.select(b.lt(-1, mask), softmax(b, scores), 0), x)], []

    mask = b.x(20, 20)
    last, _ = b.scan(2, [b.x(20, 16)], [], layer)
    assert is_joined(b, *last)
    b.agrees(last, tolerance=2e-4)


def test_one_query_reads_a_growing_cache_where_it_is_returned():
    b = Sketch()
    new, past = b.x("n", 2, 1, 16), b.x(2, "n", 2, "t", 16)
    key, value = (b.concat([b.index(past, 0, side), new], 2) for side in (0, 1))
    outputs = [attend(b, new, key, value)[0], b.stack([key, value])]
    assert sum(step.startswith("copy") for step in b.steps(*outputs)) == 4
    b.agrees(outputs, {"n": 2, "t": 0}, {"n": 1, "t": 37})
