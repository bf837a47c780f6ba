"""What a gateway stored for a JSON route or an upload must still be found and read."""

import json

import pytest

from infercache.apis.on_behalf import post_on_behalf
from infercache.config.routes import Route
from infercache.protocol.call import Call
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.stores.test_formats import golden
from tests.stores.test_post_formats import SPACE

SAMPLES = json.loads(golden("json-1.json"))


async def stored_for(route, content_type, body, response):
    """The keys, packed request and answers that a gateway stores for an exchange, and replays."""
    route = {"path": "/a", "name": "m", **route}
    headers = ((b"content-type", content_type.encode()),)
    api, post = post_on_behalf([Route(**route)], "/a?b", headers, body.encode())
    async with HttpServer() as server:
        server.answer(body=response.encode(), content_type="application/json")
        async with Rest(upstreams={"default": {"urls": [server.url]}}, routes=[route]) as gateway:
            sent = body.encode(), {"content-type": content_type}
            _, hit = [await gateway.post(*sent, path="/a?b") for _ in "12"]
            answers = gateway.bodies_in_memory()
    assert (hit.status, json.loads(hit.body)) == ("hit", json.loads(response))
    keyed = Call.on_behalf(post.head.metadata).keyed

    def keys_of(request):
        if api.rows_in(request):
            return [key.hex() for key in api.batch(request).keys(SPACE, keyed)]
        return [api.key(SPACE, keyed, request).hex()]

    packed = api.pack(post)
    assert keys_of(api.unpack(packed)) == keys_of(post)
    return {
        "keys": keys_of(post),
        "request": packed.decode("latin-1"),
        "answers": sorted(answer.decode("latin-1") for answer in answers),
    }


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_post_is_keyed_packed_and_stored_as_its_sample(name):
    assert await stored_for(**SAMPLES[name]["exchange"]) == SAMPLES[name]["stored"]
