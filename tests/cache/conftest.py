"""A scripted upstream with one model, `m`, and a gateway that caches it."""

import pytest

from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


@pytest.fixture
async def harness(upstream):
    async with Harness(upstream, rule={"ttl": "100s"}) as running:
        yield running
