"""Verification on made-up inputs, for models that make these hard to find."""

import json

import jax
import numpy as np
import pytest
from commands import invoke
from flat_models import FlatModel, bundle_of, convert_model, dense_weights
from jax_compare import specs, write

from cellmill.base.errors import VerificationError
from cellmill.graph.serialize import array_from_json


def with_number(model, op, value, number):
    return model.math(op, value, model.constant(np.float32(number)))


def nan_unless_zero(model, value):
    return model.math("Sqrt", model.math("Neg", model.math("Square", value)))


def saved(model, inputs, y, folder):
    model.signature(inputs, {"y": y})
    return model.save(folder / "model")


def test_inputs_that_magnify_rounding_give_way_to_others_with_a_note(tmp_path):
    model = FlatModel()
    x = model.math("Square", model.input("x", [None, 64]))
    whole, half = (model.math("Exp", with_number(model, "Mul", x, n)) for n in (15, 7.5))
    y = model.math("Sub", whole, model.math("Square", half))
    result = convert_model(saved(model, ["x"], y, tmp_path), tmp_path / "out")
    assert "verified on others" in result["notes"][0]
    assert "verified on others" in invoke("inspect", tmp_path / "out").stdout


def test_inputs_that_overflow_give_way_to_smaller_ones(tmp_path):
    model = FlatModel()
    x = model.math("Square", model.input("x", [None, 64]))
    y = with_number(model, "Mul", model.math("Square", with_number(model, "Mul", x, 1e10)), 1e19)
    bundle = bundle_of(saved(model, ["x"], y, tmp_path), tmp_path / "out")
    (vector,) = (bundle / "vectors").iterdir()
    (result,) = map(array_from_json, json.loads(vector.read_text())["outputs"])
    assert np.isfinite(result).all() and len(np.unique(result)) > 32


def test_an_overflow_is_noticed_in_bfloat16_too(tmp_path):
    def large(x):
        return (((x * x * 1e10) ** 2) * 1e19).astype("bfloat16")

    path = write(tmp_path / "f.jaxexport", large, *specs("n,64"))
    vector = json.loads((bundle_of(path, tmp_path / "out") / "vectors/cell0.json").read_text())
    assert np.isfinite(array_from_json(vector["outputs"][0])).all()


def test_zeros_do_not_stand_in_for_them(tmp_path):
    """Zeros are the only input that this model does not round, and they hide the int8 weights."""
    model = FlatModel()
    x = with_number(model, "Mul", model.input("x", [None, 64]), 1.1)
    rounded = with_number(model, "Sub", with_number(model, "AddV2", x, 1e5), 1e5)
    kernel = model.variable("kernel", dense_weights(inputs=64, outputs=64)["kernel"])
    folder = saved(model, ["x"], model.math("MatMul", rounded, kernel), tmp_path)
    with pytest.raises(VerificationError, match=r"(?s)differs in.*own rounding is too large"):
        convert_model(folder, tmp_path / "out", myelin={"weights": "int8"})
    assert not (tmp_path / "out" / "CURRENT").exists()


def test_xla_is_verified_as_it_is_compiled_for_serving(tmp_path):
    """XLM masks so. Without its optimisations, XLA gives NaN where the mask is not 0 or 1."""

    def weights(scores, mask):
        return jax.nn.softmax(scores - 1e30 * (1 - mask.astype("float32")))

    scores, mask = specs("n,15,15", "n,1,15")
    path = write(tmp_path / "f.jaxexport", weights, scores, mask.update(dtype="int32"))
    assert convert_model(path, tmp_path / "out", xla="all")["published"]


def test_floats_vary_though_the_integers_must_be_zero(tmp_path):
    model = FlatModel()
    x, n = model.input("x", [32]), model.input("n", [32], np.int32)
    zero = nan_unless_zero(model, model.op("Cast", n, SrcT=np.int32, DstT=np.float32))
    folder = saved(model, ["n", "x"], model.math("AddV2", x, zero), tmp_path)
    vector = json.loads((bundle_of(folder, tmp_path / "out") / "vectors/cell0.json").read_text())
    assert sorted(len(np.unique(array_from_json(each))) for each in vector["inputs"]) == [1, 32]


def test_inputs_of_one_number_are_a_last_resort_with_a_note(tmp_path):
    model = FlatModel()
    y = nan_unless_zero(model, model.input("x", [None, 8]))
    result = convert_model(saved(model, ["x"], y, tmp_path), tmp_path / "out")
    assert "'serving_default' took only generated inputs that repeat one" in result["notes"][0]


@pytest.mark.parametrize("mean", [0, 128])
def test_raw_pixels_are_centred_where_a_mild_bias_cancels_their_mean(mean, tmp_path):
    random, model = np.random.default_rng(0), FlatModel()
    kernel = np.float32(random.normal(size=(3, 32)) / 128)
    bias = np.float32(random.normal(size=32) * 0.3 - mean * kernel.sum(0))
    product = model.math("MatMul", model.input("x", [500, 3]), model.variable("kernel", kernel))
    y = model.math("AddV2", product, model.variable("bias", bias))
    folder = bundle_of(saved(model, ["x"], y, tmp_path), tmp_path / "out")
    (pixels,) = json.loads((folder / "vectors/cell0.json").read_text())["inputs"]
    np.testing.assert_allclose(array_from_json(pixels).mean(0), mean, atol=20)
