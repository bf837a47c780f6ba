"""What a worker tells its supervisor of its own work, whenever it is asked."""

import time
from collections.abc import Collection
from operator import sub
from typing import TYPE_CHECKING, NamedTuple

from infercache.app.serving import Serving
from infercache.telemetry import transfer
from infercache.telemetry.activity import InFlight
from infercache.telemetry.trace import Lookups
from infercache.upstream.catalog import Catalog
from infercache.upstream.replica import Replica
from infercache_backends.tiers.slow import TierCounts, TierLevels

if TYPE_CHECKING:
    from infercache.app.parts import Parts


class ReplicaReport(NamedTuple):
    reachable: bool
    joined_at: float
    in_flight: int
    unanswered: int


class CatalogReport(NamedTuple):
    replicas: dict[str, ReplicaReport]
    served: set[str]
    """Names that the upstream answered for, though the catalog lacks them."""


class Report(NamedTuple):
    """Counts are since the last one."""

    counts: dict[str, transfer.Transfer]
    in_flight: InFlight
    tier_levels: dict[str, TierLevels]
    tier_counts: dict[str, TierCounts]
    catalogs: list[CatalogReport]
    cpu_seconds: float
    lookups: Lookups
    models: list[str]
    """By their numbers in `lookups`."""


class Reporter:
    """A worker's side."""

    def __init__(self, worker: Serving, own_tiers: Collection[str]) -> None:
        """The supervisor counts the lookups in the other tiers, as it does them."""
        self._worker = worker
        self._own_tiers = own_tiers
        self._cpu_seconds = 0.0
        self._reported = {tier.name: TierCounts() for tier in worker.tiers.slow}

    def report(self, trace_level: int) -> Report:
        """From now on it samples as the supervisor does."""
        worker, counted = self._worker, {}
        for tier in worker.tiers.slow:
            counts = TierCounts(*map(sub, tier.counts, self._reported[tier.name]))
            is_own = tier.name in self._own_tiers
            counted[tier.name] = counts if is_own else counts._replace(lookups=0, hits=0)
            self._reported[tier.name] = tier.counts
        levels = {tier.name: tier.levels for tier in worker.tiers.slow}
        catalogs = list(map(_report_on, worker.every_catalog()))
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        calls, cpu = transfer.take(worker.counters), self._cpu_seconds - before
        trace = worker.trace
        traced = trace.lookups(), list(worker.counters.models) if trace.count else []
        trace.count, trace.level = 0, trace_level
        return Report(calls, worker.in_flight(), levels, counted, catalogs, cpu, *traced)


def _report_on(catalog: Catalog) -> CatalogReport:
    replicas = {}
    catalog.replicas.follow(catalog.replicas.resolved)  # closes those that have left and are idle
    catalog.replicas.rescue_calls()
    for each in catalog.replicas.all:
        report = ReplicaReport(each.reachable, each.joined_at, each.in_flight, each.unanswered)
        replicas[each.address] = report
        each.unanswered = 0  # the supervisor's poll shows whether it has frozen
    return CatalogReport(replicas, catalog.take_asked())


class Reports:
    """The supervisor's side."""

    def __init__(self, parts: "Parts") -> None:
        self.cpu_seconds = 0.0
        self._parts = parts
        self._calls: dict[int, dict[Replica, int]] = {}
        """Each worker's in flight."""

    def absorb(self, worker: int, report: Report) -> None:
        parts = self._parts
        self.cpu_seconds += report.cpu_seconds
        transfer.absorb(parts.counters, report.counts)
        parts.trace.absorb(report.lookups, [parts.counters.model(n).number for n in report.models])
        parts.activity.note(worker, report.in_flight, report.tier_levels, report.tier_counts)
        calls = {}
        for catalog, (replicas, served) in zip(parts.every_catalog(), report.catalogs, strict=True):
            for name in served:
                catalog.note_served(name)
            for replica in catalog.replicas.all:
                if (told := replicas.get(replica.address)) and told.joined_at == replica.joined_at:
                    replica.reachable &= told.reachable
                    replica.unanswered += bool(told.unanswered and not told.in_flight)
                    calls[replica] = told.in_flight
        self._note_calls(worker, calls)

    def forget(self, worker: int) -> None:
        self._parts.activity.forget(worker)
        self._note_calls(worker, {})

    def _note_calls(self, worker: int, calls: dict[Replica, int]) -> None:
        for replica, count in self._calls.get(worker, {}).items():
            replica.in_flight_elsewhere -= count
        for replica, count in calls.items():
            replica.in_flight_elsewhere += count
        self._calls[worker] = calls
