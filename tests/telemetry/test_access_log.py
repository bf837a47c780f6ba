"""The access log has one line for each call, holds nothing private, and never holds a call up."""

import asyncio
import contextlib
import fcntl
import http.client
import json
import os
import signal
import subprocess
import time

import grpc
import pytest
from aiohttp import web

from infercache.services.inference import Inference
from infercache.telemetry.access_log import AccessLog, CallRecord
from infercache.telemetry.line_writer import LineWriter
from infercache.transport.methods import MODEL_INFER, MODEL_STREAM_INFER, inference_method
from infercache.upstream.replicas import Replicas
from infercache_protos import admin, inference
from loadtest.testbed.process import GatewayProcess, Metrics, http_get, wait_until
from tests.chat.engine import CHAT, Engine, ask, chat
from tests.rest.clients import INFER, Rest, message
from tests.rest.http_server import HttpServer
from tests.support.harness import AsyncClient, FakeClock, Harness, request_for
from tests.support.scripted import Gate, ScriptedUpstream, Step, until

ON = {"access_log": True, "log_format": "json"}
SECRET = "s3cret"
either_listener = pytest.mark.parametrize("listener", ["nghttp2", "grpcio"])


def calls_in(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"event": "call"')]


@pytest.fixture
def logged(capfd):
    """Returns the lines of the gateways that have drained."""

    def read():
        text = capfd.readouterr().err
        assert SECRET not in text
        return calls_in(text)

    return read


def columns(lines, *names):
    return [tuple(line.get(name) for name in names) for line in lines]


@pytest.mark.both_front_ends
@pytest.mark.over_routes
async def test_a_miss_a_hit_and_a_bypass(logged):
    async with ScriptedUpstream() as upstream, Harness(upstream, **ON) as harness:
        for control in (None, None, "no-store"):
            request, metadata = request_for(SECRET.encode()), [("authorization", SECRET)]
            await harness.infer(request, control=control, metadata=metadata)
    lines = sorted(logged(), key=lambda line: ["miss", "hit", "bypass"].index(line["status"]))
    replica = (harness.urls or {}).get(upstream.address, upstream.address).removeprefix("http://")
    assert columns(lines, "model", "status", "reason", "tier", "replica") == [
        ("m", "miss", None, None, replica),
        ("m", "hit", None, "local", None),
        ("m", "bypass", "no-store", None, replica),
    ]
    assert lines[0]["key"] == lines[1]["key"] and "key" not in lines[2]
    ending = ("http", None, 200) if harness.over_rest else ("grpc", "OK", None)
    assert columns(lines, "protocol", "grpc_code", "http_status") == [ending] * 3
    assert all(0 < line["duration_ms"] < 20_000 for line in lines)
    assert {line.get("worker") for line in lines} == ({0, 1} if harness.workers > 1 else {None})


async def test_the_key_is_the_start_of_what_explain_shows_even_for_a_large_request(logged):
    request = request_for(b"x" * 200_000)
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, **ON) as harness,
        AsyncClient(harness.gateway.admin_address) as operator,
    ):
        await harness.infer(request)
        asked = admin.ExplainRequest(call={"request": request})
        told = await operator.call("/infercache.admin.v1.Admin/Explain", asked)
    key = admin.ExplainResponse.FromString(told.body).key
    assert columns(logged(), "path", "key") == [(MODEL_INFER, key[:12])]


@either_listener
async def test_grpc_calls_that_are_relayed_fail_time_out_or_are_refused(listener, logged):
    limits = {"message_size": "1KiB", "metadata_size": "2KiB"}
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, listener=listener, limits=limits, **ON) as harness,
    ):
        await harness.client.call("/grpc.health.v1.Health/Check")
        await harness.client.call(ready := inference_method("ServerMetadata"))
        await harness.client.call(f"/other.Service/Method?key={SECRET}")
        upstream.script(Step(code=grpc.StatusCode.INTERNAL, details=SECRET), Step(gate := Gate()))
        await harness.infer()
        await harness.infer(request_for(b"x" * 2000))
        await harness.infer(metadata=[("x-long", "x" * 3000)])
        await harness.infer(timeout=0.2)
        await until(lambda: harness.counted("miss", "abandoned"))
        gate.open()
    *lines, late = logged()
    assert columns(lines, "path", "status", "reason", "grpc_code", "replica") == [
        (ready, None, None, "OK", upstream.address),
        ("/other.Service/Method", None, None, "UNIMPLEMENTED", upstream.address),
        (MODEL_INFER, "miss", "error", "INTERNAL", upstream.address),
        (MODEL_INFER, None, None, "RESOURCE_EXHAUSTED", None),
        (MODEL_INFER, None, None, "RESOURCE_EXHAUSTED", None),
    ]
    assert columns([late], "model", "status", "reason") == [("m", "miss", "abandoned")]
    assert late["grpc_code"] in ("DEADLINE_EXCEEDED", "CANCELLED")  # both ends time it


