"""The comparison with the framework that made the source, which is on by default."""

import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from commands import invoke
from flat_models import FlatModel, convert_model
from shared_data import DENSE, ROOT

from cellmill.base.errors import ConfigError, ModelError, VerificationError
from cellmill.frontends.keras.source import KerasSource
from cellmill.frontends.tensorflow.source import SavedModelSource
from cellmill.graph.builder import Builder
from cellmill.protos.tensorflow_pb2 import SavedModel
from cellmill.runtime import load

STORED = ROOT / "tests" / "data" / "version1_extended"
KERAS = STORED / "2026-12-02.keras"  # saved by Keras 3.16.0, with a tanh layer


def as_saved_by(version, path):
    with zipfile.ZipFile(KERAS) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            is_metadata = name == "metadata.json"
            new.writestr(name, data.replace(b"3.16.0", version.encode()) if is_metadata else data)
    return path


def verdict(source, output, **sections):
    return convert_model(source, output, **sections)["verified"]["original"]


@pytest.fixture
def misreading(monkeypatch):
    """A front end that takes tanh for a sigmoid."""
    unary = Builder.unary
    monkeypatch.setattr(
        Builder, "unary", lambda b, op, x: unary(b, "sigmoid" if op == "tanh" else op, x)
    )


@pytest.fixture
def oracle(tmp_path, monkeypatch, originals):
    """Puts a script in the place of TensorFlow."""

    def replace_with(body):
        script = tmp_path / "oracle.py"
        script.write_text(f"def warm_up(release): pass\ndef open_model(settings): {body}\n")
        monkeypatch.setattr(
            SavedModelSource, "oracle", SavedModelSource.oracle._replace(script=script)
        )

    return replace_with


@pytest.mark.exhaustive
def test_the_release_that_saved_a_file_is_asked(originals, out):
    summary = invoke("convert", KERAS, "--output", out, "--xla", "none").stdout
    assert "matches Keras 3.16.0" in summary
    assert "x86-64-v4" not in summary


@pytest.mark.exhaustive
def test_a_misread_layer_fails_where_keras_is_installed(misreading, originals, out):
    with pytest.raises(VerificationError, match=r"(?s)against Keras 3\.16\.0.*misread"):
        convert_model(KERAS, out)
    assert not (out / "CURRENT").exists()


def test_installing_the_framework_runs_verification_again(oracle, out, monkeypatch):
    with monkeypatch.context() as before:
        before.delenv("WITH_ORIGINALS")
        assert verdict(DENSE, out) == "not compared with TensorFlow, which is not installed"
    oracle("raise OSError('no such op')")
    result = convert_model(DENSE, out)
    assert result["verified"]["original"].endswith("TensorFlow, which cannot load the model")
    assert any("no such op" in note for note in result["notes"])


def test_another_release_is_not_asked(originals, tmp_path, out):
    found = verdict(as_saved_by("3.10.0", tmp_path / "old.keras"), out)
    assert found.startswith("not compared with Keras 3.10.0, which saved it: this Python has 3.")


@pytest.mark.parametrize(
    "body", ["import os; os.abort()", "return 'TensorFlow 0', lambda *call: 1 / 0"]
)
def test_a_failing_framework_is_an_error_only_if_it_was_asked_for(oracle, body, tmp_path):
    oracle(body)
    assert verdict(DENSE, tmp_path / "auto").startswith("not compared with TensorFlow, which ")
    with pytest.raises(VerificationError, match="TensorFlow"):
        convert_model(DENSE, tmp_path / "asked", verify={"tensorflow": True})


def test_tensorflow_is_not_given_a_model_that_writes_files(oracle, tmp_path):
    oracle("raise SystemExit('it was opened')")
    model = FlatModel()
    model.signature(["x"], {"y": model.op("Relu", model.input("x", [None, 2], np.float32))})
    folder = model.save(tmp_path / "model")
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].graph_def.node.add(name="write", op="WriteFile")
    saved.meta_graphs[0].saver_def.restore_op_name = "write"
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    assert verdict(folder, tmp_path / "auto").endswith("would run the model's WriteFile op")
    with pytest.raises(ConfigError, match="WriteFile"):
        convert_model(folder, tmp_path / "asked", verify={"tensorflow": True})


def test_uncertain_meanings_need_that_release_or_cases(tmp_path, monkeypatch):
    read = KerasSource.load
    monkeypatch.setattr(
        KerasSource, "load", lambda self: replace(read(self), needs_comparison=["masks"])
    )
    with pytest.raises(ModelError, match=r"(?s)masks.*not installed.*verify\.cases"):
        convert_model(KERAS, tmp_path / "alone")
    case = shutil.copy(STORED / "output.npz", tmp_path / "serving_default.0.npz")
    convert_model(KERAS, tmp_path / "cases", verify={"cases": [str(case)]})
    assert load(tmp_path / "cases").version == 1
