"""The gRPC API: TensorFlow Serving's PredictionService and ModelService."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError, Message

from ..base.errors import FormatError
from ..formats import tensors
from ..formats.dtypes import type_of
from ..formats.wire import field_header
from ..graph.dtypes import Array
from ..protos import serving_api_pb2 as api
from ..protos import serving_pb2 as serving
from ..protos.tensor_pb2 import TensorProto
from . import methods
from .admission import Admission
from .calls import sentences
from .calls.endpoint import Endpoint
from .errors import RequestError, as_refusal, too_large
from .metrics import Metrics
from .models.catalog import Catalog
from .models.servable import Servable

_PACKAGE = "tensorflow.serving"
# These fields are packed as the array's own bytes.
_RAW_FIELDS = ("float_val", "double_val", "scomplex_val", "dcomplex_val")


def _choice(spec: serving.ModelSpec) -> tuple[str, int | None, str | None]:
    number = spec.version.value if spec.HasField("version") else None
    return spec.name, number, spec.version_label if spec.HasField("version_label") else None


def _spec_of(request: Any) -> serving.ModelSpec:
    if isinstance(request, serving.MultiInferenceRequest):
        if not request.tasks:
            raise RequestError("Tasks is empty")
        request = request.tasks[0]
    if not request.HasField("model_spec"):
        raise RequestError("Missing ModelSpec")
    spec: serving.ModelSpec = request.model_spec
    return spec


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


def write_tensor(array: Array, proto: TensorProto) -> None:
    """Uses the typed fields, as TensorFlow Serving does: clients read `float_val` and the like."""
    kind = type_of(array.dtype)
    proto.dtype = kind.number  # type: ignore[assignment]  # enums are ints
    proto.tensor_shape.CopyFrom(tensors.shape_to_proto(array.shape))
    if kind.field in _RAW_FIELDS:
        number = TensorProto.DESCRIPTOR.fields_by_name[kind.field].number
        proto.MergeFromString(field_header(number, array.nbytes) + array.tobytes())
    else:
        flat = array.reshape(-1)
        values = flat.view(np.uint16) if kind.field == "half_val" else flat
        getattr(proto, kind.field).extend(values.tolist())


class Services:
    def __init__(self, catalog: Catalog, admission: Admission, metrics: Metrics) -> None:
        self._catalog, self._admission, self._seconds = catalog, admission, metrics.seconds
        self._limit = admission.max_request_bytes

    def handlers(self) -> list[Any]:
        """HandleReloadConfigRequest is left out, since no request may name a file."""
        table: dict[str, dict[str, tuple[str, type[Message], Any]]] = {
            "PredictionService": {
                "Predict": ("predict", serving.PredictRequest, self._predict),
                "Classify": ("classify", serving.ClassificationRequest, self._classify),
                "Regress": ("regress", serving.RegressionRequest, self._regress),
                "MultiInference": ("multi_inference", serving.MultiInferenceRequest, self._multi),
                "GetModelMetadata": ("metadata", api.MetadataRequest, self._metadata),
            },
            "ModelService": {"GetModelStatus": ("status", api.StatusRequest, self._status)},
        }
        return [
            grpc.method_handlers_generic_handler(
                f"{_PACKAGE}.{service}",
                {
                    name: grpc.unary_unary_rpc_method_handler(partial(self._handle, *row))
                    for name, row in rows.items()
                },
            )
            for service, rows in table.items()
        ]

    async def _handle(
        self,
        method: str,
        kind: type[Message],
        answer: Callable[[Any], Awaitable[Message]],
        data: bytes,
        context: Any,
    ) -> bytes:
        start, model, code = perf_counter(), "", "CANCELLED"
        try:
            try:
                request = kind.FromString(data)
            except DecodeError:
                raise RequestError(f"The request is not a {kind.__name__}") from None
            if (name := _spec_of(request).name) in self._catalog.models:
                model = name
            self._admission.enter(len(data))
            try:
                response = (await answer(request)).SerializeToString()
            finally:
                self._admission.leave(len(data))
            code = "OK"
            return response
        except Exception as cause:
            code, problem = (refusal := as_refusal(cause)).code, str(refusal)
            del refusal  # its traceback holds this frame
            context.set_code(grpc.StatusCode[code])
            context.set_details(problem)
            return b""
        finally:
            self._seconds[model, "grpc", method, code].observe(perf_counter() - start)

    def _inputs(self, request: serving.PredictRequest, endpoint: Endpoint) -> dict[str, Array]:
        specs, given = endpoint.signature.inputs, request.inputs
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
                if (size := size + _declared_bytes(given[name])) > self._limit:
                    raise too_large("The size of the input tensors", self._limit)
                arrays[name] = tensors.tensor_from_proto(given[name])
            except FormatError as cause:
                raise RequestError(f"tensor parsing error: {name}: {cause}") from None
        if endpoint.takes_sentences:
            return {sentences.INPUT: sentences.from_tensor(arrays[sentences.INPUT])}
        return arrays

    async def _predict(self, request: serving.PredictRequest) -> Message:
        servable = self._catalog.find(*_choice(request.model_spec))
        endpoint = servable.endpoint(request.model_spec.signature_name, "FAILED_PRECONDITION")
        known, wanted = endpoint.signature.outputs, set()
        for name in request.output_filter:
            if name not in known:
                raise RequestError(
                    f"output tensor alias not found in signature: {name} Outputs expected to be "
                    f"in the set {{{','.join(known)}}}."
                )
            if name in wanted:
                raise RequestError(f"duplicate output tensor alias: {name}")
            wanted.add(name)
        arrays = self._inputs(request, endpoint)
        with self._admission.holding(sum(array.nbytes for array in arrays.values())):
            outputs = await endpoint.lane.run(arrays)
        response = serving.PredictResponse(model_spec=_answered_by(servable, endpoint.name))
        for name in wanted or known:
            array = outputs[name]
            if endpoint.takes_sentences:
                array = sentences.to_tensor(name, array, self._limit)
            write_tensor(array, response.outputs[name])
        return response

    def _records(self, given: serving.Input) -> Array:
        if given.HasField("example_list_with_context"):
            listed = given.example_list_with_context
            return methods.records_of(listed.examples, listed.context, self._limit)
        return methods.records_of(given.example_list.examples, None, self._limit)

    async def _classified(self, endpoint: Endpoint, records: Array) -> api.ClassificationResult:
        with self._admission.holding(sum(map(len, records))):
            labels, scores = await methods.classify(endpoint, records)
        result = api.ClassificationResult()
        for row in zip(labels, scores.tolist(), strict=True):
            classes = result.classifications.add().classes
            for label, score in zip(*row, strict=True):
                classes.add(label=label, score=score)
        return result

    async def _regressed(self, endpoint: Endpoint, records: Array) -> api.RegressionResult:
        with self._admission.holding(sum(map(len, records))):
            values = await methods.regress(endpoint, records)
        return api.RegressionResult(regressions=[{"value": value} for value in values.tolist()])

    async def _classify(self, request: serving.ClassificationRequest) -> Message:
        servable = self._catalog.find(*_choice(request.model_spec))
        endpoint = servable.endpoint(request.model_spec.signature_name)
        result = await self._classified(endpoint, self._records(request.input))
        spec = _answered_by(servable, endpoint.name)
        return api.ClassificationResponse(result=result, model_spec=spec)

    async def _regress(self, request: serving.RegressionRequest) -> Message:
        servable = self._catalog.find(*_choice(request.model_spec))
        endpoint = servable.endpoint(request.model_spec.signature_name)
        result = await self._regressed(endpoint, self._records(request.input))
        return api.RegressionResponse(
            result=result, model_spec=_answered_by(servable, endpoint.name)
        )

    async def _multi(self, request: serving.MultiInferenceRequest) -> Message:
        """The first task chooses the version for all."""
        servable = self._catalog.find(*_choice(request.tasks[0].model_spec))
        tasks: dict[str, str] = {}
        for task in request.tasks:
            if task.model_spec.name != servable.name:
                raise RequestError(
                    "All ModelSpecs in a MultiInferenceRequest must access the same model name."
                )
            endpoint = servable.endpoint(task.model_spec.signature_name)
            if endpoint.name in tasks:
                raise RequestError(f"Duplicate evaluation of signature: {endpoint.name}")
            if task.method_name not in (methods.CLASSIFY, methods.REGRESS):
                message = f"Unsupported signature method_name: {task.method_name}"
                raise RequestError(message, "UNIMPLEMENTED")
            methods.check_method(endpoint, task.method_name)
            tasks[endpoint.name] = task.method_name
        records, response = self._records(request.input), api.MultiInferenceResponse()
        for name, method in tasks.items():
            endpoint = servable.endpoints[name]
            result = response.results.add(model_spec=_answered_by(servable, name))
            if method == methods.CLASSIFY:
                result.classification_result.CopyFrom(await self._classified(endpoint, records))
            else:
                result.regression_result.CopyFrom(await self._regressed(endpoint, records))
        return response

    async def _metadata(self, request: api.MetadataRequest) -> Message:
        if not request.metadata_field:
            raise RequestError("GetModelMetadataRequest must specify at least one metadata_field")
        for name in request.metadata_field:
            if name != "signature_def":
                raise RequestError(f"Metadata field {name} is not supported")
        servable = self._catalog.find(*_choice(request.model_spec))
        response = api.MetadataResponse(model_spec=_answered_by(servable))
        packed = response.metadata["signature_def"]
        packed.type_url = f"type.googleapis.com/{_PACKAGE}.SignatureDefMap"
        packed.value = methods.signature_defs(servable).SerializeToString()
        return response

    async def _status(self, request: api.StatusRequest) -> Message:
        response = api.StatusResponse()
        for number, (state, error) in self._catalog.statuses(*_choice(request.model_spec)).items():
            code = grpc.StatusCode.UNKNOWN if error else grpc.StatusCode.OK
            health = api.StatusResponse.Health(error_code=code.value[0], error_message=error)
            response.model_version_status.add(version=number, state=state, status=health)
        return response
