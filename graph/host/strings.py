"""Byte strings: case, splitting, joining and n-grams."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import (
    excerpt,
    extent,
    flat,
    lengths_of,
    objects,
    per_string,
    row_indices,
    splits_of,
)

# TensorFlow starts a character at every byte that is not a UTF-8 continuation.
_CHARACTER = re.compile(rb"(?s).[\x80-\xbf]*")
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_BYTES = [bytes([code]) for code in range(256)]


@host_function("strings.case")
def _case(upper: bool, unicode: bool) -> Kernel:
    if not unicode:
        return per_string(bytes.upper if upper else bytes.lower)
    change = str.upper if upper else str.lower
    # TensorFlow hands ICU a C string, which ends at the first zero byte.
    return per_string(
        lambda text: change(text.partition(b"\0")[0].decode(errors="replace")).encode()
    )


@host_function("strings.strip")
def _strip() -> Kernel:
    return per_string(bytes.strip)


@host_function("strings.length")
def _length(characters: bool) -> Kernel:
    if characters:
        return per_string(lambda text: len(text.translate(None, _CONTINUATIONS)), np.int32)
    return per_string(len, np.int32)


@host_function("strings.substring")
def _substring(characters: bool) -> Kernel:
    def cut(text: bytes, start: int, length: int) -> bytes:
        units = _CHARACTER.findall(text) if characters else text
        if not -len(units) <= start <= len(units):
            raise InputError(f"the position {start} is out of range for {excerpt(text)}")
        if characters and length < 0:
            # TensorFlow counts a negative length in bytes as all, but in characters as nothing.
            if start < 0:
                raise InputError(f"the position {start} needs a length that is not negative")
            return b""
        rest = units[start:] if length < 0 else units[start:][:length]
        return rest if isinstance(rest, bytes) else b"".join(rest)

    def substring(x: Array, starts: Array, lengths: Array) -> Sequence[Array]:
        return [objects(map(cut, flat(x), flat(starts), flat(lengths)), x.shape)]

    return substring


@host_kernel("strings.join")
def _join(x: Array, *, separator: bytes) -> Sequence[Array]:
    """Joins along the last axis of a matrix."""
    return [objects(map(separator.join, x.tolist()))]


@host_kernel("strings.join_segments")
def _join_segments(x: Array, segments: Array, count: Array, *, separator: bytes) -> Sequence[Array]:
    if ((segments < 0) | (segments >= count)).any():
        raise InputError(f"a segment id is out of range [0, {count})")
    groups: list[list[int]] = [[] for _ in range(int(count))]
    for row, segment in enumerate(segments.tolist()):
        groups[segment].append(row)
    joined = (separator.join(column) for rows in groups for column in x[rows].T.tolist())
    return [objects(joined, (len(groups), x.shape[1]))]


def _sparse_rows(split: Callable[[bytes], list[bytes]], x: Array) -> Sequence[Array]:
    rows = [split(text) for text in x.tolist()]
    lengths = [len(row) for row in rows]
    values = objects(itertools.chain.from_iterable(rows))
    return [row_indices(np.array(lengths, np.int64)), values, extent(max(lengths, default=0))]


@host_kernel("strings.split_any")
def _split_any(x: Array, delimiter: Array, *, skip_empty: bool) -> Sequence[Array]:
    """Splits at each byte of the delimiter, or into bytes if it is empty."""
    marks: bytes = delimiter.item()
    table = bytes.maketrans(marks, marks[:1] * len(marks))

    def split(text: bytes) -> list[bytes]:
        if not marks or not text:
            return [_BYTES[code] for code in text]
        parts = text.translate(table).split(marks[:1])
        return [part for part in parts if part] if skip_empty else parts

    return _sparse_rows(split, x)


@host_kernel("strings.split")
def _split(x: Array, separator: Array, *, limit: int) -> Sequence[Array]:
    """Splits at a separator, or at runs of white space if it is empty."""
    mark = separator.item() or None
    return _sparse_rows(lambda text: _split_text(text, mark, limit), x)


def _split_text(text: bytes, mark: bytes | None, limit: int) -> list[bytes]:
    if limit < 0:
        return text.split(mark)
    parts = text.split(mark, limit) if limit else [text]
    # On reaching the limit TensorFlow keeps what is left, even if that is nothing.
    return [*parts, b""] if mark is None and len(parts) == limit else parts


@host_function("strings.ngrams")
def _ngrams(
    separator: bytes,
    widths: Sequence[int],
    left: bytes,
    right: bytes,
    padding: int,
    keep_short: bool,
) -> Kernel:
    def windows(tokens: list[bytes], width: int, pad: int) -> list[bytes]:
        padded = [left] * pad + tokens + [right] * pad
        return list(map(separator.join, zip(*(padded[i:] for i in range(width)), strict=False)))

    def of_row(tokens: list[bytes]) -> list[bytes]:
        grams = []
        for width in widths:
            grams += windows(tokens, width, width - 1 if padding < 0 else min(padding, width - 1))
        if keep_short and tokens and not grams:
            return windows(tokens, len(tokens) + 2 * padding, padding)
        return grams

    def ngrams(values: Array, splits: Array) -> Sequence[Array]:
        if not len(values):
            return [values, np.zeros_like(splits)]
        lengths_of(splits, len(values))
        tokens = values.tolist()
        rows = [of_row(tokens[start:end]) for start, end in itertools.pairwise(splits.tolist())]
        return [objects(itertools.chain.from_iterable(rows)), splits_of([len(r) for r in rows])]

    return ngrams
