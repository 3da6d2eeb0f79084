"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

import numpy as np

from ....graph.builder import Builder, Results, Step
from ....graph.ir import Value
from ....graph.nn import arithmetic
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register
from .ml_scores import (
    POST_TRANSFORM,
    both_classes,
    classified,
    floats,
    listed,
    rows,
    transformed,
    weight,
)

_LABELS = "classlabels_ints classlabels_strings"
_SVM = "coefficients rho support_vectors kernel_params"
_KERNEL_TYPE = OneOf("LINEAR", "POLY", "RBF", "SIGMOID")
# LIBSVM's. Its result depends on where it stops, in the third digit.
_COUPLING_TOLERANCE, _COUPLING_ITERATIONS, _LEAST_PROBABILITY = 0.005, 100, 1e-7


def _linear(op: OnnxOp, count: int, intercepts: str = "intercepts") -> Value:
    x = rows(op)
    scores = op.b.matmul(x, weight(op, floats(op, "coefficients", max(count, 1), -1).T, x))
    if not op.attrs.get(intercepts):
        return scores
    return op.b.add(scores, weight(op, floats(op, intercepts, count), x))


@register(
    "ai.onnx.ml.LinearRegressor", "coefficients intercepts targets", post_transform=POST_TRANSFORM
)
def _linear_regressor(op: OnnxOp) -> Value:
    scores = _linear(op, op.attrs["targets"])
    return op.b.cast(transformed(op.b, scores, op.attrs["post_transform"]), "float32")


@register(
    "ai.onnx.ml.LinearClassifier",
    f"coefficients intercepts {_LABELS} multi_class",  # which only tells how it was trained
    post_transform=POST_TRANSFORM,
)
def _linear_classifier(op: OnnxOp) -> list[Value]:
    count = len(listed(op, "classlabels"))
    if count != 2 or len(floats(op, "intercepts")) != 1:
        scores = _linear(op, count)
        return classified(op, scores, scores)
    score, is_plain = _linear(op, 1), op.attrs["post_transform"] in ("NONE", "PROBIT")
    votes, scores = (both_classes(op.b, score, is_probability=each) for each in (False, is_plain))
    return classified(op, votes, scores)


def _kernel(op: OnnxOp, count: int) -> Value:
    """Between each row and each support vector. In float64, as large terms cancel in their sum."""
    b, kind = op.b, op.attrs["kernel_type"]
    x, vectors = b.cast(rows(op), "float64"), floats(op, "support_vectors", count, -1)
    products = b.matmul(x, weight(op, vectors.T, x))
    if kind == "LINEAR":
        return products
    *factors, degree = floats(op, "kernel_params", 3).tolist()
    gamma, offset = (weight(op, np.array([each]), x) for each in factors)
    if kind == "RBF":
        own = b.reduce("add", b.mul(x, x), [1], keepdims=True)
        squares = b.add(own, weight(op, np.square(vectors, dtype=np.float64).sum(1), x))
        return b.unary("exp", b.mul(gamma, b.sub(b.mul(products, 2), squares)))
    inner = b.add(b.mul(products, gamma), offset)
    return b.unary("tanh", inner) if kind == "SIGMOID" else b.binary("pow", inner, degree)


@register(
    "ai.onnx.ml.SVMRegressor",
    f"{_SVM} n_supports one_class",
    kernel_type=_KERNEL_TYPE,
    post_transform=OneOf("NONE"),
)
def _svm_regressor(op: OnnxOp) -> Value:
    b, count = op.b, op.attrs["n_supports"]
    if count > 0:
        kernel = _kernel(op, count)
        score = b.matmul(kernel, weight(op, floats(op, "coefficients", count, 1), kernel))
        score = b.add(score, weight(op, floats(op, "rho", 1), kernel))
    else:
        score = _linear(op, 1, "rho")
    if op.attrs["one_class"]:
        return b.select(b.lt(0, score), b.constant(1, "float32"), -1)
    return b.cast(score, "float32")


