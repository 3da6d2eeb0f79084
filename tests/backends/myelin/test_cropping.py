"""Only the part of a value that is read is computed."""

import numpy as np
import pytest
from myelin_cells import Sketch

from cellmill.backends.myelin.passes.cropping import crop
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.graph.ir import Cell
from cellmill.graph.validate import validate


def products(b, *outputs):
    return [step.split(", then")[0] for step in b.steps(*outputs) if step.startswith("product")]


def conv(b, x, width, columns, stride=1):
    filters, padding = b.w(width, width, x.shape[-1], columns), [(width // 2, width // 2)] * 2
    return b.conv(x, filters, [stride] * 2, [1, 1], padding)


def encoder_layer(b, x):
    """As Keras writes it: the dense layer sees the tokens of all samples as one axis."""
    n, t, width = x.shape
    hidden = b.add(b.matmul(b.reshape(x, [n * t, width]), b.w(width, width)), b.w(width))
    y = b.add(x, b.reshape(b.unary("tanh", hidden), x.shape))
    return b.sub(y, b.reshape(b.reduce("add", y, [2]), [n, t, 1]))


@pytest.mark.parametrize("last", [False, True])
def test_a_layer_computes_only_the_token_that_is_read(last):
    b = Sketch()
    x = b.x("n", "t", 24)
    token = b.slice_axis(encoder_layer(b, x), 1, x.shape[1] - 1 if last else 0, 1)
    assert products(b, token) == ["product [n, 24] over [24]"]
    b.agrees([token], {"n": 3, "t": 5}, {"n": 1, "t": 1}, {"n": 0, "t": 2})


def test_a_value_with_another_reader_is_computed_whole():
    b = Sketch()
    y = encoder_layer(b, b.x("n", 6, 24))
    for other in (y, b.slice_axis(y, 1, 1, 1)):
        assert products(b, b.slice_axis(y, 1, 0, 1), other) == ["product [6*n, 24] over [24]"]


@pytest.mark.parametrize(("side", "half"), [(8, 4), (7, 4)])
def test_strided_convolutions_of_width_one_thin_out_the_block_before(side, half):
    b = Sketch()
    x = b.x("n", side, side, 8)
    y = b.add(x, conv(b, b.unary("tanh", conv(b, conv(b, x, 1, 5), 3, 6)), 1, 8))
    outputs = [conv(b, y, 1, 3, 2), conv(b, y, 1, 4, 2)]
    sides = [int(step.split(", ")[1]) for step in products(b, *outputs)]
    assert sides == [side, half, half, half, half]
    b.agrees(outputs, {"n": 2})


def random_step(b, x, random):
    kind, shape = random.integers(7), list(x.shape)
    axis = int(random.integers(x.rank))
    if kind == 0:
        return b.transpose(x, random.permutation(x.rank).tolist())
    if kind == 1 and x.rank > 2 and axis:
        return b.reshape(x, [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]])
    if kind == 2 and shape[axis] in (4, 6, 24, 36):
        return b.reshape(x, [*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]])
    if kind == 3:
        kept = [1 if a == axis else dim for a, dim in enumerate(shape)]
        return b.sub(x, b.reshape(b.reduce("max", x, [axis]), kept))
    if kind == 4 and isinstance(shape[-1], int):
        return b.matmul(x, b.w(shape[-1], 4))
    if kind == 5 and x.rank == 4 and isinstance(shape[-1], int):
        return conv(b, x, int(random.choice([1, 3])), 6, int(random.integers(1, 3)))
    if kind == 6 and x.rank > 2:
        return b.matmul(x, b.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    return b.unary("tanh", x)


def random_slice(b, x, random):
    for axis in random.permutation(x.rank)[:2].tolist():
        if isinstance(length := x.shape[axis], int):
            start, step = int(random.integers(length) * random.integers(2)), random.integers(1, 4)
            count = random.integers(len(range(start, length, step))) + 1
            x = b.slice_axis(x, axis, start, int(count), int(step))
    return x


def test_random_chains_give_what_they_gave():
    changed = 0
    for seed in range(150):
        b, random = Sketch(), np.random.default_rng(seed)
        x = conv(b, b.x("n", 6, 4, 3), 1, 6)
        for _ in range(random.integers(1, 6)):
            x = random_step(b, x, random)
        cell = b.finish([random_slice(b, x, random)])
        validate(graph := crop(cell.graph))
        inputs = b.inputs(cell, {"n": 2})
        actual, expected = (
            Interpreter(each, b.values.__getitem__).run(inputs, {"n": 2})[0]
            for each in (Cell(graph), cell)
        )
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=f"seed {seed}")
        changed += "slice" not in [node.op for node in graph.nodes[-2:]]
    assert changed > 30
