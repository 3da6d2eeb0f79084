import json
import os
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import write_checkpoint
from flat_models import FlatModel, convert_model, dense_formula, dense_model, dense_weights

from cellmill.base.errors import ConfigError, ModelError
from cellmill.formats import compute_fingerprint
from cellmill.protos import tensorflow_pb2
from cellmill.runtime import load

OLD, NEW = dense_weights(0), dense_weights(1)
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(2, 6)


@pytest.fixture
def model(tmp_path):
    return dense_model(tmp_path / "model", OLD)


def assert_has_new_weights(result, x=X):
    y = load(result["bundle"]).run({"x": X})["y"]
    np.testing.assert_allclose(y, dense_formula(NEW, x), atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_replaces_the_weights_and_compiles_nothing(model, tmp_path, version):
    convert_model(model, tmp_path / "out")
    checkpoint = write_checkpoint(tmp_path / "newer.ckpt", NEW, version)
    result = convert_model(model, tmp_path / "out", {"checkpoint": str(checkpoint)})
    assert_has_new_weights(result)
    reused = {stage["name"] for stage in result["stages"] if stage["reused"]}
    assert {"myelin", "xla"} <= reused


def test_missing_and_misshapen_variables_are_listed_together(model, tmp_path):
    tensors = {"net/kernel": NEW["kernel"], "bias": NEW["bias"][:3]}
    checkpoint = write_checkpoint(tmp_path / "newer", tensors)
    with pytest.raises(ModelError) as raised:
        convert_model(model, tmp_path / "out", {"checkpoint": str(checkpoint)})
    message = str(raised.value)
    assert "'kernel' (float32[6, 20]) is missing; near matches: 'net/kernel'" in message
    assert "'bias' is float32[3], but the model needs float32[20]" in message
    assert '"kernel": "net/kernel"' in message


@pytest.mark.parametrize("rename", [{"kernel": "net/kernel", "bias": "net/bias"}, {"*": "net/*"}])
def test_rename_maps_the_models_names_to_the_checkpoints(model, tmp_path, rename):
    checkpoint = write_checkpoint(tmp_path / "newer", {f"net/{n}": x for n, x in NEW.items()})
    source = {"checkpoint": str(checkpoint), "rename": rename}
    assert_has_new_weights(convert_model(model, tmp_path / "out", source))


def test_a_rename_that_changes_nothing_is_an_error(model, tmp_path):
    source = {"checkpoint": str(write_checkpoint(tmp_path / "n", NEW)), "rename": {"kernal": "x"}}
    with pytest.raises(ConfigError, match="reads no variable 'kernal'"):
        convert_model(model, tmp_path / "out", source)


def test_learned_constants_must_be_accepted(tmp_path):
    mean = np.linspace(0.1, 0.6, 6)
    model = dense_model(tmp_path / "model", OLD, mean=mean)
    source = {"checkpoint": str(write_checkpoint(tmp_path / "newer", NEW))}
    with pytest.raises(ModelError, match=r"(?s)accept_stale_constants.*the constant 'mean'"):
        convert_model(model, tmp_path / "out", source)
    accepted = {**source, "accept_stale_constants": True}
    assert_has_new_weights(convert_model(model, tmp_path / "out", accepted), X - mean)


def test_adapted_bin_boundaries_count_as_learned(tmp_path):
    model = FlatModel()
    shifted = model.math("AddV2", model.input("x", [20]), model.variable("bias", OLD["bias"]))
    model.signature(["x"], {"bins": model.op("Bucketize", shifted, name="bins", T=np.float32)})
    model.meta.graph_def.node[-1].attr["boundaries"].list.f.extend([-0.3, 0.7])
    source = {"checkpoint": str(write_checkpoint(tmp_path / "newer", NEW))}
    with pytest.raises(ModelError, match="the constant 'bins'"):
        convert_model(model.save(tmp_path / "model"), tmp_path / "out", source)


def test_new_constants_compile_nothing(tmp_path):
    convert_model(dense_model(tmp_path / "a", OLD, mean=np.arange(6)), tmp_path / "out")
    result = convert_model(dense_model(tmp_path / "b", NEW, mean=-np.arange(6)), tmp_path / "out")
    assert next(stage for stage in result["stages"] if stage["name"] == "myelin")["reused"]
    assert_has_new_weights(result, X + np.arange(6))


def test_the_manifest_has_the_fingerprint_and_a_stale_one_is_reported(model, tmp_path):
    stale = tensorflow_pb2.FingerprintDef(saved_model_checksum=1, checkpoint_hash=2)
    (model / "fingerprint.pb").write_bytes(stale.SerializeToString())
    result = convert_model(model, tmp_path / "out")
    manifest = json.loads((Path(result["bundle"]) / "manifest.json").read_text())
    assert manifest["source"]["fingerprint"] == compute_fingerprint(model).to_json()
    (note,) = json.loads((Path(result["stages"][0]["path"]) / "notes.json").read_text())
    assert "fingerprint.pb disagrees" in note


@pytest.mark.parametrize("name", ["assets/words.txt", "variables/variables.data-00000-of-00001"])
def test_a_link_out_of_the_model_needs_the_config_to_name_its_place(model, tmp_path, name):
    outside = tmp_path / "elsewhere" / "file"
    outside.parent.mkdir()
    (model / "assets").mkdir()
    (model / "assets" / "words.txt").write_text("private")
    os.replace(model / name, outside)
    (model / name).symlink_to(outside)
    with pytest.raises(ModelError, match="outside its own folders"):
        convert_model(model, tmp_path / "out")
    result = convert_model(model, tmp_path / "out", {"resource_dirs": [str(outside.parent)]})
    assert (Path(result["bundle"]) / "resources/assets/words.txt").read_text() == "private"
