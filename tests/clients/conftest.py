"""A small real Triton, with a gateway in front of it for each listener."""

import pytest

from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.triton import models

# Its tensors are declared out of their names' order, which is the one that perf_analyzer sends.
MIXED = models.python_model(
    "mixed",
    """
    max_batch_size: 4
    input [
        {name: "values" data_type: TYPE_FP32 dims: [-1]},
        {name: "text" data_type: TYPE_STRING dims: [1]},
        {name: "Flag" data_type: TYPE_BOOL dims: [1] optional: true}
    ]
    output [
        {name: "same" data_type: TYPE_FP32 dims: [-1]},
        {name: "echo" data_type: TYPE_STRING dims: [1]}
    ]
    """,
    'return reply(same=inputs["values"], echo=inputs["text"])',
)


@pytest.fixture(scope="session")
def triton():
    with Triton([models.DOUBLE, models.ONE_BY_ONE, MIXED], http=True) as server:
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
