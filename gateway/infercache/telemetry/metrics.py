"""Publishes the counters through OpenTelemetry. Instruments read them only when scraped."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Meter, Observation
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
"""Gives the durations of each series, by the values of its labels."""

_MAX_SERIES = 100_000  # the counters bound their own labels


class Metrics:
    """Holds the instruments, and renders them as Prometheus text.

    Each instrument has its own registry and provider. A provider collects all of its instruments at
    once, which with many models would hold up the calls.
    """

    def __init__(self) -> None:
        self._registries: list[CollectorRegistry] = []
        self._providers: list[MeterProvider] = []
        self._histograms: list[_Histogram] = []
        ProcessCollector(registry=self._new_registry())

    def counter(self, name: str, description: str, read: Reading) -> None:
        """Registers a counter that `read` supplies. Prometheus shows it with `_total` appended."""
        self._new_meter().create_observable_counter(name, [_observer(read)], "", description)

    def gauge(self, name: str, description: str, read: Reading) -> None:
        """Registers a gauge that `read` supplies."""
        self._new_meter().create_observable_gauge(name, [_observer(read)], "", description)

    def histogram(
        self, name: str, description: str, labels: tuple[str, ...], read: DurationReading
    ) -> None:
        """Registers a histogram that `read` supplies.

        It goes straight to Prometheus, as OpenTelemetry has no histogram that is read when scraped.
        """
        self._histograms.append(_Histogram(name, description, labels, read))

    async def render(self) -> bytes:
        """Renders every instrument, and gives the loop a turn after each piece."""
        pieces = []
        histograms = (piece for histogram in self._histograms for piece in histogram.pieces())
        for piece in chain(map(generate_latest, self._registries), histograms):
            pieces.append(piece)
            await asyncio.sleep(0)
        return b"".join(pieces)

    def close(self) -> None:
        for provider in self._providers:
            provider.shutdown()

    def _new_registry(self) -> CollectorRegistry:
        self._registries.append(CollectorRegistry())
        return self._registries[-1]

    def _new_meter(self) -> Meter:
        reader = PrometheusMetricReader(
            disable_target_info=True,
            scope_info_enabled=False,
            registry=self._new_registry(),
            cardinality_limits={ObservableCounter: _MAX_SERIES, ObservableGauge: _MAX_SERIES},
        )
        # The variable turns traces off. It must not also empty the page that alerts read.
        disabled = os.environ.pop("OTEL_SDK_DISABLED", None)
        # The page shows neither of these two, so their variables are not read, and cannot be wrong.
        provider = MeterProvider(
            [reader], Resource.get_empty(), AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        if disabled is not None:
            os.environ["OTEL_SDK_DISABLED"] = disabled
        self._providers.append(provider)
        return provider.get_meter("infercache")


@dataclass(eq=False)
class _Family(Collector):
    """Wraps one metric family as a collector, which is what `generate_latest` takes."""

    family: HistogramMetricFamily

    def collect(self) -> list[HistogramMetricFamily]:
        return [self.family]


@dataclass
class _Histogram:
    """A histogram of durations that is read when scraped."""

    name: str
    description: str
    labels: tuple[str, ...]
    read: DurationReading

    def pieces(self) -> Iterator[bytes]:
        """Yields the Prometheus text: the heading, and then one series at a time."""
        yield (heading := generate_latest(_Family(self._family())))
        bounds = [*map(str, BOUNDS), "+Inf"]
        for values, parts in self.read().items():
            counts, seconds = Durations.merged(parts)
            family = self._family()
            family.add_metric(values, list(zip(bounds, counts, strict=True)), seconds)
            yield generate_latest(_Family(family)).removeprefix(heading)

    def _family(self) -> HistogramMetricFamily:
        return HistogramMetricFamily(self.name, self.description, labels=self.labels)


def _observer(read: Reading) -> Callable[[CallbackOptions], list[Observation]]:
    """Wraps a reading as an OpenTelemetry callback."""

    def observe(_options: CallbackOptions) -> list[Observation]:
        reading = read()
        if isinstance(reading, int | float):
            return [Observation(reading)]
        return [Observation(value, labels) for value, labels in reading]

    return observe
