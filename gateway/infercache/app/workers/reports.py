"""Makes a worker's report of its own work, and adds it to the supervisor's figures."""

import time
from collections.abc import Collection
from operator import sub
from typing import NamedTuple

from infercache.app.data_plane import DataPlane
from infercache.app.runtime import Runtime
from infercache.app.upstreams import Side, Upstreams
from infercache.telemetry import transfer
from infercache.telemetry.activity import Activity, InFlight
from infercache.telemetry.trace import Lookups
from infercache.upstream.catalog import Catalog
from infercache.upstream.replica import Fault, Replica
from infercache_backends.tiers.slow import TierCounts, TierLevels


class ReplicaReport(NamedTuple):
    """What a worker's own calls have shown of one replica."""

    reachable: bool
    joined_at: float
    in_flight: int
    unanswered: int
    answered_at: float
    fault: Fault
    problem: str


class CatalogReport(NamedTuple):
    """What a worker's own calls have shown of one upstream."""

    replicas: dict[str, ReplicaReport]
    served: set[str]
    """Names that the upstream answered for, though the catalog lacks them."""


class Report(NamedTuple):
    """What a worker has counted since its last report, and what it holds now."""

    counts: dict[str, transfer.Transfer]
    in_flight: InFlight
    tier_levels: dict[str, TierLevels]
    tier_counts: dict[str, TierCounts]
    catalogs: dict[Side, CatalogReport]
    cpu_seconds: float
    lookups: Lookups
    models: list[str]
    """The models' names, by their numbers in `lookups`."""
    lines_dropped: int
    """Of the access log."""


class Reporter:
    """Makes one worker's reports."""

    def __init__(
        self, runtime: Runtime, upstreams: Upstreams, data: DataPlane, own_tiers: Collection[str]
    ) -> None:
        """`own_tiers` are those that the worker reads itself. The supervisor counts the others."""
        self._runtime = runtime
        self._upstreams = upstreams
        self._data = data
        self._own_tiers = own_tiers
        self._cpu_seconds = 0.0
        self._lines_dropped = 0
        self._reported = {tier.name: TierCounts() for tier in data.tiers.slow}

    def report(self, trace_level: int) -> Report:
        """Takes the worker's counts. Its next lookups are sampled at `trace_level`."""
        runtime, data, counted = self._runtime, self._data, {}
        for tier in data.tiers.slow:
            counts = TierCounts(*map(sub, tier.counts, self._reported[tier.name]))
            is_own = tier.name in self._own_tiers
            counted[tier.name] = counts if is_own else counts._replace(lookups=0, hits=0)
            self._reported[tier.name] = tier.counts
        levels = {tier.name: tier.levels for tier in data.tiers.slow}
        catalogs = {side: _report_on(each) for side, each in self._upstreams.by_side.items()}
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        calls, cpu = transfer.take(runtime.counters), self._cpu_seconds - before
        trace = runtime.trace
        traced = trace.lookups(), list(runtime.counters.models) if trace.count else []
        trace.count, trace.level = 0, trace_level
        dropped = runtime.access_log.dropped - self._lines_dropped if runtime.access_log else 0
        self._lines_dropped += dropped
        return Report(calls, data.in_flight(), levels, counted, catalogs, cpu, *traced, dropped)


def _report_on(catalog: Catalog) -> CatalogReport:
    replicas = {}
    catalog.replicas.follow(catalog.replicas.resolved)  # closes those that have left and are idle
    catalog.replicas.rescue_calls()
    for each in catalog.replicas.all:
        calls = each.in_flight, each.unanswered, each.answered_at
        replicas[each.address] = ReplicaReport(
            each.reachable, each.joined_at, *calls, each.fault, each.problem
        )
        each.unanswered = 0  # the supervisor's poll shows whether it has frozen
    return CatalogReport(replicas, catalog.take_asked())


class ReportCollector:
    """Adds the workers' reports to the supervisor's counters, trace and replicas."""

    def __init__(self, runtime: Runtime, upstreams: Upstreams, activity: Activity) -> None:
        self.cpu_seconds = 0.0
        self._runtime = runtime
        self._upstreams = upstreams
        self._activity = activity
        self._calls: dict[int, dict[Replica, int]] = {}
        """The calls that each worker had in flight at each replica, when it last reported."""

    def absorb(self, worker: int, report: Report) -> None:
        """Takes in one worker's report."""
        counters = self._runtime.counters
        self.cpu_seconds += report.cpu_seconds
        transfer.absorb(counters, report.counts)
        if self._runtime.access_log:
            self._runtime.access_log.note_dropped(report.lines_dropped)
        self._runtime.trace.absorb(
            report.lookups, [counters.model(n).number for n in report.models]
        )
        self._activity.note(worker, report.in_flight, report.tier_levels, report.tier_counts)
        calls = {}
        for side, (replicas, served) in report.catalogs.items():
            if (catalog := self._upstreams.by_side.get(side)) is None:
                continue  # a reload has removed it since
            for name in served:
                catalog.note_served(name)
            for replica in catalog.replicas.all:
                if (told := replicas.get(replica.address)) and told.joined_at == replica.joined_at:
                    if replica.reachable and not told.reachable:
                        replica.take_out(told.fault, told.problem or "a call to it failed")
                    replica.answered_at = max(replica.answered_at, told.answered_at)
                    replica.unanswered += bool(told.unanswered and not told.in_flight)
                    calls[replica] = told.in_flight
        self._note_calls(worker, calls)

    def forget(self, worker: int) -> None:
        """Drops what a worker that has ended had in flight. Its counts stay."""
        self._activity.forget(worker)
        self._note_calls(worker, {})

    def _note_calls(self, worker: int, calls: dict[Replica, int]) -> None:
        for replica, count in self._calls.get(worker, {}).items():
            replica.in_flight_elsewhere -= count
        for replica, count in calls.items():
            replica.in_flight_elsewhere += count
        self._calls[worker] = calls
