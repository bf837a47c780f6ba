"""Chat calls through real gateways, with no rule about prefixes."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest
from aiohttp import web

from infercache.app.workers.supervisor_service import SupervisorService
from loadtest.benchmarks.chat_load import text
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.support.scripted import Gate, until

PATH = "/v1/chat/completions"
cached_or_not = pytest.mark.parametrize(
    ("fields", "status"), [({"temperature": 0}, "miss"), ({}, "bypass")]
)


class Engine(HttpServer):
    """Answers with its own port. A stream stays open until `gate` opens."""

    def __init__(self):
        super().__init__()
        self.handler, self.gate, self.refuses, self.refused = self._chat, Gate(), False, 0

    async def _chat(self, request):
        call = json.loads(await request.content.read())
        if self.refuses:
            self.refused += 1
            return web.Response(status=503)
        if call.get("stream"):
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            await response.write(b"data: {}\n\n")
            await self.gate.pass_through()
            return response
        message = {"role": "assistant", "content": str(self.port)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response({"id": "1", "model": "m", "choices": choices})


@pytest.fixture
async def engines():
    async with Engine() as one, Engine() as two, Engine() as three:
        yield {engine.port: engine for engine in (one, two, three)}


@contextlib.asynccontextmanager
async def gateway(engines, **settings):
    async with Rest(
        upstreams={"default": {"urls": [engine.url for engine in engines]}},
        routes=[{"path": PATH, "name": "chat", "api": "openai-chat"}],
        rule={"verify_every": "never"},
        **settings,
    ) as rest:
        yield rest


def body_of(name, turns=1, **fields):
    messages = [
        {"role": "system", "content": "You are a helpful assistant. " * 2 + text(name, 400)}
    ]
    messages += [{"role": "user", "content": text(turn, 200)} for turn in range(turns)]
    return json.dumps({"model": "m", "messages": messages, **fields}).encode()


async def place_of(rest, name, turns=1, status=None, **fields):
    headers = {"content-type": "application/json", "connection": "close"}
    answer = await rest.post(body_of(name, turns, **fields), headers, PATH)
    assert answer.code == 200, answer.body
    assert status in (None, answer.status)
    return int(answer.json["choices"][0]["message"]["content"])


async def show_common_starts(rest, first=100):
    """Shows a new router that these prompts all start alike."""
    for name in range(first, first + 10):
        await place_of(rest, name)


@cached_or_not
async def test_a_conversation_stays_on_one_replica_through_two_gateways(engines, fields, status):
    async with gateway(engines.values()) as one, gateway(reversed(engines.values())) as other:
        gateways = one, other
        places = {await place_of(gateways[n % 2], "A", n, status, **fields) for n in range(1, 20)}
    assert len(places) == 1


@cached_or_not
async def test_two_gateways_spread_prompts_alike(engines, fields, status):
    async with gateway(engines.values()) as one, gateway(reversed(engines.values())) as other:
        await show_common_starts(one)
        await show_common_starts(other, first=200)
        places = {n: await place_of(one, n, 1, status, **fields) for n in range(40)}
        again = {n: await place_of(other, n, 3, status, **fields) for n in reversed(range(40))}
    assert places == again
    assert set(places.values()) == set(engines)


@cached_or_not
async def test_workers_agree_without_their_supervisor(engines, fields, status, monkeypatch):
    monkeypatch.setattr(SupervisorService, "steer", None)
    async with gateway(engines.values(), workers=2) as rest:
        places = []
        for worker in range(2):
            rest.hand_connections_to(worker)
            await show_common_starts(rest)
            places.append(
                [await place_of(rest, n, 1 + worker, status, **fields) for n in range(40)]
            )
    assert places[0] == places[1]
    assert set(places[0]) == set(engines)


async def test_a_fill_that_its_replica_turns_away_goes_to_another(engines):
    async with gateway(engines.values()) as rest:
        home = engines[await place_of(rest, "A")]
        home.refuses = True
        assert await place_of(rest, "A", 2, "miss", temperature=0) != home.port
        assert await place_of(rest, "A", 3, "bypass") != home.port
        assert home.refused == 1
        home.refuses = False
        assert [await place_of(rest, "A") for _ in range(5)][-1] == home.port


async def test_a_lost_replica_moves_only_its_own_prompts(engines):
    lost = await Engine().__aenter__()
    async with gateway([*engines.values(), lost]) as rest:
        try:
            await show_common_starts(rest)
            before = [await place_of(rest, name) for name in range(40)]
        finally:
            await lost.__aexit__()
        after = [await place_of(rest, name, 2, temperature=0) for name in range(40)]
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {lost.port}


async def test_a_stream_counts_as_load_until_it_ends(engines):
    async with gateway(engines.values()) as rest, contextlib.AsyncExitStack() as streams:
        home = await place_of(rest, "A")
        url, call = f"http://{rest.gateway.rest_address}{PATH}", body_of("A", stream=True)
        opened = []
        for _ in range(24):
            opened.append(await streams.enter_async_context(rest.session.post(url, data=call)))
            await opened[-1].content.readline()
        await until(lambda: sum(each.gate.arrivals for each in engines.values()) == 24)
        held = Counter({port: each.gate.arrivals for port, each in engines.items()})
        assert held[home] == max(held.values()) <= 1.25 * 24 / 3 + 2
        for engine in engines.values():
            engine.gate.open()
        await asyncio.gather(*(response.read() for response in opened))
        assert await place_of(rest, "A") == home
