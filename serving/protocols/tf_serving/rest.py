"""TensorFlow Serving's REST API."""

from __future__ import annotations

from functools import partial

import orjson
from google.protobuf.json_format import MessageToDict

from ....graph.dtypes import Array
from ...calls.endpoint import Endpoint
from ...calls.lane import Arrays
from ...errors import RequestError
from ...models.registry import Choice
from ...models.servable import Servable
from ...transport.gateway import coded, coded_size
from ...transport.http import HttpRequest, Route
from .. import documents
from . import inputs, methods, outputs
from .gathering import MAX_BODY_BYTES, Gatherer

_MODEL = (
    r"(?i)/v1/models/(?P<name>[^/:]+)"
    r"(?:/versions/(?P<number>[0-9]{1,32})|/labels/(?P<label>[^/:]+))?"
)
_COLON = "(?::|%3A)"  # some clients escape it


def _read_predict(body: bytes, limit: int, servable: Servable) -> tuple[Endpoint, Arrays, bool]:
    document = documents.parse(body, limit)
    endpoint = inputs.endpoint_for(document, servable)
    return endpoint, inputs.predict_inputs(document, endpoint), "instances" in document


async def _predict(gatherer: Gatherer, request: HttpRequest, choice: Choice) -> bytes:
    servable, body = request.find(choice), request.body
    if gatherer.skips:
        gatherer.skips -= 1
    elif len(body) <= MAX_BODY_BYTES and (answer := await gatherer.offer(servable, body)):
        return answer
    limit = request.gateway.settings.max_request_bytes
    endpoint, arrays, in_rows = await coded(len(body), _read_predict, body, limit, servable)
    results = await endpoint.lane.run(arrays)
    return await coded(coded_size(results), outputs.predictions, results, in_rows)


def _read_examples(body: bytes, limit: int) -> tuple[str, Array]:
    document = documents.parse(body, limit)
    return inputs.signature_name(document), inputs.example_records(document, limit)


async def _examples(request: HttpRequest, choice: Choice) -> tuple[Endpoint, Array]:
    servable, limit = request.find(choice), request.gateway.settings.max_request_bytes
    # Making messages is slow, for the size of their JSON.
    name, records = await coded(16 * len(request.body), _read_examples, request.body, limit)
    request.grow(sum(map(len, records)))
    return servable.endpoint(name), records


async def _classify(request: HttpRequest, choice: Choice) -> bytes:
    labels, scores = await methods.classify(*await _examples(request, choice))
    return await coded(coded_size({"": scores}), outputs.classifications, labels, scores)


async def _regress(request: HttpRequest, choice: Choice) -> bytes:
    return outputs.regressions(await methods.regress(*await _examples(request, choice)))


async def _status(request: HttpRequest, choice: Choice) -> bytes:
    request.label(choice.name)
    versions = [
        {
            "version": str(number),
            "state": state,
            "status": {"error_code": "UNKNOWN" if error else "OK", "error_message": error},
        }
        for number, (state, error) in request.gateway.registry.statuses(choice).items()
    ]
    return orjson.dumps({"model_version_status": versions})


async def _metadata(request: HttpRequest, choice: Choice) -> bytes:
    servable = request.find(choice)
    definitions = MessageToDict(
        methods.signature_defs(servable),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
    )
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.number)}
    return orjson.dumps({"model_spec": spec, "metadata": {"signature_def": definitions}})


async def _no_name(_request: HttpRequest, _choice: Choice) -> bytes:
    raise RequestError("Missing model name in request.")


def routes() -> list[Route]:
    return [
        Route("POST", f"{_MODEL}{_COLON}predict", partial(_predict, Gatherer()), "predict"),
        Route("POST", f"{_MODEL}{_COLON}classify", _classify, "classify"),
        Route("POST", f"{_MODEL}{_COLON}regress", _regress, "regress"),
        Route("GET", _MODEL, _status, "status"),
        Route("GET", f"{_MODEL}/metadata", _metadata, "metadata"),
        Route("GET", "(?i)/v1/models", _no_name),
    ]
