"""Opens the ports for HTTP and gRPC, and closes them without losing a request."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def grpc_addresses(settings: Settings) -> list[str]:
    addresses = [f"unix:{settings.grpc_socket_path}"] if settings.grpc_socket_path else []
    return addresses + ([address_of(settings.host, settings.port)] if settings.port else [])


def _bind(host: str, port: int, *, is_shared: bool = False) -> socket.socket:
    """The kernel spreads the connections to a shared port over the processes that listen on it."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found)  # IPv4, if the name has both
        with contextlib.ExitStack() as on_failure:
            bound = on_failure.enter_context(socket.socket(family, kind, protocol))
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_shared)
            if hasattr(socket, "TCP_USER_TIMEOUT"):  # for a client that never reads its reply
                bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_MS)
            bound.bind(address)
            on_failure.pop_all()
    except (OSError, UnicodeError) as cause:
        raise ConfigError(f"cannot listen on {address_of(host, port)}: {cause}") from cause
    return bound


def with_free_ports(settings: Settings) -> Settings:
    """The settings with the host's address and both ports filled in. Raises if one is in use."""
    chosen = {"rest_api_port": settings.rest_api_port, "port": settings.port}
    is_same = settings.port is not None and settings.port == settings.rest_api_port
    if is_same and (settings.port or not settings.grpc_socket_path):
        raise ConfigError("--rest_api_port and --port must differ")
    free: dict[str, Any] = dict.fromkeys(chosen, 0)
    for flag, given in chosen.items():
        port = _USUAL_PORTS[flag] if given is None else given
        # A port that nobody asked for gives way, as long as one that was asked for is open.
        is_spare = given is None and any(chosen.values())
        if not port or (is_spare and port in chosen.values()):
            continue
        try:
            with _bind(settings.host, port) as probe:
                free["host"], free[flag] = probe.getsockname()[:2]
        except ConfigError as cause:
            if not is_spare:
                raise ConfigError(f"--{flag}: {cause}") from cause
            _log.warning("--%s: %s. Serving without it", flag, cause)
    return replace(settings, **free)


def _grpc_server(gateway: Gateway, services: Sequence[Service]) -> Any:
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
    for address in grpc_addresses(settings):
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
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._grpc: Any = None
        self._http: tuple[HttpServer, asyncio.Task[None]] | None = None

    async def open(self, routes: Sequence[Route], services: Sequence[Service]) -> None:
        gateway, settings = self._gateway, self._gateway.settings
        if grpc_addresses(settings):
            self._grpc = _grpc_server(gateway, services)
            await self._grpc.start()
        if settings.rest_api_port:
            server = HttpServer(Application(gateway, routes), settings, GRACE_SECONDS)
            server.config.load()
            bound = _bind(settings.host, settings.rest_api_port, is_shared=bool(settings.workers))
            bound.listen(server.config.backlog)
            self._http = server, asyncio.create_task(server.serve([bound]))

    async def close(self) -> None:
        """Closes the ports at a moment when no request is on its way, and finishes the others.

        One that is on its way would be cancelled by gRPC, or reset by the kernel. So replies are
        held back until no more come: the clients are then all waiting, and not sending. They hear
        that the server has gone before they get their replies.
        """
        if not self._http and not self._grpc:
            return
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
