"""The built-in metrics, as functions of a model's output and the true labels.

They follow scikit-learn. Each raises `ValueError` for labels that do not fit the output, and none
is given NaN or class names.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...graph.dtypes import Array
from ..options import MetricOptions

_ROUNDING = 1e-5  # by which a probability may leave [0, 1], as a forest's sum of votes does


def _paired(found: Array, wanted: Array) -> tuple[Array, Array]:
    if found.squeeze().shape != wanted.squeeze().shape:
        raise ValueError(
            f"labels of shape {list(wanted.shape)} do not fit predictions of shape "
            f"{list(found.shape)}"
        )
    return found, wanted.reshape(found.shape)


def is_wide(scores: Array) -> bool:
    """Whether there is a score for each class, and not a single one."""
    return scores.ndim > 1 and scores.shape[-1] > 1


def _numbers(array: Array) -> Array:
    if array.dtype.kind in "OSU":
        raise ValueError("holds text where numbers are needed")
    return array.astype(np.float64)


def _indicators(scores: Array, labels: Array) -> tuple[Array, Array]:
    """Scores and labels as two matrices, with a row per example and a column per score."""
    scores, labels = _numbers(scores), _numbers(labels)
    width = scores.shape[-1] if is_wide(scores) else 1
    if width > 1 and labels.squeeze().shape != scores.squeeze().shape:
        _, classes = _paired(scores[..., 0], labels)
        if not np.isin(classes, np.arange(width)).all():
            raise ValueError(f"the labels must be class numbers from 0 to {width - 1}")
        labels = classes[..., None] == np.arange(width)
    elif not np.isin(labels, (0, 1)).all() and not np.isin(labels, (-1, 1)).all():
        raise ValueError("the labels must be 0 or 1, one for each score")
    scores, labels = _paired(scores, labels)
    return scores.reshape(-1, width), labels.reshape(-1, width) > 0


def _probabilities(scores: Array, one_class: bool) -> Array:
    """Scores are probabilities only if all lie in [0, 1]. Otherwise they are logits."""
    if (abs(scores - 0.5) <= 0.5 + _ROUNDING).all():
        return scores.clip(0, 1)
    with np.errstate(invalid="ignore"):
        if one_class:
            return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, -1, keepdims=True)))
        return np.asarray(np.exp(-np.logaddexp(0, -scores)))


def _has_one_class(labels: Array) -> bool:
    """Whether the classes exclude each other, unlike several tags or a single yes or no."""
    return labels.shape[1] > 1 and bool((labels.sum(1) == 1).all())


def best_classes(found: Array, wanted: Array) -> Array:
    """The class that the model gives each row."""
    if found.dtype.kind in "iub":
        return found if found.size == wanted.size else found[..., 0]
    return found.argmax(-1) if is_wide(found) else _probabilities(found, False) > 0.5


def _check_overlap(found: Array, wanted: Array) -> None:
    """An output of classes does not say how many there are, so its answers have to."""
    answers, labels = np.unique(found), np.unique(wanted)
    if not np.isin(labels, answers).any():
        raise ValueError("no label is a class that the model ever answers")
    if len(labels) > 1 and np.array_equal(labels, answers + 1) and not answers[0]:
        raise ValueError("the labels count from 1, and the model's classes from 0")


def accuracy(found: Array, wanted: Array, metric: MetricOptions) -> float:
    if found.dtype.kind in "iub":
        if metric.threshold is not None:
            raise ValueError("a threshold needs scores, and the output holds classes")
        _check_overlap(found, wanted)
        return float(np.mean(np.equal(*_paired(found, wanted))))
    are_tags = (
        wanted.shape == found.shape
        and np.isin(wanted, (0, 1)).all()
        and (wanted.sum(-1) != 1).any()
    )
    if is_wide(found) and metric.threshold is None and not are_tags:
        scores, labels = _indicators(
            found, wanted.argmax(-1) if wanted.shape == found.shape else wanted
        )
        return float(np.mean(scores.argmax(1) == labels.argmax(1)))
    scores, labels = _indicators(found, wanted)
    chances = _probabilities(scores, _has_one_class(labels))
    if _has_one_class(labels):
        if labels.shape[1] > 2:
            raise ValueError("a threshold needs two classes, or a 0 or 1 for each score")
        chances, labels = chances[:, 1], labels[:, 1]
    threshold = 0.5 if metric.threshold is None else metric.threshold
    return float(np.mean((chances > threshold) == labels))


def _area(scores: Array, labels: Array) -> float:
    """The chance that a positive example outranks a negative one, with ties counting half."""
    positives, negatives = scores[labels], np.sort(scores[~labels])
    if not positives.size or not negatives.size:
        raise ValueError("auc needs examples of every class, and some that are not of it")
    below = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(below / (2 * positives.size * negatives.size))


def auc(found: Array, wanted: Array, metric: MetricOptions) -> float:
    """With several classes, the mean of each against the rest."""
    scores, labels = _indicators(found, wanted)
    if _has_one_class(labels):
        scores = _probabilities(scores, one_class=True)
    first = int(_has_one_class(labels) and labels.shape[1] == 2)
    return float(np.mean([*map(_area, scores.T[first:], labels.T[first:])]))


def log_loss(found: Array, wanted: Array, metric: MetricOptions) -> float:
    scores, labels = _indicators(found, wanted)
    chances = _probabilities(scores, _has_one_class(labels))
    right = chances[labels] if _has_one_class(labels) else np.where(labels, chances, 1 - chances)
    least = np.finfo(np.float64 if found.dtype == np.float64 else np.float32).eps
    return float(-np.mean(np.log(np.clip(right, least, 1 - least))))


def recall_at_k(found: Array, wanted: Array, metric: MetricOptions) -> float:
    """The share of each row's right classes that are among its best k, averaged over the rows."""
    k = metric.k or 5
    if not is_wide(found):
        raise ValueError("recall_at_k needs a score for each class, or a ranked list of ids")
    if found.dtype.kind in "iu":  # the ids, best first
        _, right = _paired(found[..., 0], wanted)
        return float(np.mean((found[..., :k] == right[..., None]).any(-1)))
    scores, labels = _indicators(found, wanted)
    if k >= scores.shape[1]:
        raise ValueError(
            f"any model has all its {scores.shape[1]} classes among the best {k}. Set k"
        )
    if not (asked := labels.any(1)).any():
        raise ValueError("no row has a right class")
    best = np.argsort(scores, 1, kind="stable")[:, -k:]
    hits = np.take_along_axis(labels, best, 1).sum(1)
    return float(np.mean(hits[asked] / labels.sum(1)[asked]))


def mean_error(found: Array, wanted: Array, metric: MetricOptions) -> float:
    return float(np.mean(np.abs(np.subtract(*_paired(_numbers(found), _numbers(wanted))))))


def rmse(found: Array, wanted: Array, metric: MetricOptions) -> float:
    """With several outputs a row, the mean of each one's error."""
    errors = np.subtract(*_paired(_numbers(found), _numbers(wanted)))
    columns = errors.reshape(-1, errors.shape[-1] if is_wide(errors) else 1)
    return float(np.mean(np.sqrt(np.mean(columns**2, 0))))


FORMULAS: dict[str, Callable[[Array, Array, MetricOptions], float]] = {
    each.__name__: each for each in (accuracy, auc, log_loss, recall_at_k, mean_error, rmse)
}
REGRESSION = frozenset({"mean_error", "rmse"})
LOWER_IS_BETTER = REGRESSION | {"log_loss"}
