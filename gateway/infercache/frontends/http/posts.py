"""Serves a POST to a route as the inference that it stands for."""

from typing import Final

from infercache.config.routes import EMBEDDINGS, Route
from infercache.frontends.http.bodies import Bodies
from infercache.frontends.http.exchange import STREAMED, Answering, Exchange
from infercache.frontends.http.heads import JSON_LENGTH, as_they_are
from infercache.frontends.http.inferences import Infer
from infercache.frontends.http.responses import Response, failed, lines_about, relayed_lines
from infercache.protocol.echo import request_id_in
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.outcome import Outcome, Pending, settled
from infercache.protocol.posts.embeddings_reply import response_from
from infercache.protocol.posts.post import Post, Posting
from infercache.protocol.posts.reading import read_post
from infercache.protocol.posts.stored import head_and_body
from infercache.protocol.verbatim import Unread, Verbatim

_QUICK_TO_READ: Final = 64 << 10
_QUICK_TO_JOIN: Final = 4 << 20


class Posts:
    """Has the request answered like any other, and writes the outcome as the server would."""

    def __init__(self, infer: Infer, bodies: Bodies) -> None:
        self._infer = infer
        self._bodies = bodies

    def serve(self, exchange: Exchange) -> Response | Answering:
        head = exchange.head
        route, posting = head.target.route, head.posting
        assert route is not None and posting is not None
        if exchange.json_length is not None or exchange.flaw:  # it says how the body is written
            lengths = [header for header in exchange.varying if header[0].lower() == JSON_LENGTH]
            posting = Posting(route.name, head.target.path, as_they_are(head.headers + lengths))
        if exchange.received > _QUICK_TO_READ and route.api == EMBEDDINGS:
            return self._serve_slowly(exchange, route, posting)
        return self._answer(exchange, read_post(route, posting, exchange.body()))

    async def _serve_slowly(self, exchange: Exchange, route: Route, posting: Posting) -> Response:
        request = await self._bodies.run(True, read_post, route, posting, exchange.body())
        response = self._answer(exchange, request)
        return response if isinstance(response, Response) else await response

    def _answer(self, exchange: Exchange, request: InferRequest) -> Response | Answering:
        outcome, is_whole = self._infer(exchange.call(), request), isinstance(request, Post)
        if isinstance(outcome, Outcome) and (is_whole or len(outcome.body) <= _QUICK_TO_JOIN):
            return _render(exchange, outcome, is_whole)
        return self._once_answered(exchange, outcome, is_whole)

    async def _once_answered(
        self, exchange: Exchange, answer: Outcome | Pending, is_whole: bool
    ) -> Response:
        outcome = await settled(answer)
        if (own := outcome.verbatim) is None:
            if is_slow := not is_whole and len(outcome.body) > _QUICK_TO_JOIN:
                exchange.hold(len(outcome.body))
            return await self._bodies.run(is_slow, _render, exchange, outcome, is_whole)
        lines = relayed_lines(own.headers) + lines_about(outcome)
        if own.rest is None:
            return Response(own.status, lines, own.body)
        await _stream(exchange, own, own.rest, lines)
        return STREAMED


def _render(exchange: Exchange, outcome: Outcome, is_whole: bool) -> Response:
    if outcome.code:
        return failed(outcome, Dialect.OTHER)
    if is_whole:
        lines, body = head_and_body(outcome.body)
    else:
        lines, body = response_from(outcome.body, request_id_in(exchange.varying))
    if outcome.age is not None:
        lines += b"age: %d\r\n" % outcome.age
    return Response(200, lines + lines_about(outcome), body)


async def _stream(exchange: Exchange, response: Verbatim, rest: Unread, lines: bytes) -> None:
    rest.claim()
    try:
        exchange.send_head(response.status, lines, response.length)
        await exchange.send(response.body)
        while part := await rest.read():
            await exchange.send(part)
    finally:
        rest.close()
