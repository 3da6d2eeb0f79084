"""The routes for probes and for Prometheus."""

from __future__ import annotations

import re

from ..config import Settings
from ..errors import RequestError
from ..models.registry import Choice
from ..transport.http import HttpRequest, Route

_OK = b'{"status":"OK"}'


async def _health(_request: HttpRequest, _choice: Choice) -> bytes:
    return _OK


async def _readiness(request: HttpRequest, _choice: Choice) -> bytes:
    gateway = request.gateway
    if gateway.is_stopping:
        raise RequestError("The server is stopping", "UNAVAILABLE")
    if names := gateway.not_ready:
        which = "some model" if gateway.settings.api_keys else ", ".join(names)
        raise RequestError(f"No version is available of: {which}", "UNAVAILABLE")
    return _OK


async def _metrics(request: HttpRequest, _choice: Choice) -> bytes:
    request.reply_headers = ((b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),)
    return await request.gateway.metrics_page()


def routes(settings: Settings) -> list[Route]:
    paths = ("/metrics", "/monitoring/prometheus/metrics", settings.metrics_path)
    return [
        Route("GET", "/healthz", _health, is_probe=True),
        Route("GET", "/readyz", _readiness, is_probe=True),
        Route("GET", "|".join(map(re.escape, paths)), _metrics),
    ]
