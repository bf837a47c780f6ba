"""Whatever is asked over REST, Triton's own port and the gateway's give the same answer."""

import random
from collections import Counter

import pytest

from loadtest.testbed.calls import infer_request, unseen
from loadtest.testbed.process import GatewayProcess
from tests.support.rest_calls import HEADER_LENGTH, ask
from tests.triton import models
from tests.triton.rest_requests import DOUBTS, FAULTS, sound, sums

DOUBLE = "/v2/models/double/infer"
OTHER_REFUSALS = {"wordy version": 404, "unknown encoding": 501}
"""Triton's status, where the gateway has no `urls` and gives its 400 for the untranslatable."""


@pytest.fixture(scope="module")
def relaying(triton):
    """Translates the inferences that it can, and relays all else."""
    upstream = {"addresses": [triton.address], "urls": [triton.url], "translate_rest": True}
    config = {"upstreams": {"default": upstream}}
    with GatewayProcess("--model", "*", config=config, rest=True) as server:
        yield server


@pytest.fixture(params=["gateway", "relaying"], ids=["without urls", "with urls"])
def ours(request):
    return request.getfixturevalue(request.param)


def body_of(x, **fields):
    tensor = {"name": "x", "datatype": "INT32", "shape": x.shape, "data": x.tolist()}
    return {"inputs": [tensor], **fields}


def test_sound_requests_get_tritons_answer_on_the_miss_and_on_the_hit(triton, ours):
    firsts = Counter()
    for draft in sound(random.Random(14)):
        expected, first, second = (ask(each.url, *draft.sent()) for each in (triton, ours, ours))
        assert expected.code == 200, (draft, expected)
        assert (first, second, second.status) == (expected, expected, "hit"), draft
        firsts[first.status] += 1
    assert set(firsts) == {"hit", "miss"} and min(firsts.values()) >= 5, firsts


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_request_is_refused_as_triton_refuses_it(triton, ours, relaying, fault):
    draft = sums(random.Random(fault))
    assert ask(ours.url, *draft.sent()).code == 200  # so that there is an entry to hit wrongly
    FAULTS[fault](draft)
    expected = ask(triton.url, *draft.sent())
    assert expected.code >= 400
    for _ in range(2):
        answer = ask(ours.url, *draft.sent())
        if ours is not relaying and answer.document["error"].startswith("infercache: "):
            assert answer.code == 400
            assert expected.code in (400, 500, OTHER_REFUSALS.get(fault))
        else:
            error = answer.document["error"].replace("ModelInfer RPC", "HTTP end point")
            assert (answer.code, error) == (expected.code, expected.document["error"])


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubtful_request_is_left_to_triton_or_refused(triton, gateway, relaying, doubt):
    draft, (change, field) = sums(random.Random(doubt)), DOUBTS[doubt]
    change(draft)
    expected = ask(triton.url, *draft.sent())
    assert expected.code == 200
    for _ in range(2):
        relayed, refused = (ask(each.url, *draft.sent()) for each in (relaying, gateway))
        assert (relayed, relayed.status) == (expected, "bypass")
        assert refused.code == 400 and field in refused.document["error"]


def test_a_models_error_is_passed_on_and_not_stored(triton, ours, switch):
    request = "POST", DOUBLE, body_of(unseen(), id="a", parameters={"fail_while": str(switch)})
    for code, statuses in ((500, ["miss", "miss"]), (200, ["miss", "hit"])):
        expected, *answers = (ask(each.url, *request) for each in (triton, ours, ours))
        assert (expected.code, answers) == (code, [expected] * 2)
        assert [answer.status for answer in answers] == statuses
        switch.unlink(missing_ok=True)


def test_a_body_that_is_one_bare_tensor(triton, ours):
    request = "POST", DOUBLE, unseen().tobytes(), {HEADER_LENGTH: "0"}
    expected, first, second = (ask(each.url, *request) for each in (triton, ours, ours))
    assert (expected.code, first, second, second.status) == (200, expected, expected, "hit")


