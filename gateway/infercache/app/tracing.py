"""Defines variants of the parts that also make spans. An untraced gateway runs none of this.

Spans hold names and outcomes only. Error texts stay out, as they can quote a request.
"""

import contextlib
from collections.abc import Awaitable, Iterator
from functools import partial
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from infercache.app.logged_calls import LoggedInference, LoggedReplicas
from infercache.cache.lookup import Lookup
from infercache.cache.path import Cache
from infercache.cache.plan import Plan, Query
from infercache.protocol.call import Call
from infercache.protocol.outcome import Outcome, Pending
from infercache.protocol.status import Code, Metadata, Reply, RpcError
from infercache.services.handlers import RpcHandlers
from infercache.services.health import HEALTH_SERVICE
from infercache.telemetry.trace_export import TraceExport
from infercache.transport.labels import labels_of
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.replica import Message, Replica
from infercache.upstream.replicas import Placement, Replicas
from infercache_backends.tiers.stack import LOCAL, Found

_W3C: Final = TraceContextTextMapPropagator()
_CONTEXT_HEADERS: Final = (b"traceparent", b"tracestate")
_MAX_NAME: Final = 200
# OpenTelemetry's conventions for gRPC. To a server, the other codes are its caller's mistakes.
_SERVER_ERRORS: Final = {
    Code.UNKNOWN,
    Code.DEADLINE_EXCEEDED,
    Code.UNIMPLEMENTED,
    Code.INTERNAL,
    Code.UNAVAILABLE,
    Code.DATA_LOSS,
}


class Tracing:
    """Makes the traced parts, each in place of its plain one."""

    def __init__(self) -> None:
        self.export = TraceExport()
        self._tracer = tracer = self.export.tracer
        self.replicas = partial(_TracedReplicas, tracer)
        self.cache = partial(_TracedCache, tracer)
        self.inference = partial(_TracedInference, tracer)

    def methods(self, plain: RpcHandlers, system: str = "grpc") -> RpcHandlers:
        """Wraps the handlers so that each call, other than a health check, has a span."""

        def traced(handlers: dict[str, Any], wrap: Any) -> dict[str, Any]:
            return {
                path: handler if HEALTH_SERVICE in path else wrap(handler, system)
                for path, handler in handlers.items()
            }

        unary, streams = traced(plain.unary, self.unary), traced(plain.streams, self.stream)
        return RpcHandlers(unary, streams, self.stream(plain.fallback, system))

    def unary(self, handler: Any, system: str) -> Any:
        """Wraps a unary handler in a span. `system` is the protocol in which its calls come."""
        return partial(self._unary, handler, system)

    def stream(self, handler: Any, system: str) -> Any:
        return partial(self._stream, handler, system)

    def _serve(self, call: Call, system: str) -> tuple[Span, Call]:
        """Starts a call's span. Returns it, and the call with headers that name it as parent."""
        method = call.method[1:_MAX_NAME]
        attributes = {"rpc.system": system, "rpc.method": method}
        parent = _context_in(call.metadata)
        span = self._tracer.start_span(method, parent, SpanKind.SERVER, attributes)
        call = call.copy()
        call.metadata = _carrying(span, call.metadata)
        return span, call

    def _unary(self, handler: Any, system: str, call: Call, message: object) -> Any:
        span, call = self._serve(call, system)
        with _inside(span):
            reply = handler(call, message)
        return _ended(span, reply) if isinstance(reply, Reply) else _awaited(span, reply)

    async def _stream(self, handler: Any, system: str, call: Call, stream: object) -> Reply:
        span, call = self._serve(call, system)
        return await _awaited(span, handler(call, stream))


class _TracedInference(LoggedInference):
    def __init__(self, tracer: Tracer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._start = tracer.start_span

    def carry_out(self, planned: Plan) -> Outcome | Pending:
        served = trace.get_current_span()
        if "infercache.model" not in (getattr(served, "attributes", None) or ()):  # not a step's
            served.set_attribute("infercache.model", planned.model.name[:_MAX_NAME])
        if not (served.is_recording() and isinstance(planned, Query)):
            return super().carry_out(planned)
        # Not made current: a fill that starts here is the call's child, not the lookup's.
        with self._start("lookup", attributes={"infercache.tiers": LOCAL}) as span:
            outcome = super().carry_out(planned)
            span.set_attribute("infercache.found", isinstance(outcome, Outcome))
            return outcome


class _TracedCache(Cache):
    def __init__(self, tracer: Tracer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._start = tracer.start_span

    async def search_slow_tiers(self, lookup: Lookup, keys: list[bytes]) -> list[Found]:
        if not trace.get_current_span().is_recording():
            return await super().search_slow_tiers(lookup, keys)
        with self._start("lookup", attributes={"infercache.tiers": "all"}) as span:
            found = await super().search_slow_tiers(lookup, keys)
            span.set_attribute("infercache.found", bool(found))
            return found


class _TracedReplicas(LoggedReplicas):
    def __init__(self, tracer: Tracer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._start = tracer.start_span

    async def call(
        self,
        message: Message,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        affinity: bytes | None = None,
        placement: Placement | None = None,
        repeatable: bool = False,
    ) -> tuple[Replica, Reply]:
        how: Any = method, affinity, placement, repeatable
        if not trace.get_current_span().get_span_context().is_valid:  # the gateway's own call
            return await Replicas.call(self, message, metadata, timeout, *how)
        # Only an inference that may be cached may be repeated.
        name = "fill" if method == MODEL_INFER and repeatable else "forward"
        attributes = {"infercache.upstream": self.name}
        span = self._start(name, kind=SpanKind.CLIENT, attributes=attributes)
        with _inside(span):
            metadata = _carrying(span, metadata)
            replica, reply = await Replicas.call(self, message, metadata, timeout, *how)
        span.set_attribute("infercache.replica", replica.address)
        return replica, _ended(span, reply)


def _context_in(headers: Metadata) -> Context:
    """Reads the W3C trace context from a call's headers."""
    carrier: dict[str, list[str]] = {}
    for name, value in headers:
        if name in _CONTEXT_HEADERS:
            carrier.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return _W3C.extract(carrier, Context())


def _carrying(span: Span, headers: Metadata) -> Metadata:
    """Returns the headers with their trace context replaced by this span's."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    others = [header for header in headers if header[0] not in _CONTEXT_HEADERS]
    return (*others, *[(name.encode(), value.encode()) for name, value in carrier.items()])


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
    """Awaits a reply inside the span, and then ends the span."""
    with _inside(span):
        reply = await pending
    return _ended(span, reply)


def _ended(span: Span, reply: Reply) -> Reply:
    """Ends the span with the reply's status and labels, and returns the reply."""
    span.set_attribute("rpc.grpc.status_code", int(reply.code))
    is_client = getattr(span, "kind", None) is SpanKind.CLIENT
    if reply.http is not None:
        span.set_attribute("http.response.status_code", reply.http.status)
        if reply.http.status >= (400 if is_client else 500):
            span.set_status(StatusCode.ERROR, reply.problem)
    elif reply.code in _SERVER_ERRORS or (reply.code and is_client):
        span.set_status(StatusCode.ERROR, reply.code.name)
    for name, value in labels_of(reply):
        span.set_attribute(name.decode().replace("-", "."), value.decode())
    span.end()
    return reply
