"""Requests that Triton's own cache answers wrongly get the right answer here."""

import grpc
import pytest

from loadtest.testbed.calls import infer_request, unseen


@pytest.fixture
def x():
    return unseen(6).reshape(2, 3)


@pytest.fixture
def assert_kept_apart(direct, cached):
    """Each of two calls has its own answer, and gets it on a miss and on a hit."""

    def check(first, second, metadata=((), ())):
        calls = list(zip((first, second), metadata, strict=True))
        expected = [direct.infer(request, metadata=sent).answer for request, sent in calls]
        assert expected[0] != expected[1]
        for status in ("miss", "hit"):
            outcomes = [cached.infer(request, metadata=sent) for request, sent in calls]
            assert [outcome.answer for outcome in outcomes] == expected
            assert [outcome.status for outcome in outcomes] == [status, status]

    return check


def test_another_request_parameter(assert_kept_apart, x):
    assert_kept_apart(
        infer_request("sums", {"x": x}, parameters={"scale": 2}),
        infer_request("sums", {"x": x}, parameters={"scale": 3}),
    )


def test_the_same_bytes_in_another_shape(assert_kept_apart, x):
    assert_kept_apart(
        infer_request("sums", {"x": x}), infer_request("sums", {"x": x.reshape(3, 2)})
    )


def test_other_requested_outputs(assert_kept_apart, x):
    assert_kept_apart(
        infer_request("sums", {"x": x}, outputs=["rows"]),
        infer_request("sums", {"x": x}, outputs=["columns"]),
    )


def test_another_output_parameter(assert_kept_apart, x):
    plain, classified = (infer_request("sums", {"x": x}, outputs=["rows"]) for _ in range(2))
    classified.outputs[0].parameters["classification"].int64_param = 1
    assert_kept_apart(plain, classified)


def test_the_same_inputs_in_another_order(assert_kept_apart):
    x, z = unseen(), unseen()
    assert_kept_apart(
        infer_request("by_position", {"x": x, "z": z}),
        infer_request("by_position", {"z": z, "x": x}),
    )


def test_another_tenants_forwarded_header(assert_kept_apart, x):
    request = infer_request("sums", {"x": x})
    assert_kept_apart(request, request, metadata=([("x-tenant", "a")], [("x-tenant", "b")]))


def test_a_models_error_is_not_replayed(direct, cached, switch):
    request = infer_request("double", {"x": unseen()}, parameters={"fail_while": str(switch)})
    failure = direct.infer(request)
    assert failure.code == grpc.StatusCode.INTERNAL
    assert "100% broken: désolé" in failure.details
    for _ in range(2):
        outcome = cached.infer(request)
        assert (outcome.answer, outcome.reason) == (failure.answer, "error")

    switch.unlink()
    outcome = cached.infer(request)
    assert outcome.code == grpc.StatusCode.OK
    assert (outcome.status, outcome.answer) == ("miss", direct.infer(request).answer)


def test_a_reply_with_no_outputs_is_not_replayed(direct, cached, switch):
    x = unseen()
    request = infer_request("double", {"x": x}, parameters={"mute_while": str(switch)})
    outcome = cached.infer(request)
    assert (outcome.answer, outcome.reason) == (direct.infer(request).answer, "no-outputs")

    switch.unlink()
    assert cached.infer(request).output("y").tolist() == (x * 2).tolist()


@pytest.mark.parametrize("model", ["running_total", "around_total", "twice_around_total"])
def test_a_sequence_advances_at_any_depth_of_ensemble(cached, model):
    x = unseen()
    for step in range(1, 5):
        flags = {"sequence_id": int(x[0]), "sequence_start": step == 1, "sequence_end": step == 4}
        outcome = cached.infer(infer_request(model, {"x": x}, parameters=flags))
        assert outcome.output("y").tolist() == (x * step).tolist()
        assert (outcome.status, outcome.reason) == ("bypass", "sequence")
