"""Reads the bodies of HTTP requests, within limits of size and time."""

from __future__ import annotations

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

from ..errors import RequestError, too_large
from .gateway import Request

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

GZIP_START = b"\x1f\x8b"
_BODY_SECONDS = 60
_DISCARD_SECONDS = 5


async def read_rest(first: bytes, receive: Receive, request: Request, limit: int) -> bytes:
    """A body that comes in pieces."""
    body = bytearray(first)
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while True:
                message = await receive()
                if "body" not in message:
                    raise RequestError("The connection was closed")
                if len(body) + len(message["body"]) > limit:
                    raise too_large("The request", limit)
                request.grow(len(message["body"]))
                body += message["body"]
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        problem = f"The request did not arrive within {_BODY_SECONDS} seconds"
        raise RequestError(problem, "DEADLINE_EXCEEDED", 408) from None


async def discard_rest(receive: Receive) -> None:
    """Lets a refused client finish sending. Most read no answer before that."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await receive()).get("more_body"):
                pass


def unzipped(body: bytes, limit: int) -> bytes:
    """Takes `gzip` and `deflate`."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = stream.decompress(body, limit + 1)
    except zlib.error as cause:
        raise RequestError(f"The request cannot be unzipped: {cause}") from None
    if len(data) > limit:
        raise too_large("The request, once unzipped,", limit)
    if not stream.eof or stream.unused_data:
        raise RequestError("The request is not one whole gzip stream")
    return data
