"""What only the ngh2 listener does itself: gRPC's framing, and the limits on a connection."""

import asyncio
import struct
import time

import ngh2
import pytest

from infercache.protocol.status import Code
from infercache.transport.methods import MODEL_INFER
from tests.support.harness import request_for
from tests.support.raw_h2 import RawStream, frame
from tests.support.scripted import Step, until

ECHO = "/test.Service/Echo"
REQUEST = frame(request_for().SerializeToString())


@pytest.fixture
def listener():
    return "nghttp2"


@pytest.fixture
async def raw(connect, harness):
    """After each test the connection must still serve, and the gateway must hold nothing."""
    client = await connect()
    yield client
    assert (await client.call(ECHO, frame(b"a")).ended()).code == Code.OK
    listener = harness.listener
    await until(lambda: not listener.calls_in_flight and not listener.budget.used)


@pytest.mark.parametrize(
    ("path", "body", "header", "code", "words"),
    [
        (MODEL_INFER, b"", None, Code.INTERNAL, "whole message"),
        (MODEL_INFER, REQUEST[:-1], None, Code.INTERNAL, "whole message"),
        (MODEL_INFER, REQUEST + b"\0", None, Code.INTERNAL, "whole message"),
        (MODEL_INFER, REQUEST * 2, None, Code.UNIMPLEMENTED, "second message"),
        (MODEL_INFER, frame(b"a", 1), (b"grpc-encoding", b"br"), Code.UNIMPLEMENTED, "'br'"),
        (ECHO, REQUEST[:-1], None, Code.INTERNAL, "mid-message"),
        (ECHO, frame(b"a", 2), None, Code.INTERNAL, "flag 2"),
    ],
)
async def test_a_malformed_call(raw, path, body, header, code, words):
    stream = await raw.call(path, body, [header] if header else []).ended()
    assert (stream.code, words in stream.details) == (code, True), stream.details


async def test_what_is_not_grpc_gets_415(raw):
    stream = await raw.call("/", b"{}", [(b"content-type", b"application/json")]).ended()
    assert stream.headers[b":status"] == b"415"


async def test_a_request_sent_a_byte_at_a_time(raw):
    whole = await raw.call(MODEL_INFER, REQUEST).ended()
    stream = raw.open(MODEL_INFER)
    for byte in REQUEST:
        raw.send(stream, bytes([byte]))
    raw.send(stream, b"", end=True)
    await stream.ended()
    assert (stream.headers[b"infercache-status"], stream.data) == (b"hit", whole.data)


async def test_a_hit_that_is_reset_in_the_same_read(raw, harness):
    await harness.infer()
    stream = raw.open(MODEL_INFER)
    raw.h2.send_data(stream.id, REQUEST, end_stream=True)
    request = raw.h2.data_to_send()
    raw.h2.reset_stream(stream.id)
    raw.transport.write(request + raw.h2.data_to_send())
    await raw.ping()
    assert harness.counted("hit") == 1


async def test_resets_far_past_ngh2s_default_limit(raw, upstream):
    gate = upstream.hold()
    patient = raw.call(MODEL_INFER, REQUEST)
    for _ in range(50):
        for _ in range(100):
            raw.reset(raw.call(MODEL_INFER, REQUEST))
        await raw.ping()
    gate.open()
    assert (await patient.ended()).code == Code.OK
    assert not raw.seen(ngh2.GoAwayReceived)


@pytest.mark.parametrize("limits", [{"metadata_size": "2KiB"}])
@pytest.mark.parametrize("name", [b"x-large", b"tracestate"])
async def test_metadata_over_the_limit(raw, name):
    stream = await raw.call(MODEL_INFER, REQUEST, [(name, b"a" * 3000)]).ended()
    assert "limits.metadata_size" in stream.details


@pytest.mark.parametrize("limits", [{"streams_per_connection": 2}])
async def test_streams_over_the_limit(raw):
    allowed = [raw.open(ECHO), raw.open(ECHO)]
    assert "limits.streams_per_connection" in (await raw.open(ECHO).ended()).details
    for stream in allowed:
        raw.send(stream, b"", end=True)
        assert (await stream.ended()).code == Code.OK


