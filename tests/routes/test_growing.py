"""A fill is a body that grows: its callers read it as it arrives, and it is stored at its end."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
from aiohttp import web

from infercache.config.units import split_address
from tests.rest.clients import message
from tests.rest.http_server import HttpServer
from tests.support.scripted import Gate, until

BREAK = object()
MIB = 1 << 20


class Speaker:
    """Sends a script's pieces, waits at its gates, and drops the connection at BREAK."""

    def __init__(self, *script, status=200, **headers):
        self.script, self.status = script, status
        self.headers = {"content_type": "audio/wav", **headers}
        self.calls = self.sent = self.ended = 0

    async def __call__(self, request):
        self.calls += 1
        await request.content.read()
        headers = {name.replace("_", "-"): value for name, value in self.headers.items()}
        response = web.StreamResponse(status=self.status, headers=headers)
        try:
            for step in self.script:
                if step is BREAK:
                    request.transport.abort()
                    await Gate().pass_through()
                elif isinstance(step, Gate):
                    await step.pass_through()
                else:
                    await response.prepare(request)
                    await response.write(step)
                    self.sent += len(step)
            await response.write_eof()
        finally:
            self.ended += 1
        return response


def speak(rest, headers=None):
    """Starts a call. The task ends as soon as the response's head has come."""
    url = f"http://{rest.gateway.rest_address}/inference"
    return asyncio.ensure_future(rest.session.post(url, data=b"say", headers=headers))


async def listening(rest, first, headers=None):
    """Makes a call, and returns its response once the body has begun with these bytes."""
    response = await speak(rest, headers)
    assert await response.content.readexactly(len(first)) == first
    return response


