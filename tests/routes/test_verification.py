"""New weights behind a route are found, whatever else is behind it."""

import json

import pytest
from aiohttp import web

from tests.rest.http_server import HttpServer
from tests.support.internals import set_seconds
from tests.support.scripted import Gate


@pytest.mark.parametrize("path", ["/v1/models/{}:predict", "/embeddings"])
async def test_each_model_behind_a_route_is_verified(rest, server, path):
    weights = {"a": 1, "b": 1}

    async def answer(request):
        weight = weights[json.loads(await request.content.read())["model"]]
        return web.json_response({"data": [{"index": 0, "embedding": [weight]}]})

    async def ask_all():
        seen = {}
        for model in "ab":
            for text in "xyz":
                body = json.dumps({"model": model, "input": text}).encode()
                seen[model] = (await rest.post(body, path=path.format(model))).json["data"]
                await rest.verified()
                rest.clock.advance(0.1)
        return [data[0]["embedding"] for data in seen.values()]

    server.handler = answer
    await ask_all()
    weights["b"] = 2
    assert await ask_all() == [[1], [1]]
    rest.clock.advance(30)
    assert await ask_all() == [[1], [2]]


async def test_many_paths_do_not_multiply_verifications_without_end(rest, server):
    for _ in range(2):
        for number in range(100):
            await rest.post(b"a", path=f"/inference?{number}")
            await rest.verified()
        rest.clock.advance(30)
    assert len(server.seen) == 100 + 33


async def test_a_frozen_replica_does_not_stop_verification(start, server, monkeypatch):
    set_seconds(monkeypatch, "straggler", 0.01)
    async with HttpServer() as frozen:
        rest = await start({"urls": [server.url, frozen.url]})
        await rest.post(b"a", path="/inference")
        frozen.handler = lambda _: Gate().pass_through()
        server.answer(body=b"new")
        assert (await rest.post(b"a", path="/inference")).status == "hit"
        await rest.verified()
        assert rest.counts().verifications == {"changed": 1}


@pytest.mark.parametrize(("answer", "status"), [(b"a", "hit"), (b"another", "miss")])
async def test_a_disk_keeps_its_answers_for_a_new_url_that_agrees(
    start, server, tmp_path, answer, status
):
    settings = {"caches": {"disk": {"path": tmp_path}}, "routes": [{"path": "/a"}]}
    rest = await start(**settings)
    await rest.post(b"a", path="/a")
    await rest.gateway.drain()
    rest.clock.advance(1)
    async with HttpServer() as other:
        other.answer(body=answer)
        rest = await start({"urls": [other.url]}, clock=rest.clock, **settings)
        reply = await rest.post(b"a", path="/a")
        assert (reply.status, reply.body) == (status, answer)
