"""The upstream client against a server in memory, so that a test decides what each read holds."""

import asyncio
import time
from unittest.mock import Mock

import ngh2
import pytest

from infercache.config.settings import Limits
from infercache.protocol.status import Code
from infercache.upstream.calls import Lost, UnaryCall, UpstreamStream
from infercache.upstream.connection import UpstreamConnection
from tests.support.raw_h2 import frame

REQUEST = ((b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"a"), (b":path", b"/a"))
UNDECODABLE_HEADERS = b"\0\0\5\1\4\0\0\0\3\xff\xff\xff\xff\x7f"


class Link:
    def __init__(self):
        self.server = ngh2.Connection(ngh2.Role.SERVER)
        self.server.initiate_connection()
        self.client = UpstreamConnection("a:1", Limits())
        self.client.connection_made(Mock(write=self.server.receive_data, is_closing=lambda: False))
        self.deliver(self.server.data_to_send())

    def deliver(self, data):
        """In one read."""
        self.client.transport.write = self._to_server
        self.client.get_buffer(-1)[: len(data)] = data
        self.client.buffer_updated(len(data))

    def _to_server(self, data):
        if self.server.want_read:
            self.server.receive_data(data)

    async def call(self, kind=UnaryCall, message=b"question"):
        if kind is UnaryCall:
            call = self.client.call(REQUEST, message)
        else:
            call = self.client.stream(REQUEST)
            self.client.queue_message(call.stream_id, message, end=True)
        await asyncio.sleep(0)
        return call

    def reply_to(self, call):
        self.server.send_response(call.stream_id, [(b":status", b"200")])
        self.server.send_data(call.stream_id, frame(b"answer"))
        self.server.send_trailers(call.stream_id, [(b"grpc-status", b"0")])
        return self.server.data_to_send()

    def goaway(self):
        self.server.send_goaway()
        return self.server.data_to_send()


@pytest.fixture
async def link():
    return Link()


async def test_a_reply_survives_a_goaway_in_the_same_read(link):
    call = await link.call()
    link.deliver(link.reply_to(call) + link.goaway())
    assert call.ended.result().body == b"answer"
    assert link.client.closed


async def test_a_stream_survives_a_goaway_in_the_same_read(link):
    stream = await link.call(UpstreamStream)
    link.deliver(link.reply_to(stream) + link.goaway())
    assert [await stream.inbox.receive() for _ in range(2)] == [b"answer", None]
    assert stream.ended.result().code == 0


async def test_a_reply_survives_a_broken_frame_after_it(link):
    answered, unanswered = await link.call(), await link.call()
    link.deliver(link.reply_to(answered) + UNDECODABLE_HEADERS)
    assert answered.ended.result().body == b"answer"
    assert isinstance(unanswered.ended.result(), Lost)


async def test_a_call_that_crosses_a_goaway_may_go_again(link):
    goaway = link.goaway()
    call = await link.call()
    link.deliver(goaway)
    assert call.ended.result().sent is False


async def test_each_call_keeps_its_own_deadline(link):
    patient, *hurried = (
        link.client.call(REQUEST, b"question", time.monotonic() + seconds)
        for seconds in (3600, 0.02, 0.001, 0.04)
    )
    replies = await asyncio.wait_for(asyncio.gather(*(call.ended for call in hurried)), 20)
    assert [reply.code for reply in replies] == [Code.DEADLINE_EXCEEDED] * 3
    link.deliver(link.reply_to(patient))
    assert patient.ended.result().body == b"answer"


async def test_cancelled_requests_do_not_pile_up_behind_a_server_that_stopped_reading(link):
    link.client.pause_writing()
    for _ in range(64):
        if link.client.has_room:
            link.client.release(await link.call(message=bytes(1 << 20)))
    assert link.client.h2.queued_body_size() < 20 << 20
    link.client.resume_writing()
    await asyncio.sleep(0)
    assert (link.client.h2.queued_body_size(), link.client.has_room) == (0, True)


async def test_unread_streams_cannot_fill_half_of_the_connections_window(link):
    streams = []
    while link.client.has_room and len(streams) < 1000:
        streams.append(await link.call(UpstreamStream))
    unread = sum(link.server.stream_remote_window_size(each.stream_id) for each in streams)
    assert 0 < unread <= link.server.remote_window_size // 2
    link.client.release(streams[0])
    assert link.client.has_room
