"""Serves the POSTs that go upstream as they came: to routes, and KServe REST inferences."""

import asyncio
from collections.abc import Callable

from infercache.apis.http import QUICK_BYTES, HttpApi
from infercache.apis.opaque import Opaque
from infercache.apis.post import JSON_LENGTH, Post, PostHead
from infercache.apis.registry import api_of, model_in, no_route_for, read_post
from infercache.cache.api import Api
from infercache.config.routes import route_for_model
from infercache.frontends.http.bodies import Bodies
from infercache.frontends.http.exchange import STREAMED, Answering, Exchange
from infercache.frontends.http.responses import (
    HttpError,
    Response,
    failed,
    lines_about,
    relayed_lines,
)
from infercache.frontends.http.wire import BYTES_PER_TURN
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.digest import HASHES
from infercache.protocol.http_response import BodyStream, HttpResponse
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.outcome import Outcome, Pending, Reason, Status, settled
from infercache.protocol.request import Request
from infercache.transport.http_headers import BLANKS

Answer = Callable[[Call, tuple[Api, Request, Model]], Outcome | Pending]


class Posts:
    """Has an API read a POST and the cache answer it, and writes the outcome as a response."""

    def __init__(self, models: ModelTable, answer: Answer, bodies: Bodies) -> None:
        self._models = models
        self._answer = answer
        self._bodies = bodies

    def serve_route(self, exchange: Exchange) -> Response | Answering:
        """Serves a POST whose path is a route's."""
        known = self._models.known  # taken now, as a reload may remove the route during a wait
        if exchange.head.target.routes[0].model is None:
            return self._serve_for(None, exchange, known)
        if exchange.received > QUICK_BYTES:
            return self._choose_slowly(exchange, known)
        return self._serve_for(model_in(exchange.body()), exchange, known)

    async def _choose_slowly(self, exchange: Exchange, known: dict[str, Model]) -> Response:
        named = await self._bodies.run(exchange.received, model_in, exchange.body())
        response = self._serve_for(named, exchange, known)
        return response if isinstance(response, Response) else await response

    def _serve_for(
        self, named: str | None, exchange: Exchange, known: dict[str, Model]
    ) -> Response | Answering:
        """Serves a POST by the route that takes bodies whose `model` is `named`."""
        if (route := route_for_model(exchange.head.target.routes, named)) is None:
            raise HttpError(404, no_route_for(named))
        read = exchange.head.as_post(route)
        head = read.head
        if exchange.json_length is not None or exchange.flaw:  # it says how the body is written
            lengths = [
                (JSON_LENGTH, v) for name, v in exchange.varying if name.lower() == JSON_LENGTH
            ]
            head = head.with_headers(head.of_the_body + lengths)
        api = read.api = read.api or api_of(route)
        model = known[route.name]
        if not api.is_quick_to_read(exchange.received):
            return self._read_slowly(exchange, api, head, model)
        api, post = read_post(api, head, exchange.body())
        return self.serve(exchange, api, post, model)

    def serve(self, exchange: Exchange, api: Api, post: Post, model: Model) -> Response | Answering:
        """Serves a POST that has been read. A hit in memory is answered at once."""
        # What was read by a route's old settings must not meet the answers of its new ones.
        if exchange.is_outdated:
            post.bypass = post.bypass or Reason.RETIRED
        outcome = self._answer(call_for(exchange, post), (api, post, model))
        if isinstance(outcome, Outcome) and not outcome.may_compress:
            return _from_the_cache(outcome)
        if isinstance(outcome, Outcome) and outcome.status is Status.HIT:
            return self._bodies.encoded_hit(_from_the_cache(outcome), exchange.head.reply_encoding)
        return self._once_answered(exchange, outcome)

    async def _read_slowly(
        self, exchange: Exchange, api: HttpApi, head: PostHead, model: Model
    ) -> Response:
        api, post = await self._bodies.run(
            exchange.received, self._read, api, head, exchange.body()
        )
        response = self.serve(exchange, api, post, model)
        return response if isinstance(response, Response) else await response

    def _read(self, api: HttpApi, head: PostHead, body: bytes) -> tuple[HttpApi, Post]:
        """Reads a large POST in a thread, and hashes it there too if its key will need that."""
        api, post = read_post(api, head, body)
        if isinstance(api, Opaque) and not post.rows:
            post.body_digest(HASHES[self._models.settings.key_hash])
        return api, post

    async def _once_answered(self, exchange: Exchange, answer: Outcome | Pending) -> Response:
        outcome = await settled(answer)
        if (own := outcome.http) is None:
            encoding = exchange.head.reply_encoding if outcome.may_compress else b""
            return await self._bodies.encoded(_from_the_cache(outcome), encoding)
        lines = relayed_lines(own.headers) + lines_about(outcome)
        if own.rest is None:
            return Response(own.status, lines, own.body)
        await _stream(exchange, own, own.rest, lines)
        return STREAMED


def call_for(exchange: Exchange, post: Post) -> Call:
    """Makes the call of a POST, whose metadata is its headers as they came."""
    read, call = exchange.head.as_post_to(post.model_name), exchange.call()
    call.metadata, call.keyed, call.control = read.head.metadata, read.keyed, read.control
    call.streams, post.per_call_headers = True, exchange.varying
    for sent, value in exchange.varying:
        name = sent.lower()
        if name != b"content-length" and name != JSON_LENGTH:
            call.metadata += ((name, value.strip(BLANKS)),)
    return call


def _from_the_cache(outcome: Outcome) -> Response:
    """Writes an answer that an API has put together, or an error of the gateway's own."""
    if outcome.code:
        return failed(outcome, Dialect.OTHER)
    lines = outcome.head if outcome.age is None else b"%bage: %d\r\n" % (outcome.head, outcome.age)
    response = Response(200, lines + lines_about(outcome), outcome.body)
    response.pieces = outcome.pieces
    return response


async def _stream(
    exchange: Exchange, response: HttpResponse, rest: BodyStream, lines: bytes
) -> None:
    try:
        exchange.send_head(response.status, lines, response.length, response.body)
        written = 0
        while part := await rest.read():
            await exchange.send(part)
            written += len(part)
            if written >= BYTES_PER_TURN:  # neither call waits while a quick client catches up
                written = 0
                await asyncio.sleep(0)
    finally:
        rest.close()
