"""What a REST client may take of the gateway."""

import zlib

import pytest

from tests.rest.clients import binary_for, body_for, message
from tests.support.scripted import until

LARGE = 24 << 20
"""More than the sockets between a client and the gateway hold."""


def assert_names(answer, code, setting):
    assert (answer.code, f"limits.{setting}" in answer.error) == (code, True), answer.error


def large(size):
    body, headers = binary_for(bytes(size))
    return message(body, *map(": ".join, headers.items()))


@pytest.mark.parametrize(
    "sent",
    [
        message(b"", "Content-Length: 2001", "Expect: 100-continue", sized=False),
        message(b"7d1\r\n" + bytes(2001), "Transfer-Encoding: chunked", sized=False),
        message(zlib.compress(bytes(1 << 20)), "Content-Encoding: deflate"),
        large(LARGE),
    ],
    ids=["declared", "chunked", "decompressed", "sent-regardless"],
)
async def test_message_size(start, sent):
    rest = await start(limits={"message_size": 2000})
    raw = await rest.connect()
    raw.send(sent)
    await raw.writer.drain()
    assert_names(await raw.answer(), 413, "message_size")
    assert (await rest.ask(message(body_for().ljust(2000)))).code == 200


@pytest.mark.parametrize(
    "sent",
    [
        message(None, "X-Long: " + "a" * 1000),
        message(None, *["A: b"] * 100),
        message(start=f"POST /{'a' * 1000} HTTP/1.1"),
        b"GET / HTTP/1.1\r\nX-Endless: " + b"a" * 200_000,
        message(b"0\r\nX-Endless: " + b"a" * 200_000, "Transfer-Encoding: chunked", sized=False),
    ],
    ids=["long", "many", "path", "unended", "trailer"],
)
async def test_metadata_size(start, sent):
    rest = await start(limits={"metadata_size": 1000})
    assert_names(await rest.ask(sent), 431, "metadata_size")


async def test_connections(start):
    rest = await start(limits={"connections": 1})
    first = await rest.connect()
    assert (await first.ask(message())).code == 200
    assert_names(await rest.ask(message()), 503, "connections")
    first.writer.close()
    await until(lambda: not rest.rest_connections())
    assert (await rest.ask(message())).code == 200


async def test_one_connection_may_hold_half_of_bytes_in_flight(start, upstream):
    rest = await start(limits={"bytes_in_flight": "1MiB"})
    assert_names(await rest.ask(large(600_000)), 429, "bytes_in_flight")
    inflating = message(zlib.compress(body_for().ljust(600_000)), "Content-Encoding: deflate")
    assert_names(await rest.ask(inflating), 429, "bytes_in_flight")
    upstream.weights = bytes(600_000)
    assert_names(await rest.ask(large(1)), 429, "bytes_in_flight")
    assert rest.rest_listener.bytes_in_flight == 0


async def test_pipelined_requests_count_as_bytes_in_flight(start, upstream):
    rest = await start(limits={"bytes_in_flight": "1MiB"})
    gate, raw = upstream.hold(), await rest.connect()
    raw.send(message() + b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n" * 1000)
    await gate.reached()
    assert rest.rest_listener.bytes_in_flight < 10_000
    gate.open()
    assert (await raw.answer()).code == 200
    assert_names(await raw.answer(), 429, "bytes_in_flight")
    assert await raw.is_closed()
    assert rest.rest_listener.bytes_in_flight == 0


async def test_pipelined_requests_give_way(start, upstream):
    rest = await start(limits={"bytes_in_flight": "1MiB"})
    await rest.ask(large(100_000))
    gate, hogs = upstream.hold(), [await rest.connect() for _ in range(2)]
    for hog in hogs:
        hog.send(message() + b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n" * 275)
    await until(lambda: rest.rest_listener.bytes_in_flight > 1_000_000)
    assert (await rest.ask(large(100_000))).status == "hit"
    gate.open()
    assert [(await hog.answer()).code for hog in hogs] == [200, 200]
    assert sorted([(await hog.answer()).code for hog in hogs]) == [429, 501]


async def test_heads_of_many_tiny_headers_are_not_kept(rest):
    for count in (1, 200):
        await rest.ask(message(None, *["A:b"] * count))
    assert [sent.count(b"A:b") for sent in rest.remembered_rest_heads()] == [1]


async def test_half_sent_requests_give_way(start):
    rest = await start(limits={"bytes_in_flight": "1MiB"})
    hogs = [await rest.connect() for _ in range(2)]
    for hog in hogs:
        hog.send(large(500_000)[:-1])
    await until(lambda: rest.rest_listener.bytes_in_flight > 1_000_000)
    assert (await rest.ask(large(100_000))).code == 200
    for hog in hogs:
        hog.send(b"\0")
    assert sorted([(await hog.answer()).code for hog in hogs]) == [200, 429]


@pytest.mark.parametrize("sent", [20, -1], ids=["head", "body"])
async def test_a_slow_sender(rest, sent):
    raw = await rest.connect()
    await raw.ask(message() + message()[:sent])
    rest.let_time_pass_for_rest(121)
    assert_names(await raw.answer(), 408, "transfer_time")
    assert await raw.is_closed()
    rest.let_time_pass_for_rest(2)
    await until(lambda: not rest.rest_connections())


async def test_a_slow_model_is_not_its_clients_fault(rest, upstream):
    gate, raw = upstream.hold(), await rest.connect()
    raw.send(message() + message()[:-1])
    await gate.reached()
    rest.let_time_pass_for_rest(200)
    gate.open()
    assert [(await raw.answer()).code, (await raw.ask(b"}")).code] == [200, 200]


async def test_a_client_that_does_not_read_holds_one_response_and_is_dropped(rest, upstream):
    upstream.weights = bytes(LARGE)
    raw = await rest.connect()
    raw.send(large(1) * 10)
    held = await until(lambda: (held := rest.rest_listener.bytes_in_flight) > LARGE and held)
    assert held < 2 * LARGE
    assert (await rest.ask(large(1))).output == bytes(LARGE + 1)

    def is_dropped():
        rest.let_time_pass_for_rest(121)
        return len(rest.rest_connections()) == 1

    await until(is_dropped)
    assert rest.rest_listener.bytes_in_flight == 0


async def test_idle_time_and_connection_age(rest):
    old, idle = await rest.connect(), await rest.connect()
    assert "connection" not in (await old.ask(message())).headers
    await idle.ask(message())
    rest.let_time_pass_for_rest(2000)
    assert (await old.ask(message())).headers["connection"] == "close"
    await until(lambda: len(rest.rest_connections()) == 1)
    rest.let_time_pass_for_rest(3601)
    assert await idle.is_closed()
