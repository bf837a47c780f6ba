"""grpcurl works against the gateway with no proto files."""

import base64
import json

import pytest

from loadtest.testbed.calls import unseen
from loadtest.testbed.install import install, run

SERVICE = "inference.GRPCInferenceService"


@pytest.fixture
def grpcurl(gateway):
    def call(*arguments, flags=()):
        options = ("-plaintext", "-max-time", "30", *flags)
        return run(install("grpcurl"), *options, gateway.address, *arguments)

    return call


def test_list(grpcurl):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert f"{SERVICE}.ModelInfer" in grpcurl("list", SERVICE).split()


def test_describe(grpcurl):
    assert "rpc ModelInfer ( .inference.ModelInferRequest )" in grpcurl("describe")
    assert "raw_input_contents = 7" in grpcurl("describe", "inference.ModelInferRequest")


def test_health(grpcurl):
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_model_infer(grpcurl):
    x = unseen()
    tensor = {"name": "x", "datatype": "INT32", "shape": [4]}
    tensor["contents"] = {"int_contents": x.tolist()}
    request = json.dumps({"model_name": "double", "inputs": [tensor]})
    for status in ("miss", "hit"):
        printed = grpcurl(f"{SERVICE}/ModelInfer", flags=("-v", "-d", request))
        assert base64.b64encode((x * 2).tobytes()).decode() in printed
        assert f"infercache-status: {status}" in printed
