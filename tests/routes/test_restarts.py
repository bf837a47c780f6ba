"""After its server restarts, a route's old answers are served only once one has been checked."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.internals import set_seconds
from tests.support.scripted import Gate, until

GLOB = "/v1/models/*:predict"
either_way = pytest.mark.parametrize("workers", [1, 2])


async def restart(rest, server, route):
    rest.clock.advance(1)
    await server.__aexit__()
    await until(lambda: rest.is_doubted(route))
    await rest.gateway.settle()
    await server.__aenter__()
    await rest.poll()


@either_way
@pytest.mark.parametrize(("route", "path"), [(GLOB, "/v1/models/{}:predict"), ("embed", None)])
@pytest.mark.parametrize(("weight", "status"), [(1, "hit"), (2, "miss")])
async def test_each_model_behind_a_route_is_checked_by_itself(
    start, server, route, path, weight, status, workers
):
    weights, asked = {"a": 1, "b": 1}, []

    async def answer(request):
        asked.append(model := json.loads(await request.content.read())["model"])
        return web.json_response({"data": [{"index": 0, "embedding": [weights[model]]}]})

    async def ask(model):
        body = json.dumps({"model": model, "input": "x"}).encode()
        got = await rest.post(body, path=(path or "/embeddings").format(model))
        return got.status, got.json["data"][0]["embedding"]

    server.handler = answer
    rest = await start(workers=workers)
    for model in "ab":
        await ask(model)
    weights["b"] = weight
    await restart(rest, server, route)
    asked.clear()
    assert [await ask("a") for _ in range(2)] == [("hit", [1])] * 2
    assert asked == ["a"]
    assert await ask("b") == (status, [weight])
    assert "b" in asked


@either_way
@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"status": 404}, (404, "miss", b"new")),
        ({"headers": {"cache-control": "no-store"}}, (200, "miss", b"new")),
        ({"status": 503}, (200, "hit", b"old")),
    ],
    ids=["gone", "unstorable", "still loading"],
)
async def test_what_a_reply_that_cannot_be_stored_shows(start, server, response, expected, workers):
    rest = await start(workers=workers)
    await rest.post(b"old", path="/inference")
    await restart(rest, server, "m")
    server.answer(body=b"new", **response)
    answer = await rest.post(b"old", path="/inference")
    assert (answer.code, answer.status, answer.body) == expected


@either_way
async def test_a_hit_does_not_wait_long_for_a_server_that_hangs(
    start, server, monkeypatch, workers
):
    set_seconds(monkeypatch, "check after a restart", 0.05)
    rest = await start(workers=workers)
    await rest.post(b"old", path="/inference")
    await restart(rest, server, "m")
    gate = Gate()
    server.handler = lambda _: gate.pass_through()
    async with asyncio.timeout(5):
        for _ in range(3):
            assert (await rest.post(b"old", path="/inference")).status == "hit"
    await gate.reached()
    assert gate.arrivals == 1 and rest.is_doubted()


async def test_a_restart_while_caching_is_off_is_checked_once_it_is_on(start, server, tmp_path):
    rest = await start(caches={"disk": {"path": tmp_path}})
    await rest.post(b"old", path="/inference")
    await rest.reload(models=[{"match": "m", "cache": False}])
    await restart(rest, server, "m")
    server.answer(body=b"new")
    await rest.reload(models=[])
    assert (await rest.post(b"old", path="/inference")).body == b"new"
