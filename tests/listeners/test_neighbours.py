"""What one caller sends, is sent or leaves unread costs no other caller anything."""

import asyncio
from unittest.mock import Mock

import grpc
import ngh2
import pytest

from infercache.protocol.status import Code
from infercache.transport.methods import MODEL_INFER
from tests.limits.traffic import ECHO, MIB, framed_request
from tests.support.harness import request_for
from tests.support.scripted import Step, until

INVALID, EXHAUSTED = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
CUT = "... [cut short by infercache]"
ONLY_NGHTTP2 = pytest.mark.parametrize("listener", ["nghttp2"])
FOUR_REPLIES = pytest.mark.parametrize("limits", [{"bytes_in_flight": "4200KiB"}])


@pytest.fixture
async def bystander(client):
    """A stream that shares both of the test's connections, and must outlive it."""
    stream = client.stream(ECHO)
    await stream.write(b"before")
    assert await stream.read() == b"before"
    yield
    await stream.write(b"after")
    assert await stream.read() == b"after"
    stream.cancel()


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize(("letter", "count"), [("e", 70_000), ("é", 30_000), ("e ", 2_000_000)])
async def test_a_long_error_keeps_its_code_and_its_start(client, upstream, letter, count):
    upstream.script(Step(code=INVALID, details=letter * count))
    result = await client.infer()
    assert (result.code, result.details.endswith(CUT)) == (INVALID, True)
    start = result.details.removesuffix(CUT)
    assert len(start) > 600
    assert (letter * count).startswith(start)


@ONLY_NGHTTP2
@pytest.mark.usefixtures("bystander")
async def test_an_error_is_cut_only_for_a_client_that_cannot_take_it(client, upstream, connect):
    upstream.script(*[Step(code=INVALID, details="e" * 40_000)] * 2)
    result = await client.infer()
    assert (result.code, result.details) == (INVALID, "e" * 4096 + CUT)
    whole = await (await connect()).call(MODEL_INFER, framed_request()).ended()
    assert whole.details == "e" * 40_000


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("size", [30_000, 70_000])
@pytest.mark.parametrize("where", ["initial", "trailers"])
async def test_outsize_reply_metadata_fails_its_own_call(client, upstream, where, size):
    upstream.script(Step(**{where: (("x-large", "a" * size),)}))
    assert (await client.infer()).code == EXHAUSTED


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("path", [MODEL_INFER, ECHO])
async def test_headers_that_the_upstream_would_refuse_are_not_sent(client, path):
    metadata = [(name, "a" * 17_000) for name in ("x-a", "x-b")]
    result = await client.call(path, request_for(), metadata=metadata)
    assert result.code == EXHAUSTED
    assert "the upstream's limit" in result.details


async def hoard(connect, harness, replies, *, full_socket=False):
    """A connection that asks for this many large hits, and reads none."""
    deaf = await connect(auto_window_update=False)
    if full_socket:
        deaf.h2.update_settings({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 30})
        deaf.h2.set_local_window_size(1 << 30)
        deaf.transport.pause_reading()
    hits = harness.counted("hit")
    for _ in range(replies):
        deaf.call(MODEL_INFER, framed_request())
    await until(lambda: harness.counted("hit") == hits + replies)
    return deaf


async def cache_reply(harness, upstream, size):
    upstream.weights = bytes(size)
    assert (await harness.infer()).status == "miss"


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "64MiB"}])
@pytest.mark.parametrize("full_socket", [False, True])
async def test_unread_hits_leave_room_for_others(harness, upstream, connect, full_socket):
    await cache_reply(harness, upstream, 12_000_000)
    for _ in range(3):
        await hoard(connect, harness, 4, full_socket=full_socket)

    async def is_served():  # after a second at most, when the offenders count as stalled
        while (result := await harness.infer()).code == EXHAUSTED:
            await asyncio.sleep(0.1)
        return result

    assert len((await asyncio.wait_for(is_served(), 20)).output) == 12_000_001


@ONLY_NGHTTP2
@FOUR_REPLIES
async def test_the_largest_hoarder_gives_way_at_once_and_keeps_its_connection(
    harness, upstream, connect
):
    await cache_reply(harness, upstream, MIB // 2)
    largest, *others = [await hoard(connect, harness, replies) for replies in (4, 2, 2)]
    assert len((await harness.infer()).output) == MIB // 2 + 1
    for stream in largest.streams.values():
        assert (await stream.ended()).error_code == ngh2.ErrorCode.ENHANCE_YOUR_CALM
    for deaf in (largest, *others):
        await deaf.ping()
    assert not any(stream.closed for deaf in others for stream in deaf.streams.values())


@ONLY_NGHTTP2
@FOUR_REPLIES
async def test_many_small_hoarders_give_way_once_they_have_stalled(harness, upstream, connect):
    await cache_reply(harness, upstream, MIB)
    hoarders = [await hoard(connect, harness, 1) for _ in range(4)]
    await until(lambda: all(deaf.streams[1].data for deaf in hoarders))
    harness.let_connections_fall_silent(2)
    assert len((await harness.infer()).output) == MIB + 1


@ONLY_NGHTTP2
@FOUR_REPLIES
async def test_half_sent_requests_give_way(harness, upstream, connect):
    await cache_reply(harness, upstream, MIB // 2)
    halves = [(raw, raw.open(MODEL_INFER)) for raw in (await connect(), await connect())]
    for raw, stream in halves:
        raw.send(stream, framed_request(bytes(2 * MIB))[:-1])
    await until(lambda: harness.listener.bytes_in_flight > 4 * MIB)
    assert len((await harness.infer()).output) == MIB // 2 + 1
    (ended,) = await until(lambda: [stream for _, stream in halves if stream.closed])
    assert (ended.code, "limits.bytes_in_flight" in ended.details) == (
        Code.RESOURCE_EXHAUSTED,
        True,
    )


@ONLY_NGHTTP2
async def test_a_refusal_of_headers_is_not_shared_with_calls_that_joined(connect):
    raw, large = await connect(), [(b"tracestate", b"a" * 17_000)]
    write, pieces = raw.transport.write, []
    raw.transport, transport = Mock(write=pieces.append), raw.transport
    streams = [raw.call(MODEL_INFER, framed_request(), each) for each in (large, large, large, ())]
    raw.transport = transport
    write(b"".join(pieces))  # in one read, so that they all join the first one's flight
    codes = [(await stream.ended()).code for stream in streams]
    assert (codes[0], codes[-1]) == (Code.RESOURCE_EXHAUSTED, Code.OK)
