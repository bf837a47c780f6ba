"""Gathers the state of a gateway into one message."""

from collections.abc import Callable
from dataclasses import asdict

from infercache.models.table import Models
from infercache.telemetry.counters import Counters, ModelCounts
from infercache.telemetry.outcomes import Reason, split_label
from infercache_backends.tiers.stack import Tiers
from infercache_protos import admin


class StatsReader:
    def __init__(
        self,
        models: Models,
        counters: Counters,
        tiers: Tiers,
        in_flight: Callable[[], tuple[int, int]],
    ) -> None:
        self._models = models
        self._counters = counters
        self._tiers = tiers
        self._in_flight = in_flight

    def read(self) -> admin.StatsResponse:
        calls, fills = self._in_flight()
        stats = admin.StatsResponse(calls_in_flight=calls, fills_in_flight=fills)
        usage = self._tiers.local.usage()
        for name, counts in sorted(self._counters.models.items()):
            row = stats.models.add(name=name, bypass_reason=Reason.UNKNOWN_MODEL)
            if model := self._models.known.get(name):
                row.upstream, row.bypass_reason = model.catalog.replicas.name, model.bypass or ""
            row.entries, row.bytes = usage.get(name, (0, 0))
            _add_counts(row, counts)
        failing = {
            tier.name for tier in self._tiers.slow if tier.reads.is_open or tier.writes.is_open
        }
        for name, held in self._tiers.occupancy().items():
            stats.tiers.add(name=name, failing=name in failing, **held._asdict())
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
    if counts.similar.lookups or counts.similar.unusable:
        row.similar.CopyFrom(admin.SimilarStats(**asdict(counts.similar)))
    if (shadow := counts.shadow).lookups:
        row.shadow.lookups, row.shadow.hits = shadow.lookups, shadow.hits
        row.shadow.differed, row.shadow.seconds_saved = shadow.differed, shadow.seconds_saved