@pytest.mark.parametrize("limits", [{"connections": 1}])
async def test_connections_over_the_limit(raw, connect):
    stream = await (await connect()).call(MODEL_INFER, REQUEST).ended()
    assert "limits.connections" in stream.details


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "64KiB"}])
@pytest.mark.parametrize("path", [MODEL_INFER, ECHO])
async def test_bytes_over_the_budget(raw, path):
    stream = await raw.call(path, frame(bytes(40_000))).ended()
    assert "limits.bytes_in_flight" in stream.details


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("limits", [{"bytes_in_flight": "16KiB"}])
@pytest.mark.parametrize("control", [b"no-store", b"no-cache"])
async def test_a_call_that_is_refused_for_its_bytes_never_runs(raw, upstream, control):
    """Its client will send it again, and a model that keeps state would take it twice."""
    await raw.call(MODEL_INFER, REQUEST).ended()
    large = frame(request_for(bytes(9000)).SerializeToString())
    refused = await raw.call(MODEL_INFER, large, [(b"cache-control", control)]).ended()
    assert "limits.bytes_in_flight" in refused.details
    await raw.call(MODEL_INFER, REQUEST, [(b"cache-control", control)]).ended()
    assert [call.message for call in upstream.inferences] == [request_for().SerializeToString()] * 2


async def test_each_call_on_a_connection_keeps_its_own_deadline(raw, upstream):
    gate = upstream.hold()
    patient, *hurried = (
        raw.call(MODEL_INFER, REQUEST, [(b"grpc-timeout", timeout)])
        for timeout in (b"1H", b"60m", b"10m", b"110m")
    )
    assert [(await stream.ended()).code for stream in hurried] == [Code.DEADLINE_EXCEEDED] * 3
    gate.open()
    assert (await patient.ended()).code == Code.OK


async def test_a_half_sent_message_times_out_but_a_silent_stream_does_not(raw, harness):
    silent, halves = raw.open(ECHO), [raw.open(MODEL_INFER), raw.open(ECHO)]
    for stream in halves:
        raw.send(stream, REQUEST[:-1])
    await raw.ping()
    server = harness.listener
    await until(lambda: server.budget.used == 2 * len(REQUEST[:-1]))
    for later in (0, 121):
        server.enforce_time_limits(time.monotonic() + later)
    for stream in halves:
        assert "limits.transfer_time" in (await stream.ended()).details
    raw.send(silent, b"", end=True)
    assert (await silent.ended()).code == Code.OK


async def test_half_a_message_that_came_with_a_whole_one_times_out(raw, harness):
    stream = raw.open(ECHO)
    raw.send(stream, REQUEST + REQUEST[:-1])
    await until(lambda: stream.data)
    harness.listener.enforce_time_limits(time.monotonic() + 121)
    assert "limits.transfer_time" in (await stream.ended()).details


async def test_an_idle_connection_is_sent_away(connect, harness):
    idle = await connect()
    harness.listener.enforce_time_limits(time.monotonic() + 3601)
    await until(lambda: idle.lost)
    assert {event.error_code for event in idle.seen(ngh2.GoAwayReceived)} == {0}


@pytest.mark.parametrize("path", [MODEL_INFER, ECHO])
@pytest.mark.parametrize("end", [True, False])
async def test_data_a_reset_and_a_goaway_in_one_read(raw, connect, path, end):
    # Not from asyncio's log, which the garbage of earlier tests can write to at any time.
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _loop, error: errors.append(error))
    leaving = await connect()
    stream_id = leaving.h2.send_request(
        [
            *((b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"a")),
            *((b":path", path.encode()), (b"content-type", b"application/grpc")),
        ]
    )
    leaving.streams[stream_id] = RawStream(stream_id)
    leaving.h2.send_data(stream_id, REQUEST, end_stream=end)
    request = leaving.h2.data_to_send()
    leaving.h2.reset_stream(stream_id)
    goaway = struct.pack(">IBIII", 8 << 8 | 7, 0, 0, 0, 0)
    leaving.transport.write(request + leaving.h2.data_to_send() + goaway)
    await until(lambda: leaving.lost)
    assert not errors


