"""Caching by row: real batches on MiniLM beside Triton's own cache, and the cost of cached rows.

Exits 1 on a missed target.
"""

import csv
import gzip
from collections import defaultdict
from itertools import islice

import click
import numpy as np
from tritonclient.grpc import InferenceServerClient

from loadtest.benchmarks.bench import run_section
from loadtest.benchmarks.rounds import Plan, split_cores
from loadtest.report import exit_on_missed, expect, print_table, timed
from loadtest.studies.minilm_model import NAME, embed, minilm_triton
from loadtest.testbed.process import GatewayProcess

MIN_SHARE = 0.9
MIN_SPEED_UP = 3.0
RTOL, ATOL = 1e-3, 1e-4
BLOCK = 100
"""The two routes take turns by this many batches, so that both meet the same noise."""


def read_batches(path, limit):
    """One batch for each date, country and state, in the order of the file."""
    batches = defaultdict(list)
    try:
        with gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
            for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
                batches[row["Date"], row["Country"], row["State"]].append(row["Query"])
    except (gzip.BadGzipFile, KeyError):
        batches.clear()
    if not batches:
        columns = "Date, Country, State and Query"
        raise click.UsageError(f"{path} must be a gzipped TSV file with rows of {columns}")
    return list(islice(batches.values(), limit))


def send(client, block):
    return np.concatenate([embed(client, texts).as_numpy("embedding") for texts in block])


def real_batches(batches):
    """The gateway has a Triton of its own, so that neither route fills the other's cache."""
    rule = {"match": NAME, "rows": True}
    seconds, differing, largest = np.zeros(2), 0, 0.0
    with (
        minilm_triton(own_cache=True) as caching,
        minilm_triton() as plain,
        GatewayProcess("--upstream", plain.address, config={"models": [rule]}) as gateway,
        InferenceServerClient(caching.address) as direct,
        InferenceServerClient(plain.address) as behind,
        InferenceServerClient(gateway.address) as cached,
    ):
        for client in (direct, behind):
            embed(client, ["the first call loads the weights"])
        for start in range(0, len(batches), BLOCK):
            block = batches[start : start + BLOCK]
            took, (expected, got) = zip(
                *(timed(send, client, block) for client in (direct, cached)), strict=True
            )
            seconds += took
            differing += (~np.isclose(got, expected, RTOL, ATOL).all(axis=1)).sum()
            largest = max(largest, np.abs(got - expected).max())
        rows, metrics = sum(map(len, batches)), gateway.metrics()
        expect("rows that the gateway counted", metrics.total("infercache_rows_total"), rows)
        share = metrics.total("infercache_rows_hit_total") / rows
        their_hits = caching.cache_hits(NAME)

    speed_up = seconds[0] / seconds[1]
    table = [
        ["batches, rows", f"{len(batches):,}, {rows:,}"],
        ["batches from Triton's own cache", f"{their_hits / len(batches):.1%}"],
        ["rows from the gateway's cache", f"{share:.1%}"],
        ["rows beyond the tolerance", differing],
        ["largest difference", f"{largest:.1e}"],
        ["total: Triton with its cache, gateway", f"{seconds[0]:.1f} s, {seconds[1]:.1f} s"],
        ["speed-up", f"{speed_up:.1f}"],
    ]
    print_table("MiniLM by rows", ["measure", "value"], table)
    targets = {
        f"{share:.1%} of rows came from the cache, under {MIN_SHARE:.0%}": share < MIN_SHARE,
        f"{differing} rows differ from the direct ones": differing,
        f"a speed-up of {speed_up:.1f}, under {MIN_SPEED_UP}": speed_up < MIN_SPEED_UP,
    }
    return [target for target, missed in targets.items() if missed]


@click.command(help=__doc__)
@click.argument("queries_file", type=click.Path(exists=True, dir_okay=False))
@click.option("--limit", type=click.IntRange(1), help="Send only the first so many batches.")
@click.option("--section", type=click.Choice(["batches", "cost"]), help="Both by default.")
def main(queries_file, limit, section):
    missed = []
    if section != "cost":
        missed += real_batches(read_batches(queries_file, limit))
    if section != "batches":
        missed += run_section("rows", Plan(split_cores()))
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
