"""What the ops of ai.onnx.ml can do beyond what the converters write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_models import Converted, floats, runtime

from cellmill.base.errors import InputError, ModelError


def single(op, x, outputs=1, version=3, **attrs):
    names = ["y", "z"][:outputs]
    attrs = {
        k: numpy_helper.from_array(v) if type(v) is np.ndarray else v for k, v in attrs.items()
    }
    kind, shape = helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]]
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], names, domain="ai.onnx.ml", **attrs)],
        op,
        [helper.make_tensor_value_info("x", kind, shape)],
        [*map(helper.make_empty_tensor_value_info, names)],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


X = np.float32([[0, 1], [1, 0], [2, 2], [np.nan, 1], [1, np.nan], [-1, 3]])
WORDS = np.array([["a", "b"], ["é", "z"]], object)
# Two stumps.
NODES = {
    "nodes_treeids": [4, 4, 4, 9, 9, 9],
    "nodes_nodeids": [0, 1, 2, 0, 1, 2],
    "nodes_featureids": [0, 0, 0, 1, 0, 0],
    "nodes_modes": ["BRANCH_GTE", "LEAF", "LEAF", "BRANCH_NEQ", "LEAF", "LEAF"],
    "nodes_values": [1.0] * 6,
    "nodes_truenodeids": [2, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [1, 0, 0, 2, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
}


def leaves(stem, ids, weights):
    names = (f"{stem}_{each}" for each in ("treeids", "nodeids", "ids", "weights"))
    return dict(zip(names, ([4, 4, 9, 9], [2, 1, 1, 2], ids, weights), strict=True))


REGRESSOR = {**NODES, **leaves("target", [0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]), "n_targets": 2}
BINARY = {**NODES, "classlabels_strings": ["no", "yes"], "outputs": 2}
ENSEMBLE = {
    "version": 5,
    "n_targets": 2,
    "tree_roots": [1, 2],
    "nodes_featureids": [0, 1, 0],
    "nodes_modes": np.uint8([3, 6, 6]),
    "nodes_splits": np.float32([0, 0, 0]),
    "nodes_truenodeids": [0, 0, 3],
    "nodes_trueleafs": [1, 0, 1],
    "nodes_falsenodeids": [1, 2, 4],
    "nodes_falseleafs": [1, 1, 1],
    "nodes_missing_value_tracks_true": [0, 0, 1],
    "membership_values": np.float32([1, 3, np.nan, 2, np.nan]),
    "leaf_targetids": [0, 1, 0, 1, 0],
    "leaf_weights": np.float32([1, 2, 3, 4, 5]),
}
DOUBLES = {"nodes_values": None, "nodes_values_as_tensor": np.full(6, 1 + 1e-12)}
LINEAR = {
    "coefficients": [0.5, -1.0],
    "intercepts": [0.2],
    "classlabels_ints": [5, 7],
    "outputs": 2,
}
PAIRS = {"cats_strings": ["a", "é"], "cats_int64s": [3, 1]}

CASES = [
    *(
        ("TreeEnsembleRegressor", X, {**REGRESSOR, "aggregate_function": each})
        for each in ("AVERAGE", "MIN", "MAX")
    ),
    *(
        ("TreeEnsembleRegressor", X, {**REGRESSOR, "post_transform": each})
        for each in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
    ),
    (
        "TreeEnsembleRegressor",
        X,
        {**REGRESSOR, "target_ids": [0, 0, 1, 1], "base_values": [1.0, -2.0]},
    ),
    ("TreeEnsembleRegressor", np.float64(X) + 1e-12 * X[:, ::-1], {**REGRESSOR, **DOUBLES}),
    ("TreeEnsembleClassifier", X, {**BINARY, **leaves("class", [0] * 4, [0.1, 0.4, 0.0, 0.3])}),
    ("TreeEnsembleClassifier", X, {**BINARY, **leaves("class", [0] * 4, [-0.1, 0.4, 0.0, 0.3])}),
    *(("TreeEnsemble", X, {**ENSEMBLE, "aggregate_function": each}) for each in range(4)),
    ("LinearClassifier", floats(9, 2), LINEAR),
    ("LinearClassifier", floats(9, 2), {**LINEAR, "post_transform": "LOGISTIC"}),
    ("SVMRegressor", X[:3], {"coefficients": [1.0, 2.0], "rho": [3.0], "kernel_params": [0.0] * 3}),
    ("Scaler", np.int64(X[:3]), {"offset": [1.0], "scale": [0.5]}),
    ("Normalizer", X[:3] * 0, {"norm": "L2"}),
    ("Imputer", np.int64(X[:3]), {"imputed_value_int64s": [7, 8], "replaced_value_int64": 2}),
    ("OneHotEncoder", X, {"cats_int64s": [2, 0]}),
    ("OneHotEncoder", WORDS, {"cats_strings": ["z", "é"]}),
    ("CategoryMapper", WORDS, PAIRS),
    ("CategoryMapper", np.int64(X[:3]), PAIRS),
    ("LabelEncoder", WORDS, {"version": 1, "classes_strings": ["b", "a"]}),
    ("LabelEncoder", X, {"version": 4, "keys_floats": [np.nan, 1.0], "values_strings": ["?", "1"]}),
    ("FeatureVectorizer", X, {"inputdimensions": [3]}),
]


def encoded(x):
    return np.char.encode(x.astype(str)).astype(object) if x.dtype == object else x


@pytest.mark.parametrize(("op", "x", "attrs"), CASES)
def test_an_op_matches_onnx_runtime(op, x, attrs):
    model = single(op, x, **attrs)
    actual = Converted(model).run({"x": encoded(x)})
    for name, expected in runtime(model, {"x": x}).items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], expected, 1e-5, 1e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], encoded(expected), strict=True)


def test_the_label_of_two_classes_is_the_likelier_one():
    """ONNX Runtime compares a margin with 0.5 if no leaf is negative, whatever its transform."""
    attrs = {**BINARY, **leaves("class", [0] * 4, [0.1, 0.2, 0, 0.1]), "post_transform": "LOGISTIC"}
    result = Converted(single("TreeEnsembleClassifier", X, **attrs)).run({"x": X})
    assert (result["z"][:, 1] > 0.5).all()
    assert set(result["y"]) == {b"yes"}


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("TreeEnsembleRegressor", {**REGRESSOR, "nodes_truenodeids": [5] * 6}, "has no node 5"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "nodes_truenodeids": [0] * 6}, "has a cycle"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "nodes_nodeids": [0] * 6}, "the same id"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "nodes_featureids": [0]}, "must have 6"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "nodes_modes": ["NEAR"] * 6}, "mode 'NEAR'"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "n_targets": 2**40}, "cannot hold"),
        ("TreeEnsembleRegressor", {**REGRESSOR, "base_values": [1.0] * 3}, "has 3 values"),
        ("TreeEnsembleClassifier", {**BINARY, **leaves("class", [1] * 4, [1.0] * 4)}, "must be 0"),
        ("TreeEnsemble", {**ENSEMBLE, "membership_values": np.float32([1])}, "1 sets for 2"),
        ("TreeEnsemble", {**ENSEMBLE, "nodes_falsenodeids": [9] * 3}, "does not exist"),
        ("LinearRegressor", {"coefficients": [1.0] * 3}, "a matrix product"),
        ("Scaler", {"scale": [1.0] * 3}, "a value for each feature"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "string keys for an input of float32"),
    ],
)
def test_a_damaged_node_is_refused(op, attrs, message):
    with pytest.raises(ModelError, match=message):
        Converted(single(op, X, **attrs))


@pytest.mark.parametrize(
    ("op", "attrs"), [("Binarizer", {}), ("OneHotEncoder", {"cats_int64s": [0, 1], "zeros": 0})]
)
def test_a_missing_value_is_not_taken_for_zero(op, attrs):
    with pytest.raises(InputError):
        Converted(single(op, X, **attrs)).run({"x": X[3:4]})
