"""Each conversion is compared with ONNX Runtime, or else with `onnx.reference`."""

import os

import numpy as np
import pytest
from assertions import assert_close
from flat_models import convert_model
from onnx_models import agrees, floats, model, run, runtime, save

from cellmill.base.errors import VerificationError
from cellmill.frontends.onnx import oracle
from cellmill.frontends.onnx.ops import products
from cellmill.frontends.onnx.source import OnnxSource
from cellmill.frontends.options import SourceOptions

X = floats(5, 3, 10)
HEAD = "g (float[t, n, 10] x) => (float[a, b, c] y)"
LOOP = """{ y = Loop<body = step (int64 i, bool going) => (bool on, float[t, n] row) {
    on = Identity(going)
    row = Gather<axis = 2>(x, i)
}>(count, "") }"""
GATES = {"w": floats(2, 16, 10), "r": floats(2, 16, 4), "lengths": np.int32([5, 0, 2])}
STATISTICS = {name: abs(floats(3, seed=seed)) for seed, name in enumerate("somv")}


@pytest.mark.parametrize(
    ("text", "opset", "weights"),
    [
        (f"{HEAD} {{ y = BatchNormalization(x, s, o, m, v) }}", 11, STATISTICS),
        *((f"{HEAD} {{ y = {op}(x) }}", 11, {}) for op in ("Softmax", "LogSoftmax<axis = 0>")),
        (f"{HEAD} {{ y = Softmax<axis = 0>(x) }}", 13, {}),
        (f'{HEAD} {{ y = Resize(x, "", s) }}', 13, {"s": np.float32([1, 1, 0.7])}),
        (f"{HEAD} {LOOP}", 13, {"count": np.int64(4)}),
        (
            """g (float[t, n, 10] x) => (float[t, 2, n, 4] y, float[2, n, 4] h, float[2, n, 4] c) {
            y, h, c = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r, "", lengths) }""",
            13,
            GATES,
        ),
    ],
    ids=["norm", "softmax", "log-softmax", "softmax-13", "resize", "loop", "lstm"],
)
def test_the_reference_is_corrected_where_it_is_wrong(text, opset, weights, tmp_path, monkeypatch):
    path = save(model(text, opset, **weights), tmp_path / "model.onnx")
    monkeypatch.setattr(oracle, "warm_up", lambda: None)
    title, call = oracle.open_model(OnnxSource(SourceOptions(path)).oracle_settings(None, tmp_path))
    assert title.startswith("onnx.reference")
    for name, expected in runtime(path, {"x": X}).items():
        assert_close(call("serving_default", {"x": X})[name], expected, 1e-5, name)
    agrees(path, {"x": X})


@pytest.mark.exhaustive
@pytest.mark.parametrize("title", ["ONNX Runtime", "onnx.reference"])
def test_a_misread_model_is_not_published(title, tmp_path, out, monkeypatch):
    if title == "onnx.reference":
        (tmp_path / "onnxruntime.py").write_text("raise ModuleNotFoundError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    text = "g (float[n, 80] x) => (float[n, 70] y) { y = Gemm<alpha = 1.01>(x, w) }"
    path = save(model(text, w=floats(80, 70)), tmp_path / "m" / "model.onnx")
    assert convert_model(path, out)["verified"]["original"].startswith(f"matches {title}")
    monkeypatch.setattr(products, "scaled", lambda op, x, name: x)
    with pytest.raises(VerificationError, match=f"against {title}"):
        convert_model(path, tmp_path / "misread")


@pytest.mark.parametrize("hidden", [np.finfo("f").min, np.float32(-np.inf), False])
def test_onnx_runtime_is_corrected_for_a_query_with_all_keys_masked(hidden, tmp_path):
    text = "g (float[1, 5, 3, 10] x) => (float[1, 5, 3, 10] y) { y = Attention(x, x, x, mask) }"
    mask = np.where(np.tri(3, k=-1), np.asarray(1, type(hidden)), hidden)
    path = save(model(text, 23, mask=mask), tmp_path / "model.onnx")
    title, call = oracle.open_model(OnnxSource(SourceOptions(path)).oracle_settings(None, tmp_path))
    found, expected = call("serving_default", {"x": X[None]})["y"], run(path, {"x": X[None]})["y"]
    assert title.startswith("ONNX Runtime")
    assert_close(found, expected, 1e-5, "y")
    np.testing.assert_allclose(found[0, :, 0], X.mean(1) * (-np.inf < hidden < 0), atol=1e-6)
