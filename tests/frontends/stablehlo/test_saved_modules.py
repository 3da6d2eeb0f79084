"""`XlaCallModule`: a JAX function inside a SavedModel, with its weights in the checkpoint."""

import os
import sys

import jax.numpy as jnp
import pytest
from assertions import difference
from commands import run
from jax_cases import weight
from shared_data import SHARED, needs_shared, read_case
from tf_compare import BACKENDS, Converted, compare, tf

from cellmill.base.errors import ModelError

KERAS_ON_JAX = """
import sys, keras, numpy as np
from keras import layers

keras.utils.set_random_seed(0)
x = tokens = keras.Input((None,), dtype="int32", name="tokens")
x = layers.BatchNormalization()(layers.Conv1D(4, 3, padding="causal")(layers.Embedding(9, 4)(x)))
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x))
model = keras.Model(tokens, layers.Dense(3, "softmax")(layers.GRU(4)(x)))
model.export(sys.argv[1] + "/model", verbose=False)
given = np.arange(10, dtype="int32").reshape(2, 5) % 9
case = {"in/tokens": given, "out/output_0": model.predict_on_batch(given)}
np.savez(sys.argv[1] + "/case", **case)
"""


def check(model, cases, backends):
    converted = Converted(model, backends)
    assert cases and not converted.host_work
    for inputs, expected in map(read_case, cases):
        for backend in backends:
            actual = converted.run(backend, inputs)
            assert not any(difference(actual[name], y, 1e-4) for name, y in expected.items())


@needs_shared
def test_attention_from_jax2tf():
    folder = SHARED / "models" / "hard" / "sources" / "jax_attention"
    check(folder / "model", sorted((folder / "cases").iterdir()), ["reference"])


@pytest.mark.exhaustive
def test_keras_on_jax(tmp_path):
    run(sys.executable, "-c", KERAS_ON_JAX, tmp_path, env=os.environ | {"KERAS_BACKEND": "jax"})
    check(tmp_path / "model", [tmp_path / "case.npz"], BACKENDS)


@pytest.mark.exhaustive
def test_a_module_among_tensorflows_ops_and_its_refusals():
    from jax.experimental import jax2tf

    kernel = tf.Variable(weight(3, 4))
    inner = jax2tf.convert(
        lambda w, x: jnp.tanh(w @ x.T),
        polymorphic_shapes=[None, "b, 4"],
        native_serialization_platforms=["cuda", "cpu"],
        with_gradient=False,
    )
    calls = {"x": weight(2, 4)}, {"x": weight(5, 4)}
    compare(lambda x: {"y": inner(kernel, x * 2) + 1}, *calls, keep=kernel, backends=["reference"])

    solve = jax2tf.convert(lambda x: jnp.linalg.qr(x)[0], with_gradient=False)
    with pytest.raises(
        ModelError, match=r"(?s)XlaCallModule at .*geqrf.*\n.*XlaCallModule at .*orgqr"
    ):
        compare(lambda x: {"y": solve(x)}, {"x": weight(3, 3)}, backends=["reference"])
