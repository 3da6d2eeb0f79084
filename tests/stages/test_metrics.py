"""The gate's metrics give scikit-learn's numbers."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import invoke
from flat_models import convert_model, dense_formula, dense_model, dense_weights
from scipy.special import expit, softmax
from sklearn import metrics

from cellmill.base.errors import ConfigError, GateError
from cellmill.stages.gate.formulas import FORMULAS
from cellmill.stages.options import MetricOptions

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(300, 7)).round(1) * 2  # rounded, so that some tie
CLASSES = (LOGITS + RANDOM.normal(size=LOGITS.shape) * 2).argmax(1)
TAGS = (LOGITS + RANDOM.normal(size=LOGITS.shape) > 0).astype(int)
YES = TAGS[:, 0]


def ours(name, found, wanted, **options):
    return FORMULAS[name](found, wanted, MetricOptions(name, Path("data"), **options))


@pytest.mark.parametrize("form", ["logit", "probability", "two logits", "two probabilities"])
def test_a_binary_score(form):
    logit = LOGITS[:, :1] + 0.05
    pair = np.hstack([0 * logit, logit])
    found = {"logit": logit, "probability": expit(logit), "two logits": pair}.get(
        form, softmax(pair, 1)
    )
    chance = expit(logit[:, 0])
    assert ours("auc", found, YES) == pytest.approx(metrics.roc_auc_score(YES, chance))
    assert ours("log_loss", found, YES) == pytest.approx(metrics.log_loss(YES, chance))
    assert ours("accuracy", found, YES) == metrics.accuracy_score(YES, chance > 0.5)
    assert ours("accuracy", found, YES, threshold=0.3) == metrics.accuracy_score(YES, chance > 0.3)


@pytest.mark.parametrize("as_logits", [True, False])
@pytest.mark.parametrize("labels", [CLASSES, CLASSES[:, None], np.eye(7)[CLASSES]])
def test_a_score_for_each_class(as_logits, labels):
    logits = LOGITS + np.random.default_rng(1).normal(size=LOGITS.shape) * 1e-3
    chances = softmax(logits, 1)
    found = logits if as_logits else chances
    expected = metrics.roc_auc_score(CLASSES, chances, multi_class="ovr")
    assert ours("auc", found, labels) == pytest.approx(expected)
    assert ours("log_loss", found, labels) == pytest.approx(metrics.log_loss(CLASSES, chances))
    assert ours("accuracy", found, labels) == metrics.accuracy_score(CLASSES, chances.argmax(1))
    assert ours("recall_at_k", found, labels) == metrics.top_k_accuracy_score(CLASSES, chances, k=5)


def test_ties_tags_ids_and_errors():
    best_two = metrics.top_k_accuracy_score(CLASSES, LOGITS, k=2)
    assert ours("recall_at_k", LOGITS, CLASSES, k=2) == best_two
    ranked = np.argsort(LOGITS, 1, kind="stable")[:, ::-1]
    assert ours("recall_at_k", ranked, CLASSES, k=2) == best_two
    some = TAGS.any(1)
    chosen = np.eye(7, dtype=int)[ranked[:, :3]].sum(1)
    expected = metrics.recall_score(TAGS[some], chosen[some], average="samples")
    assert ours("recall_at_k", LOGITS, TAGS, k=3) == pytest.approx(expected)
    assert ours("auc", LOGITS, TAGS) == pytest.approx(metrics.roc_auc_score(TAGS, LOGITS))
    assert ours("rmse", LOGITS, TAGS) == pytest.approx(
        metrics.root_mean_squared_error(TAGS, LOGITS)
    )
    assert ours("rmse", LOGITS[:, :1], YES) == pytest.approx(
        metrics.root_mean_squared_error(YES, LOGITS[:, 0])
    )
    assert ours("accuracy", LOGITS, TAGS) == np.mean((LOGITS > 0) == TAGS)


@pytest.mark.parametrize(
    ("name", "found", "wanted", "options", "cause"),
    [
        ("auc", LOGITS[:, 0], 0 * YES, {}, "every class"),
        ("auc", LOGITS[:, 0], CLASSES, {}, "0 or 1"),
        ("log_loss", LOGITS, CLASSES + 1, {}, "from 0 to 6"),
        ("accuracy", LOGITS, CLASSES + 1, {}, "from 0 to 6"),
        ("accuracy", LOGITS.argmax(1), CLASSES + 1, {}, "count from 1"),
        ("accuracy", LOGITS.argmax(1), CLASSES + 10, {}, "no label is a class"),
        ("recall_at_k", LOGITS, CLASSES, {"k": 7}, "Set k"),
        ("accuracy", LOGITS, CLASSES, {"threshold": 0.3}, "two classes"),
        ("rmse", LOGITS, YES, {}, "do not fit"),
    ],
)
def test_labels_that_do_not_fit_are_refused(name, found, wanted, options, cause):
    with pytest.raises(ValueError, match=cause):
        ours(name, found, wanted, **options)


def test_scores_on_a_table_are_kept_listed_and_plotted(tmp_path, out):
    x = RANDOM.normal(size=(80, 6)).round(3) * 0.2
    models = [dense_weights(seed, outputs=1) for seed in (1, 2, 3)]
    churned = dense_formula(models[1], x)[:, 0] > np.median(dense_formula(models[1], x))
    lines = [
        f"{str(label).upper()};{';'.join(map(str, row))}"
        for label, row in zip(churned, x, strict=True)
    ]
    (tmp_path / "dev.csv").write_text("\n".join(["Churned;a;b;c;d;e;f", *lines]).replace(".", ","))
    metric = {"name": "auc", "data": str(tmp_path / "dev.csv"), "label": "churned", "margin": 0.01}
    expected = [metrics.roc_auc_score(churned, dense_formula(each, x)) for each in models]

    def train(number, **changes):
        model = dense_model(tmp_path / str(number), models[number])
        return convert_model(model, out, gate={"metrics": [metric | changes]})

    train(0), train(1)
    with pytest.raises(GateError, match="worse than the current") as refusal:
        train(2)
    name = "auc(churned) on dev.csv"
    rows = json.loads(invoke("versions", out, "--json").stdout)
    assert [row["scores"][name] for row in rows] == pytest.approx(expected[:2])
    assert name in (listing := invoke("versions", out).stdout) and f"{expected[0]:.4g}" in listing
    page = Path(refusal.value.result["report"])
    points = json.loads(page.with_suffix(".json").read_text())["history"][name]
    assert points == [[n, pytest.approx(x)] for n, x in zip([1, 2, None], expected, strict=True)]
    assert page.read_text().count("<circle") == 3
    with pytest.raises(ConfigError, match="threshold does not apply to auc"):
        train(2, threshold=0.2)
