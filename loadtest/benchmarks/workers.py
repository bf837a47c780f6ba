"""Several workers beside one process: what a call costs, how many are served, and the memory."""

import operator
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from loadtest.benchmarks import proofs
from loadtest.benchmarks.load import Run, send
from loadtest.benchmarks.misses import CACHE_SIZE, REPLY_BYTES
from loadtest.benchmarks.rounds import OURS
from loadtest.benchmarks.servers import FixedUpstream
from loadtest.payloads import CONNECTIONS, REPLY_FLOATS
from loadtest.report import print_table

ALONE = "one process"
BUSY_STREAMS, FEWER_STREAMS = 64, (16, 4)
"""On each connection. With fewer, two workers spend part of their time waiting for the load."""
MIB = 1 << 20
MEMORY_WORKERS, MEMORY_BUDGET, BUDGETS_SENT = 8, 64 * MIB, 10
MEMORY_REPLIES = (500, 4000, 100_000, 4_000_000)
_BASE_BUDGET, _BASE_REPLY = MIB, 500
_SETTLE_SECONDS = 4
"""In which the processes give back what the calls in flight took."""


def _both_cores(plan):
    """The server's core, and the one that the load runs on."""
    return {int(plan.server_prefix[-1]), *os.sched_getaffinity(0)}


def _on_both_cores(plan):
    cores = ",".join(map(str, _both_cores(plan)))
    return replace(plan, server_prefix=[*plan.server_prefix[:-1], cores])


def _roaming(plan, load, calls):
    """Runs a load on either core, as the workers that it shares them with do."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _both_cores(plan))
    try:
        return load(calls)
    finally:
        os.sched_setaffinity(0, own)


def _row(what, payload, rounds):
    cpu, rate = rounds.ratio(OURS, ALONE), rounds.ratio(OURS, ALONE, "rate")
    serial = rounds.median(OURS, "first_process_share")
    costs, rates = (map(show, (ALONE, OURS)) for show in (rounds.micros, rounds.rate))
    figures = [*costs, f"{cpu:.2f}", *rates, f"{rate:.2f}", f"{serial:.1%}"]
    return [what, str(CONNECTIONS * payload.streams), *figures], cpu, rate


def _side_by_side(plan, payload, reply_bytes, load, **config):
    with (
        FixedUpstream(payload.name, reply_bytes) as upstream,
        plan.gateway(upstream, **config) as one,
        _on_both_cores(plan).gateway(upstream, workers=2, **config) as two,
    ):
        for gateway in (one, two):
            proofs.warm(gateway, payload)
        loads = {ALONE: load(one, upstream), OURS: partial(_roaming, plan, load(two, upstream))}
        return plan.take_turns(loads, two)


def _hits(plan, payload):
    def load(gateway, _upstream):
        return partial(proofs.hits, gateway, payload)

    rounds = _side_by_side(plan, payload, 4 * REPLY_FLOATS, load)
    return _row(f"hit: {payload.label}", payload, rounds)


def _misses(plan, payload):
    def load(gateway, upstream):
        return partial(proofs.misses, gateway, upstream, payload)

    rounds = _side_by_side(plan, payload, REPLY_BYTES, load, caches={"local": {"size": CACHE_SIZE}})
    return _row(f"miss: {payload.label}", payload, rounds)


def _at_once(gateways, payload, calls):
    with ThreadPoolExecutor() as threads:
        a, b = threads.map(lambda gateway: proofs.hits(gateway, payload, calls // 2), gateways)
    slower = max(a, b, key=operator.attrgetter("seconds"))
    return Run(slower.seconds, slower.p50, slower.p99, a.calls + b.calls, (a.cpu + b.cpu) / 2)


def _separate_gateways(plan, payload):
    """What the machine allows: two processes that share nothing, with half of the load each."""
    with (
        FixedUpstream(payload.name, 4 * REPLY_FLOATS) as upstream,
        plan.gateway(upstream) as one,
        _on_both_cores(plan).gateway(upstream) as first,
        _on_both_cores(plan).gateway(upstream) as second,
    ):
        for gateway in (one, first, second):
            proofs.warm(gateway, payload)
        both = partial(_at_once, (first, second), replace(payload, streams=payload.streams // 2))
        loads = {ALONE: partial(proofs.hits, one, payload), OURS: partial(_roaming, plan, both)}
        row, *_ = _row(
            f"separate gateways: {payload.label}", payload, plan.take_turns(loads, first)
        )
    return [*row[:-1], "-"]


def scaling(plan, payloads):
    rows, ratios = [], {}
    for payload in payloads:
        row, cpu, rate = _hits(plan, busy := replace(payload, streams=BUSY_STREAMS))
        ratios |= {f"{payload.name}, CPU": cpu, f"{payload.name}, hits/s": rate}
        rows.append(row)
    rows.append(_separate_gateways(plan, busy))
    rows += [_hits(plan, replace(busy, streams=streams))[0] for streams in FEWER_STREAMS]
    rows.append(_misses(plan, busy)[0])
    header = ["call", "in flight", "one, CPU µs", "two, CPU µs", "ratio", "one, calls/s"]
    header += ["two, calls/s", "ratio", "supervisor's share of CPU"]
    print_table("Two workers beside one process", header, rows)
    return ratios


def _pss(gateway):
    texts = (Path(f"/proc/{p}/smaps_rollup").read_text() for p in (gateway.pid, *gateway.workers()))
    return sum(int(re.search(r"^Pss:\s*(\d+) kB", text, re.M)[1]) << 10 for text in texts)


def _after_unique_calls(plan, payload, calls, reply_bytes, budget):
    config = {"workers": MEMORY_WORKERS, "caches": {"local": {"size": budget}}}
    with (
        FixedUpstream(payload.name, reply_bytes) as upstream,
        _on_both_cores(plan).gateway(upstream, **config) as gateway,
    ):
        for _ in range(BUDGETS_SENT):  # each on new connections, so that every worker has its turn
            send(gateway, payload, calls, new_inputs=True)
        time.sleep(_SETTLE_SECONDS)
        return _pss(gateway), gateway.metrics().total("infercache_tier_bytes")


def memory(plan, payloads):
    """The base is the same gateway after as many small calls, less its next to empty cache."""
    rows, ratios = [], {}
    for payload in payloads:
        for size in MEMORY_REPLIES:
            after = partial(_after_unique_calls, plan, payload, MEMORY_BUDGET // size)
            base = operator.sub(*after(_BASE_REPLY, _BASE_BUDGET))
            full, _ = after(size, MEMORY_BUDGET)
            # The cache fills its budget, and PSS differs by some 0.3 MiB between starts.
            ratio = round((full - base) / MEMORY_BUDGET, 2)
            ratios[payload.name] = max(ratio, ratios.get(payload.name, 0))
            rows.append([f"{size:,}", f"{base / MIB:.0f}", f"{full / MIB:.0f}", f"{ratio:.2f}"])
    title = f"{MEMORY_WORKERS} workers after {BUDGETS_SENT} budgets of {MEMORY_BUDGET // MIB} MiB"
    print_table(title, ["answer, B", "base PSS, MiB", "PSS, MiB", "growth ÷ budget"], rows)
    return ratios
