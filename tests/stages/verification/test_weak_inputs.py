"""Models on which naive inputs compare nothing: what is published is right on real inputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import weak_models as weak
from flat_models import convert_model

from cellmill.backends.myelin.targets import default_target
from cellmill.base.errors import VerificationError
from cellmill.graph.serialize import array_from_json
from cellmill.runtime import load

SCALED = [
    weak.normalised,
    weak.logarithm,
    weak.shrunk,
    weak.root,
    weak.small_weights,
    weak.large_weights,
]
HIDDEN = [weak.class_only, weak.dead_until_large, weak.gated, weak.thresholded]
LOSSY = [weak.mixed_scales, weak.mean_in_the_bias]
LOOSE = {"rtol": 0.05, "atol": 0.05}


def each(kinds, quick):
    rest = [pytest.param(kind, marks=pytest.mark.exhaustive) for kind in kinds[quick:]]
    return pytest.mark.parametrize("kind", [*kinds[:quick], *rest])


def convert(folder, weights="float32", verify=(), **sections):
    myelin = {"weights": weights, "targets": [default_target()]}
    return convert_model(
        folder, folder.with_name("out"), myelin=myelin, verify=dict(verify), **sections
    )


def refusal(folder, *arguments, **sections):
    with pytest.raises(VerificationError) as caught:
        convert(folder, *arguments, **sections)
    assert not (folder.with_name("out") / "CURRENT").exists()
    return caught.value


def real_error(result, x):
    native, exact = (load(result["bundle"], b).run({"x": x})["y"] for b in ("myelin", "reference"))
    return (np.abs(native - exact) / (1 + np.abs(exact))).max()


def case_of(folder, x):
    np.savez(folder / "case.npz", **{"in/x": x})
    return {"cases": [str(folder / "case.npz")]}


@each(SCALED, quick=2)
def test_int8_is_judged_by_the_error_that_real_inputs_would_show(kind, tmp_path):
    folder, x = weak.saved(kind, tmp_path)
    error = refusal(folder, "int8")
    (measured,) = {
        round(row["outputs"]["y"]["max_abs_error"], 4) for row in error.report["comparisons"]
    }
    result = convert(folder, "int8", LOOSE)
    assert result["verified"]["exercised"] == 1
    assert measured / 5 < real_error(result, x) < min(2 * measured, 0.05)


@each([*HIDDEN, *SCALED, *LOSSY], quick=3)
def test_float32_converts_with_every_weight_exercised(kind, tmp_path):
    result = convert(weak.saved(kind, tmp_path)[0])
    assert result["notes"] == []
    assert result["verified"] == {
        "compared_with": ["the NumPy reference"],
        "exercised": 1,
        "untested": [],
        "original": "not compared with TensorFlow, which is not installed",
    }


@each(HIDDEN, quick=1)
def test_int8_behind_dead_units_and_decisions_is_refused(kind, tmp_path):
    assert "verify.cases" in str(refusal(weak.saved(kind, tmp_path)[0], "int8"))


@each(LOSSY, quick=1)
def test_int8_that_is_far_off_only_on_real_inputs_is_refused_at_a_loose_tolerance(kind, tmp_path):
    folder, _ = weak.saved(kind, tmp_path)
    assert "the first layer that differs is hidden" in str(refusal(folder, "int8", LOOSE))


def test_a_layer_that_no_input_reaches_is_named(tmp_path):
    folder, x = weak.saved(weak.secret, tmp_path)
    error = refusal(folder, "int8", LOOSE)
    assert "weights of rare could not be tested" in str(error) and "verify.cases" in str(error)
    assert error.exit_code == 5 and "rare" in error.report["untested"]

    result = convert(folder)
    assert "rare" in result["notes"][0] and "usual" not in result["notes"][0]
    assert result["verified"]["exercised"] == pytest.approx(0.5, abs=0.02)
    assert convert(folder, "int8", LOOSE | case_of(tmp_path, x))["published"]


def test_the_gates_data_reaches_layers_too_and_is_stored_nowhere(tmp_path):
    folder, x = weak.saved(weak.secret, tmp_path)
    np.savez(tmp_path / "holdout.npz", **{"in/x": x, "labels": np.zeros_like(x)})
    gate = {"metrics": [{"name": "mean_error", "data": str(tmp_path / "holdout.npz"), "floor": 9}]}
    result = convert(folder, "int8", LOOSE, gate=gate)
    vector = json.loads((Path(result["bundle"]) / "vectors" / "cell0.json").read_text())
    assert not np.isin(array_from_json(vector["inputs"][0]), x).any()


def test_only_real_inputs_vouch_for_a_tolerance_below_the_weights_own_error(tmp_path):
    def damped(model):
        return model.by("Mul", model.math("Tanh", model.dense("head", model.x)), 4e-3), model.unit

    folder, x = weak.saved(damped, tmp_path)
    assert "only real inputs can show" in str(refusal(folder, "int8"))
    assert "head" in str(refusal(folder, "int8", case_of(tmp_path, 0 * x)))
    assert real_error(convert(folder, "int8", case_of(tmp_path, x)), x) < 1e-4


def test_enough_real_inputs_outweigh_generated_ones_that_are_wider(tmp_path):
    folder, x = weak.saved(lambda model: (model.dense("head", model.x), model.unit / 5), tmp_path)
    tight = {"rtol": 6e-3, "atol": 6e-3}
    assert "generated" in str(refusal(folder, "int8", tight | case_of(tmp_path, x[:2])))
    result = convert(folder, "int8", tight | case_of(tmp_path, x))
    assert "on yours and on milder ones" in result["notes"][0]


def test_a_close_decision_that_int8_tips_does_not_refuse_scores_that_fit(tmp_path):
    model = weak.Weak()
    scores = model.dense("head", model.x, 64)
    is_on = model.op("Cast", model.by("Greater", scores, 0), SrcT=np.bool_, DstT=np.int32)
    model.signature(["x"], {"y": scores, "on": is_on})
    model.meta.signature_def["serving_default"].outputs["on"].dtype = 3  # DT_INT32
    result = convert(model.save(tmp_path / "model"), "int8", LOOSE)
    assert "changed a class or an order" in result["notes"][0]


def test_an_overflow_is_named_with_its_layer_and_its_real_error(tmp_path):
    error = refusal(weak.saved(weak.overflowing, tmp_path)[0], "float16", LOOSE)
    assert "culprit/kernel holds 90000, which overflows float16" in str(error)
    assert "the first layer that differs is culprit" in str(error)
    assert "verify.rtol" not in str(error)
    assert all(row["outputs"]["y"]["max_abs_error"] > 1e9 for row in error.report["comparisons"])
