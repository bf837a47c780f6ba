"""The metrics of prompt prefixes. No label holds a prompt, or anything made from one."""

from collections import Counter
from collections.abc import Callable, Mapping

from infercache.models.table import Models
from infercache.telemetry.metrics import Metrics, Reading
from infercache.upstream.prefixes.steering import Steering


def publish_prefix_metrics(metrics: Metrics, models: Models) -> None:
    def by(label: str, part: Callable[[Steering], Mapping[str, int]]) -> Reading:
        return lambda: [
            (count, {"model": name, label: value})
            for name, model in models.known.items()
            if model.keep_warm
            for value, count in part(model.keep_warm.steering).items()
        ]

    metrics.counter(
        "infercache_prefix_requests",
        "Requests sent upstream, by whether they start with a kept prefix",
        by("match", lambda steering: steering.requests),
    )
    metrics.counter(
        "infercache_prefix_refreshes",
        "Requests that the gateway made to keep a prefix warm",
        by("result", lambda steering: steering.refreshes),
    )
    metrics.gauge(
        "infercache_prefixes_kept",
        "Prefixes that are kept warm",
        by("source", lambda steering: Counter(prefix.source for prefix in steering.kept.all)),
    )
