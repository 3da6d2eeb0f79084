"""Strings, lookups and ragged rows, as calls of the functions in `graph.host`.

Ragged rows are a flat vector, with `splits` that say where each row starts and ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import sizes
from ..builder import Builder, HostTypes
from ..constraints import ShapeError
from ..ir import Value
from ..sizes import Dim
from .reductions import tally
from .shapes import flatten

MAX_NGRAM_WIDTH = 1024
_REPLACEMENT = 0xFFFD


def per_element(b: Builder, function: str, dtype: str, /, *inputs: Value, **settings: Any) -> Value:
    """Calls a host function whose result has the shape of its first input."""
    return b.host(function, inputs, [(dtype, inputs[0].shape)], settings)[0]


def sparse_rows(
    b: Builder, function: str, dtype: str, /, *inputs: Value, **settings: Any
) -> tuple[Value, Value, Dim]:
    """Calls a host function that gives a sparse matrix: its indices, its values and its width."""
    count = b.new_symbol()
    types: HostTypes = [("int64", [count, 2]), (dtype, [count]), ("bool", [None, 0])]
    indices, values, width = b.host(function, inputs, types, settings, [count])
    return indices, values, width.shape[0]


def join(b: Builder, parts: Sequence[Value], separator: bytes = b"") -> Value:
    """Element by element. The parts broadcast."""
    shape = b.common_shape(*(part.shape for part in parts))
    count = sizes.product(shape)
    columns = b.stack([b.reshape(b.broadcast(part, shape), [count]) for part in parts], 1)
    (joined,) = b.host("strings.join", [columns], [("string", [count])], {"separator": separator})
    return b.reshape(joined, shape)


def from_integers(b: Builder, x: Value) -> Value:
    return per_element(b, "codecs.format", "string", x, template=b"%d")


def to_numbers(b: Builder, x: Value, dtype: str) -> Value:
    return per_element(b, "codecs.to_number", dtype, x, dtype=dtype)


def hash_buckets(b: Builder, x: Value, buckets: int, method: str, key: Sequence[int] = ()) -> Value:
    """By `murmur`, `farmhash` or, with a key, `siphash`."""
    if buckets < 1 or len(key) != (2 if method == "siphash" else 0):
        raise ShapeError("it needs a bucket or more, and only a strong hash has a key: two words")
    settings = {"method": method, "buckets": buckets, "key": tuple(key)}
    return per_element(b, "hashing.bucket", "int64", x, **settings)


def look_up(b: Builder, keys: Value, values: Value, x: Value, default: Value) -> Value:
    """The value for each element of x. The default is one for all, or has a row for each."""
    queries, item = flatten(b, x), values.shape[1:]
    result = values.dtype, [*queries.shape, *item]
    (found,) = b.host("tables.find", [keys, values, queries, default], [result])
    return b.reshape(found, [*x.shape, *item])


def decode_utf8(
    b: Builder,
    x: Value,
    split_dtype: str = "int64",
    errors: str = "replace",
    replacement: int = _REPLACEMENT,
    replace_controls: bool = False,
) -> tuple[Value, ...]:
    """The splits of each string's characters, their code points, and the bytes where they start."""
    count, rows = b.new_symbol(), sizes.product(x.shape)
    types: HostTypes = [(split_dtype, [rows + 1]), ("int32", [count]), ("int64", [count])]
    settings = {"errors": errors, "replacement": replacement, "replace_controls": replace_controls}
    return b.host("codecs.from_utf8", [x], types, settings, [count])


def encode(
    b: Builder,
    codes: Value,
    splits: Value,
    encoding: str = "UTF-8",
    errors: str = "replace",
    replacement: int = _REPLACEMENT,
) -> Value:
    """A string for each row of code points."""
    settings = {"encoding": encoding, "errors": errors, "replacement": replacement}
    result = "string", [splits.shape[0] - 1]
    return b.host("codecs.to_unicode", [codes, splits], [result], settings)[0]


def ngrams(
    b: Builder,
    tokens: Value,
    splits: Value,
    widths: Sequence[int],
    separator: bytes = b" ",
    ends: tuple[bytes, bytes] = (b"", b""),
    padding: int = 0,
    keep_short: bool = False,
) -> tuple[Value, ...]:
    """The n-grams of each row, and their splits. Rows are first padded with the two `ends`."""
    if max(len(widths), padding) > MAX_NGRAM_WIDTH or not all(
        0 < width <= MAX_NGRAM_WIDTH for width in widths
    ):
        raise ShapeError(f"the widths of n-grams must be from 1 to at most {MAX_NGRAM_WIDTH}")
    settings: dict[str, Any] = {"separator": separator, "widths": tuple(widths), "padding": padding}
    settings |= {"left": ends[0], "right": ends[1], "keep_short": keep_short}
    types: HostTypes = [("string", [None]), (splits.dtype, splits.shape)]
    return b.host("strings.ngrams", [tokens, splits], types, settings)


def row_of_each(b: Builder, values: Value, splits: Value) -> Value:
    types: HostTypes = [("int64", [values.shape[0], 2]), ("bool", [None, 0])]
    indices, _ = b.host("ragged.indices", [b.size(values.shape[0]), splits], types)
    return b.index(indices, 1, 0)


def splits_of(b: Builder, indices: Value, rows: Dim, dtype: str = "int64") -> Value:
    """Those of a sparse matrix's values, from their indices in row-major order."""
    return b.cumulate("add", tally(b, b.add(b.index(indices, 1, 0), 1), rows + 1, dtype), 0)
