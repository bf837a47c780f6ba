"""A gateway with no gRPC upstream, in front of a scripted HTTP server."""

import contextlib

import pytest
import uvloop

from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer

ROUTES = [
    {"path": "/embeddings", "name": "embed", "api": "openai-embeddings"},
    {"path": "/inference", "name": "m"},
    {"path": "/v1/models/*:predict"},
]


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def server():
    async with HttpServer() as started:
        yield started


@pytest.fixture
async def start(server):
    """Starts a gateway with these settings, and these for its upstream."""
    async with contextlib.AsyncExitStack() as stack:

        async def starter(upstream=(), **settings):
            upstreams = {"default": {"urls": [server.url], **dict(upstream)}}
            settings = {"upstreams": upstreams, "routes": ROUTES, "models": [], **settings}
            return await stack.enter_async_context(Rest(**settings))

        yield starter


@pytest.fixture
async def rest(start):
    return await start()
