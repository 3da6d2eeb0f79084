"""A process that answers requests. With `--workers`, the supervisor runs this module for each."""

from __future__ import annotations

import asyncio
import gc
import logging
import mmap
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from multiprocessing.connection import Connection

import uvloop

from ..config import Settings
from ..logs import start_log
from ..models.registry import Registry
from ..protocols import table
from ..transport.gateway import Gateway
from ..transport.listeners import Listeners
from .channel import Channel


class Worker(Registry):
    """The loaded versions, and the ports. It is made, opened and closed on the event loop."""

    def __init__(
        self,
        settings: Settings,
        clock: Sequence[int] = (0,),
        all_metrics: Callable[[], Awaitable[bytes]] | None = None,
    ) -> None:
        gc.freeze()  # the modules stay, so no collection need walk them
        gc.set_threshold(50_000)  # a request makes many objects, and no cycles
        super().__init__(settings, clock)
        self.gateway = Gateway(settings, self, all_metrics)
        self._listeners = Listeners(self.gateway)

    async def open(self) -> None:
        await self._listeners.open(table.routes(self.gateway.settings), table.SERVICES)

    async def close(self) -> None:
        await self._listeners.close()


def on_signal_to_stop(action: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, action)


def exit_now(code: int) -> None:
    """Python would wait for the thread of a call that never ends."""
    logging.shutdown()
    os._exit(code)


async def _work(connection: Connection) -> None:
    """Does as the supervisor says, until it gives the signal or dies."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    on_signal_to_stop(stopping.set)
    settings, number, level, clock = connection.recv()
    start_log(settings.log_format, number)
    logging.getLogger("cellmill").setLevel(level)
    shared = memoryview(mmap.mmap(clock, 0)).cast("q")
    worker = Worker(settings, shared, lambda: asyncio.wrap_future(channel.ask("metrics")))
    orders: dict[str, Callable[..., object]] = {
        "load": worker.load,
        "switch": worker.switch,
        "unload": worker.unload,
        "figures": worker.gateway.figures,
        "open": lambda: asyncio.run_coroutine_threadsafe(worker.open(), loop).result(),
    }
    channel = Channel(connection, orders, lambda: loop.call_soon_threadsafe(stopping.set))
    await stopping.wait()
    await worker.close()
    exit_now(0)


if __name__ == "__main__":
    uvloop.run(_work(Connection(int(sys.argv[1]))))
