"""A translated request gets from MLServer's gRPC port what the original gets from its HTTP port."""

import json

import pytest
import requests

from infercache.protocol.kserve.rest import messages
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.kserve.rest.infer_reply import write_infer
from infercache.protocol.kserve.rest.infer_request import read_infer
from tests.support.rest_json import one_input

pytestmark = pytest.mark.parametrize("kind", ["mlserver"])


def over_http(server, path, body):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"content-type": "application/json"}
        return session.post(server.url + path, body, headers=headers, timeout=60).json()


def over_grpc(direct, method, request):
    call = direct.channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
    return call(request, timeout=60)


@pytest.mark.parametrize(
    ("datatype", "shape", "data", "outputs"),
    [
        ("INT64", [2], [2**61 + 1, -1], "null"),
        ("INT32", [2, 1], [[1], [2]], '[{"name":"y"}]'),
        ("FP32", [2], [0.1, 1], '[{"name":"y"}]'),
        ("FP16", [1], [0.1], '[{"name":"y"}]'),
    ],
)
def test_an_inference(server, direct, datatype, shape, data, outputs):
    rest = f'"id":"a","parameters":{{"n":1,"s":"1","b":true}},"outputs":{outputs}'
    body = one_input(datatype, shape, data, rest)
    read = read_infer(body, None, "mlserver-scale", "", Dialect.OTHER)
    written, _ = write_infer(over_grpc(direct, "ModelInfer", read.request.message), read.form)
    expected = over_http(server, "/v2/models/mlserver-scale/infer", body)
    assert json.loads(written) | {"parameters": {}} == expected


def test_the_index(server, direct):
    index = messages.write_index(over_grpc(direct, "RepositoryIndex", b""), Dialect.OTHER)
    entry = {"name": "mlserver-scale", "state": "READY", "reason": ""}
    assert entry in json.loads(index) and entry in over_http(server, "/v2/repository/index", b"{}")
