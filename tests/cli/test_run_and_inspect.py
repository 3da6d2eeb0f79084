import json
import shutil

import numpy as np
import pytest
from commands import cellmill
from flat_models import FlatModel, dense_formula, dense_weights

WEIGHTS = dense_weights()


@pytest.fixture
def folder(bundle):
    """It holds the bundle's source, `model`, and its output, `out`."""
    return bundle.parents[2]


def run_on(x, folder, work, code=0):
    np.savez(work / "in.npz", x=x)
    files = ["--input", work / "in.npz", "--output", work / "y"]
    return cellmill("run", folder / "out", *files, code=code)


def test_run_writes_the_outputs_by_name(folder, tmp_path):
    run_on(np.ones((2, 6)), folder, tmp_path)
    expected = dense_formula(WEIGHTS, np.ones((2, 6)))
    np.testing.assert_allclose(np.load(tmp_path / "y")["y"], expected, atol=1e-5)


def test_run_refuses_a_wrong_size_with_the_signature(folder, tmp_path):
    done = run_on(np.ones((2, 5)), folder, tmp_path, code=2)
    assert "x: float32[n0, 6]" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "y").exists()


def test_inspect_describes_a_bundle(folder):
    assert "serving_default: myelin, reference" in cellmill("inspect", folder / "out").stdout
    description = json.loads(cellmill("inspect", folder / "out", "--json").stdout)
    assert description["version"] == 1
    assert description["cells"][0]["ops"]["matmul"] == 1


def test_inspect_tells_whether_a_model_converts(folder, tmp_path):
    assert "serving_default: all compiled" in cellmill("inspect", folder / "model").stdout
    archive = shutil.make_archive(tmp_path / "packed", "gztar", folder, "model")
    assert "serving_default: all compiled" in cellmill("inspect", archive).stdout
    model = FlatModel()
    odd = model.op("Frobnicate", model.input("x", [1]), name="a\x1b[2Jb")
    model.signature(["x"], {"y": odd})
    text = cellmill("inspect", model.save(tmp_path)).stdout
    assert "Does not convert" in text
    assert "Frobnicate" in text
    assert "\x1b" not in text
