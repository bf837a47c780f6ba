"""One row's calls to one server, and the proofs that each took the path being measured."""

import time
from dataclasses import replace
from itertools import count, cycle, islice

from loadtest.benchmarks import proofs
from loadtest.benchmarks.clients.calls import Grpc
from loadtest.benchmarks.clients.rows import BYPASS, HIT, PARTIAL, REDIS
from loadtest.benchmarks.clients.senders import connect
from loadtest.benchmarks.load import Run, cpu_seconds
from loadtest.report import InvalidRun, expect
from loadtest.testbed.process import wait_until

_unused_keys = count(1)
_FIRST_CALLS = 32
"""Enough to open every connection."""
_STILL_CACHED = 0.95
"""The least share of a partial hit's stored inputs that must hit. The new ones evict a few."""


def _new_keys(number):
    return list(islice(_unused_keys, number))


def _credential(user):
    return {"authorization": f"Bearer sk-{user:048}"}


class Traffic:
    """`send` is that of a client connected to `server`, and `upstream` is behind that."""

    def __init__(self, row, server, send, upstream):
        self._row, self._server, self._send, self._upstream = row, server, send, upstream
        self._cached = [
            (_new_keys(row.cached_inputs), _credential(user) if row.users else {})
            for user in range(row.inputs)
        ]
        self._turns = cycle(self._cached)

    def _next(self, calls):
        new = self._row.call.batch - self._row.cached_inputs
        return [(keys + _new_keys(new), headers) for keys, headers in islice(self._turns, calls)]

    def _run(self, calls):
        pending = self._next(calls)
        before, start = cpu_seconds(self._server.pid), time.perf_counter()
        times = self._send(pending)
        seconds, cpu = time.perf_counter() - start, cpu_seconds(self._server.pid) - before
        expect("replies", len(times), calls)
        times.sort()
        return Run(seconds, times[calls // 2], times[calls * 99 // 100], calls, cpu / calls)

    def warm_triton(self):
        call = self._row.call
        if isinstance(call, Grpc) and call.streamed:
            # With its cache on, Triton 2.51 answers a miss on a stream with an error.
            with connect(replace(call, streamed=False), self._server) as send:
                send(self._cached)
        self._send(self._cached)

    def triton_hits(self, calls):
        with proofs.hitting_in_triton(self._server, self._row.call.model, calls):
            return self._run(calls)

    def warm_proxy(self):
        self._send(self._next(_FIRST_CALLS))

    def forwarded(self, calls):
        with proofs.reaching(self._upstream, calls):
            return self._run(calls)

    def warm_gateway(self):
        """Stores the inputs that should hit, and shows that the answers to new ones are stored."""
        if self._row.cached_inputs:
            self._until_all_hit(self._cached)
        if self._row.outcome == BYPASS:
            self.warm_proxy()
        elif self._row.outcome != HIT:
            self._until_all_hit(self._next(_FIRST_CALLS))

    def _until_all_hit(self, calls):
        self._send(calls)
        proofs.until_all_hit(self._server, lambda: self._send(calls), len(calls), self._row.label)

    def through_gateway(self, calls):
        row = self._row
        with proofs.growth(self._server) as grown:
            run = self._run(calls) if row.outcome == HIT else self.forwarded(calls)
        counted = grown("infercache_requests_total", status=row.outcome)
        expect(f"{row.label}: calls counted as such", counted, calls)
        if row.outcome == PARTIAL:
            share = grown("infercache_rows_hit_total") / (calls * row.cached_inputs)
            if not _STILL_CACHED <= share <= 1:
                raise InvalidRun(f"{row.label}: {share:.0%} of the stored inputs hit")
        if (row.setup, row.outcome) == (REDIS, HIT):
            expect("hits in Redis", grown("infercache_tier_hits_total", tier="redis"), calls)
        return run

    def until_traced(self, collector):
        """Sends calls until the collector gets spans."""
        before = collector.inferences()
        wait_until(lambda: self._run(_FIRST_CALLS) and collector.inferences() > before, "spans")
