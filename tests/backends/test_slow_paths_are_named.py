"""The commands say what the compiler could not make fast, and why."""

import numpy as np
import pytest
from commands import invoke
from onnx_models import floats, model, runtime, save

from cellmill.runtime import load


def converted(proto, folder):
    path = save(proto, folder / "model.onnx")
    return invoke("convert", path, "--output", folder / "out", "--xla", "none").output


def test_the_profile_says_why_attention_is_not_fused(tmp_path):
    proto = model("""g (float[n, 16] x) => (float[n, 16] y, float[n, n] weights) {
        keys = Transpose(x)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    }""")
    converted(proto, tmp_path)
    printed = invoke("profile", tmp_path / "out", "--seconds", 0).output
    assert (
        "attention is not fused: its scores or weights are also needed for the model's" in printed
    )


@pytest.mark.parametrize(("op", "is_compiled"), [("NonZero", True), ("Unique", False)])
def test_the_summary_names_what_keeps_a_loop_on_the_host(op, is_compiled, tmp_path):
    text = f"""g (float[n, 6] x) => (float[n, 6] y) {{
        y = Loop(count, "", x) <body = b (int64 i, bool go, float[n, 6] h)
                                       => (bool more, float[n, 6] next) {{
            more = Identity(go)
            product = MatMul(h, w)
            large = Greater(product, half)
            ones = Cast <to = 7> (large)
            found = {op}(ones)
            total = ReduceSum <keepdims = 0> (found)
            real = Cast <to = 1> (total)
            shift = Sin(real)
            next = Add(product, shift)
        }}>
    }}"""
    proto = model(text, count=np.int64(3), w=floats(6, 6) / 3, half=np.float32(0.5))
    summary = " ".join(converted(proto, tmp_path).split())
    assert ("1 matrix product runs in NumPy" in summary) != is_compiled
    assert ("needs sets.unique" in summary) != is_compiled
    inputs = {"x": floats(5, 6)}
    expected = runtime(proto, inputs)["y"]
    np.testing.assert_allclose(load(tmp_path / "out").run(inputs)["y"], expected, atol=1e-4)
