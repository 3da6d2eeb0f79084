"""What the models of `ai.onnx.ml` share: their attributes, score transforms and class labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....graph import dtypes
from ....graph.builder import Builder
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import activations
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register

# In the order in which TreeEnsemble numbers them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
POST_TRANSFORM = OneOf(*TRANSFORMS)

_SUFFIXES = {
    **dict.fromkeys(["_strings", "_string"], "string"),
    **dict.fromkeys(["_int64s", "_ints", "_int64"], "int64"),
    **dict.fromkeys(["_floats", "_float"], "float32"),
}


def typed(op: OnnxOp, name: str) -> Array:
    """An attribute as an array: a tensor, or what its suffix says."""
    given = op.attrs[name]
    if isinstance(given, np.ndarray):
        return given
    dtype = next(dtype for suffix, dtype in _SUFFIXES.items() if name.endswith(suffix))
    if dtype != "string":
        return np.array(given, dtype)
    texts = np.array(given, object)
    encoded = [text.encode(errors="surrogateescape") for text in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


def listed(op: OnnxOp, stem: str) -> Array:
    """The one list that is given under a name like `stem_strings` or `stem_int64s`."""
    names = [name for name, x in op.attrs.items() if name.startswith(f"{stem}_") and len(x)]
    if len(names) != 1:
        op.refuse(f"needs exactly one attribute {stem}_*, but has {len(names)}")
    return typed(op, names[0]).reshape(-1)


def floats(op: OnnxOp, name: str, *shape: int) -> Array:
    """A list of floats, or the tensor that stands for it. With a `shape`, it must fit that."""
    found: Any = op.attrs.get(f"{name}_as_tensor")
    if found is not None and op.attrs.get(name):
        op.refuse(f"has both {name} and {name}_as_tensor")
    found = np.array(op.attrs.get(name, ()), np.float32) if found is None else found
    try:
        array: Array = found.reshape(shape or -1)
    except ValueError:
        op.refuse(f"{name} has {found.size:,} values, which do not make the shape {list(shape)}")
    return array


def rows(op: OnnxOp) -> Value:
    """The input as a matrix of floats. A vector is one row."""
    x = op.ranked(0, 1, 2)
    x = op.b.cast(x, "float64" if x.dtype == "float64" else "float32")
    return x if x.rank == 2 else op.b.expand_dims(x, 0)


def weight(op: OnnxOp, array: Array, like: Value) -> Value:
    return op.weight(array.astype(dtypes.to_numpy(like.dtype)))


def _probit(b: Builder, p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, as in ONNX's implementations."""
    x, a = b.sub(b.mul(p, 2), 1), 0.147
    log = b.unary("log", b.mul(b.sub(1, x), b.add(1, x)))
    middle = b.add(b.mul(log, 0.5), 2 / (math.pi * a))
    square = b.sub(b.unary("sqrt", b.sub(b.mul(middle, middle), b.div(log, a))), middle)
    return b.mul(b.unary("sign", x), b.unary("sqrt", b.mul(b.maximum(square, 0), 2)))


def transformed(b: Builder, scores: Value, transform: str) -> Value:
    if transform == "SOFTMAX_ZERO":  # zeros take no part, and stay
        is_zero = b.le(b.unary("abs", scores), 1e-7)
        return activations.softmax(b, b.select(is_zero, -math.inf, scores))
    functions = {"SOFTMAX": activations.softmax, "LOGISTIC": activations.sigmoid, "PROBIT": _probit}
    return scores if transform == "NONE" else functions[transform](b, scores)


def both_classes(b: Builder, score: Value, *, is_probability: bool) -> Value:
    """The two columns of a binary classifier that computes only the second."""
    return b.concat([b.sub(1, score) if is_probability else b.unary("neg", score), score], 1)


def classified(op: OnnxOp, votes: Value, scores: Value) -> list[Value]:
    """A classifier's outputs: the label of the first class with the most votes, and the scores."""
    b, labels = op.b, op.weight(listed(op, "classlabels"))
    label = b.gather(labels, b.arg("max", votes, 1), checked=False)
    return [label, b.cast(transformed(b, scores, op.attrs["post_transform"]), "float32")]


@register("ai.onnx.ml.ZipMap", "classlabels_int64s classlabels_strings")
def _zip_map(op: OnnxOp) -> Value:
    """A matrix with a column for each class, in place of a map for each row."""
    scores = rows(op)
    shape = scores.shape[0], len(listed(op, "classlabels"))
    return op.b.coerce(scores, shape, "a score for each class")
