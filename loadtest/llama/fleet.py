"""A gateway before two cold llama.cpp replicas, and the count of what they compute."""

import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from loadtest.llama.adapter import MODEL, adapter_for, completion_request
from loadtest.llama.engine import TIMEOUT, LlamaServer
from loadtest.report import InvalidRun, expect
from loadtest.testbed.calls import Client
from loadtest.testbed.process import GatewayProcess, wait_until

REPLICAS = 2
_NEW_TOKENS = 4
_QUIET_SECONDS = 0.5


@dataclass(frozen=True)
class Tally:
    calls: int
    refreshes: int
    computed: int
    computed_by_refreshes: int
    reused_share: float
    """Of the pinned prefix tokens in callers' prompts."""
    prefixes_computed: int
    """How often the better part of a pinned prefix was computed, for a caller or a refresh."""


class Fleet:
    def __init__(self, gateway, client, engines, ledger, pins):
        self._gateway, self._client, self._engines, self._ledger = gateway, client, engines, ledger
        self._pin_tokens = {pin: engines[0].count_tokens(pin) for pin in pins}
        self._tallied = self._sent = 0

    def send_in_turn(self, prompts):
        for prompt in prompts:
            self.send_at_once([prompt])

    def send_at_once(self, prompts):
        infer = self._client.stub.ModelInfer.future
        calls = [infer(completion_request(p, _NEW_TOKENS), timeout=TIMEOUT) for p in prompts]
        self._sent += len(calls)
        for call in calls:
            if call.exception():
                raise InvalidRun(f"a call ended with {call.code().name}: {call.details()}")

    def wait_for_refreshes(self, count):
        wait_until(lambda: self._refreshes() >= count, f"{count} refreshes", TIMEOUT)

    def tally(self):
        """The engines' work since the last tally, once the refreshes have ended."""
        self._settle()
        works, self._tallied = self._ledger[self._tallied :], len(self._ledger)
        refreshes = [work for work in works if work.prompt in self._pin_tokens]
        expect("calls that reached the engines", len(works) - len(refreshes), self._sent)
        calls, self._sent = self._sent, 0
        pinned = [
            (work, tokens)
            for work in works
            for pin, tokens in self._pin_tokens.items()
            if work.prompt.startswith(pin)
        ]
        asked = [(work, tokens) for work, tokens in pinned if work not in refreshes]
        reused = sum(min(work.reused, tokens) for work, tokens in asked)
        return Tally(
            calls=calls,
            refreshes=len(refreshes),
            computed=sum(work.computed for work in works),
            computed_by_refreshes=sum(work.computed for work in refreshes),
            reused_share=reused / sum(tokens for _, tokens in asked),
            prefixes_computed=sum(work.reused < tokens / 2 for work, tokens in pinned),
        )

    def _refreshes(self):
        """As the gateway counts them."""
        metrics = self._gateway.metrics()
        if metrics.total("infercache_prefix_refreshes_total", result="failed"):
            raise InvalidRun(f"a refresh failed:\n{self._gateway.log}")
        return metrics.total("infercache_prefix_refreshes_total")

    def _settle(self):
        while True:
            finished = len(self._ledger)
            wait_until(lambda: all(e.is_idle() for e in self._engines), "idle engines", TIMEOUT)
            time.sleep(_QUIET_SECONDS)
            if len(self._ledger) == finished and all(e.is_idle() for e in self._engines):
                break
        seen = sum(work.prompt in self._pin_tokens for work in self._ledger)
        expect("refreshes that the gateway counted", self._refreshes(), seen)


@contextmanager
def cold_fleet(pins, settings):
    """`settings` are the model's `prefixes`, less its input and pins; None leaves them all out."""
    rule = {"match": MODEL, "cache": False}
    if settings is not None:
        rule["prefixes"] = {"input": "prompt", "keep": pins, **settings}
    with ExitStack() as stack:
        engines, ledger = [stack.enter_context(LlamaServer()) for _ in range(REPLICAS)], []
        for engine in engines:
            engine.check_model()
        addresses = [stack.enter_context(adapter_for(engine, ledger)) for engine in engines]
        config = {"upstreams": {"default": {"addresses": addresses}}, "models": [rule]}
        gateway = stack.enter_context(GatewayProcess(config=config))
        yield Fleet(gateway, stack.enter_context(Client(gateway.address)), engines, ledger, pins)
