"""Serves a REST inference: as it came, or as the ModelInfer call that it stands for."""

from collections.abc import Awaitable, Callable
from typing import Final

from infercache.apis.kserve.rest import KSERVE_REST, RestInference
from infercache.apis.post import JSON_LENGTH
from infercache.cache.api import Api
from infercache.frontends.http.bodies import Bodies, over
from infercache.frontends.http.delivery import Deliveries, Delivery, remedy, with_other_upstreams
from infercache.frontends.http.exchange import Answering, Exchange
from infercache.frontends.http.posts import Posts, call_for
from infercache.frontends.http.relay import HttpRelay
from infercache.frontends.http.responses import JSON, HttpError, Response, failed, lines_about
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.digest import HASHES
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.errors import error_body
from infercache.protocol.kserve.rest.infer_reply import Form, Recall, write_infer
from infercache.protocol.kserve.rest.infer_request import (
    THREAD_ABOVE_BYTES,
    RestRequest,
    read_infer,
)
from infercache.protocol.outcome import Outcome, Pending, Reason, Status, settled
from infercache.protocol.request import Request
from infercache.upstream.catalog import Catalog

Infer = Callable[[Call, InferRequest], Outcome | Pending]
IsStored = Callable[[Api, Call, Request, Model], Awaitable[bool]]

_BINARY: Final = b"content-type: application/octet-stream\r\ninference-header-content-length: "


def dialect_of(catalog: Catalog) -> Dialect:
    return Dialect.TRITON if catalog.is_triton else Dialect.OTHER


class Inferences:
    """Serves a REST inference as it came, or translates it and its outcome."""

    def __init__(
        self,
        models: ModelTable,
        deliveries: Deliveries,
        infer: Infer,
        is_stored: IsStored,
        posts: Posts,
        relay: HttpRelay,
        bodies: Bodies,
    ) -> None:
        self._models = models
        self._deliveries = deliveries
        self._infer = infer
        self._is_stored = is_stored
        self._posts = posts
        self._relay = relay
        self._untranslated = relay.untranslated
        self._bodies = bodies
        self._recall: Recall = bodies.renditions.recall
        self._hash = HASHES[models.settings.key_hash]
        self._offline = models.settings.offline

    def serve(self, exchange: Exchange) -> Response | Answering:
        head = exchange.head
        model = self._models.served(head.target.model)
        is_slow = bool(head.encoding or _slow_bytes_to_read(exchange, exchange.received))
        if model is None or is_slow or self._offline:
            return self._serve_slowly(exchange)
        delivery = self._delivery(model.catalog, model)
        if delivery is Delivery.RELAYED:
            request = _as_it_came(exchange, exchange.body()) if _is_cached(model) else None
            return self._serve_as_it_came(exchange, request, model)
        if delivery is not Delivery.TRANSLATED:
            return self._serve_slowly(exchange)
        try:
            read = self._read(exchange, exchange.body(), model.catalog)
        except UntranslatableError as error:
            return self._untranslated(exchange, str(error))
        outcome = self._infer(exchange.call(), read.request)
        if not isinstance(outcome, Outcome) or not _is_quick_hit(outcome, read.form):
            return self._once_answered(exchange, outcome, read.form)
        return self._bodies.encoded_hit(
            _render(outcome, read.form, self._recall), head.reply_encoding
        )

    def _serve_as_it_came(
        self, exchange: Exchange, request: RestInference | None, model: Model
    ) -> Response | Answering:
        """Has the cache answer a request, or relays one that it must not, or that was not read."""
        if request is None or request.has_ties:
            unread = Reason.INVALID_REQUEST if _is_cached(model) else model.policy.bypass
            return self._relay.serve(exchange, unread)
        return self._posts.serve(exchange, KSERVE_REST, request, model)

    async def _read_slowly_as_it_came(self, exchange: Exchange) -> RestInference | None:
        try:
            body = await self._bodies.plain(exchange)
        except (UntranslatableError, HttpError):  # the server may read it, or words the refusal
            return None
        return await self._bodies.run(
            _slow_bytes_to_read(exchange, len(body)), _as_it_came, exchange, body
        )

    async def _is_recorded(
        self, exchange: Exchange, request: RestInference | None, model: Model
    ) -> bool:
        if request is None:
            return False
        return await self._is_stored(KSERVE_REST, call_for(exchange, request), request, model)

    def _delivery(self, catalog: Catalog, model: Model | None) -> Delivery:
        needs_tensors = model is not None and model.policy.reuses and bool(model.policy.rule.cache)
        return self._deliveries.of_inference(catalog, needs_tensors)

    def _read(self, exchange: Exchange, body: bytes, catalog: Catalog) -> RestRequest:
        if exchange.flaw:
            raise UntranslatableError(exchange.flaw)
        target, length = exchange.head.target, exchange.json_length
        facts = catalog.models.get(target.model) if length == 0 else None
        config, dialect = facts.config if facts else None, dialect_of(catalog)
        return read_infer(body, length, target.model, target.version, dialect, config, self._hash)

    async def _serve_slowly(self, exchange: Exchange) -> Response:
        models, name = self._models, exchange.head.target.model
        catalog = models.catalog_for(name)
        delivery = self._delivery(catalog, models.served(name))
        is_settled = delivery is Delivery.TRANSLATED and catalog.loaded
        if not is_settled or len(models.catalogs) > 1 or exchange.json_length == 0:
            await models.look_up(name)  # where it goes, and how it is read, depend on the model
            catalog = models.catalog_for(name)
            delivery = self._delivery(catalog, models.served(name))
        if delivery is Delivery.RELAYED or self._offline:
            model = models.served(name) or models.stand_in(name)
            request = await self._read_slowly_as_it_came(exchange) if _is_cached(model) else None
            # A recording may have been made either way, and its upstream need not be named.
            if delivery is Delivery.RELAYED or await self._is_recorded(exchange, request, model):
                response = self._serve_as_it_came(exchange, request, model)
                return response if isinstance(response, Response) else await response
        if delivery is not Delivery.TRANSLATED:
            advice = with_other_upstreams(remedy(catalog), models, exchange.head.target)
            raise _refusal(delivery, catalog, advice)
        try:
            body = await self._bodies.plain(exchange)
            slow = _slow_bytes_to_read(exchange, len(body))
            read = await self._bodies.run(slow, self._read, exchange, body, catalog)
        except UntranslatableError as error:
            why = str(error)
        else:
            outcome = self._infer(exchange.call(), read.request)
            return await self._once_answered(exchange, outcome, read.form)
        return await self._untranslated(exchange, why)

    async def _once_answered(
        self, exchange: Exchange, answer: Outcome | Pending, form: Form
    ) -> Response:
        outcome = await settled(answer)
        if slow := _slow_bytes_to_write(outcome, form):
            exchange.hold(len(outcome.body))
        encoding = exchange.head.reply_encoding
        if not _is_quick_hit(outcome, form):
            response = await self._bodies.run(slow, _render, outcome, form)
            return await self._bodies.encoded(response, encoding)
        hit = self._bodies.encoded_hit(_render(outcome, form, self._recall), encoding)
        return hit if isinstance(hit, Response) else await hit


