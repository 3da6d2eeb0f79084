"""Calls at the edges of what a model takes: sizes of 0 and 1, unused branches, tiny numbers."""

import numpy as np
from tf_compare import Converted, compare, floats, strings, tf

from cellmill.protos.example_pb2 import Example, SequenceExample

ONE = ["reference"]


def test_free_sizes_broadcast_at_run_time():
    weights = tf.Variable(floats(4, 4))

    def function(query, items):
        encoded = tf.tanh(query @ weights)
        return {"score": tf.reduce_sum(encoded * items, 1), "total": tf.reduce_sum(encoded, 0)}

    def call(queries, items):
        return {"query": floats(queries, 4), "items": floats(items, 4, seed=1)}

    model = compare(function, call(3, 3), call(1, 5), call(4, 1), call(1, 0), keep=weights)
    model.rejects(call(2, 3), "axis 0 must have size")
    assert model.plan.is_one_cell
    assert len(model.plan.variants[0].compiled_cells) == 1


def test_sizes_that_must_be_equal_anyway_need_no_variant():
    calls = [{"x": floats(n, 2), "y": floats(n, 2, seed=1)} for n in (1, 2)]
    model = compare(lambda x, y: {"a": x + y, "b": tf.concat([x, y], 1)}, *calls, backends=ONE)
    assert not model.plan.variants


def test_squeeze_drops_the_axes_that_are_1_in_this_call():
    def function(x):
        places = tf.squeeze(tf.where(x[:, 0] > 0))
        return {"total": tf.reduce_sum(tf.squeeze(x)[..., None], 0), "places": places}

    shapes = [(3, 2), (1, 2), (3, 1), (1, 1), (0, 2), (2, 2)]
    calls = [{"x": floats(*shape, seed=seed)} for shape in shapes for seed in range(2)]
    compare(function, *calls, backends=ONE)


def test_what_does_not_run_imposes_no_size():
    def function(x, extra, flag):
        kept = x[x > 0]
        trips = tf.cast(flag, tf.int32)
        return {
            "joined": tf.cond(flag, lambda: tf.stack([x, extra])[1], lambda: x),
            "first": tf.cond(tf.reduce_any(x > 0), lambda: kept[0], lambda: -1.0),
            "looped": tf.while_loop(
                lambda i, _: i < trips, lambda i, t: (i + 1, t + extra[2]), (0, 0.0)
            )[1],
        }

    def call(x, extra, flag):
        return {"x": np.float32(x), "extra": np.float32(extra), "flag": np.array(flag)}

    calls = call([1, 2, 3], [4, 5, 6], True), call([-1, -2], [], False)
    model = compare(function, *calls, backends=["myelin"])
    model.rejects(call([1, 2], [3, 4], True), "sizes do not fit")
    assert not any(model.plan.segments[i].on_host for i in (0, -1))


def test_what_follows_a_loop_demands_nothing_of_its_earlier_trips():
    def function(x):
        shapes = tf.TensorShape([]), tf.TensorShape([None])
        _, rest = tf.while_loop(
            lambda i, _: i > 2, lambda i, rest: (i - 1, rest[1:]), (tf.size(x), x), shapes
        )
        return {"y": tf.stack([rest, x[:2]])}

    compare(function, {"x": floats(2)}, {"x": floats(5)}, backends=ONE)


def test_branches_that_no_one_size_fits():
    def function(x, flag):
        three, four = (lambda n=n: tf.reduce_sum(tf.reshape(x, [n])) for n in (3, 4))
        return {"y": tf.cond(flag, three, four)}

    calls = [{"x": floats(n), "flag": np.array(n == 3)} for n in (3, 4)]
    compare(function, *calls, backends=ONE)


def test_arithmetic_on_sizes_wraps():
    def function(x):
        n, wide = tf.shape(x)[0], tf.shape(x, tf.int64)[0]
        return {
            "hash": (n * 1103515245 + 12345) % 1000,
            "square": n * n // 7,
            "scaled": tf.cast(n * 100003, tf.int64),
            "wide": wide * 6364136223846793005 * 31 % 97,
        }

    compare(function, {"x": floats(2)}, {"x": floats(50000)}, backends=["reference", "myelin"])


def test_minus_one_and_empty_operands_at_run_time():
    def function(x, sizes, shape, weights):
        return {
            "parts": tf.split(x, sizes, num=2),
            "shaped": tf.reshape(x, shape),
            "counts": tf.raw_ops.Bincount(arr=tf.abs(sizes), size=4, weights=weights),
        }

    def call(x, sizes, shape, weights):
        shapes = {"sizes": np.int32(sizes), "shape": np.int32(shape)}
        return {"x": x, "weights": np.float32(weights), **shapes}

    calls = call(floats(3, 4), [1, -1], [-1, 2], []), call(floats(0, 4), [-1, 0], [0, -1], [2, 3])
    model = compare(function, *calls, backends=ONE)
    model.rejects(call(floats(3, 4), [-1, -1], [-1, 2], []), "more than one size of -1")


