"""Regular expressions, on RE2 as in TensorFlow: the same syntax, and time linear in the text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import re2

from ...base.errors import InputError
from ..dtypes import Array
from . import host_kernel
from ._arrays import excerpt, per_string

_ESCAPE = re.compile(rb"(?s)\\(.?)")
# A pattern that is one set of ASCII characters, such as punctuation, or a run of them.
_ASCII_SET = re.compile(
    rb"(\[(?!\^)(?:[ -Z^-~]|\\[!-/:-@\[-`{-~dswtnr]|\[:[a-z]+:\])+\]|\\[dsw])(\+?)"
)


@lru_cache(maxsize=64)
def compiled(pattern: bytes) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InputError(f"{excerpt(pattern)} is not a valid RE2 pattern: {error}") from error


def _character_width(text: bytes, place: int) -> int:
    """The bytes of the UTF-8 character at this place, or 1 if it is not valid."""
    character = text[place : place + 4].decode(errors="surrogateescape")[:1]
    return len(character.encode(errors="surrogateescape")) or 1


def _set_replacer(members: bytes, repeat: bytes, rewrite: bytes) -> Callable[[bytes], bytes]:
    """Replaces bytes without RE2, whose binding takes microseconds for each match."""
    regex = compiled(members)
    found = bytes(code for code in range(128) if regex.fullmatch(bytes([code])))
    if not rewrite:
        return methodcaller("translate", None, found)
    return partial(re.compile(b"[" + re.escape(found) + b"]" + repeat).sub, rewrite)


@lru_cache(maxsize=64)
def replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    """RE2's `GlobalReplace`, which its Python binding lacks: `sub` has Python's rules."""
    regex = compiled(pattern)
    escapes = _ESCAPE.findall(rewrite)
    if not all(e == b"\\" or (e.isdigit() and int(e) <= regex.groups) for e in escapes):
        raise InputError(
            f"in the replacement {excerpt(rewrite)}, a backslash must come before another, or "
            f"before a group number from 0 to {regex.groups}"
        )

    if everywhere and not escapes and (simple := _ASCII_SET.fullmatch(pattern)):
        return _set_replacer(simple[1], simple[2], rewrite)

    def expand(match: Any) -> bytes:
        return _ESCAPE.sub(lambda e: e[1] if e[1] == b"\\" else match[int(e[1])] or b"", rewrite)

    def replace(text: bytes) -> bytes:
        parts, place, last_end = [], 0, -1
        while place <= len(text) and (match := regex.search(text, place)):
            start, end = match.span()
            if end == last_end:
                # An empty match right after another match does not count.
                width = _character_width(text, place)
                parts.append(text[place : place + width])
                place += width
                continue
            parts += [text[place:start], expand(match) if escapes else rewrite]
            place = last_end = end
            if not everywhere:
                break
        return b"".join([*parts, text[place:]])

    return replace


@host_kernel("regex.replace")
def _replace(x: Array, pattern: Array, rewrite: Array, *, everywhere: bool) -> Sequence[Array]:
    return per_string(replacer(pattern.item(), rewrite.item(), everywhere))(x)


@host_kernel("regex.full_match")
def _full_match(x: Array, pattern: Array) -> Sequence[Array]:
    regex = compiled(pattern.item())
    return per_string(lambda text: regex.fullmatch(text) is not None, bool)(x)
