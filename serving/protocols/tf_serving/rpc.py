"""TensorFlow Serving's gRPC API: PredictionService and ModelService."""

from __future__ import annotations

import math
from typing import Any

import grpc
import numpy as np

from ....base.errors import FormatError
from ....formats import tensors
from ....formats.dtypes import type_of
from ....formats.wire import field_header
from ....graph.dtypes import Array
from ....protos import serving_api_pb2 as api
from ....protos import serving_pb2 as serving
from ....protos.tensor_pb2 import TensorProto
from ...calls.endpoint import Endpoint
from ...calls.lane import Arrays
from ...errors import RequestError, too_large
from ...models.registry import Choice
from ...models.servable import Servable
from ...transport.gateway import Request, coded, coded_size
from ...transport.rpc import Method, Service
from . import methods

_PACKAGE = "tensorflow.serving"
# These fields are packed as the array's own bytes.
_RAW_FIELDS = ("float_val", "double_val", "scomplex_val", "dcomplex_val")


def _choice(spec: serving.ModelSpec) -> Choice:
    number = spec.version.value if spec.HasField("version") else None
    return Choice(spec.name, number, spec.version_label if spec.HasField("version_label") else None)


def _model_of(message: Any) -> str:
    if isinstance(message, serving.MultiInferenceRequest):
        if not message.tasks:
            raise RequestError("Tasks is empty")
        message = message.tasks[0]
    if not message.HasField("model_spec"):
        raise RequestError("Missing ModelSpec")
    return str(message.model_spec.name)


def _answered_by(servable: Servable, signature: str = "") -> serving.ModelSpec:
    spec = serving.ModelSpec(name=servable.name, signature_name=signature)
    spec.version.value = servable.number
    return spec


def _declared_bytes(proto: TensorProto) -> int:
    """A message's last value repeats to fill its shape, so a small one can stand for much."""
    count = math.prod(filter(None, tensors.known_shape(proto.tensor_shape)))
    last = len(proto.string_val[-1]) if proto.string_val else 0
    repeated = max(0, count - len(proto.string_val)) * last
    return count * tensors.readable_type(proto.dtype).dtype.itemsize + repeated


def write_tensor(array: Array, proto: TensorProto, as_content: bool = False) -> None:
    """By default in the typed fields, as TensorFlow Serving does: clients read `float_val`."""
    kind = type_of(array.dtype)
    proto.dtype = kind.number  # type: ignore[assignment]  # enums are ints
    proto.tensor_shape.CopyFrom(tensors.shape_to_proto(array.shape))
    if as_content and array.dtype != object:
        proto.tensor_content = array.tobytes()
    elif kind.field in _RAW_FIELDS:
        number = TensorProto.DESCRIPTOR.fields_by_name[kind.field].number
        proto.MergeFromString(field_header(number, array.nbytes) + array.tobytes())
    else:
        flat = array.reshape(-1)
        values = flat.view(np.uint16) if kind.field == "half_val" else flat
        getattr(proto, kind.field).extend(values.tolist())


def _inputs(message: serving.PredictRequest, endpoint: Endpoint, limit: int) -> Arrays:
    specs, given = endpoint.signature.inputs, message.inputs
    extra = [name for name in given if name not in specs]
    missing = [name for name in specs if name not in given and name not in endpoint.defaults]
    if extra or missing:
        raise RequestError(
            f"input does not match signature. Sent extra: {{{','.join(sorted(extra))}}}. "
            f"Missing but required: {{{','.join(missing)}}}."
        )
    arrays, size = {}, 0
    for name in filter(given.__contains__, specs):
        try:
            dtype = tensors.dtype_name(given[name].dtype)
            if dtype != specs[name].dtype:
                raise FormatError(f"expects to be {specs[name].dtype} but {dtype} is provided")
            if (size := size + _declared_bytes(given[name])) > limit:
                raise too_large("The size of the input tensors", limit)
            arrays[name] = tensors.tensor_from_proto(given[name])
        except FormatError as cause:
            raise RequestError(f"tensor parsing error: {name}: {cause}") from None
    return arrays


def _write(response: serving.PredictResponse, outputs: Arrays, as_content: bool) -> None:
    for name, array in outputs.items():
        write_tensor(array, response.outputs[name], as_content)


async def _predict(request: Request, message: serving.PredictRequest) -> serving.PredictResponse:
    spec, settings = message.model_spec, request.gateway.settings
    servable = request.find(_choice(spec))
    endpoint = servable.endpoint(spec.signature_name, message.inputs, "FAILED_PRECONDITION")
    known, wanted = endpoint.signature.outputs, set()
    for name in message.output_filter:
        if name not in known:
            raise RequestError(
                f"output tensor alias not found in signature: {name} Outputs expected to be "
                f"in the set {{{','.join(known)}}}."
            )
        if name in wanted:
            raise RequestError(f"duplicate output tensor alias: {name}")
        wanted.add(name)
    arrays = await coded(request.size, _inputs, message, endpoint, settings.max_request_bytes)
    request.grow(sum([array.nbytes for array in arrays.values()]))
    outputs = await endpoint.tensors(arrays, wanted)
    response = serving.PredictResponse(model_spec=_answered_by(servable, endpoint.name))
    as_content = settings.enable_serialization_as_tensor_content
    await coded(coded_size(outputs), _write, response, outputs, as_content)
    return response


