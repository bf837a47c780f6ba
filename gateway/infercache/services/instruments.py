"""The cache's metrics: Triton's, under their own names, and ours."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from infercache.telemetry.counters import (
    Counters,
    LookupCounts,
    ModelCounts,
    ShadowCounts,
    SimilarCounts,
)
from infercache.telemetry.durations import Durations
from infercache.telemetry.metrics import Metrics, Reading
from infercache.telemetry.outcomes import split_label
from infercache.upstream.catalog import Catalog
from infercache_backends.memory.store import MemoryStore


def publish_triton_metrics(metrics: Metrics, counters: Counters, local: MemoryStore) -> None:
    """Gauges, because a counter's name would gain `_total`. Durations are in microseconds."""

    def total(part: Callable[[LookupCounts], int]) -> Reading:
        return lambda: sum(part(counts) for _, _, counts in counters.lookups())

    def per_model(part: Callable[[LookupCounts], int]) -> Reading:
        return lambda: [
            (part(counts), {"model": model, "version": version})
            for model, version, counts in counters.lookups()
        ]

    readings: dict[str, tuple[str, Reading]] = {
        "util": ("Share of the local cache in use", lambda: local.used / local.capacity),
        "num_entries": ("Entries in the local cache", lambda: len(local)),
        "num_evictions": ("Entries evicted from the local cache", lambda: local.evictions),
        "num_lookups": ("Lookups", total(lambda c: c.hits + c.misses)),
        "num_hits": ("Lookups that hit", total(lambda c: c.hits)),
        "num_misses": ("Lookups that missed", total(lambda c: c.misses)),
        "lookup_duration": ("Time in lookups", total(lambda c: (c.hit_ns + c.miss_ns) // 1000)),
        "insertion_duration": ("Time in insertions", total(lambda c: c.insert_ns // 1000)),
        "num_hits_per_model": ("Lookups that hit", per_model(lambda c: c.hits)),
        "num_misses_per_model": ("Lookups that missed", per_model(lambda c: c.misses)),
        "hit_duration_per_model": ("Time in hits", per_model(lambda c: c.hit_ns // 1000)),
        "miss_duration_per_model": (
            "Time in missed lookups and insertions",
            per_model(lambda c: (c.miss_ns + c.insert_ns) // 1000),
        ),
    }
    for name, (description, read) in readings.items():
        metrics.gauge(f"nv_cache_{name}", description, read)


def publish_upstream_metrics(metrics: Metrics, catalogs: Mapping[str, Catalog]) -> None:
    metrics.gauge(
        "infercache_upstream_replicas",
        "Replicas of each upstream",
        lambda: [
            (
                sum(replica.reachable == reachable for replica in catalog.replicas.all),
                {"upstream": name, "state": state},
            )
            for name, catalog in catalogs.items()
            for state, reachable in (("reachable", True), ("unreachable", False))
        ],
    )


def _publish_similar_metrics(metrics: Metrics, counters: Counters) -> None:
    def each(part: Callable[[SimilarCounts], float]) -> Reading:
        return lambda: [
            (part(counts.similar), {"model": model})
            for model, counts in counters.models.items()
            if counts.similar.lookups or counts.similar.unusable
        ]

    readings: dict[str, tuple[str, Reading]] = {
        "lookups": ("Exact misses whose neighbour was looked for", each(lambda c: c.lookups)),
        "hits": ("Those of them that a neighbour answered", each(lambda c: c.served)),
        "unusable": ("Exact misses that had no usable vector", each(lambda c: c.unusable)),
        "audits": ("Would-be similar hits that went upstream", each(lambda c: c.audits)),
        "audits_differed": ("Audits whose neighbour was wrong", each(lambda c: c.audits_differed)),
    }
    for name, (description, read) in readings.items():
        metrics.counter(f"infercache_similar_{name}", description, read)
    metrics.gauge(
        "infercache_similar_threshold",
        "The farthest distance at which a neighbour is served",
        each(lambda c: c.threshold),
    )


def _durations_by_status(counters: Counters) -> dict[tuple[str, ...], list[Durations]]:
    grouped: dict[tuple[str, ...], list[Durations]] = defaultdict(list)
    for model, counts in counters.models.items():
        for label, counted in counts.calls.items():
            counts.durations[label].catch_up(counted)
            grouped[model, split_label(label)[0]].append(counts.durations[label])
    return grouped


def publish_cache_metrics(metrics: Metrics, counters: Counters, local: MemoryStore) -> None:
    metrics.counter(
        "infercache_requests",
        "ModelInfer calls, by what became of them",
        lambda: [
            (count, {"model": model, "status": status, "reason": reason})
            for model, counts in counters.models.items()
            for label, count in counts.calls.items()
            for status, reason in [split_label(label)]
        ],
    )
    metrics.histogram(
        "infercache_request_duration_seconds",
        "From a ModelInfer call's headers to its answer",
        ("model", "status"),
        lambda: _durations_by_status(counters),
    )
    metrics.counter(
        "infercache_saved_seconds",
        "Upstream time that hits spared",
        lambda: [
            (float(counts.seconds_saved), {"model": model})
            for model, counts in counters.models.items()
            if counts.versions
        ],
    )

    def by(label: str, part: Callable[[ModelCounts], Mapping[str, int]]) -> Reading:
        return lambda: [
            (count, {"model": model, label: str(value)})
            for model, counts in counters.models.items()
            for value, count in part(counts).items()
        ]

    def by_row(part: Callable[[ModelCounts], int]) -> Reading:
        return lambda: [
            (part(counts), {"model": model})
            for model, counts in counters.models.items()
            if counts.rows
        ]

    def shadowed(part: Callable[[ShadowCounts], float]) -> Reading:
        return lambda: [
            (part(counts.shadow), {"model": model})
            for model, counts in counters.models.items()
            if counts.shadow.lookups
        ]

    readings: dict[str, tuple[str, Reading]] = {
        "rotations": (
            "Times that a model's answers were retired",
            by("cause", lambda c: c.rotations),
        ),
        "verifications": ("Hits that were verified", by("verdict", lambda c: c.verifications)),
        "rows": ("Rows in batches that were answered by row", by_row(lambda c: c.rows)),
        "rows_hit": ("Those of them that came from the cache", by_row(lambda c: c.rows_hit)),
        "shadow_lookups": ("Shadowed calls", shadowed(lambda c: c.lookups)),
        "shadow_hits": ("Shadowed calls that would have hit", shadowed(lambda c: c.hits)),
        "shadow_differed": ("Would-be hits that were wrong", shadowed(lambda c: c.differed)),
        "shadow_saved_seconds": (
            "Upstream time of would-be hits",
            shadowed(lambda c: c.seconds_saved),
        ),
    }
    for name, (description, read) in readings.items():
        metrics.counter(f"infercache_{name}", description, read)
    _publish_similar_metrics(metrics, counters)
    metrics.gauge(
        "infercache_model_entries",
        "Entries that each model has in the local cache",
        lambda: [(usage.entries, {"model": model}) for model, usage in local.usage().items()],
    )
    metrics.gauge(
        "infercache_model_bytes",
        "Bytes that each model has in the local cache",
        lambda: [(usage.bytes, {"model": model}) for model, usage in local.usage().items()],
    )
