"""A small real Triton, with a gateway in front of it for each listener."""

import pytest

from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.triton import models


@pytest.fixture(scope="session")
def triton():
    with Triton([models.DOUBLE, models.ONE_BY_ONE], http=True) as server:
        yield server


@pytest.fixture(scope="session", params=["nghttp2", "grpcio"])
def gateway(request, triton):
    flags = ("--upstream", triton.address, "--model", "*", "--listener", request.param)
    config = {"upstreams": {"default": {"urls": [triton.url], "translate_rest": True}}}
    with GatewayProcess(*flags, config=config, rest=True) as server:
        yield server


@pytest.fixture
def new_hits(gateway):
    """Counts the hits since the test began."""
    before = gateway.requests(status="hit")
    return lambda: gateway.requests(status="hit") - before
