"""The server's figures, and their page for Prometheus.

Labels hold only the names and numbers of served models, so clients cannot add series.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counters
from prometheus_client.core import GaugeMetricFamily as Gauges
from prometheus_client.core import HistogramMetricFamily as Histograms
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ..histogram import Histogram
from ..models.state import ModelState

K = TypeVar("K")
Series = tuple[str, int | None, str, str, str]  # model, version, protocol, method and status

SECONDS = [float(f"{digit}e{power}") for power in range(-4, 1) for digit in (1, 2.5, 5)] + [10]


def _sum(left: Mapping[K, Histogram], right: Mapping[K, Histogram]) -> dict[K, Histogram]:
    return {**left, **right, **{key: left[key] + right[key] for key in left if key in right}}


class Figures(NamedTuple):
    """What one process has counted, or several together."""

    seconds: Mapping[Series, Histogram]
    batches: Mapping[str, Histogram]
    under_way: int = 0

    def plus(self, other: Figures) -> Figures:
        seconds, batches = _sum(self.seconds, other.seconds), _sum(self.batches, other.batches)
        return Figures(seconds, batches, self.under_way + other.under_way)

    def without_old_versions(self, states: Mapping[str, ModelState]) -> Figures:
        """A version's series last as long as it is in its model's status."""
        shown = {(name, number) for name, state in states.items() for number in state.statuses}
        kept = {key: x for key, x in self.seconds.items() if key[1] is None or key[:2] in shown}
        return self._replace(seconds=kept)


class MetricsPage(Collector):
    def __init__(
        self, figures: Figures, states: Mapping[str, ModelState], processes: Mapping[str, int]
    ) -> None:
        """`processes` has the id of each, by the value of its label `worker`."""
        self._figures, self._states, self._processes = figures, states, processes

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        yield from self._models()
        families: dict[str, Metric] = {}
        for worker, pid in self._processes.items():
            for each in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                empty = Metric(each.name, each.documentation, each.type)
                family, (sample,) = families.setdefault(each.name, empty), each.samples
                family.add_sample(sample.name, {"worker": worker} if worker else {}, sample.value)
        yield from families.values()

    def _requests(self) -> Iterator[Metric]:
        labels = ["model", "version", "protocol", "method", "status"]
        requests = Counters("cellmill_requests", "Requests answered.", labels=labels)
        seconds = Histograms("cellmill_request_seconds", "The time to answer.", labels=labels)
        for key, histogram in self._figures.seconds.items():
            values = ["" if each is None else str(each) for each in key]
            requests.add_metric(values, histogram.count)
            seconds.add_metric(values, histogram.buckets(), histogram.total)
        batches = Histograms("cellmill_batch_requests", "Requests in one call.", labels=["model"])
        for name, histogram in self._figures.batches.items():
            batches.add_metric([name], histogram.buckets(), histogram.total)
        yield from (requests, seconds, batches)
        yield Gauges("cellmill_requests_under_way", "Not yet answered.", self._figures.under_way)

    def _models(self) -> Iterator[Metric]:
        labels = ["model", "label", "version"]
        versions = Gauges("cellmill_model_version", "The default version.", labels=["model"])
        stale = Gauges("cellmill_model_stale", "1 if its folder is of no use.", labels=["model"])
        unmet = Gauges("cellmill_version_unmet", "1 if named but not loaded.", labels=labels)
        failures = Counters("cellmill_load_failures", "Versions that failed.", labels=["model"])
        for name, state in self._states.items():
            failures.add_metric([name], state.failures)
            stale.add_metric([name], state.is_stale)
            if state.default is not None:
                versions.add_metric([name], state.default)
            for (label, number), is_unmet in state.unmet.items():
                unmet.add_metric([name, label, str(number)], is_unmet)
        yield from (versions, stale, unmet, failures)
