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


def in_flight(harness):
    """Calls, bytes, fills and upstream calls."""
    listener = harness.listener
    upstream_calls = sum(replica.in_flight for replica in harness.replicas())
    return (
        listener.calls_in_flight,
        listener.bytes_in_flight,
        harness.fills_in_flight(),
        upstream_calls,
    )


async def settled(harness):
    await until(lambda: not any(in_flight(harness)))
