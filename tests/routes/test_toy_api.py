"""A whole new API in one file, which the cache serves without knowing anything of it."""

import asyncio
from typing import get_args

import pytest
from aiohttp import web

from infercache.apis.http import HttpApi, response_of
from infercache.apis.registry import ROUTE_APIS
from infercache.cache.api import Answers
from infercache.config.routes import Route
from infercache.protocol.key import key_of
from infercache.protocol.outcome import Outcome, Reason
from tests.support.scripted import Gate, until


class Tickets(HttpApi):
    """A request is `TICKET QUESTION`, and its response is `TICKET ANSWER`."""

    def __init__(self):
        self.name = "tickets"

    def key(self, space, headers, request):
        question = request.body.partition(b" ")[2]
        return key_of(space, headers, request.head.digest(space.hash_bytes) + question)

    def answers(self, query, reply):
        response = response_of(reply)
        if not self.is_reusable(query, response):
            return Answers([], Reason.UNCACHEABLE)
        return Answers([response.body.partition(b" ")[2]])

    def reply(self, query, bodies):
        return Outcome(query.request.body.partition(b" ")[0] + b" " + bodies[0])


class Oracle:
    """Answers a question with its text in `style`."""

    def __init__(self):
        self.gate, self.style = Gate(), bytes.upper

    async def __call__(self, request):
        ticket, _, question = (await request.content.read()).partition(b" ")
        await self.gate.pass_through()
        return web.Response(body=ticket + b" " + self.style(question))


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_new_api_is_coalesced_cached_and_verified(start, server, monkeypatch, workers):
    async def said(call):
        return (answer := await call).status, answer.body

    def ask(body):
        return rest.post(body, path="/ask")

    # A real API has its name in `Route.api` too, which is what lets the settings say it.
    monkeypatch.setitem(ROUTE_APIS, "tickets", Tickets())
    route = Route(path="/ask", name="m").model_copy(update={"api": "tickets"})
    oracle = server.handler = Oracle()
    rest = await start(routes=[route], workers=workers)
    if workers > 1:
        rest.hand_connections_to(0)

    first = ask(b"1 why")
    await oracle.gate.reached()
    second = ask(b"2 why")
    await until(lambda: rest.lookups() == 2)
    oracle.gate.open()
    together = await asyncio.gather(said(first), said(second))
    assert together == [("miss", b"1 WHY"), ("coalesced", b"2 WHY")]
    assert await said(ask(b"3 how")) == ("miss", b"3 HOW")

    oracle.style = bytes.title
    rest.clock.advance(31)
    assert await said(ask(b"4 why")) == ("hit", b"4 WHY")
    await rest.verified()
    assert await said(ask(b"5 why")) == ("miss", b"5 Why")


def test_the_settings_name_exactly_the_apis_that_are_registered():
    assert set(get_args(Route.model_fields["api"].annotation)) == set(ROUTE_APIS)
