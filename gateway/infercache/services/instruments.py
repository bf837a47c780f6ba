"""Every metric: its name, its meaning, and what it reads when it is scraped.

No label holds a prompt, a tensor or anything made from one, except a kept prefix's id.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any

from infercache.capacity.pinning import Pins
from infercache.models.table import ModelTable
from infercache.telemetry.activity import Activity
from infercache.telemetry.counters import Counters, LookupCounts, ModelCounts
from infercache.telemetry.durations import Durations
from infercache.telemetry.metrics import Metrics, Reading
from infercache.telemetry.reload_status import ReloadStatus
from infercache.telemetry.version import VERSION
from infercache.upstream.prefixes.steering import Steering
from infercache_backends.store import LocalCapacity
from infercache_backends.tiers.stack import Tiers


def publish_gateway_metrics(metrics: Metrics, reloads: ReloadStatus) -> None:
    """Registers the metrics that say which version and which configuration are running."""
    build = [(1, {"version": VERSION})]
    metrics.gauge("infercache_build_info", "Always 1, with the version as a label", lambda: build)
    metrics.gauge(
        "infercache_config_reload_failed",
        "1 from a reload that was refused until a reload succeeds",
        lambda: int(bool(reloads.failure)),
    )


def publish_triton_metrics(metrics: Metrics, counters: Counters, local: LocalCapacity) -> None:
    """Registers Triton's `nv_cache_*` metrics, whose times are microseconds.

    They are gauges because a counter's name would gain `_total`.
    """

    def gauge(name: str, description: str, read: Reading) -> None:
        metrics.gauge(f"nv_cache_{name}", description, read)

    def total(name: str, description: str, part: Callable[[LookupCounts], float]) -> None:
        gauge(name, description, lambda: int(sum(part(c) for *_, c in counters.lookups())))

    def per_model(name: str, description: str, part: Callable[[LookupCounts], float]) -> None:
        def read() -> list[tuple[float, dict[str, str]]]:
            return [(int(part(c)), {"model": m, "version": v}) for m, v, c in counters.lookups()]

        gauge(f"{name}_per_model", description, read)

    gauge("util", "Share of the local cache in use", lambda: local.used / local.capacity)
    gauge("num_entries", "Entries in the local cache", lambda: local.occupancy.entries)
    gauge("num_evictions", "Entries evicted from it", lambda: local.occupancy.evictions)
    total("num_lookups", "Lookups", lambda c: c.hits + c.misses)
    total("lookup_duration", "Time in lookups", lambda c: (c.hit_seconds + c.miss_seconds) * 1e6)
    total("insertion_duration", "Time in insertions", lambda c: c.insert_seconds * 1e6)
    for publish in (total, per_model):
        publish("num_hits", "Lookups that hit", lambda c: c.hits)
        publish("num_misses", "Lookups that missed", lambda c: c.misses)
    per_model("hit_duration", "Time in hits", lambda c: c.hit_seconds * 1e6)
    missed = "Time in missed lookups and insertions"
    per_model("miss_duration", missed, lambda c: (c.miss_seconds + c.insert_seconds) * 1e6)


def publish_call_metrics(metrics: Metrics, counters: Counters) -> None:
    """Registers the metrics of each model's calls."""

    def requests() -> list[tuple[float, dict[str, str]]]:
        return [
            (count, {"model": model, "status": str(status), "reason": str(reason)})
            for model, counts in counters.models.items()
            for (status, reason), count in counts.calls.items()
        ]

    def durations() -> dict[tuple[str, ...], list[Durations]]:
        grouped: dict[tuple[str, ...], list[Durations]] = defaultdict(list)
        for model, counts in counters.models.items():
            for label, counted in counts.calls.items():
                counts.durations[label].catch_up(counted)
                grouped[model, str(label[0])].append(counts.durations[label])
        return grouped

    def each(field: str, is_used: Callable[[ModelCounts], object]) -> Reading:
        """Makes the reading of one counter, for the models that have used its feature."""
        read, models = attrgetter(field), counters.models.items()
        return lambda: [(read(counts), {"model": m}) for m, counts in models if is_used(counts)]

    def by(label: str, field: str) -> Reading:
        return _by_model_and(label, lambda: counters.models, attrgetter(field))

    def by_replica(field: str) -> Reading:
        return lambda: [
            (getattr(reuse, field), {"model": model, "replica": address})
            for model, counts in counters.models.items()
            for address, reuse in counts.known_reuse().items()
        ]

    chats = partial(each, is_used=lambda c: c.reuse or c.tokens_saved)
    cached = partial(each, is_used=lambda c: c.versions)
    by_rows = partial(each, is_used=lambda c: c.rows)
    shadowed = partial(each, is_used=lambda c: c.shadow.lookups)
    similar = partial(each, is_used=lambda c: c.similar.lookups or c.similar.unusable)
    for name, description, read in (
        ("requests", "ModelInfer calls, by what became of them", requests),
        ("saved_seconds", "Model time that hits saved", cached("saved.most_seconds")),
        ("saved_tokens", "Tokens of chat calls that the cache answered", chats("tokens_saved")),
        ("prompt_tokens", "Prompt tokens that engines were sent", by_replica("prompt_tokens")),
        ("prompt_tokens_cached", "Those that an engine reused", by_replica("cached_tokens")),
        ("rotations", "Times that a model's answers were retired", by("cause", "rotations")),
        ("verifications", "Hits that were verified", by("verdict", "verifications")),
        ("rows", "Rows in batches that were answered by row", by_rows("rows")),
        ("rows_hit", "Those of them that came from the cache", by_rows("rows_hit")),
        ("shadow_lookups", "Shadowed calls or rows", shadowed("shadow.lookups")),
        ("shadow_hits", "Those that would have hit", shadowed("shadow.hits")),
        ("shadow_differed", "Would-be hits that were wrong", shadowed("shadow.differed")),
        ("shadow_saved_seconds", "Their model time", shadowed("would_save.most_seconds")),
        ("similar_lookups", "Exact misses that sought a neighbour", similar("similar.lookups")),
        ("similar_hits", "Those of them that a neighbour answered", similar("similar.served")),
        ("similar_unusable", "Exact misses with no usable vector", similar("similar.unusable")),
        ("similar_audits", "Would-be similar hits that went upstream", similar("similar.audits")),
        ("similar_audits_differed", "Those that were wrong", similar("similar.audits_differed")),
    ):
        metrics.counter(f"infercache_{name}", description, read)
    farthest = "The farthest distance at which a neighbour is served"
    metrics.gauge("infercache_similar_threshold", farthest, similar("similar.threshold"))
    took = "From a ModelInfer call's headers to its answer"
    metrics.histogram("infercache_request_duration_seconds", took, ("model", "status"), durations)


