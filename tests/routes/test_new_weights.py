"""A route's old answers end when its server loads a model, changes it or restarts."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiohttp import web

from tests.support.scripted import until

either_way = pytest.mark.parametrize("workers", [1, 2])


def embedder(vector, model="e"):
    async def handler(request):
        data = [
            {"index": at, "embedding": vector} for at in range(len((await request.json())["input"]))
        ]
        made = f"embd-{request.headers.get('x-request-id', 'random')}"
        return web.json_response({"id": made, "model": model, "data": data})

    return handler


def embed(rest, *texts, headers=None):
    return rest.post(json.dumps({"input": texts}).encode(), headers, "/embeddings")


def vectors(answer):
    return [item["embedding"] for item in answer.json["data"]]


@either_way
@pytest.mark.parametrize("action", ["load", "unload"])
async def test_a_load_retires_the_upstreams_routes(start, server, action, workers):
    rest = await start(workers=workers)
    await rest.post(b"a", path="/v1/models/iris:predict")
    server.answer(body=b"new")
    await rest.post(b"", path=f"/v2/repository/models/iris/{action}")
    assert (await rest.post(b"a", path="/v1/models/iris:predict")).body == b"new"


@either_way
@pytest.mark.parametrize(("vector", "model"), [([2.0] * 5, "e"), ([2.0] * 3, "other")])
@pytest.mark.parametrize("both_cached", [False, True])
async def test_vectors_of_two_models_are_never_joined(
    start, server, vector, model, both_cached, workers
):
    rest = await start(workers=workers)
    server.handler = embedder([1.0] * 3)
    await embed(rest, "a", "c")
    server.handler = embedder(vector, model)
    if both_cached:
        await embed(rest, "b")
    mixed = await embed(rest, "a", "b")
    assert (vectors(mixed), mixed.headers["infercache-reason"]) == ([vector] * 2, "retired")
    await until(lambda: rest.counts("embed").rotations)
    await rest.gateway.settle()
    assert vectors(await embed(rest, "c")) == [vector]
    assert (await embed(rest, "c")).status == "hit"


@either_way
@pytest.mark.parametrize("texts", [["a"], ["a", "b"]])
@pytest.mark.parametrize("weight", [1.0, 2.0])
async def test_after_a_restart_hits_wait_for_one_verification(
    start, server, texts, weight, workers
):
    rest = await start(workers=workers)
    server.handler = embedder([1.0])
    await embed(rest, "a")
    rest.clock.advance(1)
    await server.__aexit__()
    await until(lambda: rest.is_doubted("embed"))
    await rest.gateway.settle()
    assert (await embed(rest, "a")).status == "hit", "the cache still serves through an outage"
    server.handler = embedder([weight])
    await server.__aenter__()
    answer = await embed(rest, *texts)
    assert vectors(answer) == [[weight]] * len(texts)
    assert (answer.status == "miss") == (weight != 1.0)
    assert not rest.is_doubted("embed")


async def test_an_embeddings_id_holds_the_callers_own_request_id(rest, server):
    server.handler = embedder([1.0])
    calls = {"x-request-id": "first-callers-id"}, {"x-request-id": "second"}, None
    answers = [await embed(rest, "a", headers=headers) for headers in calls]
    assert [each.status for each in answers] == ["miss", "hit", "hit"]
    ids = [each.json["id"] for each in answers]
    assert ids[:2] == ["embd-first-callers-id", "embd-second"]
    assert ids[2].startswith("embd-") and "first" not in ids[2]


async def test_polls_of_a_running_server_cause_no_doubt(rest):
    for _ in range(5):
        await rest.poll()
    assert not rest.is_doubted("m")


async def test_a_server_that_takes_one_connection_at_a_time_is_not_held(start):
    class OneAtATime(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), OneAtATime) as serial:
        threading.Thread(target=serial.serve_forever, daemon=True).start()
        rest = await start({"urls": [f"http://127.0.0.1:{serial.server_port}"]})
        await rest.poll()
        async with asyncio.timeout(10):
            assert (await rest.post(b"a", path="/inference")).body == b"ok"
        await rest.gateway.drain()
        await asyncio.to_thread(serial.shutdown)
