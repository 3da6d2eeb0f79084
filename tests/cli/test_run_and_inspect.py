import json
import shutil

import numpy as np
import pytest
from commands import cellmill, invoke
from flat_models import FlatModel, bundle_of, dense_formula, dense_weights

from cellmill.runtime import load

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


def test_a_function_with_two_names_is_compiled_and_listed_once(tmp_path):
    model = FlatModel()
    y = model.math("Tanh", model.input("x", [None, 2]))
    for name in ("serve", "serving_default"):
        model.signature(["x"], {"y": y}, name=name)
    model.signature(["x"], {"z": model.math("Exp", "x")}, name="other")
    source = model.save(tmp_path / "model")
    bundle = bundle_of(source, tmp_path / "out")
    for path in (source, bundle):
        text = invoke("inspect", path).stdout
        assert text.count("\n  serve, serving_default") == text.count("\n  other") == 2
        assert "\n  serving_default" not in text
    assert len(list(bundle.glob("cells/cell*.json"))) == 2
    for name in ("serve", "serving_default"):
        np.testing.assert_allclose(load(bundle).run({"x": [[0, 1]]}, name)["y"], np.tanh([[0, 1]]))


def test_a_name_cannot_add_a_line(tmp_path):
    model = FlatModel()
    odd = model.op("Frob\nforged", model.input("x", [1]))
    model.signature(["x"], {"y": odd}, name="a")
    broken = invoke("inspect", model.save(tmp_path / "broken")).stdout
    del model.meta.signature_def["a"]
    model.signature(["x"], {"y\nforged": model.math("Tanh", "x")}, name="a\nforged")
    sound = invoke("inspect", model.save(tmp_path / "sound")).stdout
    assert "Does not convert" in broken and "all compiled" in sound
    assert "\nforged" not in broken + sound


def test_inspect_and_diff_take_archives_and_folders_of_exports(folder, tmp_path):
    for number in (9, 10):
        shutil.copytree(folder / "model", tmp_path / "exports" / str(number))
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder, "model")
    newest = tmp_path / "exports" / "10"
    assert f"SavedModel {newest}\n" in invoke("inspect", f"file://{tmp_path}/exports").stdout
    assert f"SavedModel {archive}\n" in invoke("inspect", archive).stdout
    report = json.loads(invoke("diff", archive, tmp_path / "exports", "--json").stdout)
    assert (report["a"]["path"], report["b"]["path"]) == (archive, str(newest))
    assert not report["changed"]
    assert "exprots: does not exist" in invoke("inspect", tmp_path / "exprots", code=3).stderr
