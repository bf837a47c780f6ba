"""A route's hit follows its caller's credentials, and shows nothing of another's call."""

import asyncio

import pytest
from aiohttp import web

from tests.support.internals import set_seconds
from tests.support.scripted import Gate

ALICE = {"authorization": "Bearer alice"}


@pytest.fixture
async def rest(start):
    return await start(models=[{"match": "*", "verify_every": "never"}])


def post(rest, headers=None, query="", body=b"a"):
    return rest.post(body, headers, f"/inference{query}")


@pytest.mark.parametrize(
    ("code", "expected"), [(502, 200), (503, 200), (504, 200), (500, 500), (429, 429), (401, 401)]
)
async def test_only_a_server_that_is_unavailable_puts_off_a_recheck(rest, server, code, expected):
    await post(rest, ALICE)
    rest.clock.advance(300)
    server.answer(status=code)
    answer = await post(rest, ALICE)
    assert (answer.code, answer.status == "hit") == (expected, expected == 200)
    server.answer(status=401)
    await rest.poll()
    assert (await post(rest, ALICE)).code == 401


async def test_a_server_that_hangs_puts_off_a_recheck(rest, server, monkeypatch):
    set_seconds(monkeypatch, "recheck", 0.05)
    await post(rest, ALICE)
    rest.clock.advance(300)
    server.handler = lambda _: Gate().pass_through()
    async with asyncio.timeout(5):
        assert (await post(rest, ALICE)).status == "hit"


async def test_a_credential_in_the_query_is_keyed_and_rechecked(rest, server):
    async def statuses(*keys):
        return [(await post(rest, query=f"?api_key={key}")).status for key in keys]

    assert await statuses("alice", "bob", "alice", "bob") == ["miss", "miss", "hit", "hit"]
    server.answer(status=401)
    assert (await post(rest, query="?api_key=alice", body=b"new")).code == 401
    assert (await post(rest, query="?api_key=alice")).code == 401
    assert await statuses("bob") == ["hit"]
    rest.clock.advance(300)
    assert (await post(rest, query="?api_key=bob")).code == 401


@pytest.mark.parametrize(
    ("request_id", "body", "status"),
    [
        ("r123", "served r123.", "miss"),
        ("r123", '{"trace": "call-r123"}', "miss"),
        ("a-long-request-id", "xa-long-request-idx", "miss"),
        ("7", '{"id": "cmpl-7"}', "miss"),
        ("1234", "[0.1234, 512345]", "hit"),
        ("7", "[7, 8]", "hit"),
    ],
)
async def test_a_response_that_quotes_its_request_id_is_not_stored(
    rest, server, request_id, body, status
):
    server.answer(text=body)
    await post(rest, {"x-request-id": request_id})
    assert (await post(rest, {"x-request-id": "another"})).status == status


async def test_a_request_id_is_found_across_two_pieces_of_a_response(rest, server):
    async def in_two(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"served the-req")
        await gate.pass_through()
        await response.write(b"uest-id")
        return response

    server.handler, gate = in_two, Gate()
    url, headers = (
        f"http://{rest.gateway.rest_address}/inference",
        {"x-request-id": "the-request-id"},
    )
    async with rest.session.post(url, data=b"a", headers=headers) as response:
        await response.content.readexactly(len(b"served the-req"))
        gate.open()
        await response.read()
    assert (await post(rest)).status == "miss"