def publish_upstream_metrics(metrics: Metrics, models: ModelTable) -> None:
    """Registers the metrics of replicas and of prompt prefixes."""

    def replicas() -> list[tuple[float, dict[str, str]]]:
        return [
            (sum(each.reachable == up for each in found), {"upstream": name, "state": state})
            for name in models.catalogs
            for found in [models.replicas_of(name)]
            for state, up in (("reachable", True), ("unreachable", False))
        ]

    def out() -> list[tuple[float, dict[str, str]]]:
        return [
            (1, {"upstream": name, "replica": each.address, "reason": str(each.fault)})
            for name in models.catalogs
            for each in models.replicas_of(name)
            if not each.reachable
        ]

    def steered() -> dict[str, Steering]:
        return {name: m.keep_warm.steering for name, m in models.known.items() if m.keep_warm}

    def by_prefix(field: str) -> Reading:
        return lambda: [
            (getattr(prefix.reuse, field), {"model": model, "prefix": prefix.prompt.id})
            for model, steering in steered().items()
            for prefix in steering.kept.all
            if prefix.reuse.reports
        ]

    requests = _by_model_and("match", steered, attrgetter("requests"))
    refreshes = _by_model_and("result", steered, attrgetter("refreshes"))
    kept = _by_model_and("source", steered, lambda s: Counter(each.source for each in s.kept.all))
    metrics.gauge("infercache_upstream_replicas", "Replicas of each upstream", replicas)
    metrics.gauge("infercache_upstream_replica_out", "A replica that is given no calls", out)
    metrics.gauge("infercache_prefixes_kept", "Prefixes that are kept warm", kept)
    metrics.counter("infercache_prefix_requests", "Prompts sent, by their prefix", requests)
    metrics.counter("infercache_prefix_refreshes", "Requests that kept a prefix warm", refreshes)
    for name, description, field in (
        ("prompt_tokens", "Prompt tokens of calls with a kept prefix", "prompt_tokens"),
        ("prompt_tokens_cached", "Those that an engine reused", "cached_tokens"),
    ):
        metrics.counter(f"infercache_prefix_{name}", description, by_prefix(field))


def publish_tier_metrics(
    metrics: Metrics, tiers: Tiers, activity: Activity, local: LocalCapacity, pins: Pins
) -> None:
    """Registers the metrics of tiers and of pins."""

    def each(label: str, source: Callable[[], Mapping[str, object]], field: str) -> Reading:
        return lambda: [(attrgetter(field)(it), {label: name}) for name, it in source().items()]

    def breakers(source: Callable[[], Mapping[str, object]], fields: str, most: float) -> Reading:
        return lambda: [
            (
                min(most, getattr(it, fields.format(operation))),
                {"tier": tier, "operation": operation},
            )
            for tier, it in source().items()
            for operation in ("read", "write")
        ]

    by_model = partial(each, "model", local.usage)
    by_tier = partial(each, "tier", partial(tiers.occupancy, local))
    levels, counts = activity.tier_levels, activity.tier_counts
    slow = partial(each, "tier", counts)
    for name, description, read in (
        ("model_entries", "Entries that each model has in the local cache", by_model("entries")),
        ("model_bytes", "Bytes that each model has in the local cache", by_model("bytes")),
        ("tier_bytes", "Bytes in use", by_tier("bytes")),
        ("tier_capacity_bytes", "The budget, or 0 if unknown", by_tier("capacity")),
        ("tier_queued_bytes", "Bytes waiting to be written", each("tier", levels, "queued_bytes")),
        ("tier_breaker_open", "1 while it is passed over", breakers(levels, "{}s_stopped", 1)),
        ("pins", "Pinned requests", lambda: len(pins.by_id)),
        ("pins_failing", "Pins whose answer is not held", lambda: pins.failing),
        ("pin_bytes", "Bytes that pins hold", lambda: pins.used),
    ):
        metrics.gauge(f"infercache_{name}", description, read)
    for name, description, read in (
        ("lookups", "Lookups", slow("lookups")),
        ("hits", "Lookups that found an entry", slow("hits")),
        ("errors", "Batches that failed", breakers(counts, "{}_errors", inf)),
        ("dropped_writes", "Entries not written", slow("dropped_writes")),
        ("damaged", "Entries that failed their checks", slow("damaged")),
    ):
        metrics.counter(f"infercache_tier_{name}", description, read)


def _by_model_and(
    label: str, source: Callable[[], Mapping[str, Any]], part: Callable[[Any], Mapping[str, int]]
) -> Reading:
    """Makes a reading with a series for each model and each value of one more label."""
    return lambda: [
        (count, {"model": model, label: str(value)})
        for model, each in source().items()
        for value, count in part(each).items()
    ]
