"""What the tests of limits send, and what they expect back."""

import grpc

from tests.support.harness import request_for
from tests.support.raw_h2 import frame
from tests.support.scripted import until

ECHO, FLOOD, DEAF = "/test.Service/Echo", "/test.Service/Flood", "/test.Service/Deaf"
GZIP = [(b"grpc-encoding", b"gzip")]
MIB = 1 << 20


def framed_request(data=b"x"):
    return frame(request_for(data).SerializeToString())


def assert_over(result, setting):
    assert result.code == grpc.StatusCode.RESOURCE_EXHAUSTED, result.details
    assert f"limits.{setting}" in result.details


def in_flight(gateway):
    """Calls, bytes, fills and upstream calls."""
    listener, replicas = gateway.listener, gateway.catalogs["default"].replicas.all
    upstream_calls = sum(replica.in_flight for replica in replicas)
    return listener.calls_in_flight, listener.bytes_in_flight, len(gateway.flights), upstream_calls


async def settled(gateway):
    await until(lambda: not any(in_flight(gateway)))
