"""What a server's response says of reusing it is followed."""

import gzip
import json

import pytest
from aiohttp import web

PAST, DATE, SOON = (f"Fri, 01 Jan 2021 00:00:{second} GMT" for second in ("00", "10", "15"))


async def statuses(rest, *headers):
    return [(await rest.post(b"a", each, "/inference")).status for each in headers or (None, None)]


@pytest.mark.parametrize(
    "headers",
    [
        {"Cache-Control": "no-cache"},
        {"Cache-Control": "public, Max-Age=0"},
        {"Cache-Control": "max-age=soon"},
        {"Cache-Control": "max-age=60, s-maxage=0"},
        {"Cache-Control": "no-cache; no-store, must-revalidate, private"},
        {"Cache-Control": "max-age=60", "Age": "60"},
        {"Pragma": "no-cache"},
        {"Expires": PAST},
        {"Expires": "0"},
    ],
    ids=str,
)
async def test_a_response_that_is_not_fresh_is_not_stored(rest, server, headers):
    server.answer(body=b"answer", headers=headers)
    assert await statuses(rest) == ["miss", "miss"]


@pytest.mark.parametrize(
    ("headers", "seconds", "age"),
    [
        ({"Cache-Control": "max-age=1"}, 1, 0),
        ({"Cache-Control": 'max-age="5"', "Expires": PAST}, 5, 4),
        ({"Cache-Control": "max-age=1, s-maxage=5"}, 5, 4),
        ({"Cache-Control": "max-age=25", "Age": "20"}, 5, 24),
        ({"Expires": SOON, "Date": DATE}, 5, 4),
    ],
    ids=str,
)
async def test_a_response_is_kept_as_long_as_it_says(rest, server, headers, seconds, age):
    server.answer(body=b"answer", headers=headers)
    await rest.post(b"a", path="/inference")
    rest.clock.advance(seconds - 0.1)
    hit = await rest.post(b"a", path="/inference")
    assert (hit.status, hit.headers["age"]) == ("hit", str(age))
    rest.clock.advance(0.2)
    assert await statuses(rest) == ["miss", "hit"]


async def test_a_response_cannot_outlast_the_ttl(start, server):
    rest = await start(ttl="10s")
    server.answer(body=b"answer", headers={"Cache-Control": "max-age=3600"})
    await statuses(rest)
    rest.clock.advance(11)
    assert await statuses(rest) == ["miss", "hit"]


async def test_ignored_headers_neither_forbid_storing_nor_are_replayed(start, server):
    ignored = ["Cache-Control", "set-cookie"]
    rest = await start(routes=[{"path": "/inference", "ignore_response_headers": ignored}])
    server.answer(body=b"answer", headers={"Cache-Control": "no-store", "Set-Cookie": "a=b"})
    first, second = [await rest.post(b"a", path="/inference") for _ in range(2)]
    assert (first.status, first.headers["set-cookie"]) == ("miss", "a=b")
    assert second.status == "hit"
    assert not {"cache-control", "set-cookie"} & second.headers.keys()


async def test_what_was_stored_by_ignoring_a_header_goes_with_the_setting(start, server, tmp_path):
    server.answer(body=b"answer", headers={"Cache-Control": "no-store"})
    for ignored, expected in ((["cache-control"], ["miss", "hit"]), ([], ["miss", "miss"])):
        routes = [{"path": "/inference", "ignore_response_headers": ignored}]
        rest = await start(routes=routes, caches={"disk": {"path": tmp_path}})
        assert await statuses(rest) == expected
        await rest.gateway.drain()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, ["miss", "hit", "miss"]),
        ({"key_metadata": ["x-team"]}, ["miss", "hit", "miss"]),
        ({"key_metadata": ["x-other"]}, ["miss"] * 3),
        ({"ignore_metadata": ["x-t*"]}, ["miss"] * 3),
    ],
    ids=str,
)
async def test_a_response_is_shared_only_if_what_it_varies_by_is_keyed(
    start, server, rule, expected
):
    rest = await start(models=[{"match": "m", **rule}])
    server.answer(body=b"answer", headers={"Vary": "Accept-Encoding, X-Team"})
    assert await statuses(rest, *({"X-Team": team} for team in "aab")) == expected


async def test_an_empty_200_is_not_stored(rest, server):
    server.answer(body=b"")
    assert await statuses(rest) == ["miss", "miss"]


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("first", ["7", "first-callers-id"])
async def test_an_id_made_from_a_request_id_is_not_replayed(rest, server, first, encoding):
    async def answer(request):
        body = json.dumps({"id": f"cmpl-{request.headers['x-request-id']}"}).encode()
        body = gzip.compress(body) if encoding == "gzip" else body
        return web.Response(body=body, headers={"Content-Encoding": encoding})

    server.handler = answer
    assert await statuses(rest, {"X-Request-Id": first}, {"X-Request-Id": "8"}) == ["miss", "miss"]


async def test_a_request_id_that_is_not_quoted_costs_no_hit(rest, server):
    server.answer(
        body=gzip.compress(b'{"id": "a7b", "y": 7}'), headers={"Content-Encoding": "gzip"}
    )
    assert await statuses(rest, {"X-Request-Id": "7"}, {"X-Request-Id": "8"}) == ["miss", "hit"]
