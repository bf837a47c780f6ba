"""A gateway with a chat route before two cold llama.cpp replicas, and the count of their work."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from loadtest.llama.engine import TIMEOUT, LlamaServer, post_json
from loadtest.report import InvalidRun, expect
from loadtest.testbed.process import GatewayProcess, wait_until

REPLICAS = 2
_CHAT = "/v1/chat/completions"
_BEFORE_A_SYSTEM_PROMPT = "<|im_start|>system\n"
_NEW_TOKENS = 4
_QUIET_SECONDS = 0.5


class Work(NamedTuple):
    """The prompt tokens of one call, as its engine counted them."""

    system: str
    computed: int
    reused: int


@dataclass(frozen=True)
class Tally:
    calls: int
    refreshes: int
    computed: int
    computed_by_refreshes: int
    reused_share: float
    """Of the pinned prefix tokens in callers' prompts."""
    prefixes_computed: int
    """How often the better part of a pinned prefix was computed for a caller."""


class Fleet:
    def __init__(self, gateway, engines, pins):
        self._gateway, self._engines = gateway, engines
        self._pin_tokens = {p: engines[0].count_tokens(_BEFORE_A_SYSTEM_PROMPT + p) for p in pins}
        self._works, self._reused = [], 0
        self._tallied = self._totals()

    def send_in_turn(self, prompts):
        self._works += map(self._send, prompts)

    def send_at_once(self, prompts):
        with ThreadPoolExecutor(len(prompts)) as pool:
            self._works += pool.map(self._send, prompts)

    def wait_for_refreshes(self, count):
        wait_until(lambda: self._refreshes() >= count, f"{count} refreshes", TIMEOUT)

    def tally(self):
        """Counts the engines' work since the last tally, once the refreshes have ended."""
        before, self._tallied = self._tallied, self._settled_totals()
        refreshes, computed = (now - then for now, then in zip(self._tallied, before, strict=True))
        works, self._works = self._works, []
        self._reused += sum(work.reused for work in works)
        counted = self._gateway.metrics().total("infercache_prompt_tokens_cached_total")
        expect("reused tokens that the gateway counted", counted, self._reused)
        pinned = [(w, self._pin_tokens[w.system]) for w in works if w.system in self._pin_tokens]
        reused = sum(min(work.reused, tokens) for work, tokens in pinned)
        return Tally(
            calls=len(works),
            refreshes=refreshes,
            computed=computed,
            computed_by_refreshes=computed - sum(work.computed for work in works),
            reused_share=reused / sum(tokens for _, tokens in pinned),
            prefixes_computed=sum(work.reused < tokens / 2 for work, tokens in pinned),
        )

    def _send(self, prompt):
        system, question = prompt
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        fields = {"model": "smollm2", "temperature": 0, "max_tokens": _NEW_TOKENS}
        try:
            timings = post_json(self._gateway.url + _CHAT, messages=messages, **fields)["timings"]
        except OSError as error:
            raise InvalidRun(f"a call failed: {error}") from None
        return Work(system, timings["prompt_n"], timings["cache_n"])

    def _refreshes(self):
        """Returns the gateway's count of refreshes."""
        metrics = self._gateway.metrics()
        if metrics.total("infercache_prefix_refreshes_total", result="failed"):
            raise InvalidRun(f"a refresh failed:\n{self._gateway.log}")
        return int(metrics.total("infercache_prefix_refreshes_total"))

    def _totals(self):
        """Returns the refreshes so far, and the prompt tokens that the engines have computed."""
        return self._refreshes(), sum(engine.tokens_computed() for engine in self._engines)

    def _settled_totals(self):
        while True:
            totals = self._totals()
            wait_until(lambda: all(e.is_idle() for e in self._engines), "idle engines", TIMEOUT)
            time.sleep(_QUIET_SECONDS)
            if self._totals() == totals and all(e.is_idle() for e in self._engines):
                return totals


@contextmanager
def cold_fleet(pins, settings):
    """Starts a `Fleet`. `settings` are the route's `prefixes`, less its pins."""
    with ExitStack() as stack:
        engines = [stack.enter_context(LlamaServer()) for _ in range(REPLICAS)]
        for engine in engines:
            engine.check_model()
        config = {
            "upstreams": {"default": {"urls": [engine.url for engine in engines]}},
            "routes": [{"path": _CHAT, "name": "chat", "api": "openai-chat"}],
            "models": [{"match": "chat", "cache": False, "prefixes": {"keep": pins, **settings}}],
        }
        yield Fleet(stack.enter_context(GatewayProcess(config=config, rest=True)), engines, pins)
