"""What one caller sends does not make another's call slower, dearer or uncached."""

import itertools
import json

import pytest
from aiohttp import web

from tests.routes.test_embeddings import Embedder, embed, items
from tests.support.scripted import Gate

TEXTS = [f"text {number}" for number in range(100)]
A, B, C = ({"x-tenant": name} for name in "abc")
either_way = pytest.mark.parametrize("workers", [1, 2])


@pytest.fixture
def embedder(server):
    server.handler = Embedder()
    return server.handler


@pytest.mark.parametrize("why", ["no-store", "cookie", "nested field"])
@pytest.mark.parametrize("one_is", ["cached", "repeated"])
async def test_no_input_goes_upstream_twice_for_a_response_that_cannot_be_stored(
    rest, server, embedder, one_is, why
):
    async def unstorable(request):
        response = await embedder(request)
        headers = {"no-store": {"cache-control": "no-store"}, "cookie": {"set-cookie": "a=b"}}
        response.headers.update(headers.get(why, {}))
        return response

    texts = TEXTS if one_is == "cached" else [*TEXTS[:99], TEXTS[0]]
    if one_is == "cached":
        await embed(rest, TEXTS[0])
    server.handler, embedder.extra = unstorable, {"meta": {"a": 1}} if "field" in why else {}
    for _ in range(2):
        embedder.bodies.clear()
        answer = await embed(rest, texts)
        assert items(answer.json) == items(embedder.respond({"input": texts})[1])
        assert answer.json.get("meta") == embedder.extra.get("meta")
        assert sum(map(len, embedder.asked)) <= 100


async def test_a_small_call_does_not_wait_for_a_much_larger_batch(rest, embedder):
    gate = embedder.gate = Gate()
    batch = embed(rest, [f"text {number}" for number in range(1000)])
    await gate.reached()
    embedder.gate = None
    small = await embed(rest, ["text 7"])
    assert (small.status, items(small.json)[0]["of"][0]) == ("miss", "text 7")
    gate.open()
    assert len((await batch).json["data"]) == 1000


@either_way
async def test_an_oversized_batch_costs_only_its_own_tenant_its_rows(start, server, workers):
    async def wide(request):
        texts = json.loads(await request.content.read())["input"]
        data = [
            {"index": at, "embedding": [1] * (4000 if text.startswith("wide") else 1)}
            for at, text in enumerate(texts)
        ]
        return web.json_response({"data": data})

    rest = await start(tenant_header="x-tenant", limits={"message_size": "256KiB"}, workers=workers)
    server.handler = wide
    for _ in range(2):
        oversized = await embed(rest, [f"wide {number}" for number in range(100)], A)
        assert [len(item["embedding"]) for item in oversized.json["data"]] == [4000] * 100
        await rest.gateway.settle()
    assert oversized.headers["infercache-reason"] == "too-large"
    await embed(rest, TEXTS[:90], B)
    answer = await embed(rest, TEXTS, B)
    assert (answer.status, len(answer.json["data"])) == ("partial", 100)


@pytest.fixture
def dice(server):
    """The server answers `random` differently each time, and echoes any other body."""
    serial = itertools.count()

    async def handler(request):
        body = await request.content.read()
        return web.Response(body=b"%d" % next(serial) if body == b"random" else body)

    server.handler = handler


async def status(rest, body, headers):
    answer = await rest.post(body, headers, "/inference")
    await rest.verified()
    return answer.headers.get("infercache-reason", answer.status)


async def vary(rest, tenant):
    """Repeats a request whose answer varies, until verification has found that out."""
    for _ in range(6):
        rest.clock.advance(31)
        if await status(rest, b"random", tenant) == "nondeterministic":
            return
    raise AssertionError("the tenant is still cached")


@either_way
async def test_varying_answers_suspend_one_tenant_until_a_seconds_vary_too(start, dice, workers):
    rest = await start(tenant_header="x-tenant", workers=workers)
    await status(rest, b"steady", B)
    await vary(rest, A)
    assert [await status(rest, b"steady", each) for each in (A, B, C, C)] == [
        "nondeterministic",
        "hit",
        "miss",
        "hit",
    ]
    await vary(rest, C)
    assert await status(rest, b"steady", B) == "nondeterministic"


async def test_a_suspended_tenant_is_cached_again_later_without_its_old_answers(start, dice):
    rest = await start(tenant_header="x-tenant")
    await vary(rest, A)
    rest.clock.advance(1801)
    await rest.poll()
    assert await status(rest, b"random", A) == "miss"


async def test_with_no_tenant_header_varying_answers_suspend_the_model(rest, dice):
    await status(rest, b"steady", B)
    await vary(rest, A)
    assert await status(rest, b"steady", B) == "nondeterministic"
