import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import invoke
from conversions import (
    INPUT,
    OUTPUT,
    X,
    debris,
    expected,
    export,
    numbers,
    ran,
    report_of,
    seed_of,
    snapshot,
    weights,
    write_config,
    write_weights,
)

from cellmill.base.errors import ConfigError, FormatError, GateError, SourceNotReadyError
from cellmill.pipeline import convert
from cellmill.pipeline.config.reader import read_configs
from cellmill.pipeline.conversion import Conversion
from cellmill.pipeline.job import resolve_job
from cellmill.pipeline.publish.versions import Versions
from cellmill.runtime import load
from cellmill.stages import catalog, gate


@pytest.fixture
def train(config, model):
    def train_and_convert(seed, *changes, **options):
        export(model, seed)
        return convert(config, changes, **options)

    return train_and_convert


@pytest.fixture
def command(out):
    def run(name, *arguments, code=0):
        return invoke(name, out, *arguments, code=code).output

    return run


def test_a_rollback_holds_until_a_new_source(train, command, out, monkeypatch):
    train(1), train(2)
    command("rollback")
    assert train(2)["status"] == "withheld"
    monkeypatch.setattr(catalog, "_part_digest", lambda _: "after an upgrade")
    upgraded = train(2, "verify.rtol=1e-3")
    assert (len(ran(upgraded)), upgraded["version"], upgraded["published"]) == (6, 3, False)
    assert seed_of(out) == 1
    assert train(3)["published"]
    command("rollback")  # to the one that was current, not to the one before in number
    assert seed_of(out) == 1
    assert "no earlier version" in command("rollback", code=2)


def test_a_rollback_to_a_number_holds_all_later_sources(train, command, out):
    train(1), train(2), train(3)
    command("rollback", 1)
    assert not train(2)["published"] and not train(3)["published"]
    rows = json.loads(command("versions", "--json"))
    assert [(row["current"], row["held"]) for row in rows] == [(1, 0), (0, 1), (0, 1)]
    command("promote", 3)
    assert (train(3)["status"], seed_of(out)) == ("unchanged", 3)
    assert "has no version 9; it has 1, 2, 3" in command("rollback", 9, code=2)


def test_a_rollback_from_changed_options_holds_too(train, command):
    train(1), train(1, "verify.rtol=1e-3")
    command("rollback")
    assert not train(1, "verify.rtol=1e-3")["published"]


def test_a_source_that_comes_back_gets_its_version_back(train, command, out):
    train(1), train(2)
    result = train(1)
    assert (result["version"], result["published"], numbers(out)) == (1, True, [1, 2])
    command("rollback")
    assert seed_of(out) == 2


def test_a_pin_holds_against_every_run(train, command, out):
    train(1)
    command("pin")
    assert "pinned" in train(2)["notes"][-1]
    assert "current, pinned" in command("versions")
    assert (seed_of(out), numbers(out)) == (1, [1, 2])
    command("unpin")
    assert (train(2)["published"], seed_of(out), numbers(out)) == (True, 2, [1, 2])


def test_no_publish_makes_a_version_to_promote(train, command, out):
    assert train(1, publish=False)["status"] == "withheld"
    assert not (out / "CURRENT").exists()
    assert train(1)["published"]
    served = load(out)
    train(2, publish=False)
    command("promote", 2)
    served.reload()
    assert (served.version, train(1)["published"], seed_of(out)) == (2, False, 2)


def test_a_damaged_version_cannot_become_current(train, command, out):
    train(1), train(2)
    (out / "versions" / "1" / "ArrayVariableStoreData").unlink()
    assert "damaged" in command("rollback", code=3)
    assert "damaged" in command("promote", 1, code=3)
    assert seed_of(out) == 2


