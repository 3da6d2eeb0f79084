"""What a run says while it works, and when users' code fails."""

import itertools
import logging
import re
import time

import pytest
from commands import modules_after, start_cellmill
from conversions import debris, seed_of, write_config
from flat_models import FlatModel

from cellmill.backends.table import MYELIN
from cellmill.base import isolation
from cellmill.base.errors import CellmillError
from cellmill.graph.extensions import TENSORFLOW_OPS
from cellmill.pipeline import convert, convert_all, progress
from cellmill.stages import compile as compile_stage
from cellmill.stages.catalog import Stage

_modules = itertools.count()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes a module whose class `Own` has one line as a stage, a check and a transformer."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(line):
        name = f"users_code{next(_modules)}"
        (tmp_path / f"{name}.py").write_text(
            f"import os, sys, time\nclass Own:\n    def run(self, *given):\n        {line}\n"
            "    check = run\n"
        )
        return f"{name}:Own"

    return write


def test_a_long_stage_says_so_and_an_empty_one_is_noted(config, plugin, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "cellmill")
    use = plugin("time.sleep(0.5)")
    assert f"the stage own ({use}) wrote no file" in convert(config, {"stages": use})["notes"]
    assert re.search(r"model: still in the stage own after \d+ s", caplog.text)
    assert "running myelin" in caplog.text and "running xla" not in caplog.text


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("key", "step"), [("stages", "the stage own"), ("gate.checks", "the gate and publishing")]
)
@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("{}['x']", "KeyError"),
        ("open('/absent/x')", "FileNotFoundError"),
        ("sys.exit(0)", "SystemExit"),
    ],
)
def test_an_exception_names_its_plugin_and_model(config, plugin, key, step, line, kind):
    use = plugin(line)
    with pytest.raises(CellmillError, match=f"model: in {step}, the plug-in {use}.* {kind}"):
        convert(config, {key: use})


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_forked", [False, True])
def test_a_crash_stops_no_other_model(tmp_path, model, plugin, monkeypatch, caplog, is_forked):
    crashing = write_config(tmp_path, f"stages: {plugin('os.abort()')}", name="a", output="a")
    configs = [str(crashing), str(write_config(tmp_path, name="b", output="b"))]
    if is_forked:
        script = (
            f"import cellmill.pipeline as p; r = p.convert_all({configs}); assert r[0]['error']"
        )
        assert not {"luigi", "jax"} & modules_after(script, cwd=tmp_path)
    else:
        monkeypatch.setattr(isolation, "may_fork", lambda: False)
        caplog.set_level(logging.INFO, "cellmill")
        crashed, _ = convert_all(configs)
        assert crashed["error"] == "a: in the stage own, its process was killed by SIGABRT"
        assert crashed["report"] and "b: running verify" in caplog.text
    assert (seed_of(tmp_path / "b"), debris(tmp_path / "a")) == (1, [])


def test_nothing_goes_on_after_the_command_is_killed(tmp_path, model, plugin):
    use = plugin("print('here', flush=True); time.sleep(100)")
    configs = [write_config(tmp_path, f"stages: {use}", name=name, output=name) for name in "ab"]
    with start_cellmill("convert", *configs, path=[tmp_path]) as command:
        assert command.stdout.readline() == b"here\n"
        command.kill()
        command.communicate(timeout=60)  # the pipes close once every process has ended
    assert not (tmp_path / "a" / "CURRENT").exists()


def test_an_exception_in_an_op_names_its_plugin_node_and_model(tmp_path, monkeypatch):
    (tmp_path / "faulty_ops.py").write_text(
        "from cellmill.graph import register_op\nregister_op('Faulty')(lambda op: {}['key'])"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(TENSORFLOW_OPS, "entries", {})
    flat = FlatModel()
    flat.input("x", [None, 3])
    flat.op("Faulty", "x", name="the_node")
    flat.signature(["x"], {"y": "the_node"})
    source = {"model": flat.save(tmp_path / "flat"), "plugins": ["faulty_ops"]}
    message = (
        "ranker: in the stage load, the plug-in faulty_ops failed on Faulty at .*the_node.*Key"
    )
    with pytest.raises(CellmillError, match=message):
        convert({"name": "ranker", "source": source, "output": tmp_path / "out"})


def test_a_stage_in_the_background_has_its_own_time(config, monkeypatch):
    def slowly(function, compiler, *arguments):
        time.sleep(0.5)
        return {}, {}

    def wait_for_xla(stage, *arguments):
        if stage.arguments == (MYELIN,):
            time.sleep(0.7)
        elif stage.function == "transform":
            raise CellmillError("far enough")
        run(stage, *arguments)

    run = Stage.run
    monkeypatch.setattr(Stage, "run", wait_for_xla)
    monkeypatch.setattr(compile_stage, "call_isolated", slowly)
    (result,) = convert_all(config, {"xla": "all"})
    assert {stage["name"]: stage["seconds"] for stage in result["stages"]}["xla"] >= 0.5