@either_listener
async def test_a_stream_has_a_line_for_each_request_and_one_for_itself(listener, logged):
    async def echo(context):
        while await context.read() is not grpc.aio.EOF:
            await context.write(inference.ModelStreamInferResponse().SerializeToString())

    async with ScriptedUpstream(["m", "plain"]) as upstream:
        upstream.handlers[MODEL_STREAM_INFER] = echo
        rules = [{"match": "m", "streams": True}]
        async with Harness(upstream, listener=listener, models=rules, **ON) as harness:
            stream = harness.client.stream(MODEL_STREAM_INFER)
            for model in ("m", "m", "plain"):
                await stream.write(request_for(model=model).SerializeToString())
                await stream.read()
            await stream.done_writing()
            assert await stream.code() == grpc.StatusCode.OK
    assert columns(logged(), "protocol", "model", "status", "reason", "replica", "grpc_code") == [
        ("grpc-stream", "m", "miss", None, upstream.address, "OK"),
        ("grpc-stream", "m", "hit", None, None, "OK"),
        ("grpc-stream", "plain", "bypass", "not-enabled", upstream.address, None),
        ("grpc", None, None, None, upstream.address, "OK"),
    ]


async def test_http_requests_that_are_relayed_refused_or_given_up(logged):
    async with HttpServer() as server, ScriptedUpstream() as upstream:
        default = {"addresses": [upstream.address], "urls": [server.url]}
        settings = {"upstreams": {"default": default}, "limits": {"message_size": "1KiB"}}
        async with Rest(models=[], **settings, **ON) as rest:
            server.answer(status=418)
            await rest.http("GET", f"/docs?token={SECRET}")
            await rest.post()
            await rest.post(b"x" * 2000)
            await rest.ask(f"{SECRET} is no HTTP\r\n\r\n".encode())
            gate = Gate()
            server.handler = lambda _request: gate.pass_through()
            (raw := await rest.connect()).send(message(start="POST /slow HTTP/1.1"))
            await gate.reached()
            raw.writer.transport.abort()
            await until(lambda: not rest.rest_listener.calls_in_flight)
    replica = f"127.0.0.1:{server.port}"
    assert columns(logged(), "method", "path", "model", "reason", "http_status", "replica") == [
        ("GET", "/docs", None, None, 418, replica),
        ("POST", INFER, "m", "not-enabled", 418, replica),
        ("POST", INFER, "m", None, 413, None),
        (None, None, None, None, 400, None),
        ("POST", "/slow", None, None, 499, replica),
    ]


async def test_a_streamed_response_is_logged_at_its_end_with_what_became_of_it(logged):
    async def break_off(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"data: {")
        await gate.pass_through()
        request.transport.abort()
        return response

    gate, routes = Gate(), [{"path": CHAT, "api": "openai-chat", "name": "chat"}]
    async with Engine() as engine:
        upstreams = {"default": {"urls": [engine.url]}}
        async with Rest(upstreams=upstreams, routes=routes, rule={"streams": True}, **ON) as rest:
            for _ in range(2):
                await ask(rest, chat(SECRET, stream=True))
            engine.handler = break_off
            body = json.dumps(chat("other", stream=True)).encode()
            raw = await rest.connect()
            raw.send(message(body, "Content-Type: application/json", start=f"POST {CHAT} HTTP/1.1"))
            await raw.head()
            gate.open()
            await raw.is_closed()
    assert columns(logged(), "model", "status", "reason", "http_status", "cut_short") == [
        ("chat", "miss", None, 200, None),
        ("chat", "hit", None, 200, None),
        ("chat", "miss", "error", 200, True),
    ]


async def test_a_batch_by_rows_says_how_many_hit(logged):
    def batch(data):
        request = request_for(data)
        request.inputs[0].shape.append(1)
        return request

    upstream = ScriptedUpstream(weights=b"")
    upstream.models["m"].config = {"max_batch_size": 8}
    async with upstream, Harness(upstream, rule={"rows": True}, **ON) as harness:
        for data in (b"ab", b"abc"):
            await harness.infer(batch(data))
    assert columns(logged(), "status", "rows", "rows_hit") == [("miss", 2, 0), ("partial", 3, 2)]


