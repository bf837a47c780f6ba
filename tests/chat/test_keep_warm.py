"""System prompts are kept warm on a chat route, and the tokens that engines reuse are shown."""

import json

import pytest
from pydantic import ValidationError

from infercache.apis.openai_chat.usage import usage_in
from infercache.config.prefixes import Prompt
from infercache.config.settings import Settings
from infercache.upstream.prefixes.kept import Prefix
from tests.chat.counting import SYSTEM, CountingEngine, talk
from tests.chat.engine import CHAT, Engine, ask, chat
from tests.cli.conftest import cli, logs

__all__ = ["cli", "logs"]

TOOLS = [{"type": "function", "function": {"parameters": {"z": 1, "a": 2}, "name": "look_up"}}]
KEEP = {"keep": [SYSTEM], "refresh_after_requests": 2, "refreshes_per_second": 1000}
either_way = pytest.mark.parametrize("workers", [1, 2])


@pytest.fixture
async def engine():
    async with CountingEngine() as started:
        yield started


async def refreshed(rest, *engines):
    """Returns the refreshes that the engines have had since they were last asked."""
    await rest.scrape_ops()  # by which the workers have reported
    await rest.refresh_prefixes("chat")
    await rest.refresh_prefixes("chat")
    found = [refresh for engine in engines for refresh in engine.refreshes]
    for engine in engines:
        engine.refreshes.clear()
    return found


@either_way
async def test_a_refresh_repeats_a_real_calls_frame_as_the_gateway(start, engine, workers):
    upstreams = {"default": {"urls": [engine.url], "metadata": {"authorization": "Bearer ours"}}}
    rest = await start({"prefixes": KEEP}, upstreams=upstreams, workers=workers)
    assert not await refreshed(rest, engine)
    theirs = {"authorization": "Bearer theirs", "cookie": "theirs"}
    call = talk("theirs", SYSTEM + " Today is theirs.", tools=TOOLS, user="theirs")
    await ask(rest, call, theirs, CHAT + "?key=theirs")
    [(path, headers, fields)] = await refreshed(rest, engine)
    assert (path, headers["authorization"]) == (CHAT, "Bearer ours")
    assert "theirs" not in f"{headers}{fields}"
    assert (fields["model"], json.dumps(fields["tools"])) == ("m", json.dumps(TOOLS))
    assert [each["role"] for each in fields["messages"]] == ["system", "user"]
    assert fields["messages"][0]["content"] == SYSTEM
    assert "\nnv_cache_num_entries 0" in await rest.scrape_ops()

    await ask(rest, chat("one"))
    assert not await refreshed(rest, engine)
    await ask(rest, chat("two"))
    assert len(await refreshed(rest, engine)) == 1


async def test_a_refused_call_teaches_no_frame(start, engine):
    rest = await start({"prefixes": KEEP})
    assert (await ask(rest, talk(model="absent"))).code == 404
    assert not await refreshed(rest, engine)


async def test_a_learned_prompt_stays_under_its_own_salt(start, engine):
    rest = await start({"prefixes": {"max": 2, "refreshes_per_second": 1000}})
    for question in "abc":
        await ask(rest, talk(question, cache_salt="one"))
        await ask(rest, talk(question, SYSTEM[::-1], cache_salt="two"))
    await ask(rest, chat())
    sent = {
        (f["messages"][0]["content"], f["cache_salt"]) for *_, f in await refreshed(rest, engine)
    }
    assert sent == {(SYSTEM, "one"), (SYSTEM[::-1], "two")}


async def test_one_conversation_is_not_learned(start, engine):
    rest = await start({"prefixes": {"max": 1}})
    call = talk()
    for turn in range(5):
        call["messages"].append({"role": "user", "content": f"turn {turn}"})
        await ask(rest, call)
    assert not rest.steering("chat").kept.all


async def test_every_replica_is_warmed_and_a_conversation_stays_on_one(start, engine):
    async with CountingEngine() as other:
        upstreams = {"default": {"urls": [engine.url, other.url]}}
        rest = await start({"prefixes": KEEP}, upstreams=upstreams)
        call = chat("a question that is long enough to be routed by " * 4, temperature=1)
        for turn in range(4):
            call["messages"].append({"role": "user", "content": f"turn {turn}"})
            await ask(rest, call)
        assert sorted([len(engine.asked), len(other.asked)]) == [0, 4]
        await ask(rest, talk())
        assert await refreshed(rest, engine)
        assert await refreshed(rest, other)


