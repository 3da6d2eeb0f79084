"""`--quantize` as a user runs it. Errors are measured on fresh rows, against ONNX Runtime."""

import json
import platform
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import quantized_models as models
from commands import invoke, luigi
from native_code import LEVELS_HERE, build_c, needs_gcc
from onnx_models import floats, model, save
from quantized_models import answers, error, rows, sample
from shared_data import SHARED, TAGGER, needs_shared

from cellmill.bundle.reader import Bundle
from cellmill.pipeline import convert
from cellmill.runtime import load
from cellmill.stages.quantization import rounding
from cellmill.stages.quantization.search import Choice, fastest, ladder


@pytest.fixture
def dense(tmp_path):
    return models.dense(tmp_path / "model.onnx")


@pytest.fixture
def data(tmp_path):
    return sample(tmp_path / "sample.npz", x=rows(400, 1))


def quantized(source, out, data, *, xla="none", myelin=None, **budget):
    config = {"source": str(source), "output": str(out), "xla": xla, "myelin": myelin}
    return convert({"name": "m", "quantize": {"data": str(data), **budget}, **config})


def precisions(result):
    return [layer["precision"] for layer in result["quantized"]["layers"]]


def test_one_command_quantises_and_says_what_it_cost(dense, data, out):
    said = invoke("convert", dense, "-o", out, "--quantize", data).output
    assert all(words in said for words in ("times as fast", "same top class", "(at most 0.02)"))
    assert "before quantising, matches ONNX Runtime" in said
    x = rows(500, 2)
    for backend in ("myelin", "xla", "reference"):
        found = error(load(out, backend=backend).run({"x": x})["y"], answers(dense, x=x)[0])
        assert 0.003 < found <= 0.02
    (page,) = out.glob("reports/*.html")
    assert "Share of the error" in page.read_text()
    assert "stays current" in invoke("convert", dense, "-o", out, "--quantize", data).output


@pytest.mark.exhaustive
def test_a_smaller_budget_gets_more_bits_and_is_kept(dense, data, tmp_path):
    x, plans = rows(500, 2), []
    for budget in (0.1, 0.002, 1e-7):
        result = quantized(dense, tmp_path / str(budget), data, max_error=budget)
        found = error(load(result["bundle"]).run({"x": x})["y"], answers(dense, x=x)[0])
        assert found <= max(budget, 1e-6)
        assert result["quantized"]["errors"]["y"] == pytest.approx(found, rel=0.2, abs=1e-6)
        plans.append(set(precisions(result)[:2]))
    assert plans == [{"int8"}, {"int16"}, {"float32"}]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names targets of x86")
def test_weights_take_all_8_bits_only_for_targets_with_a_dot_product(dense, data, tmp_path):
    x, errors = rows(500, 2), []
    for target, largest in (("x86-64-v3", 64), ("x86-64-v3-vnni", 127)):
        myelin = {"targets": [target]}
        bundle = quantized(dense, tmp_path / "out", data, myelin=myelin, max_error=0.1)["bundle"]
        assert np.abs(Bundle(bundle).variable("quantized/0/weights/0")).max() == largest
        y = load(bundle, backend="reference").run({"x": x})["y"]
        errors.append(error(y, answers(dense, x=x)[0]))
    assert errors[1] < 0.8 * errors[0]


@needs_gcc
@pytest.mark.exhaustive
@pytest.mark.parametrize("level", LEVELS_HERE)
def test_exported_c_keeps_the_budget(dense, data, out, tmp_path, level):
    quantized(dense, out, data)
    invoke("export-c", out, tmp_path, "--target", level)
    source = """#include <stdio.h>
    #include <stdlib.h>
    #include "model.h"
    static float x[200 * 96], y[200 * 10];
    int main(void) {
      size_t bytes = model_workspace_serving_default(200);
      return !fread(x, sizeof x, 1, stdin) ||
             model_run_serving_default(model_weights, malloc(bytes), bytes, 200, x, y) ||
             !fwrite(y, sizeof y, 1, stdout);
    }"""
    x, command = rows(200, 2), build_c(tmp_path, source, "model.o")
    done = subprocess.run(command, input=x.tobytes(), capture_output=True, check=True)
    y = np.frombuffer(done.stdout, np.float32).reshape(200, 10)
    assert 0.003 < error(y, answers(dense, x=x)[0]) <= 0.02


