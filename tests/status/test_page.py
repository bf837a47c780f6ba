"""The status page of a running gateway, and model names that look like something else."""

import asyncio
import base64
import hashlib
import html
import json
import re

import aiohttp
import pytest
import structlog
from prometheus_client.parser import text_string_to_metric_families

from infercache.services.status.page import MAX_MODELS
from infercache.telemetry.logs import configure_logging
from tests.support import internals
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

ODD_NAMES = ["<script>alert(1)</script>", "a\"b'c\\\n} 1\nforged 2", "\x1b[2J\u202ecba"]


async def fetch(harness, path="/", method="GET"):
    url = f"http://{harness.gateway.http_address}{path}"
    async with aiohttp.request(method, url) as reply:
        return reply, await reply.text()


async def page_of(harness):
    reply, page = await fetch(harness)
    assert reply.status == 200
    return page


def words_in(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def cards_in(page):
    cards = re.findall(r"(?s)<h3>(.*?)</h3>(.*?)</article>", page)
    return {html.unescape(name): words_in(card) for name, card in cards}


async def test_the_counts_add_up_to_the_calls_sent():
    rules = [{"match": "m"}, {"match": "idle"}, {"match": "trial", "cache": "shadow"}]
    async with (
        ScriptedUpstream(["m", "plain", "idle", "trial"]) as upstream,
        Harness(upstream, models=rules) as harness,
    ):
        for model in ["m"] * 4 + ["plain"] * 2 + ["trial"] * 2 + ["typo"]:
            await harness.infer(request_for(model=model))
        await harness.infer(control="no-store")
        harness.set_seconds_saved(90)
        page = await page_of(harness)
    assert "Hit ratio 75.0% Model time saved 1.5m Calls 10 " in words_in(page)
    assert "of 256MiB 2 entries" in words_in(page)
    cards = cards_in(page)
    assert "Hit ratio 75.0% Time saved 1.5m" in cards["m"]
    assert "3 hit 1 bypass 1 miss 1 The caller asked to skip the cache" in cards["m"]
    assert "Not cached No rule caches this model 2 bypass" in cards["plain"]
    assert "Would hit 50.0%" in cards["trial"]
    assert "1 bypass" in cards["(other)"]
    assert "No calls yet" in cards["idle"]


async def test_a_model_whose_rule_turns_caching_off_says_so():
    rules = [{"match": "m", "cache": False}]
    async with ScriptedUpstream() as upstream, Harness(upstream, models=rules) as harness:
        await harness.infer()
        card = cards_in(await page_of(harness))["m"]
    assert "Not cached Its rule turns caching off 1 bypass 1 Its rule turns caching off" in card


async def test_statuses_and_reasons_come_from_the_data():
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        harness.counts().calls["novel", "unheard-of"] += 1234
        assert "1,234 novel 1,234 unheard-of" in cards_in(await page_of(harness))["m"]


async def test_the_history_is_sampled_in_the_background(monkeypatch):
    internals.set_seconds(monkeypatch, "status sample", 0.02)
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        assert 'class="misses"' not in await page_of(harness)
        await harness.infer()
        async with asyncio.timeout(20):
            while 'class="misses"' not in await page_of(harness):
                await asyncio.sleep(0.01)


async def test_before_the_upstream_is_found():
    async with Harness("absent:8001") as harness:
        words = words_in(await page_of(harness))
    assert "1 problem" in words and "Waiting for upstream default" in words
    assert "No models yet" in words


async def test_only_the_busiest_models_are_shown():
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        for n in range(1, 100):
            harness.counts(f"m{n}").calls["hit", ""] = n
        page = await page_of(harness)
    assert list(cards_in(page)) == [f"m{99 - n}" for n in range(MAX_MODELS)]
    assert f"{100 - MAX_MODELS} quieter models" in page
    assert "Calls 4,950 " in words_in(page)


async def test_it_is_self_contained_and_read_only():
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        await harness.infer()
        reply, page = await fetch(harness)
        assert (await fetch(harness, method="POST"))[0].status == 405
    policy = reply.headers["Content-Security-Policy"].split("; ")
    assert "default-src 'none'" in policy
    for tag in ("style", "script"):
        (text,) = re.findall(rf"(?s)<{tag}>(.*?)</{tag}>", page)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        assert f"{tag}-src 'sha256-{digest}'" in policy
    assert set(re.findall(r'\b(?:src|href|style)="([^"]*)"', page)) == {"data:,", "metrics"}


async def test_names_stay_text_on_the_page_and_in_labels():
    async with ScriptedUpstream(ODD_NAMES) as upstream, Harness(upstream) as harness:
        for name in ODD_NAMES:
            assert (await harness.infer(request_for(model=name))).status == "miss"
        page = await page_of(harness)
        _, scrape = await fetch(harness, "/metrics")
    assert page.count("<script") == 1
    assert set(cards_in(page)) == {
        "<script>alert(1)</script>",
        "a\"b'c\\\\n} 1\\nforged 2",
        r"\x1b[2J\u202ecba",
    }
    families = {family.name: family for family in text_string_to_metric_families(scrape)}
    assert "forged" not in families
    assert {s.labels["model"] for s in families["infercache_requests"].samples} == set(ODD_NAMES)


@pytest.mark.parametrize("log_format", ["json", "console"])
async def test_names_stay_text_in_the_log(log_format, capsys):
    before = structlog.get_config()
    async with ScriptedUpstream(ODD_NAMES) as upstream, Harness(upstream) as harness:
        for name in ODD_NAMES:
            await harness.infer(request_for(model=name))
        configure_logging("info", log_format)
        try:
            for name in ODD_NAMES:
                harness.purge(name)
        finally:
            structlog.configure(**before)
    lines = capsys.readouterr().err.splitlines()
    quoted = json.dumps if log_format == "json" else repr
    for name, line in zip(ODD_NAMES, lines, strict=True):
        assert line.isprintable()
        assert quoted(name) in line
