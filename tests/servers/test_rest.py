"""Under `translate_rest`, REST callers work in front of a server reached over gRPC alone."""

import json

import pytest
import tritonclient.http as http

from loadtest.testbed.calls import infer_request, unseen
from tests.support.rest_calls import ask


def infer(url, model, x, **headers):
    tensor = {"name": "x", "datatype": "INT32", "shape": x.shape, "data": x.ravel().tolist()}
    body = {"id": "mine", "inputs": [tensor], "parameters": {"a": 1}}
    headers["content-type"] = "application/json"
    return ask(url, "POST", f"/v2/models/{model}/infer", body, headers)


def outputs(answer):
    assert answer.code == 200, answer
    return {each["name"]: (each["shape"], each["data"]) for each in answer.document["outputs"]}


def test_json_misses_then_hits_and_shares_its_entry_with_grpc(kind, gateway, direct, cached):
    x, model = unseen().reshape(2, 2), f"{kind}-scale"
    request = infer_request(model, {"x": x}, parameters={"a": 1})
    metadata = [("authorization", "Bearer a")]
    seen = direct.infer(request, metadata=metadata).output("seen").item().decode()
    assert json.loads(seen)[0] == "Bearer a"
    for status in ("miss", "hit"):
        answer = infer(gateway.url, model, x, Authorization="Bearer a")
        assert (answer.status, answer.document["id"]) == (status, "mine")
        assert outputs(answer)["y"] == ([2, 2], (x * 2).ravel().tolist())
        assert outputs(answer)["seen"][1] == [seen]
    assert cached.infer(request, metadata=metadata).status == "hit"
    assert infer(gateway.url, model, x, Authorization="Bearer b").status == "miss"


def test_tritonclient_with_binary_tensors(kind, gateway):
    x, model = unseen().reshape(2, 2), f"{kind}-scale"
    before = gateway.requests(model=model, status="hit")
    with http.InferenceServerClient(gateway.rest_address) as client:
        assert client.is_server_ready() and client.is_model_ready(model)
        assert client.get_model_metadata(model)["name"] == model
        for _ in range(2):
            tensor = http.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)
            assert client.infer(model, [tensor]).as_numpy("y").tolist() == (x * 2).tolist()
    assert gateway.requests(model=model, status="hit") == before + 1


def test_an_unknown_model_is_a_404(kind, gateway):
    answer = infer(gateway.url, f"{kind}-absent", unseen().reshape(2, 2))
    assert answer.code == 404 and f"{kind}-absent" in answer.document["error"]


@pytest.mark.parametrize("kind", ["mlserver"])
def test_the_outputs_are_those_of_mlservers_own_port(server, gateway):
    x = unseen().reshape(2, 2)
    expected, *ours = (
        outputs(infer(each.url, "mlserver-scale", x)) for each in (server, gateway, gateway)
    )
    assert ours == [expected] * 2