async def stalled(rest):
    """Makes a call that reads nothing until it is told to, over a socket that holds little."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    sock.connect(split_address(rest.gateway.rest_address))
    reader, writer = await asyncio.open_connection(sock=sock)
    writer.write(message(b"say", "Connection: close", start="POST /inference HTTP/1.1"))
    return reader, writer


def as_stalled(rest):
    """Makes a call with the same key as a `stalled` one."""
    url = f"http://{rest.gateway.rest_address}/inference"
    skipped = ["Accept", "Accept-Encoding", "Content-Type"]
    return rest.session.post(url, data=b"say", skip_auto_headers=skipped)


def status_of(response):
    return response.headers["infercache-status"]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("headers", [{}, {"content_length": "11"}], ids=["chunked", "sized"])
async def test_speech_streams_at_once_and_then_hits(start, server, headers, workers):
    rest = await start(workers=workers)
    server.handler = Speaker(b"first", gate := Gate(), b"second", **headers)
    response = await listening(rest, b"first")
    gate.open()
    assert (status_of(response), await response.read()) == ("miss", b"second")
    hit = await speak(rest)
    assert (status_of(hit), await hit.read()) == ("hit", b"firstsecond")
    assert hit.content_type == "audio/wav"


async def test_calls_that_join_read_from_the_start_as_it_arrives(rest, server):
    gates = Gate(), Gate(), Gate()
    server.handler = Speaker(gates[0], b"one", gates[1], b"two", gates[2], b"end", x_own="1")
    sender = speak(rest)
    await gates[0].reached()
    early = speak(rest)
    await until(lambda: rest.lookups() == 2)
    gates[0].open()
    readers = [await sender, await early]
    assert [await each.content.readexactly(3) for each in readers] == [b"one"] * 2
    gates[1].open()
    assert [await each.content.readexactly(3) for each in readers] == [b"two"] * 2
    readers.append(await listening(rest, b"onetwo"))
    gates[2].open()
    assert [await each.read() for each in readers] == [b"end"] * 3
    assert [status_of(each) for each in readers] == ["miss", "coalesced", "coalesced"]
    assert ["x-own" in each.headers for each in readers] == [True, False, False]
    assert server.handler.calls == 1


async def test_a_fill_goes_on_when_its_sender_hangs_up(rest, server):
    server.handler = Speaker(b"one", gate := Gate(), b"two")
    sender, joiner = [await listening(rest, b"one") for _ in range(2)]
    sender.close()
    await until(lambda: len(rest.rest_connections()) == 1)
    gate.open()
    assert await joiner.read() == b"two"
    assert (status_of(await speak(rest)), server.handler.calls) == ("hit", 1)


async def test_a_break_after_the_first_byte_ends_its_readers_and_moves_no_fill(start, server):
    async with HttpServer() as other:
        rest = await start({"urls": [server.url, other.url]})
        speaker = server.handler = other.handler = Speaker(b"one", gate := Gate(), BREAK)
        readers = [await listening(rest, b"one") for _ in range(2)]
        gate.open()
        for each in readers:
            with pytest.raises(aiohttp.ClientPayloadError):
                await each.read()
        await rest.filled()
        assert (speaker.calls, rest.entries_in_memory()) == (1, 0)
        speaker.script = [b"whole"]
        assert await (await speak(rest)).read() == b"whole"


@pytest.mark.parametrize(
    ("ending", "reason"),
    [([b"two"], ""), ([BREAK], "error"), ([b"x" * MIB] * 2, "too-large")],
    ids=["stored", "broken", "large"],
)
async def test_a_streamed_call_is_counted_with_what_became_of_it(start, server, ending, reason):
    rest = await start(limits={"message_size": "1MiB"})
    server.handler = Speaker(b"one", gate := Gate(), *ending)
    readers = [await listening(rest, b"one") for _ in range(2)]
    gate.open()
    await asyncio.gather(*[each.read() for each in readers], return_exceptions=True)
    await until(lambda: sum(rest.counts("m").calls.values()) == 2)
    assert rest.counts("m").calls == {("miss", reason): 1, ("coalesced", reason): 1}


async def test_a_break_before_the_first_byte_moves_the_fill(start, server):
    async with HttpServer() as other:
        rest = await start({"urls": [server.url, other.url]})
        speaker = server.handler = other.handler = Speaker(gate := Gate(), BREAK)
        calls = [speak(rest), speak(rest)]
        await until(lambda: rest.lookups() == 2 and gate.arrivals)
        speaker.script = [b"whole"]
        gate.open()
        assert [await (await each).read() for each in calls] == [b"whole"] * 2
        assert speaker.calls == 2


async def test_a_piece_that_quotes_its_senders_id_reaches_no_other_caller(rest, server):
    server.handler = Speaker(b"one", gate := Gate(), b"for the-senders-id")
    sender = await listening(rest, b"one", {"x-request-id": "the-senders-id"})
    joiner = await listening(rest, b"one", {"x-request-id": "the-joiners-id"})
    gate.open()
    assert await sender.read() == b"for the-senders-id"
    with pytest.raises(aiohttp.ClientPayloadError):
        await joiner.content.readany()
    assert rest.entries_in_memory() == 0


@pytest.mark.parametrize(("rest_of_it", "is_a_quote"), [(b"rs-id", True), (b"rs", False)])
async def test_what_may_begin_a_quote_waits_for_the_next_piece(
    rest, server, rest_of_it, is_a_quote
):
    gates = Gate(), Gate(), Gate()
    pieces = b"one", gates[0], b"for the-se", gates[1], b"nde", gates[2], rest_of_it + b"."
    server.handler = Speaker(*pieces)
    sender = await listening(rest, b"one", {"x-request-id": "the-senders-id"})
    joiner = await listening(rest, b"one", {"x-request-id": "the-joiners-id"})
    reading = asyncio.create_task(joiner.content.readany())
    for gate, piece in zip(gates, pieces[2::2], strict=True):
        gate.open()
        assert await sender.content.readexactly(len(piece)) == piece
    if is_a_quote:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reading
    else:
        assert await reading + await joiner.read() == b"for the-senders."


@pytest.mark.parametrize("slow_one", ["sender", "joiner"])
async def test_a_slow_reader_holds_up_nobody_and_still_gets_it_all(start, server, slow_one):
    rest = await start(caches={"local": {"size": "256MiB"}})
    server.handler = Speaker(b"one", gate := Gate(), *[b"x" * MIB] * 12)
    if slow_one == "sender":
        reader, writer = await stalled(rest)
        await gate.reached()
        quick = await as_stalled(rest)
    else:
        quick = await as_stalled(rest)
        reader, writer = await stalled(rest)
    await reader.readuntil(b"one")
    gate.open()
    assert len(await quick.read()) == 3 + 12 * MIB
    hit = await as_stalled(rest)
    assert (status_of(hit), len(await hit.read())) == ("hit", 3 + 12 * MIB)
    assert ((await reader.read()).count(b"x"), server.handler.calls) == (12 * MIB, 1)
    writer.close()


async def test_a_reader_far_behind_a_body_too_large_to_keep_is_cut_off(start, server):
    rest = await start(limits={"message_size": "1MiB"})
    server.handler = Speaker(b"one", gate := Gate(), *[b"x" * MIB] * 32)
    quick = await as_stalled(rest)
    reader, writer = await stalled(rest)
    assert b"coalesced" in await reader.readuntil(b"one")
    gate.open()
    assert len(await quick.read()) == 3 + 32 * MIB
    rest_of_it = b""
    with contextlib.suppress(ConnectionError):
        rest_of_it = await reader.read()
    assert len(rest_of_it) < 16 * MIB and not rest_of_it.endswith(b"0\r\n\r\n")
    assert rest.entries_in_memory() == 0
    writer.close()


@pytest.mark.parametrize("headers", [{}, {"cache_control": "no-store"}], ids=["large", "no-store"])
async def test_a_body_that_is_not_kept_is_read_only_as_fast_as_its_caller(start, server, headers):
    rest = await start(limits={"message_size": "1MiB"})
    speaker = server.handler = Speaker(*[b"x" * MIB] * 256, **headers)
    reader, writer = await stalled(rest)
    await reader.readuntil(b"x" * 100)
    before = -1
    while before != speaker.sent:  # until every buffer on the way is full
        before = speaker.sent
        await asyncio.sleep(0.1)
    assert speaker.sent < 32 * MIB
    writer.transport.abort()
    await until(lambda: speaker.ended and not rest.fills_in_flight())


async def test_bodies_give_their_memory_back_however_they_end(start, server):
    """If any ending kept its share, the budget would be spent and the last body not stored."""
    rest = await start(limits={"message_size": "1MiB", "bytes_in_flight": "4MiB"})
    piece, no_cache = b"x" * (MIB // 4), {"cache-control": "no-cache"}
    for _ in range(10):
        for ending in (BREAK, b"end", None):
            server.handler = Speaker(piece, gate := Gate(), ending or b"unheard")
            response = await listening(rest, piece, no_cache)
            if ending is None:
                response.close()
            gate.open()
            with contextlib.suppress(aiohttp.ClientError):
                await response.read()
            await rest.filled()
    rest.purge()
    server.handler = Speaker(piece, gate := Gate(), b"end")
    response = await listening(rest, piece)
    gate.open()
    await response.read()
    assert status_of(await speak(rest)) == "hit"


UNSHARED = {
    "no-store": {"cache_control": "no-store"},
    "500": {"status": 500},
    "events": {"content_type": "text/event-stream"},
}


@pytest.mark.parametrize("kind", UNSHARED)
@pytest.mark.parametrize("in_pieces", [False, True], ids=["whole", "in pieces"])
async def test_calls_whose_response_is_not_shared_do_not_queue(rest, server, kind, in_pieces):
    def speaker(gate):
        pieces = [b"a", b"b"] if in_pieces else [b"ab"]
        length = {} if in_pieces else {"content_length": "2"}
        return Speaker(gate, *pieces, **UNSHARED[kind], **length)

    server.handler = speaker(gate := Gate())
    gate.open()
    await (await speak(rest)).read()
    for _ in range(2):
        server.handler = speaker(gate := Gate())
        calls = [speak(rest) for _ in range(4)]
        await gate.reached(4)
        gate.open()
        responses = await asyncio.gather(*calls)
        assert [await each.read() for each in responses] == [b"ab"] * 4
        assert {each.status for each in responses} == {server.handler.status}
        assert server.handler.calls == 4


@pytest.mark.parametrize("kind", UNSHARED)
async def test_calls_that_joined_are_sent_on_as_soon_as_the_head_forbids_sharing(
    rest, server, kind
):
    server.handler = Speaker(head := Gate(), b"a", end := Gate(), b"b", **UNSHARED[kind])
    calls = [speak(rest) for _ in range(4)]
    await until(lambda: rest.lookups() == 4)
    head.open()
    await end.reached(4)
    end.open()
    assert [await (await each).read() for each in calls] == [b"ab"] * 4


async def test_calls_share_again_once_a_response_can_be_stored(rest, server):
    server.answer(status=500)
    await speak(rest)
    server.answer(body=b"sound")
    assert [status_of(await speak(rest)) for _ in range(2)] == ["miss", "hit"]
    rest.clock.advance(2)
    server.handler = Speaker(gate := Gate(), b"newer")
    calls = [speak(rest, {"cache-control": "max-age=1"}) for _ in range(3)]
    await until(lambda: rest.lookups() == 6)
    gate.open()
    statuses = sorted([status_of(await each) for each in calls])
    assert statuses == ["coalesced", "coalesced", "miss"]


async def test_a_retry_reaches_a_server_that_hung_before_its_first_success(rest, server):
    server.handler = Speaker(gate := Gate())
    hung = await rest.connect()
    hung.send(message(b"say", start="POST /inference HTTP/1.1"))
    await gate.reached()
    hung.writer.transport.abort()
    await until(lambda: not rest.rest_connections())
    server.answer(body=b"at last")
    retry = await rest.ask(message(b"say", start="POST /inference HTTP/1.1"))
    assert (retry.status, retry.body) == ("miss", b"at last")
