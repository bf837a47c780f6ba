"""The `openai` client, through a chat route, before two real llama.cpp replicas."""

import asyncio
import contextlib

import openai
import pytest
from aiohttp import ClientSession, web

from infercache.apis.openai_chat.request import PROBE_TOKENS
from loadtest.testbed.chat import ChatServer
from tests.chat.engine import CHAT
from tests.rest.http_server import HttpServer

TOKENS = 24
QUESTIONS = [f"What is {number} times {number + 3}?" for number in range(10)]
ROUTES = [
    {"path": path, "name": "chat", "api": "openai-chat"} for path in (CHAT, "/v1/completions")
]


@contextlib.contextmanager
def running(*seeds):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(ChatServer(seed).start(wait=False)) for seed in seeds]
        for each in servers:
            each.wait_for(each.is_ready, "readiness")
        yield servers


@pytest.fixture(scope="module")
def replicas():
    with running(1, 1) as servers:
        yield servers


@pytest.fixture(scope="module")
def retrained():
    with running(2) as (server,):
        yield server


@pytest.fixture
async def client_of():
    """Makes a client of a server or a gateway."""
    async with openai.DefaultAsyncHttpxClient(trust_env=False) as http:

        def client(server):
            url = getattr(server, "url", None) or f"http://{server.gateway.rest_address}"
            options = {"api_key": "key", "max_retries": 0, "http_client": http}
            return openai.AsyncOpenAI(base_url=f"{url}/v1", **options)

        yield client


def before(servers):
    return {"upstreams": {"default": {"urls": [each.url for each in servers]}}, "routes": ROUTES}


def generated(servers):
    return sum(each.tokens_generated() for each in servers)


async def complete(client, question, *, is_chat=True, **options):
    """What the gateway did, the text, and each document as the client parsed it."""
    options = {"model": "llm", "temperature": 0, "max_tokens": TOKENS, **options}
    if is_chat:
        messages = [{"role": "user", "content": question}]
        raw = await client.chat.completions.with_raw_response.create(messages=messages, **options)
    else:
        raw = await client.completions.with_raw_response.create(prompt=question, **options)
    parsed = [each async for each in raw.parse()] if options.get("stream") else [raw.parse()]
    choices = [choice for each in parsed for choice in each.choices]
    if is_chat:
        parts = [
            (each.delta if options.get("stream") else each.message).content for each in choices
        ]
    else:
        parts = [each.text for each in choices]
    label = [raw.headers.get(f"infercache-{name}") for name in ("status", "reason")]
    return " ".join(filter(None, label)), "".join(filter(None, parts)), parsed


async def evaluate(rest, client):
    """Asks every question, over 100 seconds. Returns the labels that it saw, and the texts."""
    results = []
    for question in QUESTIONS:
        rest.clock.advance(100 / len(QUESTIONS))
        results.append(await complete(client, question))
        await rest.verified()
    return {label for label, *_ in results}, [text for _, text, _ in results]


@pytest.mark.parametrize("is_chat", [True, False], ids=["chat", "text"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.7, "seed": 3},
        {"stream": True},
        {"stream": True, "stream_options": {"include_usage": True}},
    ],
    ids=["greedy", "seeded", "stream", "stream with usage"],
)
async def test_a_hit_is_what_the_engine_sent(start, replicas, client_of, is_chat, options):
    rest = await start({"streams": True}, **before(replicas))
    miss, hit = [await complete(client_of(rest), "Hi", is_chat=is_chat, **options) for _ in "12"]
    assert (miss[0], hit[0], hit[2]) == ("miss", "hit", miss[2])
    assert len(hit[1].split()) == TOKENS
    await rest.verified()
    rest.clock.advance(30)
    await complete(client_of(rest), "Hi", is_chat=is_chat, **options)
    await rest.verified()
    assert set(rest.counts("chat").verifications) == {"same"}


