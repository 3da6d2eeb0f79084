"""`checkpoint convert`, `diff`, and `inspect` on TensorFlow's files."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from assertions import assert_identical
from checkpoint_files import write_checkpoint
from commands import invoke
from conversions import KERNEL
from flat_models import convert_model, dense_model, dense_weights
from format_targets import ARRAYS, DATA
from safetensors.numpy import load_file, save_file
from shared_data import DENSE, needs_shared
from tensor_samples import GOLDEN

from cellmill.formats import CheckpointReader
from cellmill.frontends.tensorflow.description import describe, render

ASPECTS = ("program", "signatures", "assets", "weights")


def convert(*arguments, code=0):
    return invoke("checkpoint", "convert", *arguments, code=code)


def diff(first, second):
    return json.loads(invoke("diff", first, second, "--json").stdout)


def changed(report):
    names = [name for name in ASPECTS if report[name] and report[name]["changed"]]
    assert report["changed"] == bool(names)
    return names


def assert_same_checkpoint(first, second):
    first, second = CheckpointReader(first), CheckpointReader(second)
    assert first.type_names == second.type_names
    for name in first:
        assert_identical(second.get_tensor(name), first.get_tensor(name))


def test_a_chain_through_every_format_loses_nothing(tmp_path):
    start = path = write_checkpoint(tmp_path / "start", ARRAYS)
    for name, flags in (("a.npz", []), ("b", ["--format", "V1"]), ("c.safetensors", []), ("d", [])):
        convert(path, tmp_path / name, *flags)
        path = tmp_path / name
    assert [CheckpointReader(tmp_path / name).version for name in "bd"] == [1, 2]
    assert_same_checkpoint(start, path)


@needs_shared
@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
@pytest.mark.parametrize("sample", ["dtypes", "dtypes_rare", "shapes", "sliced", "names"])
def test_every_type_survives(sample, suffix, tmp_path):
    convert(GOLDEN / "v2" / sample, tmp_path / f"arrays.{suffix}")
    convert(tmp_path / f"arrays.{suffix}", tmp_path / "back")
    assert_same_checkpoint(GOLDEN / "v2" / sample, tmp_path / "back")


@pytest.mark.parametrize(("suffix", "load"), [("npz", np.load), ("safetensors", load_file)])
def test_other_libraries_read_the_result(suffix, load, tmp_path):
    convert(DENSE, tmp_path / f"w.{suffix}", "--exclude", "_CHECKPOINTABLE*")
    arrays = dict(load(tmp_path / f"w.{suffix}"))
    assert len(arrays) == 2
    assert_identical(arrays[KERNEL], CheckpointReader(DENSE).get_tensor(KERNEL))


def test_files_of_other_libraries_are_read(tmp_path):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez_compressed(tmp_path / "a.npz", columns=grid.T, swapped=grid.astype(">f4"), word="\xe9")
    convert(tmp_path / "a.npz", tmp_path / "a.safetensors")
    read = load_file(tmp_path / "a.safetensors")
    assert_identical(read["columns"], grid.T)
    assert_identical(read["swapped"], grid)
    narrow = {"brain": grid.astype(ml_dtypes.bfloat16), "byte": grid.astype("float8_e4m3fn")}
    save_file(narrow, tmp_path / "b.safetensors")
    convert(tmp_path / "b.safetensors", tmp_path / "b")
    assert_same_checkpoint(write_checkpoint(tmp_path / "expected", narrow), tmp_path / "b")


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", thing=np.array([{}]))
    assert "'thing'" in convert(tmp_path / "a.npz", tmp_path / "out", code=3).stderr


def test_all_unfit_tensors_are_listed_and_nothing_is_written(tmp_path):
    source = write_checkpoint(
        tmp_path / "in", {"a": np.uint64(1), "b": np.uint32(1), "c": np.int8(1)}
    )
    error = convert(source, tmp_path / "out" / "ckpt", "--to", "v1", code=3).stderr
    assert ["'a'" in error, "'b'" in error, "'c'" in error] == [True, True, False]
    assert list((tmp_path / "out").iterdir()) == []


def test_usage_errors(tmp_path):
    source = write_checkpoint(tmp_path / "in", ARRAYS)
    for arguments, message in (
        ([source], "--force"),
        ([tmp_path], "is a folder"),
        ([tmp_path / "a.npz", "--to", "v1"], "leave out .npz"),
        ([tmp_path / "a", "--to", "npz"], "end it in .npz"),
        ([tmp_path / "a", "--exclude", "typo"], "matches no tensor"),
    ):
        assert message in convert(source, *arguments, code=2).stderr
    convert(source, source, "--force", "--exclude", "text")
    assert set(CheckpointReader(source)) == set(ARRAYS) - {"text"}


@pytest.mark.parametrize(
    ("other", "aspects"),
    [(None, []), ("dense_tanh", ["program"]), ("dense_retrained", ["weights"])],
)
def test_diff_tells_a_new_program_from_new_weights(other, aspects, tmp_path):
    model = shutil.copytree(DENSE, tmp_path / "model")
    if other:
        shutil.copytree(DATA / other, model, dirs_exist_ok=True)
    assert changed(diff(DENSE, model)) == aspects
    text = invoke("diff", DENSE, model).stdout
    for name in ASPECTS:
        assert f"{name}: {'changed' if name in aspects else 'same'}" in text


def test_diff_sees_assets(tmp_path):
    model = shutil.copytree(DENSE, tmp_path / "model")
    (model / "assets").mkdir()
    (model / "assets" / "words").write_text("a\n")
    report = diff(DENSE, model)
    assert report["assets"]["changes"] == [{"name": "assets/words", "status": "added"}]


def test_diff_measures_each_tensor(tmp_path):
    same = {"same": np.float32([np.nan, 1])}
    old = {"w": np.float32([3, 4]), "id": np.int64(2**60), "gone": 0, "grown": [1], "cast": 1}
    new = {"w": np.float32([3, 5]), "id": np.int64(2**60 + 1), "new": 0, "grown": [1, 1]}
    old |= {"nan": 1.0, "text": [b"a", b"b"], "range": np.int8(-128), "wave": 1j}
    new |= {"nan": np.nan, "text": [b"a", b"c"], "range": np.int8(127), "wave": 3j, "cast": 1.0}
    paths = (
        write_checkpoint(tmp_path / "a", same | old),
        write_checkpoint(tmp_path / "b", same | new),
    )
    report = diff(*paths)
    assert report["program"] is None
    found = {
        change["name"]: (change["status"], change.get("differing"), change.get("max_difference"))
        for change in report["weights"]["changes"]
    }
    assert found == {
        "w": ("changed", 1, 1),
        "id": ("changed", 1, 1),
        "range": ("changed", 1, 255),
        "wave": ("changed", 1, 2),
        "nan": ("changed", 1, None),
        "text": ("changed", 1, None),
        "gone": ("removed", None, None),
        "new": ("added", None, None),
        "grown": ("reshaped", None, None),
        "cast": ("retyped", None, None),
    }
    line = "changed w  float32[2]  1 of 2 differ, by at most 1, relative 0.2"
    assert line in invoke("diff", *paths).stdout


@needs_shared
def test_diff_says_what_it_cannot_compare():
    sample = GOLDEN / "v2" / "object_graph"
    assert diff(sample, sample)["weights"]["skipped"] == ["batches/.ATTRIBUTES/ITERATOR_STATE"]


def test_diff_of_bundles(tmp_path):
    variants = {
        "first": (dense_weights(0), {"mean": [1] * 6}),
        "retrained": (dense_weights(1), {"mean": [2] * 6}),
        "other": (dense_weights(0), {"y": "z"}),
    }
    for name, (weights, options) in variants.items():
        convert_model(dense_model(tmp_path / f"{name}-model", weights, **options), tmp_path / name)
    first = tmp_path / "first"
    assert changed(diff(first, first / "versions" / "1")) == []
    retrained = diff(first, tmp_path / "retrained")
    assert (changed(retrained), len(retrained["weights"]["changes"])) == (["weights"], 3)
    assert changed(diff(first, tmp_path / "other"))[:2] == ["program", "signatures"]
    assert changed(diff(first, tmp_path / "first-model")) == []
    assert changed(diff(tmp_path / "retrained-model", first)) == ["weights"]


def test_inspect_describes_a_saved_model(tmp_path):
    model = shutil.copytree(DENSE, tmp_path / "model")
    description = json.loads(json.dumps(describe(model)))
    inputs = description["graphs"][0]["signatures"]["serving_default"]["inputs"]
    assert list(inputs.values()) == [{"dtype": "float32", "shape": [None, 5]}]
    assert description["checkpoint"]["tensors"][KERNEL] == {"dtype": "float32", "shape": [5, 6]}
    assert description["fingerprint"]["singleprint"] in render(description)
    assert "fingerprint.pb agrees" in render(description)
    shutil.copy(DATA / "dense_tanh" / "saved_model.pb", model)
    assert "DISAGREES with the files on saved_model_checksum" in render(describe(model))


def test_names_cannot_drive_the_terminal(tmp_path):
    path = write_checkpoint(tmp_path / "ckpt", {"a\x1b[2J\nb": 1.0})
    for arguments in (["inspect", path], ["diff", path, write_checkpoint(tmp_path / "empty", {})]):
        assert "a\\x1b[2J\\nb" in invoke(*arguments).stdout
