"""Hits reuse an answer's JSON and its compressed form, and each still has its caller's `id`."""

import json
import zlib

import pytest
from aiohttp import web

from infercache.frontends.http.renditions import Renditions
from tests.rest.clients import body_for, message
from tests.routes.test_commands import run

DATA = b"z" * 600


async def compressing_model(request):
    sent = await request.json()
    output = {"name": "y", "datatype": "UINT8", "shape": [600], "data": sent["inputs"][0]["data"]}
    named = {"id": sent["id"]} if "id" in sent else {}
    response = web.json_response(named | {"outputs": [output]})
    response.enable_compression()
    return response


@pytest.fixture(params=["translated", "as it came"])
async def rest(request, start, server):
    server.handler = compressing_model
    return await start([server.url] if request.param == "as it came" else [], tenant_header="x-t")


def renditions_of(rest):
    (clear,) = rest.gateway.models.on_change
    return clear.__self__


async def ask(rest, request_id, name="gzip", data=DATA):
    body = body_for(data, id=request_id)
    answer = await rest.ask(message(body, f"Accept-Encoding: {name}", "x-t: blue"))
    assert answer.headers["content-encoding"] == name
    return answer.status, json.loads(zlib.decompress(answer.body, 31 if name == "gzip" else 15))


@pytest.mark.parametrize("name", ["gzip", "deflate"])
async def test_each_hit_has_its_own_id_and_answer(rest, name):
    for data in (DATA, DATA[1:] + b"y"):
        _, first = await ask(rest, "the-first", name, data)
        await ask(rest, "second", name, data)
        kept = renditions_of(rest).size
        for request_id in ("another", 'é"\\' * 40):
            assert await ask(rest, request_id, name, data) == ("hit", first | {"id": request_id})
        assert renditions_of(rest).size == kept > 0
        long_id = '"outputs"' * 8000
        assert await ask(rest, long_id, name, data) == ("hit", first | {"id": long_id})


@pytest.mark.parametrize("options", [[], ["--tenant", "blue"]])
async def test_a_miss_keeps_nothing_and_a_purge_leaves_nothing(rest, options):
    await ask(rest, "the-first")
    assert renditions_of(rest).size == 0
    await ask(rest, "second")
    assert renditions_of(rest).size > 0
    await run(rest, "purge", "m", *options)
    assert renditions_of(rest).size == 0


async def test_a_full_table_keeps_what_it_has():
    renditions, sources = Renditions(), [bytes([index]) * (1 << 20) for index in range(40)]
    for source in sources:
        renditions.keep(b"form", source, source[:1])
    found = [renditions.find(b"form", source) for source in sources]
    assert found == [source[:1] for source in sources[:31]] + [None] * 9
    assert renditions.find(b"another form", sources[0]) is None
    renditions.clear()