@pytest.mark.parametrize("log_format", ["json", "console"])
async def test_a_callers_text_stays_text_and_is_bounded(log_format, capfd):
    names = ['a"\nforged=1\x1b[2J\u202e\x9b', "\U000e0001" * 5000]
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, access_log=True, log_format=log_format) as harness,
    ):
        for name in names:
            await harness.infer(request_for(model=name))
    lines = [line for line in capfd.readouterr().err.split("\n") if "unknown-model" in line]
    assert len(lines) == 2 and all(line.isprintable() and len(line) < 3000 for line in lines)
    assert (json.dumps if log_format == "json" else repr)(names[0]) in lines[0]
    assert "<" not in lines[0]


async def test_it_works_beside_tracing(logged, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    async with ScriptedUpstream() as upstream, Harness(upstream, **ON) as harness:
        assert harness.gateway.runtime.tracing
        await harness.infer()
    assert columns(logged(), "status", "replica") == [("miss", upstream.address)]


async def test_when_it_is_off_the_plain_parts_serve(logged):
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        await harness.infer()
        data = harness.gateway.data
        assert type(data.inference) is Inference
        assert type(data.models.default_catalog.replicas) is Replicas
        assert data.listener.methods.unary[MODEL_INFER] == data.inference.model_infer
    assert logged() == []


def new_record():
    return CallRecord("grpc", "", "/m", "", time.monotonic())


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_reader_that_stalls_costs_lines_which_are_counted(is_blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, is_blocking)
    log = AccessLog("json", LineWriter(writing, most_bytes=100_000), clock := FakeClock())
    for _ in range(3000):
        log.write(new_record())
    assert log.is_dropping and 1000 < log.dropped < 3000
    with open(reading) as pipe:
        lines = [json.loads(pipe.readline()) for _ in range(3000 - log.dropped)]
        log.write(new_record())
        log.close()
        os.close(writing)
        lines += calls_in(pipe.read())
    assert len(lines) == 3001 - log.dropped
    assert sum(line.get("lines_dropped", 0) for line in lines) == log.dropped
    clock.advance(60)
    assert not log.is_dropping


def test_lines_that_a_closed_pipe_refuses_are_counted():
    reading, writing = os.pipe()
    os.close(reading)
    log = AccessLog("json", LineWriter(writing), FakeClock())
    for _ in range(3):
        log.write(new_record())
    log.close()
    os.close(writing)
    assert log.dropped == 3


async def test_workers_share_a_pipe_and_serve_on_while_nobody_reads_it():
    def ask_often(gateway, times):
        with contextlib.closing(http.client.HTTPConnection(gateway.rest_address)) as client:
            for _ in range(times):
                client.request("GET", "/" + "x" * 150)
                assert client.getresponse().read()

    def operate(upstream):
        flags = "--upstream", upstream.address, "--workers", "2", "--access-log"
        gateway = GatewayProcess(*flags, "--log-level", "warning", rest=True)
        command = list(map(str, gateway.command()))
        process = gateway.process = subprocess.Popen(
            command, env=gateway.env, stderr=subprocess.PIPE
        )
        with contextlib.closing(gateway), process.stderr as pipe:
            wait_until(gateway.is_ready)
            times = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096) // 100
            for _ in range(2):
                ask_often(gateway, times)
            process.send_signal(signal.SIGHUP)  # which logs that there is nothing to reload
            assert "Healthy" in http_get(f"http://{gateway.http_address}/")
            ask_often(gateway, 1)
            assert gateway.metrics().total("infercache_access_log_dropped_total") == 0
            process.terminate()
            text = pipe.read().decode()
        assert "nothing to reload" in [json.loads(line)["event"] for line in text.splitlines()]
        assert len(calls_in(text)) == 2 * times + 1

    async with ScriptedUpstream() as upstream:
        await asyncio.to_thread(operate, upstream)


@pytest.mark.with_workers
async def test_dropped_lines_reach_the_metrics_and_the_status_page(monkeypatch):
    monkeypatch.setattr("infercache.app.runtime.LineWriter", lambda: LineWriter(most_bytes=0))
    async with ScriptedUpstream() as upstream, Harness(upstream, **ON) as harness:
        assert [(await harness.infer()).status for _ in range(3)] == ["miss", "hit", "hit"]
        url = f"http://{harness.gateway.http_address}/"
        for _ in range(2):
            scrape = Metrics(await asyncio.to_thread(http_get, url + "metrics"))
            assert scrape.total("infercache_access_log_dropped_total") == 3
        assert "The access log is dropping lines" in await asyncio.to_thread(http_get, url)
