"""Takes HTTP requests to the protocols' routes.

It is a bare ASGI application, since a framework would cost more than a small model does.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson

from ..errors import RequestError, as_refusal, too_large
from ..models.registry import Choice
from . import bodies
from .bodies import Message, Receive
from .gateway import ID_HEADER, Gateway, Request
from .security import check_key

Send = Callable[[Message], Awaitable[None]]
Headers = tuple[tuple[bytes, bytes], ...]

_JSON: Headers = ((b"content-type", b"application/json"),)
_MAX_PATH_BYTES = 2048


class HttpRequest(Request):
    body = b""
    reply_headers = _JSON  # a route may replace them


class Route(NamedTuple):
    verb: str  # GET, which takes HEAD too, or POST
    path: str  # a pattern. Its groups `name`, `number` and `label` make the `Choice`
    answer: Callable[[HttpRequest, Choice], Awaitable[bytes]]
    method: str = ""  # its label in the metrics. Without one, requests are not counted
    is_probe: bool = False  # it needs no key, and its failures are not logged
    error: Callable[[RequestError], Any] = lambda refusal: {"error": str(refusal)}


async def _no_route(verb: str, path: str, _request: HttpRequest, _choice: Choice) -> bytes:
    if path.lower().startswith("/v1/"):
        raise RequestError(f"Malformed request: {verb} {path}")
    raise RequestError(f"Not found: {verb} {path}", "NOT_FOUND")


async def _preflight(_request: HttpRequest, _choice: Choice) -> bytes:
    return b"{}"


class Application:
    def __init__(self, gateway: Gateway, routes: Sequence[Route]) -> None:
        self._gateway, self._admission, self._routes = gateway, gateway.admission, routes
        self._limit, self._keys = gateway.settings.max_request_bytes, gateway.settings.api_keys
        self._route_of = lru_cache(maxsize=256)(self._match)

    def _match(self, verb: str, raw_path: bytes) -> tuple[Route, Choice]:
        path = raw_path.decode("latin-1")
        for route in self._routes:
            is_its_verb = route.verb == ("GET" if verb == "HEAD" else verb)
            if is_its_verb and (match := re.fullmatch(route.path, path)):
                name, number, label = map(match.groupdict().get, Choice._fields)
                version = int(number) if number else None
                return route, Choice(unquote(name or ""), version, label and unquote(label))
        if verb == "OPTIONS" and self._gateway.settings.rest_api_enable_cors_support:
            return Route(verb, "", _preflight, is_probe=True), Choice()
        return Route("", "", partial(_no_route, verb, path)), Choice()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        gateway, verb, headers = self._gateway, scope["method"], dict(scope["headers"])
        request, path = HttpRequest(gateway, headers), scope["raw_path"]
        route, choice = self._route_of(verb, path if len(path) <= _MAX_PATH_BYTES else b"")
        status, code, is_unread = 200, "OK", verb not in ("GET", "HEAD")
        try:
            if self._keys and not route.is_probe:
                check_key(headers.get(b"authorization", b""), self._keys)
            if route.verb != "POST":
                answer = await route.answer(request, choice)
            else:
                if int(headers.get(b"content-length", 0)) > self._limit:
                    raise too_large("The request", self._limit)
                message = await receive()
                body, is_unread = message.get("body", b""), message.get("more_body", False)
                self._admission.enter(len(body))
                request.size = len(body)
                try:
                    if is_unread:
                        body = await bodies.read_rest(body, receive, request, self._limit)
                        is_unread = False
                    if body[:2] == bodies.GZIP_START or b"content-encoding" in headers:
                        body = self._unzipped(request, body)
                    if len(body) > self._limit:
                        raise too_large("The request", self._limit)
                    request.body = body
                    answer = await route.answer(request, choice)
                finally:
                    self._admission.leave(request.size)
                    del body, message  # a slow client may keep this frame waiting
                    request.body = b""
        except Exception as cause:
            request.label(choice.name)
            status, code, answer = self._refuse(request, route, cause)
        if route.method:
            gateway.count(request, "rest", route.method, code)
        if gateway.closed is not None and not route.is_probe:
            await gateway.hold(gateway.closed)
        reply_headers = (*request.reply_headers, (b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": status, "headers": reply_headers})
        await send({"type": "http.response.body", "body": answer, "more_body": is_unread})
        if is_unread:
            await bodies.discard_rest(receive)
            await send({"type": "http.response.body"})

    def _unzipped(self, request: HttpRequest, body: bytes) -> bytes:
        encoding = request.headers.get(b"content-encoding", b"").lower()
        if body[:2] != bodies.GZIP_START and encoding != b"deflate":
            return body
        data = bodies.unzipped(body, self._limit)
        request.grow(len(data) - len(body))
        return data

    def _refuse(
        self, request: HttpRequest, route: Route, cause: Exception
    ) -> tuple[int, str, bytes]:
        refusal, request.reply_headers = as_refusal(cause), _JSON
        if not route.is_probe:
            name = self._gateway.note_failure(request, "rest", route.method, refusal.code)
            request.reply_headers += ((ID_HEADER, name.encode()),)
        if refusal.code == "UNAUTHENTICATED":
            request.reply_headers += ((b"www-authenticate", b"Bearer"),)
        # Futures and frames that the traceback holds may hold the error, and so the inputs.
        cause.__traceback__ = None
        return refusal.http_status, refusal.code, orjson.dumps(route.error(refusal))
