"""A gateway with its REST port open, in front of a scripted server."""

import contextlib

import pytest
import uvloop

from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.support.scripted import ScriptedUpstream


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def server():
    """The model server's HTTP port."""
    async with HttpServer() as started:
        yield started


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


@pytest.fixture
async def start(upstream, server):
    """Starts a gateway with these settings, and with `urls` for its upstream."""
    async with contextlib.AsyncExitStack() as stack:

        async def starter(urls=(), upstream_tls=None, translate_rest=False, **settings):
            default = {"addresses": [upstream.address], "urls": urls, "tls": upstream_tls}
            default["translate_rest"] = translate_rest
            settings = {"upstreams": {"default": default}, **settings}
            return await stack.enter_async_context(Rest(**settings))

        yield starter


@pytest.fixture
async def relaying(start, server):
    """Translates the inferences that it can, and relays all else."""
    return await start([server.url], translate_rest=True)


@pytest.fixture
async def rest(start):
    return await start()
