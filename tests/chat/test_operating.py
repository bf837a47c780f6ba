"""Shadow mode, tenants, tiers, pins, workers and the commands, on a chat route."""

import json
import re

import pytest

from tests.chat.engine import CHAT, ask, chat
from tests.control.conftest import cli, logs, run  # noqa: F401


@pytest.fixture(params=["any model", "by model"])
def start(start, request):
    """The route named `chat` is alone, or shares its path with one for another model."""
    route = {"path": CHAT, "api": "openai-chat"}
    routes = [route | {"model": "other"}, route | {"model": "m*", "name": "chat"}]
    given = {"routes": routes} if request.param == "by model" else {}
    return lambda rule=(), **settings: start(rule, **given, **settings)


@pytest.fixture
def command(run):  # noqa: F811
    return run


@pytest.fixture
def file(tmp_path):
    """Spelt otherwise than callers spell it."""
    (path := tmp_path / "body.json").write_text(json.dumps(chat(user="operator"), indent=2))
    return path


@pytest.fixture
def on_disk(tmp_path):
    return {"caches": {"local": {}, "disk": {"path": tmp_path / "d"}}, "tiers": ["local", "disk"]}


async def test_explain_warm_and_purge(start, command, file):
    rest = await start()
    assert ": miss: " in await command(rest, "explain", file, "--route", "chat")
    assert "1 computed" in await command(rest, "warm", file, "--route", CHAT)
    assert ": hit (" in await command(rest, "explain", file, "--route", CHAT)
    assert [(await ask(rest, chat(text))).status for text in ("hi", "ho")] == ["hit", "miss"]
    await command(rest, "purge", "chat", "--request", file, "--route", CHAT)
    assert [(await ask(rest, chat(text))).status for text in ("hi", "ho")] == ["miss", "hit"]
    await command(rest, "purge", "chat")
    assert (await ask(rest, chat("ho"))).status == "miss"


@pytest.mark.parametrize(
    ("field", "reason"),
    [("temperature", "sampled"), ("stream", "stream"), ("store", "external-state")],
)
async def test_explain_says_why_a_call_is_bypassed(start, command, file, field, reason):
    file.write_text(json.dumps(chat(**{field: True})))
    assert reason in await command(await start(), "explain", file, "--route", CHAT)


async def test_shadow_mode_forwards_and_advises(start, command, engine):
    rest = await start({"cache": "shadow"})
    assert {(await ask(rest)).status for _ in range(4)} == {"bypass"}
    assert len(engine.asked) == 4
    assert re.search(r"chat: 4 calls .* 75.0% would hit", await command(rest, "advise"))


async def test_tenants_share_nothing_and_are_purged_apart(start, command):
    async def statuses():
        return [(await ask(rest, headers={"x-tenant": name})).status for name in "ab"]

    rest = await start(tenant_header="x-tenant")
    assert [await statuses(), await statuses()] == [["miss", "miss"], ["hit", "hit"]]
    await command(rest, "purge", "chat", "--tenant", "a")
    assert await statuses() == ["miss", "hit"]


@pytest.mark.parametrize(("weights", "status"), [("w", "hit"), ("new", "miss")])
@pytest.mark.parametrize("stream", [None, True])
async def test_answers_on_disk_are_checked_after_a_restart(
    start, engine, on_disk, stream, weights, status
):
    rest = await start({"streams": True}, **on_disk)
    await ask(rest, chat(stream=stream))
    await rest.gateway.drain()
    engine.weights = weights
    rest.clock.advance(1)
    rest = await start({"streams": True}, clock=rest.clock, **on_disk)
    answer = await ask(rest, chat(stream=stream))
    assert (answer.status, f"{weights}-hi-19".encode() in answer.body) == (status, True)


async def test_a_pin_outlasts_a_purge_and_a_restart(start, command, file, on_disk):
    rest = await start(**on_disk)
    assert "survives a restart" in await command(rest, "pin", file, "--route", CHAT)
    await command(rest, "purge", "--all")
    await rest.gateway.drain()
    rest = await start(**on_disk)
    await rest.tend_pins()
    assert (await ask(rest)).status == "hit"


@pytest.mark.parametrize("stream", [None, True])
async def test_workers_share_answers_and_notice_new_weights(start, engine, stream):
    async def asked_of(worker):
        rest.hand_connections_to(worker)
        answer = await ask(rest, chat(stream=stream), {"connection": "close"})
        await rest.verified()
        return answer

    rest = await start({"streams": True}, workers=2)
    one, other = rest.launched.by_number
    miss, hit = await asked_of(one), await asked_of(other)
    assert (miss.status, hit.status, hit.body) == ("miss", "hit", miss.body)
    engine.weights = "new"
    for worker in (one, other, one):
        rest.clock.advance(31)
        await asked_of(worker)
    assert b"new-hi" in (await asked_of(other)).body
