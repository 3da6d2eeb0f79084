"""Parsing protobuf messages, with failures that name the place."""

from __future__ import annotations

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from ..base.errors import FormatError
from .wire import Bytes

AnyMessage = TypeVar("AnyMessage", bound=Message)

# Protobuf's own limit on one serialized message.
MAX_MESSAGE_BYTES = 2**31 - 1
_MAX_QUOTED = 300


def parse_binary(kind: type[AnyMessage], data: Bytes, where: object) -> AnyMessage:
    if len(data) > MAX_MESSAGE_BYTES:
        raise FormatError(f"{where}: has {len(data):,} bytes, and protobuf's limit is 2 GiB")
    message = kind()
    try:
        message.ParseFromString(data)  # type: ignore[arg-type]  # any buffer will do
    except (DecodeError, UnicodeDecodeError) as cause:
        raise FormatError(f"{where}: is cut short, damaged or not a {kind.__name__}") from cause
    return message


def parse_text(kind: type[AnyMessage], text: str, where: object, pool: Any = None) -> AnyMessage:
    """Parses protobuf's text format. `pool` has the types of `Any` fields."""
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, kind(), descriptor_pool=pool)
    except (text_format.ParseError, ValueError) as cause:
        problem = str(cause)[:_MAX_QUOTED]
        raise FormatError(f"{where}: is not a {kind.__name__} in text form: {problem}") from cause
    except RecursionError as cause:
        raise FormatError(f"{where}: its messages are nested too deeply") from cause
