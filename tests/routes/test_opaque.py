"""A route whose bodies are never parsed: its key, what is stored, and what streams through."""

import asyncio
import gzip
import itertools

import pytest
from aiohttp import web

from tests.rest.clients import body_for, message
from tests.support.harness import request_for
from tests.support.scripted import Gate, until

POST = "POST /inference HTTP/1.1"
JSON = "Content-Type: application/json"


def ask(rest, body=b"a", *lines, start=POST):
    return asyncio.create_task(rest.ask(message(body, *lines, start=start)))


def reason(answer):
    return answer.headers["infercache-reason"]


@pytest.mark.parametrize("body", [b"\0", b"\xff\0", bytes(range(256)) * 5000], ids=len)
async def test_a_repeat_hits_with_the_same_bytes(rest, server, body):
    answers = [await ask(rest, body) for _ in range(2)]
    assert [(each.status, each.body) for each in answers] == [("miss", body), ("hit", body)]
    assert [seen.body for seen in server.seen] == [body]


async def test_all_that_could_change_the_answer_is_keyed_and_reaches_the_server(rest, server):
    lines = [
        JSON,
        "Content-Type: application/msgpack",
        "Accept: text/csv",
        "Accept-Encoding: gzip",
        "Content-Encoding: gzip",
        "Authorization: Bearer a",
        "Authorization: Bearer b",
        "Cookie: a=b",
        "Grpc-Metadata-Tenant: a",
        "Inference-Header-Content-Length: 1",
        "Inference-Header-Content-Length: 2",
        "Inference-Header-Content-Length: x",
        "X-Odd!: é".encode().decode("latin-1"),
    ]
    targets = ["/inference?a=1", "/inference?a=2", "/v1/models/a:predict", "/v1/models/b:predict"]
    calls = [message(b"a", line, start=POST) for line in lines]
    calls += [message(b"a", start=f"POST {target} HTTP/1.1") for target in targets]
    calls += [message(bytes(20_000) + end, start=POST) for end in (b"a", b"b")]
    for status in ("miss", "hit"):
        assert [(await rest.ask(call)).status for call in calls] == [status] * len(calls)
    for line, seen in zip(lines, server.seen, strict=False):
        name, _, value = line.encode("latin-1").decode().partition(": ")
        assert {k.lower(): v for k, v in seen.headers.items()} == {
            "host": "localhost",
            "content-length": "1",
            name.lower(): value,
        }
    assert [seen.path for seen in server.seen[len(lines) : -2]] == targets


async def test_per_call_headers_are_sent_and_not_keyed(rest, server):
    for number, status in enumerate(["miss", "hit"]):
        names = ("X-Request-Id", "Traceparent", "User-Agent", "X-Stainless-Retry-Count")
        assert (await ask(rest, b"a", *(f"{name}: {number}" for name in names))).status == status
    assert [server.seen[0].headers[name] for name in names] == ["0"] * 4


async def test_a_hit_replays_only_the_headers_that_describe_the_body(rest, server):
    describing = {"Content-Type": "image/png", "Content-Language": "de", "ETag": '"1"'}
    server.answer(body=b"b", headers={**describing, "X-Request-Id": "first"})
    miss, hit = await ask(rest), await ask(rest)
    assert miss.headers["x-request-id"] == "first"
    labels = {"infercache-status": "hit", "infercache-tier": "local", "infercache-age": "0"}
    assert dict(hit.headers) == {**describing, **labels, "age": "0", "content-length": "1"}


async def test_no_caller_gets_an_encoding_that_it_did_not_accept(start, server):
    async def compressing(request):
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return web.Response(body=b"b")
        return web.Response(body=gzip.compress(b"b"), headers={"content-encoding": "gzip"})

    server.handler = compressing
    rest = await start(models=[{"match": "m", "ignore_metadata": ["accept-encoding"]}])
    for status in ("miss", "hit"):
        packed, plain = await ask(rest, b"a", "Accept-Encoding: gzip"), await ask(rest)
        assert (packed.status, packed.headers["content-encoding"]) == (status, "gzip")
        assert (gzip.decompress(packed.body), plain.body, plain.status) == (b"b", b"b", status)


