import json
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import tf_record, write_checkpoint
from flat_models import (
    FlatModel,
    bundle_of,
    convert_model,
    dense_formula,
    dense_model,
    dense_weights,
)
from shared_data import DENSE, TAGGER

from cellmill.backends.interface import CannotLoad
from cellmill.backends.myelin import compiler, recipes
from cellmill.backends.myelin.targets import default_target, resolve
from cellmill.base.errors import ConfigError, VerificationError
from cellmill.formats import CheckpointReader, encode_tensor
from cellmill.frontends import weights as raw_weights
from cellmill.graph.ir import Cell, Node
from cellmill.graph.rewrite import rewrite
from cellmill.graph.serialize import array_from_json
from cellmill.protos import serving_pb2
from cellmill.runtime import load
from cellmill.stages import compile as compile_stage

WEIGHTS = dense_weights()
OTHER_TARGET = "x86-64-v3" if default_target() == "aarch64" else "aarch64"


@pytest.fixture
def model(tmp_path):
    return dense_model(tmp_path / "model", WEIGHTS)


def verification(result):
    return json.loads((Path(result["bundle"]) / "manifest.json").read_text())["verification"]


def assert_refused(source, output, match, **sections):
    with pytest.raises(VerificationError, match=match):
        convert_model(source, output, **sections)
    assert not (output / "CURRENT").exists()
    assert not list(output.glob("versions/*"))


def compile_sigmoid_for_tanh(monkeypatch):
    right = compiler.compile_cell

    def rule(node, nodes):
        if node.op != "tanh":
            return None
        nodes.append(Node("sigmoid", node.inputs, node.outputs))
        return node.outputs

    def wrong(cell, *arguments, **options):
        return right(Cell(rewrite(cell.graph, rule), cell.constraints), *arguments, **options)

    monkeypatch.setattr(compiler, "compile_cell", wrong)


@pytest.mark.parametrize("kind", ["dense", "tagger"])
def test_a_wrong_native_cell_is_not_published(kind, model, tmp_path, monkeypatch):
    compile_sigmoid_for_tanh(monkeypatch)
    source = TAGGER if kind == "tagger" else model
    assert_refused(source, tmp_path / "out", "on myelin .* against the NumPy reference")


def test_a_wrong_xla_cell_is_not_published(model, tmp_path, monkeypatch):
    right = compile_stage.call_isolated

    def export_another_cell(function, backend, options, loaded, names, out):
        wrong = tmp_path / "wrong" / "cells"
        wrong.mkdir(parents=True)
        for name in names:
            text = (loaded / "cells" / f"{name}.json").read_text()
            (wrong / f"{name}.json").write_text(text.replace('"tanh"', '"sigmoid"'))
        return right(function, backend, options, wrong.parent, names, out)

    monkeypatch.setattr(compile_stage, "call_isolated", export_another_cell)
    assert_refused(model, tmp_path / "out", "on xla", xla={"components": "all"})


@pytest.mark.parametrize("kind", ["dense", "tagger"])
def test_a_wrongly_packed_weight_is_not_published(kind, model, tmp_path, monkeypatch):
    """The recipe itself is wrong here, so evaluating it again cannot reveal that."""
    right = recipes.evaluate
    monkeypatch.setattr(recipes, "evaluate", lambda *a: (np.roll(c, 1) for c in right(*a)))
    source = TAGGER if kind == "tagger" else model
    assert_refused(source, tmp_path / "out", "on myelin .* against the NumPy reference")


def test_one_changed_element_of_the_store_is_not_published(model, tmp_path, monkeypatch):
    right, calls = raw_weights.RawWeights.chunks, []

    def damage_the_first_read(self, name):
        calls.append(name)
        for chunk in right(self, name):
            copy = chunk.copy()
            copy[0] = np.nextafter(copy[0], np.inf) if len(calls) == 1 else copy[0]
            yield copy

    monkeypatch.setattr(raw_weights.RawWeights, "chunks", damage_the_first_read)
    assert_refused(model, tmp_path / "out", "differs from the source's")


def save_case(path, x, y):
    np.savez(path, **{"in/x": np.float32(x), "out/y": np.float32(y)})
    return {"cases": [str(path)]}


