"""Hits in the gateway beside hits in Triton's own local cache: throughput, CPU and latency."""

from contextlib import contextmanager
from functools import partial

import numpy as np

from loadtest.benchmarks import h2load
from loadtest.benchmarks.measure import calls_that_fill, compare, expect
from loadtest.report import InvalidRun, print_table
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton

MIN_RATIO = 2.0
MIN_LATENCY_CALLS = 100


@contextmanager
def warm_servers(plan, payloads):
    """Triton and a gateway in front of it, on one core, each with every answer in its cache."""
    models = [payload.triton_model() for payload in payloads]
    flags = ["--cache-config", f"local,size={64 << 20}"]
    with (
        Triton(models, flags=flags, prefix=plan.server_prefix) as triton,
        GatewayProcess(
            "--upstream", triton.address, "--model", "*", prefix=plan.server_prefix
        ) as gateway,
    ):
        for payload in payloads:
            for server in (triton, gateway):
                h2load.one_by_one(server.address, payload, 2)
        yield triton, gateway


def triton_hits(triton, send, payload, calls):
    """Send calls to Triton, and prove from its statistics that its cache answered them all."""
    hits, executions = triton.cache_hits(payload.name), triton.executions(payload.name)
    result = send(triton.address, payload, calls)
    expect("executions in Triton", triton.executions(payload.name) - executions, 0)
    # The gateway may add one of its own, to verify an answer.
    if (counted := triton.cache_hits(payload.name) - hits) < calls:
        raise InvalidRun(f"Triton counted {counted:,} hits for {calls:,} calls")
    return result


def gateway_hits(gateway, send, payload, calls):
    """Send calls to the gateway, and prove from its metrics that they were all hits."""
    before = gateway.metrics()
    result = send(gateway.address, payload, calls)
    after = gateway.metrics()
    for name, labels, expected in [
        ("infercache_requests_total", {"model": payload.name, "status": "hit"}, calls),
        ("nv_cache_num_hits", {}, calls),
        ("nv_cache_num_misses", {}, 0),
    ]:
        expect(name, after.total(name, **labels) - before.total(name, **labels), expected)
    return result


def _loads(triton, gateway, send, payload):
    return {
        triton: partial(triton_hits, triton, send, payload),
        gateway: partial(gateway_hits, gateway, send, payload),
    }


def throughput(plan, payloads):
    rows, missed = [], []
    with warm_servers(plan, payloads) as servers:
        for payload in payloads:
            theirs, ours = compare(plan, payload, _loads(*servers, h2load.saturate, payload))
            ratio = ours.per_second / theirs.per_second
            rates = [f"{side.per_second:,.0f}" for side in (theirs, ours)]
            cpu = [f"{side.cpu_per_call * 1e6:,.0f}" for side in (theirs, ours)]
            rows.append([payload.label, *rates, f"{ratio:.2f}", *cpu])
            if ratio < MIN_RATIO:
                missed.append(f"{payload.name} hits: {ratio:.2f} times Triton's, under {MIN_RATIO}")
    header = ["request", "Triton, hits/s", "infercache, hits/s", "ratio"]
    print_table("Hits", [*header, "Triton, CPU µs/hit", "infercache, CPU µs/hit"], rows)
    return missed


def _percentiles(plan, load):
    calls = calls_that_fill(plan.seconds, lambda calls: sum(load(calls)), at_least=4)
    return np.percentile(load(max(calls, MIN_LATENCY_CALLS)), [50, 99])


def latency(plan, payloads):
    rows = []
    with warm_servers(plan, payloads) as servers:
        for payload in payloads:
            loads = _loads(*servers, h2load.one_by_one, payload).values()
            times = [seconds for load in loads for seconds in _percentiles(plan, load)]
            rows.append([payload.label, *(f"{seconds * 1e6:,.0f}" for seconds in times)])
    header = ["request", "Triton p50", "Triton p99", "infercache p50", "infercache p99"]
    print_table("Hit latency at one call in flight, µs", header, rows)
    return []
