"""Layers with a vocabulary: lookups of strings and integers, and the vectorisation of text."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from string import punctuation
from typing import Any

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import strings
from ....graph.nn.arithmetic import floor_mod
from ....graph.nn.shapes import flatten, pad_axis
from ...op_table import OneOf
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .categorical import MODES, counted, encoded, equals, hash_buckets, output_type

_VOCABULARY: dict[str, Any] = {
    "max_tokens": None,
    "vocabulary": None,
    "vocabulary_size": None,
    "has_input_vocabulary": None,
    "idf_weights": None,
    "output_mode": OneOf(*MODES.choices, "tf_idf"),
    "pad_to_max_tokens": False,
    "sparse": OneOf(False),
    "encoding": OneOf("utf-8", None),
}
_LOOKUP: dict[str, Any] = {
    "num_oov_indices": 1,
    "mask_token": None,
    "invert": False,
    "salt": None,
    "oov_method": OneOf("floormod", "farmhash"),
    "vocabulary_dtype": OneOf("int64", "string"),
}
_PUNCTUATION = b"[" + "".join(f"\\{mark}" for mark in punctuation).encode() + b"]"
_GIVE_A_LIST = (
    "Give the layer vocabulary=layer.get_vocabulary() as a list, or use model.export(...)"
)


def _stored_words(layer: Layer) -> list[Any]:
    given, tracer = layer.config["vocabulary"], layer.tracer
    if given is not None and not isinstance(given, str):
        return list(given)
    files = (tracer.weights, tracer.model)
    found = (file.asset(layer.instance.place, "vocabulary.txt") for file in files)
    if (data := next((data for data in found if data is not None), None)) is None:
        layer.refuse("the file does not hold its vocabulary. Save the model as a .keras file")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        layer.refuse("its vocabulary.txt is not UTF-8. Save the model with PYTHONUTF8=1")
    # The tokens are joined by line breaks, which are \r\n on Windows, and are not escaped. A token
    # may itself end in \r, but the special ones, which come first, do not.
    if "\n" not in text or text.count("\n") != text.count("\r\n"):
        return text.split("\n")
    if not _special(layer) and layer.instance.spec.class_name != "IntegerLookup":
        layer.refuse(f"its tokens may end in \\r, or the file may be from Windows. {_GIVE_A_LIST}")
    return text.split("\r\n")


def _special(layer: Layer) -> list[Any]:
    """The mask and the unknown tokens, with which a vocabulary starts."""
    config = layer.config
    has_mask = config["mask_token"] is not None and config["output_mode"] == "int"
    return [*[config["mask_token"]] * has_mask, *[config["oov_token"]] * config["num_oov_indices"]]


def _vocabulary(layer: Layer, dtype: str) -> tuple[Array, int]:
    """The tokens, and the index of the first. The mask and the unknown tokens come before it."""
    config = layer.config
    words = [str(w) if dtype == "string" else int(w) for w in _stored_words(layer)]
    special = _special(layer)
    words = words[len(special) :] if words[: len(special)] == special else words
    size = len(special) + len(words)
    if len(set(words)) < len(words) or config["vocabulary_size"] not in (None, size):
        layer.refuse(
            f"its stored vocabulary has {size} lines, for {config['vocabulary_size']} tokens, or "
            f"a token twice. Keras cannot store a token that holds a line break. {_GIVE_A_LIST}"
        )
    tokens = [w.encode() if isinstance(w, str) else w for w in words]
    return np.array(tokens, dtypes.to_numpy(dtype)), len(special)


def _find(layer: Layer, keys: Array, values: Array, x: Value, default: Any) -> Value:
    table = partial(layer.tracer.table, layer.instance)
    known, results = table("keys", keys), table("values", values)
    default = default.encode() if isinstance(default, str) else default
    return strings.look_up(layer.b, known, results, x, layer.b.constant(default, results.dtype))


def _indices(layer: Layer, x: Value) -> tuple[Value, int]:
    """The index of each token, and the width of an encoding of them."""
    b, config, (tokens, first) = layer.b, layer.config, _vocabulary(layer, x.dtype)
    unknowns, end = config["num_oov_indices"], first + len(tokens)
    depth = config["max_tokens"] if config["pad_to_max_tokens"] else end
    ids = _find(layer, tokens, np.arange(first, end), x, first - 1 if unknowns == 1 else -1)
    if config["mask_token"] is not None:
        masked = 0 if config["output_mode"] == "int" else depth
        ids = b.select(equals(b, x, config["mask_token"]), masked, ids)
    if unknowns == 0:
        b.check(b.le(0, ids), "a token is not in the vocabulary")
    elif unknowns > 1:
        if x.dtype == "string" or config["oov_method"] == "farmhash":
            buckets = hash_buckets(b, x, unknowns, config["salt"])
        else:
            buckets = floor_mod(b, x, b.constant(unknowns, x.dtype))
        ids = b.select(b.lt(ids, 0), b.add(buckets, first - unknowns), ids)
    return ids, depth


def _encoding_type(layer: Layer) -> str:
    if layer.config["output_mode"] == "tf_idf":
        return "float32"
    is_encoded = layer.config["output_mode"] != "int"
    if is_encoded and layer.follows(Rule.LOOKUP_DTYPE_IS_OF_TOKENS):
        return "float32"
    return (
        "int64" if is_encoded and layer.follows(Rule.LOOKUP_GIVES_INTEGERS) else output_type(layer)
    )


def _weighted(layer: Layer, counts: Value) -> Value:
    if layer.config["output_mode"] != "tf_idf":
        return counts
    if layer.tracer.weights.lists is not None:
        layer.refuse("tf_idf is not supported in this format. Save the model as a .keras file")
    return layer.b.mul(counts, layer.weight("idf_weights", counts.shape[-1:], trainable=False))


@register_layer("StringLookup", oov_token="[UNK]", **_LOOKUP, **_VOCABULARY)
@register_layer("IntegerLookup", oov_token=-1, **_LOOKUP, **_VOCABULARY)
def _lookup(layer: Layer, inputs: Value) -> Value:
    b, config = layer.b, layer.config
    dtype = "string" if layer.instance.spec.class_name == "StringLookup" else "int64"
    if (inputs.dtype == "string") != (dtype == "string" and not config["invert"]):
        layer.refuse(f"it cannot look up {inputs}")
    x = inputs if inputs.dtype == "string" else b.cast(inputs, "int64")
    if not config["invert"]:
        return _weighted(layer, encoded(layer, *_indices(layer, x), _encoding_type(layer)))
    tokens, first = _vocabulary(layer, dtype)
    keys = np.arange(first, first + len(tokens))
    if (mask := config["mask_token"]) is not None:
        mask = np.array([mask.encode() if dtype == "string" else mask], tokens.dtype)
        keys, tokens = np.append(keys, 0), np.concatenate([tokens, mask])
    return _find(layer, keys, tokens, x, config["oov_token"])


def _standardized(b: Builder, x: Value, how: str | None) -> Value:
    if how in ("lower", "lower_and_strip_punctuation"):
        x = strings.per_element(b, "strings.case", "string", x, upper=False, unicode=False)
    if how in ("strip_punctuation", "lower_and_strip_punctuation"):
        operands = x, b.constant(_PUNCTUATION, "string"), b.constant(b"", "string")
        x = strings.per_element(b, "regex.replace", "string", *operands, everywhere=True)
    return x


def _split(b: Builder, texts: Value, how: str) -> tuple[Value, Value]:
    """The words or the characters of all texts, and their splits."""
    if how == "character":
        splits, codes, _ = strings.decode_utf8(b, texts)
        return strings.encode(b, codes, b.iota(codes.shape[0] + 1)), splits
    indices, words, _ = strings.sparse_rows(
        b, "strings.split", "string", texts, b.constant(b"", "string"), limit=-1
    )
    return words, strings.splits_of(b, indices, texts.shape[0])


@register_layer(
    "TextVectorization",
    standardize=OneOf("lower_and_strip_punctuation", "lower", "strip_punctuation", None),
    split=OneOf("whitespace", "character", None),
    ngrams=None,
    output_sequence_length=None,
    ragged=OneOf(False),
    **_VOCABULARY,
)
def _text_vectorization(layer: Layer, inputs: Value) -> Value:
    b, config = layer.b, layer.config
    if inputs.dtype != "string":
        layer.refuse(f"its input must be strings, but is {inputs}")
    fixed = {"num_oov_indices": 1, "mask_token": "", "oov_token": "[UNK]"}
    lookup = replace(layer, config={**config, **fixed})
    mode, length = config["output_mode"], config["output_sequence_length"]
    x = _standardized(b, inputs, config["standardize"])
    if config["split"] is None and config["ngrams"] is None:
        y = encoded(layer, *_indices(lookup, x), _encoding_type(layer))
        if mode == "int" and length is not None:
            y = b.slice_axis(pad_axis(b, y, -1, 0, length), -1, 0, length)
    else:
        if config["split"] is None:
            tokens, rows = flatten(b, x), x.shape[:-1]
            splits = b.mul(b.iota(sizes.product(rows) + 1), x.shape[-1])
        else:
            rows = x.shape[:-1] if x.rank > 1 else x.shape
            x = b.coerce(x, (*rows, 1), "splitting text") if x.rank > 1 else x
            tokens, splits = _split(b, flatten(b, x), config["split"])
        if (widths := config["ngrams"]) is not None:
            widths = range(1, widths + 1) if isinstance(widths, int) else widths
            tokens, splits = strings.ngrams(b, tokens, splits, widths)
        y = _by_row(lookup, tokens, splits)
        y = b.reshape(y, [*rows, y.shape[-1]])
    if mode == "tf_idf":  # the file has the weights a second time, for the lookup inside
        inner = layer.tracer.instances.child(
            layer.instance, "lookup_layer", replace(layer.instance.spec, name="")
        )
        inner.is_called = True
        layer.tracer.weight(inner, "idf_weights", "float32", y.shape[-1:], trainable=False)
    return _weighted(layer, y)


def _by_row(layer: Layer, tokens: Value, splits: Value) -> Value:
    """Ragged rows of tokens as a matrix, of padded indices or of counts."""
    b, mode, (ids, depth) = layer.b, layer.config["output_mode"], _indices(layer, tokens)
    if mode == "one_hot":
        layer.refuse("one_hot is not supported for text that is split")
    if mode == "int":
        count, length = splits.shape[0] - 1, layer.config["output_sequence_length"] or None
        shape = b.size_vector([count, length or -1])
        inputs = [shape, ids, b.constant(0, ids.dtype), b.size(count), splits]
        return b.host("ragged.to_dense", inputs, [(ids.dtype, [count, length])], {"kinds": "S"})[0]
    rows = strings.row_of_each(b, ids, splits), splits.shape[0] - 1
    return b.cast(counted(layer, ids, depth, rows), _encoding_type(layer))
