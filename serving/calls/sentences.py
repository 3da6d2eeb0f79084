"""A DRAGNN model as a signature: a sentence in each row, and for each a list for every field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...runtime.signature import Signature, TensorSpec
from ..errors import RequestError, too_large
from .lane import Arrays

if TYPE_CHECKING:
    from ...runtime.dragnn.annotator import Annotator

INPUT = "sentences"
_FIELDS = ("word", "tag", "head", "label")
_PARTS_OF_TAGS = ("upos", "xpos", "feats")


def _dtype_of(field: str) -> str:
    return "int32" if field == "head" else "string"


def vector_of(items: Sequence[object]) -> Array:
    """One element for each item, even if the items are lists."""
    return np.fromiter(items, object, len(items))


class Sentences:
    """Takes a vector of texts or of lists of words. Gives a vector of lists for each field."""

    def __init__(self, annotator: Annotator) -> None:
        self._annotator = annotator
        self._fields = [name for name in _FIELDS if name == "word" or name in annotator.predicts]
        if {"tag", "morphology"} & annotator.predicts:
            self._fields += _PARTS_OF_TAGS
        outputs = {name: TensorSpec(_dtype_of(name), (None, None)) for name in self._fields}
        self.signature = Signature({INPUT: TensorSpec("string", (None,))}, outputs)

    def __call__(self, inputs: Arrays) -> Arrays:
        sentences = self._annotator.annotate(inputs[INPUT].tolist())
        return {
            name: vector_of([[getattr(token, name) for token in tokens] for tokens in sentences])
            for name in self._fields
        }


def from_tensor(texts: Array) -> Array:
    if texts.ndim != 1:
        raise RequestError(
            f"The input {INPUT!r} must be a vector, but has the shape {list(texts.shape)}"
        )
    try:
        return vector_of([text.decode() for text in texts.tolist()])
    except UnicodeDecodeError as cause:
        raise RequestError(f"The input {INPUT!r} must be UTF-8") from cause


def to_tensor(field: str, rows: Array, max_bytes: int) -> Array:
    """The lists as a matrix. Shorter ones end in empty strings, or in heads of -1."""
    dtype, width = _dtype_of(field), max(map(len, rows), default=0)
    if len(rows) * width * 8 > max_bytes:
        raise too_large("The answer, padded to the longest sentence,", max_bytes)
    matrix = np.full((len(rows), width), b"" if dtype == "string" else -1, dtypes.to_numpy(dtype))
    for target, row in zip(matrix, rows, strict=True):
        target[: len(row)] = [item.encode() for item in row] if dtype == "string" else row
    return matrix
