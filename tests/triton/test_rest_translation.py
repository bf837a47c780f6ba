"""A translated request gets from Triton's gRPC port what the original gets from its HTTP port."""

import http.client
import json

import grpc
import numpy as np
import pytest

from infercache.protocol.kserve.rest import messages
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.kserve.rest.errors import write_error
from infercache.protocol.kserve.rest.infer_reply import write_infer
from infercache.protocol.kserve.rest.infer_request import read_infer
from infercache.protocol.status import Code
from infercache_protos import inference
from tests.support.rest_json import decoded, one_input

HEADER_LENGTH = "Inference-Header-Content-Length"


def over_http(triton, method, path, body=None, header_length=None):
    connection = http.client.HTTPConnection("127.0.0.1", triton.http_port, timeout=60)
    try:
        headers = {} if header_length is None else {HEADER_LENGTH: str(header_length)}
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return reply.status, decoded(reply.read(), reply.getheader(HEADER_LENGTH))
    finally:
        connection.close()


def over_grpc(direct, method, request):
    call = direct.channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
    return call(request, timeout=60)


@pytest.fixture
def agreed_status(triton, direct):
    def check(model, body, header_length=None, config=None):
        read = read_infer(body, header_length, model, "", Dialect.TRITON, config)
        try:
            reply = over_grpc(direct, "ModelInfer", read.request.message)
            status, written = 200, write_infer(reply, read.form)
        except grpc.RpcError as error:
            status, text = write_error(Code[error.code().name], error.details(), Dialect.TRITON)
            written = text, None
        expected = over_http(triton, "POST", f"/v2/models/{model}/infer", body, header_length)
        assert (status, decoded(*written)) == expected
        return status

    return check


@pytest.mark.parametrize("binary", ["true", "false"])
@pytest.mark.parametrize(
    ("datatype", "count", "data"),
    [
        ("FP32", 8, "[0.1, -0, -0.0, 1e39, 1e-400, NaN, -Infinity, 1152921573326323713]"),
        ("FP32", 500, np.random.default_rng(1).standard_normal(500).tolist()),
        ("FP32", 0, "[[]]"),
        ("FP64", 3, "[0.5, [], [[3], Infinity]]"),
        ("INT8", 2, "[-128, 127]"),
        ("INT64", 2, [-(2**63), 2**63 - 1]),
        ("UINT64", 1, [2**64 - 1]),
        ("BOOL", 2, "[true, false]"),
        ("BYTES", 4, '["", "a\\u0000b", "\udcff", "\\ud83d\\ude00\\u001f\\"é"]'),
    ],
    ids=lambda value: str(value)[:8],
)
def test_every_kind_of_element(agreed_status, datatype, count, data, binary):
    rest = f'"id":"é","parameters":{{"binary_data_output":{binary}}}'
    body = one_input(datatype, [1, count], data, rest, name=f"in_{datatype}")
    assert agreed_status("echo", body) == 200


@pytest.mark.parametrize(
    ("status", "rest"),
    [
        (200, '"parameters":{"scale":3,"x-tenant":"a","priority":1,"timeout":60000000}'),
        (200, '"parameters":{"scale":true,"binary_data_output":true},"outputs":[{"name":"rows"}]'),
        (200, '"outputs":[{"name":"tenant"},{"name":"rows","parameters":{"binary_data":true}}]'),
        (200, '"outputs":[{"name":"rows","parameters":{"classification":1}}]'),
        (200, '"outputs":[{"name":"rows","parameters":{"classification":0}}]'),
        (400, '"outputs":[{"name":"absent"}]'),
    ],
)
def test_parameters_and_outputs(agreed_status, status, rest):
    assert agreed_status("sums", one_input("INT32", [2, 2], "[[1,2],[3,4]]", rest)) == status


@pytest.mark.parametrize(("model", "status"), [("around_double", 200), ("absent", 404)])
def test_an_ensemble_and_an_unknown_model(agreed_status, model, status):
    assert agreed_status(model, one_input("INT32", [1], "[1]")) == status


def test_a_models_own_error(agreed_status, switch):
    rest = f'"parameters":{{"fail_while":"{switch}"}}'
    assert agreed_status("double", one_input("INT32", [1], "[1]", rest)) == 500


def test_binary_inputs(agreed_status, direct):
    tensor = {"name": "in_FP16", "datatype": "FP16", "shape": [1, 2]}
    tensor["parameters"] = {"binary_data_size": 4}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    assert agreed_status("echo", text + b"abcd", len(text)) == 200
    reply = over_grpc(direct, "ModelConfig", messages.model_request("double", ""))
    config = inference.ModelConfigResponse.FromString(reply).config
    assert agreed_status("double", b"abcdefgh", 0, config) == 200


def test_metadata_and_the_index(triton, direct):
    def expected(*request):
        status, (document, _) = over_http(triton, *request)
        assert status == 200
        return document

    server = messages.write_server_metadata(over_grpc(direct, "ServerMetadata", b""))
    assert json.loads(server) == expected("GET", "/v2")
    request = messages.model_request("versioned", "2")
    model = messages.write_model_metadata(
        over_grpc(direct, "ModelMetadata", request), Dialect.TRITON
    )
    assert json.loads(model) == expected("GET", "/v2/models/versioned/versions/2")
    assert messages.is_affirmed(over_grpc(direct, "ModelReady", request))
    ready = b'{"ready":true}'
    index = over_grpc(direct, "RepositoryIndex", messages.index_request(ready))
    listed = expected("POST", "/v2/repository/index", ready)
    assert json.loads(messages.write_index(index, Dialect.TRITON)) == listed
