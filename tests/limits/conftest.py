"""The listeners' fixtures, with an upstream that can also flood a stream or ignore one."""

import asyncio

import pytest

from tests.limits.traffic import DEAF, FLOOD
from tests.listeners.conftest import (  # noqa: F401
    connect,
    harness,
    limits,
    listener,
    pytest_asyncio_loop_factories,
    upstream,
)


@pytest.fixture(autouse=True)
def streams(upstream):  # noqa: F811
    async def flood(context):
        while True:
            await context.write(bytes(256 << 10))

    async def deaf(_context):
        await asyncio.Event().wait()

    upstream.handlers |= {FLOOD: flood, DEAF: deaf}
