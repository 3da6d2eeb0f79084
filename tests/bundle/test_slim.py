"""`myelin.slim`: a bundle with only the weights that native code reads."""

import numpy as np
import pytest
from flat_models import bundle_of, dense_formula, dense_model, dense_weights
from shared_data import TAGGER

from cellmill.base.errors import ConfigError, GateError, ModelError
from cellmill.pipeline import convert
from cellmill.runtime import load

WEIGHTS = {name: x / 20 for name, x in dense_weights(inputs=256, outputs=256).items()}
X = np.random.default_rng(0).normal(size=(3, 256)).astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "tolerance", "share"), [("float32", 1e-4, 1.1), ("int8", 0.2, 0.35)]
)
def test_it_is_as_small_as_its_weights_and_gives_the_same_results(tmp_path, kind, tolerance, share):
    myelin, verify = {"slim": True, "weights": kind}, {"rtol": tolerance, "atol": tolerance}
    model = dense_model(tmp_path / "model", WEIGHTS)
    config = {
        "source": str(model),
        "myelin": myelin,
        "verify": verify,
        "output": str(tmp_path / "out"),
    }
    convert(config)
    stored = (tmp_path / "out" / "versions" / "1" / "ArrayVariableStoreData").stat().st_size
    assert stored <= share * sum(x.nbytes for x in WEIGHTS.values())
    found = load(tmp_path / "out").run({"x": X})["y"]
    np.testing.assert_allclose(found, dense_formula(WEIGHTS, X), atol=tolerance)
    with pytest.raises(ModelError, match=r"myelin\.slim left out"):
        load(tmp_path / "out", "reference")
    with pytest.raises(ConfigError, match="set xla: none"):
        convert(config | {"xla": "all"})


def test_the_gate_still_sees_a_bad_weight(tmp_path):
    kernel = WEIGHTS["kernel"].copy()
    kernel[3, 5] = np.nan
    model = dense_model(tmp_path / "model", WEIGHTS | {"kernel": kernel})
    with pytest.raises(GateError, match="finite_weights"):
        bundle_of(model, tmp_path / "out", myelin={"slim": True})


def test_a_slim_tagger_tags_as_the_whole_one_does(tmp_path):
    sentence = [["The", "company", "opened", "an", "office", "."]]
    whole = load(bundle_of(TAGGER, tmp_path / "out")).annotate(sentence)
    assert (
        load(bundle_of(TAGGER, tmp_path / "out", myelin={"slim": True})).annotate(sentence) == whole
    )