def test_the_report_says_what_was_compared_with_what(model, tmp_path):
    x = np.linspace(-1, 1, 18).reshape(3, 6)
    verify = save_case(tmp_path / "serving_default.0.npz", x, dense_formula(WEIGHTS, x) + 5e-5)
    rows = verification(convert_model(model, tmp_path / "out", verify=verify))["comparisons"]
    errors = {(r["backend"].split()[0], r["against"]): r["outputs"]["y"] for r in rows}
    assert errors.keys() == {
        ("reference", "verify.cases"),
        ("myelin", "verify.cases"),
        ("myelin", "the NumPy reference"),
    }
    assert errors["myelin", "verify.cases"]["max_abs_error"] == pytest.approx(5e-5, rel=0.1)
    assert errors["myelin", "the NumPy reference"]["max_abs_error"] < 1e-5


def test_a_case_that_the_model_misses_is_refused(model, tmp_path):
    x = np.ones((2, 6))
    verify = save_case(tmp_path / "case.npz", x, dense_formula(WEIGHTS, x) + 1e-2)
    assert_refused(model, tmp_path / "out", "against verify.cases, for case.npz", verify=verify)


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("other.0.npz", {"in/x": np.ones((1, 6))}, "named after no converted signature"),
        ("a.npz", {"x": np.ones((1, 6))}, "neither in/<name> nor out/<name>"),
        ("a.npz", {"in/z": np.ones((1, 6))}, "no input 'z'"),
        ("a.npz", {"in/x": np.ones((1, 5))}, "axis 1 must have size 6"),
        ("a.npz", {"in/x": np.ones((1, 6)), "out/z": np.ones(1)}, "no output 'z'"),
    ],
)
def test_a_bad_case_file_is_named(model, tmp_path, name, arrays, message):
    np.savez(tmp_path / name, **arrays)
    with pytest.raises(ConfigError, match=message) as raised:
        convert_model(model, tmp_path / "out", verify={"cases": [str(tmp_path / name)]})
    assert name in str(raised.value)


def test_a_dragnn_models_cases_are_conllu(tmp_path):
    def case(tags):
        rows = enumerate(zip(["The", "dog", "."], tags, strict=True), 1)
        text = "".join(f"{i}\t{word}\t_\t_\t{tag}\t_\t_\t_\t_\t_\n" for i, (word, tag) in rows)
        (tmp_path / "case.conllu").write_text(text + "\n")
        return {"cases": [str(tmp_path / "case.conllu")]}

    wrong = case(["DT", "VB", "."])
    assert_refused(
        TAGGER, tmp_path / "out", "case.conllu:1: 'xpos' differs in 1 of 3", verify=wrong
    )
    result = convert_model(TAGGER, tmp_path / "out", verify=case(["DT", "NN", "."]))
    rows = [row for row in verification(result)["comparisons"] if row["against"] == "verify.cases"]
    assert {row["backend"].split()[0] for row in rows} == {"reference", "myelin"}


def test_warm_up_requests_are_run(model, tmp_path):
    def calls(output):
        return verification(convert_model(model, tmp_path / output))["comparisons"][0]["calls"]

    before = calls("without")
    log = serving_pb2.PredictionLog()
    log.predict_log.request.inputs["x"].ParseFromString(encode_tensor(np.ones((4, 6), np.float32)))
    (model / "assets.extra").mkdir()
    (model / "assets.extra/tf_serving_warmup_requests").write_bytes(
        tf_record(log.SerializeToString()) * 3
    )
    assert calls("with") == before + 3


@pytest.mark.exhaustive
def test_tensorflow_checks_a_model_with_newer_weights(tmp_path):
    old = CheckpointReader(DENSE)
    floats = {name: old.get_tensor(name) for name, t in old.dtypes.items() if t == np.float32}
    newer = write_checkpoint(tmp_path / "newer", {n: x * np.float32(2) for n, x in floats.items()})
    result = convert_model(
        DENSE, tmp_path / "out", {"checkpoint": str(newer)}, verify={"tensorflow": sys.executable}
    )
    rows = [r for r in verification(result)["comparisons"] if r["against"].startswith("TensorFlow")]
    assert {row["backend"].split()[0] for row in rows} == {"reference", "myelin"}


