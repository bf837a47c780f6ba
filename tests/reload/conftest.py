"""A gateway with routes, alone and with workers, in front of HTTP servers that sign each answer."""

import contextlib
import json

import pytest
import uvloop
from aiohttp import web

from tests.cli.conftest import cli, logs  # noqa: F401
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer

ROUTES = [{"path": "/kept", "name": "kept"}, {"path": "/m", "name": "m"}]


class Signing(HttpServer):
    """Answers with its name and the request's path. With a `gate`, POSTs wait there first."""

    def __init__(self, name):
        super().__init__()
        self.name, self.gate, self.handler = name, None, self._sign

    async def _sign(self, request):
        await self.echo(request)
        if self.gate and request.method == "POST":
            await self.gate.pass_through()
        return web.json_response({"by": self.name, "path": request.path})


class Reloading(Rest):
    async def ask_at(self, path="/m", body=b"{}"):
        """Returns a POST's status, and the name of the server whose answer it got."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        answer = await self.post(body, path=path)
        assert answer.code == 200, answer.body
        await self.written()
        return answer.status, answer.json["by"]

    async def use(self, *servers, **upstream):
        """Reloads, with these servers as the default upstream's replicas."""
        self.clock.advance(1)
        await self.reload(upstreams={"default": urls_of(*servers) | upstream})


def urls_of(*servers):
    return {"urls": [each.url for each in servers]}


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def a():
    async with Signing("a") as server:
        yield server


@pytest.fixture
async def b():
    async with Signing("b") as server:
        yield server


@pytest.fixture(params=[1, 2], ids=["alone", "workers"])
def workers(request):
    return request.param


@pytest.fixture
async def start(a, b):
    async with contextlib.AsyncExitStack() as stack:

        async def starter(**settings):
            usual = {"upstreams": {"default": urls_of(a)}, "routes": ROUTES, "models": []}
            return await stack.enter_async_context(Reloading(**usual | settings))

        yield starter


@pytest.fixture
async def rest(start, workers):
    return await start(workers=workers)


@pytest.fixture(autouse=True)
def no_background_work_fails(logs):  # noqa: F811
    yield
    assert [line for line in logs if "exc_info" in line] == []
