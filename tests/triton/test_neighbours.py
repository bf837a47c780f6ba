"""A call that Triton refuses, or that fails at length, costs other callers nothing."""

import grpc
import pytest

from infercache.transport.methods import MODEL_STREAM_INFER, inference_method
from infercache_protos import inference
from loadtest.testbed.calls import infer_request, unseen
from loadtest.testbed.triton import Triton
from tests.support.harness import AsyncClient, Harness
from tests.triton import models

TWO_HEADERS = [(name, "a" * 17_000) for name in ("x-a", "x-b")]
WORDY = models.python_model(
    "wordy", models.X_TO_Y, 'return pb.InferenceResponse(error=pb.TritonError("e" * 70_000))'
)


def doubling():
    return infer_request("double", {"x": unseen()})


@pytest.fixture(scope="module")
def polling():
    with Triton([models.DOUBLE, WORDY], flags=["--model-control-mode=poll"]) as server:
        yield server


@pytest.fixture(params=["nghttp2", "grpcio"])
async def harness(request, polling):
    """Another caller has a stream open throughout, which must still work afterwards."""
    async with (
        Harness(polling, listener=request.param) as running,
        AsyncClient(running.gateway.address) as other,
    ):
        stream = other.stream(MODEL_STREAM_INFER)
        await stream.write(doubling().SerializeToString())
        assert b"double" in await stream.read()
        yield running
        await stream.write(doubling().SerializeToString())
        assert b"double" in await stream.read()


async def test_two_long_headers_fail_as_they_do_directly(harness, polling):
    async with AsyncClient(polling.address) as direct:
        for client in (direct, harness.client):
            result = await client.infer(doubling(), metadata=TWO_HEADERS)
            assert result.code == grpc.StatusCode.RESOURCE_EXHAUSTED


async def test_headers_just_within_the_limit_harm_no_one(harness):
    """Between 8 and 16 KiB, Triton refuses a call by chance."""
    for size in (7000, 12_000, 15_500):
        result = await harness.infer(doubling(), metadata=[("x-a", "~" * size)])
        assert result.code == grpc.StatusCode.OK or (size > 8000 and "metadata" in result.details)


async def test_a_long_error_fails_its_own_call(harness):
    result = await harness.infer(infer_request("wordy", {"x": unseen()}))
    assert result.code == grpc.StatusCode.INTERNAL
    assert "e" * 3000 in result.details


async def assert_retires_nothing(harness, words, metadata=()):
    request = doubling()
    await harness.infer(request)
    for method in ("RepositoryModelUnload", "RepositoryModelLoad"):
        message = inference.RepositoryModelLoadRequest(model_name="double")
        result = await harness.client.call(inference_method(method), message, metadata=metadata)
        assert words in result.details
        assert (await harness.infer(request)).status == "hit"


async def test_an_unload_in_poll_mode_retires_nothing(harness):
    await assert_retires_nothing(harness, "polling is enabled")


async def test_an_unload_whose_headers_are_refused_retires_nothing(harness):
    await assert_retires_nothing(harness, "metadata size", TWO_HEADERS)


async def test_a_restricted_unload_retires_nothing():
    flags = ["--grpc-restricted-protocol=model-repository:key=value"]
    with Triton([models.DOUBLE], flags=flags, explicit=True) as triton:
        async with Harness(triton) as harness:
            await assert_retires_nothing(harness, "restricted")


async def test_a_load_that_triton_tried_and_failed_still_retires():
    request = doubling()
    with Triton([models.DOUBLE], explicit=True) as triton:
        async with Harness(triton) as harness:
            await harness.infer(request)
            (triton.repository / "double" / "config.pbtxt").write_text("broken {")
            message = inference.RepositoryModelLoadRequest(model_name="double")
            result = await harness.client.call(inference_method("RepositoryModelLoad"), message)
            assert result.code != grpc.StatusCode.OK
            assert (await harness.infer(request)).status != "hit"
