"""What a gateway's entries take of resident memory: each one, and all as their sizes shift."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from loadtest.benchmarks import proofs
from loadtest.benchmarks.load import send
from loadtest.benchmarks.servers import FixedUpstream
from loadtest.payloads import CONNECTIONS, REPLY_FLOATS
from loadtest.report import InvalidRun, print_table
from loadtest.testbed.process import GatewayProcess

MIB = 1 << 20
KEY_BYTES = 16
RULES = [{"match": "*", "ttl": "1h"}]
"""Expiry takes memory too."""

OVERHEAD_BUDGETS = (4 * MIB, 20 * MIB)
SHIFT_BUDGET = 128 * MIB
SHIFTS = (64_000, 256, 4000, 32_000)
"""Bytes of an answer, in each phase. Eviction favours small ones, so steps up are modest."""
TAKEN_OVER = 0.7
"""A phase ends when its answers hold this share of the budget."""
_BATCHES, _MOST_BATCHES = 4, 80
_POPULAR_HITS = 20_000


def resident(gateway, field="VmRSS"):
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


def _turned_over(plan, payload, upstream, budget):
    """The entries and resident bytes of a gateway that has replaced all that it holds."""
    with plan.gateway(upstream, models=RULES, caches={"local": {"size": budget}}) as gateway:
        entries, evictions = 1, 0
        while evictions < entries:
            proofs.misses(gateway, upstream, payload, 10_000)
            total = gateway.metrics().total
            entries, evictions = total("nv_cache_num_entries"), total("nv_cache_num_evictions")
        return entries, resident(gateway)


def _overhead(plan, payload):
    """From two sizes: against an idle process, entries would hide in what start-up had freed."""
    with FixedUpstream(payload.name, 4 * REPLY_FLOATS) as upstream:
        (few, less), (many, more) = (
            _turned_over(plan, payload, upstream, budget) for budget in OVERHEAD_BUDGETS
        )
        return many, (more - less) / (many - few) - KEY_BYTES - len(upstream.replies["ModelInfer"])


def overhead(plan, payloads):
    measured = {payload: _overhead(plan, payload) for payload in payloads}
    rows = [[p.label, f"{count:,.0f}", f"{each:.0f}"] for p, (count, each) in measured.items()]
    print_table("Overhead for each entry", ["request", "entries", "resident B"], rows)
    return {payload.name: each for payload, (_, each) in measured.items()}


def _held(gateway, payload):
    return gateway.metrics().total("infercache_model_bytes", model=payload.name)


def _shift_to(gateway, payload, reply_bytes, popular):
    """Fills the cache with one size of answer. Adds to `popular` some that lie among the rest."""
    calls = SHIFT_BUDGET // (reply_bytes + 200) // _BATCHES
    # One call in flight beside the others' many, so that its answers are scattered among theirs.
    few = replace(payload, inputs=calls * _BATCHES // (CONNECTIONS * payload.streams + 1))
    introduced = 0
    for _ in range(_MOST_BATCHES):
        with ThreadPoolExecutor(1) as pool:
            fill = pool.submit(send, gateway, payload, calls, new_inputs=True)
            if more := min(few.inputs - introduced, few.inputs // _BATCHES + 1):
                send(gateway, few, more, one_by_one=True, keys=range(introduced, introduced + more))
                introduced += more
            fill.result()
        for each in [*popular, replace(few, inputs=introduced)]:
            send(gateway, each, max(each.inputs, min(_POPULAR_HITS, 100 * each.inputs)))
        if introduced == few.inputs and _held(gateway, payload) >= TAKEN_OVER * SHIFT_BUDGET:
            popular.append(few)
            return
    raise InvalidRun(f"answers of {reply_bytes:,} B did not take the cache over")


def _shifts(plan, payload):
    with ExitStack() as running:
        models = {size: replace(payload, name=f"answers-{size}") for size in SHIFTS}
        upstreams = {
            model.name: {
                "addresses": [running.enter_context(FixedUpstream(model.name, size)).address]
            }
            for size, model in models.items()
        }
        rules = [{**RULES[0], "match": name, "upstream": name} for name in upstreams]
        local = {"size": SHIFT_BUDGET}
        config = {"upstreams": upstreams, "models": rules, "caches": {"local": local}}
        gateway = running.enter_context(GatewayProcess(config=config, prefix=plan.server_prefix))
        idle, popular, rows = resident(gateway), [], []
        for size, model in models.items():
            _shift_to(gateway, model, size, popular)
            survivors = sum(_held(gateway, each) for each in popular[:-1])
            peak = (resident(gateway, "VmHWM") - idle) / SHIFT_BUDGET
            rows.append([f"{size:,}", f"{survivors / MIB:.0f}", f"{peak:.2f}"])
    header = ["answer, B", "earlier answers left, MiB", "peak growth so far, ÷ budget"]
    print_table(f"Shifting sizes, in {SHIFT_BUDGET // MIB} MiB", header, rows)
    return peak


def shifts(plan, payloads):
    return {payload.name: _shifts(plan, payload) for payload in payloads}
