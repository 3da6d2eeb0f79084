"""gRPC's standard services for health and reflection."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from ..errors import RequestError
from .gateway import Gateway
from .rpc import Service, headers_of
from .security import check_key

_WATCH_SECONDS = 0.2
_Health = health_pb2.HealthCheckResponse


class _HealthService(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """Says what `/readyz` does. The library's own would keep a watcher past the server's stop."""

    def __init__(self, gateway: Gateway, services: Sequence[Service]) -> None:
        self._gateway = gateway
        # TensorFlow Serving reports on its services without their package.
        self._names = {"", *(n for s in services for n in (s.name, s.name.rpartition(".")[2]))}

    def _status(self, name: str) -> Any:
        if name not in self._names:
            return _Health.SERVICE_UNKNOWN
        return _Health.SERVING if self._gateway.is_ready else _Health.NOT_SERVING

    async def Check(self, request: Any, context: Any) -> Any:
        if request.service not in self._names:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such service")
        return _Health(status=self._status(request.service))

    async def Watch(self, request: Any, _context: Any) -> AsyncIterator[Any]:
        last = None
        while self._gateway.closed is None:
            if last != (last := self._status(request.service)):
                yield _Health(status=last)
            await asyncio.sleep(_WATCH_SECONDS)


class _ReflectionService(reflection.aio.ReflectionServicer):  # type: ignore[misc]
    def __init__(self, gateway: Gateway, services: Sequence[Service]) -> None:
        names = [health.SERVICE_NAME, reflection.SERVICE_NAME, *(each.name for each in services)]
        super().__init__(names, _pool_of(services))
        self._keys = gateway.settings.api_keys

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            if self._keys:
                check_key(headers_of(context).get(b"authorization", b""), self._keys)
        except RequestError as refusal:
            await context.abort(grpc.StatusCode[refusal.code], str(refusal))
        async for response in super().ServerReflectionInfo(requests, context):
            yield response


def _pool_of(services: Sequence[Service]) -> DescriptorPool:
    """Describes the services under their public names, which the generated code leaves free."""
    pool = DescriptorPool()

    def add(file: Any) -> str:
        for dependency in file.dependencies:
            add(dependency)
        pool.AddSerializedFile(file.serialized_pb)
        return str(file.name)

    add(health_pb2.DESCRIPTOR)
    add(reflection_pb2.DESCRIPTOR)
    for service in services:
        package, _, name = service.name.rpartition(".")
        file = FileDescriptorProto(name=f"{service.name}.proto", package=package, syntax="proto3")
        described, needed = file.service.add(name=name), set()
        for key, method in service.methods.items():
            given, answer = method.request.DESCRIPTOR, method.response.DESCRIPTOR
            needed |= {add(given.file), add(answer.file)}
            described.method.add(
                name=key, input_type=f".{given.full_name}", output_type=f".{answer.full_name}"
            )
        for message in service.packed:
            source: Any = message.DESCRIPTOR.file
            needed |= set(map(add, source.dependencies))
            fields = file.message_type.add(name=message.DESCRIPTOR.name)
            message.DESCRIPTOR.CopyToProto(fields)
            for field in fields.field:
                field.type_name = field.type_name.replace(source.package, package)
        file.dependency.extend(sorted(needed))
        pool.Add(file)
    return pool


def add_standard_services(server: Any, gateway: Gateway, services: Sequence[Service]) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(_HealthService(gateway, services), server)
    servicer = _ReflectionService(gateway, services)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(servicer, server)
