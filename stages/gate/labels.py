"""Reads a table's labels, and turns class names into the numbers of a model's classes."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph.dtypes import Array
from ..options import MetricOptions
from .formulas import REGRESSION, best_classes, is_wide

if TYPE_CHECKING:
    from ...runtime.tables.rows import Rows


def table_labels(batches: Sequence[Rows], metric: MetricOptions, found: Array) -> Array:
    """Numbers, or else names, from batches of one column. A row without a label is an error."""
    from ...runtime.tables.cells import is_text

    def read(dtype: str) -> Array:
        parts = []
        for rows in batches:
            values, gaps, faults = rows.array(column := rows.names[0], dtype)
            empty = np.flatnonzero(gaps.reshape(len(rows), -1).any(1)).tolist()
            if faults := dict.fromkeys(empty, f"column {column!r}: has no label") | faults:
                raise rows.error(faults)
            parts.append(values)
        return np.concatenate(parts)

    first = batches[0].cells(batches[0].names[0])
    if metric.name not in REGRESSION and (found.dtype == object or is_text(first)):
        names = set((texts := read("string")).flat)
        has_numbers = any(
            re.fullmatch(rb"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", name) for name in names
        )
        is_flag = {name.strip().lower() for name in names} <= {b"true", b"false", b"yes", b"no"}
        if found.dtype == object or metric.classes or not (has_numbers or is_flag):
            return texts
    labels = read(
        "int64" if found.dtype.kind in "iu" and metric.name not in REGRESSION else "float64"
    )
    *others, last = labels
    if (
        metric.name in REGRESSION
        and labels.ndim == 1
        and len(others) > 3
        and np.isclose(last, sum(others))
        and abs(last) > max(map(abs, others))
    ):
        raise batches[-1].error({len(batches[-1]) - 1: "its label is the others' sum. Remove it"})
    return labels


def _text(label: Any) -> str:
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _loose(name: str) -> str:
    """A name without its letter case, or a number without its notation."""
    with contextlib.suppress(ValueError):
        return str(float(name)) if len(name) < 16 else name.casefold()
    return unicodedata.normalize("NFKC", name).casefold()


def _numbered(labels: Array, classes: Sequence[str]) -> Array:
    """Each label's place among the classes, or -1."""
    loose = {_loose(name): at for at, name in enumerate(classes)}
    exact = {name: at for at, name in enumerate(classes)}
    names = map(_text, labels.flat)
    places = [exact[x] if x in exact else loose.get(_loose(x), -1) for x in names]
    return np.array(places, np.int64).reshape(labels.shape)


def as_classes(found: Array, wanted: Array, metric: MetricOptions) -> tuple[Array, Array, str]:
    """The outputs and labels with numbers for class names, and any doubt about their order."""
    if found.dtype == object:
        classes = sorted({*map(_text, found.flat)})
        return _numbered(found, classes), _numbered(wanted, classes), ""
    if not metric.classes and wanted.dtype.kind not in "OSU":
        return found, wanted, ""
    names = {*map(_text, wanted.flat)}
    merged = {_loose(name): name for name in sorted(names)}.values()
    width = None if found.dtype.kind in "iu" else found.shape[-1] if is_wide(found) else 2
    classes = [
        *(metric.classes or (sorted(names) if len(names) == width else sorted(merged, key=_loose)))
    ]
    if width not in (None, len(classes)):
        raise ValueError(
            f"there are {len(classes)} class names, and the model scores {width} classes. "
            "List the names in the model's order, in the metric's classes"
        )
    numbers = _numbered(wanted, classes)
    if (numbers < 0).any():
        raise ValueError(f"the label {_text(wanted[numbers < 0][0])!r} is none of its classes")
    answers = best_classes(found, wanted)
    if metric.classes or answers.size != numbers.size:
        return found, numbers, ""
    from scipy.optimize import linear_sum_assignment

    answered, columns = np.unique(answers, return_inverse=True)
    counts = np.zeros((len(classes), len(answered)), np.int64)
    np.add.at(counts, (numbers.ravel(), columns.ravel()), 1)
    best = counts[linear_sum_assignment(counts, maximize=True)].sum()
    doubt = (
        "the class names were taken in sorted order, but the answers fit another better. "
        "Either the model is poor, or the metric needs classes: the names in the model's order"
    )
    return found, numbers, doubt if best > (answers.ravel() == numbers.ravel()).sum() else ""
