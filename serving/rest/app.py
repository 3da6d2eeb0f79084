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
from ..errors import Refusal, as_refusal, too_large
from ..metrics import Metrics, MetricsPage
from ..models.catalog import Catalog
from ..models.servable import Servable
from . import bodies, documents, inputs, outputs
from .bodies import Message, Receive

Send = Callable[[Message], Awaitable[None]]

_MODEL = r"(?i)/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?"
_ROUTES = {
    "POST": re.compile(_MODEL + ":(predict|classify|regress)"),
    "GET": re.compile(_MODEL + "(?:/(metadata))?"),
}
_MAX_PATH_BYTES = 2048
_JSON = (b"content-type", b"application/json")
_PROMETHEUS = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")


class _Route(NamedTuple):
    model: str
    number: int | None
    label: str | None
    method: str


@lru_cache(maxsize=256)
def _route_of(verb: str, raw_path: bytes) -> _Route | None:
    # Some clients escape the colon before the method. A name may hold an escaped one too.
    path = re.sub(r"(?i)%3A(?=(predict|classify|regress)$)", ":", raw_path.decode("latin-1"))
    if verb not in _ROUTES or not (match := _ROUTES[verb].fullmatch(path)):
        return None
    model, number, label, method = match.groups()
    method = (method or "status").lower()
    return _Route(unquote(model), int(number) if number else None, label and unquote(label), method)


def _head(status: int, size: int, kind: tuple[bytes, bytes] = _JSON) -> Message:
    headers = [kind, (b"content-length", b"%d" % size)]
    return {"type": "http.response.start", "status": status, "headers": headers}


class Application:
    def __init__(
        self, catalog: Catalog, admission: Admission, metrics: Metrics, metrics_path: str | None
    ) -> None:
        self.is_stopping = False
        self._catalog, self._admission, self._seconds = catalog, admission, metrics.seconds
        self._page = MetricsPage(metrics, catalog.models, admission)
        self._metrics_paths = (metrics_path, "/metrics") if metrics_path else ()
        self._limit = admission.max_request_bytes

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        start, verb, path = perf_counter(), scope["method"], scope["raw_path"]
        route = _route_of(verb, path) if len(path) <= _MAX_PATH_BYTES else None
        if route is None:
            return await self._other(verb, scope["path"], receive, send)
        status, code, is_unread = 200, "OK", verb == "POST"
        try:
            if verb == "GET":
                answer = self._describe(route)
            else:
                for name, value in scope["headers"]:
                    if name == b"content-length" and int(value) > self._limit:
                        raise too_large("The request", self._limit)
                message = await receive()
                body, is_unread = message.get("body", b""), message.get("more_body", False)
                size = len(body)
                if size > self._limit:
                    raise too_large("The request", self._limit)
                admission = self._admission
                admission.enter(size)
                try:
                    if is_unread or body.startswith(bodies.GZIP_START):
                        if is_unread:
                            body, is_unread = (
                                await bodies.read_rest(body, receive, admission),
                                False,
                            )
                        if body.startswith(bodies.GZIP_START):
                            body = bodies.unzipped(body, self._limit)
                        admission.grow(len(body) - size)
                        size = len(body)
                    servable = self._catalog.find(route.model, route.number, route.label)
                    if route.method == "predict":
                        answer = await self._predict(servable, body)
                    else:
                        answer = await self._infer(servable, route.method, body)
                finally:
                    admission.leave(size)
        except Exception as cause:
            refusal = as_refusal(cause)
            status, code = refusal.http_status, refusal.code
            answer = orjson.dumps({"error": str(refusal)})
            del refusal  # its traceback holds this frame
        model = route.model if route.model in self._catalog.models else ""
        self._seconds[model, "rest", route.method, code].observe(perf_counter() - start)
        await send(_head(status, len(answer)))
        await send({"type": "http.response.body", "body": answer, "more_body": is_unread})
        if is_unread:
            body = servable = None  # type: ignore[assignment]
            await bodies.discard_rest(receive)
            await send({"type": "http.response.body"})

    async def _predict(self, servable: Servable, body: bytes) -> bytes:
        document = documents.parse(body, self._limit)
        endpoint = servable.endpoint(documents.signature_name(document))
        arrays, in_rows = inputs.predict_inputs(document, endpoint), "instances" in document
        del document  # it is many times the size of the arrays
        results = endpoint.lane.run_if_quick(arrays)
        if results is None:
            results = await endpoint.lane.enqueue(arrays)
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

    def _describe(self, route: _Route) -> bytes:
        if route.method == "status":
            statuses = self._catalog.statuses(route.model, route.number, route.label)
            versions = [
                {
                    "version": str(number),
                    "state": state,
                    "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
                }
                for number, (state, error) in statuses.items()
            ]
            return orjson.dumps({"model_version_status": versions})
        servable = self._catalog.find(route.model, route.number, route.label)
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
        if is_read and path in self._metrics_paths:
            status, answer, kind = 200, self._page.text(), _PROMETHEUS
        else:
            problem = self._problem(verb, path, is_read)
            status = problem.http_status if problem else 200
            answer = orjson.dumps({"error": str(problem)} if problem else {"status": "OK"})
        await send(_head(status, len(answer), kind))
        await send({"type": "http.response.body", "body": answer, "more_body": not is_read})
        if not is_read:
            await bodies.discard_rest(receive)
            await send({"type": "http.response.body"})

    def _problem(self, verb: str, path: str, is_read: bool) -> Refusal | None:
        if is_read and path == "/healthz":
            return None
        if is_read and path == "/readyz":
            if self.is_stopping:
                return Refusal("The server is stopping", "UNAVAILABLE")
            names = ", ".join(self._catalog.not_ready)
            return Refusal(f"No version is available of: {names}", "UNAVAILABLE") if names else None
        if is_read and path.lower() == "/v1/models":
            return Refusal("Missing model name in request.")
        if path.lower().startswith("/v1/"):
            return Refusal(f"Malformed request: {verb} {path}")
        return Refusal(f"Not found: {verb} {path}", "NOT_FOUND")
