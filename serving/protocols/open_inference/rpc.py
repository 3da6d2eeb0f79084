"""The Open Inference Protocol by gRPC. As Triton does, it always answers with raw tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....formats.dtypes import string_array
from ....graph import dtypes
from ....graph.dtypes import Array
from ....protos import open_inference_pb2 as api
from ...calls.endpoint import Endpoint
from ...calls.lane import Arrays
from ...errors import RequestError
from ...models.servable import Servable
from ...transport.gateway import Request, coded, coded_size
from ...transport.rpc import Method, Service
from ..documents import check_keys
from . import inference
from .inference import HINTS, Given

_FIELDS = {
    **{f"{kind}{bits}": f"{kind}_contents" for kind in ("int", "uint") for bits in (8, 16, 32)},
    **{name: f"{name}_contents" for name in ("bool", "int64", "uint64")},
    **{f"float{bits}": f"fp{bits}_contents" for bits in (32, 64)},
    "string": "bytes_contents",
}


def _typed(contents: api.Tensor.Values, dtype: str) -> Array:
    field = _FIELDS.get(dtype, "raw_input_contents")
    if dtype not in _FIELDS or any(used.name != field for used, _ in contents.ListFields()):
        raise RequestError(f"Its values must be in {field}")
    values = list(getattr(contents, field))
    try:
        return string_array(values) if dtype == "string" else np.array(values, dtype)
    except OverflowError as cause:
        raise RequestError(str(cause)) from None


def _read(message: api.InferRequest, servable: Servable, limit: int) -> tuple[Endpoint, Arrays]:
    tensors, raw = message.inputs, message.raw_input_contents
    if raw and (len(raw) != len(tensors) or any(x.contents.ListFields() for x in tensors)):
        raise RequestError("raw_input_contents must be for every input, in place of its contents")
    named: list[Any] = [*tensors, *message.outputs]
    for each in named:
        check_keys(each.parameters, HINTS, f"The tensor {each.name!r}")
    values = [partial(inference.from_raw, data) for data in raw]
    values = values or [partial(_typed, tensor.contents) for tensor in tensors]
    inputs = [Given(x.name, x.datatype, x.shape, v) for x, v in zip(tensors, values, strict=True)]
    parameters = {
        key: getattr(each, each.WhichOneof("value") or "bool_param")
        for key, each in message.parameters.items()
    }
    wanted = [output.name for output in message.outputs]
    return inference.prepare(servable, parameters, inputs, wanted, limit)


def _write(request: Request, outputs: Arrays) -> api.InferResponse:
    return api.InferResponse(
        model_name=request.model,
        model_version=str(request.version),
        id=request.id,
        outputs=[
            inference.describe(n, dtypes.name_of(x.dtype), x.shape) for n, x in outputs.items()
        ],
        raw_output_contents=map(inference.to_raw, outputs.values()),
    )


async def _infer(request: Request, message: api.InferRequest) -> api.InferResponse:
    request.id, limit = message.id, request.gateway.settings.max_request_bytes
    servable = request.find(inference.choice_of(message.model_name, message.model_version))
    endpoint, arrays = await coded(request.size, _read, message, servable, limit)
    request.grow(sum([array.nbytes for array in arrays.values()]))
    outputs = await endpoint.tensors(arrays, [output.name for output in message.outputs])
    return await coded(coded_size(outputs), _write, request, outputs)


async def _model(request: Request, message: api.ModelChoice) -> api.ModelDescription:
    choice = inference.choice_of(message.name, message.version)
    return api.ModelDescription(**inference.model_metadata(request, choice))


async def _model_ready(request: Request, message: api.ModelChoice) -> api.Readiness:
    try:
        request.find(inference.choice_of(message.name, message.version))
    except RequestError:
        return api.Readiness(ready=False)
    return api.Readiness(ready=True)


async def _server(_request: Request, _message: api.Nothing) -> api.ServerDescription:
    return api.ServerDescription(**inference.server_metadata())


async def _live(_request: Request, _message: api.Nothing) -> api.Liveness:
    return api.Liveness(live=True)


async def _ready(request: Request, _message: api.Nothing) -> api.Readiness:
    return api.Readiness(ready=request.gateway.is_ready)


def _model_of(message: Any) -> str:
    return getattr(message, "model_name", None) or getattr(message, "name", "")


_METHODS = {
    "ModelInfer": Method(api.InferRequest, api.InferResponse, _infer, "infer"),
    "ModelMetadata": Method(api.ModelChoice, api.ModelDescription, _model, "metadata"),
    "ModelReady": Method(api.ModelChoice, api.Readiness, _model_ready, "status"),
    "ServerMetadata": Method(api.Nothing, api.ServerDescription, _server),
    "ServerLive": Method(api.Nothing, api.Liveness, _live, is_probe=True),
    "ServerReady": Method(api.Nothing, api.Readiness, _ready, is_probe=True),
}
SERVICE = Service("inference.GRPCInferenceService", _METHODS, _model_of)