def test_frames_are_bounded_and_an_idle_one_makes_room():
    prefix = Prefix(Prompt.prefix(SYSTEM), "config")
    for salt in range(300):
        prefix.uses += 1
        prefix.note_answer(b"%d" % salt, None)
    assert list(prefix.frames) == [b"256", b"257", b"258", b"259"]


@either_way
async def test_reuse_and_savings_are_shown(start, engine, cli, workers):
    rest = await start({"prefixes": KEEP}, workers=workers)
    for call in (talk(), talk(stream=True), chat(), chat()):
        assert (await ask(rest, call)).code == 200
    metrics, replica = await rest.scrape_ops(), engine.url.removeprefix("http://")
    prefix = Prompt.prefix(SYSTEM).id
    for line in (
        f'infercache_prompt_tokens_total{{model="chat",replica="{replica}"}} 300',
        f'infercache_prompt_tokens_cached_total{{model="chat",replica="{replica}"}} 225',
        f'infercache_prefix_prompt_tokens_total{{model="chat",prefix="{prefix}"}} 200',
        f'infercache_prefix_prompt_tokens_cached_total{{model="chat",prefix="{prefix}"}} 150',
        'infercache_saved_tokens_total{model="chat"} 120',
    ):
        assert line in metrics
    admin = "--admin", rest.gateway.admin_address
    stats = " ".join((await cli("stats", *admin)).output.split())
    assert f"chat (all) 300 225 75.0% 120 chat {replica} 300 225 75.0%" in stats
    assert "75.0%" in (await cli("prefixes", "list", *admin)).output


async def test_an_engine_that_reports_no_cached_tokens_shows_no_share(start, engine):
    async with Engine() as silent:
        rest = await start(upstreams={"default": {"urls": [silent.url]}})
        await ask(rest)
        assert "infercache_prompt_tokens_total{" not in await rest.scrape_ops()


async def test_a_prompt_is_pinned_while_running(start, engine, cli, tmp_path):
    rest = await start({"prefixes": {}})
    pin = "prefixes", "pin", "chat", "--admin", rest.gateway.admin_address
    assert (await cli(*pin, "--text", SYSTEM)).exit_code == 0
    await ask(rest, talk(system=[{"type": "text", "text": SYSTEM}]))
    assert len(await refreshed(rest, engine)) == 1
    (tokens := tmp_path / "ids.json").write_text("[1, 2]")
    assert "give text" in (await cli(*pin, "--file", str(tokens))).output


@pytest.mark.parametrize(
    ("tail", "usage"),
    [
        (b'"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}', (9, 4)),
        (b'"prompt_tokens":9,"prompt_tokens_details":null}', (9, None)),
        (b'"prompt_tokens":9},"timings":{"cache_n":4,"prompt_n":5}}', (9, 4)),
        (b'"timings":{"cache_n":0,"prompt_n":5}}', (5, 0)),
        (json.dumps({"content": '"prompt_tokens": 9, "cached_tokens": 4'}).encode(), None),
        (b'"prompt_tokens":-1', None),
    ],
)
def test_usage_is_read_from_a_tail(tail, usage):
    assert usage_in(tail) == usage


@pytest.mark.parametrize(
    ("match", "prefixes", "problem"),
    [
        ("chat", {"input": "prompt"}, "prefixes.input: it does not apply to a chat route"),
        ("chat", {"keep": [[1, 2]]}, "give text, not token ids"),
        ("llm", {"keep": [SYSTEM]}, "prefixes.input: is required"),
    ],
)
def test_settings_for_the_other_kind_of_model_are_refused(match, prefixes, problem):
    with pytest.raises(ValidationError, match=problem):
        Settings(
            upstreams={"default": {"urls": ["http://engine:8000"]}},
            routes=[{"path": CHAT, "name": "chat", "api": "openai-chat"}],
            models=[{"match": match, "prefixes": prefixes}],
        )
