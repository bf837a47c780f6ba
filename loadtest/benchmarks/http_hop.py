"""What a call to an HTTP upstream costs, beside HAProxy: relayed, missed, or streamed back."""

from functools import partial

from loadtest.benchmarks import proofs
from loadtest.benchmarks.http_payloads import ToRoute
from loadtest.benchmarks.http_upstream import EVENTS, STREAMED
from loadtest.benchmarks.misses import CACHE_SIZE, beside_haproxy, print_beside_haproxy
from loadtest.benchmarks.servers import FixedHttpUpstream, HAProxy
from loadtest.testbed.process import GatewayProcess

_CACHED = "/cached"
_WAYS = {
    "relayed": ("/relayed", proofs.relayed_off_the_routes),
    "missed": (_CACHED, proofs.misses),
    f"relayed with {EVENTS} events": (STREAMED, proofs.relayed_off_the_routes),
}
"""Where each kind of call is sent, and what proves that it was of that kind."""


def _gateways(plan, upstream):
    flags = "--http-upstream", upstream.url, "--route", f"{_CACHED}/*"
    config = {"caches": {"local": {"size": CACHE_SIZE}}}
    gateway = partial(GatewayProcess, *flags, config=config, prefix=plan.server_prefix, rest=True)
    return plan.side_by_side(gateway, "--route")


def cost(plan, payloads):
    measured = {}
    with (
        FixedHttpUpstream() as upstream,
        HAProxy(upstream.address, plan.server_prefix, http2=False) as haproxy,
        _gateways(plan, upstream) as gateways,
    ):
        for payload in payloads:
            for way, (folder, proof) in _WAYS.items():
                call = ToRoute(payload, folder=folder, way=way)
                measured[call] = beside_haproxy(plan, call, proof, upstream, haproxy, gateways)
    ratios = print_beside_haproxy("Calls to an HTTP upstream", measured)
    return {f"{call.name} {call.way}": ratio for call, ratio in ratios.items()}
