"""A model server's HTTP port, in the test's own loop."""

from dataclasses import dataclass

from aiohttp import web

from loadtest.testbed.process import free_port


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes
    spelt: dict
    """The headers in their sender's case, which aiohttp changes for the names that it knows."""


def status(code):
    """Makes a handler that answers with this status."""

    async def handler(_request):
        return web.Response(status=code)

    return handler


class HttpServer:
    """Answers with the request's body, unless `handler` is replaced. Probes are kept apart."""

    def __init__(self, tls=None, host="127.0.0.1", port=0):
        self.host, self.port, self._tls = host, port or free_port(), tls
        self.url = f"http{'s' * bool(tls)}://{host}:{self.port}"
        self.seen, self.probes = [], []
        self.handler = self.echo
        self.health_path, self.health = "/v2/health/live", status(200)

    async def echo(self, request):
        body = await request.content.read()
        spelt = {name.decode(): value.decode("latin-1") for name, value in request.raw_headers}
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body, spelt))
        return web.Response(body=body)

    def answer(self, **response):
        async def handler(request):
            await self.echo(request)
            return web.Response(**response)

        self.handler = handler

    async def _serve(self, request):
        if request.path != self.health_path or "user-agent" in request.headers:
            return await self.handler(request)
        self.probes.append(request.headers)
        return await self.health(request)

    async def __aenter__(self):
        server = web.Server(self._serve, handler_cancellation=True, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
