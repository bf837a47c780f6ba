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


class HttpServer:
    """Answers with the request's body, unless `handler` is replaced."""

    def __init__(self, tls=None):
        self.port, self._tls = free_port(), tls
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        self.seen = []
        self.handler = self.echo

    async def echo(self, request):
        body = await request.content.read()
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body))
        return web.Response(body=body)

    def answer(self, **response):
        async def handler(request):
            await self.echo(request)
            return web.Response(**response)

        self.handler = handler

    async def __aenter__(self):
        server = web.Server(
            lambda request: self.handler(request), handler_cancellation=True, auto_decompress=False
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
