"""Starts the server: the threads that follow the models, and the processes that answer."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence

import uvloop

from .config import ModelConfig, Settings
from .models.catalog import Catalog
from .transport.listeners import address_of, grpc_addresses, with_free_ports
from .workers.supervisor import Supervisor
from .workers.worker import Worker, exit_now, on_signal_to_stop

_CONVERSIONS_END_SECONDS = 2

_log = logging.getLogger(__name__)


async def _serve(models: Sequence[ModelConfig], settings: Settings) -> None:
    workers = Supervisor(settings) if settings.workers else Worker(settings)
    catalog, stopping = Catalog(settings, workers), asyncio.Event()

    def stop() -> None:
        _log.info("stopping")
        stopping.set()
        catalog.stop()

    on_signal_to_stop(stop)
    try:
        await asyncio.to_thread(catalog.start, models)
        if not stopping.is_set():
            with_free_ports(settings)  # or workers could share them with a server begun meanwhile
            await workers.open()
            for address in grpc_addresses(settings):
                _log.info("gRPC on %s", address)
            if port := settings.rest_api_port:
                scheme = "http" if settings.tls is None else "https"
                _log.info("REST on %s://%s", scheme, address_of(settings.host, port))
            await stopping.wait()
    finally:
        catalog.stop()
        await workers.close()
        catalog.join(_CONVERSIONS_END_SECONDS)
    exit_now(0)


def serve(models: Sequence[ModelConfig], settings: Settings) -> None:
    """Serves until SIGTERM or SIGINT. As in TensorFlow Serving, the ports open after loading."""
    uvloop.run(_serve(models, with_free_ports(settings)))
