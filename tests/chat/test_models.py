"""Several models behind one path, each with an upstream of its own."""

import pytest

from tests.chat.engine import CHAT, Engine, ask, chat


@pytest.fixture
async def other():
    async with Engine(("qwen-7b", "not-routed")) as started:
        yield started


@pytest.fixture
async def rest(start, engine, other):
    engine.models = ("llama-8b", "llama-70b")
    return await start(
        upstreams={"llama": {"urls": [engine.url]}, "qwen": {"urls": [other.url]}},
        routes=[
            {"path": CHAT, "api": "openai-chat", "model": f"{name}-*", "upstream": name}
            for name in ("llama", "qwen")
        ],
        models=[{"match": "qwen-*", "cache": False}],
    )


@pytest.mark.parametrize("text", ["hi", "a" * 200_000], ids=len)
async def test_each_model_has_its_own_upstream_rule_and_counts(rest, engine, other, text):
    names = ["llama-8b", "qwen-7b"] * 2
    statuses = [(await ask(rest, chat(text, model=name))).status for name in names]
    assert statuses == ["miss", "bypass", "hit", "bypass"]
    assert (len(engine.asked), len(other.asked)) == (1, 2)
    assert rest.counted("hit", model="llama-*") == 1
    assert rest.counted("bypass", "not-enabled", model="qwen-*") == 2


@pytest.mark.parametrize(("model", "cause"), [("gpt", "the model 'gpt'"), (None, "its `model`")])
async def test_a_model_with_no_route_gets_a_404_that_says_so(rest, model, cause):
    answer = await ask(rest, chat(model=model))
    assert (answer.code, cause in answer.error["message"]) == (404, True)


async def test_the_list_has_every_model_that_is_routed(rest, other):
    async def listed():
        return [each["id"] for each in (await rest.http("GET", "/v1/models")).json["data"]]

    assert await listed() == ["llama-8b", "llama-70b", "qwen-7b"]
    other.answer(status=500)
    assert await listed() == ["llama-8b", "llama-70b"]


async def test_the_list_is_refused_to_a_caller_whom_every_upstream_refuses(rest, engine, other):
    for each in (engine, other):
        each.answer(status=401, body=b"no")
    answer = await rest.http("GET", "/v1/models", headers={"authorization": "Bearer bad"})
    assert (answer.code, answer.body) == (401, b"no")
    assert other.seen[0].headers["authorization"] == "Bearer bad"


async def test_a_browser_may_read_the_list_if_it_may_read_the_engines(rest, engine):
    engine.answer(body=b'{"data": []}', headers={"Access-Control-Allow-Origin": "*", "ETag": "1"})
    answer = await rest.http("GET", "/v1/models", headers={"if-none-match": "1"})
    assert (answer.headers["access-control-allow-origin"], "etag" in answer.headers) == ("*", False)
    assert "if-none-match" not in engine.seen[0].headers


async def test_an_offline_gateway_asks_no_engine_for_its_models(start, engine, tmp_path):
    settings = {
        "routes": [{"path": CHAT, "name": "chat", "api": "openai-chat", "model": "m"}],
        "caches": {"disk": {"path": tmp_path / "recording"}},
    }
    await ask(rest := await start(**settings))
    await rest.gateway.drain()
    rest, seen = await start(offline=True, **settings), len(engine.seen)
    assert (await ask(rest)).status == "hit"
    answer = await rest.http("GET", "/v1/models")
    assert (answer.code, len(engine.seen)) == (404, seen)
    assert "offline" in answer.error["message"]
