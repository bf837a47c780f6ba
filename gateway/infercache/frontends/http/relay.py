"""Passes requests to an upstream's `urls` as they came, streaming both ways."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Final

from infercache.apis.kserve.rest import KSERVE_REST
from infercache.cache.fill import NOT_CACHED
from infercache.cache.plan import Mode, Plan
from infercache.frontends.http.bodies import Bodies, over
from infercache.frontends.http.delivery import catalog_of, urls_setting, with_other_upstreams
from infercache.frontends.http.exchange import STREAMED, Exchange
from infercache.frontends.http.loads import Whole, as_whole
from infercache.frontends.http.pairing import align
from infercache.frontends.http.responses import (
    HttpError,
    Response,
    failed,
    lines_about,
    relayed_lines,
)
from infercache.frontends.http.targets import Kind, Target
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.infer_request import THREAD_ABOVE_BYTES
from infercache.protocol.kserve.rest.ties import IN_DOUBT, Ties, ties_of
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.request import Request
from infercache.protocol.status import Reply, RpcError
from infercache.services.model_statistics import json_with_hits
from infercache.services.repository import ENDING
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Totals
from infercache.upstream.catalog import Catalog
from infercache.upstream.http_catalog import HttpCatalog
from infercache.upstream.http_request import HttpRequest

Pass = Callable[[Call, Exchange], Awaitable[Reply]]

_TRACE_CONTEXT: Final = (b"traceparent", b"tracestate")
_MAX_STATISTICS: Final = 1 << 20
"""Longer ones pass without the gateway's hits."""


@dataclass
class HttpRelay:
    """Sends a request to a replica, and its response back. Nothing that passes here is cached."""

    _models: ModelTable
    _upstreams: Mapping[str, HttpCatalog]
    """Those that have `urls`."""
    _send_load: Callable[[str, HttpRequest], Awaitable[Whole | None]]
    _background: Background
    _traced: Callable[[Pass], Pass]
    _totals: Totals
    _bodies: Bodies
    _count_relayed: Callable[[Plan, Outcome], None]

    def _reaches(self, target: Target) -> bool:
        return self._catalog(target).replicas.name in self._upstreams

    async def untranslated(self, exchange: Exchange, why: str) -> Response:
        """Relays a request that was to be translated, but cannot be for the reason given."""
        target = exchange.head.target
        if not self._reaches(target):
            fix = self._fix(target, "to pass such requests on uncached")
            raise HttpError(400, f"{why}; {fix}")
        return await self.serve(exchange)

    async def serve(self, exchange: Exchange, why: Reason | None = None) -> Response:
        """Relays a request. For an inference, `why` is the reason that it bypasses the cache."""
        target = exchange.head.target
        if not self._reaches(target):
            what = f"{target.method} {target.path.partition('?')[0][:200]}"
            raise HttpError(501, f"{what} is not translated; {self._fix(target, 'to relay it')}")
        call, bypass = exchange.call(), Outcome(b"", Status.BYPASS, why or Reason.UNTRANSLATABLE)
        call.method = "/relay"
        try:
            if target.kind is Kind.INFERENCE and call.control.only_if_cached:
                return failed(Outcome.of(NOT_CACHED, Status.BYPASS, bypass.reason), Dialect.OTHER)
            await self._traced(partial(self._pass, bypass))(call, exchange)
        except RpcError as error:
            return failed(error.reply, Dialect.OTHER)
        finally:
            if target.kind is Kind.INFERENCE:
                self._count(call, target.model, bypass)
        return STREAMED

    def _count(self, call: Call, name: str, bypass: Outcome) -> None:
        model = self._models.served(name) or self._models.stand_in(name)
        plan = Plan(Mode.BYPASS, KSERVE_REST, call, Request(name, "", b"", 0, bypass.reason), model)
        self._count_relayed(plan, bypass)

    def _catalog(self, target: Target) -> Catalog:
        return catalog_of(self._models, target)

    def _fix(self, target: Target, purpose: str) -> str:
        advice = f"{purpose}, set {urls_setting(self._catalog(target))}"
        return with_other_upstreams(advice, self._models, target)

    async def _affinity(self, call: Call, exchange: Exchange, bypass: Outcome) -> bytes | None:
        """Returns what keeps a request to one replica, if anything, and says so in `bypass`."""
        target = exchange.head.target
        if target.kind is Kind.INFERENCE:
            ties = await self._ties(exchange)
            if bypass.reason is Reason.INVALID_REQUEST and ties.sequence is not None:
                bypass.reason = Reason.SEQUENCE
            elif bypass.reason is Reason.INVALID_REQUEST and ties.shared_memory:
                bypass.reason = Reason.SHARED_MEMORY
            return ties.affinity(call.peer)
        return call.peer.encode() if target.belongs_to_one_replica else None

    async def _ties(self, exchange: Exchange) -> Ties:
        try:
            body = await self._bodies.plain(exchange)
        except (UntranslatableError, HttpError):  # the server may read it, or words the refusal
            return IN_DOUBT
        length = exchange.json_length
        slow = over(THREAD_ABOVE_BYTES, len(body) if length is None else min(length, len(body)))
        return await self._bodies.run(slow, ties_of, body, length)

    async def _pass(self, bypass: Outcome, call: Call, exchange: Exchange) -> Reply:
        target = exchange.head.target
        catalog = self._catalog(target)
        upstream = self._upstreams[catalog.replicas.name]
        request = _request_of(call, exchange)
        if target.is_control:
            # A server finishes a load that its caller gave up on, so the gateway does too.
            sending = self._background.spawn(self._control(target.model, request))
            status, lines, body = await asyncio.shield(sending)
            exchange.send_head(status, lines, len(body), body)
            return Reply()
        if (affinity := await self._affinity(call, exchange, bypass)) is not None:
            align(affinity, catalog.replicas, upstream.replicas)
        with closing(await upstream.send(request, affinity)) as response:
            lines = relayed_lines(response.headers)
            if target.kind is Kind.INFERENCE:
                lines += lines_about(bypass)
            if target.is_statistics and 0 < (response.length or 0) <= _MAX_STATISTICS:
                parts = []
                while part := await response.read():
                    parts.append(part)
                body = json_with_hits(await self._totals(), b"".join(parts))
                exchange.send_head(response.status, lines, len(body), body)
                return Reply()
            exchange.send_head(response.status, lines, response.length, response.read_arrived())
            response.shortcut = exchange.send_if_room
            while not response.is_finished:
                await exchange.send(await response.read())
        return Reply()

    async def _control(self, model: str, request: HttpRequest) -> Whole:
        return await self._send_load(model, request) or as_whole(failed(ENDING, Dialect.OTHER))


def _request_of(call: Call, exchange: Exchange) -> HttpRequest:
    head = exchange.head
    headers = head.headers + exchange.varying
    if call.metadata != exchange.call().metadata:  # the gateway's own span is now the parent
        headers = [header for header in headers if header[0].lower() not in _TRACE_CONTEXT]
        headers += [header for header in call.metadata if header[0] in _TRACE_CONTEXT]
    method, path = head.target.method, head.target.path
    host = head.hosts[0] if head.hosts else b""
    if exchange.complete:
        return HttpRequest(method, path, headers, exchange.body(), None, host)
    length = None if head.transfer_encoding else exchange.length
    return HttpRequest(method, path, headers, _Received(exchange), length, host)


class _Received:
    """Iterates over the pieces of a request's body, as they come."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if part := await self._exchange.receive():
            return part
        raise StopAsyncIteration
