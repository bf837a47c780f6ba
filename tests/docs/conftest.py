"""A stage for each example, over one Redis with the user that the manual describes."""

import pytest

from loadtest.testbed.redis import Redis
from tests.docs.manual import ROOT, blocks
from tests.docs.stage import SECRET, Stage, Upstream
from tests.rest.http_server import HttpServer


@pytest.fixture(scope="session")
def redis():
    (acl,) = (b.text for b in blocks("", pages=[ROOT / "docs" / "tiers.md"]) if "ACL" in b.text)
    with Redis() as server:
        with server.client() as client:
            client.execute_command(*acl.replace("PASSWORD", SECRET).split())
        yield server


@pytest.fixture
async def stage(tmp_path, redis):
    with redis.client() as client:
        client.flushall()
    stage = Stage(tmp_path, redis)
    async with Upstream() as first, Upstream() as second, HttpServer() as stage.http_server:
        stage.upstreams = [first, second]
        yield stage
