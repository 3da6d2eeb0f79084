"""The Open Inference Protocol by REST. With its binary extension, raw tensors follow the JSON."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

import orjson

from ....graph import dtypes
from ...calls.endpoint import Endpoint
from ...calls.lane import Arrays
from ...errors import RequestError
from ...models.registry import Choice
from ...models.servable import Servable
from ...transport.gateway import coded, coded_size
from ...transport.http import HttpRequest, Route
from .. import documents
from ..json_tensors import array_of, dumps, writable
from . import inference
from .inference import HINTS, Given

_MODEL = r"/v2/models/(?P<name>[^/]+)(?:/versions/(?:(?P<number>[0-9]{1,32})|(?P<label>[^/]+)))?"
_JSON_LENGTH = b"inference-header-content-length"
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "a size"}


class _Call(NamedTuple):
    endpoint: Endpoint
    inputs: Arrays
    is_binary: dict[str, bool]  # for each wanted output


def _field(owner: Any, key: str, kind: type, default: Any = None) -> Any:
    """A value of a JSON object. With no default, it must be there."""
    if type(owner) is not dict:
        raise documents.malformed(owner, "is not an object")
    value = default if owner.get(key) is None else owner[key]
    if type(value) is not kind:
        raise RequestError(f"{key!r} must be {_KINDS[kind]}")
    return value


def _inputs(tensors: list[Any], raw: memoryview) -> list[Given]:
    inputs, end = [], 0
    for tensor in tensors:
        name, parameters = _field(tensor, "name", str), _field(tensor, "parameters", dict, {})
        keys = ("name", "shape", "datatype", "parameters", "data")
        documents.check_keys(tensor, keys, f"The input {name!r}")
        documents.check_keys(parameters, ("binary_data_size", *HINTS), f"The input {name!r}")
        if ("data" in tensor) == ("binary_data_size" in parameters):
            raise RequestError(f"The input {name!r} needs one of 'data' and 'binary_data_size'")
        if "data" in tensor:
            values = partial(array_of, tensor["data"])
        else:
            start, end = end, end + max(_field(parameters, "binary_data_size", int), 0)
            values = partial(inference.from_raw, raw[start:end])
        datatype, shape = _field(tensor, "datatype", str), _field(tensor, "shape", list)
        inputs.append(Given(name, datatype, shape, values))
    if end != len(raw):
        raise RequestError(
            f"The inputs have {end:,} binary bytes, but {len(raw):,} follow the JSON"
        )
    return inputs


def _read(request: HttpRequest, servable: Servable) -> _Call:
    body, limit = request.body, request.gateway.settings.max_request_bytes
    length = request.headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not re.fullmatch(b"[0-9]{1,10}", length) or int(length) > len(body):
        raise RequestError("Inference-Header-Content-Length must be the size of the JSON")
    document = documents.parse(body[: int(length)], limit)
    request.id = _field(document, "id", str, "")
    known = ("id", "parameters", "inputs", "outputs", "model_name", "model_version")
    documents.check_keys(document, known, "The request")
    parameters, wanted = _field(document, "parameters", dict, {}), []
    by_default = _field(parameters, "binary_data_output", bool, False)
    for output in _field(document, "outputs", list, []):
        name, own = _field(output, "name", str), _field(output, "parameters", dict, {})
        documents.check_keys(output, ("name", "parameters"), f"The output {name!r}")
        documents.check_keys(own, ("binary_data", *HINTS), f"The output {name!r}")
        wanted.append((name, _field(own, "binary_data", bool, by_default)))
    inputs = _inputs(_field(document, "inputs", list), memoryview(body)[int(length) :])
    names = [name for name, _ in wanted]
    endpoint, arrays = inference.prepare(servable, parameters, inputs, names, limit)
    is_binary = dict(wanted) or dict.fromkeys(endpoint.signature.outputs, by_default)
    return _Call(endpoint, arrays, is_binary)


def _write(request: HttpRequest, outputs: Arrays, is_binary: dict[str, bool]) -> bytes:
    tensors, raw = [], []
    for name, array in outputs.items():
        tensors.append(tensor := inference.describe(name, dtypes.name_of(array.dtype), array.shape))
        if is_binary[name]:
            raw.append(inference.to_raw(array))
            tensor["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            tensor["data"] = writable(array.reshape(-1))
            if array.dtype == object and dict in map(type, tensor["data"]):
                raise RequestError(f"The output {name!r} is not UTF-8. Ask for it as binary_data")
    document: dict[str, Any] = {"model_name": request.model, "model_version": str(request.version)}
    if request.id:
        document["id"] = request.id.encode(errors="replace").decode()
    head = dumps({**document, "outputs": tensors})
    if raw:
        kind = b"content-type", b"application/octet-stream"
        request.reply_headers = (kind, (_JSON_LENGTH, b"%d" % len(head)))
    return b"".join([head, *raw])


async def _infer(request: HttpRequest, choice: Choice) -> bytes:
    call = await coded(len(request.body), _read, request, request.find(choice))
    outputs = await call.endpoint.tensors(call.inputs, call.is_binary)
    return await coded(coded_size(outputs), _write, request, outputs, call.is_binary)


async def _model(request: HttpRequest, choice: Choice) -> bytes:
    return orjson.dumps(inference.model_metadata(request, choice))


async def _model_ready(request: HttpRequest, choice: Choice) -> bytes:
    return orjson.dumps({"name": request.find(choice).name, "ready": True})


async def _server(_request: HttpRequest, _choice: Choice) -> bytes:
    return orjson.dumps(inference.server_metadata())


async def _live(_request: HttpRequest, _choice: Choice) -> bytes:
    return b'{"live":true}'


async def _ready(request: HttpRequest, _choice: Choice) -> bytes:
    if not request.gateway.is_ready:
        raise RequestError("The server is not ready", "UNAVAILABLE")
    return b'{"ready":true}'


ROUTES = [
    Route("POST", f"{_MODEL}/infer", _infer, "infer"),
    Route("GET", _MODEL, _model, "metadata"),
    Route("GET", f"{_MODEL}/ready", _model_ready, "status"),
    Route("GET", "/v2/?", _server),
    Route("GET", "/v2/health/live", _live, is_probe=True),
    Route("GET", "/v2/health/ready", _ready, is_probe=True),
]
