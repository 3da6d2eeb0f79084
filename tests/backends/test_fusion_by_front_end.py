"""Attention is one step in files that each framework wrote, and gives that framework's results."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from assertions import assert_close
from jax_compare import specs, write
from myelin_cells import compiled
from onnx_models import model, runtime, save

from cellmill.bundle.planning import ProgramWriter
from cellmill.frontends.options import SourceOptions
from cellmill.frontends.table import locate
from cellmill.runtime.function import FunctionRunner

DATA = Path(__file__).parent / "data"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def native_steps(path, inputs, expected):
    """The steps of the file's one cell, which must give the expected result."""
    source = locate(SourceOptions(path))
    program, reader = ProgramWriter(source.load().model), source.open_weights()
    variables = {
        name: each.value
        if each.key is None
        else np.concatenate([*reader.iter_chunks(each.key)]).reshape(each.shape)
        for name, each in program.reached.items()
    }
    plan = program.functions["serving_default"]
    (segment,) = plan.segments
    native = compiled(program.uses[segment.cell][0], variables, profile=True)
    assert_close(FunctionRunner(plan, [native], "myelin").call(inputs)[0], expected, 1e-4, path)
    return native.steps


def attention_steps(*arguments):
    return sum(step.startswith("attention") for step in native_steps(*arguments))


def by_einsum(weigh):
    def attend(q, k, v):
        scores = jnp.einsum("bthd,bshd->bhts", q, k) / 4
        return jnp.einsum("bhts,bshd->bthd", weigh(scores), v)

    return attend


def causal(scores):
    return jnp.tril(jnp.ones(scores.shape[-2:], bool))


JAX = {
    "softmax": (by_einsum(jax.nn.softmax), 4),
    "log_softmax": (by_einsum(lambda s: jnp.exp(jax.nn.log_softmax(s))), 4),
    "where": (by_einsum(lambda s: jax.nn.softmax(s, where=causal(s))), 4),
    "dot_product_attention": (jax.nn.dot_product_attention, 4),
    "grouped": (lambda *x: jax.nn.dot_product_attention(*x, is_causal=True), 2),
    "repeated": (lambda q, *x: by_einsum(jax.nn.softmax)(q, *(y.repeat(2, 2) for y in x)), 2),
}


@pytest.mark.parametrize("name", JAX)
def test_jax(name, tmp_path):
    function, heads = JAX[name]
    path = write(tmp_path / "f.jaxexport", function, *specs("n,t,4,16", *[f"n,t,{heads},16"] * 2))
    inputs = [normal(2, 21, 4, 16), *normal(2, 2, 21, heads, 16)]
    assert attention_steps(path, inputs, np.asarray(jax.jit(function)(*inputs))) == 1


ONNX = {
    "Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1>": 32,
    "com.microsoft.MultiHeadAttention <num_heads = 4>": 64,
}


@pytest.mark.parametrize("op", ONNX)
def test_onnx_ops(op, tmp_path):
    types = f"float[n, t, 64] q, float[n, t, {ONNX[op]}] k, float[n, t, {ONNX[op]}] v"
    proto = model(f"g ({types}) => (float[n, t, 64] y) {{ y = {op} (q, k, v) }}", 23)
    inputs = [normal(2, 21, 64), *normal(2, 2, 21, ONNX[op])]
    expected = runtime(proto, dict(zip("qkv", inputs, strict=True)))["y"]
    assert attention_steps(save(proto, tmp_path / "model.onnx"), inputs, expected) == 1


def test_a_length_that_is_also_spelt_as_a_cut_of_a_table(tmp_path):
    """`table[:t]` has min(t, 64) rows, and PyTorch's exporter writes later shapes with that."""
    proto = model("""
        g (float[t, 16] x, float[64, 16] table) => (float[t, 16] y)
        <int64[1] zero = {0}> {
            t = Shape <end = 1> (x)
            places = Slice (table, zero, t)
            h = Add (x, places)
            cut = Shape (places)
            q = Reshape (h, cut)
            k = Transpose (q)
            scores = MatMul (q, k)
            xt = Transpose (x)
            like = MatMul (x, xt)
            square = Shape (like)
            again = Reshape (scores, square)
            weights = Softmax (again)
            y = MatMul (weights, h)
        }""")
    inputs = [normal(21, 16), normal(64, 16)]
    expected = runtime(proto, dict(zip(("x", "table"), inputs, strict=True)))["y"]
    assert attention_steps(save(proto, tmp_path / "model.onnx"), inputs, expected) == 1


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")  # the exporters' own
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 17), (True, 18), (True, 23)])
def test_pytorch_with_grouped_heads_and_a_mask(dynamo, opset, tmp_path):
    torch = pytest.importorskip("torch")

    class Attend(torch.nn.Module):
        def forward(self, q, k, v, mask):
            k, v = (x.unsqueeze(2).expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    inputs = [normal(2, 4, 21, 16), *normal(2, 2, 2, 21, 16), normal(2, 1, 21, 21) > 0]
    inputs[3][0, 0, 5] = False
    tensors, path = tuple(map(torch.from_numpy, inputs)), tmp_path / "model.onnx"
    torch.onnx.export(Attend().eval(), tensors, path, dynamo=dynamo, opset_version=opset)
    given = dict(zip((x.name for x in onnx.load(path).graph.input), inputs, strict=True))
    steps = native_steps(path, inputs, *runtime(path, given).values())
    assert steps.count("attention [2, 2, 2, 21, 16] over [21]") == 1
    assert not any("[2, 4, " in step for step in steps)


def test_keras_with_dropout_and_a_mask():
    case = np.load(DATA / "dropout_attention.npz")
    given, (expected,) = ([case[k] for k in case if k.startswith(side)] for side in ("in", "out"))
    assert attention_steps(DATA / "dropout_attention.keras", given, expected) == 1


@pytest.mark.exhaustive
def test_tensorflow():
    tf = pytest.importorskip("tensorflow")
    import keras

    layers = [
        keras.layers.MultiHeadAttention(2, 16, dropout=0.1),
        keras.layers.GroupQueryAttention(16, 4, 2),
    ]

    def attend(x):
        x = layers[1](x, layers[0](x, x, use_causal_mask=True))
        return tf.matmul(tf.exp(tf.nn.log_softmax(tf.matmul(x, x, transpose_b=True) / 8)), x)

    root, x = tf.Module(), normal(2, 21, 32)
    expected = attend(x).numpy()
    root.kept = [weight.value for layer in layers for weight in layer.variables]
    signature = tf.function(attend, autograph=False).get_concrete_function(
        tf.TensorSpec([None, None, 32])
    )
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(root, folder, signature)
        assert attention_steps(Path(folder), [x], expected) == 3
