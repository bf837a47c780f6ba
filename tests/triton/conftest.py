"""One real Triton, and one gateway that caches all its models, shared by these tests."""

import pytest

from loadtest.testbed.calls import Client
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.triton import models


@pytest.fixture(scope="session")
def triton():
    flags = [f"--{port}-header-forward-pattern=x-tenant" for port in ("grpc", "http")]
    with Triton(models.ALL, flags=flags, explicit=True, http=True) as server:
        yield server


@pytest.fixture(scope="session")
def gateway(triton):
    with GatewayProcess("--upstream", triton.address, "--model", "*", rest=True) as server:
        yield server


@pytest.fixture
def direct(triton):
    with Client(triton.address) as client:
        yield client


@pytest.fixture
def cached(gateway):
    with Client(gateway.address) as client:
        yield client


@pytest.fixture
def switch(tmp_path):
    """A file that exists until the test removes it; see `models.DOUBLE`."""
    path = tmp_path / "switch"
    path.touch()
    yield path
    path.unlink(missing_ok=True)
