"""A scripted upstream, and Redis servers that tests may share because they break none of them."""

import os

import pytest

from loadtest.testbed.redis import Redis
from tests.support.scripted import ScriptedUpstream


@pytest.fixture(autouse=True)
def no_login_from_the_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TRITONCACHE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


@pytest.fixture
def server():
    with Redis() as running:
        yield running