@pytest.mark.parametrize("is_chat", [True, False], ids=["chat", "text"])
async def test_by_default_streams_and_samples_reach_an_engine(start, replicas, client_of, is_chat):
    client, ran = client_of(await start(**before(replicas))), generated(replicas)
    for options, label in [({"stream": True}, "stream"), ({"temperature": 0.5}, "sampled")] * 2:
        assert (await complete(client, "Hi", is_chat=is_chat, **options))[0] == f"bypass {label}"
    assert generated(replicas) - ran == 4 * TOKENS


async def test_the_client_sees_the_engines_models_and_errors(start, replicas, client_of):
    client, refusals = client_of(await start(**before(replicas))), []
    assert [each.id async for each in client.models.list()] == ["llm"]
    for each in (client_of(replicas[0]), client, client):
        with pytest.raises(openai.BadRequestError) as raised:
            await complete(each, "too long " * 500)
        refusals.append(raised.value.body)
    assert refusals == [refusals[0]] * 3


async def test_an_evaluation_runs_once_and_replays_offline(start, replicas, client_of, tmp_path):
    caches = {"disk": {"path": tmp_path / "recording"}}
    rest = await start({"ttl": "never"}, caches=caches, **before(replicas))
    ran = generated(replicas)
    labels, texts = await evaluate(rest, client_of(rest))
    assert (labels, len(set(texts)) > 1) == ({"miss"}, True)
    await rest.written()
    for _ in range(2):
        assert await evaluate(rest, client_of(rest)) == ({"hit"}, texts)
    verdicts = rest.counts("chat").verifications
    assert set(verdicts) <= {"same", "drifted"} and 5 <= verdicts["same"] <= 8
    expected = len(QUESTIONS) * TOKENS + sum(verdicts.values()) * PROBE_TOKENS
    assert generated(replicas) - ran == expected
    await rest.gateway.drain()

    rest = await start(offline=True, caches=caches, routes=ROUTES, upstreams={})
    assert await evaluate(rest, client_of(rest)) == ({"hit"}, texts)
    with pytest.raises(openai.NotFoundError, match="offline"):
        await complete(client_of(rest), "Was this recorded?")
    with pytest.raises(openai.NotFoundError, match="offline"):
        await client_of(rest).models.list()
    assert generated(replicas) - ran == expected


async def test_other_weights_are_noticed_in_three_verifications(
    start, replicas, retrained, client_of
):
    """Proxies that stay up hide the change, which a restart would give away."""
    behind = list(replicas)

    def proxy_to(place):
        async def handler(request):
            url, body = behind[place].url + request.path, await request.read()
            async with session.request(request.method, url, data=body) as reply:
                return web.json_response(await reply.json(), status=reply.status)

        proxy = HttpServer()
        proxy.handler = handler
        return proxy

    async with ClientSession() as session, proxy_to(0) as one, proxy_to(1) as other:
        rest = await start(**before([one, other]))
        _, old = await evaluate(rest, client_of(rest))
        assert await evaluate(rest, client_of(rest)) == ({"hit"}, old)
        behind[:] = [retrained] * 2
        verdicts = rest.counts("chat").verifications.copy()
        await evaluate(rest, client_of(rest))
        assert rest.counts("chat").verifications - verdicts == {"drifted": 2, "changed": 1}
        _, new = await evaluate(rest, client_of(rest))
    assert not set(old) & set(new)


async def test_other_weights_after_a_restart_are_noticed_in_one(start, client_of):
    with await asyncio.to_thread(ChatServer(1).start) as server:
        rest = await start(**before([server]))
        _, old, _ = await complete(client_of(rest), "Hi")
        rest.clock.advance(1)
        await asyncio.to_thread(server.stop)
        server.seed = 2
        await asyncio.to_thread(server.start)
        label, new, _ = await complete(client_of(rest), "Hi")
        assert (label.split()[0], new != old) == ("miss", True)
        assert rest.counts("chat").verifications == {"changed": 1}