@pytest.mark.parametrize(
    ("status", "headers", "why"),
    [
        (200, {"Set-Cookie": "a=b"}, "uncacheable"),
        (200, {"Cache-Control": "max-age=5, No-Store"}, "uncacheable"),
        (200, {"Cache-Control": 'private="x"'}, "uncacheable"),
        (200, {"Content-Type": "Text/Event-Stream; charset=utf-8"}, "uncacheable"),
        (200, {"Content-Type": "application/cloudevents+json"}, "uncacheable"),
        (200, {"Ce-Id": "1"}, "uncacheable"),
        (200, {"Vary": "*"}, "uncacheable"),
        (200, {"Vary": "Accept, User-Agent"}, "uncacheable"),
        (201, {}, "uncacheable"),
        (206, {}, "uncacheable"),
        (307, {"Location": "/elsewhere"}, "error"),
        (408, {}, "error"),
        (429, {"Retry-After": "3"}, "error"),
        (500, {}, "error"),
    ],
)
async def test_what_is_not_stored_passes_as_it_came(rest, server, status, headers, why):
    server.answer(status=status, body=b"b", headers=headers)
    for _ in range(2):
        answer = await ask(rest)
        assert (answer.code, answer.body, answer.status, reason(answer)) == (
            status,
            b"b",
            "miss",
            why,
        )
        assert {name: answer.headers[name] for name in headers} == headers
    assert [seen.path for seen in server.seen] == ["/inference"] * 2


def streaming(server, kind):
    """Each response is a first part and, past the gate that is returned, a last."""
    gate = Gate()

    async def handler(request):
        await (response := web.StreamResponse(headers={"content-type": kind})).prepare(request)
        await response.write(b"first")
        await gate.pass_through()
        await response.write(b"last")
        return response

    server.handler = handler
    return gate


@pytest.mark.parametrize(
    ("kind", "lines", "settings"),
    [
        ("text/event-stream", (), {}),
        ("application/x-ndjson", (), {}),
        ("text/plain", ["Cache-Control: no-store"], {}),
        ("text/plain", (), {"models": [{"match": "m", "cache": False}]}),
        ("text/plain", (), {"limits": {"message_size": 4}}),
    ],
)
async def test_the_first_byte_comes_first_for_each_caller(start, server, kind, lines, settings):
    gate, rest = streaming(server, kind), await start(**settings)
    raws = [await rest.connect() for _ in range(3)]
    for raw in raws:
        raw.send(message(b"a", *lines, start=POST))
    for raw in raws:
        await raw.reader.readuntil(b"\r\n\r\n5\r\nfirst\r\n")
    gate.open()
    for raw in raws:
        assert await raw.reader.readuntil(b"0\r\n\r\n") == b"4\r\nlast\r\n0\r\n\r\n"
    assert (gate.arrivals, rest.entries_in_memory()) == (3, 0)


