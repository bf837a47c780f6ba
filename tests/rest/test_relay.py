"""What is not translated goes to the upstream's `urls`."""

import asyncio
import gzip
import ssl

import pytest
from aiohttp import web

from loadtest.testbed.process import free_address
from tests.rest.clients import body_for, message
from tests.rest.http_server import HttpServer
from tests.security.certificates import Authority
from tests.support.scripted import Gate, ScriptedUpstream, until

GENERATE = "POST /v2/models/m/generate_stream HTTP/1.1"


@pytest.mark.parametrize("path", ["/v2/models/m/config", "/v2/models/stats", "/docs"])
async def test_with_no_urls_the_error_names_the_setting(rest, path):
    answer = await rest.http("GET", path)
    assert (answer.code, "upstreams.default.urls" in answer.error) == (501, True)


async def test_a_request_passes_as_it_came_less_its_hop(relaying, server):
    hop = "Connection: X-Hop", "X-Hop: 1", "Proxy-Authorization: a", "TE: trailers"
    lines = "X-Org: A", "x-org: B", "X-B3-Flags: 7", *hop
    answer = await relaying.ask(message(b"abc", *lines, start="PUT /a%2Fb/../c?d=%20 HTTP/1.1"))
    (seen,) = server.seen
    assert (answer.body, seen.method, seen.path) == (b"abc", "PUT", "/a%2Fb/../c?d=%20")
    assert sorted(seen.headers.items()) == [
        ("Content-Length", "3"),
        ("Host", "localhost"),
        ("X-B3-Flags", "7"),
        ("X-Org", "A"),
        ("x-org", "B"),
    ]


async def test_a_response_passes_as_it_came_and_leaves_nothing_behind(relaying, server):
    headers = {"Location": "/else", "Set-Cookie": "a=b", "Content-Encoding": "gzip"}
    hop = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=1"}
    server.answer(status=307, body=(body := gzip.compress(b"abc")), headers=headers | hop)
    for _ in range(2):
        answer = await relaying.ask(message(b"", start="GET /docs HTTP/1.1"))
        assert (answer.code, answer.body) == (307, body)
        assert {name: answer.headers[name] for name in headers | hop} == headers | dict.fromkeys(
            hop
        )
    assert [(each.path, "cookie" in each.headers) for each in server.seen] == [("/docs", False)] * 2


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_responses_with_no_body(relaying, server, method, status):
    server.answer(status=status, body=b"abc")
    raw = await relaying.connect()
    raw.send(message(b"", start=f"{method} /docs HTTP/1.1") + message())
    assert [(await raw.head()).code, (await raw.answer()).code] == [status, 200]


