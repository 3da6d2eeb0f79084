"""Recipes, their layouts, and narrow weights."""

import json

import numpy as np
import pytest
from assertions import allocating_less_than
from myelin_cells import Sketch, compiled

from cellmill.backends.myelin import recipes
from cellmill.base.errors import ConfigError
from cellmill.graph import dtypes


def packed_of(b, outputs, weights="float32", **options):
    return b.lowered(outputs, weights=weights, **options).packed_weights


def contents(b, packed):
    chunks = recipes.evaluate(packed, b.values.__getitem__)
    return np.concatenate(list(chunks)).reshape(packed.shape)


def composed(b):
    """Weights made by each kind of node that recipes take a window of, and by one other."""
    top = b.reverse(b.slice(b.reshape(b.w(900), [30, 30]), [1, 0], [9, 30], [3, 1]), 1)
    bottom = b.transpose(b.index(b.w(2, 30, 14), 0, 1), [1, 0])
    joined = b.reverse(b.concat([top, b.unary("tanh", bottom)], 0), 0)
    return b.div(b.slice_axis(joined, 0, 0, 12, 2), b.reduce("max", b.w(2, 30), [0]))


def test_panels_are_sixteen_columns_each_and_padded_with_zeros():
    b = Sketch()
    (packed,) = packed_of(b, [b.matmul(b.x("n", 3), b.w(3, 20))])
    panels = contents(b, packed)
    assert panels.shape == (1, 2, 3, 16)
    np.testing.assert_array_equal(np.hstack(panels[0]), np.pad(b.values["w0"], [(0, 0), (0, 12)]))


@pytest.mark.parametrize("weights", ["float32", "int8"])
@pytest.mark.parametrize("chunk", [7, 100])
def test_chunks_join_up_to_the_whole(monkeypatch, weights, chunk):
    b = Sketch()
    x, matrix = b.x("n", 12), composed(b)
    outputs = [b.matmul(x, matrix), b.mul(b.x(12, 30), matrix)]
    outputs += [b.matmul(b.x("n", 12), b.slice_axis(matrix, 1, 3, 2))]
    outputs += [b.conv(b.x("n", 5, 5, 6), b.w(2, 3, 3, 40), [1, 1], [1, 1], [(0, 0)] * 2, 2)]
    packed_weights = packed_of(b, outputs, weights)
    assert {"plain", "columns", "panels"} <= {packed.recipe["layout"] for packed in packed_weights}
    wholes = [contents(b, packed) for packed in packed_weights]
    b.agrees(outputs, {"n": 2}, weights=weights, tolerance=0.3 if weights == "int8" else 1e-4)
    monkeypatch.setattr(recipes, "CHUNK", chunk)
    for packed, whole in zip(packed_weights, wholes, strict=True):
        np.testing.assert_array_equal(contents(b, packed), whole)


@pytest.mark.parametrize("shape", [(1 << 13, 1 << 13), (1 << 22, 16)])
def test_memory_is_bounded_by_the_chunk(monkeypatch, shape):
    monkeypatch.setattr(recipes, "CHUNK", 1 << 20)
    b = Sketch()
    b.values["big"] = np.broadcast_to(np.float32(2), shape)
    weights = b.mul(b.variable("big", "float32", shape), 0.5)
    (packed,) = packed_of(b, [b.matmul(b.x(1, shape[0]), weights)])
    with allocating_less_than(6 * 4 * recipes.CHUNK):
        total = sum(chunk.sum(dtype=float) for chunk in recipes.evaluate(packed, b.values.get))
    assert total == 1 << 26


def test_requests_are_json_and_the_same_for_every_target():
    b = Sketch()
    outputs = [b.matmul(b.x("n", 12), composed(b))]
    (packed,) = packed_of(b, outputs)
    assert json.loads(json.dumps(packed.recipe)) == packed.recipe
    assert packed_of(b, outputs, level="aarch64") == (packed,)


@pytest.mark.parametrize("weights", ["float16", "bfloat16", "int8"])
def test_narrow_weights_are_rounded_once_and_multiplied_in_float32(weights):
    b = Sketch()
    cell = b.finish([b.matmul(b.x("n", 50), b.w(50, 90))])
    exact = b.values["w0"]
    exact[:, 3] = 0
    if weights == "int8":
        unit = np.maximum(abs(exact).max(0) / 127, 1e-30)
        rounded = np.rint(exact / unit) * unit
    else:
        rounded = exact.astype(dtypes.to_numpy(weights)).astype(np.float32)
    native = compiled(cell, b.values, weights=weights)
    for rows in (1, 9):
        x = b.array("float32", (rows, 50))
        np.testing.assert_allclose(native.run([x], {"n": rows})[0], x @ rounded, atol=1e-5)


def test_int8_does_not_hide_a_weight_that_is_not_finite():
    b = Sketch()
    cell = b.finish([b.matmul(b.x(1, 4), b.w(4, 5))])
    b.values["w0"][1, 2], b.values["w0"][0, 4] = np.nan, np.inf
    (y,) = compiled(cell, b.values, weights="int8").run([np.ones((1, 4), np.float32)], {})
    assert np.isfinite(y[0]).tolist() == [True, True, False, True, False]


def test_an_unknown_weight_type_is_refused():
    b = Sketch()
    with pytest.raises(ConfigError, match="int4"):
        packed_of(b, [b.x(1)], "int4")