async def test_responses_that_together_pass_their_room_stream_on(start, server):
    gate = Gate()

    async def large(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(bytes(60_000))
        await gate.pass_through()
        return response

    server.handler, rest = large, await start(limits={"bytes_in_flight": 400_000})
    calls = [rest.post(body, path="/inference") for body in (b"a", b"b")]
    await gate.reached(2)
    await until(lambda: rest.lookups() == 4)  # each is counted at its head, and still reads
    gate.open()
    assert [(await call).body for call in calls] == [bytes(60_000)] * 2
    assert rest.entries_in_memory() == 1
    assert (await rest.post(b"c", path="/inference")).headers.get("infercache-reason") is None


async def test_a_chunked_response_is_stored_once_it_is_complete(rest, server):
    streaming(server, "text/plain").open()
    answers = [await ask(rest) for _ in range(2)]
    assert [(a.status, a.body) for a in answers] == [("miss", b"firstlast"), ("hit", b"firstlast")]


@pytest.mark.parametrize(
    ("rest_of_it", "ending"),
    [
        (b"content-length: 9\r\n\r\nhalf", b"half"),
        (b"transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n", b"half\r\n"),
        (b"connection: close\r\n\r\nhalf", b"half"),
    ],
)
async def test_a_response_that_may_be_cut_short_is_not_stored(rest, server, rest_of_it, ending):
    async def hang_up(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\n" + rest_of_it)
        request.transport.close()
        await asyncio.Event().wait()

    server.handler = hang_up
    raw = await rest.connect()
    raw.send(message(b"a", start=POST))
    received = await raw.reader.readuntil(ending)
    assert received.startswith(b"HTTP/1.1 200")
    # A body that broke off must not seem whole. One that only the close ends was whole.
    is_whole = rest_of_it.startswith(b"connection")
    after = await (raw.reader.readuntil(b"0\r\n\r\n") if is_whole else raw.reader.read())
    assert after == (b"\r\n0\r\n\r\n" if is_whole else b"")
    assert rest.entries_in_memory() == 0


@pytest.mark.parametrize("leaves", ["before the head", "in the body"])
async def test_a_stream_that_nobody_reads_is_closed(rest, server, leaves):
    before, gate, stream = Gate(), streaming(server, "text/event-stream"), server.handler

    async def late(request):
        await before.pass_through()
        return await stream(request)

    server.handler, raw = late, await rest.connect()
    raw.send(message(b"a", start=POST))
    await before.reached()
    if leaves == "in the body":
        before.open()
        await raw.head()
    raw.writer.close()
    await until(lambda: not rest.rest_connections())
    before.open()
    await gate.reached()
    await until(lambda: not rest.replicas()[0].in_flight)


async def test_callers_who_wait_never_get_anothers_cookie(rest, server):
    gate, serial = Gate(), itertools.count()

    async def greet(_request):
        await gate.pass_through()
        return web.Response(status=401, headers={"set-cookie": f"n={next(serial)}"})

    server.handler, calls = greet, [ask(rest) for _ in range(3)]
    await until(lambda: rest.lookups() == 3)
    gate.open()
    assert {(await call).headers["set-cookie"] for call in calls} == {"n=0", "n=1", "n=2"}


async def test_other_methods_and_paths_are_relayed_uncached(rest, server):
    starts = ["PUT /inference", "POST /inference/", "POST /v2/models/m/infer", "GET /v2/models/m"]
    for start in starts * 2:
        answer = await ask(rest, body_for(), start=f"{start} HTTP/1.1")
        assert (answer.code, answer.body) == (200, body_for())
    assert [f"{seen.method} {seen.path}" for seen in server.seen] == starts * 2


async def test_no_glob_makes_a_load_a_route_and_a_load_retires_the_route_of_its_name(start, server):
    rest = await start(routes=[{"path": "/*", "name": "m"}])
    await ask(rest)
    for _ in range(2):
        await ask(rest, start="POST /v2/repository/models/m/load HTTP/1.1")
    assert (len(server.seen), (await ask(rest)).status) == (3, "miss")


async def test_grpc_reaches_no_route(rest, server):
    result = await rest.infer(request_for(model="m"))
    assert (result.code.name, server.seen) == ("UNIMPLEMENTED", [])
    assert "upstreams.default.addresses" in result.details


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("first", "later", "verdict"),
    [
        (
            '{"id":"a","created":1,"y":[0.5,1]}',
            '{"y":[0.50001,1.0001],"id":"b","created":2}',
            "same",
        ),
        ('{"y":[NaN,0.5]}', '{"y":[NaN,0.50001]}', "same"),
        ('{"y":[0.5]}', '{"y":[0.6]}', "changed"),
        ('{"y":100000}', '{"y":100001}', "changed"),
        ('{"y":[{"id":1}]}', '{"y":[{"id":2}]}', "changed"),
        ('{"y":true}', '{"y":1}', "changed"),
        ("0.5 kg", "0.50001 kg", "changed"),
    ],
)
async def test_verification_compares_json(rest, server, encode, first, later, verdict):
    server.answer(body=encode(first.encode()))
    await ask(rest)
    server.answer(body=encode(later.encode()))
    rest.clock.advance(30)
    await ask(rest)
    await rest.verified()
    assert rest.counts().verifications == {verdict: 1}
    assert (await ask(rest)).status == ("hit" if verdict == "same" else "miss")


async def test_a_stale_answer_of_a_gateway_behind_keeps_its_label_and_is_not_stored(rest, server):
    server.answer(body=b"b", headers={"infercache-status": "stale", "infercache-age": "9"})
    answer = await ask(rest)
    assert answer.headers.get_all("infercache-status") == ["stale"]
    assert (answer.body, reason(answer), rest.entries_in_memory()) == (b"b", "inexact", 0)
