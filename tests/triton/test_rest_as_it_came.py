"""With `urls`, the options of Triton's HTTP port apply to REST callers, and its state is theirs."""

import contextlib
import random

import pytest

from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Triton
from tests.support.rest_calls import ask
from tests.triton import models
from tests.triton.rest_requests import sound

KEY = {"admin-key": "s3cret"}
FLAGS = [
    "--http-restricted-api=model-repository:admin-key=s3cret",
    "--http-header-forward-pattern=x-tenant",
]


def in_front_of(*servers):
    flags = [f"--upstream={each.address}" for each in servers]
    flags += [f"--http-upstream={each.url}" for each in servers]
    return GatewayProcess(*flags, "--model", "*", rest=True)


@pytest.fixture(scope="module")
def replicas():
    """Two Tritons that guard, and forward headers from, only their HTTP ports."""
    served = [models.SUMS, models.RUNNING_TOTAL]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(Triton(served, flags=FLAGS, explicit=True, http=True))
            for _ in range(2)
        ]


@pytest.fixture(scope="module")
def ours(replicas):
    with in_front_of(*replicas) as gateway:
        yield gateway


def body_of(x, **fields):
    tensor = {"name": "x", "datatype": "INT32", "shape": x.shape, "data": x.tolist()}
    return {"inputs": [tensor], **fields}


def test_an_unload_without_the_key_is_refused(replicas, ours):
    unload = "POST", "/v2/repository/models/sums/unload"
    expected = ask(replicas[0].url, *unload)
    assert (expected.code, ask(ours.url, *unload)) == (403, expected)
    with GatewayProcess("--upstream", replicas[0].address, rest=True) as without_urls:
        assert ask(without_urls.url, *unload).code == 501
    assert [ask(each.url, "GET", "/v2/models/sums/ready").code for each in replicas] == [200] * 2


def test_a_header_that_only_the_http_port_forwards_reaches_the_model(replicas, ours):
    body = body_of(unseen().reshape(2, 2), outputs=[{"name": "tenant"}])
    for tenant in ("blue", "green"):
        request = "POST", "/v2/models/sums/infer", body, {"x-tenant": tenant}
        answer = ask(ours.url, *request)
        assert answer == ask(replicas[0].url, *request)
        assert answer.document["outputs"][0]["data"] == [tenant]


def test_a_sequence_goes_on_over_either_protocol(ours):
    with Client(ours.address) as client:
        for x in (unseen() for _ in range(8)):
            for step, flags in enumerate(
                [{"sequence_start": True}, {}, {}, {"sequence_end": True}]
            ):
                parameters = {"sequence_id": int(x[0]), **flags}
                if step == 2:
                    request = infer_request("running_total", {"x": x}, parameters=parameters)
                    total = client.infer(request).output("y").tolist()
                else:
                    body = body_of(x, parameters=parameters)
                    answer = ask(ours.url, "POST", "/v2/models/running_total/infer", body)
                    total = answer.document["outputs"][0]["data"]
                assert total == (x * (step + 1)).tolist()


def test_a_load_with_the_key_reaches_every_replica_and_retires_grpcs_answers(replicas, ours):
    x = unseen()
    for factor in (2, 3):
        for each in replicas:
            source = f'return reply(y=inputs["x"] * {factor})'
            each.write(models.python_model("loaded", models.X_TO_Y, source))
        assert ask(ours.url, "POST", "/v2/repository/models/loaded/load", None, KEY).code == 200
        for each in (ours, *replicas):
            with Client(each.address) as client:
                answer = client.infer(infer_request("loaded", {"x": x}))
            assert answer.output("y").tolist() == (x * factor).tolist()


def test_any_sound_request_gets_tritons_answer(triton):
    with in_front_of(triton) as gateway:
        for draft in sound(random.Random(14)):
            assert ask(gateway.url, *draft.sent()) == ask(triton.url, *draft.sent()), draft
