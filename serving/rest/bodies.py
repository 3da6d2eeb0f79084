"""Reads requests within limits of size and time."""

from __future__ import annotations

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..admission import Admission
from ..errors import RequestError, too_large

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

GZIP_START = b"\x1f\x8b"
_MAX_HEAD_BYTES = 512 << 10
_BODY_SECONDS = 60
_DISCARD_SECONDS = 5


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn's fast protocol, which by itself would gather headers without end."""

    _idle_bytes = 0  # since a request last began, or its body last grew

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        HttpToolsProtocol.data_received(self, data)
        cycle = self.cycle
        if cycle is not before or (cycle and cycle.body and not cycle.response_complete):
            self._idle_bytes = 0
            return
        self._idle_bytes += len(data)
        if self._idle_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")


async def read_rest(first: bytes, receive: Receive, admission: Admission) -> bytes:
    """A body that comes in pieces. Those after the first count as under way until it is whole."""
    body, limit = bytearray(first), admission.max_request_bytes
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while True:
                message = await receive()
                if "body" not in message:
                    raise RequestError("The connection was closed")
                if len(body) + len(message["body"]) > limit:
                    raise too_large("The request", limit)
                admission.grow(len(message["body"]))
                body += message["body"]
                if not message["more_body"]:
                    return bytes(body)
    except TimeoutError:
        problem = f"The request did not arrive within {_BODY_SECONDS} seconds"
        raise RequestError(problem, "DEADLINE_EXCEEDED", 408) from None
    finally:
        admission.grow(len(first) - len(body))


async def discard_rest(receive: Receive) -> None:
    """Lets a refused client finish sending. Most read no answer before that."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await receive()).get("more_body"):
                pass


def unzipped(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        data = stream.decompress(body, limit + 1)
    except zlib.error as cause:
        raise RequestError(f"The request is not valid gzip: {cause}") from None
    if len(data) > limit:
        raise too_large("The request, once unzipped,", limit)
    if not stream.eof or stream.unused_data:
        raise RequestError("The request is not one whole gzip stream")
    return data
