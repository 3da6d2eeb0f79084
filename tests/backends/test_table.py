"""A new back end is a class and a row: nothing else has to know its name."""

import json
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from flat_models import dense_formula, dense_model, dense_weights
from shared_data import ROOT

from cellmill.backends.interface import CompileOptions, Compiler
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.backends.table import BACKENDS, COMPILERS
from cellmill.bundle.artifacts import Artifact
from cellmill.graph.serialize import cell_from_json, cell_to_json
from cellmill.pipeline import convert
from cellmill.runtime import load
from cellmill.stages import catalog


class Toy(Compiler):
    """Stores a cell as JSON, and interprets that."""

    name = "toy"
    options = CompileOptions

    def compile(self, cell, folder, name, options):
        (folder / f"{name}.toy").write_text(json.dumps(cell_to_json(cell)))
        return Artifact((f"{name}.toy",), {})

    def load(self, stored, options):
        text = (stored.folder / stored.artifact().files[0]).read_text()
        return Interpreter(cell_from_json(json.loads(text)), stored.variables)

    def targets(self, options):
        return ["anywhere"]

    def runs_here(self, target):
        return True

    def options_for_here(self, manifest):
        return CompileOptions()


def test_a_new_back_end_is_compiled_verified_and_loaded(tmp_path, monkeypatch):
    toy, stages = Toy(), dict(catalog.STAGES)
    monkeypatch.setitem(BACKENDS, toy.name, toy)
    monkeypatch.setitem(COMPILERS, toy.name, toy)
    stage = catalog.compile_stage(toy)
    rows = {"load": stages["load"], toy.name: replace(stage, code=stage.code[:-1]), **stages}
    with mock.patch.dict(
        catalog.STAGES, rows, clear=True
    ):  # as if the row had been there at import
        model = dense_model(tmp_path / "model", dense_weights())
        result = convert({"source": str(model), "xla": "none", "output": str(tmp_path / "out")})
    manifest = json.loads((Path(result["bundle"]) / "manifest.json").read_text())
    assert manifest["verification"]["artifacts"]["toy"] == {"anywhere": "executed"}
    x = np.ones((2, 6), np.float32)
    found = load(result["bundle"], "toy").run({"x": x})["y"]
    np.testing.assert_allclose(found, dense_formula(dense_weights(), x), atol=1e-5)


def test_nothing_compares_a_back_ends_name_with_a_string():
    names = "|".join(BACKENDS)
    comparison = re.compile(rf"""[=!]= *["']({names})["']|["']({names})["'] *(not in|in|[=!]=) """)
    folders = ("cli", "pipeline", "stages", "frontends", "runtime", "bundle")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert [str(path) for path in files if comparison.search(path.read_text())] == []
