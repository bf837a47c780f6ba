"""grpcurl works against the gateway with no proto files."""

import base64
import json
import os
import re

import pytest
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2
from tritonclient.utils import shared_memory

from loadtest.testbed.calls import infer_request, unseen
from loadtest.testbed.install import InstallError, install, run
from tests.triton import models

SERVICE = "inference.GRPCInferenceService"

TUNED = models.python_model(
    "tuned",
    models.X_TO_Y
    + """
    max_batch_size: 8
    dynamic_batching {
        preferred_batch_size: [4] priority_levels: 2 default_priority_level: 1
        priority_queue_policy {key: 2 value {timeout_action: DELAY max_queue_size: 9}}
    }
    optimization {priority: PRIORITY_MAX graph {level: 1} eager_batching: true}
    instance_group {kind: KIND_CPU rate_limiter {resources {name: "r" global: true count: 1}}}
    parameters {key: "colour" value {string_value: "red"}}
    metric_tags {key: "team" value: "search"}
    model_warmup {
        name: "zeros" batch_size: 1
        inputs {key: "x" value {data_type: TYPE_INT32 dims: [4] zero_data: true}}
    }
    """,
    'return reply(y=inputs["x"])',
)


@pytest.fixture
def grpcurl(gateway):
    def call(*arguments, flags=()):
        options = ("-plaintext", "-max-time", "30", *flags)
        return run(install("grpcurl"), *options, gateway.address, *arguments)

    return call


@pytest.fixture
def ask(grpcurl):
    def call(method, **fields):
        return json.loads(grpcurl(f"{SERVICE}/{method}", flags=("-d", json.dumps(fields))))

    return call


def as_tritonclient_gets(direct, method, **fields):
    reply = direct.call(method, getattr(service_pb2, f"{method}Request")(**fields)).reply
    # JSON would hide, on both sides, a field that only Triton knows.
    size = reply.ByteSize()
    reply.DiscardUnknownFields()
    assert len(reply.SerializeToString()) == size
    return MessageToDict(reply)


def test_list(grpcurl):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    methods = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods
    assert set(grpcurl("list", SERVICE).split()) == {method.full_name for method in methods}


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


def test_a_config_is_printed_whole(triton, direct, ask):
    triton.load(TUNED)
    try:
        printed = ask("ModelConfig", name="tuned")
        assert printed == as_tritonclient_gets(direct, "ModelConfig", name="tuned")
    finally:
        triton.unload("tuned")
    assert printed["config"]["modelWarmup"][0]["inputs"]["x"]["zeroData"] is True


def test_statistics_are_printed_whole(triton, direct, ask):
    assert direct.infer(infer_request("opted_in", {"x": unseen()})).reply is not None
    triton.wait_until_counted("opted_in")
    [printed] = ask("ModelStatistics", name="opted_in")["modelStats"]
    [own] = as_tritonclient_gets(direct, "ModelStatistics", name="opted_in")["modelStats"]
    assert printed["batchStats"] == own["batchStats"]


def test_log_settings(direct, ask):
    before = ask("LogSettings")
    try:
        changed = ask("LogSettings", settings={"log_format": {"string_param": "ISO8601"}})
        assert before != changed == as_tritonclient_gets(direct, "LogSettings")
    finally:
        ask("LogSettings", settings={"log_format": before["settings"]["log_format"]})


def test_trace_settings(direct, ask):
    printed = ask("TraceSetting", model_name="double")
    assert printed == as_tritonclient_gets(direct, "TraceSetting", model_name="double")
    assert printed["settings"]["trace_level"] == {"value": ["OFF"]}


def test_system_shared_memory(direct, ask):
    key = f"/infercache-grpcurl-{os.getpid()}"
    handle = shared_memory.create_shared_memory_region("by_hand", key, 64)
    try:
        ask("SystemSharedMemoryRegister", name="by_hand", key=key, byte_size=32)
        printed = ask("SystemSharedMemoryStatus")
        assert printed == as_tritonclient_gets(direct, "SystemSharedMemoryStatus")
        assert printed["regions"]["by_hand"]["byteSize"] == "32"
    finally:
        shared_memory.destroy_shared_memory_region(handle)
        ask("SystemSharedMemoryUnregister", name="by_hand")
    assert "by_hand" not in ask("SystemSharedMemoryStatus").get("regions", {})


def test_cuda_shared_memory_is_answered_by_triton(direct, ask):
    assert ask("CudaSharedMemoryStatus") == as_tritonclient_gets(direct, "CudaSharedMemoryStatus")
    assert ask("CudaSharedMemoryUnregister", name="absent") == {}
    # No real handle can be made without a GPU, so a refusal has to do.
    fields = {"name": "absent", "raw_handle": bytes(64), "byte_size": 16}
    request = service_pb2.CudaSharedMemoryRegisterRequest(**fields)
    refusal = direct.call("CudaSharedMemoryRegister", request)
    with pytest.raises(InstallError, match=re.escape(refusal.details)):
        ask("CudaSharedMemoryRegister", **MessageToDict(request))
