"""Small ONNX networks with real-looking inputs, for the tests of quantisation."""

import numpy as np
import onnxruntime
from onnx_models import floats, model, save

DEPTH, WIDTH, CLASSES = 96, 192, 10


def rows(count, seed):
    """Correlated features, of which one is thirty times as large and has a mean."""
    x = floats(count, 12, seed=seed) @ floats(12, DEPTH) / 3 + floats(count, DEPTH, seed=seed) / 2
    x[:, 5] = 30 * x[:, 5] + 40
    return x


def dense(path, seed=0, label=False):
    first = floats(DEPTH, WIDTH, seed=seed) / 10
    first[5] /= 30
    text = f"""g (float[n, {DEPTH}] x) => (float[n, {CLASSES}] y{", int64[n] label" * label}) {{
        a = Gemm(x, w1, b1) h = Relu(a) c = MatMul(h, w2) t = Tanh(c) y = MatMul(t, w3)
        {"label = ArgMax<axis=1, keepdims=0>(y)" * label} }}"""
    w2, w3 = floats(WIDTH, WIDTH, seed=seed) / 14, floats(WIDTH, CLASSES, seed=seed) / 14
    return save(model(text, w1=first, b1=floats(WIDTH, seed=seed), w2=w2, w3=w3), path)


def images(count, seed):
    return floats(count, 4, 12, 12, seed=seed) + floats(count, 4, 1, 1, seed=seed)


def convolutions(path):
    """Padded, strided and pointwise, on inputs of either sign."""
    text = """g (float[n, 4, h, w] x) => (float[n, 16] y) {
        a = Conv<pads=[2, 2, 2, 2]>(x, w1, b1) r = Relu(a)
        c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(r, w2) d = Conv<strides=[2, 2]>(r, w3)
        e = Add(c, d) f = Conv(e, w4) p = GlobalMaxPool(f) y = Flatten(p) }"""
    shapes = {
        "w1": (64, 4, 5, 5),
        "w2": (128, 64, 3, 3),
        "w3": (128, 64, 1, 1),
        "w4": (16, 128, 1, 1),
    }
    weights = {name: floats(*s) / np.float32(np.prod(s[1:]) ** 0.5) for name, s in shapes.items()}
    return save(model(text, b1=floats(64), **weights), path)


def tokens(count, seed):
    random = np.random.default_rng(seed)
    mask = np.arange(16) < random.integers(3, 9, (count, 1))
    ids = random.integers(1, 600, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def tagger(path, length="t"):
    """Its results at padding are huge, so an error that counted them would look tiny."""
    text = f"""g (int64[n, {length}] input_ids, int64[n, {length}] attention_mask)
        => (float[n, {length}, 32] y) {{
        e = Gather(table, input_ids) a = MatMul(e, w1) b = MatMul(e, w2) s = Sigmoid(b)
        h = Mul(a, s) z = MatMul(h, w3) u = Unsqueeze(attention_mask, last) m = Cast<to=9>(u)
        y = Where(m, z, huge) }}"""
    weights = {f"w{i}": floats(128, 128, seed=i) / 11 for i in (1, 2)}
    weights |= {"table": floats(600, 128), "w3": floats(128, 32) / 11}
    return save(model(text, last=np.int64([2]), huge=np.float32(1000), **weights), path)


def sample(path, **inputs):
    np.savez(path, **{f"in/{name}": x for name, x in inputs.items()})
    return path


def answers(path, **inputs):
    """ONNX Runtime's."""
    return onnxruntime.InferenceSession(path).run(None, inputs)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean(0))
