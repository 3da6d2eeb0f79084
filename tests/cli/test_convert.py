import json
import sys

import pytest
from commands import invoke, results, run
from conversions import STAGES, export, ran, seed_of, write_config

from cellmill.cli.main import COMMANDS
from cellmill.stages.catalog import Stage


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return export(tmp_path / "my modèle", seed=1)


@pytest.mark.parametrize("target", ["my modèle/", "my modèle/saved_model.pb"])
def test_a_model_needs_no_config(tmp_path, target):
    assert "add --output" in invoke("convert", target, code=2).stderr
    done = invoke("convert", target, "--output", "010", "--xla", "None")
    assert done.stdout.startswith("my modèle: published version 1\n")
    assert "running verify" in done.stderr and seed_of(tmp_path / "010") == 1
    assert "  myelin     ran in" in done.stdout and "  xla        off\n" in done.stdout
    assert "stays current" in invoke("convert", target, "-o", "010", "--set", "xla=none").stdout


@pytest.mark.exhaustive
def test_a_conversion_starts_one_process_for_jax(model, monkeypatch):
    """Importing JAX is most of a small conversion."""
    monkeypatch.delenv("KMP_DUPLICATE_LIB_OK", raising=False)  # a library sets it, when imported
    script = """import sys
from cellmill.cli.main import main
sys.addaudithook(lambda event, given: event == "subprocess.Popen" and print(given[1]))
main()"""
    flags = ["--output", "out", "--set", "verify.tensorflow=false"]
    assert run(sys.executable, "-c", script, "convert", model, *flags).count("isolation") == 1


def test_the_example(tmp_path):
    assert "would run" in invoke("convert", "--example", "--dry-run").stdout
    assert not (tmp_path / "build").exists()
    result = json.loads(invoke("convert", "--example", "--xla", "none", "--json").stdout)
    assert result["bundle"] == str(tmp_path / "build" / "tagger" / "versions" / "1")


@pytest.mark.exhaustive
def test_each_model_gets_a_line_and_one_failure_stops_no_other(tmp_path, model):
    configs = [
        write_config(tmp_path, name="late", source="absent", output="a"),
        write_config(tmp_path, "ouput: x", name="misspelt"),
        tmp_path / "missing.yaml",
        write_config(tmp_path, name="good", source=model),
        write_config(tmp_path, name="twin", source=model),
    ]
    done = invoke("convert", *configs, "--json", code=4)
    lines = results(done)
    assert [line["name"] for line in lines] == [config.stem for config in configs]
    assert [line["exit_code"] for line in lines] == [4, 2, 2, 0, 2]
    fields = {"name", "status", "error", "report", "version", "bundle", "published", "stages"}
    assert all(fields <= line.keys() for line in lines)
    assert ran(lines[3]) == STAGES and "also the output of good" in lines[4]["error"]
    assert "4 of 5 models failed" in done.stderr


def test_a_traceback_needs_debug(tmp_path, model, monkeypatch):
    monkeypatch.setattr(Stage, "run", lambda *_: {}["\x1b[2J"])
    config = write_config(tmp_path, source=model)
    plain = invoke("convert", config, code=1).stderr
    assert "internal fault: KeyError" in plain and "Traceback" not in plain
    assert "Traceback" in invoke("convert", config, "--debug", code=1).stderr
    assert "Traceback" in invoke("--debug", "convert", config, code=1).stderr


@pytest.mark.parametrize("command", ["versions", "rollback", "pin", "unpin", "prune --keep 1"])
def test_version_commands_leave_other_folders_alone(tmp_path, command):
    assert "has no versions" in invoke(*command.split(), "absent", code=2).stderr
    assert not (tmp_path / "absent").exists()


def test_help_lists_every_command():
    text = invoke("--help").stdout
    assert all(f"\n  {name} " in text for name in COMMANDS)
