"""The HTTP port: the status page, metrics and probes."""

import asyncio
import logging
import socket

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from infercache.frontends.brief_connections import BriefConnections
from infercache.frontends.wrong_port import advice
from infercache.services.health import Health
from infercache.services.status.page import HEADERS, StatusPage
from infercache.telemetry.counters import Totals
from infercache.telemetry.metrics import Metrics

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Filters malformed requests out of the log, as their errors may quote credentials."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@web.middleware
async def _one_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Tells the client not to reuse the connection, which may be dropped at any time after."""
    try:
        response = await handler(request)
    except web.HTTPException as refusal:
        refusal.force_close()
        raise
    response.force_close()
    return response


class HttpListener:
    """Serves the status page, `/metrics`, `/livez` and `/readyz`."""

    def __init__(self, health: Health, metrics: Metrics, page: StatusPage, totals: Totals) -> None:
        self._totals = totals
        self._health = health
        self._metrics = metrics
        self._page = page
        app = web.Application(middlewares=[_one_request])
        app.router.add_get("/", self._status)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/livez", self._live)
        app.router.add_get("/readyz", self._ready)
        app.router.add_route("*", "/v2{path:(/.*)?}", self._misdirected)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=1, auto_decompress=False
        )
        self._server: asyncio.Server | None = None

    async def start(self, bound: socket.socket) -> None:
        await self._runner.setup()
        assert self._runner.server is not None
        connections = BriefConnections(self._runner.server)
        self._server = await asyncio.get_running_loop().create_server(connections, sock=bound)

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        await self._runner.cleanup()

    async def _status(self, _request: web.Request) -> web.Response:
        await self._totals()
        return web.Response(body=self._page.render().encode(), headers=HEADERS)

    async def _scrape(self, _request: web.Request) -> web.Response:
        await self._totals()
        page = await self._metrics.render()
        return web.Response(body=page, headers={"Content-Type": _PROMETHEUS_TEXT})

    async def _misdirected(self, _request: web.Request) -> web.Response:
        """Tells a REST client that it has called the wrong port."""
        body = advice("metrics, probes and the status page")
        return web.Response(status=404, body=body, content_type="application/json")

    async def _live(self, _request: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def _ready(self, _request: web.Request) -> web.Response:
        return web.Response(status=200 if self._health.ready else 503, text=self._health.describe())