async def test_neither_the_client_nor_the_environment_chooses_the_host(start, server, monkeypatch):
    async with HttpServer() as other:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "")
        rest, host = await start([server.url]), f"127.0.0.1:{other.port}"
        for target in (f"http://{host}/a?b", f"//{host}/a", f"/@{host}/a"):
            await rest.ask(f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        assert [each.path for each in server.seen] == ["/a?b", f"//{host}/a", f"/@{host}/a"]
        assert not other.seen


async def test_both_directions_stream(relaying, server):
    async def echo_each(request):
        await (response := web.StreamResponse()).prepare(request)
        async for part in request.content.iter_any():
            await response.write(part)
        return response

    server.handler, raw = echo_each, await relaying.connect()
    raw.send(message(b"3\r\none\r\n", "Transfer-Encoding: chunked", start=GENERATE, sized=False))
    assert (await raw.head()).headers["transfer-encoding"] == "chunked"
    assert await raw.reader.readexactly(8) == b"3\r\none\r\n"
    raw.send(b"3\r\ntwo\r\n0\r\n\r\n")
    assert await raw.reader.readexactly(13) == b"3\r\ntwo\r\n0\r\n\r\n"


async def test_an_upload_goes_at_the_servers_pace(relaying, server):
    gate, body = Gate(), bytes(range(256)) * (96 << 10)

    async def slowly(request):
        await gate.pass_through()
        return await server.echo(request)

    server.handler, raw = slowly, await relaying.connect()
    raw.send(message(body, start=GENERATE))
    await gate.reached()
    await until(lambda: relaying.rest_listener.bytes_in_flight > 256 << 10)
    assert (await relaying.post()).code == 200
    assert relaying.rest_listener.bytes_in_flight < 1 << 20
    gate.open()
    assert (await raw.answer()).body == body
    assert (await raw.ask(message())).status == "hit"


@pytest.mark.parametrize("who", ["client", "server"])
async def test_when_one_side_leaves_mid_stream_the_other_sees_it(relaying, server, who):
    gate, ended = Gate(), asyncio.Event()

    async def stream(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"one")
        try:
            await gate.pass_through()
        finally:
            ended.set()
        request.transport.abort()
        return response

    server.handler, raw = stream, await relaying.connect()
    raw.send(message(start=GENERATE))
    await raw.reader.readuntil(b"one\r\n")
    if who == "client":
        raw.writer.close()
    else:
        gate.open()
    await ended.wait()
    assert await raw.is_closed()  # with no last chunk
    await until(lambda: not relaying.rest_listener.calls_in_flight)


async def test_an_upload_whose_client_leaves_is_not_passed_off_as_whole(relaying, server):
    begun, ends = asyncio.Event(), []

    async def read(request):
        try:
            await request.content.readany()
            begun.set()
            ends.append(await request.content.read())
        finally:
            ends.append(None)

    server.handler, raw = read, await relaying.connect()
    raw.send(message(b"3\r\none\r\n", "Transfer-Encoding: chunked", start=GENERATE, sized=False))
    await begun.wait()
    relaying.read_last_from_rest_client(b"3\r\ntwo\r\n0\r\n\r\n")
    assert await until(lambda: ends) in ([None], [b"two", None])


async def test_an_untranslatable_inference_is_relayed_uncached_and_counted(relaying, server):
    body = body_for().replace(b"[120]", b"[300]")
    for _ in range(2):
        answer = await relaying.post(body)
        assert (answer.body, answer.status) == (body, "bypass")
        assert answer.headers["infercache-reason"] == "untranslatable"
    assert (await relaying.post(body, {"Cache-Control": "only-if-cached"})).code == 404
    assert len(server.seen) == 2
    lines = (await relaying.scrape_ops()).splitlines()
    counted = [each for each in lines if "_total{" in each and "untranslatable" in each]
    assert [float(each.split()[-1]) for each in counted] == [3]


async def test_urls_take_turns_and_a_dead_one_is_skipped(start, server):
    dead = f"http://{free_address()}"
    async with HttpServer() as other:
        rest = await start([dead, server.url, other.url])
        for size in (1, 100_000) * 3:
            assert (await rest.ask(message(bytes(size), start=GENERATE))).body == bytes(size)
        assert server.seen
        assert other.seen
    answer = await (await start([dead])).http("GET", "/docs")
    assert (answer.code, "upstreams.default.urls" in answer.error) == (503, True)


async def test_a_models_paths_go_to_its_own_upstream(start, upstream, server):
    async with ScriptedUpstream(["n"]) as second:
        upstreams = {
            "default": {"addresses": [upstream.address]},
            "second": {"addresses": [second.address], "urls": [server.url]},
        }
        rest = await start(upstreams=upstreams)
        assert (await rest.http("GET", "/v2/models/n/config")).code == 200
        assert (await rest.http("GET", "/v2/models/m/config")).code == 501
        index = await rest.http("POST", "/v2/repository/index")
        assert [each["name"] for each in index.json] == ["m", "n"]


async def test_https_uses_the_upstreams_tls_settings(start, tmp_path):
    ours = Authority(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ours.ca_file)
    context.load_cert_chain(ours.cert_file, ours.key_file)
    context.verify_mode = ssl.CERT_REQUIRED
    async with HttpServer(context) as server:
        for name, code in (("models.test", 200), ("other.test", 503)):
            tls = {**ours.upstream_tls, "server_name": name, "enabled": False}
            assert (await (await start([server.url], tls)).http("GET", "/docs")).code == code
        untrusted = await (await start([server.url])).http("GET", "/docs")
        assert (untrusted.code, "certificate" in untrusted.error) == (503, True)


@pytest.mark.parametrize(
    ("path", "status", "then"),
    [
        ("/v2/repository/models/m/load", 200, "miss"),
        ("/v2/repository/main/models/m/unload", 200, "miss"),
        ("/v2/repository/models/%6d/%6coad/", 500, "miss"),
        ("/v2/repository/main/models/m/load#x", 200, "miss"),
        ("/v2/repository/models/m%00%0a/load", 200, "miss"),
        ("/v2/repository/models/m%00%2F..%2F../load", 200, "miss"),
        ("/v2/repository/models/m/load", 403, "hit"),
    ],
)
async def test_a_relayed_load_reaches_every_url_and_retires(start, server, path, status, then):
    async with HttpServer() as other:
        for each in (server, other):
            each.answer(status=status, body=b"said")
        rest = await start([server.url, other.url])
        await rest.infer()
        answer = await rest.ask(message(b"{}", start=f"POST {path} HTTP/1.1"))
        assert (answer.code, answer.body) == (status, b"said")
        assert [each.body for each in server.seen + other.seen] == [b"{}"] * 2
        assert (await rest.infer()).status == then


async def test_a_url_that_is_down_fails_no_load(start, server):
    rest = await start([server.url, f"http://{free_address()}"])
    assert (await rest.post(b"{}", path="/v2/repository/models/m/load")).code == 200
    assert len(server.seen) == 1


async def test_a_relayed_load_retires_though_its_caller_has_left(relaying, server):
    gate = Gate()

    async def load(_request):
        await gate.pass_through()
        return web.Response()

    await relaying.post()
    server.handler, raw = load, await relaying.connect()
    raw.send(message(b"", start="POST /v2/repository/main/models/m/load HTTP/1.1"))
    await gate.reached()
    raw.writer.close()
    await until(lambda: not relaying.rest_listener.calls_in_flight)
    gate.open()
    async with asyncio.timeout(20):
        while (await relaying.post()).status == "hit":
            pass


@pytest.mark.parametrize(
    ("method", "path", "fix"),
    [
        ("POST", "/predict", "add a route for its path, or rename that upstream 'default'"),
        ("GET", "/docs", "rename that upstream 'default'"),
        ("GET", "/v1/models/clip", "name that upstream in its model's rule"),
        ("POST", "/v2/repository/models/clip/load", "name that upstream in its model's rule"),
    ],
)
async def test_with_no_default_a_501_names_the_upstream_that_has_urls(
    start, upstream, server, method, path, fix
):
    upstreams = {"gpu": {"addresses": [upstream.address]}, "web": {"urls": [server.url]}}
    rest = await start(upstreams=upstreams, models=[])
    answer = await rest.http(method, path)
    assert (answer.code, f"If it is meant for 'web', {fix}" in answer.error) == (501, True)
    assert "'web'" not in (await rest.http("GET", "/v2/models/m/config")).error
