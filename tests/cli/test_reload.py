"""Rules follow the configuration file, and survive a bad one."""

import asyncio
import signal

import pytest

from infercache.cli.reload import Reloader
from loadtest.testbed.process import GatewayProcess
from tests.support.harness import Harness, request_for

ONLY_M, ONLY_N = "models: [{match: m}]", "models: [{match: n}]"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "first.yaml").write_text(ONLY_M)
    (link := tmp_path / "infercache.yaml").symlink_to("first.yaml")
    return link


@pytest.fixture
async def harness(scripted, logs):
    async with Harness(scripted, models=[{"match": "m"}]) as running:
        yield running


@pytest.fixture
def reloader(scripted, file):
    return Reloader({"upstream": [scripted.address], "ttl": "5m"}, {"INFERCACHE_CONFIG": str(file)})


@pytest.fixture
def poll(reloader, harness):
    """Polls, and gives the models that are then cached."""

    async def poll(times):
        for _ in range(times):
            await reloader.poll(harness.gateway.reload)
            await harness.gateway.settle()
        return [m for m in "mn" if (await harness.infer(request_for(model=m))).status != "bypass"]

    return poll


def complaints(logs):
    return [event["why"] for event in logs if event["log_level"] == "error"]


async def test_a_swapped_symlink_is_a_change_and_flags_still_win(file, poll, harness):
    file.with_name("second.yaml").write_text(f"ttl: 9h\n{ONLY_N}")
    file.with_name("next").symlink_to("second.yaml")
    file.with_name("next").replace(file)
    assert await poll(2) == ["n"]
    assert harness.rule("n").ttl == 300


async def test_half_a_file_is_not_loaded_and_entries_outlive_a_reload(file, poll, harness, logs):
    await harness.infer()
    file.write_text("models:\n- match: n\n")
    assert await poll(1) == ["m"]
    file.write_text("models:\n- match: n\n- match: m\n")
    assert await poll(4) == ["m", "n"]
    assert harness.counted("miss") == 1
    assert [event["event"] for event in logs].count("rules reloaded") == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("# rules\n", "is empty"),
        ("models: [{match: n", "not valid YAML"),
        ("models: [{match: n, ttl: 5}]", "ambiguous"),
        ("models: [{match: n, upstream: b}]", "no upstream is named 'b'"),
        ("caches: {local: {size: 1GiB}}\nmodels: [{match: n, reserve: 512MiB}]", "needs a restart"),
        (None, "cannot read"),
    ],
)
async def test_a_bad_file_keeps_the_rules_and_is_reported_once(file, poll, logs, text, words):
    file.unlink()
    if text is not None:
        file.write_text(text)
    assert await poll(5) == ["m"]
    (complaint,) = complaints(logs)
    assert words in complaint
    file.write_text(ONLY_N)
    assert await poll(2) == ["n"]


async def test_a_rule_that_never_applies_is_logged(file, poll, logs):
    file.write_text("models: [{match: '*'}, {match: n, cache: false}]")
    assert await poll(3) == ["m", "n"]
    (why,) = [event["why"] for event in logs if event["event"] == "rule hidden"]
    assert why.startswith("the rule for 'n' never applies")


async def test_asking_does_not_wait_for_the_file_to_settle(file, poll, reloader):
    file.write_text(ONLY_N)
    reloader.ask()
    assert await poll(1) == ["n"]


async def test_serve_watches_its_file(scripted, file):
    def serve():
        with GatewayProcess("--upstream", scripted.address, "--config", file) as gateway:
            file.write_text(ONLY_N)
            gateway.wait_for(lambda: "rules reloaded" in gateway.log, "a reload")
            gateway.process.send_signal(signal.SIGHUP)
            gateway.wait_for(lambda: gateway.log.count("rules reloaded") == 2, "another")
            return [e["model"] for e in gateway.events() if e["event"] == "model cached"]

    assert await asyncio.to_thread(serve) == ["m", "n"]
