"""Every zoo model converts with default settings, and gives TensorFlow's results."""

import json
from pathlib import Path

import pytest
from assertions import assert_close
from shared_data import SHARED, ZOO, needs_shared, read_case

from cellmill.pipeline import convert
from cellmill.runtime import load

MODELS = sorted(path.parent.name for path in ZOO.glob("*/model")) or ["absent"]
pytestmark = needs_shared


def convert_by_default(model, output):
    # This variable changes with each test, and a changed environment gets a new JAX process.
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_CURRENT_TEST")
        return convert({"source": {"saved_model": str(model)}, "output": str(output)})


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_tensorflow(name, tmp_path):
    bundle = Path(convert_by_default(ZOO / name / "model", tmp_path / "out")["bundle"])
    cases = sorted((ZOO / name / "cases").glob("*.npz"))
    for backend in ("reference", "myelin", "xla"):
        model = load(bundle, backend)
        assert set(model.signatures) == {case.name.rsplit(".", 2)[0] for case in cases}
        for path in cases:
            inputs, expected = read_case(path)
            outputs = model.run(inputs, path.name.rsplit(".", 2)[0])
            assert outputs.keys() == expected.keys()
            for key, wanted in expected.items():
                wanted = wanted.astype(object) if wanted.dtype.kind == "S" else wanted
                assert_close(outputs[key], wanted, 1e-4, f"{backend} {path.name} {key}")
    for component in json.loads((bundle / "manifest.json").read_text())["components"].values():
        assert not {"matmul", "conv"} & set(component["host"])


@pytest.mark.parametrize(
    ("first", "second", "reused"),
    [
        ("models/zoo/k3_mlp_v1/model", "models/zoo/k3_mlp_v2/model", True),
        (
            "golden/tensorflow/saved_models/dense",
            "golden/tensorflow/saved_models/dense_tanh",
            False,
        ),
    ],
)
def test_compilers_are_reused_exactly_when_the_program_is_the_same(first, second, reused, tmp_path):
    convert_by_default(SHARED / first, tmp_path)
    result = convert_by_default(SHARED / second, tmp_path)
    stages = {stage["name"]: stage["reused"] for stage in result["stages"]}
    # The first pair differs only in its weights, and the second only in its program.
    assert (stages["myelin"], stages["xla"], stages["convert"]) == (reused, reused, not reused)
    assert result["version"] == 2
