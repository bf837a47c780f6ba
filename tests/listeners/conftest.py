"""A gateway for each kind of listener, over a scripted upstream that also echoes."""

import contextlib

import grpc
import pytest
import uvloop

from tests.support.harness import Harness
from tests.support.raw_h2 import RawClient
from tests.support.scripted import ScriptedUpstream

LISTENERS = {name: {"listener": name} for name in ("nghttp2", "grpcio")}
"""The settings that choose each listener."""


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(params=LISTENERS)
def listener(request):
    return request.param


@pytest.fixture
def limits():
    """Parametrise this to change the gateway's."""
    return {}


@pytest.fixture
async def upstream():
    async def echo(context):
        while (message := await context.read()) is not grpc.aio.EOF:
            await context.write(message)

    async with ScriptedUpstream() as server:
        server.handlers["/test.Service/Echo"] = echo
        yield server


@pytest.fixture
async def harness(upstream, listener, limits):
    async with Harness(upstream, limits=limits, **LISTENERS[listener]) as running:
        yield running


@pytest.fixture
def client(harness):
    return harness.client


@pytest.fixture
async def connect(harness):
    """Opens bare HTTP/2 connections, which close before the gateway drains."""
    async with contextlib.AsyncExitStack() as clients:
        yield lambda **options: clients.enter_async_context(
            RawClient(harness.gateway.address, **options)
        )