@pytest.mark.parametrize(("unread_for", "survives"), [(0, True), (121, False)])
async def test_a_full_socket_is_timed_from_when_it_filled(
    connect, harness, upstream, unread_for, survives
):
    raw, server = await connect(), harness.listener
    (connection,) = harness.connections()
    raw.h2.update_settings({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 30})
    raw.h2.set_local_window_size(1 << 30)
    gate = upstream.hold()
    upstream.script(Step(reply=bytes(24 << 20)))
    stream = raw.call(MODEL_INFER, REQUEST, [(b"cache-control", b"no-store")])
    await gate.reached()
    raw.transport.pause_reading()
    connection.now -= 1000  # the call was long, and the client had nothing to say
    gate.open()
    await until(lambda: connection.paused)
    for round_ in (0, 1, 2):
        server.enforce_time_limits(time.monotonic() + round_ * unread_for)
    raw.transport.resume_reading()
    await until(lambda: stream.closed or raw.lost)
    assert (len(stream.data) == 5 + (24 << 20)) is survives


async def test_a_stream_that_is_never_read_times_out(connect, harness):
    deaf, server = await connect(auto_window_update=False), harness.listener
    stream = deaf.open(ECHO)
    deaf.send(stream, frame(bytes(1 << 20)))
    await until(lambda: stream.data)
    server.enforce_time_limits(time.monotonic() + 121)
    await until(lambda: not server.calls_in_flight)
    server.enforce_time_limits(time.monotonic() + 242)
    assert (await stream.ended()).error_code == ngh2.ErrorCode.ENHANCE_YOUR_CALM
    await until(lambda: not server.bytes_in_flight)


async def test_small_hits_that_are_never_read_time_out(connect, harness):
    request = request_for(bytes(10_000))
    await harness.infer(request)
    deaf, server = await connect(auto_window_update=False), harness.listener
    for _ in range(20):
        deaf.call(MODEL_INFER, frame(request.SerializeToString()))
        await deaf.ping()
    await until(lambda: harness.counted("hit") == 20)
    for later in (0, 60):
        server.enforce_time_limits(time.monotonic() + later)
    assert server.bytes_in_flight
    server.enforce_time_limits(time.monotonic() + 121)
    assert not server.bytes_in_flight
    await until(lambda: deaf.lost)


@pytest.mark.parametrize("limits", [{"connections": 1}])
async def test_a_refused_connection_is_sent_away_however_often_it_asks(raw, connect, harness):
    """Or it would go on being refused after room was made."""
    server = harness.listener
    harness.stop_enforcing_time_limits()  # so that only the round below can send it away
    refused = await connect()
    (connection,) = harness.refused_connections()
    await refused.call(MODEL_INFER, REQUEST).ended()
    connection.now = later = time.monotonic() + 5  # it has only just asked again
    server.enforce_time_limits(later)
    assert await until(lambda: refused.seen(ngh2.GoAwayReceived))


@pytest.mark.parametrize("limits", [{"metadata_size": "1KiB"}])
async def test_a_call_in_the_read_that_breaks_its_connection_is_not_started(harness, connect):
    raw, server = await connect(), harness.listener
    (connection,) = harness.connections()
    head = [
        *((b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"a")),
        *((b":path", ECHO.encode()), (b"content-type", b"application/grpc")),
    ]
    raw.h2.send_request(head)
    raw.h2.send_request([*head, (b"x-large", b"a" * 20_000)])
    data = raw.h2.data_to_send()
    connection.pump_soon()  # as when another call has just been answered
    connection.get_buffer(-1)[: len(data)] = data
    connection.buffer_updated(len(data))
    await until(lambda: raw.lost)
    assert not server.calls_in_flight
