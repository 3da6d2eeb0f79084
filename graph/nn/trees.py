"""Ensembles of decision trees, as weights for the primitive `tree_leaves` (see `graph.tree_walk`).

The weights are padded to size classes, so that a retrained ensemble of like size has the same cell.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from ..builder import Builder
from ..constraints import ShapeError
from ..dtypes import Array
from ..ir import Value
from ..tree_walk import keys

# How a branch compares a feature with its threshold.
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)

# The message of an encoder's check. By it, verification knows to generate only known categories.
UNKNOWN_CATEGORY = "a category is not among those that the model was trained on"

# Small ensembles vary most from one training to the next, and cost least to pad.
_NODE_CLASSES, _TREE_CLASSES = (1 << 10, 1 << 12, 1 << 14, 1 << 16), (8,)
_MOST_SCORES = 1 << 30


class Forest(NamedTuple):
    """A root or child is the index of a branch, or `~index` of a leaf. Branches may share them."""

    roots: Array
    # For each branch.
    features: Array
    tests: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array  # NaN passes NEQ anyway
    members: Mapping[int, Array]  # of those that test for MEMBER
    # Each weight goes to one target, in the rows that reach its leaf.
    leaves: Array
    targets: Array
    weights: Array


class _Splits(NamedTuple):
    """Branches of one kind, which go to `high` if a feature's key is above the threshold."""

    thresholds: Array
    features: Array
    missing_is_high: Array
    low: Array
    high: Array


def _key(x: Array) -> Array:
    return np.asarray(keys(x)[: len(x)], np.int64)


def _splits(forest: Forest, dtype: str) -> _Splits:
    """The first splits stand for the branches. A test of equality or membership adds others."""
    tests, thresholds = forest.tests, forest.thresholds.astype(dtype)
    never = np.isnan(thresholds)  # as for `> inf`
    limits = _key(np.where(never, np.inf, thresholds)) - (np.isin(tests, (LT, GTE)) & ~never)
    true_is_high = np.isin(tests, (GT, GTE)) | never
    low = np.where(true_is_high, forest.if_false, forest.if_true)
    high = np.where(true_is_high, forest.if_true, forest.if_false)
    table = np.stack(
        [limits, forest.features, forest.missing_is_true == true_is_high, low, high], 1
    )
    added: list[tuple[int, ...]] = []

    def search(values: list[int], feature: int, inside: int, outside: int, nan: bool) -> int:
        """Adds a binary search, and gives its start. NaN is found if `nan`."""
        if not values:
            return outside
        middle = len(values) // 2
        below, above = (
            search(part, feature, inside, outside, nan)
            for part in (values[:middle], values[middle + 1 :])
        )
        added.append((values[middle], feature, False, inside, above))
        added.append((values[middle] - 1, feature, nan, below, len(table) + len(added) - 1))
        return len(table) + len(added) - 1

    for index in np.flatnonzero(tests >= EQ).tolist():
        given = forest.members[index] if tests[index] == MEMBER else thresholds[index : index + 1]
        # No number has the last key, so a set without members still leads NaN its way.
        values = np.unique(_key(given[~np.isnan(given)].astype(dtype))).tolist()
        values = values or [int(_key(np.array([np.inf], dtype))[0]) + 1]
        inside, outside = forest.if_true[index], forest.if_false[index]
        if tests[index] == NEQ:
            search(values, forest.features[index], outside, inside, False)
        else:
            search(values, forest.features[index], inside, outside, forest.missing_is_true[index])
        table[index] = added.pop()
    return _Splits(*np.concatenate([table, np.array(added, np.int64).reshape(-1, 5)]).T)


def _levels(splits: _Splits) -> list[Array]:
    """The splits in groups, each after all that lead to it."""
    children = np.stack([splits.low, splits.high], 1)
    parents = np.bincount(children[children >= 0], minlength=len(children))
    levels = [np.flatnonzero(parents == 0)]
    while len(levels[-1]):
        reached = children[levels[-1]]
        reached, times = np.unique(reached[reached >= 0], return_counts=True)
        parents[reached] -= times
        levels.append(reached[parents[reached] == 0])
    if parents.any():
        raise ShapeError("a tree has a cycle")
    return levels


def _by_target(forest: Forest, splits: _Splits, levels: list[Array], count: int) -> list[Array]:
    """The roots of each target's trees, if each tree has only one, as in boosting. Else all."""
    # By node, with the leaves from the end: the lowest target below it, and minus the highest.
    ends = np.full((len(splits.low) + _leaf_count(forest), 2), count)
    np.minimum.at(ends, ~forest.leaves, np.stack([forest.targets, -forest.targets], 1))
    for level in reversed(levels):
        ends[level] = np.minimum(ends[splits.low[level]], ends[splits.high[level]])
    lowest, highest = ends[forest.roots, 0], -ends[forest.roots, 1]
    if (lowest < highest).any():
        return [forest.roots]
    return [forest.roots[lowest == target] for target in range(count)]


