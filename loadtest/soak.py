"""Checks that a full cache stays the same size and speed. Exits 1 on a missed target."""

import contextlib
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from loadtest.bench import some_of
from loadtest.footprint import MAX_RATIO
from loadtest.measure import cpu_seconds, split_cores
from loadtest.misses import ModuleServer, gateway_misses
from loadtest.payloads import CONNECTIONS, PAYLOADS
from loadtest.report import exit_on_missed, print_table
from loadtest.scale import ten_times_the_entries
from tests.support.process import GatewayProcess

MB, MIB = 10**6, 1 << 20
PAYLOAD = replace(PAYLOADS["string"], streams=20 // CONNECTIONS)
ROUNDS, CALLS = 10, 10_000
MAX_GROWTH = 2 * MB
MAX_SLOWDOWN = 1.25
TINY_REPLY = 16


def _memory(gateway, field="VmRSS"):
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


@contextlib.contextmanager
def _gateway(prefix, budget, reply_bytes):
    with (
        ModuleServer("sized_upstream", PAYLOAD.name, str(reply_bytes)) as upstream,
        GatewayProcess(
            *("--upstream", upstream.address, "--model", "*"),
            *("--cache-config", f"local,size={budget}"),
            prefix=prefix,
        ) as gateway,
    ):
        yield gateway


def _turn_over(gateway, calls, times):
    """Sends batches of calls until it has evicted `times` as many entries as it holds."""
    while True:
        gateway_misses(gateway, PAYLOAD, calls)
        total = gateway.metrics().total
        if total("nv_cache_num_evictions") > times * total("nv_cache_num_entries"):
            return


def growth(prefix, budget):
    with _gateway(prefix, budget, TINY_REPLY) as gateway:
        _turn_over(gateway, 2000, times=0)
        full, rows, costs, grown = _memory(gateway), [], [], []
        for number in range(1, ROUNDS + 1):
            before = cpu_seconds(gateway.pid)
            rate = CALLS / gateway_misses(gateway, PAYLOAD, CALLS)
            costs.append((cpu_seconds(gateway.pid) - before) / CALLS)
            grown.append(_memory(gateway) - full)
            rows.append([number, f"{rate:,.0f}", f"{costs[-1] * 1e6:.0f}", f"{grown[-1] / MB:.2f}"])
    print_table("A full cache", ["round", "calls/s", "CPU µs/call", "growth, MB"], rows)
    missed = []
    if max(grown) >= MAX_GROWTH:
        missed.append(f"resident memory grew by {max(grown) / MB:.2f} MB")
    # Other work on the machine only ever adds time, so the best of three is the truest.
    if (slowdown := min(costs[-3:]) / min(costs[:3])) > MAX_SLOWDOWN:
        missed.append(f"a call cost {slowdown:.2f} times as much in the later rounds")
    return missed


def budgets(prefix):
    rows, missed = [], []
    for reply_bytes, budget, calls in ((TINY_REPLY, 32 * MIB, 5000), (MB, 256 * MIB, 500)):
        with _gateway(prefix, budget, reply_bytes) as gateway:
            idle = _memory(gateway)
            _turn_over(gateway, calls, times=2)
            peak = _memory(gateway, "VmHWM")
        ratio = (peak - idle) / budget
        sizes = [f"{size / MIB:.0f}" for size in (budget, idle, peak)]
        rows.append([f"{reply_bytes:,}", *sizes, f"{ratio:.2f}"])
        if ratio > MAX_RATIO:
            missed.append(f"answers of {reply_bytes:,} B took {ratio:.2f} times the budget")
    header = ["answer, B", "budget, MiB", "idle, MiB", "peak, MiB", "peak less idle, ÷ budget"]
    print_table("Resident memory", header, rows)
    return missed


@click.command(help=__doc__)
@some_of("--section", ["growth", "budget", "scale"])
@click.option(
    "--mib", type=click.IntRange(1), default=16, show_default=True, help="Cache size for growth."
)
def main(sections, mib):
    prefix = split_cores()
    runs = {
        "growth": partial(growth, budget=mib * MIB),
        "budget": budgets,
        "scale": ten_times_the_entries,
    }
    exit_on_missed([target for name in sections for target in runs[name](prefix)])


if __name__ == "__main__":
    main()
