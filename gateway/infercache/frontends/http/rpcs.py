"""Serves KServe's REST paths other than inference, by the relay or through their RPCs' handlers."""

from dataclasses import dataclass

import orjson

from infercache.frontends.http.bodies import Bodies, over
from infercache.frontends.http.delivery import (
    Deliveries,
    Delivery,
    catalog_of,
    remedy,
    with_other_upstreams,
)
from infercache.frontends.http.exchange import Exchange
from infercache.frontends.http.inferences import dialect_of
from infercache.frontends.http.relay import HttpRelay
from infercache.frontends.http.responses import JSON, HttpError, Response, failed, lines_about
from infercache.frontends.http.targets import Target
from infercache.models.table import ModelTable
from infercache.protocol.kserve.rest import messages
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.errors import error_body
from infercache.protocol.kserve.rest.infer_request import THREAD_ABOVE_BYTES
from infercache.protocol.status import Code, Reply
from infercache.services.handlers import RpcHandlers


@dataclass
class Rpcs:
    """Serves metadata, health and the model repository."""

    _models: ModelTable
    _deliveries: Deliveries
    _methods: RpcHandlers
    _relay: HttpRelay
    _bodies: Bodies

    async def serve(self, exchange: Exchange) -> Response:
        """Relays a request, or translates it into its RPC and translates the reply back."""
        target, models = exchange.head.target, self._models
        catalog = catalog_of(models, target)
        decide = self._deliveries.of_load if target.is_control else self._deliveries.of_question
        if (delivery := decide(catalog)) is Delivery.RELAYED:
            return await self._relay.serve(exchange)
        if delivery is Delivery.REFUSED:
            why = "as gRPC, REST loads and unloads would pass by what guards the server's HTTP port"
            advice = with_other_upstreams(remedy(catalog), models, target)
            raise HttpError(501, f"{why}; {advice}")
        try:
            if exchange.flaw:
                raise UntranslatableError(exchange.flaw)
            body = await self._bodies.plain(exchange)
            slow = over(THREAD_ABOVE_BYTES, len(body))
            message = await self._bodies.run(slow, _request, target, body, catalog.server_name)
        except UntranslatableError as error:
            return await self._relay.untranslated(exchange, str(error))
        call = exchange.call()
        answer = self._methods.unary[call.method](call, message)
        reply = answer if isinstance(answer, Reply) else await answer
        try:
            response = _response(target, reply, dialect_of(catalog))
        except UntranslatableError as error:
            raise HttpError(502, str(error)) from None
        return await self._bodies.encoded(response, exchange.head.reply_encoding)


def _request(target: Target, body: bytes, server: str) -> bytes:
    """Translates a REST request into its RPC's serialized message."""
    if target.is_control:
        return messages.control_request(body, target.model, server)
    if target.rpc == "RepositoryIndex":
        return messages.index_request(body)
    return messages.model_request(target.model, target.version)


def _response(target: Target, reply: Reply, dialect: Dialect) -> Response:
    """Translates an RPC's reply into its REST response."""
    if reply.code:
        response = failed(reply, dialect)
        if target.rpc == "ModelReady" and dialect is Dialect.TRITON and not reply.is_restricted:
            response.status = 400 if reply.code is Code.NOT_FOUND else response.status
        return response
    status = 200
    if target.rpc == "ServerMetadata":
        body = messages.write_server_metadata(reply.body)
    elif target.rpc == "ModelMetadata":
        body = messages.write_model_metadata(reply.body, dialect)
    elif target.rpc == "RepositoryIndex":
        body = messages.write_index(reply.body, dialect)
    else:
        is_so = target.is_control or messages.is_affirmed(reply.body)
        status = 200 if is_so else 400
        body = _verdict(target, is_so, dialect)
    return Response(status, JSON + lines_about(reply), body)


def _verdict(target: Target, is_so: bool, dialect: Dialect) -> bytes:
    """Returns the body that answers a health check, a load or an unload.

    Triton answers by the status alone, while KServe's client reads the answer from the body.
    """
    if dialect is Dialect.TRITON:
        return error_body("Model version not ready") if target.model and not is_so else b""
    word = target.path.partition("?")[0].rpartition("/")[2]
    return orjson.dumps(({"name": target.model} if target.model else {}) | {word: is_so})
