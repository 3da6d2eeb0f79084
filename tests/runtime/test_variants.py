"""Variants and defaults, as the caller of a bundle meets them."""

import numpy as np
import pytest
from flat_models import FlatModel, bundle_of

from cellmill.base.errors import InputError
from cellmill.runtime import load

SCALE = np.float32([[2, 3]])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """y = squeeze(x * scale), where `scale` has a default of one row."""
    folder, flat = tmp_path_factory.mktemp("variants"), FlatModel()
    x = flat.input("x", [None, 2])
    flat.input("scale", [None, 2], default=SCALE)
    flat.signature([x, "scale"], {"y": flat.math("Squeeze", flat.math("Mul", x, "scale"))})
    return load(bundle_of(flat.save(folder / "model"), folder / "out"))


def rows(count):
    return np.arange(2 * count, dtype=np.float32).reshape(count, 2) + 1


def test_each_call_gets_its_variant_also_once_a_shape_repeats(model):
    for count, scales in [(3, 3)] * 3 + [(1, 1)] * 3 + [(3, 1)] * 3 + [(1, 4), (0, 1), (3, 3)]:
        y = model.run({"x": rows(count), "scale": -rows(scales)})["y"]
        np.testing.assert_array_equal(y, np.squeeze(rows(count) * -rows(scales)), strict=True)
    with pytest.raises(InputError, match="axis 0 must have size"):
        model.run({"x": rows(3), "scale": rows(2)})


@pytest.mark.parametrize("count", [1, 3])
def test_an_input_with_a_default_may_be_left_out(model, count):
    instance = model.instance(shapes={"x": (count, 2)})
    instance["x"] = rows(count)
    instance.compute()
    for y in (instance["y"], model.run({"x": rows(count)})["y"]):
        np.testing.assert_array_equal(y, np.squeeze(rows(count) * SCALE), strict=True)
    with pytest.raises(InputError, match="'x' is missing"):
        model.run({"scale": SCALE})


def test_a_variant_is_verified_though_its_cell_takes_only_what_the_host_gave(tmp_path):
    """The cell after `Unique` asserts that its operands fit together, as no random ones do."""
    flat = FlatModel()
    x, scale = flat.input("x", [None]), flat.input("scale", [None])
    axis = flat.constant(np.int32(0))
    unique = flat.op("Unique", flat.math("Exp", x), T=np.float32, out_idx=np.int32)
    again = flat.math("Log", flat.op("GatherV2", unique, f"{unique}:1", axis))
    off = flat.math("SquaredDifference", again, x)
    fit = flat.op("All", flat.math("Less", off, flat.constant(np.float32(1e-9))), axis)
    y = flat.math("Mul", again, scale, "^" + flat.op("Assert", fit))
    flat.signature([x, scale], {"y": y})
    model = load(bundle_of(flat.save(tmp_path / "model"), tmp_path / "out"))
    y = model.run({"x": np.float32([3, 1, 3]), "scale": np.float32([2])})["y"]
    np.testing.assert_allclose(y, [6, 2, 6], rtol=1e-6)
