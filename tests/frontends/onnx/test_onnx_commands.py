"""What works for any source works for an ONNX model."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
from commands import cellmill, invoke, run
from flat_models import convert_model
from native_code import build_c, needs_gcc
from onnx_models import floats, model, save
from text_models import TABLE, TYPES, text_model, tokenizer

from cellmill.base.errors import GateError
from cellmill.runtime import load

NET = """g (float[batch, 6] x) => (float[batch, 5] y) {
    sums = MatMul(x, w)
    hidden = Tanh(sums)
    y = MatMul(hidden, v)
}"""
X, W, V = floats(40, 6), floats(6, 8), floats(8, 5)
Y = np.tanh(X @ W) @ V


def net(folder, v=V):
    return save(model(NET, w=W, v=v), folder / "model.onnx")


@pytest.mark.exhaustive
def test_inspect_and_diff(tmp_path):
    first, second = net(tmp_path / "a"), net(tmp_path / "b", V * 2)
    facts = json.loads(invoke("inspect", first.parent, "--json", "--check").stdout)
    assert (facts["parameters"], facts["ops"]) == (88, {"MatMul": 2, "Tanh": 1})
    changes = invoke("diff", first, second).stdout
    assert "program: same" in changes and "weights: changed (1 of 2 tensors)" in changes


@pytest.mark.exhaustive
def test_a_cut_is_compared_with_the_same_cut_of_the_original(tmp_path, out):
    result = convert_model(net(tmp_path / "m"), out, {"inputs": ["sums"], "outputs": ["hidden"]})
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    np.testing.assert_allclose(load(out).run({"sums": W})["hidden"], np.tanh(W), atol=1e-6)


@pytest.mark.exhaustive
def test_a_retraining_compiles_nothing_and_meets_the_gate(tmp_path, out):
    np.savez(tmp_path / "holdout.npz", **{"in/x": X, "labels": Y.argmax(1)})
    gate = {"metrics": [{"name": "accuracy", "data": str(tmp_path / "holdout.npz"), "floor": 0.9}]}
    convert_model(net(tmp_path / "m"), out, gate=gate)
    result = convert_model(net(tmp_path / "m", V * 2), out, gate=gate)
    ran = [each["name"] for each in result["stages"] if not each["reused"]]
    assert result["version"] == 2 and "convert" in ran and "myelin" not in ran
    with pytest.raises(GateError, match="accuracy"):
        convert_model(net(tmp_path / "m", -V), out, gate=gate)


@needs_gcc
@pytest.mark.exhaustive
def test_it_runs_from_c_and_in_jax(tmp_path, out):
    convert_model(net(tmp_path / "m"), out)
    invoke("export-c", out, tmp_path)
    source = """#include <stdio.h>
    #include <stdlib.h>
    #include "model.h"
    int main(void) {
      float x[40][6], y[40][5];
      size_t n = model_workspace_serving_default(40);
      return !fread(x, sizeof x, 1, stdin)
        || model_run_serving_default(model_weights, malloc(n), n, 40, x[0], y[0])
        || !fwrite(y, sizeof y, 1, stdout);
    }"""
    command = build_c(tmp_path, source, "model.o")
    printed = subprocess.check_output(command, cwd=tmp_path, input=X.tobytes())
    np.testing.assert_allclose(np.frombuffer(printed, "f"), Y.flat, atol=1e-5)
    script = f"""import jax, numpy, cellmill.runtime
fn, params = cellmill.runtime.as_jax({str(out)!r})
print(jax.jit(fn)(params, dict(x=numpy.float32({X.tolist()})))["y"].tolist())"""
    np.testing.assert_allclose(json.loads(run(sys.executable, "-c", script)), Y, atol=1e-5)


@pytest.mark.exhaustive
def test_a_plug_in_adds_an_op(tmp_path, out):
    plugin = """
    from cellmill.graph import register_onnx_op

    @register_onnx_op("local.Shift", by=1.0)
    def shift(op):
        return op.b.add(op.value(0), op.attrs["by"])
    """
    (tmp_path / "my_ops.py").write_text(textwrap.dedent(plugin))
    text = "g (float[n, 6] x) => (float[n, 6] y) { y = local.Shift<by = 2.0>(x) }"
    arguments = "convert", save(model(text), tmp_path / "m.onnx"), "-o", out, "--set=xla=none"
    done = cellmill(*arguments, "--set=source.plugins=my_ops", path=[tmp_path])
    assert "not compared with ONNX Runtime" in done.stdout
    np.testing.assert_array_equal(load(out).run({"x": X})["y"], X + 2)


@pytest.mark.exhaustive
def test_the_gate_and_run_take_tables_of_texts_and_pairs(tmp_path, out):
    classifier = """g (int64[n, l] input_ids, int64[n, l] token_type_ids) => (float[n, 8] logits) {
        words = Gather(table, input_ids)
        kinds = Gather(types, token_type_ids)
        own = Add(words, kinds)
        axes = Constant<value_ints = [1]>()
        logits = ReduceMean<keepdims = 0>(own, axes)
    }"""
    path, data = text_model(tmp_path / "m", {}, classifier), tmp_path / "texts.csv"
    rows = pd.DataFrame(
        {"text": ["good cat", "a, dog", "bad"], "text_pair": ["sat", "mat", "ran ."]}
    )
    encodings = map(tokenizer().encode, rows["text"], rows["text_pair"])
    expected = np.array([(TABLE[each.ids] + TYPES[each.type_ids]).mean(0) for each in encodings])
    gate = {"metrics": [{"name": "accuracy", "data": str(data), "floor": 1}]}
    rows.assign(label=expected.argmin(1)).to_csv(data, index=False)
    with pytest.raises(GateError, match="accuracy"):
        convert_model(path, out, gate=gate)
    rows.assign(label=expected.argmax(1)).to_csv(data, index=False)
    convert_model(path, out, gate=gate)
    invoke("run", out, "--input", data, "--output", tmp_path / "scores.parquet")
    found = np.stack(pd.read_parquet(tmp_path / "scores.parquet")["logits"])
    np.testing.assert_allclose(found, expected, atol=1e-5)
