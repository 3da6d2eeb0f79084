"""Stages give up their big files to the version."""

import json
import shutil
from pathlib import Path

import luigi
import numpy as np
import pytest
from checkpoint_files import replace_file
from commands import invoke
from conversions import export, numbers, ran, seed_of, snapshot, write_config

from cellmill.base.digests import folder_digests
from cellmill.base.files import files_under
from cellmill.pipeline import ConvertVariables, convert
from cellmill.pipeline.publish import trimming
from cellmill.pipeline.workspace import Workspace

DATA = "ArrayVariableStoreData"


@pytest.fixture
def all_big(monkeypatch):
    monkeypatch.setattr(trimming, "_SMALLEST_BYTES", 100)


def size_of(folder):
    return sum(
        {path.stat().st_ino: path.stat().st_size for path in files_under(folder).values()}.values()
    )


def stage(result, name):
    return next(Path(each["path"]) for each in result["stages"] if each["name"] == name)


def test_an_output_is_little_more_than_its_bundles(config, model, out):
    (model / "assets").mkdir()
    for seed in (1, 2):
        (model / "assets" / "big").write_bytes(np.random.default_rng(seed).bytes(2 << 20))
        convert(config)
    assert 4 << 20 < size_of(out) < 1.2 * size_of(out / "versions")
    files = files_under(out / "versions").values()
    assert {(file.stat().st_mode & 0o222, file.stat().st_nlink) for file in files} == {(0, 1)}
    before = snapshot(out)
    assert (ran(convert(config)), snapshot(out)) == ([], before)


def test_a_later_stage_gets_the_files_back_from_the_version(config, out, all_big):
    first = convert(config)
    assert trimming.is_trimmed(stage(first, "convert") / DATA)
    assert ran(convert(config, ["gate.waive=signatures"])) == []
    planned = convert(config, ["verify.rtol=1e-3"], dry_run=True)
    second = convert(config, ["verify.rtol=1e-3"])
    assert ran(second) == ran(planned) == ["verify"]
    assert (seed_of(out), trimming.is_trimmed(stage(second, "convert") / DATA)) == (1, True)
    invoke("rollback", out)
    invoke("prune", out, "--keep", 0)
    assert (numbers(out), ran(convert(config))) == ([1], [])


@pytest.mark.exhaustive
def test_a_file_that_no_version_has_is_made_again(config, all_big, monkeypatch):
    monkeypatch.setattr(trimming, "_SMALLEST_BYTES", 0)  # the load stage's constants too
    convert(config)
    planned = convert(config, ["verify.rtol=1e-3"], dry_run=True)
    assert ran(convert(config, ["verify.rtol=1e-3"])) == ran(planned) == ["load", "verify"]


def test_damage_to_a_stage_does_not_reach_the_version(config, out, all_big):
    convert(config)
    before = folder_digests(out / "versions")
    for file in out.glob(f"stages/**/{DATA}"):
        file.write_bytes(b"damaged in place")
    assert {"convert", "verify"} <= set(ran(convert(config)))
    assert folder_digests(out / "versions") == before


@pytest.mark.exhaustive
@pytest.mark.parametrize("damage", [shutil.rmtree, lambda path: replace_file(path / DATA, b"x")])
def test_without_its_version_a_stage_runs_again(config, out, all_big, damage):
    damage(Path(convert(config)["bundle"]))
    result = convert(config)
    assert {"convert", "verify"} <= set(ran(result)) and "myelin" not in ran(result)
    assert (result["version"], seed_of(out)) == (2, 1)


def test_nothing_is_taken_from_a_running_conversion(config, model, out, all_big):
    with Workspace(out).scratch("run"):
        data = stage(convert(config), "convert") / DATA
    assert not trimming.is_trimmed(data)
    export(model, seed=2)
    convert(config)
    assert trimming.is_trimmed(data)


@pytest.mark.exhaustive
def test_a_task_that_requires_a_stage_gets_its_real_files(config, out, all_big):
    bundle = Path(convert(config)["bundle"])
    task = ConvertVariables(config=config)
    assert luigi.build([task], local_scheduler=True, log_level="ERROR")
    assert Path(task.output().path, DATA).read_bytes() == (bundle / DATA).read_bytes()


@pytest.mark.exhaustive
def test_a_users_stage_reads_a_whole_bundle(tmp_path, config, out, all_big, monkeypatch):
    (tmp_path / "copying_stage.py").write_text(
        "import shutil\nclass Copy:\n    def run(self, bundle, out):\n"
        f"        shutil.copy(bundle / '{DATA}', out)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    convert(config)
    write_config(tmp_path, "stages: copying_stage:Copy")
    assert [ran(convert(config)) for _ in range(2)] == [["copy"], []]
    files = json.loads((out / "versions" / "2" / "manifest.json").read_text())["files"]
    assert files[f"extras/copy/{DATA}"] == files[DATA]
