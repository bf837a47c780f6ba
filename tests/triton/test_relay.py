"""Every other RPC, and every error, is the same with and without the gateway."""

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import TIMEOUT, Outcome, infer_request, unseen
from tests.triton import models

SUCCEEDING = [
    ("ServerLive", {}),
    ("ServerReady", {}),
    ("ServerMetadata", {}),
    ("ModelReady", {"name": "echo"}),
    ("ModelMetadata", {"name": "versioned"}),
    ("ModelConfig", {"name": "around_total"}),
    ("ModelStatistics", {"name": "sums"}),
    ("RepositoryIndex", {}),
    ("SystemSharedMemoryStatus", {}),
    ("LogSettings", {}),
]
FAILING = [
    ("ModelMetadata", {"name": "absent"}),
    ("ModelConfig", {"name": "double", "version": "9"}),
    ("RepositoryModelLoad", {"model_name": "absent"}),
    ("SystemSharedMemoryStatus", {"name": "absent"}),
]


@pytest.mark.parametrize(("method", "fields"), SUCCEEDING + FAILING)
def test_other_rpcs(direct, cached, method, fields):
    request = getattr(service_pb2, f"{method}Request")(**fields)
    expected = direct.call(method, request)
    assert (expected.code == grpc.StatusCode.OK) == ((method, fields) in SUCCEEDING)
    assert cached.call(method, request) == expected


def test_an_unknown_method(direct, cached):
    expected, outcome = (
        Outcome.of(client.channel.unary_unary("/other.Service/Method").future(b"", TIMEOUT))
        for client in (direct, cached)
    )
    assert expected.code == grpc.StatusCode.UNIMPLEMENTED
    assert outcome == expected


def truncated():
    request = infer_request("double", {"x": unseen()})
    request.raw_input_contents[0] = request.raw_input_contents[0][:-1]
    return request


def raw_and_typed():
    request = infer_request("double", {"x": unseen()})
    request.inputs[0].contents.int_contents.extend([1, 2, 3, 4])
    return request


BAD_REQUESTS = {
    "unknown model": infer_request("absent", {"x": unseen()}),
    "no model": infer_request("", {"x": unseen()}),
    "unknown version": infer_request("double", {"x": unseen()}, version="9"),
    "version not a number": infer_request("double", {"x": unseen()}, version="latest"),
    "no inputs": infer_request("double", {}),
    "unknown input": infer_request("double", {"z": unseen()}),
    "unknown output": infer_request("double", {"x": unseen()}, outputs=["z"]),
    "wrong datatype": infer_request("double", {"x": unseen().astype(np.float32)}),
    "wrong rank": infer_request("double", {"x": unseen().reshape(2, 2)}),
    "truncated tensor": truncated(),
    "raw and typed": raw_and_typed(),
}


@pytest.mark.parametrize("fault", BAD_REQUESTS)
def test_a_bad_inference_fails_as_it_does_on_triton(direct, cached, fault):
    request = BAD_REQUESTS[fault]
    for request.id in ("first", "second"):
        expected = direct.infer(request)
        assert expected.code != grpc.StatusCode.OK
        outcome = cached.infer(request)
        assert outcome.answer == expected.answer
        assert outcome.status in ("miss", "bypass")


def test_an_error_inside_a_stream(direct, cached):
    requests = [BAD_REQUESTS["unknown model"]]
    expected = direct.stream(requests)
    assert "absent" in expected[0].error_message
    assert cached.stream(requests) == expected


def test_a_model_loaded_through_the_gateway_is_cached_from_its_first_call(triton, cached):
    triton.write(models.renamed(models.DOUBLE, "newcomer"))
    load = service_pb2.RepositoryModelLoadRequest(model_name="newcomer")
    assert cached.call("RepositoryModelLoad", load).code == grpc.StatusCode.OK
    request = infer_request("newcomer", {"x": unseen()})
    assert [cached.infer(request).status for _ in range(2)] == ["miss", "hit"]
