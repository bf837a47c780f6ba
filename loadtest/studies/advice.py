"""Holds a gateway's advice against gateways that really have the other size, TTL or `rows`.

Exits 1 if any advice is more than two points off.
"""

import asyncio
from pathlib import Path

import click
import numpy as np
import uvloop

from infercache.app import Gateway
from infercache.config.caches import MIB
from infercache.config.settings import Settings
from infercache.config.units import format_duration, format_size
from infercache.frontends.sockets import address_of, bind
from infercache.telemetry.logs import configure_logging
from loadtest.report import exit_on_missed, print_table
from loadtest.studies.replay import CAPACITIES, read_trace
from loadtest.studies.replay_live import MODEL, SizedUpstream, call, connect, message_for
from loadtest.studies.rows import read_batches
from loadtest.testbed.calls import infer_request

MAX_POINTS = 2.0
SIZE, TTL, FACTOR = 8 * MIB, 256.0, 8
TRACE_SECONDS = 8192
"""The traces have no times, so each is spread evenly over this long, on the gateway's clock."""
ROW_BYTES = 1536
THINNED_LEVEL = 3
"""One key in eight. No trace is long enough to be sampled, so this shows what sampling costs. It
has no target: a gateway that samples keeps at least 131,072 lookups, and this 3,000 to 25,000."""
QUERIES = "bing_queries_by_state_2020-01.tsv.gz"


async def _play(messages, size, level, rule):
    upstream, port, now = SizedUpstream(), bind("127.0.0.1:0", "listen"), 0.0
    settings = {
        **dict.fromkeys(("listen", "http_listen", "admin_listen"), "127.0.0.1:0"),
        "upstreams": {"default": {"addresses": [address_of(port)]}},
        "caches": {"local": {"size": size}},
        "models": [{"match": "*", "verify_every": "never", **rule}],
    }
    gateway = Gateway(Settings.model_validate(settings), lambda: now)
    await upstream.listener.start(port)
    await gateway.start()
    gateway.runtime.trace.level, client = level, connect(gateway.address)
    try:
        for message in messages:
            now += TRACE_SECONDS / len(messages)
            await call(client, message)
        return upstream.rows, (await gateway.adviser.advise()).models[0]
    finally:
        client.close()
        await asyncio.gather(gateway.drain(), upstream.listener.drain(0))


def play(messages, size=SIZE, level=0, **rule):
    """How many rows reached the upstream, and the gateway's advice."""
    return uvloop.run(_play(messages, size, level, {"ttl": f"{TTL}s", **rule}))


def sizes_and_ttls(path):
    messages = [message_for(key, size) for key, size in read_trace(path)]
    advice = [play(messages, level=level)[1] for level in (0, THINNED_LEVEL)]
    for size in (SIZE // FACTOR, SIZE * FACTOR):
        told = [next(p.hit_ratio for p in each.by_size if p.size == size) for each in advice]
        yield f"size {format_size(size)}", 1 - play(messages, size)[0] / len(messages), told
    for ttl in (TTL / FACTOR, TTL * FACTOR):
        told = [next(p.hit_ratio for p in each.by_ttl if p.ttl == ttl) for each in advice]
        missed = play(messages, ttl=f"{ttl}s")[0]
        yield f"TTL {format_duration(ttl)}", 1 - missed / len(messages), told


def rows(path):
    batches = [
        np.array([text.encode() for text in texts], object) for texts in read_batches(path, None)
    ]
    requests = (infer_request(MODEL, {"text": texts}, id=str(ROW_BYTES)) for texts in batches)
    messages = [request.SerializeToString() for request in requests]
    for size, ttl in ((SIZE * FACTOR, "1d"), (SIZE, f"{TTL:g}s"), (SIZE // FACTOR, "1d")):
        advice = [play(messages, size, n, ttl=ttl, cache="shadow")[1] for n in (0, THINNED_LEVEL)]
        real = 1 - play(messages, size, ttl=ttl, rows=True)[0] / sum(map(len, batches))
        yield f"rows, {format_size(size)}, {ttl}", real, [each.rows.hit_ratio for each in advice]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--trace", "only", type=click.Choice([*CAPACITIES, "bing"]), help="All by default.")
def main(data, only):
    configure_logging("error", "console")
    studies = {name: sizes_and_ttls(data / f"{name}.csv.gz") for name in CAPACITIES}
    table, missed = [], []
    for name, study in (studies | {"bing": rows(data / QUERIES)}).items():
        for setting, real, told in study if only in (None, name) else ():
            table.append([name, setting, *(f"{100 * ratio:.1f}" for ratio in (real, *told))])
            if (points := 100 * abs(told[0] - real)) > MAX_POINTS:
                missed.append(f"{name}, {setting}: {points:.1f} points off")
    header = ["trace", "setting", "real", "advised", "advised from one key in 8"]
    print_table("Hit ratio, per cent", header, table)
    exit_on_missed(missed)


if __name__ == "__main__":
    main()