async def _records(request: Request, given: serving.Input) -> Array:
    examples, context = given.example_list.examples, None
    if given.HasField("example_list_with_context"):
        listed = given.example_list_with_context
        examples, context = listed.examples, listed.context
    limit = request.gateway.settings.max_request_bytes
    records = await coded(request.size, methods.records_of, examples, context, limit)
    request.grow(sum(map(len, records)))
    return records


def _classification(labels: list[list[str]], scores: Array) -> api.ClassificationResult:
    result = api.ClassificationResult()
    for row in zip(labels, scores, strict=True):
        classes = result.classifications.add().classes
        for label, score in zip(row[0], row[1].tolist(), strict=True):
            classes.add(label=label, score=score)
    return result


async def _classified(endpoint: Endpoint, records: Array) -> api.ClassificationResult:
    labels, scores = await methods.classify(endpoint, records)
    return await coded(coded_size({"": scores}), _classification, labels, scores)


async def _regressed(endpoint: Endpoint, records: Array) -> api.RegressionResult:
    values = await methods.regress(endpoint, records)
    return api.RegressionResult(regressions=[{"value": value} for value in values.tolist()])


async def _classify(request: Request, message: serving.ClassificationRequest) -> Any:
    servable = request.find(_choice(message.model_spec))
    endpoint = servable.endpoint(message.model_spec.signature_name)
    result = await _classified(endpoint, await _records(request, message.input))
    spec = _answered_by(servable, endpoint.name)
    return api.ClassificationResponse(result=result, model_spec=spec)


async def _regress(request: Request, message: serving.RegressionRequest) -> Any:
    servable = request.find(_choice(message.model_spec))
    endpoint = servable.endpoint(message.model_spec.signature_name)
    result = await _regressed(endpoint, await _records(request, message.input))
    return api.RegressionResponse(result=result, model_spec=_answered_by(servable, endpoint.name))


async def _multi(request: Request, message: serving.MultiInferenceRequest) -> Any:
    """The first task chooses the version for all."""
    servable = request.find(_choice(message.tasks[0].model_spec))
    tasks: dict[str, str] = {}
    for task in message.tasks:
        if task.model_spec.name != servable.name:
            raise RequestError(
                "All ModelSpecs in a MultiInferenceRequest must access the same model name."
            )
        endpoint = servable.endpoint(task.model_spec.signature_name)
        if endpoint.name in tasks:
            raise RequestError(f"Duplicate evaluation of signature: {endpoint.name}")
        if task.method_name not in (methods.CLASSIFY, methods.REGRESS):
            problem = f"Unsupported signature method_name: {task.method_name}"
            raise RequestError(problem, "UNIMPLEMENTED")
        methods.check_method(endpoint, task.method_name)
        tasks[endpoint.name] = task.method_name
    records, response = await _records(request, message.input), api.MultiInferenceResponse()
    for name, method in tasks.items():
        endpoint = servable.endpoints[name]
        result = response.results.add(model_spec=_answered_by(servable, name))
        if method == methods.CLASSIFY:
            result.classification_result.CopyFrom(await _classified(endpoint, records))
        else:
            result.regression_result.CopyFrom(await _regressed(endpoint, records))
    return response


async def _metadata(request: Request, message: api.MetadataRequest) -> Any:
    if not message.metadata_field:
        raise RequestError("GetModelMetadataRequest must specify at least one metadata_field")
    for name in message.metadata_field:
        if name != "signature_def":
            raise RequestError(f"Metadata field {name} is not supported")
    servable = request.find(_choice(message.model_spec))
    response = api.MetadataResponse(model_spec=_answered_by(servable))
    packed = response.metadata["signature_def"]
    packed.type_url = f"type.googleapis.com/{_PACKAGE}.SignatureDefMap"
    packed.value = methods.signature_defs(servable).SerializeToString()
    return response


async def _status(request: Request, message: api.StatusRequest) -> Any:
    response, choice = api.StatusResponse(), _choice(message.model_spec)
    for number, (state, error) in request.gateway.registry.statuses(choice).items():
        code = grpc.StatusCode.UNKNOWN if error else grpc.StatusCode.OK
        health = api.StatusResponse.Health(error_code=code.value[0], error_message=error)
        response.model_version_status.add(version=number, state=state, status=health)
    return response


_PREDICTION = {
    "Predict": Method(serving.PredictRequest, serving.PredictResponse, _predict, "predict"),
    "Classify": Method(
        serving.ClassificationRequest, api.ClassificationResponse, _classify, "classify"
    ),
    "Regress": Method(serving.RegressionRequest, api.RegressionResponse, _regress, "regress"),
    "MultiInference": Method(
        serving.MultiInferenceRequest, api.MultiInferenceResponse, _multi, "multi_inference"
    ),
    "GetModelMetadata": Method(api.MetadataRequest, api.MetadataResponse, _metadata, "metadata"),
}
# HandleReloadConfigRequest is left out, since no request may name a file.
_MODELS = {"GetModelStatus": Method(api.StatusRequest, api.StatusResponse, _status, "status")}
SERVICES = [
    Service(f"{_PACKAGE}.PredictionService", _PREDICTION, _model_of, [api.SignatureDefMap]),
    Service(f"{_PACKAGE}.ModelService", _MODELS, _model_of),
]
