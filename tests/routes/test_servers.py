"""Routes to real mosec, KServe v1 and llama.cpp, called as their users call them."""

import asyncio
import itertools
import json
import time
from collections import Counter

import aiohttp
import msgpack
import numpy as np
import openai
import pytest
import requests

from loadtest.testbed.embeddings import EmbeddingsServer
from loadtest.testbed.process import GatewayProcess, wait_until
from tests.routes.servers import KServeV1, Mosec


@pytest.fixture(scope="module")
def mosec():
    with Mosec() as server:
        yield server


@pytest.fixture(scope="module")
def llama():
    with EmbeddingsServer(1) as server:
        yield server


def before(server, *flags):
    return GatewayProcess("--http-upstream", server.url, *flags, rest=True)


def post(server, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(server.url + path, timeout=60, **options)


def client_of(server, kind=openai.OpenAI):
    http = openai.DefaultHttpxClient if kind is openai.OpenAI else openai.DefaultAsyncHttpxClient
    return kind(base_url=f"{server.url}/v1", api_key="key", http_client=http(trust_env=False))


def as_direct(server, gateway, path, **options):
    """What the gateway did with a call and its repeat, each of which got the server's answer."""

    def seen(answer):
        return answer.status_code, answer.headers.get("content-type"), answer.content

    expected, answers = (
        post(server, path, **options),
        [post(gateway, path, **options) for _ in "12"],
    )
    assert [seen(each) for each in answers] == [seen(expected)] * 2
    return [each.headers["infercache-status"] for each in answers], expected


def test_mosec_in_json_and_msgpack(mosec):
    routes = [f"--route={path}" for path in ("/inference", "/packed", "/words")]
    large = [{"x": [1] * 10_000 + [last]} for last in (1, 2)]
    documents = [{"x": [1], "a": 0}, {"a": 0, "x": [1]}, *large]
    with before(mosec, *routes) as gateway:
        ran = mosec.inferences()
        for document in documents:
            statuses, answer = as_direct(mosec, gateway, "/inference", json=document)
            assert (statuses, answer.json()["keys"]) == (["miss", "hit"], list(document))
            statuses, answer = as_direct(mosec, gateway, "/packed", data=msgpack.packb(document))
            assert (statuses, msgpack.unpackb(answer.content)["y"][0]) == (["miss", "hit"], 2)
        assert mosec.inferences() - ran == 2 * 2 * len(documents)

        for path, body, code in [
            ("/inference", b"{}", 422),
            ("/inference", b"{", 400),
            ("/words", json.dumps({"words": ["a", "b"]}), 200),
        ]:
            statuses, answer = as_direct(mosec, gateway, path, data=body)
            assert (statuses, answer.status_code) == (["miss", "miss"], code)


async def test_new_weights_in_mosec_are_served_within_verify_every(mosec, start):
    rest = await start({"urls": [mosec.url]}, models=[{"match": "m", "verify_every": "5s"}])

    async def ask():
        answer = await rest.post(b'{"x": [1]}', path="/inference")
        await rest.verified()
        return answer.status, answer.json["y"]

    assert await ask() == ("miss", [2])
    mosec.set_weight(3)
    try:
        assert await ask() == ("hit", [2])
        rest.clock.advance(5)
        await ask()
        assert [await ask(), await ask()] == [("miss", [3]), ("hit", [3])]
    finally:
        mosec.set_weight(2)


async def test_a_random_model_in_mosec_is_bypassed(mosec, start):
    rest = await start({"urls": [mosec.url]}, routes=[{"path": "/dice"}])
    await rest.post(b"{}", path="/dice")
    rest.clock.advance(30)
    # Two throws can agree within the tolerance, about once in 500.
    rest.change_rule(tolerance={"rtol": 0, "atol": 0})
    await rest.post(b"{}", path="/dice")
    await rest.verified()
    answer = await rest.post(b"{}", path="/dice")
    assert (answer.status, answer.headers["infercache-reason"]) == ("bypass", "nondeterministic")


def test_kserve_v1():
    body = json.dumps({"instances": [1, 2]})
    with KServeV1() as kserve, before(kserve, "--route", "/v1/models/*:predict") as gateway:

        def call(model, kind="application/json", **headers):
            headers = {"content-type": kind, **headers}
            path = f"/v1/models/{model}:predict"
            statuses, answer = as_direct(kserve, gateway, path, data=body, headers=headers)
            return statuses[1], answer.json()

        assert call("double") == ("hit", {"predictions": [2, 4], "given": "dict"})
        assert call("triple") == ("hit", {"predictions": [3, 6], "given": "dict"})
        assert call("double", "image/png") == ("hit", {"predictions": [], "given": "bytes"})
        assert call("absent")[0] == "miss"

        event = {"specversion": "1.0", "id": "1", "source": "test", "type": "test"}
        event["time"] = "2020-01-01T00:00:00+00:00"
        binary = {"content-type": "application/json", **{f"ce-{k}": v for k, v in event.items()}}
        structured = json.dumps(event | {"data": json.loads(body)})
        for data, headers in [
            (body, binary),
            (structured, {"content-type": "application/cloudevents+json"}),
        ]:
            answers = [
                post(gateway, "/v1/models/double:predict", data=data, headers=headers) for _ in "12"
            ]
            ids = {each.headers.get("ce-id") or each.json()["id"] for each in answers}
            assert (len(ids), answers[1].headers["infercache-reason"]) == (2, "uncacheable")


def vectors(response):
    assert [item.index for item in response.data] == list(range(len(response.data)))
    return np.array([item.embedding for item in response.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_the_openai_client_before_llama_cpp(llama, options):
    calls = [
        (["a cat", "a dog"], "miss", 2),
        (["a dog", "an owl", "a cat", "an owl"], "partial", 1),
        ("an owl", "hit", 0),
        (["a cat", "a dog"], "hit", 0),
        ([7, 8], "miss", 1),
        ([[7], [7, 8], [8]], "partial", 2),
    ]
    with before(llama, "--embeddings-route", "/v1/embeddings") as gateway:
        direct, cached = client_of(llama).embeddings, client_of(gateway).embeddings
        for given, status, computed in calls:
            ran = llama.inputs_embedded()
            expected = direct.create(model="embedder", input=given, **options)
            raw = cached.with_raw_response.create(model="embedder", input=given, **options)
            got = raw.parse()
            assert (raw.headers["infercache-status"], got.model) == (status, expected.model)
            assert np.allclose(vectors(got), vectors(expected), atol=1e-3)
            assert got.usage == expected.usage or given == calls[1][0]
            total = ran + len(expected.data) + computed
            wait_until(lambda total=total: llama.inputs_embedded() >= total, "its log")
            assert llama.inputs_embedded() == total

        async def from_the_other_client():
            async with client_of(gateway, openai.AsyncOpenAI) as client:
                create = client.embeddings.with_raw_response.create
                return await create(model="embedder", input="a cat", timeout=77, **options)

        assert asyncio.run(from_the_other_client()).headers["infercache-status"] == "hit"
        refusals = []
        for client in (direct, cached):
            with pytest.raises(openai.BadRequestError) as raised:
                client.create(model="embedder", input=[[7], [99_999]], **options)
            refusals.append(raised.value.body)
        assert refusals[0] == refusals[1]


async def test_new_weights_in_llama_cpp_are_served_within_verify_every(start):
    async def ask():
        body = b'{"input": ["a cat", "a dog"], "encoding_format": "base64"}'
        answer = await rest.post(body, path="/v1/embeddings")
        await rest.verified()
        return answer.status, answer.json["data"][0]["embedding"]

    with EmbeddingsServer(1) as server:
        routes = [{"path": "/v1/embeddings", "name": "embed", "api": "openai-embeddings"}]
        rest = await start({"urls": [server.url]}, routes=routes)
        _, old = await ask()
        for source in (1, 2):
            server.stop()
            server.source = source
            await asyncio.to_thread(server.start)
            rest.clock.advance(30)
            assert await ask() == ("hit", old)
        status, new = await ask()
        assert (status, new != old) == ("miss", True)
        assert rest.counts("embed").verifications == {"same": 1, "changed": 1}


async def test_only_calls_that_were_on_it_fail_when_a_llama_cpp_is_killed_and_restarted(llama):
    cached, relayed = "/v1/embeddings", "/embeddings"
    numbers, answered, failed = itertools.count(), Counter(), []

    async def keep_calling(path):
        while True:
            began, body = time.monotonic(), {"input": f"a cat {next(numbers)}"}
            async with session.post(gateway.url + path, json=body) as response:
                text = await response.text()
            if response.status == 200:
                answered[path] += 1
            else:
                failed.append((path, began, text))

    async def serves_more(server):
        """Waits until it has had its share of further calls, and both kinds have been answered."""
        embedded, goal = server.inputs_embedded(), answered + Counter({cached: 20, relayed: 20})
        async with asyncio.timeout(60):
            while server.inputs_embedded() < embedded + 20 or not answered >= goal:
                await asyncio.sleep(0.02)

    with (
        EmbeddingsServer(1) as victim,
        before(victim, "--http-upstream", llama.url, "--embeddings-route", cached) as gateway,
    ):
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
            callers = [group.create_task(keep_calling(path)) for path in (cached, relayed) * 4]
            await serves_more(victim)
            assert not failed
            victim.process.kill()
            await asyncio.to_thread(victim.stop)
            dead_at = time.monotonic()
            await serves_more(llama)
            await asyncio.to_thread(victim.start)
            await serves_more(victim)
            for caller in callers:
                caller.cancel()
        assert gateway.requests(status="miss") >= answered[cached]
    # A fill that was on it is sent to the other, which a relayed POST must never be.
    assert [each for each in failed if each[0] == cached or each[1] > dead_at] == []
