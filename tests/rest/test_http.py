"""The port speaks HTTP/1.1, and takes no bytes for a request that were not sent as one."""

import asyncio
import ssl

import pytest

from tests.rest.clients import INFER, binary_for, body_for, message
from tests.security.certificates import Authority
from tests.support.scripted import Gate, Step, until

CHUNKED = "Transfer-Encoding: chunked"


def in_chunks(body, size=7, trailer=b""):
    parts = [body[at : at + size] for at in range(0, len(body), size)]
    return (
        b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in parts) + b"0\r\n%b\r\n" % trailer
    )


async def test_pipelined_requests_are_answered_in_order(rest, upstream):
    await rest.post(body_for(b"hit"))
    upstream.script(Step(gate := Gate()))
    inputs = [b"slow", *[b"hit"] * 1500, b"last"]
    raw = await rest.connect()
    raw.send(b"".join(message(body_for(each, id=str(n))) for n, each in enumerate(inputs)))
    await gate.reached()
    gate.open()
    for n, each in enumerate(inputs):
        answer = await raw.answer()
        assert (answer.json["id"], answer.output) == (str(n), b"w1:" + each)


async def test_many_pipelined_requests_that_end_at_once(rest):
    raw = await rest.connect()
    raw.send(b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n" * 3000)
    assert {(await raw.answer()).code for _ in range(3000)} == {501}


async def test_a_request_may_come_a_byte_at_a_time(rest):
    await rest.post(headers={"x-org": "abc"})
    raw = await rest.connect()
    for byte in message(in_chunks(body_for()), CHUNKED, "X-Org: abc", sized=False):
        raw.send(bytes([byte]))
        await asyncio.sleep(0)
    assert (await raw.answer()).status == "hit"


async def test_a_head_seen_before_is_framed_as_it_was_the_first_time(rest, upstream):
    raw, first, second = await rest.connect(), message(body_for(b"d")), message(body_for(b"e"))
    for whole, output in ((first, b"w1:d"), (second, b"w1:e"), (first, b"w1:d")):
        assert (await raw.ask(whole)).output == output
    assert (await raw.ask(second + first[:-1])).output == b"w1:e"
    assert (await raw.ask(first[-1:])).output == b"w1:d"
    # As the body of another request, it is no request.
    raw.send(message(first, "Expect: 100-continue").removesuffix(first))
    assert [(await raw.head()).code, (await raw.ask(first)).code] == [100, 400]
    for _ in range(2):
        await raw.ask(message(None, "X-Request-Id: 7", "Cache-Control: no-store"))
        assert dict(upstream.inferences[-1].metadata)["x-request-id"] == "7"
        closing = await rest.ask(message(None, "Connection: close"))
        assert closing.headers["connection"] == "close"


async def test_a_client_may_give_ids_to_only_some_of_its_requests(rest, upstream):
    raw, ids = await rest.connect(), [None, "1", "2", None, None, "3"]
    for each in ids:
        lines = ["Cache-Control: no-store", *([f"X-Request-Id: {each}"] if each else [])]
        assert (await raw.ask(message(None, *lines))).code == 200
    assert [dict(call.metadata).get("x-request-id") for call in upstream.inferences] == ids


@pytest.mark.parametrize("written", ["{}", "0{}  ", "0" * 5000 + "{} "], ids=len)
async def test_a_length_may_be_padded(rest, written):
    body = body_for(b"d")
    line = "Content-Length: " + written.format(len(body))
    assert (await rest.ask(message(body, line, sized=False))).output == b"w1:d"


async def test_a_trailer_is_no_header_of_this_request_or_the_next(rest, upstream):
    raw = await rest.connect()
    raw.send(message(in_chunks(body_for(), trailer=b"X-Org: a\r\n"), CHUNKED, sized=False))
    assert [(await raw.answer()).status, (await raw.ask(message())).status] == ["miss", "hit"]
    assert upstream.inferences[0].metadata == ()


async def test_a_client_that_expects_to_continue_is_told_to(rest):
    raw, whole = await rest.connect(), message(None, "Expect: 100-Continue")
    raw.send(whole.removesuffix(body_for()))
    assert (await raw.head()).code == 100
    assert (await raw.ask(body_for())).output == b"w1:x"


@pytest.mark.parametrize("chunked", [False, True])
async def test_an_offer_to_upgrade_is_declined_and_the_body_is_still_a_body(rest, chunked):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    body, lines = (in_chunks(body_for()), (*offer, CHUNKED)) if chunked else (None, offer)
    raw = await rest.connect()
    raw.send(message(body, *lines, sized=not chunked) + message())
    raw.send(message(b"", *offer, start="GET /v2 HTTP/1.1", sized=False))
    assert [(await raw.answer()).status for _ in range(2)] == ["miss", "hit"]
    assert (await raw.answer()).json["name"] == "triton"


@pytest.mark.parametrize(
    "bad",
    [
        message(in_chunks(body_for()), CHUNKED),
        message(None, "Content-Length: 3"),
        message(None, "Content-Length: +3", sized=False),
        message(None, "Transfer-Encoding: gzip", sized=False),
        message(in_chunks(body_for()), "Transfer-Encoding: gzip, chunked", sized=False),
        message(in_chunks(body_for()), "Transfer-Encoding : chunked", sized=False),
        message(in_chunks(body_for()), CHUNKED, start=f"POST {INFER} HTTP/1.0", sized=False),
        message(b"zz\r\n", CHUNKED, sized=False),
        message(None, "X-Org: a\nX-Other: b"),
        message(None, "X-Org: a", " folded"),
        message(None, "X-Org: a\0"),
        message(b"", start="CONNECT 127.0.0.1:1 HTTP/1.1"),
        message(b"", start="OPTIONS * HTTP/1.1"),
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x03\x01\x02\x00",
    ],
    ids=range(15),
)
async def test_after_a_malformed_request_nothing_more_is_served(rest, upstream, bad):
    raw = await rest.connect()
    raw.send(message(body_for(b"before")) + bad + message(body_for(b"after")))
    assert (await raw.answer()).output == b"w1:before"
    refusal = await raw.answer()
    assert (refusal.code, refusal.headers["connection"]) == (400, "close")
    assert await raw.is_closed()
    assert len(upstream.inferences) == 1


async def test_a_connection_is_kept_only_if_the_client_wants(rest):
    old = f"POST {INFER} HTTP/1.0"
    for last in (message(None, "Connection: close"), message(start=old)):
        raw = await rest.connect()
        kept = await raw.ask(message(None, "Connection: Keep-Alive", start=old))
        assert kept.headers["connection"] == "keep-alive"
        assert (await raw.ask(last)).output == b"w1:x"
        assert await raw.is_closed()


async def test_a_response_to_head_has_no_body(rest):
    raw = await rest.connect()
    raw.send(message(b"", start="HEAD /docs HTTP/1.1") + message())
    assert [(await raw.head()).code, (await raw.answer()).code] == [501, 200]


async def test_a_client_that_leaves_cancels_its_call(rest, upstream):
    gate, raw = upstream.hold(), await rest.connect()
    raw.send(message(None, "Cache-Control: no-store"))
    await gate.reached()
    raw.writer.close()
    await until(lambda: upstream.inferences[0].cancelled and not rest.rest_connections())
    assert (rest.rest_listener.calls_in_flight, rest.rest_listener.bytes_in_flight) == (0, 0)


async def test_a_drain_finishes_calls_and_then_closes(rest, upstream):
    idle, busy = await rest.connect(), await rest.connect()
    await idle.ask(message())
    gate = upstream.hold()
    busy.send(message(body_for(b"slow")))
    await gate.reached()
    draining = asyncio.create_task(rest.gateway.drain())
    assert await idle.is_closed()
    with pytest.raises(ConnectionRefusedError):
        await rest.connect()
    gate.open()
    answer = await busy.answer()
    assert (answer.output, answer.headers["connection"]) == (b"w1:slow", "close")
    await draining


async def test_a_drain_that_runs_out_of_time_cancels_calls(start, upstream):
    rest, gate = await start(drain={"timeout": "10ms"}), upstream.hold()
    raw = await rest.connect()
    raw.send(message())
    await gate.reached()
    await rest.gateway.drain()
    assert await raw.is_closed()
    assert rest.rest_listener.calls_in_flight == 0


async def test_tls_with_client_certificates(start, tmp_path):
    ours = Authority(tmp_path)
    rest = await start(tls=ours.listener_tls)
    context = ssl.create_default_context(cafile=ours.ca_file)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with pytest.raises((OSError, asyncio.IncompleteReadError)):
        await (await rest.connect(ssl=context)).ask(message())
    context.load_cert_chain(ours.cert_file, ours.key_file)
    raw = await rest.connect(ssl=context)
    assert raw.writer.get_extra_info("ssl_object").selected_alpn_protocol() == "http/1.1"
    data = bytes(range(256)) * 12_000
    body, headers = binary_for(data)
    for last in ("X-Request-Id: 1", "Connection: close"):
        answer = await raw.ask(message(body, last, *map(": ".join, headers.items())))
        assert answer.output == b"w1:" + data
    assert await raw.is_closed()


@pytest.mark.parametrize(("port", "code"), [("address", 400), ("http_address", 404)])
async def test_the_other_ports_name_the_flag(rest, port, code):
    raw = await rest.connect(getattr(rest.gateway, port))
    answer = await raw.ask(message())
    assert (answer.code, "--rest-listen" in answer.error) == (code, True)
    assert await raw.is_closed()
