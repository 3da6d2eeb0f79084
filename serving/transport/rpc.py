"""Takes gRPC calls to the protocols' services."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError, Message

from ..errors import RequestError, as_refusal
from .gateway import ID_HEADER, Gateway, Request
from .security import check_key


class Method(NamedTuple):
    request: type[Message]
    response: type[Message]
    answer: Callable[[Request, Any], Awaitable[Message]]
    method: str = ""  # its label in the metrics. Without one, requests are not counted
    is_probe: bool = False  # it needs no key


class Service(NamedTuple):
    name: str  # with its package
    methods: Mapping[str, Method]
    model_of: Callable[[Any], str]  # the name of the model in any of its requests, or ""
    packed: Sequence[type[Message]] = ()  # those that it sends in an `Any`, under its own package


def headers_of(context: Any) -> dict[bytes, bytes]:
    pairs = context.invocation_metadata() or ()
    return {key.encode(): value.encode() for key, value in pairs if isinstance(value, str)}


async def _handle(
    gateway: Gateway, service: Service, method: Method, data: bytes, context: Any
) -> bytes:
    keys = None if method.is_probe else gateway.settings.api_keys
    request = Request(gateway, headers_of(context) if keys else {})
    code, answer = "CANCELLED", b""  # what it is if the client gives up
    try:
        if keys:
            check_key(request.headers.get(b"authorization", b""), keys)
        try:
            message = method.request.FromString(data)
        except DecodeError:
            raise RequestError(f"The request is not a {method.request.__name__}") from None
        if method.is_probe:
            code = "OK"
            return (await method.answer(request, message)).SerializeToString()
        request.label(service.model_of(message))
        gateway.admission.enter(len(data))
        request.size = len(data)
        try:
            answer, code = (await method.answer(request, message)).SerializeToString(), "OK"
        finally:
            gateway.admission.leave(request.size)
    except Exception as cause:
        code, problem = (refusal := as_refusal(cause)).code, str(refusal)
        cause.__traceback__ = None  # it holds this frame, and so the inputs
        context.set_code(grpc.StatusCode[code])
        context.set_details(problem)
    finally:
        if method.method:
            gateway.count(request, "grpc", method.method, code)
        if code != "OK":
            request.headers = headers_of(context)
            name = gateway.note_failure(request, "grpc", method.method, code)
            context.set_trailing_metadata([(ID_HEADER.decode(), name)])
    if gateway.closed is not None:
        await gateway.hold(gateway.closed, context.time_remaining())
    return answer


def handler_of(gateway: Gateway, service: Service) -> Any:
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(partial(_handle, gateway, service, method))
        for name, method in service.methods.items()
    }
    return grpc.method_handlers_generic_handler(service.name, handlers)
