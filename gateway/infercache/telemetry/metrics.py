"""Publishes the counters through OpenTelemetry. Instruments read them only when scraped."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    MeterProvider,
    ObservableCounter,
    ObservableGauge,
)
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from infercache.telemetry.durations import BOUNDS, Durations

Series = Iterable[tuple[float, Mapping[str, str]]]
Reading = Callable[[], float | Series]
DurationReading = Callable[[], Mapping[tuple[str, ...], Iterable[Durations]]]
"""By the labels' values."""

_MAX_SERIES = 100_000  # the counters bound their own labels


class Metrics:
    """A registry of instruments, rendered as Prometheus text."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        reader = PrometheusMetricReader(
            disable_target_info=True,
            scope_info_enabled=False,
            registry=self._registry,
            cardinality_limits={ObservableCounter: _MAX_SERIES, ObservableGauge: _MAX_SERIES},
        )
        # The variable turns traces off. It must not also empty the page that alerts read.
        disabled = os.environ.pop("OTEL_SDK_DISABLED", None)
        # The page shows neither of these two, so their variables are not read, and cannot be wrong.
        self._provider = MeterProvider(
            [reader], Resource.get_empty(), AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        if disabled is not None:
            os.environ["OTEL_SDK_DISABLED"] = disabled
        self._meter = self._provider.get_meter("infercache")

    def counter(self, name: str, description: str, read: Reading) -> None:
        """Prometheus shows it with `_total` appended."""
        self._meter.create_observable_counter(name, [_observer(read)], description=description)

    def gauge(self, name: str, description: str, read: Reading) -> None:
        self._meter.create_observable_gauge(name, [_observer(read)], description=description)

    def histogram(
        self, name: str, description: str, labels: tuple[str, ...], read: DurationReading
    ) -> None:
        """Straight to Prometheus: OpenTelemetry has no histogram that is read when scraped."""
        self._registry.register(_Histogram(name, description, labels, read))

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def close(self) -> None:
        self._provider.shutdown()


@dataclass(eq=False)
class _Histogram(Collector):
    name: str
    description: str
    labels: tuple[str, ...]
    read: DurationReading

    def collect(self) -> list[HistogramMetricFamily]:
        family = HistogramMetricFamily(self.name, self.description, labels=self.labels)
        bounds = [*map(str, BOUNDS), "+Inf"]
        for values, parts in self.read().items():
            counts, seconds = Durations.merged(parts)
            family.add_metric(values, list(zip(bounds, counts, strict=True)), seconds)
        return [family]


def _observer(read: Reading) -> Callable[[CallbackOptions], list[Observation]]:
    def observe(_options: CallbackOptions) -> list[Observation]:
        reading = read()
        if isinstance(reading, int | float):
            return [Observation(reading)]
        return [Observation(value, labels) for value, labels in reading]

    return observe
