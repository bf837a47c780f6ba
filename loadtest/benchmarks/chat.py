"""Routes chat calls to simulated engines through infercache, untuned, and through SMG.

It exits 1 if a target is missed. Every target compares figures from the same run.
"""

import argparse
import json
import operator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, quantiles
from typing import NamedTuple

from loadtest.benchmarks import chat_load
from loadtest.benchmarks.chat_engines import PATH, TOKEN_CHARS, Engines
from loadtest.benchmarks.load import Run, cpu_seconds
from loadtest.benchmarks.rounds import OURS, Plan, split_cores
from loadtest.report import exit_on_missed, expect, print_table, timed
from loadtest.studies.mooncake import read_trace
from loadtest.testbed.install import install
from loadtest.testbed.process import GatewayProcess, ServerProcess, free_port, http_get

POLICIES = ("cache_aware", "prefix_hash")
SIDES = (OURS, *POLICIES)
ROWS = ("mooncake", "prompts", "pinned", "call", "stream")
STREAM_EVENTS = 200
_BOUNDS = {"at least": operator.ge, "at most": operator.le}


class Row(NamedTuple):
    """Holds each side's figure for some work, and the number that its target judges."""

    work: str
    figures: list[str]
    judged: float
    unit: str
    bound: str
    limit: float

    @property
    def is_met(self):
        return _BOUNDS[self.bound](self.judged, self.limit)

    @property
    def verdict(self):
        return [f"{self.judged:.2f}{self.unit}", f"{self.bound} {self.limit:g}"]


class Smg(ServerProcess):
    """Runs SMG, the successor of SGLang's Rust router, with one of its policies."""

    def __init__(self, policy, workers, prefix):
        super().__init__(prefix=prefix)
        self._policy, self._workers = policy, workers
        self._port, self._metrics_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def command(self):
        return [
            # It binds every address unless it is told not to.
            *(install("smg"), "launch", "--host", "127.0.0.1", "--port", self._port),
            *("--prometheus-host", "127.0.0.1", "--prometheus-port", self._metrics_port),
            *("--disable-tokenizer-autoload", "--worker-startup-check-interval", 1),
            *("--policy", self._policy, "--worker-urls", *self._workers),
        ]

    def is_ready(self):
        try:
            workers = json.loads(http_get(f"{self.url}/workers"))["workers"]
        except OSError:
            return False
        return sum(worker["is_healthy"] for worker in workers) == len(self._workers)


@contextmanager
def _routers(plan, side, engines, count=1, config=None):
    """Runs some of one side's routers, which know nothing of each other."""
    flags = [word for url in engines.urls for word in ("--http-upstream", url)]
    flags += ["--chat-route", PATH]
    with ExitStack() as running:
        routers = []
        for _ in range(count):
            if side == OURS:
                router = GatewayProcess(*flags, config=config, prefix=plan.server_prefix, rest=True)
            else:
                router = Smg(side, engines.urls, plan.server_prefix)
            running.callback(router.close)
            routers.append(router.start(wait=False))
        for router in routers:
            router.wait_for(router.is_ready, "readiness")
        yield routers


def reuse(plan, name, calls, points, gateway_counts):
    """Yields the blocks reused, which may trail SMG's by `points`, and the busiest replica."""
    for gateways in gateway_counts:
        reused, busiest = [], []
        for side in SIDES:
            with Engines(4) as engines, _routers(plan, side, engines, gateways) as routers:
                chat_load.send(routers, calls, callers=32)
                counts = engines.counts()
            requests = [each["requests"] for each in counts]
            expect(f"calls that {side} passed on", sum(requests), len(calls))
            reused.append(100 * sum(c["reused"] for c in counts) / sum(c["blocks"] for c in counts))
            busiest.append(max(requests) / mean(requests))
        work = f"{name}, {gateways} gateway{'s' * (gateways > 1)}"
        figures, lead = [f"{each:.1f}%" for each in reused], reused[0] - max(reused[1:])
        yield Row(f"{work}: reused", figures, lead, " points over the better", "at least", -points)
        figures = [f"{each:.2f}x" for each in busiest]
        yield Row(f"{work}: busiest replica", figures, busiest[0], "x the mean", "at most", 1.3)


