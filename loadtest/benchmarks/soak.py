"""Checks that a full cache stays the same size and speed. Exits 1 on a missed target."""

import contextlib
from dataclasses import replace
from functools import partial
from statistics import mean, median

import click

from loadtest.benchmarks import proofs
from loadtest.benchmarks.bench import sections_option
from loadtest.benchmarks.footprint import MAX_RATIO
from loadtest.benchmarks.resident import resident
from loadtest.benchmarks.rounds import Plan, split_cores
from loadtest.benchmarks.scale import ten_times_the_entries
from loadtest.benchmarks.servers import FixedUpstream, HAProxy
from loadtest.payloads import CONNECTIONS, PAYLOADS
from loadtest.report import exit_on_missed, print_table

MB, MIB = 10**6, 1 << 20
PAYLOAD = replace(PAYLOADS["string"], streams=20 // CONNECTIONS)
ROUNDS, CALLS = 10, 10_000
TURNS = 5
MAX_GROWTH = 2 * MB
MAX_SLOWDOWN = 1.25
TINY_REPLY = 16


@contextlib.contextmanager
def _gateway(plan, budget, reply_bytes):
    with (
        FixedUpstream(PAYLOAD.name, reply_bytes) as upstream,
        plan.gateway(upstream, caches={"local": {"size": budget}}) as gateway,
    ):
        yield gateway, upstream


def _turn_over(gateway, upstream, calls, times):
    """Sends batches of calls until it has evicted `times` as many entries as it holds."""
    while True:
        proofs.misses(gateway, upstream, PAYLOAD, calls)
        total = gateway.metrics().total
        if total("nv_cache_num_evictions") > times * total("nv_cache_num_entries"):
            return


def _round(gateway, haproxy, upstream):
    """Seconds, and CPU a call for each. They take turns, so the machine's drift slows both."""
    ours, theirs = [], []
    for _ in range(TURNS):
        ours.append(proofs.misses(gateway, upstream, PAYLOAD, CALLS // TURNS))
        theirs.append(proofs.forwarded(haproxy, upstream, PAYLOAD, CALLS))
    cpu = (mean(run.cpu for run in runs) for runs in (ours, theirs))
    return sum(run.seconds for run in ours), *cpu


def growth(plan, budget):
    with (
        _gateway(plan, budget, TINY_REPLY) as (gateway, upstream),
        HAProxy(upstream.address, plan.server_prefix) as haproxy,
    ):
        _turn_over(gateway, upstream, 2000, times=0)
        proofs.forwarded(haproxy, upstream, PAYLOAD, CALLS)
        full, rows, costs, grown = resident(gateway), [], [], []
        for number in range(1, ROUNDS + 1):
            seconds, ours, theirs = _round(gateway, haproxy, upstream)
            costs.append(ours / theirs)
            grown.append(resident(gateway) - full)
            speed = [f"{CALLS / seconds:,.0f}", f"{ours * 1e6:.0f}", f"{costs[-1]:.2f}"]
            rows.append([number, *speed, f"{grown[-1] / MB:.2f}"])
    header = ["round", "calls/s", "CPU µs/call", "÷ HAProxy's", "growth, MB"]
    print_table("A full cache", header, rows)
    missed = []
    if max(grown) >= MAX_GROWTH:
        missed.append(f"resident memory grew by {max(grown) / MB:.2f} MB")
    if (slowdown := median(costs[-3:]) / median(costs[:3])) > MAX_SLOWDOWN:
        missed.append(f"a call cost {slowdown:.2f} times as much in the later rounds")
    return missed


def budgets(plan):
    rows, missed = [], []
    for reply_bytes, budget, calls in ((TINY_REPLY, 32 * MIB, 5000), (MB, 256 * MIB, 500)):
        with _gateway(plan, budget, reply_bytes) as (gateway, upstream):
            idle = resident(gateway)
            _turn_over(gateway, upstream, calls, times=2)
            peak = resident(gateway, "VmHWM")
        ratio = (peak - idle) / budget
        sizes = [f"{size / MIB:.0f}" for size in (budget, idle, peak)]
        rows.append([f"{reply_bytes:,}", *sizes, f"{ratio:.2f}"])
        if ratio > MAX_RATIO:
            missed.append(f"answers of {reply_bytes:,} B took {ratio:.2f} times the budget")
    header = ["answer, B", "budget, MiB", "idle, MiB", "peak, MiB", "peak less idle, ÷ budget"]
    print_table("Resident memory", header, rows)
    return missed


@click.command(help=__doc__)
@sections_option(["growth", "budget", "scale"])
@click.option(
    "--mib", type=click.IntRange(1), default=256, show_default=True, help="Cache size for growth."
)
def main(sections, mib):
    plan = Plan(split_cores())
    runs = {
        "growth": partial(growth, budget=mib * MIB),
        "budget": budgets,
        "scale": ten_times_the_entries,
    }
    exit_on_missed([target for name in sections for target in runs[name](plan)])


if __name__ == "__main__":
    main()
