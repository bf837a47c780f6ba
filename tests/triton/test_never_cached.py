"""Shared memory, sequences, and streams that no rule caches always reach Triton."""

import os

import numpy as np
import pytest
import tritonclient.grpc as tritonclient
from tritonclient.grpc import service_pb2
from tritonclient.utils import shared_memory

from loadtest.testbed.calls import infer_request, set_parameters, unseen
from loadtest.testbed.process import wait_until

VECTOR_BYTES = 16


@pytest.mark.parametrize(
    ("model", "replies"), [("one_by_one", 4), ("around_one_by_one", 4), ("double", 1)]
)
def test_a_stream_is_unchanged_and_stores_nothing(gateway, direct, cached, model, replies):
    requests = [infer_request(model, {"x": unseen()}, id="streamed")]
    expected = direct.stream(requests)
    assert [len(message.infer_response.outputs) for message in expected] == [1] * replies
    entries = gateway.metrics().total("nv_cache_num_entries")
    for _ in range(2):
        assert cached.stream(requests) == expected
    assert gateway.metrics().total("nv_cache_num_entries") == entries


def test_a_stream_does_not_read_the_cache(triton, cached):
    request = infer_request("double", {"x": unseen()})
    assert cached.infer(request).status == "miss"
    before = triton.executions("double")
    assert [message.error_message for message in cached.stream([request] * 3)] == [""] * 3
    assert triton.executions("double") - before == 3


@pytest.mark.parametrize("sequence_id", [7, "seven"])
def test_a_sequence_id_is_forwarded_even_to_a_stateless_model(triton, cached, sequence_id):
    x = unseen()
    assert cached.infer(infer_request("double", {"x": x})).status == "miss"
    before = triton.executions("double")
    request = infer_request("double", {"x": x}, parameters={"sequence_id": sequence_id})
    for _ in range(2):
        outcome = cached.infer(request)
        assert (outcome.status, outcome.reason) == ("bypass", "sequence")
    assert triton.executions("double") - before == 2


@pytest.fixture
def region(gateway, cached):
    """Shared memory for one vector, registered through the gateway under the name `region`."""
    key = f"/infercache-test-{os.getpid()}"
    handle = shared_memory.create_shared_memory_region("region", key, VECTOR_BYTES)
    try:
        with tritonclient.InferenceServerClient(gateway.address) as client:
            client.register_system_shared_memory("region", key, VECTOR_BYTES)
            yield handle
        # Triton holds a region for a moment after it has replied, and will not let go till then.
        request = service_pb2.SystemSharedMemoryUnregisterRequest(name="region")
        wait_until(lambda: cached.call("SystemSharedMemoryUnregister", request).reply is not None)
    finally:
        shared_memory.destroy_shared_memory_region(handle)


def place_in_region(tensor):
    set_parameters(
        tensor, {"shared_memory_region": "region", "shared_memory_byte_size": VECTOR_BYTES}
    )


def test_an_input_in_shared_memory_is_read_every_time(cached, region):
    request = infer_request("double", {})
    place_in_region(request.inputs.add(name="x", datatype="INT32", shape=[4]))
    for x in (unseen(), unseen()):
        shared_memory.set_shared_memory_region(region, [x])
        outcome = cached.infer(request)
        assert outcome.output("y").tolist() == (x * 2).tolist()
        assert (outcome.status, outcome.reason) == ("bypass", "shared-memory")


def test_an_output_in_shared_memory_is_written_every_time(cached, region):
    x = unseen()
    request = infer_request("double", {"x": x}, outputs=["y"])
    place_in_region(request.outputs[0])
    for _ in range(2):
        shared_memory.set_shared_memory_region(region, [np.zeros_like(x)])
        outcome = cached.infer(request)
        written = shared_memory.get_contents_as_numpy(region, np.int32, [4]).tolist()
        assert written == (x * 2).tolist()
        assert (outcome.status, outcome.reason) == ("bypass", "shared-memory")