def _leaf_count(forest: Forest) -> int:
    named = np.concatenate([~forest.roots, ~forest.if_true, ~forest.if_false, forest.leaves])
    return int(named.max(initial=-1)) + 1


def _size_class(size: int, small: Sequence[int]) -> int:
    """The first of the `small` classes that holds this size, or else a power of two."""
    return next((each for each in small if each >= size), 1 << (size - 1).bit_length())


def _nodes(splits: _Splits, levels: list[Array], roots: Array, count: int, x: Value) -> Array:
    """The roots come first, and then the two children of each split, tree by tree."""
    trees = np.zeros(len(splits.low), np.int64)
    trees[roots[roots >= 0]] = np.flatnonzero(roots >= 0)
    for level in levels:
        for children in (splits.low[level], splits.high[level]):
            np.maximum.at(trees, children[children >= 0], trees[level][children >= 0])
    order = np.concatenate(levels)
    order = order[np.argsort(trees[order], kind="stable")]
    held = np.concatenate([roots, np.stack([splits.low, splits.high], 1)[order].reshape(-1)])
    dtype = x.dtype.replace("float", "int")
    nodes = np.zeros((count, 3), dtype)
    nodes[:, 0], nodes[: len(held), 1], nodes[:, 2] = np.iinfo(dtype).max, ~held, np.arange(count)
    places = np.flatnonzero(held >= 0)
    columns = splits.features + x.shape[1] * splits.missing_is_high
    fields = np.stack([splits.thresholds, columns, len(roots) + 2 * np.argsort(order)], 1)
    nodes[places] = fields[held[places]]
    return nodes


def _check(forest: Forest, features: int, targets: int) -> None:
    children = np.concatenate([forest.roots, forest.if_true, forest.if_false])
    for what, indices, limit in (
        ("feature", forest.features, features),
        ("target", forest.targets, targets),
        ("node", children[children >= 0], len(forest.tests)),
    ):
        if len(wrong := indices[(indices < 0) | (indices >= limit)]):
            raise ShapeError(f"a tree uses {what} {wrong[0]}, but there are {limit}")
    if not 0 < targets * max(_NODE_CLASSES[0], _leaf_count(forest)) <= _MOST_SCORES:
        raise ShapeError(f"cannot hold {targets:,} targets for {_leaf_count(forest):,} leaves")


def ensemble(
    b: Builder, x: Value, forest: Forest, count: int, kind: str, weight: Callable[[Array], Value]
) -> Value:
    """For each row of `x` and each of `count` targets, the add, max or min of its leaves' weights.

    The result is float64, so that equal votes give equal sums in any order. A target that no leaf
    gives a weight gets 0. `weight` makes a variable of an array.
    """
    features = x.shape[1]
    if not isinstance(features, int) or not features:
        raise ShapeError(f"trees need a fixed number of features, not {x}: set source.shapes")
    _check(forest, features, count)
    x = b.cast(x, "float64" if "float64" in (x.dtype, forest.thresholds.dtype) else "float32")
    splits, empty = _splits(forest, x.dtype), _leaf_count(forest)
    levels = _levels(splits)
    groups = _by_target(forest, splits, levels, count)
    each = _size_class(max(map(len, groups)), _TREE_CLASSES)
    roots = np.concatenate([np.pad(g, (0, each - len(g)), constant_values=~empty) for g in groups])
    size = _size_class(max(len(roots) + 2 * len(splits.low), 2 * empty + 2), _NODE_CLASSES)
    nodes = weight(_nodes(splits, levels, roots, size, x))
    leaves = b.emit("tree_leaves", [x, nodes], "int32", (x.shape[0], len(roots)))

    neutral, width = kernels.identity(kind, "float64"), count // len(groups)
    table = np.full((size // 2, width), neutral, forest.weights.dtype)
    combine: Any = {"add": np.add, "max": np.maximum, "min": np.minimum}[kind]
    combine.at(table, (forest.leaves, forest.targets % width), forest.weights)
    leaves = b.reshape(leaves, (x.shape[0], len(groups), each))
    scores = b.cast(b.gather(weight(table), leaves, checked=False), "float64")
    total = b.reshape(b.reduce(kind, scores, [2]), (x.shape[0], count))
    return total if kind == "add" else b.select(b.eq(total, neutral), 0, total)
