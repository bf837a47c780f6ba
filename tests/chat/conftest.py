"""A gateway with a chat route, in front of a scripted engine."""

import contextlib

import pytest
import uvloop

from tests.chat.engine import CHAT, Engine
from tests.rest.clients import Rest


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def engine():
    async with Engine() as started:
        yield started


@pytest.fixture
async def start(engine):
    """Starts a gateway with this rule for its route, which is named `chat`, and these settings."""
    async with contextlib.AsyncExitStack() as stack:

        async def starter(rule=(), **settings):
            usual = {
                "upstreams": {"default": {"urls": [engine.url]}},
                "routes": [{"path": CHAT, "name": "chat", "api": "openai-chat"}],
                "models": [{"match": "chat", **dict(rule)}],
            }
            return await stack.enter_async_context(Rest(**usual | settings))

        yield starter


@pytest.fixture
async def rest(start):
    return await start()