def _coupled(b: Builder, wins: Value) -> Value:
    """Class probabilities from `wins[row, i, j]`, the probability that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004): it minimises p'Qp, a class at a time.
    """
    rows, count, _ = wins.shape
    assert isinstance(count, int)
    losses, identity = b.transpose(wins, (0, 2, 1)), b.constant(np.eye(count, dtype=bool))
    diagonal = b.reduce("add", b.mul(losses, losses), [2], keepdims=True)
    q = b.select(identity, diagonal, b.unary("neg", b.mul(wins, losses)))

    def total(x: Value) -> Value:
        return b.reduce("add", x, [1], keepdims=True)

    def residuals(p: Value) -> Value:
        qp = b.reduce("add", b.mul(q, b.expand_dims(p, 1)), [2])
        return b.sub(total(b.mul(p, qp)), qp)

    def is_open(p: Value) -> Value:
        worst = b.reduce("max", b.unary("abs", residuals(p)), [1], keepdims=True)
        return b.le(_COUPLING_TOLERANCE / count, worst)

    def update(_: Value, state: Results, one: Results) -> Step:
        step = b.select(one[0], b.div(residuals(state[0]), b.reshape(diagonal, (rows, count))), 0)
        return [b.div(b.add(state[0], step), b.add(total(step), 1))], ()

    def goes_on(state: Results) -> Value:
        some = b.reduce("max", is_open(state[0]), [0, 1])
        return arithmetic.both(b, some, b.lt(state[1], max(_COUPLING_ITERATIONS, count)))

    def sweep(state: Results) -> list[Value]:
        (improved,), _ = b.scan(count, state[:1], [identity], update)
        return [b.select(is_open(state[0]), improved, state[0]), b.add(state[1], 1)]

    # The product with 0 keeps the NaN of a row that has a missing value.
    start = b.add(b.mul(b.reshape(diagonal, (rows, count)), 0), 1 / count)
    return b.while_loop([start, b.constant(0, "int64")], goes_on, sweep)[0]


@register(
    "ai.onnx.ml.SVMClassifier",
    f"{_SVM} {_LABELS} vectors_per_class prob_a prob_b",
    kernel_type=_KERNEL_TYPE,
    post_transform=POST_TRANSFORM,
)
def _svm_classifier(op: OnnxOp) -> list[Value]:
    """Each pair of classes has a decision and a vote, as in LIBSVM."""
    b, count = op.b, len(listed(op, "classlabels"))
    sizes = op.attrs.get("vectors_per_class", ())
    if len(sizes) != count or count < 2 or min(sizes) < 0 or not sum(sizes):
        op.refuse("needs two classes or more, with vectors_per_class for each")
    coefficients = floats(op, "coefficients", count - 1, sum(sizes))
    rho = floats(op, "rho", count * (count - 1) // 2)
    kernel, ends = _kernel(op, sum(sizes)), np.cumsum(sizes).tolist()
    # By class i, and by each other class j in order: what the vectors of i add to that decision.
    parts = [
        b.matmul(
            b.slice_axis(kernel, 1, end - size, size),
            weight(op, coefficients[:, end - size : end].T, kernel),
        )
        for size, end in zip(sizes, ends, strict=True)
    ]
    first, second = np.triu_indices(count, 1)
    places = first * (count - 1) + second - 1, second * (count - 1) + first
    halves = [b.gather(b.concat(parts, 1), b.constant(each), 1) for each in places]
    decisions = b.add(b.add(*halves), weight(op, rho, kernel))

    def by_class(pairs: Value) -> Value:
        """[row, i, j]: how far i beats j, given that for i < j."""
        table = np.zeros((count, count), np.int64)
        table[first, second] = table[second, first] = np.arange(len(first))
        above, both = ~np.tri(count, dtype=bool), b.gather(pairs, b.constant(table), 1)
        below = b.select(b.constant(above.T), b.sub(1, both), 0)
        return b.select(b.constant(above), both, below)

    votes = b.reduce("add", by_class(b.cast(b.lt(0, decisions), "int32")), [2])
    if op.attrs.get("prob_a") or op.attrs.get("prob_b"):
        slope, offset = (weight(op, floats(op, f"prob_{x}", len(rho)), kernel) for x in "ab")
        chances = b.unary("sigmoid", b.unary("neg", b.add(b.mul(decisions, slope), offset)))
        chances = arithmetic.clamp(b, chances, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return classified(op, votes, _coupled(b, by_class(chances)))
    scores = both_classes(b, decisions, is_probability=False) if count == 2 else decisions
    return classified(op, votes, scores)
