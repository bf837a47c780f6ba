"""Sends spans over OTLP, as the standard OTEL_* variables say. Imported only to trace."""

import asyncio
import logging
import os
import threading
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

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
        """Raises ConfigError, naming the variable, if one is wrong."""
        sdk_log = logging.getLogger("opentelemetry")
        sdk_log.handlers, sdk_log.propagate = [LibraryLog("tracing has a problem")], False
        logging.getLogger("opentelemetry.util.re").addFilter(_without_values)
        exporter = _exporter()
        named = SERVICE_NAME in OTELResourceDetector().detect().attributes
        resource = Resource.create({} if named else {SERVICE_NAME: "infercache"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self.tracer = self._provider.get_tracer("infercache")

    async def close(self) -> None:
        # A daemon, so that a collector that hangs cannot keep the process alive.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("the last spans were not delivered in time", seconds=_FLUSH_SECONDS)


def _option(suffix: str) -> tuple[str, str]:
    """The variable in force, and its value."""
    name = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    if not os.environ.get(name):
        name = f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, os.environ.get(name, "").strip()


def _exporter() -> SpanExporter:
    if (kind := os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()) not in ("", "otlp"):
        raise ConfigError(f"OTEL_TRACES_EXPORTER: {kind!r} is not supported; use otlp or none")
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
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()


def _grpc_exporter() -> SpanExporter:
    from grpc import Compression
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    # The SDK raises an error of its own for all but gzip, even for the standard `none`.
    variable, compression = _option("COMPRESSION")
    if compression.lower() not in ("", "none", "gzip"):
        raise ConfigError(f"{variable}: {compression!r} is not supported; use gzip or none")
    is_gzip = compression.lower() == "gzip"
    return OTLPSpanExporter(compression=Compression.Gzip if is_gzip else Compression.NoCompression)
