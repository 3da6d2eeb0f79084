"""A DRAGNN model as a signature: a sentence in each row, and for each a list for every field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...runtime.signature import Signature, TensorSpec
from ..errors import RequestError, reply_too_large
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

    def __init__(self, annotator: Annotator, max_reply_bytes: int) -> None:
        self._annotator, self._max_reply_bytes = annotator, max_reply_bytes
        self._fields = [name for name in _FIELDS if name == "word" or name in annotator.predicts]
        if {"tag", "morphology"} & annotator.predicts:
            self._fields += _PARTS_OF_TAGS
        outputs = {name: TensorSpec(_dtype_of(name), (None, None)) for name in self._fields}
        self.signature = Signature({INPUT: TensorSpec("string", (None,))}, outputs)

    def __call__(self, inputs: Arrays) -> Arrays:
        given = inputs[INPUT]
        if given.ndim != 1:
            problem = f"must be a vector, but has the shape {list(given.shape)}"
            raise RequestError(f"The input {INPUT!r} {problem}")
        try:
            texts = [item.decode() if type(item) is bytes else item for item in given.tolist()]
        except UnicodeDecodeError:
            raise RequestError(f"The input {INPUT!r} must be UTF-8") from None
        sentences = self._annotator.annotate(texts)
        return {
            name: vector_of([[getattr(token, name) for token in tokens] for tokens in sentences])
            for name in self._fields
        }

    def padded(self, outputs: Arrays) -> Arrays:
        """The lists as matrices. Shorter ones end in empty strings, or in heads of -1."""
        words, limit = outputs["word"], self._max_reply_bytes
        shape = len(words), max(map(len, words), default=0)
        if shape[0] * shape[1] * len(outputs) * 8 > limit:
            raise reply_too_large(limit, "The reply, padded to the longest sentence,")
        matrices = {}
        for name, rows in outputs.items():
            is_text = (dtype := _dtype_of(name)) == "string"
            matrices[name] = np.full(shape, b"" if is_text else -1, dtypes.to_numpy(dtype))
            for target, row in zip(matrices[name], rows, strict=True):
                target[: len(row)] = [item.encode() for item in row] if is_text else row
        return matrices
