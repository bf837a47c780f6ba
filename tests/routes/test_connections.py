"""The connections to an HTTP replica: their reuse, and responses that are odd or broken."""

import asyncio
import contextlib
import http.server
import ssl
import time

import pytest
import trustme

from loadtest.testbed.process import free_port
from tests.support.scripted import until

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


class RawServer:
    """Writes `response` to each POST, and hangs up on one that comes after `idle_timeout`.

    So every late request meets the worst case: a close that crosses it.
    """

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.response, self.idle_timeout = OK, float("inf")
        self.closes_idle_ones = False
        self.posts, self.closed = [], 0
        """For each POST, the connection that it came on."""

    async def serve(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            while True:
                since, is_used = time.monotonic(), writer in self.posts
                try:
                    wait = self.idle_timeout if is_used and self.closes_idle_ones else None
                    head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), wait)
                except TimeoutError:
                    self.closed += 1
                    return
                if not head.startswith(b"POST"):
                    writer.write(OK)
                    continue
                await reader.readexactly(1)
                self.posts.append(writer)
                if not self.response or (is_used and time.monotonic() - since > self.idle_timeout):
                    return
                writer.write(self.response)


@pytest.fixture
async def server():
    raw = RawServer()
    async with await asyncio.start_server(raw.serve, "127.0.0.1", raw.port):
        yield raw


def relay(rest):
    return rest.post(b"a", path="/relayed")


async def test_calls_in_a_row_share_one_connection(rest, server):
    assert [(await relay(rest)).body for _ in range(5)] == [b"ok"] * 5
    assert len(set(server.posts)) == 1


async def test_a_connection_is_not_reused_near_the_timeout_that_the_server_announces(rest, server):
    server.idle_timeout = 0.1
    server.response = OK.replace(b"\r\n", b"\r\nKeep-Alive: timeout=0.1, max=9\r\n", 1)
    await relay(rest)
    await asyncio.sleep(0.11)
    assert ((await relay(rest)).code, len(set(server.posts))) == (200, 2)


async def test_a_timeout_that_is_not_announced_is_learnt_from_one_close(rest, server):
    server.idle_timeout, server.closes_idle_ones = 0.1, True
    await relay(rest)
    await until(lambda: server.closed)
    server.closes_idle_ones = False
    await relay(rest)
    await asyncio.sleep(0.4)
    assert ((await relay(rest)).code, len(set(server.posts))) == (200, 3)


async def test_a_fill_that_crosses_a_close_is_sent_again_and_a_relayed_post_is_not(rest, server):
    server.idle_timeout = 0
    await relay(rest)
    assert ((await rest.post(b"a", path="/inference")).code, len(server.posts)) == (200, 3)
    rest.replicas()[0]._pool._idle_limit = 60  # as if it had learnt nothing
    assert ((await relay(rest)).code, len(server.posts)) == (503, 4)


@pytest.mark.parametrize("is_reused", [False, True])
async def test_a_miss_that_makes_servers_hang_up_is_sent_twice_at_most(start, server, is_reused):
    others = [RawServer(), RawServer()]
    async with contextlib.AsyncExitStack() as stack:
        for each in others:
            listening = await asyncio.start_server(each.serve, "127.0.0.1", each.port)
            await stack.enter_async_context(listening)
        servers = [server, *others]
        rest = await start({"urls": [each.url for each in servers]})
        for _ in range(3 * is_reused):
            await relay(rest)
        for each in servers:
            each.response, each.posts = b"", []
        assert (await rest.post(b"a", path="/inference")).code == 503
        assert sum(len(each.posts) for each in servers) == 2


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: a\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nlink: a\r\n\r\n",
        OK + b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nwrong",
        OK + b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n",
        OK + b"nonsense",
    ],
    ids=["interim", "trailer", "two", "two begun", "garbage"],
)
async def test_only_the_response_to_a_request_reaches_its_caller(rest, server, response):
    server.response = response
    for _ in range(3):
        answer = await relay(rest)
        assert (answer.code, answer.body, "link" in answer.headers) == (200, b"ok", False)


@pytest.mark.parametrize(
    "response",
    [
        b"secret nonsense\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nok",
        b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: a\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nsecret: " + b"a" * 600_000,
    ],
    ids=["not HTTP", "two lengths", "upgrade", "endless head"],
)
async def test_a_broken_response_is_a_503_that_does_not_quote_it(rest, server, response):
    server.response = response
    answer = await relay(rest)
    assert (answer.code, "broken" in answer.error, "secret" in answer.error) == (503, True, False)
    assert rest.replicas()[0].in_flight == 0


class Plain(http.server.BaseHTTPRequestHandler):
    """Python's own server, which answers each POST with as many bytes as its path says."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def do_POST(self):
        self.rfile.read(1)
        self.server.callers.append(self.client_address)
        self.send_response(200)
        if self.protocol_version == "HTTP/1.1":
            self.send_header("content-length", self.path[1:])
        self.end_headers()
        self.wfile.write(bytes(int(self.path[1:])))

    def log_message(self, *_):
        pass


@contextlib.asynccontextmanager
async def plain_server(version, tls=None):
    handler = type("Handler", (Plain,), {"protocol_version": version})
    with http.server.HTTPServer(("127.0.0.1", free_port()), handler) as server:
        server.callers = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        serving = asyncio.create_task(asyncio.to_thread(server.serve_forever, 0.01))
        try:
            yield server
        finally:
            await asyncio.gather(asyncio.to_thread(server.shutdown), serving)


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_server_that_takes_one_connection_is_not_held_by_an_idle_one(start, workers):
    async with plain_server("HTTP/1.1") as plain:
        rest = await start({"urls": [f"http://127.0.0.1:{plain.server_port}"]}, workers=workers)
        assert [(await rest.post(b"a", path="/1")).code for _ in range(3)] == [200] * 3
        assert len(set(plain.callers)) == 3


async def test_a_response_is_whole_though_tls_ends_without_notice(start, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    async with plain_server("HTTP/1.0", tls) as plain:
        url = f"https://127.0.0.1:{plain.server_port}"
        rest = await start({"urls": [url], "tls": {"ca_file": str(ca_file)}})
        sizes = [len((await rest.post(b"a", path=f"/{3 << 20}")).body) for _ in range(5)]
        assert sizes == [3 << 20] * 5
