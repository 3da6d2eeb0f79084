"""The steps of Keras's text preprocessing, as calls of host functions.

Ragged rows of tokens are a flat vector, with `splits` that say where each row starts and ends.
"""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.sizes import Dim
from ..op_table import Refusal

MAX_NGRAM_WIDTH = 1024
_PUNCTUATION = b"[" + "".join(f"\\{mark}" for mark in string.punctuation).encode() + b"]"
_CROSS_KEY = 0xDECAFCAFFE  # that of tf.sparse.cross_hashed
_BAD_UTF8 = {"errors": "replace", "replacement": 0xFFFD}


def _each(b: Builder, function: str, dtype: str, x: Value, *more: Value, **settings: Any) -> Value:
    return b.host(function, [x, *more], [(dtype, x.shape)], settings)[0]


def _sparse(
    b: Builder, function: str, inputs: Sequence[Value], dtype: str, **settings: Any
) -> tuple[Value, Value]:
    """The values of the sparse matrix that a host function gives, and the row of each."""
    count = b.new_symbol()
    types: Any = [("int64", [count, 2]), (dtype, [count]), ("bool", [None, 0])]
    indices, values, _ = b.host(function, inputs, types, settings, [count])
    return values, b.index(indices, 1, 0)


def lower(b: Builder, x: Value) -> Value:
    """Of ASCII letters only."""
    return _each(b, "strings.case", "string", x, upper=False, unicode=False)


def strip_punctuation(b: Builder, x: Value) -> Value:
    pattern, nothing = b.constant(_PUNCTUATION, "string"), b.constant(b"", "string")
    return _each(b, "regex.replace", "string", x, pattern, nothing, everywhere=True)


def hash_buckets(b: Builder, x: Value, buckets: int, salt: int | Sequence[int] | None) -> Value:
    """Numbers are hashed as the text of an integer."""
    key = () if salt is None else (salt, salt) if isinstance(salt, int) else tuple(salt)
    if buckets < 1 or (salt is not None and len(key) != 2):
        raise Refusal("it needs at least one bin, and a salt of one or two numbers")
    if x.dtype != "string":
        x = _each(b, "codecs.format", "string", b.cast(x, "int64"), template=b"%d")
    method = "siphash" if key else "farmhash"
    return _each(b, "hashing.bucket", "int64", x, method=method, buckets=buckets, key=key)


def hash_crosses(b: Builder, columns: Sequence[Value], buckets: int) -> Value:
    """One bucket for each row of the columns [rows, 1], of strings or int64."""
    rows = columns[0].shape[0]
    settings = {"buckets": max(buckets, 0), "start": _CROSS_KEY, "method": "farmhash", "key": ()}
    inputs, kinds = [b.size(rows), *columns], "D" * len(columns)
    values, _ = _sparse(b, "hashing.hash_cross", inputs, "int64", kinds=kinds, **settings)
    return b.coerce(values, [rows], "crossing")


def split_words(b: Builder, texts: Value) -> tuple[Value, Value]:
    words, rows = _sparse(
        b, "strings.split", [texts, b.constant(b"", "string")], "string", limit=-1
    )
    zeros, ones = b.full([texts.shape[0] + 1], 0, "int64"), b.full(rows.shape, 1, "int64")
    return words, b.cumulate("add", b.scatter(zeros, b.add(rows, 1), ones, "add"), 0)


def split_characters(b: Builder, texts: Value) -> tuple[Value, Value]:
    count, settings = b.new_symbol(), {**_BAD_UTF8, "replace_controls": False}
    types: Any = [("int64", [texts.shape[0] + 1]), ("int32", [count]), ("int64", [count])]
    splits, codes, _ = b.host("codecs.from_utf8", [texts], types, settings, [count])
    inputs, settings = [codes, b.iota(count + 1)], {"encoding": "UTF-8", **_BAD_UTF8}
    return b.host("codecs.to_unicode", inputs, [("string", [count])], settings)[0], splits


def ngrams(b: Builder, tokens: Value, splits: Value, widths: Sequence[int]) -> tuple[Value, Value]:
    if len(widths) > MAX_NGRAM_WIDTH or not all(0 < n <= MAX_NGRAM_WIDTH for n in widths):
        raise Refusal(f"the widths of n-grams must be from 1 to {MAX_NGRAM_WIDTH}")
    settings: dict[str, Any] = {"separator": b" ", "widths": tuple(widths), "left": b""}
    settings |= {"right": b"", "padding": 0, "keep_short": False}
    types: Any = [("string", [None]), (splits.dtype, splits.shape)]
    grams, splits = b.host("strings.ngrams", [tokens, splits], types, settings)
    return grams, splits


def row_of_each(b: Builder, tokens: Value, splits: Value) -> Value:
    types: Any = [("int64", [tokens.shape[0], 2]), ("bool", [None, 0])]
    indices, _ = b.host("ragged.indices", [b.size(tokens.shape[0]), splits], types)
    return b.index(indices, 1, 0)


def padded(b: Builder, ids: Value, splits: Value, length: Dim | None) -> Value:
    """The rows as a matrix, filled with zeros, or cut, to this length or to that of the longest."""
    rows = splits.shape[0] - 1
    shape = b.size_vector([rows, -1 if length is None else length])
    inputs = [shape, ids, b.constant(0, ids.dtype), b.size(rows), splits]
    return b.host("ragged.to_dense", inputs, [(ids.dtype, [rows, length])], {"kinds": "S"})[0]
