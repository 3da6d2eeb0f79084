import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import replace_file
from commands import cellmill
from conversions import INPUT, OUTPUT, STAGES, export, numbers, ran, seed_of, snapshot, write_config
from shared_data import DENSE

from cellmill.base import digests
from cellmill.base.errors import SourceNotReadyError
from cellmill.base.files import file_digest, files_under
from cellmill.pipeline import convert
from cellmill.runtime import load
from cellmill.stages.catalog import Stage


def test_a_dict_converts_to_what_tensorflow_computed(out):
    result = convert({"source": {"saved_model": DENSE}, "xla": False, "output": out})
    assert (result["status"], result["version"], ran(result)) == ("published", 1, STAGES)
    case = json.loads((DENSE / "expected.json").read_text())
    found = load(result["bundle"]).run(case["inputs"])[OUTPUT]
    np.testing.assert_allclose(found, case["outputs"][OUTPUT], atol=1e-5)
    files = files_under(Path(result["bundle"])).values()
    assert {(file.stat().st_mode & 0o222, file.stat().st_nlink) for file in files} == {(0, 1)}


def test_unchanged_input_writes_nothing(config, model, out):
    first, before = convert(config), snapshot(out)
    export(model, seed=1)
    again = convert(config)
    assert (again["status"], again["published"], ran(again)) == ("unchanged", False, [])
    assert (again["bundle"], again["report"]) == (first["bundle"], first["report"])
    assert snapshot(out) == before


def test_unchanged_input_imports_nothing_heavy(config):
    convert(config)
    imports = cellmill("convert", config, PYTHONPROFILEIMPORTTIME=1).stderr.splitlines()
    names = {line.rpartition("|")[2].strip() for line in imports}
    assert "yaml" in names
    assert not names & {"numpy", "luigi", "jax", "fsspec", "llvmlite", "google.protobuf"}


def test_new_weights_run_no_compiler_even_with_the_old_times(config, model, out):
    convert(config)
    times = snapshot(model)
    export(model, seed=2)
    for path, time in times.items():
        os.utime(path, ns=(time, time))
    assert ran(convert(config)) == ["load", "convert", "verify"]
    assert (seed_of(out), numbers(out)) == (2, [1, 2])


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ("verify.rtol=1e-3", ["verify"]),
        ("xla.model_name=other", ["transform", "verify"]),
        ("gate.waive=signatures", []),
        ("source.max_age=1d", []),
    ],
)
def test_an_option_reruns_only_what_reads_it(config, change, stages):
    convert(config)
    planned = convert(config, [change], dry_run=True)
    assert ran(planned)[:1] == stages[:1]
    done = ran(convert(config, [change]))
    assert done[:1] == stages[:1] and set(done) <= set(stages)


def test_the_weights_type_reaches_the_manifest_though_nothing_is_packed(config):
    convert(config, ["myelin=none"])
    bundle = convert(config, ["myelin=none", "myelin.weights=float16"])["bundle"]
    assert json.loads(Path(bundle, "manifest.json").read_text())["myelin_weights"] == "float16"


def test_a_dry_run_says_why_and_writes_nothing(config, model, out):
    assert ran(convert(config, dry_run=True)) == STAGES
    assert not out.exists()
    convert(config)
    before = snapshot(out)
    assert convert(config, dry_run=True)["status"] == "unchanged"
    planned = convert(config, ["verify.atol=0.5"], dry_run=True)
    assert planned["stages"][-1]["reason"] == "options changed: atol"
    export(model, seed=2)
    stages = convert(config, dry_run=True)["stages"]
    assert {stage["name"]: stage["reason"] for stage in stages if not stage["reused"]} == {
        "load": "inputs changed: weights",
        "convert": "inputs changed: weights",
        "verify": "if convert gives it new input",
    }
    assert snapshot(out) == before


def _flip(folder):
    path = max(
        files_under(folder).values(), key=lambda p: (p.name != "stage.json", p.stat().st_size)
    )
    data = path.read_bytes()
    replace_file(path, bytes([data[0] ^ 1]) + data[1:])


def _empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def _spoil_description(folder):
    (folder / "stage.json").write_text("[]")


@pytest.mark.parametrize("damage", [shutil.rmtree, _empty, _flip, _spoil_description])
def test_a_damaged_stage_is_rebuilt_and_makes_no_version(config, out, damage):
    for stage in convert(config)["stages"]:
        damage(Path(stage["path"]))
        assert ran(convert(config)) == [stage["name"]]
    assert (numbers(out), seed_of(out)) == ([1], 1)


def test_a_damaged_version_is_replaced_by_a_new_one(config, out):
    _flip(Path(convert(config)["bundle"]))
    result = convert(config)
    assert (result["version"], ran(result), seed_of(out)) == (2, [], 1)
    assert "version 1 is missing or damaged" in result["notes"][-1]


def test_a_source_that_changes_stops_the_run(config, model, out, monkeypatch):
    run = Stage.run

    def retrain_first(stage, *arguments):
        if stage.function == "convert":
            export(model, seed=2)
        run(stage, *arguments)

    monkeypatch.setattr(Stage, "run", retrain_first)
    with pytest.raises(SourceNotReadyError, match="changed during the run"):
        convert(config)
    assert not (out / "CURRENT").exists() and not (out / "stages" / "convert").exists()


@pytest.mark.exhaustive
def test_conversions_in_different_folders_are_byte_identical(tmp_path):
    bundles = []
    for seed, home in enumerate([tmp_path / "a", tmp_path / "another place" / "é"]):
        export(home / "model", seed=1)
        cellmill("convert", write_config(home), "--xla", "all", cwd=home, PYTHONHASHSEED=seed + 1)
        files = files_under(home / "out" / "versions" / "1")
        del files["provenance.json"]
        bundles.append({name: path.read_bytes() for name, path in files.items()})
    assert bundles[0] == bundles[1]
    assert {"myelin", "xla"} <= {name.split("/")[0] for name in bundles[0]}
    assert INPUT.encode() in bundles[0]["manifest.json"]


def test_a_digest_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    hashed = []
    monkeypatch.setattr(digests, "file_digest", lambda p: hashed.append(p) or file_digest(p))
    monkeypatch.setattr(digests, "_WORTH_A_WAIT_BYTES", 0)
    path, link = tmp_path / "weights", tmp_path / "link"
    path.write_bytes(b"old")
    digests.remembered_digest(path)
    digests.link_file(path, link)
    assert (digests.remembered_digest(link), hashed) == (file_digest(path), [path])
    time = path.stat().st_mtime_ns
    path.write_bytes(b"new")
    os.utime(path, ns=(time, time))
    assert digests.remembered_digest(link) == file_digest(path)
