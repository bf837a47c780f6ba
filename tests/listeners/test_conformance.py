"""gRPC as a caller sees it through any listener: calls, streams, metadata, status and time."""

import asyncio
import contextlib
import gzip
import zlib

import grpc
import pytest
from grpc import StatusCode
from grpc.aio import EOF

from infercache.transport.methods import MODEL_INFER
from infercache.upstream.calls import UpstreamStream
from tests.support.harness import request_for
from tests.support.raw_h2 import frame
from tests.support.scripted import Gate, Step, until

ECHO, SCRIPTED = "/test.Service/Echo", "/test.Service/Scripted"
MEGABYTE = bytes(1 << 20)


@pytest.fixture(params=["relayed", "bypassed"])
def passed_on(request, upstream, client):
    """Starts a unary call that meets `step`, by each of the two ways straight to the upstream."""

    def start(step, **options):
        if request.param == "bypassed":
            upstream.script(step)
            return client.infer(control="no-store", **options)

        async def handler(context):
            await context.read()
            if step.gate:
                await step.gate.pass_through()
            await context.send_initial_metadata(step.initial)
            if step.code != StatusCode.OK:
                await context.abort(step.code, step.details, step.trailers)
            context.set_trailing_metadata(step.trailers)
            await context.write(b"")

        upstream.handlers[SCRIPTED] = handler
        return client.call(SCRIPTED, **options)

    return start


async def read_all(call):
    messages = []
    with contextlib.suppress(grpc.aio.AioRpcError):
        async for message in call:
            messages.append(message)
    return messages


async def stalled(progress):
    """The value at which `progress()` stops. A slow machine can only make it smaller."""
    before = await until(progress)
    while True:
        await asyncio.sleep(0.1)
        if before == (before := progress()):
            return before


@pytest.mark.parametrize("size", [0, 1, 16384, 12 << 20])
async def test_unary(client, size):
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    assert (await client.call(ECHO, data)).body == data
    for status in ("miss", "hit"):
        result = await client.infer(request_for(data))
        assert (result.status, result.output == b"w1:" + data) == (status, True)


async def test_client_stream(client, upstream):
    async def concatenate(context):
        await context.write(b",".join([await context.read() for _ in range(3)]))
        assert await context.read() is EOF

    upstream.handlers[SCRIPTED] = concatenate
    assert await client.channel.stream_unary(SCRIPTED)(iter([b"a", b"", b"c"])) == b"a,,c"


@pytest.mark.parametrize("code", [StatusCode.OK, StatusCode.DATA_LOSS, StatusCode.CANCELLED])
async def test_a_server_streams_messages_all_arrive_before_its_status(client, upstream, code):
    messages = [b"%d" % n for n in range(50)] + [MEGABYTE]

    async def count(context):
        for message in messages:
            await context.write(message)
        context.set_code(code)

    upstream.handlers[SCRIPTED] = count
    call = client.channel.unary_stream(SCRIPTED)(b"")
    assert await read_all(call) == messages
    assert await call.code() == code


async def test_bidirectional_stream(client):
    call = client.stream(ECHO)
    for message in (b"a", b"", MEGABYTE):
        await call.write(message)
        assert await call.read() == message
    await call.done_writing()
    assert (await call.read(), await call.code()) == (EOF, StatusCode.OK)


async def test_an_unknown_method_gets_the_upstreams_answer(client):
    result = await client.call("/no.Such/Method")
    assert (result.code, result.details) == (StatusCode.UNIMPLEMENTED, "Method not found!")


@pytest.mark.parametrize("code", [StatusCode.OK, StatusCode.FAILED_PRECONDITION])
async def test_metadata_passes_both_ways(passed_on, upstream, code):
    sent = (("x-a", "1"), ("x-a", "2, 3"), ("x-b-bin", b"\0\xff,"), ("x-b-bin", b"\1"), ("x-c", ""))
    trailers = (("x-end", "z"), ("grpc-status-details-bin", b"\x08\x09\x12\x00"))
    step = Step(code=code, initial=(("x-start-bin", b"\xfe\0"),), trailers=trailers)
    result = await passed_on(step, metadata=sent)
    assert tuple(item for item in upstream.calls[-1].metadata if item[0][:2] == "x-") == sent
    assert (result.code, result.initial) == (code, dict(step.initial))
    assert dict(trailers).items() <= result.trailers.items()


async def test_every_status_and_any_message(passed_on):
    for code in set(StatusCode) - {StatusCode.OK}:
        details = f" 100% of %41 naïve 模型\n\t{code.name} "
        result = await passed_on(Step(code=code, details=details))
        assert (result.code, result.details) == (code, details)


async def test_the_deadline_reaches_the_upstream(passed_on, upstream):
    await passed_on(Step(), timeout=500)
    assert 400 < upstream.calls[-1].time_left < 520  # grpcio rounds up on each hop
    await passed_on(Step())
    assert upstream.calls[-1].time_left is None


async def test_cancellation_reaches_the_upstream(passed_on, upstream):
    gate = Gate()
    call = passed_on(Step(gate))
    await gate.reached()
    call.cancel()
    assert await until(lambda: upstream.calls[-1].cancelled)


