"""What ten times the entries do to the cost of a hit and of an insert, and to a purge."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

import grpc

from loadtest.benchmarks import proofs
from loadtest.benchmarks.rounds import Rounds
from loadtest.benchmarks.servers import FixedUpstream
from loadtest.payloads import MODEL_INFER, PAYLOADS, REPLY_FLOATS
from loadtest.report import InvalidRun, print_table, timed
from loadtest.testbed.process import run_infercache, wait_until

SIZES = (100_000, 1_000_000)
ENTRY_BYTES = 224
"""About what one of these answers counts against the budget."""
CALLS = 10_000
MAX_GROWTH = 1.5
MAX_PAUSE = 0.1
PAYLOAD = replace(PAYLOADS["string"], inputs=CALLS)


def _entries(gateway):
    return gateway.metrics().total("nv_cache_num_entries")


def _gateway(plan, upstream, entries):
    cache = {"local": {"size": entries * ENTRY_BYTES}}
    return plan.gateway(upstream, models=[{"match": "*", "ttl": "1h"}], caches=cache)


def _costs(plan, gateways, upstream):
    """Fills the gateways, and returns the rounds of each by its kind of call."""
    for gateway in gateways:
        while not gateway.metrics().total("nv_cache_num_evictions"):
            proofs.misses(gateway, upstream, PAYLOAD, CALLS)
    hits, misses = ({gateway: [] for gateway in gateways} for _ in range(2))
    for _ in range(plan.rounds):
        for gateway in gateways:
            misses[gateway].append(proofs.misses(gateway, upstream, PAYLOAD, CALLS))
            proofs.warm(gateway, PAYLOAD)
            hits[gateway].append(proofs.hits(gateway, PAYLOAD, CALLS))
    return {"hit": Rounds(hits), "miss": Rounds(misses)}


def _purge(gateway):
    if (result := run_infercache("purge", "--all", "--admin", gateway.admin_address)).returncode:
        raise InvalidRun(f"the purge failed: {result.stdout}")
    start = time.perf_counter()
    # Only the caller's own answer remains. Each scrape holds the caller up, so they are few.
    wait_until(lambda: time.sleep(0.5) or _entries(gateway) <= 1, "the sweep", timeout=300)
    return time.perf_counter() - start


def _calls_during_purge(gateway):
    """The seconds that the sweep took, and those of each call made back to back meanwhile."""
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(gateway.address, options) as channel, ThreadPoolExecutor(1) as pool:
        infer, request = channel.unary_unary(MODEL_INFER), PAYLOAD.frame[5:]
        infer(request)
        purge, waits = pool.submit(_purge, gateway), []
        while not purge.done():
            waits.append(timed(infer, request)[0])
        return purge.result(), waits


def ten_times_the_entries(plan):
    with (
        FixedUpstream(PAYLOAD.name, 4 * REPLY_FLOATS) as upstream,
        _gateway(plan, upstream, SIZES[0]) as small,
        _gateway(plan, upstream, SIZES[1]) as large,
    ):
        costs = _costs(plan, [small, large], upstream)
        rows, missed = [], []
        for gateway in (small, large):
            size = int(_entries(gateway))
            sweep, waits = _calls_during_purge(gateway)
            cpu = [rounds.micros(gateway) for rounds in costs.values()]
            calls = [f"{pick(waits) * 1e3:.1f}" for pick in (median, max)]
            rows.append([f"{size:,}", *cpu, f"{sweep:.1f}", *calls])
            if max(waits) > MAX_PAUSE:
                missed.append(f"a purge of {size:,} entries held a call for {max(waits):.2f} s")
    growth = {status: rounds.ratio(large, small) for status, rounds in costs.items()}
    rows.append(["ratio", *(f"{ratio:.2f}" for ratio in growth.values()), "", "", ""])
    header = ["entries", "hit, CPU µs", "miss and insert, CPU µs", "purge: sweep, s"]
    print_table("Ten times the entries", [*header, "median call, ms", "longest call, ms"], rows)
    return missed + [
        f"a {status} costs {ratio:.2f} times as much with ten times the entries"
        for status, ratio in growth.items()
        if ratio >= MAX_GROWTH
    ]
