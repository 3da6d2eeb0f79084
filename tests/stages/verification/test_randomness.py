"""Models that draw random numbers are refused only where their results depend on them."""

import numpy as np
import pytest
from flat_models import FlatModel, convert_model, dense_weights

from cellmill.base.errors import ModelError

X = np.float32(np.random.default_rng(0).normal(size=(8, 6)))
KERNEL = dense_weights()["kernel"]


def with_dropout(folder, keep):
    """`keep` makes the chance that an element is kept, and gives it with its inputs' names."""
    model = FlatModel()
    x = model.input("x", [None, 6])
    chance, names = keep(model)
    shape = model.op("Shape", x, T=np.float32, out_type=np.int32)
    draws = model.op("RandomUniform", shape, name="drop/draw", T=np.int32, dtype=np.float32)
    mask = model.math("Floor", model.math("AddV2", chance, draws))
    kept = model.math("Mul", model.math("RealDiv", x, chance), mask)
    model.signature(["x", *names], {"y": model.math("MatMul", kept, model.variable("w", KERNEL))})
    return model.save(folder / "model")


def always(model):
    return model.constant(np.float32(0.9)), []


def by_input(model):
    return model.input("keep", []), ["keep"]


def case(folder, **inputs):
    arrays = {f"in/{name}": np.float32(x) for name, x in inputs.items()}
    np.savez(folder / "case.npz", **arrays, **{"out/y": X @ KERNEL})
    return {"cases": [str(folder / "case.npz")]}


def test_results_that_depend_on_a_draw_need_leave(tmp_path):
    folder = with_dropout(tmp_path, always)
    with pytest.raises(
        ModelError, match=r"in drop, and 'y' depends.*training=False.*random: allow"
    ):
        convert_model(folder, tmp_path / "out")
    result = convert_model(
        folder, tmp_path / "out", {"random": "allow"}, verify=case(tmp_path, x=X)
    )
    assert "random numbers change 'y'" in result["notes"][0]
    assert result["verified"]["compared_with"] == ["the NumPy reference"]


def test_leave_that_is_withdrawn_is_not_taken_from_an_earlier_run(tmp_path):
    folder = with_dropout(tmp_path, always)
    convert_model(folder, tmp_path / "out", {"random": "allow"})
    with pytest.raises(ModelError, match="draws random numbers"):
        convert_model(folder, tmp_path / "out")


def test_dropout_that_an_input_switches_off_converts_unless_the_cases_leave_it_on(tmp_path):
    folder = with_dropout(tmp_path, by_input)
    assert "where keep is 1.0" in convert_model(folder, tmp_path / "out")["notes"][0]
    result = convert_model(folder, tmp_path / "out", verify=case(tmp_path, x=X, keep=1))
    assert result["verified"]["compared_with"] == ["the NumPy reference", "verify.cases"]
    with pytest.raises(ModelError, match=r"depends on them, for case\.npz"):
        convert_model(folder, tmp_path / "out", verify=case(tmp_path, x=X, keep=0.5))
