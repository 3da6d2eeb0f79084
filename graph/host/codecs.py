"""Strings to and from numbers, raw bytes, Base64 and Unicode code points."""

from __future__ import annotations

import base64
import binascii
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import InputError
from .. import dtypes
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import excerpt, flat, lengths_of, objects, per_string, splits_of

_INTEGER = re.compile(rb"\s*[-+]?\d{1,400}\s*")
# A UTF-8 character, or as much of one as is valid, which is the unit that gets replaced.
_SEQUENCE = re.compile(
    rb"(?s)[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{0,2}|."
)
_BASE64 = re.compile(rb"[A-Za-z0-9_-]*={0,2}")


@host_function("codecs.format")
def _format(template: bytes) -> Kernel:
    """Formats numbers with a printf template."""
    # Unlike Python, C never fills an infinity or NaN with zeros.
    spaced = template.replace(b"%0", b"%")

    def formatted(x: Any) -> bytes:
        return bytes((spaced if isinstance(x, float) and not math.isfinite(x) else template) % x)

    return per_string(formatted)


def number_parser(dtype: str) -> Callable[[bytes], Any]:
    """Reads decimal text as TensorFlow does. The parser raises ValueError."""
    limits = np.iinfo(dtypes.to_numpy(dtype)) if dtype in dtypes.INTEGERS else None

    def parse(text: bytes) -> Any:
        if limits is None:
            if b"_" in text:
                raise ValueError(text)
            return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
        if not _INTEGER.fullmatch(text) or not limits.min <= int(text) <= limits.max:
            raise ValueError(text)
        return int(text)

    return parse


@host_function("codecs.to_number")
def _to_number(dtype: str) -> Kernel:
    parser = number_parser(dtype)

    def parse(text: bytes) -> Any:
        try:
            return parser(text)
        except (ValueError, OverflowError):
            raise InputError(f"{excerpt(text)} is not a number of type {dtype}") from None

    def to_number(x: Array) -> Sequence[Array]:
        with np.errstate(over="ignore"):
            return per_string(parse, dtypes.to_numpy(dtype))(x)

    return to_number


@host_function("codecs.raw")
def _raw(dtype: str, little_endian: bool) -> Kernel:
    element = dtypes.to_numpy(dtype)

    def decode(x: Array, length: Array | None = None) -> Sequence[Array]:
        """With a length, strings are cut to it or filled with zero bytes."""
        texts = flat(x)
        if length is not None:
            width = int(length)
            texts = [text[:width].ljust(width, b"\0") for text in texts]
        else:
            width = len(texts[0]) if texts else 0
        if width % element.itemsize or any(len(text) != width for text in texts):
            raise InputError(
                f"raw strings of {dtype} must all have one length, a multiple of {element.itemsize}"
            )
        values = np.frombuffer(b"".join(texts), element)
        values = values if little_endian else values.byteswap()
        return [values.reshape(*x.shape, width // element.itemsize)]

    return decode


@host_function("codecs.to_base64")
def _to_base64(pad: bool) -> Kernel:
    return per_string(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="))


@host_function("codecs.from_base64")
def _from_base64() -> Kernel:
    def decode(text: bytes) -> bytes:
        problem = f"{excerpt(text)} is not web-safe Base64"
        if not _BASE64.fullmatch(text) or (text.endswith(b"=") and len(text) % 4):
            raise InputError(problem)
        try:
            return base64.urlsafe_b64decode(text + b"==")
        except binascii.Error:
            raise InputError(problem) from None

    return per_string(decode)


def _characters(text: bytes) -> list[tuple[int | None, int]]:
    """The code point and byte count of each character. An invalid sequence has no code point."""
    decoded = ((part.decode(errors="ignore"), len(part)) for part in _SEQUENCE.findall(text))
    return [(ord(character) if character else None, width) for character, width in decoded]


@host_kernel("codecs.from_utf8")
def _from_utf8(
    x: Array, *, errors: str, replacement: int, replace_controls: bool
) -> Sequence[Array]:
    """Gives row splits, code points, and the byte at which each starts."""
    codes: list[int | None] = []
    lengths, starts = [], []
    for text in flat(x):
        before, place = len(codes), 0
        for code, width in _characters(text):
            if code is None and errors == "strict":
                raise InputError(f"{excerpt(text)} is not valid UTF-8")
            wrong = code is None or (replace_controls and code <= 0x1F)
            if not wrong or errors != "ignore":
                codes.append(replacement if wrong else code)
                starts.append(place)
                place += width
        lengths.append(len(codes) - before)
    return [splits_of(lengths), np.array(codes, np.int32), np.array(starts, np.int64)]


@host_function("codecs.to_unicode")
def _to_unicode(encoding: str, errors: str, replacement: int) -> Kernel:
    def character(code: int) -> str:
        if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code)
        if errors == "strict":
            raise InputError(f"{code} is not a Unicode character")
        return chr(replacement) if errors == "replace" else ""

    def encode(codes: Array, splits: Array) -> Sequence[Array]:
        lengths_of(splits, len(codes))
        characters = [character(code) for code in codes.tolist()]
        rows = itertools.pairwise(splits.tolist())
        return [objects("".join(characters[start:end]).encode(encoding) for start, end in rows)]

    return encode
