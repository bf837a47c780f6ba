"""Measures the memory store alone: its resident memory against its budget, and its cost per call.

Exits 1 if the memory is over 1.25 times the budget.
"""

import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from loadtest.report import exit_on_missed, print_table

KEY_BYTES = 16
MAX_RATIO = 1.25
TURNOVERS = 3
"""Hash tables grow past their first size under churn, so a store that is only full looks small."""


def private_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure(entries, body_bytes):
    """Resident bytes and budget, then the mean seconds of a put that evicts and of a hit."""
    idle = private_bytes()
    store = MemoryStore(entries * MemoryStore(1).weight(KEY_BYTES + body_bytes))

    def put(numbers):
        start = time.perf_counter()
        for number in numbers:
            now = time.time()
            key, body = number.to_bytes(KEY_BYTES), b"x" * body_bytes
            store.put(Entry(key, "model", b"0", body, now, now + 1e4, now + 2e4, 1.0), now)
        return (time.perf_counter() - start) / len(numbers)

    put(range(entries))
    total = entries * (1 + TURNOVERS)
    put_seconds = put(range(entries, total))
    resident = private_bytes() - idle

    numbers = random.Random(0).choices(range(total - entries, total), k=200_000)
    keys, now = [number.to_bytes(KEY_BYTES) for number in numbers], time.time()
    start = time.perf_counter()
    hits = sum(store.get(key, now) is not None for key in keys)
    return resident, store.capacity, put_seconds, (time.perf_counter() - start) / hits


@click.command(help=__doc__)
@click.option(
    "--case",
    "cases",
    type=(click.IntRange(4), click.IntRange(2)),
    multiple=True,
    default=[(100_000, 64), (1_000_000, 64), (100_000, 1600), (256, 1 << 20)],
    metavar="ENTRIES BODY_BYTES",
    help="Repeat it for several.",
)
def main(cases):
    rows, missed = [], []
    for entries, body_bytes in cases:
        # A process each, because freed memory stays resident.
        with ProcessPoolExecutor(1) as pool:
            resident, budget, *seconds = pool.submit(measure, entries, body_bytes).result()
        ratio = resident / budget
        overhead = resident / entries - KEY_BYTES - body_bytes
        costs = [f"{each * 1e6:.2f}" for each in seconds]
        rows.append([f"{entries:,}", f"{body_bytes:,}", f"{overhead:,.0f}", f"{ratio:.2f}", *costs])
        if ratio > MAX_RATIO:
            missed.append(f"{entries:,} entries of {body_bytes:,} B: {ratio:.2f} times the budget")
    header = ["entries", "body, B", "overhead, B", "resident ÷ budget", "put, µs", "hit, µs"]
    print_table("The memory store", header, rows)
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
