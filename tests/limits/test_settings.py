"""Past each limit a call is refused by name, and other calls go on.

The limits on connections, and on time, are tested with the listener that enforces them.
"""

import gzip

import grpc
import pytest

from infercache.protocol.status import Code
from infercache.transport.methods import MODEL_INFER
from tests.limits.traffic import DEAF, ECHO, GZIP, assert_over, framed_request, settled
from tests.support.harness import request_for
from tests.support.raw_h2 import frame
from tests.support.scripted import Step, until, weights_then_input


@pytest.fixture(autouse=True)
async def still_serves(harness):
    yield
    assert (await harness.infer(request_for(b"after"))).output == b"w1:after"


@pytest.mark.parametrize("limits", [{"message_size": "64KiB"}])
@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
async def test_message_size(harness, listener, compression):
    assert (await harness.infer(request_for(bytes(65_000)), compression=compression)).output
    result = await harness.infer(request_for(bytes(66_000)), compression=compression)
    assert result.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    # grpcio words this refusal itself.
    assert ("limits.message_size" if listener == "nghttp2" else "65536") in result.details


@pytest.mark.parametrize("limits", [{"message_size": "64KiB"}])
async def test_message_size_of_a_reply(harness, upstream):
    upstream.script(Step(reply=bytes(66_000)))
    assert_over(await harness.infer(), "message_size")


@pytest.mark.parametrize("limits", [{"metadata_size": "2KiB"}])
async def test_metadata_size(harness):
    assert (await harness.infer(metadata=[("x-large", "a" * 1000)])).output
    assert_over(await harness.infer(metadata=[("x-large", "a" * 2100)]), "metadata_size")


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "1MiB"}])
@pytest.mark.parametrize("path", [MODEL_INFER, ECHO, DEAF])
async def test_inflated_bytes_count_as_in_flight(harness, connect, path):
    small_on_the_wire = frame(gzip.compress(framed_request(bytes(1_100_000))[5:]), 1)
    stream = await (await connect()).call(path, small_on_the_wire, GZIP).ended()
    assert stream.code == Code.RESOURCE_EXHAUSTED
    assert "limits.bytes_in_flight" in stream.details
    await settled(harness)


@pytest.mark.parametrize("limits", [{"bytes_in_flight": "1MiB"}])
async def test_bytes_in_flight_add_up_over_connections(connect, upstream):
    gate, held = upstream.hold(), []
    for number in range(3):
        held.append((await connect()).call(MODEL_INFER, framed_request(b"%d" % number * 300_000)))
        await gate.reached(number + 1)
    refused = await (await connect()).call(MODEL_INFER, framed_request(bytes(300_000))).ended()
    assert "limits.bytes_in_flight" in refused.details
    upstream.models["m"].compute = small_reply
    gate.open()
    assert [(await stream.ended()).code for stream in held] == [Code.OK] * 3


def small_reply(*_):
    return weights_then_input(request_for(b"after"), b"w1:")


@pytest.mark.parametrize("limits", [{"streams_per_connection": 2}])
async def test_streams_per_connection(harness, upstream, connect):
    gate, raw = upstream.hold(), await connect()
    held = [raw.call(MODEL_INFER, framed_request(data)) for data in (b"a", b"b")]
    await gate.reached(2)
    refused = await raw.call(MODEL_INFER, framed_request()).ended()
    assert "limits.streams_per_connection" in refused.details
    gate.open()
    assert [(await stream.ended()).code for stream in held] == [Code.OK] * 2


@pytest.mark.parametrize("limits", [{"queued_fills": 2}])
async def test_queued_fills(harness, upstream):
    await harness.infer()
    gate = upstream.hold()
    waiting = [harness.infer(request_for(data)) for data in (b"a", b"b", b"b")]
    await gate.reached(2)
    assert_over(await harness.infer(request_for(b"c")), "queued_fills")
    assert (await harness.infer()).status == "hit"
    gate.open()
    assert [(await call).output for call in waiting] == [b"w1:a", b"w1:b", b"w1:b"]


@pytest.mark.parametrize("limits", [{"fill_time": 0.05}])
async def test_fill_time_ends_a_fill_that_no_one_waits_for(harness, upstream):
    gate = upstream.hold()
    call = harness.infer()
    await gate.reached()
    call.cancel()
    await until(lambda: upstream.inferences[0].cancelled)
    await settled(harness)
    gate.open()
