"""Replays Mooncake's conversation trace through the gateway's prefix router, beside round robin.

The replicas are simulated: each is an LRU of prefix blocks. The router is not told what they hold.
"""

import argparse
import gzip
import json
from collections import Counter, OrderedDict, deque
from itertools import cycle, takewhile
from pathlib import Path

from infercache.config.prefixes import TOKEN_BYTES, Prompt
from infercache.upstream.prefixes.router import WINDOW_PER_REPLICA, PrefixRouter, marks_of
from loadtest.report import exit_on_missed, print_table

REPLICAS, BLOCKS_PER_REPLICA, TOKENS_PER_BLOCK = 4, 4000, 512
WINDOW = WINDOW_PER_REPLICA * REPLICAS
MIN_REUSED, MAX_LOAD = 24.0, 1.25


def read_trace(path):
    """Each request's blocks, and its length in tokens."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    return [(record["hash_ids"], record["input_length"]) for record in records]


def round_robin():
    turns = cycle(range(REPLICAS))
    return lambda _blocks, _tokens: next(turns)


def by_prefix():
    router, idle = PrefixRouter(), {str(replica): 0 for replica in range(REPLICAS)}

    def place(blocks, tokens):
        # The trace has no tokens, so a block's id stands for each of its own.
        prompt = b"".join(Prompt.prefix([block]).data * TOKENS_PER_BLOCK for block in blocks)
        marks = marks_of(prompt[: tokens * TOKEN_BYTES])
        replica = router.choose(marks, idle)
        router.note(replica, marks, list(idle))
        return int(replica)

    return place


def replay(trace, place):
    """Blocks reused, per cent; the busiest replica's load in any window, and in all."""
    caches = [OrderedDict() for _ in range(REPLICAS)]
    recent, totals, reused, peak = deque(maxlen=WINDOW), Counter(), 0, 0
    for blocks, tokens in trace:
        replica = place(blocks, tokens)
        cache = caches[replica]
        reused += len(list(takewhile(cache.__contains__, blocks)))
        for block in blocks:
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > BLOCKS_PER_REPLICA:
            cache.popitem(last=False)
        recent.append(replica)
        totals[replica] += 1
        peak = max(peak, recent.count(replica))
    return (
        100 * reused / sum(len(blocks) for blocks, _ in trace),
        peak * REPLICAS / WINDOW,
        max(totals.values()) * REPLICAS / len(trace),
    )


def main():
    parser = argparse.ArgumentParser(
        prog="python -m loadtest.studies.mooncake", description=__doc__
    )
    parser.add_argument("file", type=Path, help="the trace, as .jsonl or .jsonl.gz")
    path = parser.parse_args().file
    try:
        trace = read_trace(path)
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read {path} ({error!r}); docs/prefixes.md names the source")
    if len(trace) < WINDOW:
        parser.error(f"{path} has {len(trace)} requests; at least {WINDOW} are needed")

    results = {
        "round robin": replay(trace, round_robin()),
        "infercache": replay(trace, by_prefix()),
    }
    print_table(
        f"{len(trace):,} requests over {REPLICAS} simulated replicas",
        ["policy", "blocks reused", f"most load, any {WINDOW} requests", "most load, whole trace"],
        [[name, f"{r:.1f}%", f"{p:.2f}x", f"{w:.2f}x"] for name, (r, p, w) in results.items()],
    )
    reused, peak, _ = results["infercache"]
    missed = [f"{reused:.2f}% of blocks reused, under {MIN_REUSED}%"] * (reused < MIN_REUSED)
    missed += [f"a replica had {peak:.2f}x the mean load, over {MAX_LOAD}x"] * (peak > MAX_LOAD)
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
