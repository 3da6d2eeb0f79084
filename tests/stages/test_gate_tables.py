"""The gate on a table: the names of its columns and classes, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flat_models import FlatModel, convert_model, dense_formula, dense_model, dense_weights
from shared_data import SHARED, needs_shared

from cellmill.base.errors import ConfigError, GateError, InputError
from cellmill.runtime import load
from cellmill.stages.gate.formulas import FORMULAS
from cellmill.stages.options import MetricOptions

WEIGHTS = dense_weights(outputs=3)
X = np.random.default_rng(0).normal(size=(60, 6)).round(3) * 0.2
WEIGHTS["bias"] *= 0
Y = dense_formula(WEIGHTS, X)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y.argmax(1))


@pytest.fixture
def train(tmp_path, out):
    """Converts a model with a metric on a table, and gives the gate's report."""

    def convert(frame=FRAME, source=(), weights=WEIGHTS, x="x", waive=(), **metric):
        frame.to_csv(tmp_path / "dev.csv")
        model = dense_model(tmp_path / "model", weights, x=x)
        metric = {"name": "accuracy", "data": str(tmp_path / "dev.csv"), **metric}
        result = convert_model(model, out, source, gate={"metrics": [metric], "waive": [*waive]})
        with open(result["report"].removesuffix("html") + "json") as report:
            return json.load(report)["gate"]

    return convert


def test_the_header_names_a_wide_inputs_columns_for_good(train, out, tmp_path):
    (row,) = train(FRAME.assign(id=range(60), name="n"))["metrics"]
    assert (row["value"], row["status"]) == (1, "not gated")
    np.testing.assert_allclose(load(out).run(FRAME.iloc[:, ::-1])["y"], Y, atol=1e-5)
    swapped = FRAME[[*"bacdef", "label"]]
    with pytest.raises(GateError, match="column 1 of the input 'x' was 'a', and is 'b'"):
        train(swapped, waive=["signatures"])
    with pytest.raises(GateError, match="has lost its column names"):
        convert_model(tmp_path / "model", out)
    assert train(swapped, {"columns": {"x": list("abcdef")}})["metrics"][0]["value"] == 1


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.assign(weight=1),
        FRAME.drop(columns="c").assign(id=range(60)),
        FRAME.set_axis(["x1", "x10", "x2", "x3", "x4", "x5", "label"], axis=1),
    ],
)
def test_a_header_that_leaves_a_doubt_names_nothing(train, frame):
    with pytest.raises(InputError, match=r'source:\n +columns: \{"x": \['):
        train(frame)


@pytest.mark.parametrize(
    ("columns", "cause"), [({"z": ["a"]}, "no input 'z'"), ({"x": ["a", "b"]}, "names 2 columns")]
)
def test_configured_columns_must_fit_the_model(train, columns, cause):
    with pytest.raises((ConfigError, InputError), match=cause):
        train(source={"columns": columns})


def test_a_table_that_lost_a_column_is_refused_with_the_cause(train, caplog):
    train()
    with pytest.raises(GateError, match="has lost its column names"):
        train(FRAME.drop(columns="c"))
    assert "These 5 are in the table's order" in caplog.text


def test_a_version_without_names_is_compared_by_the_candidates(train, out, tmp_path):
    convert_model(dense_model(tmp_path / "first", WEIGHTS), out)
    with pytest.raises(GateError, match="worse than the current version's 1 "):
        train(weights=dense_weights(1, outputs=3), margin=0.1)


@pytest.mark.parametrize("name", ["accuracy", "auc", "log_loss"])
def test_class_names_score_as_their_numbers(train, name):
    expected = train(name=name)["metrics"][0]["value"]
    names = np.array(["High", "low", "none"])[FRAME.label]
    names[0] = names[0].upper()
    assert train(FRAME.assign(label=names), name=name)["metrics"][0]["value"] == expected
    unsorted = FRAME.assign(label=np.array(["low", "mid", "high"])[FRAME.label])
    with pytest.raises(GateError, match="the metric needs classes"):
        train(unsorted, name=name)
    report = train(unsorted, name=name, classes=["low", "mid", "high"])
    assert report["metrics"][0]["value"] == expected