def _is_cached(model: Model) -> bool:
    return model.policy.bypass in (None, Reason.SHADOW)


def _as_it_came(exchange: Exchange, plain: bytes) -> RestInference | None:
    """Reads a request for its key, given its decompressed body. None if that cannot be done."""
    lengths = [name for name, _ in exchange.varying if name.lower() == JSON_LENGTH]
    if len(lengths) != int(exchange.json_length is not None):
        return None
    try:
        return RestInference(
            exchange.head.as_post().head, exchange.body(), plain, exchange.json_length
        )
    except UntranslatableError:
        return None


def _refusal(delivery: Delivery, catalog: Catalog, advice: str) -> HttpError:
    upstream = f"upstream {catalog.replicas.name!r}"
    if delivery is Delivery.UNDECIDED:
        return HttpError(503, f"{upstream} has not answered yet ({catalog.problem or 'starting'})")
    why = f"{upstream} is not Triton, so its models may read REST inferences differently as gRPC"
    return HttpError(501, f"{why}; {advice}")


def _slow_bytes_to_read(exchange: Exchange, size: int) -> int:
    """The size of a body's JSON if that is slow to read, and otherwise zero."""
    length = exchange.json_length
    return over(THREAD_ABOVE_BYTES, size if length is None else min(length, size))


def _slow_bytes_to_write(outcome: Outcome, form: Form) -> int:
    """The size of a reply that is slow to write as JSON, and otherwise zero."""
    is_json = not form.binary or bool(form.exceptions)
    return over(THREAD_ABOVE_BYTES, len(outcome.body)) if is_json else 0


def _is_quick_hit(outcome: Outcome, form: Form) -> bool:
    return outcome.status is Status.HIT and not _slow_bytes_to_write(outcome, form)


def _render(outcome: Outcome, form: Form, recall: Recall | None = None) -> Response:
    if outcome.code:
        return failed(outcome, form.dialect)
    lines = lines_about(outcome)
    try:
        body, json_length = write_infer(outcome.body, form, recall)
    except UntranslatableError as error:
        return Response(400, JSON + lines, error_body(f"infercache: {error}"))
    if json_length is None:
        return Response(200, JSON + lines, body)
    return Response(200, b"%b%d\r\n%b" % (_BINARY, json_length, lines), body)
