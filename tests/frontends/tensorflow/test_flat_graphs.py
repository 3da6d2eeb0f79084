"""TensorFlow 1 graphs: Switch and Merge, TensorArrays, reference and partitioned variables."""

import contextlib

import numpy as np
import pytest
from array_cases import CALLS
from tf_compare import BACKENDS, Converted, floats, specs_of, strings, tf

from cellmill.protos import tensorflow_pb2

v1 = tf.compat.v1


@contextlib.contextmanager
def first_control_flow():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def exported(folder, build, calls, backends=BACKENDS, **options):
    """Saves `build(**placeholders) -> outputs`, and keeps the session as the oracle."""
    with tf.Graph().as_default(), first_control_flow():
        specs = specs_of(calls)
        inputs = {name: v1.placeholder(s.dtype, s.shape, name) for name, s in specs.items()}
        outputs = {name: tf.convert_to_tensor(y) for name, y in build(**inputs).items()}
        session = v1.Session()
        session.run(v1.global_variables_initializer())
        main_op = tf.group(v1.tables_initializer(), v1.local_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=main_op, **options
        )
        builder.save()
        session.run(main_op)

    def oracle(**tensors):
        found = session.run(outputs, {inputs[name]: x.numpy() for name, x in tensors.items()})
        return {name: tf.constant(y) for name, y in found.items()}

    model = Converted(folder, backends=backends)
    model.oracle = oracle
    return model


def ops_in(folder):
    proto = tensorflow_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return {node.op for node in proto.meta_graphs[0].graph_def.node}


def weight(name, *shape, **options):
    return v1.get_variable(name, initializer=floats(*shape), use_resource=False, **options)


def test_nested_loops_and_conditions(tmp_path):
    def build(x, n):
        w, is_large = weight("w", 4, 4), n[0] > 2

        def inner(h):
            return tf.while_loop(
                lambda i, _: i < n[1], lambda i, h: (i + 1, tf.tanh(h @ w)), (0, h)
            )[1]

        def outer(t, h, found):
            h = tf.cond(tf.equal(t % 2, 0), lambda: inner(h + x[:, t]), lambda: -h)
            return t + 1, h, found.write(t, h)

        found = tf.TensorArray(tf.float32, tf.shape(x)[1])
        _, last, found = tf.while_loop(lambda t, *_: t < tf.shape(x)[1], outer, (0, x[:, 0], found))
        # Two conditions on one predicate, of which the second needs the first.
        a, b = tf.cond(is_large, lambda: (x @ w, x), lambda: (x, x * 2))
        nested = tf.cond(
            is_large, lambda: tf.cond(n[0] > 4, lambda: a + b, lambda: a - b), lambda: b + 1
        )
        is_training = v1.placeholder_with_default(False, [])
        growing = tf.while_loop(
            lambda t, _: t < 3,
            lambda t, items: (t + 1, items.write(t, x * tf.cast(t, tf.float32))),
            (0, tf.TensorArray(tf.float32, 0, dynamic_size=True)),
        )[1]
        return {
            "last": last,
            "all": found.stack(),
            "nested": nested,
            "case": tf.case([(n[0] < 1, lambda: x), (is_large, lambda: -x)], lambda: x * 3),
            "dropout": tf.cond(is_training, lambda: tf.nn.dropout(x, 0.5), lambda: x),
            "mapped": tf.map_fn(lambda rows: tf.scan(tf.add, rows), x),
            "growing": growing.stack(),
        }

    assert not exported(tmp_path, build, CALLS).agrees(*CALLS).host_work
    assert ops_in(tmp_path) >= {"Switch", "Merge", "Enter", "TensorArrayV3", "VariableV2"}


def test_a_guarded_assertion(tmp_path):
    def build(x):
        with tf.control_dependencies([v1.assert_less(x, 9.0, message="too large")]):
            return {"y": x + 1}

    calls = [{"x": floats(2)}, {"x": floats(3)}]
    exported(tmp_path, build, calls).agrees(*calls).rejects({"x": np.float32([10])}, "too large")


def test_reference_variables_are_state(tmp_path):
    def build(x, n):
        total, rows = weight("total", 4), weight("rows", 7, 4)
        count = v1.Variable(10, use_resource=False, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        added = v1.assign_add(total, tf.reduce_sum(x, [0, 1]))
        return {
            "total": added * 1,
            "rows": v1.scatter_add(rows, n, x[:, 0]) * 1,
            "count": tf.cond(n[0] > 0, lambda: v1.assign_sub(count, 1) * 1, lambda: count * 1),
        }

    assert len(exported(tmp_path, build, CALLS).agrees(*CALLS, *CALLS).plan.states) == 3


@pytest.mark.parametrize("use_resource", [False, True])
def test_partitioned_variables(tmp_path, use_resource):
    def build(x, n):
        def parts(name, shape, axis):
            cut = v1.fixed_size_partitioner(3, axis)
            return v1.get_variable(name, shape, partitioner=cut, use_resource=use_resource)

        found = tf.nn.embedding_lookup(parts("table", [8, 4], 0), n)
        return {"y": (x + found[:, None]) @ tf.convert_to_tensor(parts("kernel", [4, 5], 1))}

    exported(tmp_path, build, CALLS, ["myelin"]).agrees(*CALLS)


def test_tables_from_constants_assets_and_the_checkpoint(tmp_path):
    (vocabulary := tmp_path / "words.txt").write_text("ant\nbee\ncat\n")

    def build(words):
        path = tf.constant(str(vocabulary))
        v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
        from_file = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
        many = tf.range(5000, dtype=tf.int64)
        computed = tf.lookup.KeyValueTensorInitializer(tf.strings.as_string(many), many * 2)
        saved = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
        filled = saved.insert(["bee", "7"], [0.5, 2.0])
        with tf.control_dependencies([filled]):
            v1.Variable(tf.constant(0))  # so that initialising the variables fills the table
        return {
            "file": v1.lookup.StaticHashTable(from_file, -1).lookup(words),
            "computed": v1.lookup.StaticHashTable(computed, -1).lookup(words),
            "saved": saved.lookup(words),
        }

    def assets():
        yield from v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)

    calls = [{"words": strings(["bee", "4999"])}, {"words": strings(["7", "cat", "dog"])}]
    exported(tmp_path / "model", build, calls, assets_collection=assets()).agrees(*calls)
