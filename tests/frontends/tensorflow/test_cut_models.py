"""Models that TensorFlow writes, cut or without signatures, against its own results."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from assertions import assert_close
from frozen_graphs import Imported
from tf_compare import floats, strings, tf

from cellmill.base.errors import ModelError

KERNEL, X = floats(4, 5), floats(3, 4)
v1 = tf.compat.v1


def check(found, inputs, expected, scratch):
    """Compares the conversion, and what `verify.tensorflow` would run, with the expected values."""
    (scratch := scratch / f"oracle{len(list(scratch.iterdir()))}").mkdir()
    bundle = SimpleNamespace(manifest=SimpleNamespace(variables={}))
    settings = found.source.oracle_settings(bundle, scratch)
    _, call = runpy.run_path(str(found.source.oracle.script))["open_model"](settings)
    for outputs in (found.run(inputs), call("serving_default", inputs)):
        assert outputs.keys() == expected.keys()
        for name, wanted in expected.items():
            assert_close(np.asarray(outputs[name]), np.asarray(wanted), 1e-5, name)


def test_cuts_inside_the_functions_of_a_saved_model(tmp_path):
    root = tf.Module()
    root.kernel = tf.Variable(KERNEL)

    @tf.function
    def encoder(x):
        return tf.tanh(x @ root.kernel, name="encoder/embedding")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(text):
        tf.debugging.assert_positive(tf.strings.length(text))
        pixels = tf.reshape(tf.io.decode_raw(text, tf.float32), [-1, 4], name="pixels")
        best = tf.math.top_k(encoder(pixels), 2, name="best")
        return {"score": best.values, "label": best.indices + 1}

    tf.saved_model.save(root, path := tmp_path / "model", serve)
    text, embedding = strings([row.tobytes() for row in X]), np.tanh(X @ KERNEL)
    whole = serve(text)
    head = Imported(path, outputs=("encoder/embedding", "best:1", "score"))
    wanted = {"encoder/embedding": embedding, "best:1": whole["label"] - 1, "score": whole["score"]}
    check(head, {"text": text}, wanted, tmp_path)
    tail = Imported(path, inputs=("pixels",))
    assert tail.shapes() == {"pixels": [None, 4]}
    check(tail, {"pixels": X}, whole, tmp_path)


def test_a_bare_call_with_all_that_it_may_capture(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\nc\n")
    root, offset = tf.Module(), tf.constant(floats(5))
    # TensorFlow 2 lets variables share a name.
    root.second, root.first = (tf.Variable(k, name="same") for k in (KERNEL * 2, KERNEL))
    root.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )

    @tf.function
    def call(inputs, training=False, momentum=0.5):
        y = tf.tanh(inputs["x"] @ root.first) + inputs["x"] @ root.second * momentum + offset
        return y * 0 if training else y, root.table.lookup(inputs["word"])

    for rows, training in [(None, True), (1, False), (None, False)]:
        specs = {"x": tf.TensorSpec([rows, 4]), "word": tf.TensorSpec([rows], tf.string)}
        call.get_concrete_function(specs, training, tf.TensorSpec([]))
    root.__call__ = call
    tf.saved_model.save(root, path := tmp_path / "model")
    found, inputs = Imported(path), {"x": X, "word": strings(["c", "z", "a"])}
    assert found.shapes() == {"momentum": [], "word": [None], "x": [None, 4]}
    assert found.model.functions["serving_default"].defaults == {"momentum": 0.5}
    restored = tf.saved_model.load(str(path))
    y, ids = restored(inputs, False, tf.constant(0.25))
    inputs["momentum"] = np.array(0.25, np.float32)
    check(found, inputs, {"output_0": y, "output_1": ids}, tmp_path)


def test_traces_that_no_one_signature_covers_are_listed(tmp_path):
    root = tf.Module()
    root.__call__ = tf.function(lambda x: x + 1)
    for dtype in (tf.float32, tf.int32):
        root.__call__.get_concrete_function(tf.TensorSpec([None], dtype))
    tf.saved_model.save(root, tmp_path)
    with pytest.raises(ModelError, match=r"(?s)no trace of __call__.*x: int32\[\?\]"):
        Imported(tmp_path)


def test_a_frozen_graph_with_a_table_quantised_weights_and_a_queue(tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        word = v1.placeholder(tf.string, [None], "word")
        pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.float32([1, 2]))
        x = v1.FIFOQueue(1, [tf.int32, tf.float32], [[], [3, 4]]).dequeue(name="batch")[1]
        x += v1.lookup.StaticHashTable(pairs, 0).lookup(word)[:, None]
        outputs = {}
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
            for kind in (tf.quint8, tf.qint8, tf.quint16):
                levels = (floats(4, 12) * 50).astype(int).astype(kind.name[1:])
                weights = tf.quantization.dequantize(tf.constant(levels, kind), -0.7, 1.3, mode)
                outputs[mode + kind.name] = tf.matmul(x, weights, name=mode + kind.name)
        inputs = {"word": strings(["b", "z", "a"]), "batch:1": X}
        session.run(v1.tables_initializer())
        expected = session.run(outputs, {word: inputs["word"], "batch:1": X})
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    found = Imported(path, inputs=tuple(inputs))
    assert found.shapes() == {"batch:1": [None, None], "word": [None]}
    check(found, inputs, expected, tmp_path)


@pytest.mark.exhaustive
def test_a_keras_2_model_without_signatures(tmp_path):
    import tf_keras as keras

    first = keras.layers.Dense(6, name="first")
    layers = [first, keras.layers.Dropout(0.5), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input([4], name="x"), *layers, keras.layers.Dense(2)])
    model.save(str(path := tmp_path / "model"), signatures={})
    check(Imported(path), {"x": X}, {"output_0": model(X)}, tmp_path)
    cut = Imported(path, outputs=("first/BiasAdd",))
    check(cut, {"x": X}, {"first/BiasAdd": first(X)}, tmp_path)
