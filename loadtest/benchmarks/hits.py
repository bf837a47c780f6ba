"""Hits in the gateway beside hits in Triton's own local cache: CPU, throughput and latency."""

from functools import partial

from loadtest.benchmarks import proofs
from loadtest.benchmarks.baseline import print_comparison
from loadtest.benchmarks.http_payloads import OverHttp
from loadtest.benchmarks.load import send
from loadtest.benchmarks.rounds import OURS
from loadtest.report import print_table
from loadtest.testbed.triton import Triton

CACHE_SIZE = 256 << 20
TRITON = "Triton"
HTTP_FORMS = {"features": ["JSON"], "embedding": ["JSON", "binary"], "image": ["JSON", "binary"]}


def _measure(plan, payloads, http=False, **how):
    """Each payload's rounds, with Triton and the gateways before it holding every answer."""
    models = {payload.triton_model() for payload in payloads}
    flags = ["--cache-config", f"local,size={CACHE_SIZE}"]
    measured = {}
    with (
        Triton(models, flags=flags, prefix=plan.server_prefix, http=http) as triton,
        plan.gateways(triton, rest=http, caches={"local": {"size": CACHE_SIZE}}) as gateways,
    ):
        for payload in payloads:
            send(triton, payload, payload.inputs)
            loads = {TRITON: partial(proofs.triton_hits, triton, payload, **how)}
            for name, gateway in gateways.items():
                proofs.warm(gateway, payload)
                loads[name] = partial(proofs.hits, gateway, payload, **how)
            measured[payload] = plan.take_turns(loads, gateways[OURS])
    return measured


def _print_costs(title, measured):
    """Returns each payload's ratio."""
    rows, ratios = [], {}
    for payload, rounds in measured.items():
        ratio = ratios[payload] = rounds.ratio(TRITON, OURS)
        cpu, rates = (map(show, (TRITON, OURS)) for show in (rounds.micros, rounds.rate))
        rows.append([payload.label, *cpu, f"{ratio:.2f}", *rates])
    header = ["request", "Triton, CPU µs", "infercache, CPU µs", "Triton ÷ infercache"]
    print_table(title, [*header, "Triton, hits/s", "infercache, hits/s"], rows)
    print_comparison(title, measured)
    return ratios


def cost(plan, payloads):
    ratios = _print_costs("Hits", _measure(plan, payloads))
    return {payload.name: ratio for payload, ratio in ratios.items()}


def cost_over_http(plan, payloads):
    requests = [OverHttp(each, form) for each in payloads for form in HTTP_FORMS.get(each.name, ())]
    if not requests:
        return {}
    ratios = _print_costs("Hits over HTTP", _measure(plan, requests, http=True))
    return {f"{each.name} as {each.form}": ratio for each, ratio in ratios.items()}


def latency(plan, payloads):
    rows, ratios = [], {}
    for payload, rounds in _measure(plan, payloads, one_by_one=True).items():
        ratio = ratios[payload.name] = rounds.ratio(TRITON, OURS, "p50")
        times = [rounds.micros(side, rank) for side in (TRITON, OURS) for rank in ("p50", "p99")]
        rows.append([payload.label, *times, f"{ratio:.2f}"])
    header = ["request", "Triton p50", "Triton p99", "infercache p50", "infercache p99"]
    print_table("Hit latency at one call in flight, µs", [*header, "ratio of p50s"], rows)
    return ratios
