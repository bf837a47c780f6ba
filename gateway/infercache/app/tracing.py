"""Wraps a built gateway's parts in spans, so that an untraced one runs no tracing code at all.

Spans hold names and outcomes only. Error texts stay out, as they can quote a request.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from infercache.app.parts import Parts
from infercache.cache.outcome import Answer
from infercache.errors import ConfigError
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.request import Request
from infercache.protocol.status import Code, Metadata, Reply, RpcError
from infercache.services.health import HEALTH_SERVICE
from infercache.services.routes import Routes, Stream, StreamHandler, UnaryHandler
from infercache.telemetry.trace_export import TraceExport
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.replica import Replica
from infercache_backends.tiers.stack import LOCAL, Found

_W3C = TraceContextTextMapPropagator()
_CONTEXT_HEADERS = (b"traceparent", b"tracestate")
_MAX_NAME = 200


class Tracing:
    def __init__(self, parts: Parts, routes: Routes) -> None:
        try:
            self.export = TraceExport()
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self._start = self.export.tracer.start_span

        for path, unary in routes.unary.items():
            if HEALTH_SERVICE not in path:
                routes.unary[path] = partial(self._unary, unary)
        for path, stream in routes.streams.items():
            if HEALTH_SERVICE not in path:
                routes.streams[path] = partial(self._stream, stream)
        routes.fallback = partial(self._stream, routes.fallback)
        _wrap(parts.cache, "answer", self._answer)
        if parts.tiers.slow:
            _wrap(parts.cache.lookup, "find", self._find)
        for name, catalog in parts.catalogs.items():
            _wrap(catalog.replicas, "call", partial(self._upstream, name))

    def _serve(self, call: Call) -> tuple[Span, Call]:
        """The call's span, and the call with headers that name it as the parent."""
        method = call.head.path[1:_MAX_NAME]
        attributes = {"rpc.system": "grpc", "rpc.method": method}
        span = self._start(method, _context_in(call.headers), SpanKind.SERVER, attributes)
        return span, replace(call, headers=_carrying(span, call.headers))

    def _unary(self, handler: UnaryHandler, call: Call, message: bytes) -> Any:
        span, call = self._serve(call)
        with _inside(span):
            reply = handler(call, message)
        return _ended(span, reply) if isinstance(reply, Reply) else _awaited(span, reply)

    async def _stream(self, handler: StreamHandler, call: Call, stream: Stream) -> Reply:
        span, call = self._serve(call)
        return await _awaited(span, handler(call, stream))

    def _answer(
        self, answer: Callable[..., object], call: Call, request: Request, model: Model, *args: Any
    ) -> object:
        served = trace.get_current_span()
        served.set_attribute("infercache.model", model.name[:_MAX_NAME])
        if not served.is_recording() or model.bypass or request.bypass or call.head.control.bypass:
            return answer(call, request, model, *args)
        # Not made current: a fill that starts here is the call's child, not the lookup's.
        span = self._start("lookup", attributes={"infercache.tiers": LOCAL})
        try:
            result = answer(call, request, model, *args)
            span.set_attribute("infercache.found", isinstance(result, Answer))
            return result
        finally:
            span.end()

    async def _find(
        self, find: Callable[..., Awaitable[Found | None]], *args: Any, **options: Any
    ) -> Found | None:
        if not trace.get_current_span().is_recording():
            return await find(*args, **options)
        span = self._start("lookup", attributes={"infercache.tiers": "all"})
        with _inside(span):
            found = await find(*args, **options)
        span.set_attribute("infercache.found", found is not None)
        span.end()
        return found

    async def _upstream(
        self,
        upstream: str,
        send: Callable[..., Awaitable[tuple[Replica, Reply]]],
        path: str,
        message: bytes,
        metadata: Metadata,
        *args: Any,
        **options: Any,
    ) -> tuple[Replica, Reply]:
        if not trace.get_current_span().get_span_context().is_valid:  # the gateway's own call
            return await send(path, message, metadata, *args, **options)
        # Only an inference that may be cached may be repeated.
        name = "fill" if path == MODEL_INFER and options.get("repeatable") else "forward"
        span = self._start(name, kind=SpanKind.CLIENT, attributes={"infercache.upstream": upstream})
        with _inside(span):
            replica, reply = await send(path, message, _carrying(span, metadata), *args, **options)
        span.set_attribute("infercache.replica", replica.address)
        return replica, _ended(span, reply)


def _wrap(part: object, method: str, wrapper: Callable[..., object]) -> None:
    setattr(part, method, partial(wrapper, getattr(part, method)))


def _context_in(headers: Metadata) -> Context:
    carrier: dict[str, list[str]] = {}
    for name, value in headers:
        if name in _CONTEXT_HEADERS:
            carrier.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return _W3C.extract(carrier, Context())


def _carrying(span: Span, headers: Metadata) -> Metadata:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    others = (header for header in headers if header[0] not in _CONTEXT_HEADERS)
    return (*others, *((name.encode(), value.encode()) for name, value in carrier.items()))


@contextlib.contextmanager
def _inside(span: Span) -> Iterator[None]:
    """Makes the span current, and ends it if the block raises."""
    try:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except RpcError as error:
        _ended(span, error.reply)
        raise
    except BaseException as error:
        _ended(span, Reply(code=Code.INTERNAL if isinstance(error, Exception) else Code.CANCELLED))
        raise


async def _awaited(span: Span, pending: Awaitable[Reply]) -> Reply:
    with _inside(span):
        reply = await pending
    return _ended(span, reply)


def _ended(span: Span, reply: Reply) -> Reply:
    span.set_attribute("rpc.grpc.status_code", int(reply.code))
    if reply.code:
        span.set_status(StatusCode.ERROR, reply.code.name)
    if isinstance(reply, Answer):
        for name, value in reply.outcome.trailers:
            span.set_attribute(name.decode().replace("-", "."), value.decode())
    span.end()
    return reply