@pytest.mark.parametrize(
    ("labels", "metric", "cause"),
    [
        (FRAME.label + 1, {}, "from 0 to 2"),
        (FRAME.label.where(FRAME.index != 4), {}, "row 6, column 'label': has no label"),
        (np.where(FRAME.label, "a", "b"), {}, "2 class names, and the model scores 3"),
        (FRAME.label, {"classes": [1, 2, 3]}, "'0' is none of its classes"),
        ([*range(59), sum(range(59))], {"name": "rmse"}, "row 61: its label is the others' sum"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(train, labels, metric, cause):
    with pytest.raises(InputError, match=cause):
        train(FRAME.assign(label=labels), **metric)


def test_a_changed_signature_is_the_gates_refusal_even_with_a_metric(train):
    train(floor=0.9)
    with pytest.raises(GateError, match="changes the input 'x'"):
        train(weights=dense_weights(inputs=5, outputs=3), floor=0.9)


def test_a_model_that_answers_only_nan_is_refused_without_a_metric(tmp_path, out):
    model = FlatModel()
    square = model.math("Square", model.input("x", [None, 2]))
    below = model.math("Sub", model.variable("w", np.float32([-1, -2])), square)
    model.signature(["x"], {"y": model.math("Sqrt", below)})
    with pytest.raises(GateError, match="finite_outputs: 'y' was NaN for every input"):
        convert_model(model.save(tmp_path / "model"), out)


def test_nan_in_an_output_that_is_not_scored_is_refused(tmp_path, out):
    model = FlatModel()
    x = model.input("x", [None])
    model.signature([x], {"y": model.math("Neg", x), "root": model.math("Sqrt", x)})
    (tmp_path / "dev.csv").write_text("x,label\n1,-1\n-4,4\n")
    metric = {"name": "rmse", "output": "y", "data": str(tmp_path / "dev.csv")}
    with pytest.raises(GateError, match="NaN for 1 of the 2 rows"):
        convert_model(model.save(tmp_path / "model"), out, gate={"metrics": [metric]})


def test_a_parquet_header_names_the_columns_too(tmp_path, out):
    FRAME.assign(name="n").to_parquet(tmp_path / "dev.parquet")
    metric = {"name": "accuracy", "data": str(tmp_path / "dev.parquet"), "floor": 1}
    convert_model(dense_model(tmp_path / "model", WEIGHTS), out, gate={"metrics": [metric]})
    np.testing.assert_allclose(load(out).run(FRAME.iloc[:, ::-1])["y"], Y, atol=1e-5)


def test_a_probability_that_rounding_took_past_one_is_no_logit():
    found, metric = np.float32([1.0000001, 0.2, -1e-7]), MetricOptions("accuracy", Path())
    assert FORMULAS["accuracy"](found, np.array([1, 0, 0]), metric) == 1


@pytest.mark.parametrize(("scale", "depth", "last"), [(1e24, 2, "Softmax"), (1e5, 9, "Neg")])
@pytest.mark.parametrize("has_metric", [False, True])
def test_finite_weights_that_overflow_are_refused(tmp_path, out, scale, depth, last, has_metric):
    """Also beside a user's metric, which may not notice."""
    model = FlatModel()
    value = model.input("x", [None, 6])
    for layer in range(depth):
        kernel = (dense_weights(layer, outputs=6)["kernel"] * scale).astype(np.float32)
        value = model.math("MatMul", value, model.variable(f"w{layer}", kernel))
    model.signature(["x"], {"y": model.math(last, value)})
    metrics = [{"name": "operator:is_not", "data": __file__, "floor": 0}] * has_metric
    with pytest.raises(GateError, match="finite_outputs: 'y' is NaN or infinite for ordinary"):
        convert_model(model.save(tmp_path / "model"), out, gate={"metrics": metrics})


@needs_shared
def test_an_exploded_training_is_refused_and_a_narrow_domain_is_not(tmp_path):
    hard = SHARED / "models" / "hard"
    with pytest.raises(GateError, match="finite_outputs"):
        convert_model(hard / "nightly" / "exploded.keras", tmp_path / "exploded")
    (saved,) = (hard / "verification" / "all_nan").rglob("saved_model.pb")
    assert convert_model(saved.parent, tmp_path / "sound")["status"] == "published"


def test_one_nan_answer_is_refused_though_the_metric_is_waived(train):
    with pytest.raises(GateError, match=r"NaN for 1 of the 60 rows of dev\.csv, first row 9"):
        train(FRAME.assign(c=FRAME.c.where(FRAME.index != 7)), waive=["accuracy"])


def test_no_cell_is_stored(train, out):
    train(FRAME.rename(columns={"a": "old"}))
    secret = FRAME.assign(old="s3cret")
    with pytest.raises(GateError, match="the current version cannot be scored"):
        train(secret, waive=["columns"], margin=0.1)
    with pytest.raises(InputError, match="s3cret"):
        train(secret, {"columns": {"x": ["old", *"bcdef"]}})
    with pytest.raises(InputError, match="s3cret"):
        train(FRAME.assign(label="s3cret"), classes=["p", "q", "r"], waive=["columns"])
    assert not [
        path for path in out.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()
    ]
