"""Publishes the counters through OpenTelemetry. Instruments read them only when scraped."""

from collections.abc import Callable, Iterable, Mapping

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider, ObservableCounter, ObservableGauge
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

Series = Iterable[tuple[float, Mapping[str, str]]]
Reading = Callable[[], float | Series]

_MAX_SERIES = 100_000  # the counters bound their own labels


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        reader = PrometheusMetricReader(
            disable_target_info=True,
            scope_info_enabled=False,
            registry=self._registry,
            cardinality_limits={ObservableCounter: _MAX_SERIES, ObservableGauge: _MAX_SERIES},
        )
        self._provider = MeterProvider([reader], shutdown_on_exit=False)
        self._meter = self._provider.get_meter("infercache")

    def counter(self, name: str, description: str, read: Reading) -> None:
        """Prometheus shows it with `_total` appended."""
        self._meter.create_observable_counter(name, [_observer(read)], description=description)

    def gauge(self, name: str, description: str, read: Reading) -> None:
        self._meter.create_observable_gauge(name, [_observer(read)], description=description)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def close(self) -> None:
        self._provider.shutdown()


def _observer(read: Reading) -> Callable[[CallbackOptions], list[Observation]]:
    def observe(_options: CallbackOptions) -> list[Observation]:
        reading = read()
        if isinstance(reading, int | float):
            return [Observation(reading)]
        return [Observation(value, labels) for value, labels in reading]

    return observe
