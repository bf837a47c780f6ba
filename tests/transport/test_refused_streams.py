"""A stream that crosses an upstream's GOAWAY is opened again, with all that it had sent."""

import asyncio
import contextlib

import grpc
import ngh2
import pytest

from tests.support.harness import Harness
from tests.support.scripted import until

ECHO = "/test.Service/Echo"


class EchoServer:
    """Holds each stream unanswered until the test refuses or serves it."""

    def __init__(self):
        self.streams = []
        self.transports = []

    async def arrived(self, number, size):
        await until(lambda: len(self.streams) >= number)
        stream = self.streams[number - 1]
        await until(lambda: len(stream.data) >= size)
        return stream


class Held:
    def __init__(self, peer, stream_id):
        self.peer, self.id, self.data, self.ended = peer, stream_id, b"", False

    def refuse(self):
        self.peer.h2.send_goaway(last_stream_id=max(0, self.id - 2))
        self.peer.flush()

    def answer(self):
        self.peer.h2.send_response(self.id, [(b":status", b"200")])
        self.peer.h2.send_data(self.id, self.data)
        self.peer.h2.send_trailers(self.id, [(b"grpc-status", b"0")])
        self.peer.flush()


class Peer(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.held = server, {}
        self.h2 = ngh2.Connection(ngh2.Role.SERVER)

    def connection_made(self, transport):
        self.transport = transport
        self.server.transports.append(transport)
        self.h2.initiate_connection()
        self.flush()

    def data_received(self, data):
        with contextlib.suppress(ngh2.NGH2Error):  # after its GOAWAY
            self.h2.receive_data(data)
            for event in self.h2.events():
                self.note(event)
            self.flush()

    def note(self, event):
        if isinstance(event, ngh2.RequestReceived):
            if dict(event.headers)[b":path"] == ECHO.encode():
                self.held[event.stream_id] = Held(self, event.stream_id)
                self.server.streams.append(self.held[event.stream_id])
            else:
                unimplemented = [(b":status", b"200"), (b"grpc-status", b"12")]
                self.h2.send_response(event.stream_id, unimplemented, end_stream=True)
        elif isinstance(event, ngh2.DataReceived) and (held := self.held.get(event.stream_id)):
            held.data += event.data
            held.ended = event.end_stream

    def flush(self):
        self.transport.write(self.h2.data_to_send())


@pytest.fixture
async def server():
    echo = EchoServer()
    listening = await asyncio.get_running_loop().create_server(lambda: Peer(echo), "127.0.0.1", 0)
    echo.address = f"127.0.0.1:{listening.sockets[0].getsockname()[1]}"
    yield echo
    for each in (listening, *echo.transports):
        each.close()


@pytest.fixture(params=["nghttp2", "grpcio"])
async def stream(request, server):
    async with Harness(server, listener=request.param) as harness:
        yield harness.client.stream(ECHO, timeout=30)
        await until(lambda: not harness.listener.bytes_in_flight)


@pytest.mark.parametrize("ended_first", [False, True])
@pytest.mark.parametrize("size", [1, 2 << 20])
async def test_it_is_sent_again_in_order(server, stream, size, ended_first):
    messages = [b"a", b"b" * size]
    for message in messages:
        await stream.write(message)
    if ended_first:
        await stream.done_writing()
    (await server.arrived(1, 11 + size)).refuse()
    if not ended_first:
        messages.append(b"c")
        await stream.write(b"c")
        await stream.done_writing()
    again = await server.arrived(2, 0)
    await until(lambda: again.ended)
    again.answer()
    assert [message async for message in stream] == messages


async def test_it_is_tried_three_times(server, stream):
    await stream.write(b"a")
    for number in (1, 2, 3):
        (await server.arrived(number, 6)).refuse()
    assert (await stream.code(), len(server.streams)) == (grpc.StatusCode.UNAVAILABLE, 3)


async def test_it_fails_if_it_has_sent_more_than_is_kept(server, stream):
    for _ in range(3):
        await stream.write(bytes(600_000))
    (await server.arrived(1, 1_800_015)).refuse()
    assert (await stream.code(), len(server.streams)) == (grpc.StatusCode.UNAVAILABLE, 1)


async def test_one_that_the_server_may_have_read_is_not_sent_again(server, stream):
    await stream.write(b"a")
    (await server.arrived(1, 6)).peer.transport.abort()
    assert (await stream.code(), len(server.streams)) == (grpc.StatusCode.UNAVAILABLE, 1)
