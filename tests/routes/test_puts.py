"""A PUT to a route: cached where the route sets HTTP's rules aside, and never lost elsewhere."""

import asyncio

import pytest
from aiohttp import web

from infercache.apis.opaque import OPAQUE_API
from infercache.apis.post import Post, PostHead
from tests.rest.clients import message
from tests.support.scripted import Gate, until

FORBIDDING = {"Cache-Control": "no-cache; no-store, must-revalidate, private"}


def ask(rest, method, body=b"a"):
    return asyncio.create_task(rest.ask(message(body, start=f"{method} /v1/m HTTP/1.1")))


async def test_puts_hit_apart_from_posts_where_cache_control_is_ignored(start, server):
    rest = await start(routes=[{"path": "/v1/*", "ignore_response_headers": ["cache-control"]}])

    async def name_the_method(request):
        await server.echo(request)
        return web.Response(text=request.method, headers=FORBIDDING)

    server.handler = name_the_method
    for status in ("miss", "hit"):
        for method in ("PUT", "POST"):
            answer = await ask(rest, method)
            assert (answer.status, answer.body) == (status, method.encode())
    assert [seen.method for seen in server.seen] == ["PUT", "POST"]


@pytest.mark.parametrize(
    "more",
    [{}, {"ignore_response_headers": ["set-cookie"]}, {"api": "openai-chat"}, {"model": "m"}],
)
async def test_no_write_is_lost_on_any_other_route(start, server, more):
    rest = await start(routes=[{"path": "/v1/*", **more}])
    writes = [b"a", b"b", b"a", b"a"]
    assert [(await ask(rest, "PUT", body)).body for body in writes] == writes
    assert [(seen.method, seen.body) for seen in server.seen] == [("PUT", w) for w in writes]


@pytest.mark.parametrize("code", [200, 409])
async def test_identical_writes_at_once_all_arrive(start, server, code):
    rest, gate = await start(routes=[{"path": "/v1/*", "name": "m"}]), Gate()

    async def write(request):
        await server.echo(request)
        await gate.pass_through()
        return web.Response(status=code, text="done")

    server.handler, calls = write, [ask(rest, "PUT") for _ in range(3)]
    await until(lambda: rest.lookups() == 3)
    gate.open()
    assert [(await call).code for call in calls] == [code] * 3
    assert len(server.seen) == 3


def test_a_saved_put_is_still_a_put():
    post = Post(PostHead("m", "", "/v1/m", [], "PUT"), b"a")
    assert OPAQUE_API.unpack(OPAQUE_API.pack(post)).head.method == "PUT"
