"""The routes, as a bare ASGI application: a framework would cost more than a small model does."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple
from urllib.parse import unquote

import orjson
from google.protobuf.json_format import MessageToDict

from .. import methods
from ..admission import Admission
from ..errors import RequestError, as_refusal, too_large
from ..metrics import Metrics, MetricsPage
from ..models.catalog import Catalog
from ..models.servable import Servable
from . import bodies, documents, inputs, outputs
from .bodies import Message, Receive
from .gathering import MAX_BODY_BYTES, Choice, Gatherer

Send = Callable[[Message], Awaitable[None]]

_MODEL = r"(?i)/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + ":(predict|classify|regress)"),
    "GET": re.compile(_MODEL + "(?:/(metadata))?"),
}
_METRICS_PATHS = ("/monitoring/prometheus/metrics", "/metrics")
_MAX_PATH_BYTES = 2048
_JSON = (b"content-type", b"application/json")
_PROMETHEUS = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")


class _Route(NamedTuple):
    choice: Choice
    method: str


@lru_cache(maxsize=256)
def _route_of(verb: str, raw_path: bytes) -> _Route | None:
    # Some clients escape the colon before the method. A name may hold an escaped one too.
    path = re.sub(r"(?i)%3A(?=(predict|classify|regress)$)", ":", raw_path.decode("latin-1"))
    if verb not in _ROUTES or not (match := _ROUTES[verb].fullmatch(path)):
        return None
    model, number, label, method = match.groups()
    method = (method or "status").lower()
    return _Route(
        (unquote(model), int(number) if number else None, label and unquote(label)), method
    )


class Application:
    def __init__(self, catalog: Catalog, admission: Admission, metrics: Metrics) -> None:
        self.is_stopping = False
        self._catalog, self._admission, self._seconds = catalog, admission, metrics.seconds
        self._page = MetricsPage(metrics, catalog.models, admission)
        self._limit = admission.max_request_bytes
        self._gatherer, self._max_gathered = Gatherer(catalog), min(MAX_BODY_BYTES, self._limit)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        start, verb, path = perf_counter(), scope["method"], scope["raw_path"]
        route = _route_of(verb, path) if len(path) <= _MAX_PATH_BYTES else None
        if route is None:
            return await self._other(verb, scope["path"], receive, send)
        choice, method = route
        status, code, is_unread, answer = 200, "OK", verb == "POST", None
        try:
            if not is_unread:
                answer = self._describe(choice, method)
            else:
                for name, value in scope["headers"]:
                    if name == b"content-length" and int(value) > self._limit:
                        raise too_large("The request", self._limit)
                message = await receive()
                body, is_unread = message.get("body", b""), message.get("more_body", False)
                self._admission.enter(size := len(body))
                try:
                    if is_unread:
                        body, is_unread = (
                            await bodies.read_rest(body, receive, self._admission),
                            False,
                        )
                    if self._gatherer.skips:
                        self._gatherer.skips -= 1
                    elif method == "predict" and len(body) <= self._max_gathered:
                        answer = await self._gatherer.offer(choice, body)
                    if answer is None:
                        answer = await self._post(choice, method, body, size)
                finally:
                    self._admission.leave(size)
                    del body, message  # a slow client may keep this frame waiting
        except Exception as cause:
            refusal = as_refusal(cause)
            status, code = refusal.http_status, refusal.code
            answer = orjson.dumps({"error": str(refusal)})
            del refusal  # its traceback holds this frame
        model = choice[0] if choice[0] in self._catalog.models else ""
        self._seconds[model, "rest", method, code].observe(perf_counter() - start)
        headers = (_JSON, (b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer, "more_body": is_unread})
        if is_unread:
            await bodies.discard_rest(receive)
            await send({"type": "http.response.body"})

    async def _post(self, choice: Choice, method: str, body: bytes, counted: int) -> bytes:
        """The general path. `counted` bytes of the body already count as under way."""
        if body.startswith(bodies.GZIP_START):
            body = bodies.unzipped(body, self._limit)
        if len(body) > self._limit:
            raise too_large("The request", self._limit)
        servable = self._catalog.find(*choice)
        self._admission.grow(more := len(body) - counted)
        try:
            if method == "predict":
                return await self._predict(servable, body)
            return await self._infer(servable, method, body)
        finally:
            self._admission.grow(-more)

    async def _predict(self, servable: Servable, body: bytes) -> bytes:
        document = documents.parse(body, self._limit)
        endpoint = servable.endpoint(documents.signature_name(document))
        arrays, in_rows = inputs.predict_inputs(document, endpoint), "instances" in document
        del document  # it is many times the size of the arrays
        results = await endpoint.lane.run(arrays)
        return outputs.predictions(results, in_rows, endpoint.takes_sentences)

    async def _infer(self, servable: Servable, method: str, body: bytes) -> bytes:
        document = documents.parse(body, self._limit)
        name = documents.signature_name(document)
        records = inputs.example_records(document, self._limit)
        del document
        endpoint = servable.endpoint(name)
        with self._admission.holding(sum(map(len, records))):
            if method == "classify":
                return outputs.classifications(*await methods.classify(endpoint, records))
            return outputs.regressions(await methods.regress(endpoint, records))

    def _describe(self, choice: Choice, method: str) -> bytes:
        if method == "status":
            statuses = self._catalog.statuses(*choice)
            versions = [
                {
                    "version": str(number),
                    "state": state,
                    "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
                }
                for number, (state, error) in statuses.items()
            ]
            return orjson.dumps({"model_version_status": versions})
        servable = self._catalog.find(*choice)
        definitions = MessageToDict(
            methods.signature_defs(servable),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )
        spec = {"name": servable.name, "signature_name": "", "version": str(servable.number)}
        return orjson.dumps({"model_spec": spec, "metadata": {"signature_def": definitions}})

    async def _other(self, verb: str, path: str, receive: Receive, send: Send) -> None:
        """The routes that name no model."""
        is_read, kind = verb in ("GET", "HEAD"), _JSON
        if is_read and path in _METRICS_PATHS:
            status, answer, kind = 200, self._page.text(), _PROMETHEUS
        else:
            problem = self._problem(verb, path, is_read)
            status = problem.http_status if problem else 200
            answer = orjson.dumps({"error": str(problem)} if problem else {"status": "OK"})
        headers = (kind, (b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer, "more_body": not is_read})
        if not is_read:
            await bodies.discard_rest(receive)
            await send({"type": "http.response.body"})

    def _problem(self, verb: str, path: str, is_read: bool) -> RequestError | None:
        if is_read and path == "/healthz":
            return None
        if is_read and path == "/readyz":
            if self.is_stopping:
                return RequestError("The server is stopping", "UNAVAILABLE")
            names = ", ".join(self._catalog.not_ready)
            return (
                RequestError(f"No version is available of: {names}", "UNAVAILABLE")
                if names
                else None
            )
        if is_read and path.lower() == "/v1/models":
            return RequestError("Missing model name in request.")
        if path.lower().startswith("/v1/"):
            return RequestError(f"Malformed request: {verb} {path}")
        return RequestError(f"Not found: {verb} {path}", "NOT_FOUND")
