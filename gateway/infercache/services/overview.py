"""Gathers the state of a gateway into one message."""

from dataclasses import asdict, dataclass

from infercache.models.hints import hints_for
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.outcome import Reason
from infercache.services.problems import Problems
from infercache.telemetry.activity import Activity
from infercache.telemetry.counters import Counters, Culprit, ModelCounts, ReuseCounts
from infercache.telemetry.version import VERSION
from infercache_backends.store import LocalCapacity
from infercache_backends.tiers.stack import Tiers
from infercache_protos import admin


@dataclass
class Overview:
    """Gathers what the Stats RPC and the status page show."""

    _models: ModelTable
    _counters: Counters
    _tiers: Tiers
    _local: LocalCapacity
    _activity: Activity
    _problems: Problems

    def read(self) -> admin.StatsResponse:
        """Returns the current state of every model, tier and upstream."""
        calls, _, fills = self._activity.in_flight()
        stats = admin.StatsResponse(calls_in_flight=calls, fills_in_flight=fills)
        stats.version = VERSION
        stats.problems.extend(self._problems.find())
        usage = self._local.usage()
        for name, counts in sorted(self._counters.models.items()):
            row = stats.models.add(name=name, bypass_reason=Reason.UNKNOWN_MODEL)
            if model := self._models.known.get(name):
                row.upstream = model.catalog.replicas.name
                row.is_route = model.name in self._models.declared
                row.bypass_reason = model.policy.bypass or ""
                row.is_turned_off = model.policy.is_turned_off
            row.entries, row.bytes = usage.get(name, (0, 0))
            _add_counts(row, counts)
            add_hints(row, counts, model)
        levels = self._activity.tier_levels().items()
        failing = {name for name, each in levels if each.reads_stopped or each.writes_stopped}
        for name, occupancy in self._tiers.occupancy(self._local).items():
            stats.tiers.add(name=name, failing=name in failing, **occupancy._asdict())
        for name in self._models.catalogs:
            upstream = stats.upstreams.add(name=name)
            for replica in self._models.replicas_of(name):
                upstream.replicas.add(
                    address=replica.address,
                    reachable=replica.reachable,
                    fault="" if replica.reachable else replica.fault,
                    problem=replica.problem,
                    calls_in_flight=replica.in_flight + replica.in_flight_elsewhere,
                )
        return stats


def _add_counts(row: admin.ModelStats, counts: ModelCounts) -> None:
    """Copies a model's counters into its row of the admin API's statistics."""
    for (status, reason), count in counts.calls.items():
        row.calls_by_status[status] += count
        if reason:
            row.calls_by_reason[reason] += count
    row.rotations_by_cause.update(dict(counts.rotations))
    row.seconds_saved, row.rows, row.rows_hit = counts.saved.seconds, counts.rows, counts.rows_hit
    row.tokens_saved = counts.tokens_saved
    for address, reuse in counts.known_reuse().items():
        row.reuse_by_replica[address].CopyFrom(reuse_stats(reuse))
    if counts.similar.lookups or counts.similar.unusable:
        row.similar.CopyFrom(admin.SimilarStats(**asdict(counts.similar)))
    if counts.shadow.lookups:
        row.shadow.CopyFrom(admin.ShadowStats(**asdict(counts.shadow)))
        row.shadow.seconds_saved = counts.would_save.seconds


def reuse_stats(counts: ReuseCounts) -> admin.ReuseStats:
    """Reports prompt tokens, and those of them that an engine reused."""
    return admin.ReuseStats(prompt_tokens=counts.prompt_tokens, cached_tokens=counts.cached_tokens)


def add_hints(
    row: admin.ModelStats | admin.ModelAdvice, counts: ModelCounts, model: Model | None
) -> None:
    """Reports what has kept a model's calls from hitting."""
    row.headers.lookups = counts.asked.answers
    for hint in hints_for(model) if model else ():
        row.hints.add(**hint._asdict())
        if hint.cause is Culprit.HEADERS:
            row.headers.names.extend(hint.names)
            row.headers.misses = hint.misses
