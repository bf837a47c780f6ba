"""The check that every way of installing the gateway must pass: a hit in front of real Triton."""

from loadtest.testbed.calls import Client, infer_request, unseen
from tests.support.rest_calls import ask
from tests.triton.models import DOUBLE as MODEL


def assert_a_repeat_hits(grpc_address, rest_address):
    """Over gRPC and REST, a new request misses and its repeat hits, both with the right values."""
    x = unseen()
    with Client(grpc_address) as client:
        for status in ("miss", "hit"):
            outcome = client.infer(infer_request(MODEL.name, {"x": x}))
            assert (outcome.status, list(outcome.output("y"))) == (status, list(2 * x))

    x = unseen()
    body = {"inputs": [{"name": "x", "datatype": "INT32", "shape": x.shape, "data": x.tolist()}]}
    for status in ("miss", "hit"):
        answer = ask(rest_address, "POST", f"/v2/models/{MODEL.name}/infer", body)
        assert (answer.status, answer.document["outputs"][0]["data"]) == (status, list(2 * x))
