"""Whole TensorFlow 2 models: state, recurrent layers, composite inputs and canonical cells."""

import keras
import numpy as np
import tf_keras
from flat_models import bundle_of
from tf_compare import Converted, compare, floats, integers, tf

from cellmill.bundle.planning import ProgramWriter
from cellmill.formats import CheckpointReader
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.tensorflow.cells import import_saved_model
from cellmill.runtime import load

VECTOR = tf.TensorSpec([None], name="x")


def imported(folder):
    saved = read_saved_model(folder)
    return import_saved_model(saved, CheckpointReader(saved.checkpoint))


def test_variables_assigned_in_loops_and_branches():
    total, count, rows = tf.Variable(1.0), tf.Variable(0), tf.Variable(floats(4, 2))

    @tf.function
    def function(x):
        before = total + 0
        for value in x:
            if value > 0:
                total.assign(total * 0.5 + value)
                rows.scatter_nd_add([[count % 4, 1]], [value])
            count.assign_add(1)
        rows[1:3, 0].assign(x[:2])
        rows.scatter_max(tf.IndexedSlices(x[None, :2], [3]))
        return {"before": before, "total": total + 0, "count": count + 0, "rows": rows + 0}

    calls = [{"x": floats(length)} for length in (5, 2, 7)]
    assert not compare(function, *calls, keep=[total, count, rows]).host_work


def test_signatures_share_state_and_weights(tmp_path):
    root = tf.Module()
    root.total, root.scale = tf.Variable(5.0), tf.Variable(2.0)
    signatures = {
        "a_peek": lambda x: {"y": root.total * root.scale + x},
        "b_add": lambda x: {"y": root.total.assign_add(tf.reduce_sum(x))},
        "c_scale": lambda x: {"y": x * root.scale},
    }
    traced = {name: tf.function(f, [VECTOR], autograph=False) for name, f in signatures.items()}
    tf.saved_model.save(root, tmp_path / "model", traced)
    model = imported(tmp_path / "model")
    assert [len(function.states) for function in model.functions.values()] == [1, 1, 0]
    assert len(model.variables) == 2

    served = load(bundle_of(tmp_path / "model", tmp_path / "out"))
    for name in ("a_peek", "b_add", "b_add", "a_peek", "c_scale"):
        x = np.float32([1, 2])
        np.testing.assert_allclose(served.run({"x": x}, name)["y"], traced[name](x)["y"])


def test_a_stateful_keras_model(tmp_path):
    steps = keras.Input([None, 3], batch_size=2, name="steps")
    model = keras.Model(steps, keras.layers.LSTM(2, stateful=True)(steps))
    model.export(tmp_path, verbose=False)
    converted = Converted(tmp_path)
    converted.oracle = tf.saved_model.load(tmp_path).signatures["serving_default"]
    assert not converted.agrees(*({"steps": floats(2, n, 3)} for n in (3, 1, 2))).host_work


def test_masked_keras_2_layers_are_compiled():
    both_ways = tf_keras.layers.Bidirectional(tf_keras.layers.SimpleRNN(2, return_sequences=True))
    stateful = tf_keras.layers.GRU(2, stateful=True, go_backwards=True)

    def function(x, mask):
        return {"y": stateful(both_ways(x, mask=mask), mask=mask)}

    calls = [{"x": floats(2, n, 3), "mask": integers(0, 3, 2, n) > 0} for n in (3, 5)]
    both_ways.build((2, None, 3))
    stateful.build((2, None, 4))
    variables = [*both_ways.variables, *stateful.variables, *stateful.states]
    assert not compare(function, *calls, keep=variables).host_work


def test_sparse_and_ragged_inputs_are_their_components(tmp_path):
    @tf.function
    def function(sparse, ragged):
        return {"dense": tf.sparse.to_dense(sparse), "sums": tf.reduce_sum(ragged, 1)}

    specs = tf.SparseTensorSpec([None, 3]), tf.RaggedTensorSpec([None, None], tf.float32)
    tf.saved_model.save(tf.Module(), tmp_path, function.get_concrete_function(*specs))
    model = Converted(tmp_path, backends=["reference"])
    model.oracle = tf.saved_model.load(tmp_path).signatures["serving_default"]
    sparse = np.int64([[0, 1], [1, 2]]), floats(2), np.int64([2, 3])
    ragged = floats(4), np.int64([0, 3, 3, 4])
    model.agrees(dict(zip(model.plan.inputs, (*ragged, *sparse), strict=True)))


def test_a_model_that_holds_a_loaded_one(tmp_path):
    """As with TensorFlow Hub, its variables, tables and assets come through restored functions."""
    (vocabulary := tmp_path / "words.txt").write_text("0\n2\n")
    inner = tf.Module()
    inner.rows = tf.Variable(floats(3, 2))
    words = tf.lookup.TextFileInitializer(str(vocabulary), tf.int64, -2, tf.int64, -1)
    inner.table = tf.lookup.StaticHashTable(words, 2)
    inner.embed = tf.function(
        lambda ids: tf.gather(inner.rows, inner.table.lookup(ids)),
        [tf.TensorSpec([None], tf.int64)],
        autograph=False,
    )
    tf.saved_model.save(inner, tmp_path / "inner")
    first, second = (tf.saved_model.load(tmp_path / "inner") for _ in range(2))
    second.rows.assign(second.rows * 3)
    calls = [{"ids": np.int64([2, 0])}, {"ids": np.int64([1, 2, 5])}]
    compare(lambda ids: {"y": first.embed(ids) + second.embed(ids)}, *calls, keep=[first, second])


def test_a_rebuilt_model_gives_the_same_cells(tmp_path):
    def cells(folder, seed, activation="relu"):
        a, b = tf_keras.Input([None, 3]), tf_keras.Input([3])
        scale = tf_keras.layers.Normalization(mean=floats(3, seed=seed), variance=[seed, 2, 3])
        joined = tf_keras.layers.SimpleRNN(3)(a) + scale(b)
        heads = [tf_keras.layers.Dense(n, activation)(joined) for n in (2, 4)]
        model = tf_keras.Model([a, b], heads)

        @tf.function(autograph=False)
        def serve(inputs):
            return dict(zip(model.output_names, model(inputs), strict=True))

        root = tf.Module()
        root.weights = list(model.variables)
        specs = {x.name: tf.TensorSpec(x.shape, name=x.name) for x in model.inputs}
        tf.saved_model.save(root, folder, serve.get_concrete_function(specs))
        return ProgramWriter(imported(folder)).cells

    tf_keras.backend.clear_session()
    first = cells(tmp_path / "first", 1)
    # The next names are input_9 and input_10, dense_9 and dense_10, which sort the other way.
    for _ in range(7):
        tf_keras.layers.Dense(1)
    for _ in range(6):
        tf_keras.Input([1])
    assert cells(tmp_path / "again", 5) == first
    assert cells(tmp_path / "other", 1, "tanh") != first
