"""Spans reach a real OTLP receiver in the caller's trace, which the upstream joins."""

import asyncio
import os
import subprocess
import sys

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.sdk import environment_variables
from structlog.testing import capture_logs

from infercache.errors import ConfigError
from infercache.telemetry.metrics import Metrics
from infercache.telemetry.trace_export import TraceExport
from infercache.transport.methods import MODEL_INFER, inference_method
from infercache_protos import inference
from loadtest.testbed.process import free_address, run_infercache
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.support import internals
from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedUpstream, Step

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = (("traceparent", f"00-{TRACE}-{CALLER}-01"), ("tracestate", "vendor=1"))


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.received = otlp.ExportTraceServiceRequest()
        self.gate = None

    @property
    def spans(self):
        scopes = (scope for each in self.received.resource_spans for scope in each.scope_spans)
        spans = (span for scope in scopes for span in scope.spans)
        return sorted(spans, key=lambda span: span.start_time_unix_nano)

    async def Export(self, request, _context):
        if self.gate:
            await self.gate.pass_through()
        self.received.MergeFrom(request)
        return otlp.ExportTraceServiceResponse()

    async def post(self, request):
        await self.Export(otlp.ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response(content_type="application/x-protobuf")


@pytest.fixture
async def receiver(request, monkeypatch):
    protocol, receiver, address = getattr(request, "param", "grpc"), Receiver(), free_address()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{address}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    internals.set_seconds(monkeypatch, "trace flush", 60)  # at any speed
    if protocol == "grpc":
        server = grpc.aio.server()
        otlp_grpc.add_TraceServiceServicer_to_server(receiver, server)
        server.add_insecure_port(address)
        await server.start()
        yield receiver
        await server.stop(1)
    else:
        app = web.Application()
        app.router.add_post("/v1/traces", receiver.post)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(address.split(":")[1])).start()
        yield receiver
        await runner.cleanup()


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


def attribute(span, key):
    return next((each.value.string_value for each in span.attributes if each.key == key), None)


def assert_child_of(span, received):
    metadata = dict(received.metadata)
    assert metadata["traceparent"] == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert metadata["tracestate"] == "vendor=1"


@pytest.mark.parametrize(
    ("receiver", "listener"),
    [("grpc", "nghttp2"), ("http/protobuf", "grpcio")],
    indirect=["receiver"],
)
async def test_a_miss_a_hit_and_an_error_join_the_callers_trace(receiver, upstream, listener):
    metadata = (*TRACED, ("authorization", "private-token"))
    upstream.script(Step(), Step(code=grpc.StatusCode.INVALID_ARGUMENT, details="private-error"))
    async with Harness(upstream, listener=listener) as harness:
        for data in (b"private-tensor", b"private-tensor", b"private-other"):
            await harness.infer(request_for(data), metadata=metadata)

    served, spans = MODEL_INFER[1:], receiver.spans
    miss = [served, "lookup", "fill"]
    assert [span.name for span in spans] == [*miss, served, "lookup", *miss]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    calls = [span for span in spans if span.name == served]
    assert [attribute(span, "infercache.status") for span in calls] == ["miss", "hit", "miss"]
    assert {span.parent_span_id.hex() for span in calls} == {CALLER}
    assert spans[1].parent_span_id == spans[2].parent_span_id == spans[0].span_id
    assert attribute(spans[0], "infercache.model") == "m"
    assert attribute(receiver.received.resource_spans[0].resource, "service.name") == "infercache"
    assert_child_of(spans[2], upstream.inferences[0])
    assert b"private" not in receiver.received.SerializeToString()


async def test_a_callers_mistake_is_an_error_only_to_the_client_span(receiver, upstream):
    codes = [code for code in grpc.StatusCode if code is not grpc.StatusCode.OK]
    async with Harness(upstream) as harness:
        for code in codes:
            upstream.script(Step(code=code))
            await harness.infer()

    def errors(name):
        return {s.status.message for s in receiver.spans if s.name == name and s.status.code}

    ours = "UNKNOWN DEADLINE_EXCEEDED UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS"
    assert errors(MODEL_INFER[1:]) == set(ours.split())
    assert errors("fill") == {code.name for code in codes}


@pytest.mark.parametrize("exporters", ["otlp,console", " Console , OTLP,", "console", "otlp,none"])
async def test_a_list_of_exporters(receiver, upstream, monkeypatch, capsys, exporters):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    async with Harness(upstream) as harness:
        await harness.infer(metadata=TRACED)
    assert bool(receiver.spans) == ("otlp" in exporters.lower())
    assert (f"0x{TRACE}" in capsys.readouterr().out) == ("console" in exporters.lower())


