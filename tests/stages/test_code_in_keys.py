"""A stage's key covers the code that the stage runs, and little else."""

import gc
import sys
from pathlib import Path

import pytest
from conversions import export, ran, write_config
from shared_data import ROOT, TAGGER

from cellmill.pipeline import convert
from cellmill.stages import catalog
from cellmill.stages import compile as compile_stage
from cellmill.stages.verification import rounds

LAYERS = ("stages", "frontends", "runtime", "backends", "bundle", "specs", "graph", "formats")


@pytest.mark.parametrize("kind", ["dense", "tagger"])
def test_every_function_that_a_stage_calls_is_in_its_key(kind, tmp_path, monkeypatch):
    uncovered, run = set(), catalog.Stage.run

    def traced(stage, *arguments):
        called = set()

        def note(frame, event, _):
            if event == "call" and frame.f_code.co_name != "<module>" and frame.f_code.co_flags & 1:
                called.add(frame.f_code.co_filename)

        sys.setprofile(note)
        try:
            run(stage, *arguments)
        finally:
            sys.setprofile(None)
        parts = (*catalog._EVERY_STAGE, *stage.code)
        covered = {path for part in parts for path in catalog.code_files(part).values()}
        ours = {p for p in map(Path, called) if any(p.is_relative_to(ROOT / x) for x in LAYERS)}
        assert ours
        uncovered.update((stage.function, str(path)) for path in ours - covered)

    monkeypatch.setattr(catalog.Stage, "run", traced)
    for module in (compile_stage, rounds):  # so that the trace sees XLA's work too
        monkeypatch.setattr(module, "call_isolated", lambda function, *rest: function(*rest))
    model = TAGGER if kind == "tagger" else export(tmp_path / "model", seed=1)
    xla = "none" if kind == "tagger" else "all"
    gc.collect()  # closing a generator that another test left would count as a call
    convert({"source": str(model), "xla": xla, "output": str(tmp_path / "out")})
    assert uncovered == set()


@pytest.mark.parametrize(
    ("edited", "rerun"),
    [
        ("backends/xla/kernels.py", ["xla", "convert", "verify"]),
        ("stages/gate/metrics.py", []),
        ("frontends/tensorflow/tracer.py", ["load", "convert", "verify"]),
        ("backends/myelin/codegen/tiles.py", ["myelin", "convert", "verify"]),
    ],
)
def test_an_edit_reruns_only_the_stages_that_run_it(edited, rerun, tmp_path, monkeypatch):
    export(tmp_path / "model", seed=1)
    config, digest = write_config(tmp_path), catalog.file_digest
    convert(config)
    assert (ROOT / edited).is_file()
    monkeypatch.setattr(catalog, "_part_digest", catalog._part_digest.__wrapped__)
    monkeypatch.setattr(
        catalog, "file_digest", lambda p: "new" if p == ROOT / edited else digest(p)
    )
    assert ran(convert(config)) == rerun
