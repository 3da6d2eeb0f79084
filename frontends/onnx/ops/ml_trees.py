"""The tree ensembles of `ai.onnx.ml`."""

from __future__ import annotations

import numpy as np

from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import trees
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register
from .ml_scores import (
    POST_TRANSFORM,
    TRANSFORMS,
    both_classes,
    classified,
    floats,
    listed,
    rows,
    transformed,
)

# In the order in which TreeEnsemble numbers them, as `graph.nn.trees` does its tests.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_LEAF = -1
_NO_DIRECTIONS = (
    "a value is missing. The trees were trained on such, but the file does not say which way they "
    "go, as skl2onnx leaves that out for forests. Export it with nodes_missing_value_tracks_true"
)

# Hit rates are only a hint for the layout.
_NODES = "nodes_featureids nodes_modes nodes_truenodeids nodes_falsenodeids nodes_hitrates "
_NODES += "nodes_missing_value_tracks_true"
_LISTED_NODES = f"{_NODES} nodes_treeids nodes_nodeids nodes_values nodes_values_as_tensor "
_LISTED_NODES += "nodes_hitrates_as_tensor base_values base_values_as_tensor"
_LISTED_LEAVES = "{0}_treeids {0}_nodeids {0}_ids {0}_weights {0}_weights_as_tensor"


def _columns(op: OnnxOp, stem: str, names: str, count: int) -> list[Array]:
    """Lists of integers, of which each must have `count`."""
    found = [np.array(op.attrs.get(f"{stem}_{name}", ()), np.int64) for name in names.split()]
    for name, column in zip(names.split(), found, strict=True):
        if column.shape != (count,):
            op.refuse(f"{stem}_{name} has {column.size:,} values, but must have {count:,}")
    return found


def _missing_is_true(op: OnnxOp, count: int) -> Array:
    if not op.attrs.get("nodes_missing_value_tracks_true"):
        return np.zeros(count, bool)
    return _columns(op, "nodes", "missing_value_tracks_true", count)[0].astype(bool)


def _listed_forest(op: OnnxOp, stem: str) -> trees.Forest:
    """Of the older ops, which list leaves among the nodes, and name each by a tree and an id."""
    codes = {"LEAF": _LEAF} | {mode: code for code, mode in enumerate(_MODES)}
    modes = op.attrs.get("nodes_modes", ())
    if not modes or (unknown := set(modes) - codes.keys()):
        op.refuse(f"has the node mode {min(unknown)!r}" if modes else "has no nodes")
    tests, weights = np.array([codes[mode] for mode in modes]), floats(op, f"{stem}_weights")
    names = "treeids nodeids featureids truenodeids falsenodeids"
    tree, node, features, *children = _columns(op, "nodes", names, len(tests))
    *weighted, targets = _columns(op, stem, "treeids nodeids ids", len(weights))
    is_branch = tests != _LEAF
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    # One complex number holds both ids, and sorts by the first and then by the second.
    known, first = np.unique(tree + 1j * node, return_index=True)
    if len(known) < len(tests):
        op.refuse("two nodes of a tree have the same id")

    def numbered(tree: Array, node: Array) -> Array:
        places = np.minimum(known.searchsorted(tree + 1j * node), len(known) - 1)
        if len(absent := np.flatnonzero(known[places] != tree + 1j * node)):
            op.refuse(f"tree {tree[absent[0]]} has no node {node[absent[0]]}")
        found: Array = numbers[first[places]]
        return found

    if_true, if_false = (numbered(tree[is_branch], each[is_branch]) for each in children)
    leaves = ~numbered(*weighted)
    on_leaf = leaves >= 0  # old converters also weighted branches, to no effect
    return trees.Forest(
        roots=numbers[np.sort(np.unique(tree, return_index=True)[1])],  # the first of each tree
        features=features[is_branch],
        tests=tests[is_branch],
        thresholds=floats(op, "nodes_values", len(tests))[is_branch],
        if_true=if_true,
        if_false=if_false,
        missing_is_true=_missing_is_true(op, len(tests))[is_branch],
        members={},
        leaves=leaves[on_leaf],
        targets=targets[on_leaf],
        weights=weights[on_leaf],
    )


