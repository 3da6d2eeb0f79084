"""Starts both protocols on one event loop, and stops them without dropping a request."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import signal
import socket
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import uvicorn
import uvloop

from ..base.errors import ConfigError
from .admission import Admission
from .config import ModelConfig, Settings
from .metrics import Metrics
from .models.catalog import Catalog
from .rest.app import Application
from .rest.bodies import BoundedProtocol
from .rpc import Services

_USUAL_PORTS = {"rest_api_port": 8501, "port": 8500}
_GRACE_SECONDS = 30
# For this long after the signal, answers close their connections. To close one that seems idle
# would lose a request that is on its way.
_PARTING_SECONDS = 1
# Longer than load balancers keep a connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 620

_log = logging.getLogger(__name__)


class _RestServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `_serve` takes them, for both protocols


def _bind(host: str, port: int) -> socket.socket:
    """A socket that holds the port, and refuses connections until it listens."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    family, kind, protocol, _, address = min(found)  # IPv4, if the name has both
    bound = socket.socket(family, kind, protocol)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound


def _sockets(settings: Settings, stack: contextlib.ExitStack) -> dict[str, socket.socket]:
    """By the flag that names the port. This comes first, as loading may take minutes."""
    chosen = {"rest_api_port": settings.rest_api_port, "port": settings.port}
    ports = {flag: _USUAL_PORTS[flag] if port is None else port for flag, port in chosen.items()}
    if len(set(ports.values())) == 1 and None not in chosen.values():
        raise ConfigError("--rest_api_port and --port must differ")
    sockets = {}
    for flag, port in ports.items():
        # A port that nobody asked for gives way, as long as one that was asked for is open.
        is_spare = chosen[flag] is None and any(chosen.values())
        if not port or (is_spare and port in chosen.values()):
            continue
        try:
            sockets[flag] = stack.enter_context(_bind(settings.host, port))
        except (OSError, UnicodeError) as cause:
            problem = f"cannot listen on {settings.host} with --{flag}={port}: {cause}"
            if not is_spare:
                raise ConfigError(problem) from cause
            _log.warning("%s. Serving without it", problem)
    return sockets


def _address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def rest_server(application: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        application,
        http=BoundedProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=_PARTING_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return _RestServer(config)


async def _serve_rest(app: Application, bound: socket.socket, stopping: asyncio.Event) -> None:
    server = rest_server(app)
    bound.listen(server.config.backlog)
    _log.info("REST on http://%s", _address(bound))
    serving = asyncio.create_task(server.serve([bound]))
    serving.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    app.is_stopping = server.should_exit = True
    await serving


async def _start_grpc(services: Services, bound: socket.socket, settings: Settings) -> Any:
    options = {
        "grpc.so_reuseport": 0,  # or a second server would share the port, with no error
        "grpc.max_receive_message_length": settings.max_request_bytes,
        "grpc.max_send_message_length": -1,
    }
    server = grpc.aio.server(
        handlers=services.handlers(),
        options=list(options.items()),
        # This also counts the requests that are still arriving, which `Admission` cannot see.
        maximum_concurrent_rpcs=2 * settings.max_requests + 64,
    )
    address = _address(bound)
    bound.close()
    try:
        server.add_insecure_port(address)
    except RuntimeError as cause:
        raise ConfigError(f"cannot listen on {address} for gRPC") from cause
    await server.start()
    _log.info("gRPC on %s", address)
    return server


async def _stop_grpc(server: Any, stopping: asyncio.Event) -> None:
    await stopping.wait()
    await server.stop(_GRACE_SECONDS)


async def _serve(
    catalog: Catalog, metrics: Metrics, sockets: dict[str, socket.socket], settings: Settings
) -> None:
    stopping, admission = asyncio.Event(), Admission(settings)

    def stop() -> None:
        _log.info("stopping")
        stopping.set()
        catalog.stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.to_thread(catalog.start)
    if stopping.is_set():
        return
    running = []
    if "port" in sockets:
        server = await _start_grpc(Services(catalog, admission, metrics), sockets["port"], settings)
        running.append(_stop_grpc(server, stopping))
    if "rest_api_port" in sockets:
        application = Application(catalog, admission, metrics)
        running.append(_serve_rest(application, sockets["rest_api_port"], stopping))
    await asyncio.gather(*running)


def serve(models: Sequence[ModelConfig], settings: Settings) -> None:
    """Serves until SIGTERM or SIGINT. As in TensorFlow Serving, the ports open after loading."""
    metrics = Metrics()
    catalog = Catalog(models, settings, metrics)
    gc.freeze()  # the modules stay, so no collection need walk them
    gc.set_threshold(50_000)  # a request makes many objects, and no cycles
    with contextlib.ExitStack() as stack:
        sockets = _sockets(settings, stack)
        try:
            uvloop.run(_serve(catalog, metrics, sockets, settings))
        finally:
            catalog.stop()
            catalog.join(_GRACE_SECONDS)
