"""What HTTP and gRPC share in one process, and a request as they hand it to a protocol."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar, TypeVarTuple

from ...graph.dtypes import Array
from ..config import Settings
from ..histogram import Histogram
from ..models.registry import Choice, Registry
from ..models.servable import Servable
from .admission import Admission
from .metrics import SECONDS, Figures, MetricsPage, Series

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

ID_HEADER = b"x-request-id"
_LARGE_BYTES = 1 << 20
_BYTES_FOR_EACH_VALUE = 8
# One thread, since JSON takes many times its size in memory while it is read or written.
_CODER = ThreadPoolExecutor(1, "cellmill-coder")
_MAX_FAILURES_LOGGED = 200  # in one second

_log = logging.getLogger(__name__)


async def coded(size: int, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Decodes or encodes `size` bytes. Much is done on a thread, so that other requests go on."""
    if size < _LARGE_BYTES:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_CODER, work, *arguments)


def coded_size(arrays: Mapping[str, Array]) -> int:
    return _BYTES_FOR_EACH_VALUE * sum([array.size for array in arrays.values()])


class Gateway:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        all_metrics: Callable[[], Awaitable[bytes]] | None = None,
    ) -> None:
        """`all_metrics` gives the page, if there are other workers."""
        self.settings, self.registry, self.admission = settings, registry, Admission(settings)
        self.is_stopping = False
        # While the ports close, replies wait for this. See `listeners.py`.
        self.closed: asyncio.Event | None = None
        self.held = 0
        self._all_metrics = all_metrics
        self._seconds: dict[Series, Histogram] = defaultdict(lambda: Histogram(SECONDS))
        self._second = self._logged = 0

    @property
    def not_ready(self) -> list[str]:
        return [name for name, state in self.registry.states.items() if state.default is None]

    @property
    def is_ready(self) -> bool:
        return not self.is_stopping and not self.not_ready

    def figures(self) -> Figures:
        """Any thread may call this."""
        every = Figures(dict(self._seconds), dict(self.registry.batches), self.admission.requests)
        kept = every.without_old_versions(self.registry.states)
        for key in every.seconds.keys() - kept.seconds.keys():
            self._seconds.pop(key, None)
        return kept

    async def metrics_page(self) -> bytes:
        if self._all_metrics is not None:
            return await self._all_metrics()
        return MetricsPage(self.figures(), self.registry.states, {"": os.getpid()}).text()

    async def hold(self, closed: asyncio.Event, deadline: float | None = None) -> None:
        """Keeps a reply until the ports are closed, or for half of the seconds that it has left."""
        self.held += 1
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(closed.wait(), deadline and deadline / 2)

    def count(self, request: Request, protocol: str, method: str, code: str) -> None:
        series = request.model, request.version, protocol, method, code
        self._seconds[series].observe(perf_counter() - request.start)

    def note_failure(self, request: Request, protocol: str, method: str, code: str) -> str:
        """Logs a request, and gives its id. The error's text may quote it, and is left out."""
        given = request.headers.get(ID_HEADER, b"").decode("latin-1") or request.id
        name = given if re.fullmatch(r"[\w.:/=+-]{1,128}", given, re.ASCII) else uuid.uuid4().hex
        now = perf_counter()
        self._second, self._logged = int(now), self._logged + 1 if int(now) == self._second else 1
        if self._logged <= _MAX_FAILURES_LOGGED:
            version = "" if request.version is None else str(request.version)
            fields = {"id": name, "model": request.model, "version": version}
            fields |= {"protocol": protocol, "method": method, "status": code}
            milliseconds = round(1000 * (now - request.start), 1)
            _log.warning("request failed", extra={"fields": {**fields, "ms": milliseconds}})
        elif self._logged == _MAX_FAILURES_LOGGED + 1:
            _log.warning("more requests failed in this second; only the metrics count them")
        return name


class Request:
    """A protocol finds its model through this, which labels the request's metrics and log."""

    id = model = ""  # the id is the one in the body, where the protocol has one
    version: int | None = None
    size = 0  # the bytes that count as under way

    def __init__(self, gateway: Gateway, headers: Mapping[bytes, bytes]) -> None:
        self.gateway, self.headers, self.start = gateway, headers, perf_counter()

    def find(self, choice: Choice) -> Servable:
        servable = self.gateway.registry.find(choice)
        self.model, self.version = servable.name, servable.number
        return servable

    def label(self, name: str) -> None:
        """Names the model of a request that reached none of its versions."""
        if not self.model and name in self.gateway.registry.models:
            self.model = name

    def grow(self, size: int) -> None:
        """Counts more of its body, or what that has been expanded to, until it is answered."""
        self.gateway.admission.grow(size)
        self.size += size