def test_a_deep_model_whose_ranges_matter_much_verifies(tmp_path, out):
    """Its weights have large sums, so each layer magnifies an error in its input's range."""
    layers = (
        f"n{i} = LayerNormalization(x{i}, one) x{i + 1} = MatMul(n{i}, w{i})" for i in range(9)
    )
    text = f"g (float[n, 256] x0) => (float[n, 256] x9) {{ {' '.join(layers)} }}"
    weights = {f"w{i}": floats(256, 256, seed=i) + floats(256, seed=i + 9) for i in range(9)}
    source = save(model(text, one=np.ones(256, np.float32), **weights), tmp_path / "model.onnx")
    data = sample(tmp_path / "sample.npz", x0=floats(100, 256, seed=99))
    assert set(precisions(quantized(source, out, data, max_error=0.5))) == {"int8"}


def test_no_input_can_overflow_a_very_deep_product():
    """A dense layer after a flattened image can be this deep."""
    layer = SimpleNamespace(largest_byte=127, has_dot=True)
    feedback = np.broadcast_to(np.eye(256, dtype=np.float32), (400, 256, 256))
    levels, scales, _ = rounding._bytes(layer, np.ones((400 * 256, 1), np.float32), feedback)
    assert 255 * levels.sum(dtype=np.int64) < 2**31
    np.testing.assert_allclose(levels * scales, 1, rtol=0.02)


def test_a_row_depends_on_no_other_and_odd_ones_are_not_clipped(dense, data, out):
    model, x = load(quantized(dense, out, data, max_error=0.1)["bundle"], threads=2), rows(70, 2)
    x[3], x[4, 0] = x[3] * 50, np.nan
    together = model.run({"x": x})["y"]
    np.testing.assert_allclose(together[:3], model.run({"x": x[:3]})["y"], atol=1e-5)
    assert np.isnan(together[4]).all()
    assert np.corrcoef(together[3], answers(dense, x=x)[0][3])[0, 1] > 0.95


@pytest.mark.exhaustive
@pytest.mark.parametrize(("budget", "precision"), [(0.3, "int8"), (0.004, "int16")])
def test_convolutions_keep_their_sizes_free(tmp_path, out, budget, precision):
    source = models.convolutions(tmp_path / "model.onnx")
    data = sample(tmp_path / "sample.npz", x=models.images(40, 1))
    result = quantized(
        source, out, data, xla="all" if precision == "int8" else "none", max_error=budget
    )
    assert set(precisions(result)[:3]) == {precision}
    x = models.images(40, 2)[..., :11]
    assert error(load(out).run({"x": x})["y"], answers(source, x=x)[0]) <= budget


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", ["t", "16"])
def test_padding_does_not_count_and_a_slim_bundle_is_small(tmp_path, out, length):
    source, fresh = models.tagger(tmp_path / "model.onnx", length), models.tokens(200, 2)
    data = sample(tmp_path / "sample.npz", **models.tokens(100, 1))
    result = quantized(source, out, data, myelin={"slim": True}, max_error=0.2)
    kept = fresh["attention_mask"] != 0
    found = error(load(out).run(fresh)["y"][kept], answers(source, **fresh)[0][kept])
    assert result["quantized"]["errors"]["y"] == pytest.approx(found, rel=0.2)
    assert precisions(result) == ["int8"] * 3
    assert (
        Path(result["bundle"], "ArrayVariableStoreData").stat().st_size
        < 0.3 * source.stat().st_size
    )


@pytest.mark.exhaustive
def test_classes_must_agree(tmp_path, out):
    source = models.dense(tmp_path / "model.onnx", label=True)
    data = sample(tmp_path / "sample.npz", x=rows(2000, 1))
    loose = quantized(source, out, data, max_error=0.5, min_agreement=0.9)["quantized"]
    assert 0.9 < loose["agreements"]["label"] < 1
    strict = quantized(source, out, data, max_error=0.5, min_agreement=1)["quantized"]
    assert strict["agreements"]["label"] == 1


@pytest.mark.exhaustive
def test_a_retraining_keeps_the_plan_and_compiles_nothing(dense, data, out):
    first = quantized(dense, out, data)
    second = quantized(models.dense(dense, seed=1), out, data)
    reused = {stage["name"]: stage["reused"] for stage in second["stages"]}
    assert (second["version"], reused["quantize"], reused["myelin"]) == (2, False, True)
    assert precisions(second) == precisions(first)


