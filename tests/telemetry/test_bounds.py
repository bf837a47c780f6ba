"""Logs and labels stay bounded, and background work outlives its failures."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys

import structlog
from structlog.testing import capture_logs

from infercache.telemetry.background import Background
from infercache.telemetry.counters import OTHER_MODELS, Counters
from infercache.telemetry.durations import Durations
from infercache.telemetry.logs import RateLimit
from infercache.telemetry.metrics import Metrics
from loadtest.testbed.process import GatewayProcess, free_address
from tests.support.harness import FakeClock, Harness, request_for
from tests.support.scripted import ScriptedUpstream, until


def lines_let_through(limit, event, times):
    lines = []
    for _ in range(times):
        with contextlib.suppress(structlog.DropEvent):
            lines.append(limit(None, "info", {"event": event}))
    return lines


def test_a_noisy_event_is_limited_alone_and_its_drops_are_reported_once():
    clock = FakeClock()
    limit = RateLimit(clock)
    assert len(lines_let_through(limit, "noisy", 1000)) == 60
    assert lines_let_through(limit, "rare", 1) == [{"event": "rare"}]
    clock.advance(59)
    assert lines_let_through(limit, "noisy", 1) == []
    clock.advance(1)
    assert lines_let_through(limit, "noisy", 2) == [
        {"event": "noisy", "similar_lines_dropped": 941},
        {"event": "noisy"},
    ]


def test_models_and_versions_past_the_limit_share_a_label():
    counters = Counters()
    for n in range(3000):
        counters.model(f"model-{n}").version("1").hits += 1
        counters.model("model-0").version(str(n)).hits += 1
    assert len(counters.models) == 2001
    assert len(counters.model("model-0").versions) == 33
    assert sum(counts.hits for *_, counts in counters.lookups()) == 6000


async def test_a_scrape_gives_the_loop_a_turn_between_metrics_and_between_histograms():
    metrics, turns, read_at = Metrics(), 0, []

    def read():
        read_at.append(turns)
        return 1

    def durations():
        read()
        yield Durations()

    metrics.gauge("first", "", read)
    metrics.counter("second", "", read)
    metrics.histogram("took", "", ("model",), lambda: {("a",): durations(), ("b",): durations()})
    scrape = asyncio.ensure_future(metrics.render())
    while not scrape.done():
        turns += 1
        await asyncio.sleep(0)
    metrics.close()
    assert len(set(read_at)) == 4
    page = scrape.result()
    assert (page.count(b"# TYPE took "), page.count(b"took_count{")) == (1, 2)


async def test_names_that_the_upstream_lacks_make_no_labels():
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        for n in range(5):
            await harness.infer(request_for(model=f"typo-{n}"))
        assert harness.counted_models() == {"m", OTHER_MODELS}
        assert harness.counted("bypass", "unknown-model", OTHER_MODELS) == 5


async def test_a_failed_round_is_logged_and_the_next_still_runs():
    async def fail():
        raise ValueError

    background = Background()
    with capture_logs() as lines:
        background.every(0, fail)
        await until(lambda: len(lines) >= 2)
        await background.close()
    assert {line["event"] for line in lines} == {"background work failed"}


def test_a_malformed_http_request_is_refused_and_not_quoted_in_the_log():
    gateway = GatewayProcess("--upstream", free_address())
    gateway.is_ready = gateway.is_live
    with gateway, socket.create_connection(tuple(gateway.http_address.split(":")), 20) as client:
        client.sendall(b"GET / HTTP/1.1\r\nAuthorization : Bearer private-token\r\n\r\n")
        assert b" 400 " in client.recv(100)
        assert "private" not in gateway.log


def test_what_libraries_log_takes_our_format_and_our_limit():
    program = """
import logging
from infercache.telemetry.logs import configure_logging
configure_logging("info", "json")
for n in range(1000):
    logging.getLogger("asyncio").error("failure %d", n, exc_info=OSError("no more files"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [line["problem"] for line in lines] == [f"failure {n}" for n in range(60)]
    assert (lines[0]["level"], lines[0]["exception"]) == ("error", "OSError: no more files")