def test_a_sequence_is_never_cached(ours):
    x, sequence = unseen(), int(unseen()[0])
    for step, flags in enumerate([{"sequence_start": True}, {}, {}, {"sequence_end": True}], 1):
        body = body_of(x, parameters={"sequence_id": sequence, **flags})
        answer = ask(ours.url, "POST", "/v2/models/running_total/infer", body)
        assert answer.document["outputs"][0]["data"] == (x * step).tolist()


@pytest.mark.parametrize(
    "route",
    [
        "GET /v2",
        "GET /v2/health/live",
        "GET /v2/health/ready",
        "GET /v2/models/echo",
        "GET /v2/models/around_double",
        "GET /v2/models/versioned/versions/2",
        "GET /v2/models/versioned/versions/3",
        "GET /v2/models/absent",
        "GET /v2/models/versioned/ready",
        "GET /v2/models/versioned/versions/10/ready",
        "GET /v2/models/versioned/versions/3/ready",
        "GET /v2/models/absent/ready",
        "POST /v2/repository/index",
        'POST /v2/repository/index {"ready":true}',
    ],
)
def test_metadata_health_and_the_repository(triton, ours, route):
    assert ask(ours.url, *route.split()) == ask(triton.url, *route.split())


@pytest.fixture(scope="module")
def translating(triton):
    """Translates loads and unloads too, as it has nowhere to relay them."""
    config = {"upstreams": {"default": {"addresses": [triton.address], "translate_rest": True}}}
    with GatewayProcess("--model", "*", config=config, rest=True) as server:
        yield server


loading = pytest.mark.parametrize("ours", ["translating", "relaying"], indirect=True)


@loading
@pytest.mark.parametrize("verb", ["load", "unload"])
def test_a_load_or_unload_of_an_absent_model(triton, ours, verb):
    request = "POST", f"/v2/repository/models/absent/{verb}"
    assert ask(ours.url, *request) == ask(triton.url, *request)


@pytest.mark.parametrize("path", ["/v2/models/sums/config", "/v2/logging", "/v2/absent"])
def test_other_paths_need_urls(triton, gateway, relaying, path):
    assert ask(relaying.url, "GET", path) == ask(triton.url, "GET", path)
    refused = ask(gateway.url, "GET", path)
    assert refused.code == 501 and "urls" in refused.document["error"]


@loading
def test_a_load_over_rest_retires_the_old_answers(triton, ours):
    name, x = f"loaded_over_rest_{unseen()[0]}", unseen()
    control, infer = f"/v2/repository/models/{name}", f"/v2/models/{name}/infer"
    for factor in (2, 3):
        source = f'return reply(y=inputs["x"] * {factor})'
        triton.write(models.python_model(name, models.X_TO_Y, source))
        assert ask(ours.url, "POST", f"{control}/load").code == 200
        for status in ("miss", "hit"):
            answer = ask(ours.url, "POST", infer, body_of(x))
            assert answer.document["outputs"][0]["data"] == (x * factor).tolist()
            assert answer.status == status
    assert ask(ours.url, "POST", f"{control}/unload").code == 200
    assert ask(ours.url, "POST", infer, body_of(x)).status != "hit"


@pytest.mark.parametrize("storing", ["gRPC", "REST"])
def test_an_entry_stored_over_one_protocol_hits_over_the_other(
    triton, gateway, direct, cached, storing
):
    x, fields = unseen().reshape(2, 2), {"id": "a", "parameters": {"scale": 2}}
    tenant = {"x-tenant": "blue"}

    def over_grpc():
        request = infer_request("sums", {"x": x}, outputs=["tenant", "rows"], **fields)
        got, expected = (
            each.infer(request, metadata=[*tenant.items()]) for each in (cached, direct)
        )
        assert got.answer == expected.answer
        return got.status

    def over_rest():
        body = body_of(x, outputs=[{"name": "tenant"}, {"name": "rows"}], **fields)
        request = "POST", "/v2/models/sums/infer", body, tenant
        got = ask(gateway.url, *request)
        assert got == ask(triton.url, *request)
        return got.status

    first, second = (over_grpc, over_rest) if storing == "gRPC" else (over_rest, over_grpc)
    assert (first(), second()) == ("miss", "hit")
