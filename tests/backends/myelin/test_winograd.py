"""Convolutions by Winograd's method."""

import numpy as np
import pytest
from myelin_cells import Sketch, arena_bytes, compiled
from native_code import LEVELS_HERE

from cellmill.backends.myelin import recipes
from cellmill.backends.myelin.schedule import winograd
from cellmill.backends.reference.interpreter import Interpreter


def conv(b, x, columns, padding=((1, 1), (1, 1))):
    return b.conv(x, b.w(3, 3, x.shape[-1], columns), [1, 1], [1, 1], padding)


def layouts(b, outputs, **options):
    return [packed.recipe["layout"] for packed in b.lowered(outputs, **options).packed_weights]


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_any_size_and_padding(level, monkeypatch):
    monkeypatch.setattr(recipes, "CHUNK", 1 << 12)
    b = Sketch()
    outputs = [
        b.maximum(b.add(conv(b, b.x("n", 12, 10, 48), 64), b.w(64)), 0.0),
        conv(b, b.x("n", "h", "w", 50), 70, [(2, 0), (0, 2)]),
        conv(b, b.x("n", 13, 15, 49), 48, [(0, 0), (0, 0)]),
    ]
    assert layouts(b, outputs).count("winograd") == 3
    calls = [{"n": n, "h": h, "w": w} for n, h, w in [(1, 1, 1), (3, 6, 9), (0, 2, 2), (1, 0, 3)]]
    b.agrees(outputs, *calls, targets=[level])


def test_a_large_image_is_done_in_bands():
    b = Sketch()
    x = b.x("n", "h", 60, 32)
    outputs = [b.add(conv(b, x, 32), x), conv(b, b.x("n", 22, 40, 32), 33)]
    outputs += [conv(b, b.x("n", 24, 40, 32), 32)]
    calls = [{"n": 2, "h": 13}, {"n": 1, "h": 4}, {"n": 1, "h": 0}, {"n": 3, "h": 1}]
    b.agrees(outputs, *calls, threads=2)
    b = Sketch()
    native = compiled(b.finish([conv(b, b.x(1, "h", 60, 32), 32)]), b.values)
    assert arena_bytes(native, h=1000) < 3 * (1000 * 60 * 32 * 4)


def test_a_loop_may_convolve_its_own_state():
    b = Sketch()
    filters = b.w(3, 3, 32, 32)

    def trip(index, carries, rows):
        inner = b.conv(carries[0], filters, [1, 1], [1, 1], [(0, 0)] * 2)
        return [b.dynamic_update(carries[0], inner, [0, 1, 1, 0])], []

    b.agrees(b.scan(2, [b.x(1, 26, 42, 32)], [], trip)[0])


def results(cell, b, x):
    return compiled(cell, b.values).run([x], {})[0]


def test_it_rounds_about_as_the_plain_product_on_even_data(monkeypatch):
    b = Sketch()
    cell = b.finish([conv(b, b.x(1, 12, 12, 64), 64)])
    x = 1000 + b.array("float32", (1, 12, 12, 64))
    padded = np.pad(x[0].astype(float), [(1, 1), (1, 1), (0, 0)])
    exact = sum(padded[i : i + 12, j : j + 12] @ b.values["w0"][i, j] for i, j in np.ndindex(3, 3))
    fast = results(cell, b, x)
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 65)
    plain = results(cell, b, x)
    assert np.std(fast - plain) > 0
    assert np.std(fast - exact) <= np.std(plain - exact)


def test_a_result_depends_only_on_its_own_window():
    b = Sketch()
    cell = b.finish([conv(b, b.x(1, 12, 12, 48), 48)])
    x = b.array("float32", (1, 12, 12, 48))
    x[0, 2, 3, 7], x[0, 7, 8, 0] = np.nan, 1e30
    (expected,) = Interpreter(cell, b.values.__getitem__).run([x], {})
    actual, huge = results(cell, b, x), np.abs(expected) > 1e10
    np.testing.assert_allclose(actual[~huge], expected[~huge], atol=1e-4)
    np.testing.assert_allclose(actual[huge], expected[huge], atol=1e23)


@pytest.mark.parametrize("huge", [-3.4028235e38, np.inf, -(2.0**31)])
def test_huge_inputs_give_the_plain_sum(huge):
    b = Sketch()
    x, padding = b.x("n", "h", 61, 32), [(1, 1), (0, 0)]
    channels_first = b.transpose(b.w(40, 32, 3, 3), [2, 3, 1, 0])
    outputs = [b.add(conv(b, x, 32), x), b.conv(x, channels_first, [1, 1], [1, 1], padding)]
    b.values["w0"] /= 100
    b.values["w1"] /= 100
    b.values["w1"][2] = (
        0  # as in a causal filter, so that some results beside a huge input are small
    )
    cell, sizes = b.finish(outputs), {"n": 2, "h": 15}
    (image,) = b.inputs(cell, sizes)
    image[0, 8:11, 20:23, 3] = image[1, -1, -1, -1] = image[1, 0, 0, 0] = huge
    expected = Interpreter(cell, b.values.__getitem__).run([image], sizes)
    for actual, wanted in zip(compiled(cell, b.values).run([image], sizes), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=1e-5)


def test_free_sizes_without_padding():
    b = Sketch()
    x = b.x("n", "h", "w", 32)
    for _ in range(2):
        x = b.pool("max", conv(b, x, 32, [(0, 0)] * 2), [3, 3], [2, 2], [(0, 0)] * 2)
    b.agrees([x], {"n": 1, "h": 17, "w": 30})


def test_narrow_weights_keep_the_plain_product():
    b = Sketch()
    assert "winograd" not in layouts(b, [conv(b, b.x(1, 12, 12, 48), 48)], weights="float16")
