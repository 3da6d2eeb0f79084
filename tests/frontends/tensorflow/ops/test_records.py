"""tf.Example parsing, sparse and ragged tensors and feature columns against TensorFlow."""

import numpy as np
import tf_keras
from tf_compare import applied, compare, floats, integers, strings, tf

io, raw = tf.io, tf.raw_ops


def feature(values):
    """None is a feature without a kind."""
    if values is None:
        return {}
    values = np.array(values)
    kind = {"f": "float_list", "i": "int64_list", "S": "bytes_list"}[values.dtype.kind]
    return {kind: {"value": values.tolist()}}


def features(**values):
    return {"feature": {key: feature(each) for key, each in values.items()}}


def example(**values):
    return tf.train.Example(features=features(**values)).SerializeToString()


def sequence(context, **lists):
    steps = {key: {"feature": [feature(step) for step in each]} for key, each in lists.items()}
    record = tf.train.SequenceExample(
        context=features(**context), feature_lists={"feature_list": steps}
    )
    return record.SerializeToString()


CONTEXT = {
    "id": io.FixedLenFeature([], tf.int64),
    "point": io.FixedLenFeature([1, 2], tf.float32, [[7.0, 8.0]]),
    "name": io.FixedLenFeature([], tf.string, "nobody"),
    "tags": io.VarLenFeature(tf.string),
    "scores": io.RaggedFeature(tf.float32),
}
FULL = {"id": [-(2**40)], "point": [1.0, 2.0], "name": [b"\xff"], "tags": [b"a", b"b", b"c"]}


def test_examples():
    spec = CONTEXT | {"pairs": io.FixedLenSequenceFeature([2], tf.int64, True, -1)}

    def function(x):
        old = {"sparse_types": [tf.string], "dense_defaults": [[0.5, 0.5]], "dense_shapes": [[2]]}
        keys = {"sparse_keys": ["tags"], "dense_keys": ["point"], **old}
        return {
            **io.parse_example(x, spec),
            "single": io.parse_single_example(x[0], spec),
            "v1": raw.ParseExample(serialized=x, names=[], **keys),
            "single_v1": raw.ParseSingleExample(serialized=x[0], num_sparse=1, **keys),
        }

    records = [
        example(**FULL, scores=[0.5], pairs=[1, 2, 3, 4], unread=[1.0]),
        example(id=[2], point=None, tags=None, scores=np.zeros(0), pairs=[5, 6]),
        # Joined records merge, and the later feature wins.
        example(id=[3], tags=[b"first"]) + example(id=[4], name=[b"joined"]),
    ]
    model = compare(function, {"x": strings(records)}, {"x": strings([example(id=[1])])})
    for record, problem in [
        (example(name=[b"x"]), "record 1 lacks the feature 'id'"),
        (example(id=[1.0]), "'id' must be of kind int64_list"),
        (example(id=[1, 2]), "'id' must have 1 values, but has 2 in record 1"),
        (example(id=[1], point=np.zeros(0)), "'point' must have 2 values"),
        (example(id=[1], pairs=[1]), "a multiple of 2"),
        (example(id=[1], tags=[1]), "'tags' must"),
        (example(id=[1])[:-1], "record 1 is not a serialized tf.Example"),
    ]:
        model.rejects({"x": strings([records[0], record])}, problem)