def test_denormals_are_flushed_and_the_mode_is_restored():
    def function(x, tiny):
        product = tf.exp(x) * tf.exp(x)
        folded = tf.constant(1e-30) * tf.constant(1e-10)
        return {
            "inverse": tf.math.divide_no_nan(1.0, product),
            "log": tf.math.log(tf.sigmoid(x * 2)),
            "positive": tiny > 0,
            "product": tf.matmul(tf.exp(x)[:, None], tf.exp(x)[None]) > 0,
            "folded": tf.where(folded > 0, x, -x),
        }

    compare(function, {"x": np.float32([-47.5, -44, -1, 0] * 8), "tiny": np.float32([1e-40] * 32)})
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_infinities_and_single_rows():
    def function(x, row):
        lowest = tf.fill(tf.shape(x), -np.inf) + x
        return {
            "pooled": tf.nn.max_pool2d(lowest, 2, 2, "VALID") == -np.inf,
            "area": tf.compat.v1.image.resize_area(row, [2, 3], align_corners=True),
            "sums": tf.math.cumulative_logsumexp(-tf.reshape(lowest, [-1])),
            "peak": tf.tensor_scatter_nd_max([0.0], [[0], [0]], [np.nan, 2] + x[0, 0, :, 0]),
        }

    compare(function, {"x": floats(1, 2, 2, 1), "row": floats(1, 1, 2, 1)}, backends=ONE)


def test_rare_arguments_of_string_ops():
    def function(text, codes):
        return {
            "at_space": tf.strings.split(text, " ", 0),
            "at_blanks": tf.strings.split(text, maxsplit=0),
            "cut": [tf.strings.substr(text, 0, -1, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
            "encoded": tf.strings.unicode_encode(codes, "UTF-8"),
        }

    text, codes = strings([" a b  c ", "", "  ", "x"]), np.int32([65, 0xFFFE, 0xFDD0, 0xD800])
    compare(function, {"text": text, "codes": codes}, backends=ONE)


def test_a_key_that_is_not_utf8_is_passed_over():
    def with_binary_key(record, features):
        features.feature["age"].int64_list.value.append(7)
        features.feature["????"].float_list.value.append(1)
        return strings([record.SerializeToString().replace(b"????", b"\xff\xfe\x80\x81")])

    def function(plain, sequence):
        spec = {"age": tf.io.FixedLenFeature([], tf.int64)}
        context = tf.io.parse_sequence_example(sequence, spec)[0]
        return {"plain": tf.io.parse_example(plain, spec), "context": context}

    plain, sequence = Example(), SequenceExample()
    call = {
        "plain": with_binary_key(plain, plain.features),
        "sequence": with_binary_key(sequence, sequence.context),
    }
    model = compare(function, call, backends=ONE)
    model.rejects({**call, "plain": strings([b"\n\x05abc"])}, "not a serialized")


def test_indices_are_clamped_under_jit_compile():
    @tf.function(jit_compile=True, autograph=False)
    def compiled(x, ids):
        tf.debugging.assert_non_negative(ids)
        return {
            "rows": tf.gather(x, ids),
            "batched": tf.gather(x, ids[:3], batch_dims=1),
            "elements": tf.gather_nd(x, tf.reshape(ids, [2, 2])),
            "written": tf.tensor_scatter_nd_add(x, ids[:, None], tf.ones([4, 2])),
            "sums": tf.math.unsorted_segment_sum(x, ids[:3], 2),
        }

    compare(compiled, {"x": floats(3, 2), "ids": np.int32([-1, 5, 1, -4])}, backends=ONE)


def test_a_reference_variable_is_read_when_its_reader_runs(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [])
        total = v1.Variable(1.0, use_resource=False)
        before = total * 2.0
        with tf.control_dependencies([before]):
            update = v1.assign_add(total, x)
        with tf.control_dependencies([update]):
            after = total * x
            looped = tf.while_loop(lambda t: t < 20, lambda t: [t + total], [total * 1.0])[0]
        outputs = {"before": before, "after": after, "looped": looped}
        session.run(total.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, outputs)
        expected = [session.run(outputs, {x: 3.0}) for _ in range(2)]
    model = Converted(tmp_path / "m", backends=ONE)
    assert [model.run("reference", {"x": np.float32(3)}) for _ in range(2)] == expected


def test_a_retraining_that_changes_scalars_keeps_the_cells():
    def cells(scale, offset):
        def function(x):
            return {"y": tf.nn.relu(x * scale + offset) * 1.0}

        return compare(function, {"x": floats(3)}, backends=ONE).texts

    assert cells(0.25, 0.25) == cells(0.37, -2.0)
    assert cells(0.25, 0.25) != cells(0.25, 0.0)
