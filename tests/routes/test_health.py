"""Which HTTP replicas get calls: probes, ejection, and what an operator is told."""

import asyncio
import contextlib
import itertools

import pytest
from aiohttp import web

from infercache_protos import admin
from tests.capacity.calls import ask as ask_admin
from tests.rest.http_server import HttpServer, status
from tests.support.scripted import Gate, until

RELAYED, CACHED = "/v1/chat/completions", "/inference"
_numbers = itertools.count()


@pytest.fixture
async def other():
    async with HttpServer() as started:
        yield started


@pytest.fixture
def start_pair(start, server, other):
    def starter(upstream=(), **settings):
        return start({"urls": [server.url, other.url], **dict(upstream)}, **settings)

    return starter


async def codes(rest, count, path=RELAYED, prefix=b""):
    """Sends requests that have never been sent before, one after another."""
    bodies = [b"%b%d" % (prefix, next(_numbers)) for _ in range(count)]
    return [(await rest.post(body, path=path)).code for body in bodies]


def faults(rest):
    return ["" if each.reachable else each.fault for each in rest.replicas()]


@pytest.mark.parametrize("path", [RELAYED, CACHED])
async def test_a_replica_that_is_loading_gets_no_call_until_it_has_loaded(
    start_pair, server, other, path
):
    server.health = server.handler = status(503)
    rest = await start_pair()
    assert await codes(rest, 20, path) == [200] * 20
    assert faults(rest) == ["unhealthy", ""]
    server.health, server.handler = status(200), server.echo
    await rest.poll()
    await codes(rest, 10, path)
    assert (len(server.seen), len(other.seen)) == (5, 25)


async def test_a_fill_that_is_turned_away_goes_to_another_and_a_relayed_post_does_not(
    start_pair, server, other
):
    rest = await start_pair()
    server.answer(status=503)
    assert await codes(rest, 2, CACHED) == [200, 200]
    assert len(server.seen) == 1
    relayed = await codes(rest, 6)
    assert relayed.count(503) == len(server.seen) - 1 > 0
    assert len(server.seen) + len(other.seen) == 3 + 6


async def test_a_gateway_is_first_ready_with_a_working_replica_and_then_stays_so(start, server):
    async def readiness():
        url = f"http://{rest.gateway.http_address}/readyz"
        async with rest.session.get(url) as response:
            return response.status

    server.health = status(503)
    rest = await start(http_listen="127.0.0.1:0")
    assert await readiness() == 503
    for health in (200, 503):
        server.health = status(health)
        await rest.poll()
        assert await readiness() == 200


async def test_the_health_path_is_found_among_the_usual_ones(start_pair, server):
    server.health_path, server.handler = "/ping", status(404)
    rest = await start_pair()
    server.health, asked = status(500), []

    async def note(request):
        asked.append(request.path)
        return web.Response(status=404)

    server.handler = note
    await rest.poll()
    assert (faults(rest), asked) == (["unhealthy", ""], [])


@pytest.mark.parametrize("code", [401, 404, 405, 500])
async def test_a_server_with_no_health_path_is_up_if_it_answers(start_pair, server, code):
    server.health = server.handler = status(code)
    rest = await start_pair()
    await rest.poll()
    assert faults(rest) == ["", ""]


async def test_a_configured_health_path_must_answer_with_success(start_pair, server, other):
    other.health_path, server.handler = "/alive", status(404)
    rest = await start_pair({"health_path": "/alive"})
    assert faults(rest) == ["unhealthy", ""]
    assert rest.replicas()[0].problem == f"{server.url}: GET /alive answers 404"


async def test_new_calls_leave_a_frozen_replica_and_its_fill_stays(start_pair, server, other):
    rest, gate = await start_pair(), Gate()
    await codes(rest, 2, CACHED)

    async def frozen(request):
        await gate.pass_through()
        return await server.echo(request)

    server.handler = server.health = frozen
    bodies = [b"first", b"second"]
    calls = [rest.post(body, path=CACHED) for body in bodies]
    await gate.reached()
    await until(lambda: any(call.done() for call in calls))
    (stuck,) = (at for at, call in enumerate(calls) if not call.done())
    await rest.poll()
    assert faults(rest) == ["silent", ""]
    assert await codes(rest, 4) == [200] * 4
    assert (calls[stuck].done(), len(other.seen)) == (False, 6), "a missed probe moves no fill"
    rest.clock.advance(5)
    assert (await rest.post(bodies[stuck], path=CACHED)).status == "miss", "a retry leaves it too"
    gate.open()
    assert (await calls[stuck]).body == bodies[stuck]
    await rest.poll()
    assert faults(rest) == ["", ""]


async def test_a_lone_replica_that_is_busy_keeps_its_place(rest, server):
    gate = Gate()

    async def busy(request):
        await gate.pass_through()
        return await server.echo(request)

    server.handler = server.health = busy
    call = rest.post(b"a", path=CACHED)
    await gate.reached()
    await rest.poll()
    assert faults(rest) == [""]
    gate.open()
    assert (await call).code == 200


async def test_a_replica_that_keeps_failing_is_ejected_and_named(start_pair, server):
    rest = await start_pair(http_listen="127.0.0.1:0")
    server.answer(status=500)
    assert (await codes(rest, 60)).count(500) == 8
    await rest.poll()
    assert faults(rest) == ["failing", ""]
    stats = await ask_admin(rest, "Stats", admin.StatsRequest())
    (shown, _) = admin.StatsResponse.FromString(stats.body).upstreams[0].replicas
    assert (shown.fault, "8 calls in a row" in shown.problem) == ("failing", True)
    labels = f'reason="failing",replica="127.0.0.1:{server.port}",upstream="default"'
    assert f"infercache_upstream_replica_out{{{labels}}} 1" in await rest.scrape_ops()
    async with rest.session.get(f"http://{rest.gateway.http_address}/") as page:
        assert shown.problem in await page.text()


@pytest.mark.parametrize("good_between", [0, 1, 2, 3, 9])
async def test_bad_requests_eject_no_replica(start_pair, server, other, good_between):
    async def fussy(request):
        return web.Response(status=500 if b"bad" in await request.read() else 200)

    rest = await start_pair()
    server.handler = other.handler = fussy
    for _ in range(20):
        await codes(rest, 1, prefix=b"bad")
        assert await codes(rest, good_between) == [200] * good_between
    assert faults(rest) == ["", ""]


async def test_an_ejected_replica_returns_when_no_other_is_left(start_pair, server, other):
    rest = await start_pair()
    server.answer(status=500)
    await codes(rest, 60)
    other.health = status(503)
    for _ in range(2):
        await rest.poll()
    assert faults(rest) == ["", "unhealthy"]


async def test_relayed_posts_from_one_address_go_to_the_least_busy(start, server):
    async with contextlib.AsyncExitStack() as stack:
        servers = [server, *[await stack.enter_async_context(HttpServer()) for _ in range(2)]]
        rest = await start({"urls": [each.url for each in servers]})
        await codes(rest, 120)
        assert [len(each.seen) for each in servers] == [40, 40, 40]


async def test_a_replica_that_restarts_between_probes_gets_no_call_while_it_loads(
    start_pair, server
):
    rest = await start_pair()
    await server.__aexit__()
    server.health = server.handler = status(503)
    await asyncio.gather(server.__aenter__(), until(lambda: faults(rest)[0]))
    assert await codes(rest, 10) == [200] * 10
