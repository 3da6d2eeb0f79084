import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from commands import cellmill, luigi, results
from conversions import STAGES, numbers, ran, seed_of
from flat_models import FlatModel
from shared_data import ROOT

from cellmill.base.errors import CellmillError, ConfigError, FormatError, GateError
from cellmill.graph.extensions import TENSORFLOW_OPS
from cellmill.pipeline import convert
from cellmill.runtime import load


@pytest.fixture
def example(tmp_path, model, monkeypatch):
    home = shutil.copytree(ROOT / "examples" / "plugins", tmp_path / "plugins")
    monkeypatch.setenv("MODEL", str(model))
    monkeypatch.syspath_prepend(home)
    yield home / "plugins.yaml"
    sys.modules.pop("release_tools", None)


def test_the_example_is_cached_like_any_stage(example):
    result = convert(example)
    bundle = Path(result["bundle"])
    card = bundle / "extras" / "modelcard" / "CARD.md"
    assert ran(result) == [*STAGES, "modelcard"]
    assert card.read_text() == "Owner: the search team\nSignatures: serving_default\n"
    assert 'value: "search"' in (bundle / "MasterSpec").read_text()
    assert convert(example)["status"] == "unchanged"

    assert ran(convert(example, ["stages.0.options.owner=no"])) == ["modelcard"]
    example.with_name("card.txt").write_text("By {owner}")
    assert ran(convert(example)) == ["modelcard"]
    with example.with_name("release_tools.py").open("a") as module:
        module.write("# changed\n")
    assert ran(convert(example)) == ["transform", "modelcard"]
    assert numbers(bundle.parents[1]) == [1, 2, 3]

    card.unlink()
    with pytest.raises(FormatError, match=r"CARD\.md"):
        load(bundle)


def test_a_users_check_refuses_unless_waived(example):
    small = "gate.checks.0.options.megabytes=1e-3"
    with pytest.raises(GateError, match=r"the limit is 0\.001 MB"):
        convert(example, [small])
    assert convert(example, [small, "gate.waive=release_tools:SizeLimit"])["published"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("megabytes: 50", "megabytes: big", ":14: gate.checks.0.options.megabytes: expected a num"),
        ("owner:", "ownr:", ":10: stages.0.options.ownr: unknown option; did you mean 'owner'"),
        ("card.txt", "absent.txt", "absent.txt does not exist"),
        ("{team: search}", "{}", "transform.transformers.0.options.team: is missing"),
        (":ModelCard", ":Absent", ":9: stages.0.use: cannot load"),
        (":ModelCard", ":Label", "expected a class with a method run()"),
        (":ModelCard", ":ModelCard\n    name: verify", "another stage's name"),
        ("gate:", "gate:\n  metrics: {name: acuracy, data: .}", "did you mean 'accuracy'"),
    ],
)
def test_options_are_checked_before_anything_runs(example, old, new, message):
    example.write_text(example.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=re.escape(message)):
        convert(example)
    assert not example.with_name("build").exists()


def test_an_entry_point_under_luigi(example):
    package = example.with_name("tools-1.0.dist-info")
    package.mkdir()
    (package / "METADATA").write_text("Name: tools\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[cellmill.stages]\ncard = release_tools:ModelCard\n")
    example.write_text(example.read_text().replace("release_tools:ModelCard", "card"))
    task = ("--module", "cellmill.pipeline", "cellmill.Convert", "--config", example)
    assert "8 ran successfully" in luigi(*task, path=[example.parent]).stderr
    (result,) = results(cellmill("convert", example, "--json", path=[example.parent]))
    assert (result["status"], seed_of(result["bundle"])) == ("unchanged", 1)
    assert Path(result["bundle"], "extras", "card", "CARD.md").is_file()


def test_a_failing_stage_is_named(tmp_path, config, out, monkeypatch):
    (tmp_path / "faulty_stage.py").write_text("class Upload:\n  def run(self, bundle, out): 1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CellmillError, match=r"faulty_stage:Upload failed: ZeroDivisionError"):
        convert(config, ["stages=faulty_stage:Upload"])
    assert not (out / "CURRENT").exists()


def test_a_changed_plugin_is_verified_again(tmp_path, config, monkeypatch):
    """It may hold a host function, whose results no stored file shows."""
    module = tmp_path / "host_functions.py"
    module.write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    convert(config, ["source.plugins=host_functions"])
    module.write_text("# changed\n")
    assert ran(convert(config, ["source.plugins=host_functions"])) == ["load", "verify"]


def test_what_old_code_made_is_not_taken_for_the_new_codes(tmp_path, config, monkeypatch, caplog):
    module, changes = tmp_path / "stamping.py", ["stages=stamping:Stamp"]
    code = "class Stamp:\n  def run(self, bundle, out): (out / 'text').write_text({!r})"
    module.write_text(code.format("old"))
    monkeypatch.syspath_prepend(tmp_path)
    convert(config, changes)
    module.write_text(code.format("newer"))
    convert(config, changes)
    assert "stamping.py has changed" in caplog.text
    del sys.modules["stamping"]
    assert Path(convert(config, changes)["bundle"], "extras/stamp/text").read_text() == "newer"


def test_an_op_that_a_script_registers_is_not_served_stale(tmp_path, monkeypatch):
    def converted(factor):
        monkeypatch.setattr(TENSORFLOW_OPS, "entries", {})
        script.write_text(
            "from cellmill.graph import register_op\n"
            f"register_op('Scale')(lambda op: op.b.mul(op.value(0), {factor}))"
        )
        runpy.run_path(str(script), run_name="__main__")
        result = convert({"source": source, "xla": "none", "output": tmp_path / "out"})
        return result["status"], load(result["bundle"]).run({"x": [[1.0]]})["y"].item()

    script, flat = tmp_path / "script.py", FlatModel()
    flat.signature(["x"], {"y": flat.op("Scale", flat.input("x", [None, 1]))})
    source = flat.save(tmp_path / "flat")
    assert converted(2.0) == ("published", 2)
    assert converted(2.0) == ("unchanged", 2)
    assert converted(3.0) == ("published", 3)
