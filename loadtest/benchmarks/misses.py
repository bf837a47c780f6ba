"""What the gateway costs when it cannot help, beside HAProxy: misses, and calls that it relays."""

from functools import partial

from loadtest.benchmarks import proofs
from loadtest.benchmarks.baseline import print_comparison
from loadtest.benchmarks.rounds import OURS
from loadtest.benchmarks.servers import FixedUpstream, HAProxy
from loadtest.report import print_table

REPLY_BYTES = 384 * 4
CACHE_SIZE = 4 << 20
"""Small, so that the cache fills and misses pay for eviction too."""
HAPROXY = "HAProxy"


def beside_haproxy(plan, payload, proof, upstream, haproxy, gateways):
    """The rounds of HAProxy and the gateways, all before `upstream`."""
    loads = {HAPROXY: partial(proofs.forwarded, haproxy, upstream, payload)}
    for name, gateway in gateways.items():
        loads[name] = partial(proof, gateway, upstream, payload)
    return plan.take_turns(loads, gateways[OURS])


def print_beside_haproxy(title, measured):
    """`measured` maps each payload to its `Rounds`. Returns each one's ratio."""
    rows, ratios = [], {}
    for payload, rounds in measured.items():
        ratio = ratios[payload] = rounds.ratio(OURS, HAPROXY)
        cpu = map(rounds.micros, (HAPROXY, OURS))
        rows.append([payload.label, *cpu, f"{ratio:.2f}", rounds.rate(OURS)])
    header = ["request", "HAProxy, CPU µs", "infercache, CPU µs", "infercache ÷ HAProxy"]
    print_table(title, [*header, "infercache, calls/s"], rows)
    print_comparison(title, measured)
    return ratios


def _measure(plan, payload, proof, config):
    with (
        FixedUpstream(payload.name, REPLY_BYTES) as upstream,
        HAProxy(upstream.address, plan.server_prefix) as haproxy,
        plan.gateways(upstream, **config) as gateways,
    ):
        return beside_haproxy(plan, payload, proof, upstream, haproxy, gateways)


def _section(title, plan, payloads, proof, **config):
    measured = {payload: _measure(plan, payload, proof, config) for payload in payloads}
    return {payload.name: ratio for payload, ratio in print_beside_haproxy(title, measured).items()}


def misses(plan, payloads):
    return _section("Misses", plan, payloads, proofs.misses, caches={"local": {"size": CACHE_SIZE}})


def relayed(plan, payloads):
    return _section("Relayed calls", plan, payloads, proofs.relayed, models=[{"match": "another"}])