def test_the_gates_table_is_the_default_and_the_gate_scores_the_quantised_model(dense, out):
    x, table = rows(300, 1), out.with_name("labelled.csv")
    frame = pd.DataFrame(x, columns=[f"c{i}" for i in range(x.shape[1])])
    frame.assign(label=answers(dense, x=x)[0].argmax(1)).to_csv(table, index=False)
    gate = {"metrics": [{"name": "accuracy", "data": str(table), "floor": 0.5}]}
    config = {"name": "m", "source": str(dense), "output": str(out), "xla": "none", "gate": gate}
    result = convert({**config, "quantize": {"max_error": 0.3}})
    ours = load(out).run({"x": x})["y"].argmax(1)
    assert result["metrics"][0]["value"] == np.mean(ours == answers(dense, x=x)[0].argmax(1)) < 1


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (None, "needs real inputs"),
        ({"x": rows(5, 1)}, "too few"),
        ({"x": np.repeat(rows(2, 1), 50, 0)}, "has 2 different rows"),
        ({"z": rows(50, 1)}, "'x'"),
        ({"x": rows(50, 1)[:, :7]}, "must have size 96"),
    ],
)
def test_data_that_cannot_judge_is_refused(dense, out, arrays, words):
    data = sample(out.with_name("sample.npz"), **arrays) if arrays else "true"
    assert words in invoke("convert", dense, "-o", out, "--quantize", data, code=2).output
    assert not (out / "CURRENT").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("weights", ["int8", "bfloat16"])
def test_narrow_weights_are_held_to_the_budget(tmp_path, out, weights):
    source = models.dense(tmp_path / "model.onnx", label=True)
    data = sample(tmp_path / "sample.npz", x=rows(1000, 1))
    command = "convert", source, "-o", out, "--quantize", data, "--set", f"myelin.weights={weights}"
    refused = invoke(*command, "--set", "quantize.max_error=0.0001", code=5)
    assert "do not keep to the budget" in refused.output
    budget = "--set", "quantize={max_error: 0.2, min_agreement: 0.9}", "--set", f"quantize={data}"
    result = json.loads(invoke(*command, *budget, "--xla", "none", "--json").stdout)
    x = rows(500, 2)
    found = error(load(out).run({"x": x})["y"], answers(source, x=x)[0])
    assert result["quantized"]["errors"]["y"] == pytest.approx(found, rel=0.2)


@pytest.mark.exhaustive
def test_cases_judge_the_model_before_it_is_quantised(dense, data, out):
    x, case = rows(20, 3), out.with_name("case.npz")
    command = "convert", dense, "-o", out, "--quantize", data, "--set", f"verify.cases={case}"
    np.savez(case, **{"in/x": x, "out/y": answers(dense, x=x)[0] + 0.001})
    assert "verify.cases" in invoke(*command, "--xla", "none", code=5).output
    np.savez(case, **{"in/x": x, "out/y": answers(dense, x=x)[0]})
    invoke(*command, "--xla", "none")


@pytest.mark.exhaustive
def test_it_is_a_luigi_task(dense, data, out):
    config = out.with_name("model.yaml")
    config.write_text(f"source: {dense.name}\nquantize: {data.name}\noutput: out\n")
    luigi("--module", "cellmill.pipeline", "cellmill.Quantize", "--config", config)
    assert len([*out.glob("stages/quantize/*/quantization.json")]) == 1


@pytest.mark.exhaustive
@needs_shared
def test_a_tagger_is_judged_by_its_tags(out):
    sentences = SHARED / "corpora" / "en_ewt-ud-test-300.conllu"
    arguments = TAGGER, "-o", out, "--quantize", sentences, "--xla", "none", "--json"
    found = json.loads(invoke("convert", *arguments).stdout)["quantized"]
    assert found["agreements"]["xpos"] >= 0.98
    assert "int8" in {layer["precision"] for layer in found["layers"]}


@pytest.mark.parametrize("factor", [0.01, 1, 100])
def test_the_search_finds_a_plan_near_the_budget_from_a_bad_guess(factor):
    random = np.random.default_rng(0)
    errors = random.lognormal(0, 1, 50) / 20
    choices = [{"8": Choice(1, x), "16": Choice(2, x / 1e4), "32": Choice(3, 0)} for x in errors]
    rungs = ladder(choices)
    spent = {rung.plan: rung.error for rung in rungs}
    assert 0.9 < spent[fastest(rungs, spent.__getitem__, factor)] <= 1
    assert fastest(rungs, lambda plan: 2, factor) == ("32",) * 50