def test_prune_keeps_the_current_version_and_its_stages(train, command, out):
    for seed in (1, 2, 3):
        train(seed)
    command("rollback", 1)
    command("prune", "--keep", 1)
    assert (numbers(out), len(list(out.glob("stages/verify/*")))) == ([1], 1)
    assert len(list(out.glob("reports/*.html"))) == 1
    command("prune", "--keep", 0)
    assert (numbers(out), ran(train(1)), debris(out)) == ([1], [], [])
    assert train(4)["version"] == 4


def test_prune_takes_nothing_from_a_running_conversion(train, command, out, monkeypatch):
    train(1), train(2)
    check = gate.check

    def interfere(*arguments):
        monkeypatch.setattr(gate, "check", check)
        command("promote", 1)
        assert "A conversion is running" in command("prune", "--keep", 0)
        assert numbers(out) == [1, 2]
        return check(*arguments)

    monkeypatch.setattr(gate, "check", interfere)
    report = report_of(train(3))
    assert (report["compared_with"], seed_of(out)) == (1, 3)
    assert ran(train(3)) == []


def test_an_output_keeps_the_source_and_other_files(tmp_path, command, out):
    theirs = [out / name / "notes.txt" for name in (".", "tmp", "stages/load/x", "reports")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    config = write_config(tmp_path, source="out/versions/1")
    for seed in (1, 2):
        export(out / "versions" / "1", seed)
        convert(config)
    command("prune", "--keep", 0)
    assert (numbers(out), convert(config)["status"]) == ([1, 3], "unchanged")
    assert all(path.read_text() == "mine" for path in theirs)


def test_an_output_of_another_program_or_a_newer_cellmill_is_refused(config, out):
    out.mkdir()
    (out / "CURRENT").write_text("MANIFEST-000004")
    with pytest.raises(ConfigError, match="may not be cellmill's"):
        convert(config)
    (out / "CURRENT").unlink()
    (out / "cellmill-state.json").write_text('{"format_version": 7}')
    with pytest.raises(FormatError, match=r"version 7, .* up to version 1"):
        convert(config)
    assert len(list(out.iterdir())) == 1


def test_deleted_versions_are_published_again(train, out):
    train(1)
    shutil.rmtree(out / "versions")
    assert (train(1)["version"], seed_of(out)) == (2, 1)


def test_the_gate_refuses_infinite_weights_unless_waived(train, config, model, out):
    train(1)
    kernel, bias = weights(2)
    bias[0] = -np.inf
    write_weights(model / "variables" / "variables", kernel, bias)
    for _ in range(2):
        with pytest.raises(GateError, match="finite_weights") as caught:
            convert(config)
    result = caught.value.result
    assert (result["status"], result["exit_code"], ran(result)) == ("refused", 5, [])
    assert "NaN or infinite" in Path(result["report"]).read_text()
    assert (seed_of(out), numbers(out), debris(out)) == (1, [1], [])
    assert convert(config, ["gate.waive=finite_weights"])["published"]


def test_the_gate_refuses_what_breaks_callers_unless_waived(train):
    train(1)
    rename = f"source.aliases={{{INPUT}: x}}"
    with pytest.raises(GateError, match="has lost the input"):
        train(1, rename)
    assert train(1, rename, "gate.waive=signatures")["published"]


def test_the_gate_scores_against_the_current_version(tmp_path, train, out):
    def label(seed):
        np.savez(tmp_path / "labels.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": expected(seed)})

    label(1)
    write_config(tmp_path, "gate: {metrics: [{name: mean_error, data: labels.npz, margin: 0.1}]}")
    train(1)
    with pytest.raises(GateError, match="worse than the current version") as caught:
        train(2)
    report = report_of(caught.value.result)
    (metric,) = report["gate"]["metrics"]
    error = np.abs(expected(1) - expected(2)).mean()
    assert (metric["value"], metric["current"]) == pytest.approx((error, 0), abs=1e-5)
    floor = "gate.metrics.0.floor=0.01"
    assert train(1, floor)["status"] == "unchanged"
    label(2)  # new data runs the gate again, and nothing else
    with pytest.raises(GateError, match="above the limit"):
        train(1, floor)
    assert (train(2, floor)["published"], seed_of(out)) == (True, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_current_may_be_written_by_a_windows_shell(train, out, encoding):
    train(1), train(2)
    (out / "CURRENT").write_text("1\r\n", encoding)
    assert load(out).version == Versions(str(out)).current() == 1


def test_a_slow_run_does_not_replace_a_newer_export(tmp_path):
    config, output = write_config(tmp_path, source="exports"), tmp_path / "out"
    export(tmp_path / "exports" / "9", 9)
    slow = Conversion(resolve_job(*read_configs(config)))
    export(tmp_path / "exports" / "10", 10)
    assert convert(config)["published"]
    result = slow.finish()
    slow.end()
    assert (result["status"], seed_of(result["bundle"]), seed_of(output)) == ("withheld", 9, 10)

    shutil.rmtree(tmp_path / "exports" / "10")  # withdrawn, so 9 is the newest again
    assert convert(config)["published"] and seed_of(output) == 9


@pytest.mark.parametrize("rewriting", ["cut short", "emptied", ".tmp", ".old"])
def test_a_skipped_export_never_moves_production_back(tmp_path, out, rewriting):
    config, live = write_config(tmp_path, source="exports"), tmp_path / "exports" / "01-12-2026"
    export(tmp_path / "exports" / "30-11-2026", 1), export(live, 2)
    convert(config)
    unfinished = export(tmp_path / "exports" / "02-12-2026", 3) / "saved_model.pb"
    unfinished.unlink()
    assert convert(config)["status"] == "unchanged"  # a newer one may be skipped
    shutil.rmtree(unfinished.parent)
    if rewriting == "cut short":
        (live / "saved_model.pb").write_bytes(b"")
    elif rewriting == "emptied":
        shutil.rmtree(live), live.mkdir()
    else:
        live.rename(f"{live}{rewriting}")
    with pytest.raises(SourceNotReadyError, match="Version 1 stays current"):
        convert(config)
    assert (seed_of(out), numbers(out)) == (2, [1])
    export(live, 4)
    assert convert(config)["published"] and seed_of(out) == 4


def test_prune_keeps_the_way_back_and_not_what_was_rejected(train, command, out):
    train(1), train(2), train(3)
    command("rollback")
    assert "versions: none" in command("prune", "--keep", 3)
    before, planned = snapshot(out), command("prune", "--keep", 2, "--dry-run")
    assert "Would remove versions: 3." in planned and snapshot(out) == before
    assert command("prune", "--keep", 2) == planned.replace("Would remove", "Removed")
    train(4, publish=False)
    assert "versions: none" in command("prune", "--keep", 2)  # one that awaits its promotion
    command("rollback")
    assert (seed_of(out), numbers(out)) == (1, [1, 2, 4])
    assert not train(3)["published"]


@pytest.mark.parametrize("protocol", ["local", "memory"])
def test_a_store_whose_create_is_not_atomic_is_refused_at_once(tmp_path, config, out, protocol):
    with pytest.raises(ConfigError, match="only if absent in one atomic step"):
        convert(config, {"output": f"{protocol}://{out}"})
    assert not out.exists() and not (tmp_path / "cache" / "work").exists()


def test_the_summary_says_whether_quality_was_checked(tmp_path, config):
    assert "gate       quality was not checked" in invoke("convert", config).stdout
    np.savez(tmp_path / "labels.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": expected(1) + 0.5})
    write_config(tmp_path, "gate: {metrics: [{name: mean_error, data: labels.npz}]}")
    for _ in range(2):  # also when there is nothing to do
        assert "mean_error is 0.5 on labels.npz: not gated" in invoke("convert", config).stdout
    refused = invoke("convert", config, "--set", "gate.metrics.0.floor=0.1", code=5)
    assert "is 0.5 on labels.npz: refused (current 0.5, floor 0.1)" in refused.stderr