def pinned(plan):
    """Yields the share of three rare prompts that callers' own calls find cached."""
    prefixes = {"keep": chat_load.PINNED, "refreshes_per_second": 200}
    config = {"models": [{"match": "*", "prefixes": prefixes}]}
    calls, reused = chat_load.pinned_prompts(), []
    for side in SIDES:
        with Engines(2, blocks=640) as engines, _routers(plan, side, engines, 1, config) as routers:
            results = chat_load.send(routers, calls, callers=2)
        tokens = [
            json.loads(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]
            for (system, _), (reply, _) in zip(calls, results, strict=True)
            if system in chat_load.PINNED
        ]
        reused.append(100 * mean(min(1, n * TOKEN_CHARS / chat_load.PINNED_CHARS) for n in tokens))
    figures = [f"{each:.1f}%" for each in reused]
    yield Row("Three pinned prompts: reused", figures, reused[0], "%", "at least", 90)


def cpu(plan, work, limit, **fields):
    """Yields the CPU for a call with a 4 KB prompt, over that of SMG's cheaper policy."""
    prompts = [chat_load.text(f"prompt {n}", 3584) for n in range(150)]

    def load(router, count):
        calls = [(prompts[n % len(prompts)], chat_load.question(512)) for n in range(count)]
        asked, before = _requests(engines), cpu_seconds(router.pid)
        seconds, results = timed(partial(chat_load.send, [router], calls, callers=16, **fields))
        used = cpu_seconds(router.pid) - before
        expect("calls passed on", _requests(engines) - asked, count)
        if fields.get("stream"):
            words = sum(reply.count(b'"word "') for reply, _ in results)
            expect("events received", words, count * STREAM_EVENTS)
        centiles = quantiles([took for _, took in results], n=100)
        return Run(seconds, centiles[49], centiles[98], count, used / count)

    with Engines(4, block_us=0, token_ms=0) as engines, ExitStack() as running:
        routers = {s: running.enter_context(_routers(plan, s, engines))[0] for s in SIDES}
        loads = {side: partial(load, router) for side, router in routers.items()}
        rounds = plan.take_turns(loads, routers[OURS])
    ratio = max(rounds.ratio(OURS, policy) for policy in POLICIES)
    figures = [f"{rounds.micros(side)} µs" for side in SIDES]
    yield Row(f"{work}: CPU", figures, ratio, "x the cheaper", "at most", limit)


def _requests(engines):
    return sum(each["requests"] for each in engines.counts())


def main():
    parser = argparse.ArgumentParser(prog="python -m loadtest.benchmarks.chat", description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?", help="Mooncake's, as .jsonl or .jsonl.gz")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, help="the rows to run")
    parser.add_argument(
        "--gateways", nargs="+", type=int, choices=(1, 3), default=(1, 3), help="for reuse rows"
    )
    options, trace = parser.parse_args(), []
    if "mooncake" in options.only:
        if options.trace is None:
            parser.error("give Mooncake's trace, or choose other rows with --only")
        try:
            trace = read_trace(options.trace)
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {options.trace} ({error!r}); see docs/prefixes.md")
        if not trace:
            parser.error(f"{options.trace} has no requests")

    install("smg")
    plan, gateways = Plan(split_cores()), options.gateways
    stream = {"stream": True, "max_tokens": STREAM_EVENTS}
    measure = {
        "mooncake": lambda: reuse(plan, "Mooncake", chat_load.mooncake(trace), 2, gateways),
        "prompts": lambda: reuse(plan, "150 prompts", chat_load.many_prompts(), 5, gateways),
        "pinned": lambda: pinned(plan),
        "call": lambda: cpu(plan, "A routed call", 0.9),
        "stream": lambda: cpu(plan, f"A stream of {STREAM_EVENTS} events", 1.0, **stream),
    }
    rows = []
    try:
        for name in options.only:
            rows.extend(measure[name]())
    finally:  # a row that cannot run should not lose those before it
        print_table(
            "Chat routing beside SMG",
            ["work", OURS, *(f"SMG, {policy}" for policy in POLICIES), "result", "must reach"],
            [[row.work, *row.figures, *row.verdict] for row in rows],
        )
    exit_on_missed([", ".join([row.work, *row.verdict]) for row in rows if not row.is_met])


if __name__ == "__main__":
    main()