def test_sequence_examples():
    lists = {
        "steps": io.FixedLenSequenceFeature([2], tf.float32),
        "notes": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "clicks": io.VarLenFeature(tf.int64),
        "words": io.RaggedFeature(tf.string),
    }

    def function(x):
        old = {
            "context_dense_keys": ["id"],
            "context_dense_defaults": [tf.zeros([0], tf.int64)],
            "context_dense_shapes": [[]],
            "context_sparse_keys": [],
            "feature_list_sparse_keys": ["clicks"],
            "feature_list_sparse_types": [tf.int64],
            "feature_list_dense_keys": ["notes"],
            "feature_list_dense_types": [tf.string],
            "feature_list_dense_shapes": [[]],
            "feature_list_dense_missing_assumed_empty": ["notes"],
        }
        counts = {"Ncontext_dense": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
        return {
            "batch": io.parse_sequence_example(x, CONTEXT, lists),
            "single": io.parse_single_sequence_example(x[0], CONTEXT, lists),
            "v1": raw.ParseSequenceExample(serialized=x, debug_name=[], **old, **counts),
            "single_v1": raw.ParseSingleSequenceExample(serialized=x[0], debug_name="", **old),
        }

    records = [
        sequence(FULL, steps=[[1.0, 2.0]], notes=[[b"n"]], clicks=[[1, 2], None, [3]]),
        sequence({"id": [2]}, steps=[[3.0, 4.0], [5.0, 6.0]], words=[[b"a"], [b"b", b"c"]]),
    ]
    model = compare(function, {"x": strings(records)}, {"x": strings(records[1:])})
    model.rejects({"x": strings([sequence(FULL)])}, "lacks the feature 'steps'")
    model.rejects({"x": strings([sequence(FULL, steps=[[1.0]])])}, "'steps' must have 2 values")


def test_csv():
    def function(x):
        required = tf.zeros([0], tf.int32)
        return {
            "all": io.decode_csv(x, [required, 0.5, "none"], na_value="NA"),
            "unquoted": io.decode_csv(x, [""], ";", False, select_cols=[0]),
        }

    model = compare(function, {"x": strings(['1, 2e1 ,"a,""b"""', "-2,,", '"3",NA,c;d'])})
    for record, problem in [
        (",1,a", "field 0 .* is required"),
        ("1,x,a", "field 1 .* must be a float32"),
        ("1,2", "must have 3 fields"),
        ('1,2,a"b', "stray quote"),
    ]:
        model.rejects({"x": strings([record] * 3)}, problem)


def test_sparse_tensors():
    sparse = tf.sparse

    def function(x, ids):
        matrix, bags = sparse.from_dense(x), sparse.from_dense(ids)
        weights = bags.with_values(tf.cast(bags.values, tf.float32))
        return {
            **applied(sparse, "to_dense transpose softmax", matrix),
            **applied(sparse, "reduce_sum reduce_max", matrix, 1),
            "default": sparse.to_dense(bags, -1),
            "reshape": sparse.reshape(matrix, [2, -1, 2]),
            "filled": sparse.fill_empty_rows(bags, 9),
            "concat": sparse.concat(1, [matrix, matrix]),
            "slice": sparse.slice(matrix, [1, 1], [3, 9]),
            "retain": sparse.retain(matrix, matrix.values > 0),
            "matmul": sparse.sparse_dense_matmul(matrix, floats(4, 3)),
            "adjoint": sparse.sparse_dense_matmul(matrix, x, adjoint_a=True),
            "add": sparse.add(matrix, x + 1),
            "scaled": matrix * floats(4),
            "indicator": sparse.to_indicator(bags, 6),
            "bincount": tf.math.bincount(bags, axis=-1, minlength=6),
            "mean": tf.nn.safe_embedding_lookup_sparse(floats(6, 3), bags),
            "weighted": tf.nn.safe_embedding_lookup_sparse(floats(6, 3), bags, weights, "sqrtn"),
        }

    def call(rows):
        ids = np.maximum(integers(-3, 6, rows, 3, dtype="int64"), 0)
        ids[-1] = 0
        return {"x": np.round(floats(rows, 4)), "ids": ids}

    compare(function, call(5), call(2))


def test_ragged_tensors():
    def function(x, lengths):
        rows = tf.RaggedTensor.from_tensor(x, lengths)
        ranges = tf.ragged.range(lengths)
        nested = tf.RaggedTensor.from_value_rowids(
            ranges, tf.range(tf.size(lengths, tf.int64)) // 2
        )
        return {
            "dense": rows.to_tensor(),
            "fitted": rows.to_tensor([7.0, 8.0], shape=[4, 2, None]),
            "nested": nested.to_tensor(-1),
            "sparse": rows.to_sparse(),
            "nested_sparse": nested.to_sparse(),
            "ranges": tf.ragged.range(2.0, tf.cast(lengths, tf.float32), -0.75),
            "gather": tf.gather(nested, [[0, 0], [0, 0]]),
            "reversed": tf.gather(rows, tf.range(tf.size(lengths))[::-1]),
            "sliced": rows[:, 1:3],
            "bincount": tf.math.bincount(ranges, axis=-1, minlength=4),
            **applied(tf, "reduce_sum reduce_mean reduce_max", rows, 1),
        }

    def call(*lengths):
        return {"x": floats(len(lengths), 4, 2), "lengths": np.array(lengths, "int64")}

    compare(function, call(3, 0, 4, 1, 2), call(0, 0))


def test_feature_columns():
    columns = tf.feature_column
    age = columns.numeric_column("age", default_value=30.0)
    bucket = columns.bucketized_column(age, [18, 40, 65])
    colour = columns.categorical_column_with_vocabulary_list(
        "colour", ["r", "g"], num_oov_buckets=2
    )
    tags = columns.categorical_column_with_hash_bucket("tags", 11)
    item = columns.categorical_column_with_identity("item", 5, default_value=0)
    weighted = columns.weighted_categorical_column(tags, "weights")
    crossed = columns.crossed_column([bucket, colour, "tags"], 13)
    dense = [
        *(age, bucket, columns.indicator_column(colour), columns.indicator_column(weighted)),
        columns.embedding_column(item, 3, "sum", max_norm=0.5),
        columns.embedding_column(weighted, 2, "sqrtn"),
        columns.embedding_column(crossed, 2),
    ]
    layer, spec = tf_keras.layers.DenseFeatures(dense), columns.make_parse_example_spec(dense)
    records = [
        example(age=[18.0], colour=[b"g", b"x"], tags=[b"a", b"b"], weights=[1.0, 2.0], item=[9]),
        example(),
        example(age=[70.0], colour=[b"r"], tags=[b"c"], weights=[0.5], item=[3, 1]),
    ]
    layer(io.parse_example(records, spec))
    calls = {"x": strings(records)}, {"x": strings(records[1:2])}
    compare(lambda x: {"y": layer(io.parse_example(x, spec))}, *calls, keep=layer)
