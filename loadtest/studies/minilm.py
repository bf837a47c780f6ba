"""Sends real queries one by one to MiniLM in Triton, directly and through the gateway.

Exits 1 if any reply differs.
"""

import csv
import gzip
from itertools import islice
from statistics import median

import click
from tritonclient.grpc import InferenceServerClient

from loadtest.report import exit_on_missed, expect, print_table, timed
from loadtest.studies.minilm_model import NAME, embed, minilm_triton
from loadtest.testbed.process import GatewayProcess

BLOCK = 500
"""The two routes take turns by this many queries, so that both meet the same noise."""


def read_queries(path, limit):
    try:
        with gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
            rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
            queries = [row["Query"] for row in islice(rows, limit)]
    except (gzip.BadGzipFile, KeyError):
        queries = []
    if not queries:
        raise click.UsageError(f"{path} must be a gzipped TSV file with a Query column and rows")
    return queries


def send(client, numbered_queries, times):
    replies = []
    for number, query in numbered_queries:
        seconds, result = timed(embed, client, [query], str(number))
        times.append(seconds)
        replies.append(result.get_response())
    return replies


@click.command(help=__doc__)
@click.argument("queries_file", type=click.Path(exists=True, dir_okay=False))
@click.option("--limit", type=click.IntRange(1), help="Send only the first so many queries.")
def main(queries_file, limit):
    queries = read_queries(queries_file, limit)
    direct_times, gateway_times, differing = [], [], 0
    with (
        minilm_triton() as triton,
        GatewayProcess("--upstream", triton.address, "--model", NAME) as gateway,
        InferenceServerClient(triton.address) as direct,
        InferenceServerClient(gateway.address) as cached,
    ):
        embed(direct, ["the first call loads the weights"])
        numbered = enumerate(queries)
        while block := list(islice(numbered, BLOCK)):
            expected = send(direct, block, direct_times)
            replies = send(cached, block, gateway_times)
            differing += sum(a != b for a, b in zip(expected, replies, strict=True))
        expect("calls that the gateway counted", gateway.requests(model=NAME), len(queries))
        hits = gateway.requests(model=NAME, status="hit")

    routes = (direct_times, gateway_times)
    rows = [
        ["queries (distinct)", f"{len(queries):,} ({len(set(queries)):,})"],
        ["replies that differ", differing],
        ["hit ratio", f"{hits / len(queries):.1%}"],
        ["total: direct, gateway", ", ".join(f"{sum(times):.1f} s" for times in routes)],
        ["median: direct, gateway", ", ".join(f"{median(times) * 1e3:.2f} ms" for times in routes)],
        ["speed-up", f"{sum(direct_times) / sum(gateway_times):.1f}"],
    ]
    print_table("MiniLM", ["measure", "value"], rows)
    exit_on_missed([f"{differing} replies differ from the direct ones"] if differing else [])


if __name__ == "__main__":
    main()