def test_a_python_without_tensorflow_is_named(model, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    with pytest.raises(ConfigError, match="has no TensorFlow"):
        convert_model(model, tmp_path / "out", verify={"tensorflow": str(python)})


def test_generated_ids_are_in_range_and_reach_beyond_the_first_rows(tmp_path):
    model = FlatModel()
    table = model.variable("table", np.arange(3000, dtype=np.float32).reshape(1000, 3))
    ids, axis = model.input("ids", [None, None], np.int32), model.constant(np.int32(0))
    rows = model.op("GatherV2", table, ids, axis, Tparams=np.float32, Tindices=np.int32)
    model.signature(["ids"], {"rows": rows})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")

    (stored,) = json.loads((bundle / "vectors" / "cell0.json").read_text())["inputs"]
    assert 10 < array_from_json(stored).max() < 1000
    assert load(bundle).run({"ids": [[999]]})["rows"].tolist() == [[[2997, 2998, 2999]]]


def test_code_for_another_processor_is_marked_and_compiled_again_on_load(model, tmp_path):
    result = convert_model(model, tmp_path / "out", myelin={"targets": [OTHER_TARGET]})
    assert verification(result)["artifacts"] == {
        "myelin": {resolve(OTHER_TARGET).name: "not executed"}
    }
    with pytest.raises(CannotLoad, match="compile=True"):
        load(result["bundle"], compile=False)
    with pytest.warns(RuntimeWarning, match="compiling cell0 again"):
        loaded = load(result["bundle"])
    x = np.ones((2, 6), np.float32)
    np.testing.assert_allclose(loaded.run({"x": x})["y"], dense_formula(WEIGHTS, x), atol=1e-5)


def test_a_wrong_recompile_fails_the_stored_vector(model, tmp_path, monkeypatch):
    bundle = bundle_of(model, tmp_path / "out", myelin={"targets": [OTHER_TARGET]})
    compile_sigmoid_for_tanh(monkeypatch)
    with pytest.warns(RuntimeWarning), pytest.raises(VerificationError, match="test vector"):
        load(bundle)


@pytest.mark.parametrize(
    ("weights", "tolerance"), [("float16", 1e-2), ("bfloat16", 1e-1), ("int8", 2e-1)]
)
def test_narrow_weights_are_held_to_the_stated_tolerance(tmp_path, weights, tolerance):
    model = dense_model(tmp_path / "model", dense_weights(inputs=64, outputs=64))
    myelin = {"weights": weights}
    assert_refused(model, tmp_path / "strict", f"{weights} weights lose precision", myelin=myelin)
    verify = {"rtol": tolerance, "atol": tolerance}
    assert convert_model(model, tmp_path / "out", myelin=myelin, verify=verify)["published"]


def test_cases_follow_the_aliases_as_the_model_does(tmp_path):
    """An exact name beats a glob that comes before it."""
    model = FlatModel()
    difference = model.math("Sub", model.input("a", [2]), model.input("ab", [2]))
    model.signature(["a", "ab"], {"y": difference})
    a, ab = np.float32([5, 7]), np.float32([1, 2])
    np.savez(tmp_path / "case.npz", **{"in/a": a, "in/ab": ab, "out/y": a - ab})
    source, cases = {"aliases": {"a*": "left", "ab": "right"}}, [tmp_path / "case.npz"]
    folder = model.save(tmp_path / "model")
    result = convert_model(folder, tmp_path / "out", source, verify={"cases": cases})
    assert load(result["bundle"]).run({"left": a, "right": ab})["y"].tolist() == [4, 5]


def test_a_folder_of_cases_may_hold_conllu_files(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases" / "wrong.CONLLU").write_text("1\tThe\t_\t_\tNO-SUCH-TAG" + "\t_" * 5)
    cases = {"cases": tmp_path / "cases"}
    assert_refused(TAGGER, tmp_path / "out", r"wrong\.CONLLU:1.*NO-SUCH-TAG", verify=cases)
