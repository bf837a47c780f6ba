"""Two unrelated certificate authorities, and each kind of listener."""

import pytest
import uvloop

from tests.security.certificates import Authority
from tests.support.scripted import ScriptedUpstream


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(params=["nghttp2", "grpcio"])
def listener(request):
    return request.param


@pytest.fixture(scope="session")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def theirs(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("theirs"))


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server
