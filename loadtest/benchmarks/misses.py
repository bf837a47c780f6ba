"""The price of the gateway when nothing repeats, beside a plain grpc.aio byte relay."""

import socket
import sys
from functools import partial

from loadtest.benchmarks import unique_load
from loadtest.benchmarks.measure import compare, expect
from loadtest.report import print_table
from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess, ServerProcess, free_port

MIN_RATIO = 1.3
CACHE_SIZE = 4 << 20
"""Small, so that the cache fills and misses pay for eviction too."""


class ModuleServer(ServerProcess):
    """A module of this package that serves on the address given as its first argument."""

    def __init__(self, module, *arguments, prefix=()):
        super().__init__(prefix=prefix, env={"PYTHONPATH": str(ROOT)})
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._command = [sys.executable, "-m", f"loadtest.{module}", self.address, *arguments]

    def command(self):
        return self._command

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def gateway_misses(gateway, payload, calls):
    """Send unique calls, and prove from the metrics that each was a miss whose answer was kept."""
    before = gateway.metrics()
    seconds = unique_load.saturate(gateway.address, payload, calls)
    after = gateway.metrics()

    def growth(name, **labels):
        return after.total(name, **labels) - before.total(name, **labels)

    expect("misses", growth("infercache_requests_total", model=payload.name, status="miss"), calls)
    stored = growth("nv_cache_num_entries") + growth("nv_cache_num_evictions")
    expect("answers stored", stored, calls)
    return seconds


def _compare(plan, payload):
    with (
        ModuleServer("cheap_upstream", payload.name) as upstream,
        ModuleServer("byte_relay", upstream.address, prefix=plan.server_prefix) as relay,
        GatewayProcess(
            *("--upstream", upstream.address, "--model", "*"),
            *("--cache-config", f"local,size={CACHE_SIZE}"),
            prefix=plan.server_prefix,
        ) as gateway,
    ):
        loads = {
            relay: partial(unique_load.saturate, relay.address, payload),
            gateway: partial(gateway_misses, gateway, payload),
        }
        return compare(plan, payload, loads)


def throughput(plan, payloads):
    rows, missed = [], []
    for payload in payloads:
        theirs, ours = _compare(plan, payload)
        ratio = ours.per_second / theirs.per_second
        rates = [f"{side.per_second:,.0f}" for side in (theirs, ours)]
        busy = [f"{side.busy:.0%}" for side in (theirs, ours)]
        rows.append([payload.label, *rates, f"{ratio:.2f}", *busy])
        if ratio < MIN_RATIO:
            missed.append(f"{payload.name} misses: {ratio:.2f} times the relay, under {MIN_RATIO}")
    header = ["request", "relay, calls/s", "infercache, calls/s", "ratio"]
    print_table("Misses", [*header, "relay, core busy", "infercache, core busy"], rows)
    return missed
