"""Replays public traces through the eviction policy, beside LRU, and compares hit ratios."""

import argparse
import csv
import gzip
from collections import OrderedDict
from pathlib import Path
from statistics import mean

from infercache_backends.memory.eviction import Gdsf
from infercache_backends.memory.slots import new_slots
from infercache_backends.memory.store import MAX_ENTRY_SHARE
from loadtest.report import exit_on_missed, print_table
from loadtest.studies.replay_live import live_hits

CAPACITIES = {
    "nasa": (1_396_404, 13_964_049),
    "scarab_recs": (2_891_284, 28_912_844),
    "orm_busy": (902_103, 9_021_030),
}
MIN_MEAN = 65.0
MAX_POINTS_UNDER_LRU = 2.0
MAX_POINTS_BETWEEN_WORKERS = 1.0


def read_trace(path):
    with gzip.open(path, "rt", newline="") as lines:
        return [(row["key"], int(row["size"])) for row in csv.DictReader(lines)]


def gdsf_hits(trace, capacity):
    """Admits as the memory store does, but with no overhead per entry and equal costs."""
    table, slots, sizes, used, hits = new_slots(), {}, {}, 0, 0
    policy = Gdsf(table)
    for key, size in trace:
        if key not in slots:
            slots[key] = table.append()
        if (slot := slots[key]) in sizes:
            policy.touch(slot)
            hits += 1
        elif size <= capacity * MAX_ENTRY_SHARE:
            used += size
            while used > capacity:
                policy.evict(victim := policy.victim())
                used -= sizes.pop(victim)
            sizes[slot] = size
            policy.add(slot, max(size, 1), cost=1.0)
    return hits


def lru_hits(trace, capacity):
    held, used, hits = OrderedDict(), 0, 0
    for key, size in trace:
        if key in held:
            held.move_to_end(key)
            hits += 1
        elif size <= capacity:
            used += size
            while used > capacity:
                used -= held.popitem(last=False)[1]
            held[key] = size
    return hits


def main():
    parser = argparse.ArgumentParser(prog="python -m loadtest.studies.replay", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of TRACE.csv.gz, with columns key,size")
    parser.add_argument(
        "--workers",
        action="store_true",
        help="compare real gateways of one and two workers instead",
    )
    folder = (arguments := parser.parse_args()).data
    paths = {name: folder / f"{name}.csv.gz" for name in CAPACITIES}
    if absent := [path.name for path in paths.values() if not path.is_file()]:
        parser.error(f"{folder} lacks {', '.join(absent)}; docs/benchmarks.md names the sources")
    exit_on_missed((compare_workers if arguments.workers else compare_policies)(paths))


def compare_workers(paths):
    rows, missed = [], []
    for name, path in paths.items():
        trace = read_trace(path)
        for capacity in CAPACITIES[name]:
            one, two = (100 * live_hits(trace, capacity, count) / len(trace) for count in (1, 2))
            rows.append([name, f"{capacity:,}", f"{one:.2f}", f"{two:.2f}"])
            if abs(one - two) > MAX_POINTS_BETWEEN_WORKERS:
                missed.append(f"{name} at {capacity:,} bytes differs by {one - two:.2f} points")
    print_table(
        "Hit ratio, per cent", ["trace", "capacity, bytes", "one process", "two workers"], rows
    )
    return missed


def compare_policies(paths):
    rows, ratios, missed = [], [], []
    for name, path in paths.items():
        trace = read_trace(path)
        for capacity in CAPACITIES[name]:
            lru, gdsf = (100 * hits(trace, capacity) / len(trace) for hits in (lru_hits, gdsf_hits))
            ratios.append((lru, gdsf))
            rows.append([name, f"{capacity:,}", f"{lru:.2f}", f"{gdsf:.2f}"])
            if gdsf < lru - MAX_POINTS_UNDER_LRU:
                missed.append(f"{name} at {capacity:,} bytes is {lru - gdsf:.2f} points under LRU")
    lru, gdsf = map(mean, zip(*ratios, strict=True))
    rows.append(["mean", "", f"{lru:.2f}", f"{gdsf:.2f}"])
    if gdsf < MIN_MEAN:
        missed.append(f"the mean hit ratio is {gdsf:.2f}, under {MIN_MEAN}")
    print_table("Hit ratio, per cent", ["trace", "capacity, bytes", "LRU", "infercache"], rows)
    return missed


if __name__ == "__main__":
    main()
