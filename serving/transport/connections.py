"""The HTTP server: uvicorn, with limits on headers, and clients that ask for an upgrade."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from time import monotonic
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..config import Settings
from .security import tls_context

_MAX_HEAD_BYTES = 512 << 10
_HEAD_SECONDS = 20
# Longer than load balancers keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 620
_CORS = [
    ("access-control-allow-origin", "*"),
    ("access-control-allow-methods", "POST, GET"),
    ("access-control-allow-headers", "Content-Type, Authorization"),
]


class _Connection(HttpToolsProtocol):
    """uvicorn's fast protocol, which by itself would wait for headers without end."""

    expires = math.inf  # when the server closes it, unless a request has come
    _head_bytes = 0  # since a request last began, or its body last grew

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.expires = monotonic() + _HEAD_SECONDS

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            return self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        cycle = self.cycle
        is_answering = cycle and not cycle.response_complete
        if cycle is not before or (is_answering and cycle.body):
            self._head_bytes, self.expires = 0, math.inf
            return
        self._head_bytes += len(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")
        elif not is_answering:
            self.expires = min(self.expires, monotonic() + _HEAD_SECONDS)

    def on_response_complete(self) -> None:
        """uvicorn would start a timer for each request, which costs as much as a small model."""
        if self.pipeline or self.transport.is_closing():
            return super().on_response_complete()
        self.flow.resume_reading()
        self.expires = monotonic() + _KEEP_ALIVE_SECONDS

    def _should_upgrade(self) -> bool:
        return True  # which keeps uvicorn from starting on a request that the parser cut short

    def _decline_upgrade(self, rest: bytes) -> None:
        """Reads the request again without `Upgrade`, after which the parser takes no body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(lines) == len(self.headers):  # CONNECT
            return self.send_400_response("Invalid HTTP request received.")
        self.parser = httptools.HttpRequestParser(self)
        head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))
        self.data_received(head + rest)


class HttpServer(uvicorn.Server):
    def __init__(self, application: Any, settings: Settings, grace_seconds: int) -> None:
        tls = settings.tls
        config = uvicorn.Config(
            application,
            http=_Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            headers=_CORS if settings.rest_api_enable_cors_support else None,
            ssl_context_factory=None if tls is None else lambda *_: tls_context(tls),
            timeout_graceful_shutdown=grace_seconds,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are for gRPC too

    async def on_tick(self, counter: int) -> bool:
        if not counter % 10:  # once a second
            now = monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, _Connection) and connection.expires < now:
                    connection.transport.close()
        return await super().on_tick(counter)

    def retire_connections(self) -> None:
        """From now on, each reply closes its connection."""
        self.server_state.lame_duck = True
        for connection in list(self.server_state.connections):
            connection.retire(0)
