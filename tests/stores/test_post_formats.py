"""What a gateway stored for a POST must still be found and read. See `test_formats.py`."""

import json
from pathlib import Path

import pytest

from infercache.apis import old_formats
from infercache.apis.kserve import rest
from infercache.apis.kserve.rest_body import RestBody
from infercache.apis.on_behalf import post_on_behalf
from infercache.apis.opaque import stored_form
from infercache.apis.openai_embeddings.response import cut_response
from infercache.cache.plan import plan
from infercache.config.routes import Route
from infercache.protocol.call import Call
from infercache.protocol.digest import HASHES
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.request import read_request
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.stores.test_formats import ENTRY, golden

OLD = json.loads((Path(__file__).with_name("golden") / "posts-1.json").read_text())
HEAD = b"content-type: application/json\r\n"
ROUTES = [Route(path="/a"), Route(path="/e", api="openai-embeddings")]
INFERENCE = (
    b'{"id": "7", "inputs": [{"name": "x", "shape": [1], "datatype": "INT32", "data": [1]}]}'
)
ANSWER = b'{"model_name":"m","id":"7","outputs":[{"name":"y","shape":[1],"data":[2]}]}'
VECTORS = b'{"data": [{"index": 0, "embedding": [0.5, 1]}], "usage": {"total_tokens": 3}}'
SPACE = keyspace(
    HASHES["blake3"],
    generation=b"G" * 16,
    fingerprint=b"",
    ignored_metadata=frozenset(),
    upstream="default",
    model="m",
    version="",
    revision="",
    triton=True,
)


def posts():
    """Each API's key, packed request and stored answer."""
    parts = RestBody(ANSWER, len(ANSWER))
    samples = [
        ("/a?b", b"body", stored_form(HEAD, b"answer")),
        ("/e", b'{"input": "a", "model": "e"}', cut_response(HEAD, VECTORS, [1], "")[0].stored()),
        (
            "/v2/models/m/infer",
            INFERENCE,
            rest.stored_form(HEAD, ANSWER, 0, parts, (False, True, False)),
        ),
    ]
    found = {}
    for target, body, answer in samples:
        api, post = post_on_behalf(ROUTES, target, (), body)
        keyed = Call.on_behalf(post.head.metadata).keyed
        key, packed = api.key(SPACE, keyed, post), api.pack(post)
        assert api.key(SPACE, keyed, api.unpack(packed)) == key
        found[api.name] = {"key": key.hex(), "request": packed.hex(), "answer": answer.hex()}
    return found


def test_posts_are_keyed_packed_and_stored_as_their_samples():
    assert posts() == json.loads(golden("posts-2.json"))


@pytest.mark.parametrize("sample", json.loads(golden("chat-1.json")), ids=["whole", "stream"])
async def test_a_chat_is_keyed_packed_and_stored_as_its_sample(sample):
    assert await chat_sample(sample["body"], sample["type"], sample["response"]) == sample


async def chat_sample(body, kind, response):
    """What a gateway stores for this exchange, which it must then replay."""
    route = {"path": "/c", "name": "m", "api": "openai-chat"}
    api, post = post_on_behalf([Route(**route)], "/c", (), body.encode())
    async with HttpServer() as server:
        server.answer(body=response.encode(), content_type=kind)
        upstreams, rules = {"default": {"urls": [server.url]}}, [{"match": "m", "streams": True}]
        async with Rest(upstreams=upstreams, routes=[route], models=rules) as gateway:
            _, hit = [await gateway.post(body.encode(), path="/c") for _ in "12"]
            (stored,) = gateway.bodies_in_memory()
    assert (hit.status, hit.body.decode()) == ("hit", response)
    keyed = Call.on_behalf(post.head.metadata).keyed
    key, packed = api.key(SPACE, keyed, post), api.pack(post)
    assert api.key(SPACE, keyed, api.unpack(packed)) == key
    made = {"key": key.hex(), "request": packed.hex(), "answer": stored.hex()}
    return {"body": body, "type": kind, "response": response, **made}


@pytest.mark.parametrize("sample", OLD, ids=lambda sample: sample["api"])
async def test_an_old_post_is_the_same_request_and_its_reply_the_same_response(sample):
    route = {"path": "/a", "name": "m", "api": sample["api"]}
    api, post = post_on_behalf([Route(**route)], "/a?b", (), sample["body"].encode())
    async with HttpServer() as server:
        upstreams = {"default": {"urls": [server.url]}}
        whole = [{"match": "m", "rows": False}]
        async with Rest(upstreams=upstreams, routes=[route], models=whole) as gateway:
            query = plan(api, Call.on_behalf(post.head.metadata), post, gateway._model("m"), ())
    (request,), _ = old_formats.old_requests(query)
    assert request.message.hex() == sample["request"]
    api, pinned = old_formats.pinned_post(read_request(request.message))
    assert api.pack(pinned) == query.api.pack(query.request)
    old = type(ENTRY)(*ENTRY.fields()[:3], bytes.fromhex(sample["reply"]), *ENTRY.fields()[4:])
    outcome = api.reply(query, [old_formats.upgraded(query, old, is_a_recording=True).body])
    assert (outcome.head, json.loads(outcome.body)) == (HEAD, sample["response"])
