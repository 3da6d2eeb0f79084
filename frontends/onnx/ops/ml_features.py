"""The ops of `ai.onnx.ml` that prepare features: scalers, imputers, encoders and selections."""

from __future__ import annotations

import numpy as np

from ....graph import dtypes, sizes
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import arithmetic, indexing, norms, strings, trees
from ...op_table import OneOf
from ..op import OnnxOp
from ..table import register
from .ml_scores import floats, listed, rows, typed, weight

_ORDERS = {"MAX": np.inf, "L1": 1, "L2": 2}


def _by_feature(op: OnnxOp, values: Array, x: Value) -> Value:
    """One value for all features, or one for each along the last axis."""
    if len(values) != 1:
        op.b.require(x.shape[-1] if x.rank else 1, "==", len(values), "a value for each feature")
    return weight(op, values if x.rank else values[0], x)


@register("ai.onnx.ml.Scaler", "offset scale")
def _scaler(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    x = b.cast(x, "float64" if x.dtype == "float64" else "float32")
    for name, apply in (("offset", b.sub), ("scale", b.mul)):
        if op.attrs.get(name):
            x = apply(x, _by_feature(op, floats(op, name), x))
    return b.cast(x, "float32")


@register("ai.onnx.ml.Normalizer", norm=OneOf(*_ORDERS))
def _normalizer(op: OnnxOp) -> Value:
    """MAX divides by the largest magnitude, as scikit-learn and `onnx.reference` do."""
    result = norms.normalize(op.b, rows(op), [1], _ORDERS[op.attrs["norm"]])
    return op.b.reshape(op.b.cast(result, "float32"), op.value(0).shape)


@register("ai.onnx.ml.Binarizer", "threshold")
def _binarizer(op: OnnxOp) -> Value:
    b, x = op.b, op.value(0)
    if x.dtype in dtypes.FLOATS:
        b.check(b.eq(x, x), "a value is missing, which a Binarizer does not take")
    number = x if x.dtype in dtypes.FLOATS else b.cast(x, "float32")
    return b.cast(b.lt(b.parameter(op.attrs["threshold"], number.dtype), number), x.dtype)


@register(
    "ai.onnx.ml.Imputer",
    "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
)
def _imputer(op: OnnxOp) -> Value:
    b, x, values = op.b, op.value(0), listed(op, "imputed_value")
    is_float = x.dtype in dtypes.FLOATS
    if is_float != (values.dtype.kind == "f"):
        op.refuse(f"has {values.dtype} values for an input of {x.dtype}")
    replaced = op.attrs["replaced_value_float" if is_float else "replaced_value_int64"]
    is_missing = b.ne(x, x) if np.isnan(replaced) else b.eq(x, replaced)
    return b.select(is_missing, _by_feature(op, values, x), x)


def _places(op: OnnxOp, x: Value, keys: Array) -> Value:
    """The place of each element among the keys, or -1. The last of equal keys counts."""
    b = op.b
    if (x.dtype == "string") != (keys.dtype == object):
        op.refuse(f"has {dtypes.name_of(keys.dtype)} keys for an input of {x.dtype}")
    if x.dtype == "string":
        table = op.weight(keys), op.weight(np.arange(len(keys)))
        return strings.look_up(b, *table, x, b.constant(-1, "int64"))
    known = op.weight(keys)
    x = b.expand_dims(b.cast(x, known.dtype), -1)
    matches = b.eq(x, known)
    if x.dtype in dtypes.FLOATS:
        matches = arithmetic.either(b, matches, arithmetic.both(b, b.ne(x, x), b.ne(known, known)))
    return b.reduce("max", b.select(matches, b.iota(len(keys)), -1), [-1])


def _mapped(op: OnnxOp, keys: Array, values: Array) -> Value:
    if len(keys) != len(values):
        op.refuse(f"has {len(keys):,} keys, but {len(values):,} values")
    kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    default = typed(op, "default_tensor" if "default_tensor" in op.attrs else f"default_{kind}")
    if default.size != 1 or default.dtype.kind != values.dtype.kind:
        op.refuse("its default must be one value, of the type of the others")
    table = op.weight(np.concatenate([default.reshape(1).astype(values.dtype), values]))
    return op.b.gather(table, op.b.add(_places(op, op.value(0), keys), 1), checked=False)


@register(
    "ai.onnx.ml.LabelEncoder",
    "classes_strings default_float default_int64 default_string default_tensor "
    "keys_floats keys_int64s keys_strings keys_tensor "
    "values_floats values_int64s values_strings values_tensor",
)
def _label_encoder(op: OnnxOp) -> Value:
    if op.version > 1:
        return _mapped(op, listed(op, "keys"), listed(op, "values"))
    classes = listed(op, "classes")
    return _either_way(op, classes, np.arange(len(classes)))


def _either_way(op: OnnxOp, strings: Array, numbers: Array) -> Value:
    is_string = op.value(0).dtype == "string"
    return _mapped(op, strings, numbers) if is_string else _mapped(op, numbers, strings)


@register("ai.onnx.ml.CategoryMapper", "cats_int64s cats_strings default_int64 default_string")
def _category_mapper(op: OnnxOp) -> Value:
    if not {"cats_strings", "cats_int64s"} <= op.attrs.keys():
        op.refuse("needs cats_strings and cats_int64s")
    return _either_way(op, typed(op, "cats_strings"), typed(op, "cats_int64s"))


@register("ai.onnx.ml.OneHotEncoder", "cats_int64s cats_strings zeros")
def _one_hot_encoder(op: OnnxOp) -> Value:
    b, x, categories = op.b, op.value(0), listed(op, "cats")
    places = _places(op, x, categories)
    if x.dtype in dtypes.FLOATS:  # as an integer, NaN would be the category 0
        places = b.select(b.eq(x, x), places, -1)
    if not op.attrs["zeros"]:
        b.check(b.le(0, places), trees.UNKNOWN_CATEGORY)
    return b.cast(indexing.one_hot(b, places, len(categories)), "float32")


@register("ai.onnx.ml.ArrayFeatureExtractor")
def _array_feature_extractor(op: OnnxOp) -> Value:
    b, x, indices = op.b, op.value(0), op.value(1)
    chosen = b.gather(x, b.reshape(indices, [-1]), -1)
    return chosen if x.rank > 1 else b.expand_dims(chosen, 0)


@register("ai.onnx.ml.FeatureVectorizer", "inputdimensions")
def _feature_vectorizer(op: OnnxOp) -> Value:
    """Each input is cut, or filled up with zeros, to its stated width."""
    b, widths, parts = op.b, op.attrs.get("inputdimensions", ()), []
    if len(widths) != len(op.inputs):
        op.refuse(f"has {len(op.inputs)} inputs, but {len(widths)} inputdimensions")
    for x, width in zip(op.values, widths, strict=True):
        x = b.reshape(x, (x.shape[0], sizes.product(x.shape[1:])) if x.rank > 1 else (1, -1))
        x = b.slice_axis(b.cast(x, "float32"), 1, 0, sizes.minimum(x.shape[1], width))
        parts.append(b.pad(x, (0, 0), (0, width - x.shape[1])))
    return b.concat(parts, 1)
