"""Parses JSON requests. They may hold NaN and the infinities, and `{"b64": ...}` for bytes."""

from __future__ import annotations

import base64
import json
from collections.abc import Collection, Iterable
from typing import Any

import orjson

from ..errors import RequestError

# An empty list takes three bytes in a request and twenty times as many in memory.
_BYTES_FOR_EACH_CONTAINER = 16
_MAX_QUOTED = 256
_TYPE_NAMES = {type(None): "Null", dict: "Object", list: "Array", str: "String"}


def parse(body: bytes, max_bytes: int) -> dict[str, Any]:
    """The object in a request's body."""
    most = max(max_bytes // _BYTES_FOR_EACH_CONTAINER, 1 << 16)
    if len(body) > most and body.count(b"[") + body.count(b"{") > most:
        message = f"The request has over {most:,} lists and objects. Send fewer, or use gRPC"
        raise RequestError(message, "RESOURCE_EXHAUSTED", 413)
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = _parse_leniently(body)
    if type(document) is not dict:
        raise malformed(document, "Is not object")
    return document


def _parse_leniently(body: bytes) -> Any:
    """Python's own parser is slower, but takes NaN, and bytes that are not UTF-8."""
    if not body.strip():
        raise RequestError("JSON Parse error: The document is empty")
    try:
        # Other threads get a turn only when the parser calls a function in Python.
        text = body.decode("utf-8-sig", "surrogateescape")
        return json.loads(text, parse_float=lambda x: float(x), parse_int=lambda x: int(x))
    except json.JSONDecodeError as cause:
        raise RequestError(f"JSON Parse error: {cause.msg} at offset: {cause.pos}") from None
    except RecursionError:
        raise RequestError("JSON Parse error: The document is nested too deeply") from None
    except ValueError:
        raise RequestError("JSON Parse error: A number has too many digits") from None


def quoted(value: Any) -> str:
    """The start of a value's JSON."""
    text = ""
    for piece in json.JSONEncoder().iterencode(value):
        text += piece[:_MAX_QUOTED]
        if len(text) > _MAX_QUOTED:
            return f"{text[:_MAX_QUOTED]}..."
    return text


def type_name(value: Any) -> str:
    return str(value) if type(value) is bool else _TYPE_NAMES.get(type(value), "Number")


def malformed(value: Any, problem: str) -> RequestError:
    return RequestError(f"JSON Value: {quoted(value)} {problem}")


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def bytes_of(value: Any) -> bytes:
    """The bytes of a string, or of a `b64` object. Its padding and white space are optional."""
    if type(value) is str:
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeError:
            raise malformed(value, "has half of a surrogate pair") from None
    if not is_base64(value):
        raise malformed(value, "not formatted correctly for base64 data")
    text = "".join(value["b64"].split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise RequestError("Unable to base64 decode") from None


def check_keys(given: Iterable[str], known: Collection[str], owner: str) -> None:
    for key in given:
        if key not in known:
            taken = ", ".join(known) or "none"
            raise RequestError(f"{owner} has {key!r}, which is not supported. It takes: {taken}")
