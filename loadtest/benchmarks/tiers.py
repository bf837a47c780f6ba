"""Hits from Redis and from disk, with no memory tier, beside a server that makes one GET a call."""

from functools import partial

from loadtest.benchmarks import h2load
from loadtest.benchmarks.cheap_upstream import replies_for
from loadtest.benchmarks.hits import gateway_hits
from loadtest.benchmarks.measure import compare, expect
from loadtest.benchmarks.misses import ModuleServer
from loadtest.benchmarks.redis_getter import key_of
from loadtest.payloads import MODEL_INFER, grpc_frame
from loadtest.report import print_table
from loadtest.testbed.process import GatewayProcess, wait_until
from loadtest.testbed.redis import Redis

MIN_RATIO = 2.0
TARGET_PAYLOAD = "string"
_FRAME_HEADER = len(grpc_frame(b""))


def tier_hits(gateway, tier, payload, calls):
    """Send calls to the gateway, and prove from its metrics that this tier answered them all."""
    before = gateway.metrics().total("infercache_tier_hits_total", tier=tier)
    seconds = gateway_hits(gateway, h2load.saturate, payload, calls)
    after = gateway.metrics().total("infercache_tier_hits_total", tier=tier)
    expect(f"hits in {tier}", after - before, calls)
    return seconds


def plain_hits(server, redis, payload, calls):
    """Send calls to the baseline, and prove from Redis's statistics that each found its value."""
    before = redis.info("stats")["keyspace_hits"]
    seconds = h2load.saturate(server.address, payload, calls)
    # The idle gateway's polls count too.
    expect("hits in Redis", min(redis.info("stats")["keyspace_hits"] - before, calls), calls)
    return seconds


def _gateway(plan, upstream, **cache):
    flags = "--upstream", upstream.address, "--model", "*"
    return GatewayProcess(*flags, config={"caches": cache}, prefix=plan.server_prefix)


def _fill(gateway, payload):
    h2load.one_by_one(gateway.address, payload, 2)
    # Until it is written, the queue would answer.
    wait_until(lambda: not gateway.metrics().total("infercache_tier_queued_bytes"), "the write")


def _compare(plan, payload, redis):
    where = redis.settings["host"], redis.settings["port"]
    with (
        redis.client() as client,
        ModuleServer("cheap_upstream", payload.name) as upstream,
        ModuleServer("redis_getter", *where, prefix=plan.server_prefix) as plain,
        _gateway(plan, upstream, redis=redis.settings) as over_redis,
        _gateway(plan, upstream, disk={"path": "cache", "size": "64MiB"}) as over_disk,
    ):
        reply = replies_for(payload.name)[MODEL_INFER.encode()]
        client.set(key_of(payload.frame[_FRAME_HEADER:]), reply[_FRAME_HEADER:])
        for gateway in (over_redis, over_disk):
            _fill(gateway, payload)
        loads = {
            plain: partial(plain_hits, plain, client, payload),
            over_redis: partial(tier_hits, over_redis, "redis", payload),
            over_disk: partial(tier_hits, over_disk, "disk", payload),
        }
        return compare(plan, payload, loads)


def throughput(plan, payloads):
    rows, missed = [], []
    with Redis() as redis:
        for payload in payloads:
            plain, ours, disk = (side.per_second for side in _compare(plan, payload, redis))
            ratio = ours / plain
            rates = [f"{rate:,.0f}" for rate in (plain, ours)]
            rows.append([payload.label, *rates, f"{ratio:.2f}", f"{disk:,.0f}"])
            if payload.name == TARGET_PAYLOAD and ratio < MIN_RATIO:
                missed.append(f"Redis hits: {ratio:.2f} times one GET a call, under {MIN_RATIO}")
    header = ["request", "one GET a call, hits/s", "Redis tier, hits/s", "ratio"]
    print_table("Redis and disk hits", [*header, "disk tier, hits/s"], rows)
    return missed
