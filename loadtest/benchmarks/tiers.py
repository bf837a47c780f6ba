"""Hits from Redis and from disk, with no memory tier, beside a server that makes one GET a call."""

from functools import partial

from loadtest.benchmarks import proofs
from loadtest.benchmarks.load import send
from loadtest.benchmarks.rounds import OURS
from loadtest.benchmarks.servers import FixedUpstream, RedisGetter
from loadtest.payloads import REPLY_FLOATS
from loadtest.report import print_table
from loadtest.testbed.redis import Redis

PLAIN, DISK = "plain", "disk"


def _measure(plan, payload):
    with (
        FixedUpstream(payload.name, 4 * REPLY_FLOATS) as upstream,
        Redis() as their_redis,
        Redis() as our_redis,
        RedisGetter(their_redis, upstream.replies["ModelInfer"], plan.server_prefix) as plain,
        plan.gateway(upstream, caches={"redis": our_redis.settings}) as over_redis,
        plan.gateway(upstream, caches={"disk": {"path": "cache", "size": "64MiB"}}) as over_disk,
    ):
        send(plain, payload, payload.inputs)
        for gateway in (over_redis, over_disk):
            proofs.warm(gateway, payload)
        loads = {
            PLAIN: partial(proofs.redis_hits, plain, their_redis, payload),
            OURS: partial(proofs.hits, over_redis, payload, tier="redis"),
            DISK: partial(proofs.hits, over_disk, payload, tier="disk"),
        }
        return plan.take_turns(loads, over_redis)


def cost(plan, payloads):
    rows, ratios = [], {}
    for payload in payloads:
        rounds = _measure(plan, payload)
        ratio = ratios[payload.name] = rounds.ratio(PLAIN, OURS)
        plain, redis, disk = map(rounds.micros, (PLAIN, OURS, DISK))
        rows.append([payload.label, plain, redis, f"{ratio:.2f}", disk])
    header = ["request", "one GET a call, CPU µs", "Redis tier, CPU µs", "ratio"]
    print_table("Redis and disk hits", [*header, "disk tier, CPU µs"], rows)
    return ratios
