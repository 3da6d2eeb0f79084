from dataclasses import replace

import numpy as np
import pytest
from flat_models import FlatModel, bundle_of, dense_formula, dense_model, dense_weights
from shared_data import DRAGNN_MODELS, SHARED, TAGGER, needs_shared

from cellmill.stages.gate import check
from cellmill.stages.options import GateOptions, MetricOptions

WEIGHTS = dense_weights()
X = np.random.default_rng(5).normal(size=(50, 6)).astype(np.float32) * 0.2


@pytest.fixture(scope="module")
def variant(tmp_path_factory):
    def make(weights=WEIGHTS, **changes):
        folder = tmp_path_factory.mktemp("gate")
        model = dense_model(folder / "model", weights, **changes)
        return bundle_of(model, folder / "out", gate={"waive": ["finite_weights"]})

    return make


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused_unless_waived(variant, value):
    bias = WEIGHTS["bias"].copy()
    bias[3] = value
    candidate = variant({**WEIGHTS, "bias": bias})
    assert check(candidate, None, GateOptions()).refusals == [
        "finite_weights: 'bias' has 1 NaN or infinite values of 20"
    ]
    waived = check(candidate, None, GateOptions(waive=("finite_weights",)))
    assert waived.passed
    assert waived.report["checks"][0]["status"] == "waived"


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"x": "z"}, "has lost the input 'x'"),
        ({"y": "z"}, "has lost the output 'y'"),
        ({"batch": 2}, "changes the input 'x' from float32[n0, 6] to float32[2, 6]"),
        ({"weights": dense_weights(outputs=3)}, "changes the output 'y'"),
    ],
)
def test_a_signature_that_breaks_callers_is_refused(variant, bundle, changes, fault):
    assert fault in "\n".join(check(variant(**changes), bundle, GateOptions()).refusals)


def test_a_signature_that_takes_more_is_no_break(variant, bundle):
    assert check(bundle, variant(batch=2), GateOptions()).passed


def test_callers_may_go_on_leaving_out_what_they_left_out(tmp_path):
    def scaled(kind):
        flat = FlatModel()
        inputs = [flat.input("x", [None, 2])]
        if kind == "absent":
            flat.constant(np.float32(2), name="scale")
        else:
            inputs.append(
                flat.input("scale", [], default=np.float32(2) if kind == "optional" else None)
            )
        flat.signature(inputs, {"y": flat.math("Mul", "x", "scale")})
        return bundle_of(flat.save(tmp_path / kind), tmp_path / f"{kind}-out")

    absent, optional, required = map(scaled, ["absent", "optional", "required"])
    assert check(optional, absent, GateOptions()).passed
    assert check(optional, required, GateOptions()).passed
    assert "needs the new input 'scale'" in check(required, absent, GateOptions()).refusals[0]
    assert "lost the default of" in check(required, optional, GateOptions()).refusals[0]


def test_accuracy_has_a_floor_and_a_margin(variant, bundle, tmp_path):
    labels = dense_formula(WEIGHTS, X).argmax(1)
    labels[:10] = (labels[:10] + 1) % 20
    np.savez(tmp_path / "dev.npz", **{"in/x": X, "labels": labels})
    metric = MetricOptions("accuracy", tmp_path / "dev.npz", floor=0.75)

    result = check(bundle, None, GateOptions(metrics=(metric,)))
    assert result.passed
    assert result.report["metrics"][0]["value"] == pytest.approx(0.8)
    (refusal,) = check(bundle, None, GateOptions(metrics=(replace(metric, floor=0.9),))).refusals
    assert "below the floor of 0.9" in refusal

    worse, margin = variant(dense_weights(1)), replace(metric, floor=None, margin=0.05)
    (refusal,) = check(worse, bundle, GateOptions(metrics=(margin,))).refusals
    assert "worse than the current version's 0.8" in refusal
    assert check(bundle, worse, GateOptions(metrics=(margin,))).passed
    assert check(worse, bundle, GateOptions(metrics=(replace(margin, waive=True),))).passed


def test_a_lower_mean_error_is_better(bundle, tmp_path):
    np.savez(tmp_path / "dev.npz", **{"in/x": X, "out/y": dense_formula(WEIGHTS, X) + 0.25})
    metric = MetricOptions("mean_error", tmp_path / "dev.npz", floor=0.3)
    result = check(bundle, None, GateOptions(metrics=(metric, replace(metric, floor=0.2))))
    assert [row["status"] for row in result.report["metrics"]] == ["passed", "refused"]
    assert result.report["metrics"][0]["value"] == pytest.approx(0.25, abs=1e-5)


def test_a_users_metric_gets_the_model_and_the_data(bundle, tmp_path, monkeypatch):
    (tmp_path / "own_metric.py").write_text(
        "def width(model, data):\n"
        "    return model.run({'x': [[0] * 6]})['y'].shape[1] + int(data.read_text())\n"
    )
    (tmp_path / "data").write_text("3")
    monkeypatch.syspath_prepend(tmp_path)
    options = GateOptions(metrics=(MetricOptions("own_metric:width", tmp_path / "data"),))
    assert check(bundle, None, options).report["metrics"][0]["value"] == 23


@needs_shared
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (TAGGER, {"tag_accuracy": 0.9075}),
        (DRAGNN_MODELS / "parser", {"uas": 0.4996, "las": 0.3555}),
    ],
)
@pytest.mark.exhaustive
def test_token_metrics_equal_the_originals(tmp_path, model, expected):
    bundle = bundle_of(model, tmp_path / "out")
    corpus = SHARED / "corpora" / "en_ewt-ud-test-300.conllu"
    options = GateOptions(metrics=tuple(MetricOptions(name, corpus) for name in expected))
    values = {row["name"]: row["value"] for row in check(bundle, None, options).report["metrics"]}
    assert values == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "output", "refusals"),
    [
        ("serving_default", "y", []),
        ("serving_default", "z", ["the new default signature, 'serving_default', has lost the"]),
        ("other", "y", ["callers that name no signature would now have to"]),
    ],
)
def test_a_second_signature_must_not_break_callers_that_name_none(tmp_path, name, output, refusals):
    model, bundles = FlatModel(), []
    value = model.math("Tanh", model.input("x", [2]))
    for signature, key in (("serve", "y"), (name, output)):
        model.signature(["x"], {key: value}, signature)
        folder = model.save(tmp_path / signature)
        bundles.append(bundle_of(folder, tmp_path / f"{signature}.out"))
    found = check(bundles[1], bundles[0], GateOptions()).refusals
    assert len(found) == len(refusals)
    assert all(wanted in refusal for wanted, refusal in zip(refusals, found, strict=True))
