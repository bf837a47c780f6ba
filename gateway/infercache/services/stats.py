"""Gathers the state of a gateway into one message."""

from collections.abc import Callable

from infercache.cache.models import Models
from infercache.telemetry.counters import Counters, ModelCounts
from infercache.telemetry.outcomes import Reason, split_label
from infercache_backends.memory import MemoryStore
from infercache_protos import admin


class StatsReader:
    def __init__(
        self,
        models: Models,
        counters: Counters,
        local: MemoryStore,
        in_flight: Callable[[], tuple[int, int]],
    ) -> None:
        self._models = models
        self._counters = counters
        self._local = local
        self._in_flight = in_flight

    def read(self) -> admin.StatsResponse:
        local = self._local
        calls, fills = self._in_flight()
        stats = admin.StatsResponse(calls_in_flight=calls, fills_in_flight=fills)
        usage = local.usage()
        for name, counts in sorted(self._counters.models.items()):
            row = stats.models.add(name=name, bypass_reason=Reason.UNKNOWN_MODEL)
            if model := self._models.known.get(name):
                row.upstream, row.bypass_reason = model.catalog.replicas.name, model.bypass or ""
            row.entries, row.bytes = usage.get(name, (0, 0))
            _add_counts(row, counts)
        stats.tiers.add(
            name="local",
            entries=len(local),
            bytes=local.used,
            capacity=local.capacity,
            evictions=local.evictions,
        )
        for name, catalog in self._models.catalogs.items():
            upstream = stats.upstreams.add(name=name)
            for replica in catalog.replicas.all:
                upstream.replicas.add(
                    address=replica.address,
                    reachable=replica.reachable,
                    calls_in_flight=replica.in_flight,
                )
        return stats


def _add_counts(row: admin.ModelStats, counts: ModelCounts) -> None:
    for label, count in counts.calls.items():
        status, reason = split_label(label)
        row.calls_by_status[status] += count
        if reason:
            row.calls_by_reason[reason] += count
    for cause, count in counts.rotations.items():
        row.rotations_by_cause[cause] = count
    row.seconds_saved = counts.seconds_saved
    if (shadow := counts.shadow).lookups:
        row.shadow.lookups, row.shadow.hits = shadow.lookups, shadow.hits
        row.shadow.differed, row.shadow.seconds_saved = shadow.differed, shadow.seconds_saved
