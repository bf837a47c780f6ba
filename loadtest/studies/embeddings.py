"""Sends real queries in batches to MiniLM in llama.cpp, directly and through an embeddings route.

Exits 1 on a missed target.
"""

from collections import defaultdict

import click
import numpy as np
import openai

from loadtest.report import exit_on_missed, expect, print_table, timed
from loadtest.studies.minilm import read_queries
from loadtest.testbed.embeddings import EmbeddingsServer
from loadtest.testbed.process import GatewayProcess

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 8
MIN_SHARE = 0.9
BLOCK = 50
"""The two ways take turns by this many batches, so that both meet the same noise."""


def client_of(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http).embeddings


def send(client, batches):
    """Every vector, and the tokens that the responses count."""
    replies = [client.create(model="embedder", input=batch) for batch in batches]
    vectors = [item.embedding for reply in replies for item in reply.data]
    return np.array(vectors, np.float32), sum(reply.usage.total_tokens for reply in replies)


def new_in_each(batches):
    """The smaller batches that are left once every repeat is taken out."""
    seen = set()
    for batch in batches:
        if new := [query for query in dict.fromkeys(batch) if query not in seen]:
            seen.update(new)
            yield new


def batching_noise(queries, vectors):
    """The most by which the model's own vectors for one query differ, from batch to batch."""
    by_query = defaultdict(list)
    for query, vector in zip(queries, vectors, strict=True):
        by_query[query].append(vector)
    return max(np.ptp(each, axis=0).max() for each in by_query.values())


@click.command(help=__doc__)
@click.argument("queries_file", type=click.Path(exists=True, dir_okay=False))
@click.option("--limit", type=click.IntRange(1), help="Send only the first so many queries.")
def main(queries_file, limit):
    queries = read_queries(queries_file, limit)
    batches = [queries[start : start + BATCH] for start in range(0, len(queries), BATCH)]
    seconds, tokens, vectors = np.zeros(2), np.zeros(2, int), ([], [])
    with EmbeddingsServer(REPOSITORY) as alone, EmbeddingsServer(REPOSITORY) as behind:
        flags = "--http-upstream", behind.url, "--embeddings-route", "/v1/embeddings"
        with GatewayProcess(*flags, rest=True) as gateway:
            clients = client_of(alone), client_of(gateway)
            for start in range(0, len(batches), BLOCK):
                for way, client in enumerate(clients):
                    took, (found, counted) = timed(send, client, batches[start : start + BLOCK])
                    seconds[way] += took
                    tokens[way] += counted
                    vectors[way].append(found)
        # The model's noise depends on a batch's size, so it is also asked for these directly.
        smaller = list(new_in_each(batches))
        in_smaller, _ = send(clients[0], smaller)
        asked = queries + [query for batch in smaller for query in batch]
        for server in (alone, behind):
            server.stop()  # its log is then whole
        expect("inputs that the lone server embedded", alone.inputs_embedded(), len(asked))
        share = 1 - behind.inputs_embedded() / len(queries)

    direct, cached = map(np.concatenate, vectors)
    largest, noise = np.abs(cached - direct).max(), batching_noise(asked, [*direct, *in_smaller])
    table = [
        ["batches, inputs", f"{len(batches):,}, {len(queries):,}"],
        ["inputs that never reached the model", f"{share:.1%}"],
        ["largest difference from the direct vector", f"{largest:.1e}"],
        ["the model's own batching noise", f"{noise:.1e}"],
        ["`usage` in all: direct, gateway", f"{tokens[0]:,}, {tokens[1]:,}"],
        ["total: direct, gateway", f"{seconds[0]:.1f} s, {seconds[1]:.1f} s"],
    ]
    print_table("MiniLM behind an embeddings route", ["measure", "value"], table)
    targets = {
        f"{share:.1%} of inputs never reached the model, under {MIN_SHARE:.0%}": share < MIN_SHARE,
        f"a difference of {largest:.1e}, over the noise of {noise:.1e}": largest > noise,
    }
    exit_on_missed([target for target, missed in targets.items() if missed])


if __name__ == "__main__":
    main()
