"""The server's figures, for Prometheus.

The client library's own counters take locks, which would cost more than a small model does. These
are plain numbers that only the event loop's thread touches, and the library writes the page.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from .admission import Admission

if TYPE_CHECKING:
    from .models.model import ServedModel

_SECONDS = [float(f"{digit}e{power}") for power in range(-4, 1) for digit in (1, 2.5, 5)] + [10]
_REQUESTS = [2**power for power in range(10)]


class Histogram:
    __slots__ = ("_bounds", "_counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self.total += value

    @property
    def count(self) -> int:
        return sum(self._counts)

    def buckets(self) -> list[tuple[str, float]]:
        names = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        return list(zip(names, accumulate(self._counts), strict=True))


class Metrics:
    """Labels hold only the names of served models, so clients cannot add series."""

    def __init__(self) -> None:
        # By model, protocol, method and status.
        self.seconds: dict[tuple[str, str, str, str], Histogram] = defaultdict(
            lambda: Histogram(_SECONDS)
        )
        self.batches: dict[str, Histogram] = defaultdict(lambda: Histogram(_REQUESTS))


class MetricsPage(Collector):
    def __init__(
        self, metrics: Metrics, models: Mapping[str, ServedModel], admission: Admission
    ) -> None:
        self._metrics, self._models, self._admission = metrics, models, admission
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        labels = ["model", "protocol", "method", "status"]
        requests = CounterMetricFamily("cellmill_requests", "Requests answered.", labels=labels)
        seconds = HistogramMetricFamily(
            "cellmill_request_seconds", "The time from a request to its answer.", labels=labels
        )
        for key, histogram in self._metrics.seconds.items():
            requests.add_metric(key, histogram.count)
            seconds.add_metric(key, histogram.buckets(), histogram.total)
        batches = HistogramMetricFamily(
            "cellmill_batch_requests", "Requests in one call of a model.", labels=["model"]
        )
        for name, histogram in list(self._metrics.batches.items()):
            batches.add_metric([name], histogram.buckets(), histogram.total)
        versions = GaugeMetricFamily(
            "cellmill_model_version", "The version that answers by default.", labels=["model"]
        )
        failures = CounterMetricFamily(
            "cellmill_load_failures", "Versions that did not convert or load.", labels=["model"]
        )
        for name, model in list(self._models.items()):
            failures.add_metric([name], model.failures)
            if (default := model.default) is not None:
                versions.add_metric([name], default.number)
        yield from (requests, seconds, batches, versions, failures)
        yield GaugeMetricFamily(
            "cellmill_requests_under_way",
            "Requests read and not answered.",
            self._admission.requests,
        )
