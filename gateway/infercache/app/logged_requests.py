"""Gives each request to the REST port a line in the access log."""

from collections.abc import Callable
from functools import partial

from infercache.app.logged_calls import CURRENT
from infercache.frontends.http.connection import UNREADABLE
from infercache.frontends.http.exchange import STREAMED, Answering, Exchange
from infercache.frontends.http.responses import Response, response_to_exception
from infercache.frontends.http.server import RestListener
from infercache.telemetry.access_log import AccessLog, CallRecord

_CLIENT_LEFT = 499
"""nginx's status for a request whose client left before any response was sent."""


def log_requests(listener: RestListener, log: AccessLog) -> None:
    """Wraps the handlers of a listener that has not started, and has it report its refusals."""
    listener.serve = {kind: partial(_serve, log, each) for kind, each in listener.serve.items()}
    listener.on_refusal = partial(_note_refusal, log)


def _serve(
    log: AccessLog, handler: Callable[[Exchange], Response | Answering], exchange: Exchange
) -> Response | Answering:
    if exchange.record is not None:  # it is starting over, inside the task that will log it
        return handler(exchange)
    record = exchange.record = _record_of(exchange)
    token = CURRENT.set(record)
    try:
        response = handler(exchange)
    except Exception as error:
        response = response_to_exception(error)
    finally:
        CURRENT.reset(token)
    if not isinstance(response, Response):
        return _logged(log, record, exchange, response)
    record.http_status = response.status
    log.write(record)
    return response


async def _logged(
    log: AccessLog, record: CallRecord, exchange: Exchange, answering: Answering
) -> Response:
    """Awaits a response with its call's record current, and writes the line however that ends."""
    record.is_awaited, response = True, None
    CURRENT.set(record)  # the task is the request's own, and so is its context
    try:
        response = await answering
    except Exception as error:
        response = response_to_exception(error)
    finally:
        if exchange.streamed_status:
            record.http_status = exchange.streamed_status
            record.is_cut_short = response is not STREAMED
        else:
            record.http_status = record.http_status or (
                response.status if response else _CLIENT_LEFT
            )
        log.write(record)
    return response


def _note_refusal(log: AccessLog, exchange: Exchange, response: Response) -> None:
    """Logs a request that its connection has refused, or gives a running request its status."""
    record = exchange.record = exchange.record or _record_of(exchange)
    record.http_status = response.status
    if not record.is_awaited:
        log.write(record)


def _record_of(exchange: Exchange) -> CallRecord:
    call, target = exchange.call(), exchange.head.target
    if exchange.head is UNREADABLE:
        return CallRecord("http", "", "", call.peer, call.started)
    record = CallRecord("http", target.method, target.path, call.peer, call.started)
    record.model = target.routes[0].name if len(target.routes) == 1 else target.model
    return record
