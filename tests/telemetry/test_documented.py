"""The manual lists exactly the metrics that a scrape shows, and every status and reason."""

import asyncio
import re
from pathlib import Path

from infercache.coherence.invalidation import Cause
from infercache.coherence.verification import Verdict
from infercache.protocol.outcome import Reason, Status
from loadtest.testbed.process import Metrics, free_address, http_get
from tests.chat.counting import SYSTEM, CountingEngine, talk
from tests.chat.engine import CHAT, ask
from tests.rest.clients import Rest
from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream, until

DOCS = Path(__file__).parents[2] / "docs"


async def scrape_of_a_chat():
    """Returns the metrics of a gateway that has a replica out, and has had a call with a prefix."""
    async with (
        CountingEngine() as engine,
        Rest(
            upstreams={"default": {"urls": [engine.url, f"http://{free_address()}"]}},
            access_log=True,
            routes=[{"path": CHAT, "api": "openai-chat"}],
            models=[{"match": CHAT, "prefixes": {"keep": [SYSTEM]}}],
        ) as rest,
    ):
        await ask(rest, talk())
        return await rest.scrape_ops()


async def test_the_documented_metrics_are_those_of_a_scrape(tmp_path):
    tiers = {"caches": {"disk": {"path": tmp_path, "size": "64MiB"}}, "tiers": ["local", "disk"]}
    upstream = ScriptedUpstream(weights=b"")
    upstream.models["m"].config = {"max_batch_size": 8}
    async with upstream, Harness(upstream, rule={"verify_every": "1s"}, **tiers) as harness:
        assert [(await harness.infer()).status for _ in range(2)] == ["miss", "hit"]
        harness.clock.advance(1)  # a leap of 30 s would pass for an outage of the disk
        assert (await harness.infer()).status == "hit"
        await harness.verified()
        harness.purge()
        harness.change_rule(cache="shadow")
        await harness.infer()
        harness.change_rule(similar={"input": "x", "max_error": 0.02})
        await harness.infer(control="no-cache")
        harness.change_rule(rows=True, prefixes={"input": "x", "keep": ["You are"]})
        assert [(await harness.infer()).status for _ in range(2)] == ["miss", "hit"]
        await until(lambda: harness.steering().refreshes)
        scrape = await asyncio.to_thread(http_get, f"http://{harness.gateway.http_address}/metrics")
    scrape += await scrape_of_a_chat()
    documented = re.findall(r"^\| `(\w+)` \|", (DOCS / "monitoring.md").read_text(), re.MULTILINE)
    scraped = {re.sub("_(bucket|count|sum)$", "", name) for name in Metrics(scrape).names}
    assert scraped == set(documented)


def test_every_status_and_reason_is_documented():
    page = (DOCS / "caching.md").read_text()
    assert [word for word in (*Status, *Reason) if f"`{word}`" not in page] == []


def test_every_cause_and_verdict_is_documented():
    page = (DOCS / "invalidation.md").read_text()
    assert [word for word in (*Cause, *Verdict) if f"`{word}`" not in page] == []
