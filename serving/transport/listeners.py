"""Opens the ports for HTTP and gRPC, and closes them without losing a request."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import grpc

from ...base.errors import ConfigError
from ..config import Settings
from .connections import HttpServer
from .discovery import add_standard_services
from .gateway import Gateway
from .http import Application, Route
from .rpc import Service, handler_of

GRACE_SECONDS = 30
_USUAL_PORTS = {"rest_api_port": 8501, "port": 8500}
# For this long after the signal, requests are served as ever, but the probes fail.
_PARTING_SECONDS = 1
_QUIET_SECONDS, _MAX_QUIET_WAITS = 0.15, 10
_UNREAD_REPLY_MS = 60_000

_log = logging.getLogger(__name__)


class Ports(NamedTuple):
    rest: socket.socket | None
    grpc: Sequence[str]  # addresses, since gRPC makes its own sockets


def address_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind(host: str, port: int) -> socket.socket:
    """A socket that holds the port, and refuses connections until it listens."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    family, kind, protocol, _, address = min(found)  # IPv4, if the name has both
    with contextlib.ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(family, kind, protocol))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # a client that never reads must not keep memory
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_MS)
        bound.bind(address)
        on_failure.pop_all()
    return bound


def bind_ports(settings: Settings) -> Ports:
    """This comes before loading, which may take minutes, so that a port in use is a quick error."""
    chosen = {"rest_api_port": settings.rest_api_port, "port": settings.port}
    ports = {flag: _USUAL_PORTS[flag] if port is None else port for flag, port in chosen.items()}
    path = settings.grpc_socket_path
    if chosen["port"] is not None and len({*chosen.values()}) == 1 and (ports["port"] or not path):
        raise ConfigError("--rest_api_port and --port must differ")
    sockets = {}
    for flag, port in ports.items():
        # A port that nobody asked for gives way, as long as one that was asked for is open.
        is_spare = chosen[flag] is None and any(chosen.values())
        if not port or (is_spare and port in chosen.values()):
            continue
        try:
            sockets[flag] = _bind(settings.host, port)
        except (OSError, UnicodeError) as cause:
            problem = f"cannot listen on {settings.host} with --{flag}={port}: {cause}"
            if not is_spare:
                raise ConfigError(problem) from cause
            _log.warning("%s. Serving without it", problem)
    addresses = [f"unix:{path}"] if path else []
    if "port" in sockets:
        with sockets["port"] as probe:
            addresses.append(address_of(probe))
    return Ports(sockets.get("rest_api_port"), addresses)


def _grpc_server(gateway: Gateway, services: Sequence[Service], addresses: Sequence[str]) -> Any:
    settings = gateway.settings
    options = {
        # Only workers share a port. Otherwise a second server would too, with no error.
        "grpc.so_reuseport": int(settings.workers is not None),
        "grpc.max_receive_message_length": settings.max_request_bytes,
        "grpc.max_send_message_length": -1,
        **dict(settings.grpc_channel_arguments),
    }
    server = grpc.aio.server(
        handlers=[handler_of(gateway, service) for service in services],
        options=list(options.items()),
        # This also counts the requests that are still arriving, which `Admission` cannot see.
        maximum_concurrent_rpcs=2 * settings.max_requests + 64,
    )
    add_standard_services(server, gateway, services)
    for address in addresses:
        try:
            if (tls := settings.tls) is None:
                server.add_insecure_port(address)
            else:
                pair = tls.server_key.encode(), tls.server_cert.encode()
                roots = tls.custom_ca.encode() if tls.client_verify else None
                credentials = grpc.ssl_server_credentials([pair], roots, tls.client_verify)
                server.add_secure_port(address, credentials)
        except RuntimeError as cause:
            raise ConfigError(f"cannot listen on {address} for gRPC") from cause
    return server


class Listeners:
    def __init__(self, gateway: Gateway, ports: Ports) -> None:
        self._gateway, self._ports = gateway, ports
        self._grpc: Any = None
        self._http: tuple[HttpServer, asyncio.Task[None]] | None = None

    async def open(self, routes: Sequence[Route], services: Sequence[Service]) -> None:
        gateway, ports = self._gateway, self._ports
        if ports.grpc:
            self._grpc = _grpc_server(gateway, services, ports.grpc)
            await self._grpc.start()
        if ports.rest is not None:
            server = HttpServer(Application(gateway, routes), gateway.settings, GRACE_SECONDS)
            server.config.load()
            ports.rest.listen(server.config.backlog)
            self._http = server, asyncio.create_task(server.serve([ports.rest]))

    async def close(self) -> None:
        """Closes the ports at a moment when no request is on its way, and finishes the others.

        One that is on its way would be cancelled by gRPC, or reset by the kernel. So replies are
        held back until no more come: the clients are then all waiting, and not sending. They hear
        that the server has gone before they get their replies.
        """
        gateway, stopping = self._gateway, []
        gateway.is_stopping = True
        if self._http:
            self._http[0].retire_connections()
        await asyncio.sleep(_PARTING_SECONDS)
        gateway.closed, held = asyncio.Event(), -1
        for _ in range(_MAX_QUIET_WAITS):
            if held == (held := gateway.held):
                break
            await asyncio.sleep(_QUIET_SECONDS)
        if self._grpc:
            stopping.append(asyncio.create_task(self._grpc.stop(GRACE_SECONDS)))
        if self._http:
            self._http[0].should_exit = True
            stopping.append(self._http[1])
        await asyncio.sleep(2 * _QUIET_SECONDS)  # other workers close theirs meanwhile
        gateway.closed.set()
        await asyncio.gather(*stopping)