@pytest.mark.parametrize("receiver", ["grpc", "http/protobuf"], indirect=True)
@pytest.mark.parametrize("value", ["ALWAYS_OFF", "-1"])
async def test_no_variable_gives_a_traceback(receiver, monkeypatch, value):
    names = [name for name in dir(environment_variables) if name.startswith("OTEL_")]
    refused = []
    for name in (name for name in names if not name.endswith("ENDPOINT")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            metrics = Metrics()
            metrics.gauge("answer", "", lambda: 42)
            assert b"answer 42" in await metrics.render()
            metrics.close()
            try:
                await TraceExport().close()
            except ConfigError as error:
                assert name in str(error)
                refused.append(name)
    assert "OTEL_SPAN_EVENT_COUNT_LIMIT" in refused
    assert "OTEL_METRICS_EXEMPLAR_FILTER" not in refused


async def test_relayed_calls_and_streams_carry_the_trace(receiver, upstream):
    async def reply(context):
        await context.write(await context.read())

    ready, other = inference_method("ModelReady"), "/test.Service/Other"
    upstream.handlers[other] = reply
    async with Harness(upstream) as harness:
        await harness.client.call(ready, inference.ModelReadyRequest(name="m"), metadata=TRACED)
        await harness.client.call(other, b"x", metadata=TRACED)
    assert [span.name for span in receiver.spans] == [ready[1:], "forward", other[1:]]
    assert_child_of(receiver.spans[1], upstream.calls_to(ready)[-1])
    assert_child_of(receiver.spans[2], upstream.calls_to(other)[-1])


async def test_slow_tiers_have_a_lookup_of_their_own(receiver, upstream, tmp_path):
    tiers = {"caches": {"disk": {"path": tmp_path, "size": "64MiB"}}, "tiers": ["local", "disk"]}
    async with Harness(upstream, **tiers) as harness:
        await harness.infer(metadata=[("traceparent", "garbled")])
    lookups = [span for span in receiver.spans if span.name == "lookup"]
    assert [attribute(span, "infercache.tiers") for span in lookups] == ["local", "all"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("SDK_DISABLED", "true"), ("TRACES_EXPORTER", "none"), ("TRACES_SAMPLER", "always_off")],
)
async def test_switched_off_it_sends_nothing(receiver, upstream, monkeypatch, name, value):
    monkeypatch.setenv(f"OTEL_{name}", value)
    async with Harness(upstream) as harness:
        assert (await harness.infer(metadata=TRACED)).status == "miss"
    assert receiver.spans == []
    assert TRACE in dict(upstream.inferences[0].metadata)["traceparent"]


async def test_a_receiver_that_hangs_does_not_hold_the_drain(receiver, upstream, monkeypatch):
    internals.set_seconds(monkeypatch, "trace flush", 0.05)
    receiver.gate = Gate()
    async with Harness(upstream) as harness:
        await harness.infer()
        await asyncio.wait_for(harness.gateway.drain(), 8)
    await receiver.gate.reached()
    receiver.gate.open()


@pytest.mark.parametrize("name", ["OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_PROTOCOL"])
async def test_an_unsupported_choice_is_a_configuration_error(receiver, monkeypatch, name):
    monkeypatch.setenv(name, "zipkin")
    with pytest.raises(ConfigError, match=f"{name}: 'zipkin' is not supported; use"):
        Harness(free_address())


async def test_an_unknown_compression_is_a_configuration_error(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd")
    with pytest.raises(ConfigError, match="OTEL_EXPORTER_OTLP_COMPRESSION: 'zstd' is not supp"):
        Harness(free_address())


@pytest.mark.parametrize("receiver", ["grpc", "http/protobuf"], indirect=True)
@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_the_standard_compressions(receiver, upstream, monkeypatch, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    async with Harness(upstream) as harness:
        await harness.infer()
    assert receiver.spans


@pytest.mark.parametrize("receiver", ["grpc", "http/protobuf"], indirect=True)
async def test_a_malformed_header_is_reported_without_its_value(receiver, upstream, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer private-token")
    with capture_logs() as lines:
        async with Harness(upstream):
            pass
    assert "Header format invalid" in str(lines)
    assert "private" not in str(lines)


def test_a_variable_that_is_read_on_import_is_a_configuration_error(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many")
    done = run_infercache("check", "--upstream", free_address())
    assert (done.returncode, len(done.stdout.splitlines())) == (2, 1), done.stdout
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in done.stdout


def test_untraced_it_loads_no_tracing():
    program = """
import sys
from infercache.app import Gateway
from infercache.config.settings import Settings
Gateway(Settings.model_validate({"upstreams": {"default": {"addresses": ["127.0.0.1:1"]}}}))
assert not {"opentelemetry.sdk.trace", "infercache.app.tracing"} & set(sys.modules)
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run([sys.executable, "-c", program], env=env, check=True)


async def test_rest_calls_join_the_callers_trace(receiver, upstream):
    async with HttpServer() as server:
        default = {"addresses": [upstream.address], "urls": [server.url], "translate_rest": True}
        async with Rest(upstreams={"default": default}) as rest:
            for _ in range(2):
                await rest.post(headers=dict(TRACED))
            for path in ("/v2", "/docs"):
                await rest.http("GET", path, headers=dict(TRACED))

    calls = [span for span in receiver.spans if span.parent_span_id.hex() == CALLER]
    names = [span.name.rpartition("/")[2] for span in calls]
    assert names == ["ModelInfer", "ModelInfer", "relay", "relay"]
    assert {attribute(span, "rpc.system") for span in calls} == {"http"}
    assert [attribute(span, "infercache.status") for span in calls[:2]] == ["miss", "hit"]
    assert_child_of(next(s for s in receiver.spans if s.name == "fill"), upstream.inferences[0])
    relayed = server.seen[1].headers.getall("traceparent")
    assert relayed == [f"00-{TRACE}-{calls[3].span_id.hex()}-01"]