async def test_a_lost_connection_cancels_its_calls_upstream(connect, upstream):
    raw = await connect()
    gate = Gate()
    upstream.handlers[SCRIPTED] = lambda _context: gate.pass_through()
    raw.open(SCRIPTED)
    await gate.reached()
    raw.transport.abort()
    assert await until(lambda: upstream.calls[-1].cancelled)


async def test_the_gateway_keeps_a_deadline_that_the_client_does_not(connect, upstream):
    upstream.hold()
    raw, body = await connect(), frame(request_for().SerializeToString())
    stream = await raw.call(MODEL_INFER, body, [(b"grpc-timeout", b"20m")]).ended()
    assert stream.error_code or stream.code == 4


@pytest.mark.parametrize(
    ("name", "compress"), [(b"gzip", gzip.compress), (b"deflate", zlib.compress)]
)
async def test_compression(client, connect, name, compress):
    request, raw = request_for(bytes(5000)), await connect()
    message, headers = request.SerializeToString(), [(b"grpc-encoding", name)]
    echoed = await raw.call(ECHO, frame(compress(message), 1) + frame(b"plain"), headers).ended()
    assert echoed.data == frame(message) + frame(b"plain")
    await raw.call(MODEL_INFER, frame(compress(message), 1), headers).ended()
    result = await client.infer(request, compression=grpc.Compression[name.decode().title()])
    assert (result.status, result.output) == ("hit", b"w1:" + bytes(5000))


async def test_frequent_pings_are_answered(connect):
    raw = await connect()
    for _ in range(20):
        await raw.ping()
    assert (await raw.call(ECHO, frame(b"a")).ended()).data == frame(b"a")


async def test_a_status_survives_a_client_that_is_still_writing(connect, upstream):
    async def refuse(context):
        await context.read()
        await context.abort(StatusCode.OUT_OF_RANGE, "enough")

    upstream.handlers[SCRIPTED] = refuse
    raw = await connect()
    for size in [10, 1000, 100_000] * 10:
        stream = raw.open(SCRIPTED)
        raw.send(stream, frame(bytes(size)) * 50)
        await stream.ended()
        assert (stream.code, stream.details) == (11, "enough")


async def test_an_upstream_that_dies_in_mid_stream(client, upstream):
    call = client.stream(ECHO)
    await call.write(b"a")
    assert await call.read() == b"a"
    await upstream.stop()
    assert await call.code() == StatusCode.UNAVAILABLE


async def test_a_client_that_does_not_read_holds_the_upstream_back(connect, upstream):
    written = []

    async def flood(context):
        for n in range(64):
            await context.write(MEGABYTE)
            written.append(n)

    upstream.handlers[SCRIPTED] = flood
    raw = await connect(auto_window_update=False)
    stream = raw.call(SCRIPTED, frame(b""))
    assert await stalled(lambda: len(written)) < 32
    raw.h2.set_local_window_size(1 << 30)
    raw.h2.set_local_window_size(1 << 30, stream_id=stream.id)
    raw.flush()
    await stream.ended()
    assert (stream.code, len(stream.data)) == (0, 64 * len(frame(MEGABYTE)))


@pytest.fixture
def fixed_windows(monkeypatch):
    """A grpcio server widens its windows by how it times pings, and takes in that much unread."""
    server = grpc.aio.server

    def without_probes(*, options, **rest):
        return server(options=[*options, ("grpc.http2.bdp_probe", 0)], **rest)

    monkeypatch.setattr(grpc.aio, "server", without_probes)


@pytest.mark.usefixtures("fixed_windows")
async def test_an_upstream_that_does_not_read_holds_back_that_stream_alone(client, upstream):
    gate, written = Gate(), []

    async def count_later(context):
        await gate.pass_through()
        count = 0
        while await context.read() is not EOF:
            count += 1
        await context.write(b"%d" % count)

    async def flood():
        for n in range(64):
            yield MEGABYTE
            written.append(n)

    upstream.handlers[SCRIPTED] = count_later
    call = client.channel.stream_unary(SCRIPTED)(flood())
    assert await stalled(lambda: len(written)) < 32
    assert (await client.infer()).output == b"w1:x"
    gate.open()
    assert await call == b"64"


async def test_thousands_of_timeouts_do_not_fail_patient_calls_on_the_connection(harness, upstream):
    gate = upstream.hold()
    patient = [harness.infer(request_for(b"%d" % n)) for n in range(10)]
    await gate.reached(10)
    # Counted at the gateway, as a call can expire before it is sent. ngh2 allows 1,000 by default.
    timeout = 0.2
    while (before := harness.counted("miss", "abandoned")) < 3000:
        hasty = [harness.infer(request_for(b"0"), timeout=timeout) for _ in range(500)]
        codes = {result.code for result in await asyncio.gather(*hasty)}
        assert codes == {StatusCode.DEADLINE_EXCEEDED}
        if harness.counted("miss", "abandoned") - before < 250:  # too short for this machine
            timeout = min(2 * timeout, 5)
    gate.open()
    outputs = [result.output for result in await asyncio.gather(*patient)]
    assert outputs == [b"w1:%d" % n for n in range(10)]


