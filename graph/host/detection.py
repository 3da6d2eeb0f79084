"""Greedy non-maximum suppression of boxes, each (y1, x1, y2, x2) with corners in any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import host_kernel

Overlaps = Callable[[int, Array], Array]


def _intersection_over_union(boxes: Array) -> Overlaps:
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = corners.min(axis=1), corners.max(axis=1)
    areas = (high - low).prod(axis=1)

    def overlaps(box: int, others: Array) -> Array:
        sides = np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])
        shared = np.maximum(sides, 0).prod(axis=1)
        union = areas[box] + areas[others] - shared
        return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))

    return overlaps


def _suppress(
    overlaps: Overlaps, scores: Array, limit: int, too_near: Array, floor: Array, sigma: float = 0
) -> tuple[Array, Array]:
    """The chosen boxes and their scores. With `sigma`, overlap lowers scores and removes none."""
    if limit < 0 or sigma < 0:
        raise InputError("the number of boxes to keep, and sigma, must not be negative")
    left = np.flatnonzero(scores > floor)
    ranks = scores[left]
    chosen: list[int] = []
    final: list[float] = []
    while len(left) and len(chosen) < limit:
        best = ranks.argmax()
        chosen.append(left[best])
        final.append(ranks[best])
        near = overlaps(left[best], left)
        if sigma:
            ranks = ranks * np.exp(-0.5 / sigma * near * near).astype(ranks.dtype)
        kept = ranks > floor if sigma else near <= too_near
        kept[best] = False
        left, ranks = left[kept], ranks[kept]
    return np.array(chosen, np.int32), np.array(final, scores.dtype)


@host_kernel("detection.suppress")
def _suppression(
    boxes: Array,
    scores: Array,
    limit: Array,
    too_near: Array,
    floor: Array,
    sigma: Array,
    *,
    given_overlaps: bool,
) -> Sequence[Array]:
    def given(box: int, others: Array) -> Array:
        return np.asarray(boxes[others, box])

    overlaps = given if given_overlaps else _intersection_over_union(boxes)
    return _suppress(overlaps, scores, int(limit), too_near, floor, float(sigma))


@host_kernel("detection.suppress_by_class")
def _suppression_by_class(
    boxes: Array, scores: Array, per_class: Array, total: Array, too_near: Array, floor: Array
) -> Sequence[Array]:
    """For each image the best boxes, their scores and classes, and how many there are."""
    batch, _, classes = scores.shape
    found = np.zeros((batch, int(total), 6), np.float32)
    counts = np.zeros(batch, np.int32)
    for image in range(batch):
        rows = [np.empty((0, 6), np.float32)]
        for label in range(classes):
            own = boxes[image, :, label % boxes.shape[2]]
            chosen, ranks = _suppress(
                _intersection_over_union(own),
                scores[image, :, label],
                int(per_class),
                too_near,
                floor,
            )
            rows.append(np.column_stack([own[chosen], ranks, np.full_like(ranks, label)]))
        merged = np.concatenate(rows)
        best = merged[np.argsort(-merged[:, 4], kind="stable")[: int(total)]]
        found[image, : len(best)], counts[image] = best, len(best)
    return [found[..., :4], found[..., 4], found[..., 5], counts]
