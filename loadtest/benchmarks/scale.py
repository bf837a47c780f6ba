"""What ten times the entries do to the cost of a hit and of an insert, and to a purge."""

import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import median

import grpc

from loadtest.benchmarks import unique_load
from loadtest.benchmarks.filled_gateway import FilledGateway
from loadtest.benchmarks.measure import cpu_seconds, expect, timed
from loadtest.benchmarks.misses import ModuleServer
from loadtest.payloads import MODEL_INFER, PAYLOADS
from loadtest.report import InvalidRun, print_table
from loadtest.testbed.process import run_infercache, wait_until

SIZES = (100_000, 1_000_000)
ROUNDS, CALLS = 4, 10_000
MAX_GROWTH = 1.5
MAX_PAUSE = 0.1
PAYLOAD = PAYLOADS["string"]


def _entries(gateway):
    return gateway.metrics().total("nv_cache_num_entries")


def _send_from_a_fork(address, payload, calls):
    """The fork uses up no serial numbers here, so the next load repeats its requests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(unique_load.saturate, address, payload, calls).result()


def _cpu_for(gateway, status, send):
    counted, before = gateway.requests(status=status), cpu_seconds(gateway.pid)
    send(gateway.address, PAYLOAD, CALLS)
    spent = cpu_seconds(gateway.pid) - before
    expect(f"calls counted as {status}", gateway.requests(status=status) - counted, CALLS)
    return spent


def _costs(gateways):
    """CPU seconds a call, by gateway and status."""
    costs = Counter()
    for _ in range(ROUNDS):
        for gateway in gateways:
            for status, send in (("miss", _send_from_a_fork), ("hit", unique_load.saturate)):
                costs[gateway, status] += _cpu_for(gateway, status, send) / (ROUNDS * CALLS)
    return costs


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


def ten_times_the_entries(prefix):
    with (
        ModuleServer("cheap_upstream", PAYLOAD.name) as upstream,
        FilledGateway(upstream.address, PAYLOAD.name, SIZES[0], prefix) as small,
        FilledGateway(upstream.address, PAYLOAD.name, SIZES[1], prefix) as large,
    ):
        costs = _costs([small, large])
        rows, missed = [], []
        for gateway, size in zip((small, large), SIZES, strict=True):
            if (held := _entries(gateway)) < 0.95 * size:
                raise InvalidRun(f"the cache holds {held:,.0f} entries, not about {size:,}")
            sweep, waits = _calls_during_purge(gateway)
            cpu = [f"{costs[gateway, status] * 1e6:.0f}" for status in ("hit", "miss")]
            calls = [f"{pick(waits) * 1e3:.1f}" for pick in (median, max)]
            rows.append([f"{size:,}", *cpu, f"{sweep:.1f}", *calls])
            if max(waits) > MAX_PAUSE:
                missed.append(f"a purge of {size:,} entries held a call for {max(waits):.2f} s")
    growth = {status: costs[large, status] / costs[small, status] for status in ("hit", "miss")}
    rows.append(["ratio", *(f"{ratio:.2f}" for ratio in growth.values()), "", "", ""])
    header = ["entries", "hit, CPU µs", "miss and insert, CPU µs", "purge: sweep, s"]
    print_table("Ten times the entries", [*header, "median call, ms", "longest call, ms"], rows)
    return missed + [
        f"a {status} costs {ratio:.2f} times as much with ten times the entries"
        for status, ratio in growth.items()
        if ratio >= MAX_GROWTH
    ]
