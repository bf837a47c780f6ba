"""Lets a scenario run over a route: each model is `/NAME`, and its one tensor is in the body."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web
from grpc import StatusCode

from infercache.transport.methods import MODEL_INFER
from infercache_protos import inference
from tests.support.rest_client import CODES

_STATUSES = {code: status for status, code in CODES.items()}
_OF_HTTP = ("content-", "connection", "date", "server")


class _Aborted(Exception):
    pass


class _Context:
    """What a scripted inference asks of gRPC's."""

    def __init__(self):
        self.headers = []

    async def send_initial_metadata(self, metadata):
        self.headers += metadata

    def set_trailing_metadata(self, metadata):
        self.headers += metadata

    async def abort(self, code, details, trailers=()):
        headers = [*self.headers, *((k, v) for k, v in trailers if isinstance(v, str))]
        raise _Aborted(web.Response(status=_STATUSES[code], text=details, headers=headers))


class HttpFace:
    """Serves a `ScriptedUpstream`'s inferences over HTTP, in one of `http_formats`."""

    def __init__(self, host, port, infer, note_call, written):
        self._written = written
        self._host, self._port, self._infer, self._note_call = host, port, infer, note_call

    async def start(self):
        server = web.Server(self._serve, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self._port).start()

    async def stop(self, _grace):
        await self._runner.cleanup()

    async def _serve(self, posted):
        if posted.method != "POST":
            return web.Response(status=404)
        request = self._written.read(posted.path, posted.headers, await posted.content.read())
        metadata = tuple((name.lower(), value) for name, value in posted.headers.items())
        call = self._note_call(MODEL_INFER, metadata, None, request.SerializeToString())
        try:
            reply = await self._infer(request, context := _Context())
        except _Aborted as aborted:
            return aborted.args[0]
        except asyncio.CancelledError:
            call.cancelled = True
            raise
        if isinstance(reply, bytes):
            reply = inference.ModelInferResponse.FromString(reply)
        return self._written.respond(reply, context.headers)


class RouteCalls:
    """As `RestCalls`. A request's `id` travels as `x-request-id`, and a reply has none."""

    def __init__(self, address, written):
        self._written = written
        connector = aiohttp.TCPConnector(limit=0)
        self.session = aiohttp.ClientSession(
            f"http://{address}", connector=connector, skip_auto_headers=["Accept-Encoding"]
        )

    async def infer(self, request, metadata, timeout=None):
        headers = [*metadata, ("content-type", "application/json")]
        options = {
            "data": self._written.body_of(request.raw_input_contents[0]),
            "headers": headers + [("x-request-id", request.id)] * bool(request.id),
            "timeout": aiohttp.ClientTimeout(timeout),
        }
        with contextlib.suppress(TimeoutError):
            async with self.session.post(f"/{request.model_name}", **options) as response:
                body = await response.read()
            headers = {name.lower(): value for name, value in response.headers.items()}
            trailers = {k: v for k, v in headers.items() if not k.startswith(_OF_HTTP)}
            if not response.ok:
                return None, CODES[response.status], body.decode(), {}, trailers
            reply = inference.ModelInferResponse(
                raw_output_contents=[self._written.output_in(body)]
            )
            return reply.SerializeToString(), StatusCode.OK, "", {}, trailers
        return None, StatusCode.DEADLINE_EXCEEDED, "", {}, {}
