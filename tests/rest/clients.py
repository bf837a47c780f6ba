"""Ways to call the REST port: with a real HTTP client, and byte by byte."""

import asyncio
import http.client
import io
import json
from dataclasses import dataclass

import aiohttp

from infercache.config.units import split_address
from loadtest.testbed.process import free_address
from tests.support.harness import Harness

INFER = "/v2/models/m/infer"


def body_for(data=b"x", **fields):
    """The JSON form of `request_for`."""
    tensor = {"name": "x", "datatype": "UINT8", "shape": [len(data)], "data": list(data)}
    return json.dumps({"inputs": [tensor], **fields}).encode()


def binary_for(data):
    """A body with binary tensors both ways, and its header."""
    size = {"binary_data_size": len(data)}
    tensor = {"name": "x", "datatype": "UINT8", "shape": [len(data)], "parameters": size}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return text + data, {"Inference-Header-Content-Length": str(len(text))}


def message(body=None, *lines, start=f"POST {INFER} HTTP/1.1", sized=True):
    """A request's bytes."""
    body = body_for() if body is None else body
    lines = [start, "Host: localhost", *lines, *[f"Content-Length: {len(body)}"] * sized, "", ""]
    return "\r\n".join(lines).encode("latin-1") + body


@dataclass
class Answer:
    code: int
    headers: object
    body: bytes

    @property
    def status(self):
        return self.headers.get("infercache-status")

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def output(self):
        assert self.code == 200, self.body
        if length := self.headers.get("inference-header-content-length"):
            return self.body[int(length) :]
        return bytes(self.json["outputs"][0]["data"])


class Raw:
    """One connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.send = writer.write

    async def head(self):
        line, _, rest = (await self.reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
        assert line.startswith(b"HTTP/1.1 ")
        return Answer(int(line.split()[1]), http.client.parse_headers(io.BytesIO(rest)), b"")

    async def answer(self):
        answer = await self.head()
        answer.body = await self.reader.readexactly(int(answer.headers["content-length"]))
        return answer

    async def ask(self, data):
        self.send(data)
        return await self.answer()

    async def is_closed(self):
        """Whether the connection ends with nothing more said."""
        try:
            return await self.reader.read() == b""
        except ConnectionError:
            return True


class Rest(Harness):
    """A harness whose gateway serves REST too."""

    def __init__(self, *replicas, **settings):
        super().__init__(*replicas, rest_listen=free_address(), **settings)
        self._raws = []

    async def connect(self, address=None, **options):
        host, port = split_address(address or self.gateway.rest_address)
        self._raws.append(Raw(*await asyncio.open_connection(host, port, **options)))
        return self._raws[-1]

    async def ask(self, data):
        return await (await self.connect()).ask(data)

    async def http(self, method, path, data=None, headers=None):
        url = f"http://{self.gateway.rest_address}{path}"
        data = io.BytesIO(data) if isinstance(data, bytes) else data
        options = {"data": data, "headers": headers, "allow_redirects": False}
        async with self.session.request(method, url, **options) as response:
            return Answer(response.status, response.headers, await response.read())

    async def scrape_ops(self):
        async with self.session.get(f"http://{self.gateway.http_address}/metrics") as response:
            return await response.text()

    def post(self, data=None, headers=None, path=INFER):
        data = body_for() if data is None else data
        return asyncio.create_task(self.http("POST", path, data, headers))

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        return await super().__aenter__()

    async def __aexit__(self, *_):
        await self.session.close()
        for raw in self._raws:
            raw.writer.transport.abort()
        await super().__aexit__()