@pytest.mark.parametrize("limits", [{"message_size": "1KiB"}])
@pytest.mark.parametrize("path", [MODEL_INFER, ECHO])
async def test_a_message_over_the_limit_fails_only_its_call(client, path):
    assert (await client.call(path, request_for(bytes(2000)))).code == StatusCode.RESOURCE_EXHAUSTED
    assert (await client.call(path, request_for())).code == StatusCode.OK


async def assert_names_the_limit(harness, stream, setting):
    await stream.ended()
    assert (stream.code, f"limits.{setting}" in stream.details) == (8, True), stream.details
    await until(lambda: not harness.listener.bytes_in_flight)


@pytest.mark.parametrize("path", [MODEL_INFER, ECHO])
@pytest.mark.parametrize(
    ("limits", "body", "headers"),
    [
        ({"message_size": "1KiB"}, frame(bytes(2000)), []),
        (
            {"message_size": "1KiB"},
            frame(gzip.compress(bytes(2000), mtime=0), 1),
            [(b"grpc-encoding", b"gzip")],
        ),
        ({"metadata_size": "2KiB"}, frame(b""), [(b"x-large", b"a" * 3000)]),
        ({"bytes_in_flight": "64KiB"}, frame(bytes(40_000)), []),
    ],
    ids=["message", "inflated", "metadata", "bytes"],
)
async def test_a_call_over_a_limit_is_told_which(harness, connect, limits, path, body, headers):
    await assert_names_the_limit(harness, (await connect()).call(path, body, headers), *limits)


@pytest.mark.parametrize("limits", [{"streams_per_connection": 1}, {"connections": 1}])
async def test_one_too_many_is_told_which_limit(harness, connect, upstream, limits):
    raw = await connect()
    allowed = raw.open(ECHO)
    await until(lambda: upstream.calls_to(ECHO))
    other = await connect() if "connections" in limits else raw
    await assert_names_the_limit(harness, other.open(ECHO), *limits)
    raw.send(allowed, b"", end=True)
    assert (await allowed.ended()).code == 0


async def test_a_half_sent_request_times_out(harness, connect):
    raw = await connect()
    # Only now, or grpcio would give the handshake no longer either.
    harness.change_limit(transfer_time=0.05)
    stream = raw.open(MODEL_INFER)
    raw.send(stream, frame(b"ab")[:-1])
    await assert_names_the_limit(harness, stream, "transfer_time")


async def test_a_cancelled_stream_is_not_passed_on_as_a_complete_one(harness, connect, upstream):
    raw, gate = await connect(), Gate()
    await harness.client.call(ECHO)
    ended_cleanly = []
    done_sending = UpstreamStream.done_sending

    async def read_then_wait(context):
        await context.read()
        await gate.pass_through()

    upstream.handlers[SCRIPTED] = read_then_wait
    # Watched at the gateway, as a grpcio upstream cannot tell the two apart either.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            UpstreamStream, "done_sending", lambda self: ended_cleanly.append(done_sending(self))
        )
        for count in range(1, 51):
            stream = raw.open(SCRIPTED)
            raw.send(stream, frame(b"a"))
            await gate.reached(count)
            raw.reset(stream)
        await until(lambda: not harness.listener.calls_in_flight)
    assert not ended_cleanly


async def test_credentials_that_differ_outside_ascii_share_no_entry(connect):
    raw, body = await connect(), frame(request_for().SerializeToString())
    for value in (b"\xe9", b"\xe8", "\xe9".encode()):
        stream = await raw.call(MODEL_INFER, body, [(b"authorization", value)]).ended()
        assert stream.headers.get(b"infercache-status") != b"hit"


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "64KiB"}])
async def test_a_reply_over_the_budget_keeps_its_trailers(client, upstream):
    upstream.script(Step(reply=bytes(40_000)))
    result = await client.infer(control="no-store")
    assert ("limits.bytes_in_flight" in result.details, result.status) == (True, "bypass")


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "5MiB"}])
@pytest.mark.parametrize("reads_later", [True, False])
async def test_an_ended_streams_unread_message_counts_until_it_is_gone(
    harness, connect, upstream, reads_later
):
    async def overrun_behind_a_message(context):
        await context.write(MEGABYTE)
        await until(lambda: stream.data)
        await context.write(MEGABYTE * 2)

    upstream.handlers[SCRIPTED] = overrun_behind_a_message
    raw, server = await connect(auto_window_update=False), harness.listener
    stream = raw.open(SCRIPTED)
    (replica,) = harness.replicas()
    await until(lambda: stream.data and not replica.in_flight)
    await raw.ping()
    assert abs(server.bytes_in_flight - len(MEGABYTE)) <= len(stream.data)
    if reads_later:
        raw.h2.set_local_window_size(1 << 30)
        raw.h2.set_local_window_size(1 << 30, stream_id=stream.id)
        raw.flush()
        await assert_names_the_limit(harness, stream, "bytes_in_flight")
        assert stream.data == frame(MEGABYTE)
    else:
        raw.transport.abort()
        await until(lambda: not server.bytes_in_flight)