def _scores(op: OnnxOp, forest: trees.Forest, count: int, aggregate: str = "SUM") -> Value:
    """Before the transform, in float64."""
    b, x = op.b, rows(op)
    # Only training on missing values gives such a threshold, and then some of them go left.
    was_trained_with_nan = np.isposinf(forest.thresholds[forest.tests == trees.LEQ]).any()
    is_from_sklearn = op.tracer.file.model.producer_name == "skl2onnx"
    if is_from_sklearn and was_trained_with_nan and not forest.missing_is_true.any():
        b.check(b.eq(x, x), _NO_DIRECTIONS)
    scores = trees.ensemble(b, x, forest, count, _AGGREGATES[aggregate], op.weight)
    if aggregate == "AVERAGE":
        scores = b.div(scores, op.weight(np.array([len(forest.roots)], np.float64)))
    # Some converters leave it out where it is zero, which a retraining may change.
    base = floats(op, "base_values", count) if len(floats(op, "base_values")) else np.zeros(count)
    return b.add(scores, op.weight(base.astype(np.float64)))


@register(
    "ai.onnx.ml.TreeEnsembleRegressor",
    f"{_LISTED_NODES} {_LISTED_LEAVES.format('target')} n_targets",
    aggregate_function=OneOf("SUM", "AVERAGE", "MIN", "MAX"),
    post_transform=POST_TRANSFORM,
)
def _regressor(op: OnnxOp) -> Value:
    forest, count = _listed_forest(op, "target"), op.attrs.get("n_targets", 0)
    scores = op.b.cast(_scores(op, forest, count, op.attrs["aggregate_function"]), "float32")
    return transformed(op.b, scores, op.attrs["post_transform"])


@register(
    "ai.onnx.ml.TreeEnsembleClassifier",
    f"{_LISTED_NODES} {_LISTED_LEAVES.format('class')} classlabels_int64s classlabels_strings",
    post_transform=POST_TRANSFORM,
)
def _classifier(op: OnnxOp) -> list[Value]:
    b, forest, count = op.b, _listed_forest(op, "class"), len(listed(op, "classlabels"))
    is_binary = count == 2 and len(np.unique(forest.targets)) == 1
    if is_binary and (forest.targets[0] or len(floats(op, "base_values")) > 1):
        op.refuse(
            "with weights for one class of two, its id must be 0, with one base value at most"
        )
    scores = b.cast(_scores(op, forest, 1 if is_binary else count), "float32")
    if is_binary:
        # Converters write the second class's score as class 0: a forest's share, or else a margin.
        is_share = op.attrs["post_transform"] in ("NONE", "PROBIT") and forest.weights.min() >= 0
        scores = both_classes(b, scores, is_probability=bool(is_share))
    return classified(op, scores, scores)


@register(
    "ai.onnx.ml.TreeEnsemble",
    f"{_NODES} nodes_splits nodes_trueleafs nodes_falseleafs tree_roots membership_values "
    "leaf_targetids leaf_weights n_targets",
    aggregate_function=OneOf(1, 0, 2, 3),
    post_transform=OneOf(*range(len(TRANSFORMS))),
)
def _ensemble(op: OnnxOp) -> Value:
    x, attrs = op.ranked(0, 2), op.attrs
    thresholds, weights = (
        attrs[name].reshape(-1).astype(np.promote_types(attrs[name].dtype, np.float32))
        for name in ("nodes_splits", "leaf_weights")
    )
    names = "featureids modes truenodeids trueleafs falsenodeids falseleafs"
    features, tests, *links = _columns(op, "nodes", names, len(thresholds))
    children = []
    for ids, is_leaf in (links[:2], links[2:]):
        if (ids < 0).any() or (ids[is_leaf != 0] >= len(weights)).any():
            op.refuse("a node leads to one that does not exist")
        children.append(np.where(is_leaf, ~ids, ids))
    roots = np.array(attrs["tree_roots"], np.int64)
    if not len(roots) or roots.min() < 0 or tests.max(initial=0) > trees.MEMBER:
        op.refuse("tree_roots or nodes_modes has a value that is out of range")
    values = attrs.get("membership_values", np.zeros(0)).reshape(-1)
    sets = [each for each in np.split(values, np.flatnonzero(np.isnan(values)) + 1) if len(each)]
    testing = np.flatnonzero(tests == trees.MEMBER).tolist()
    if len(sets) != len(testing):
        op.refuse(f"membership_values has {len(sets)} sets for {len(testing)} nodes")
    forest = trees.Forest(
        roots,
        features,
        tests,
        thresholds,
        children[0],
        children[1],
        _missing_is_true(op, len(tests)),
        dict(zip(testing, sets, strict=True)),
        np.arange(len(weights)),
        _columns(op, "leaf", "targetids", len(weights))[0],
        weights,
    )
    aggregate = list(_AGGREGATES)[attrs["aggregate_function"]]
    scores = _scores(op, forest, attrs.get("n_targets", 0), aggregate)
    return op.b.cast(transformed(op.b, scores, TRANSFORMS[attrs["post_transform"]]), x.dtype)
