"""The blocks of `graph.nn` against their definitions in NumPy, with fixed and with free sizes."""

import itertools
import math

import numpy as np
import pytest

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.graph.builder import Builder
from cellmill.graph.nn import attention, contraction, indexing, shapes, windows

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape)


def run(block, *arrays, free=()):
    """`free` lists the axes of the first input whose sizes are symbols."""
    b = Builder()
    dims = [b.new_symbol() if axis in free else n for axis, n in enumerate(arrays[0].shape)]
    inputs = [b.input(x.dtype.name, x.shape if i else dims) for i, x in enumerate(arrays)]
    cell = b.finish([block(b, *inputs)])
    symbols = {str(dims[axis]): arrays[0].shape[axis] for axis in free}
    for constraint in cell.constraints:
        constraint.check(symbols)
    return Interpreter(cell, {}.__getitem__).run(list(arrays), symbols)[0]


def agree(found, wanted):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("free", [(), (1, 2)])
def test_a_transposed_convolution_spreads_a_nan_only_over_its_window(groups, free):
    x = floats(1, 3, 4, 4)
    x[0, 1, 2, 0] = np.nan
    for width, stride, gap, low in itertools.product(
        [1, 2, 3, 5], [1, 2, 3], [1, 2], [-1, 0, 1, 3]
    ):
        kernel, size = floats(width, 3, 3, 4), [3 * stride + 1, 7]
        wanted = np.zeros((1, *size, groups, 3))
        for i, j, k, m in np.ndindex(3, 4, width, 3):
            row, column = i * stride + k * gap - low, j * 2 + m - 1
            if 0 <= row < size[0] and 0 <= column < size[1]:
                terms = (kernel[k, m] * x[0, i, j]).reshape(3, groups, -1)
                wanted[0, row, column] += terms.sum(-1).T
        settings = {"strides": [stride, 2], "dilations": [gap, 1], "padding": [(low, 0), (1, 0)]}

        def block(b, x, kernel, settings=settings):
            size = [x.shape[1] * settings["strides"][0] + 1, 2 * x.shape[2] - 1]
            return windows.convolve_transposed(b, x, kernel, size, groups=groups, **settings)

        agree(run(block, x, kernel, free=free), wanted.reshape(1, *size, -1))


@pytest.mark.parametrize("free", [(), (1,)])
def test_pools_with_dilations_and_partial_windows(free):
    options = itertools.product([6, 7], [1, 2, 3], [1, 2], [(0, 0), (1, 1), (0, 2)], *[[0, 1]] * 2)
    for length, stride, gap, (low, high), ceil_mode, count_padding in options:
        x, span = floats(1, length, 1), 2 * gap + 1
        count = (math.ceil if ceil_mode else math.floor)((length + low + high - span) / stride) + 1
        count -= (count - 1) * stride >= length + low
        spans = [range(i * stride - low, i * stride - low + span, gap) for i in range(count)]
        real = [[x[0, p, 0] for p in places if 0 <= p < length] for places in spans]
        padded = [sum(p < length + high for p in places) for places in spans]
        means = [
            sum(r) / (n if count_padding else len(r)) for r, n in zip(real, padded, strict=True)
        ]
        settings = {"strides": [stride], "dilations": [gap], "padding": [(low, high)]}
        settings |= {"ceil_mode": ceil_mode, "count_padding": count_padding}
        for kind, wanted in (("max", list(map(max, real))), ("mean", means)):
            found = run(lambda b, x: windows.pool(b, kind, x, [3], **settings), x, free=free)  # noqa: B023
            agree(found.ravel(), np.array(wanted))


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("free", [(), (0, 1)])
def test_padding_as_in_numpy(mode, free):
    x = floats(3, 4)
    for margins in ([(1, 2), (0, 3)], [(7, 0), (5, 9)]):
        found = run(lambda b, x, m=margins: shapes.pad(b, x, m, mode), x, free=free)
        agree(found, np.pad(x, margins, mode))
    found = run(lambda b, x: shapes.pad(b, x, [(-1, 1), (0, -2)], mode), x, free=free)
    agree(found, np.pad(x[1:, :-2], [(0, 1), (0, 0)], mode))


@pytest.mark.parametrize(
    ("equation", "operands"),
    [
        ("ji", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("...ij,...jK", [(5, 2, 3), (1, 3, 4)]),
        ("bi,ij,bj->b", [(2, 3), (3, 4), (2, 4)]),
        ("bij, bjk -> bik", [(1, 2, 3), (5, 3, 4)]),
        ("i,i,i", [(3,), (3,), (3,)]),
    ],
)
def test_einsum_as_in_numpy(equation, operands):
    arrays = [floats(*shape) for shape in operands]
    found = run(lambda b, *xs: contraction.einsum(b, equation, *xs), *arrays)
    agree(found, np.einsum(equation, *arrays))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reading_and_adding_along_an_axis(axis):
    x, places, updates = floats(3, 4, 5), RANDOM.integers(0, 3, (2, 3, 4)), floats(2, 3, 4)
    where = list(np.indices(places.shape))
    where[axis] = places
    agree(run(lambda b, *xs: indexing.take_along(b, *xs, axis), x, places), x[tuple(where)])
    found = run(lambda b, *xs: indexing.put_along(b, *xs, axis, "add"), x, places, updates)
    np.add.at(x, tuple(where), updates)
    agree(found, x)


def test_causal_attention_with_grouped_heads():
    query, key, value = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)

    def block(b, *operands):
        return attention.attend(b, *operands, mask=attention.causal_mask(b, 3, 5, 2))[0]

    powers = np.exp(query @ key.repeat(2, 1).swapaxes(2, 3) / 8**0.5) * np.tri(3, 5, 2)
    agree(
        run(block, query, key, value), powers / powers.sum(-1, keepdims=True) @ value.repeat(2, 1)
    )
