"""Exports spans, as the standard OTEL_* variables say. Imported only to trace."""

import asyncio
import logging
import os
import ssl
import sys
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter

from infercache.errors import ConfigError
from infercache.telemetry.logs import LibraryLog, log

_FLUSH_SECONDS = 2.0


def _without_values(record: logging.LogRecord) -> bool:
    """Hides the values in a log line: the SDK quotes malformed headers, mostly credentials."""
    record.msg, record.args = str(record.msg).replace("%s", "(not shown)"), ()
    return True


class TraceExport:
    """Owns the tracer, and the thread that sends its spans."""

    def __init__(self) -> None:
        """Sets the exporters up. Raises ConfigError, naming any variable that is wrong."""
        sdk_log = logging.getLogger("opentelemetry")
        sdk_log.handlers, sdk_log.propagate = [LibraryLog("tracing has a problem")], False
        logging.getLogger("opentelemetry.util.re").addFilter(_without_values)
        try:
            self._provider = _provider()
        except ConfigError:
            raise
        except Exception as error:  # the SDK's are of many kinds, and few name their variable
            names = ", ".join(sorted(name for name in os.environ if name.startswith("OTEL_")))
            raise ConfigError(f"cannot start tracing ({error}); check {names}") from None
        self.tracer = self._provider.get_tracer("infercache")

    async def close(self) -> None:
        """Sends the last spans, and waits for that for a bounded time."""
        # A daemon, so that a collector that hangs cannot keep the process alive.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("the last spans were not delivered in time", seconds=_FLUSH_SECONDS)


def _option(suffix: str) -> tuple[str, str]:
    """Returns the name and value of an OTLP variable, preferring its form for traces."""
    name = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    if not os.environ.get(name):
        name = f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, os.environ.get(name, "").strip()


def _provider() -> TracerProvider:
    named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if named else {SERVICE_NAME: "infercache"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for exporter in _exporters():
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _exporters() -> list[SpanExporter]:
    """Makes the exporters that OTEL_TRACES_EXPORTER lists; by default, OTLP."""
    makers: dict[str, Callable[[], SpanExporter]] = {
        "otlp": _otlp_exporter,
        "console": lambda: ConsoleSpanExporter(out=sys.stdout),
    }
    listed = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().split(",")
    kinds = {kind.strip() for kind in listed} - {""} or {"otlp"}
    if unknown := kinds - {*makers, "none"}:
        raise ConfigError(
            f"OTEL_TRACES_EXPORTER: {min(unknown)!r} is not supported; use otlp, console or none"
        )
    return [make() for kind, make in makers.items() if kind in kinds]


def _otlp_exporter() -> SpanExporter:
    """Makes the OTLP exporter for the protocol that is set, or that the endpoint implies."""
    endpoint_variable, endpoint = _option("ENDPOINT")
    variable, protocol = _option("PROTOCOL")
    if not protocol:
        is_http = endpoint.rstrip("/").endswith((":4318", "/v1/traces"))
        protocol = "http/protobuf" if is_http else "grpc"
    if protocol == "grpc":
        return _grpc_exporter()
    if protocol != "http/protobuf":
        raise ConfigError(f"{variable}: {protocol!r} is not supported; use grpc or http/protobuf")
    if endpoint and urlsplit(endpoint).scheme not in ("http", "https"):
        raise ConfigError(f"{endpoint_variable}: it must start with http:// or https://")
    return _http_exporter()


def _http_exporter() -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from requests import Session
    from requests.adapters import HTTPAdapter

    if not _option("CERTIFICATE")[1]:
        return OTLPSpanExporter()
    # From Python 3.13, urllib3's own context refuses the CA that `openssl req -x509` makes.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    session, adapter = Session(), HTTPAdapter()
    adapter.poolmanager.connection_pool_kw["ssl_context"] = context
    session.mount("https://", adapter)
    return OTLPSpanExporter(session=session)


def _grpc_exporter() -> SpanExporter:
    from grpc import Compression
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    # The SDK raises an error of its own for all but gzip, even for the standard `none`.
    variable, compression = _option("COMPRESSION")
    if compression.lower() not in ("", "none", "gzip"):
        raise ConfigError(f"{variable}: {compression!r} is not supported; use gzip or none")
    is_gzip = compression.lower() == "gzip"
    return OTLPSpanExporter(compression=Compression.Gzip if is_gzip else Compression.NoCompression)
