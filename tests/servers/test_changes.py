"""New weights and versions on MLServer and KServe, which announce neither."""

import shutil
import time

import grpc
import pytest

from loadtest.testbed.calls import TIMEOUT, Outcome, infer_request, unseen
from loadtest.testbed.process import wait_until

INFERENCE = "inference.GRPCInferenceService"
REPOSITORY = "inference.model_repository.ModelRepositoryService"

on_every_service = pytest.mark.parametrize(
    ("kind", "service"), [("mlserver", INFERENCE), ("mlserver", REPOSITORY), ("kserve", INFERENCE)]
)
on_mlserver = pytest.mark.parametrize("kind", ["mlserver"])


def weight_seen(client, name, x, version=""):
    outcome = client.infer(infer_request(name, {"x": x}, version=version))
    return outcome.status, int(outcome.output("y").flat[0] // x[0])


def control(client, service, method, request):
    call = client.channel.unary_unary(f"/{service}/{method}")
    return Outcome.of(call.future(request.SerializeToString(), timeout=TIMEOUT))


def fill(client, name, weight=2, version=""):
    x = unseen()
    for status in ("miss", "hit"):
        assert weight_seen(client, name, x, version) == (status, weight)
    return x


@pytest.mark.parametrize("kind", ["mlserver", "kserve"])
def test_swapped_weights_are_noticed_within_one_verify_every(
    server, gateway, cached, new_model, verify_every
):
    name = new_model("watched")
    x, other = fill(cached, name), fill(cached, name)
    server.write(name, 3)
    server.load(name)
    time.sleep(verify_every)
    # This one hit must be enough: nothing more is sent until it has been verified.
    weight_seen(cached, name, x)
    wait_until(
        lambda: gateway.metrics().total(
            "infercache_verifications_total", model=name, verdict="changed"
        ),
        "a verification that differs",
    )
    assert [weight_seen(cached, name, other) for _ in range(2)] == [("miss", 3), ("hit", 3)]
    assert weight_seen(cached, name, x)[1] == 3


@on_every_service
def test_a_load_through_the_gateway_retires_that_models_answers_at_once(
    service, server, direct, cached, new_model
):
    name, bystander = new_model(), new_model()
    x, kept = fill(cached, name), fill(cached, bystander)
    server.write(name, 3)
    load = (service, "RepositoryModelLoad", server.repository_request(name))
    outcome = control(cached, *load)
    assert [weight_seen(cached, name, x) for _ in range(2)] == [("miss", 3), ("hit", 3)]
    assert weight_seen(cached, bystander, kept) == ("hit", 2)
    assert outcome.answer == control(direct, *load).answer


@on_every_service
def test_an_unload_through_the_gateway_retires_answers_at_once(
    service, server, direct, cached, new_model
):
    name = new_model()
    request = infer_request(name, {"x": fill(cached, name)})
    control(cached, service, "RepositoryModelUnload", server.repository_request(name))
    outcome = cached.infer(request)
    assert outcome.code != grpc.StatusCode.OK
    assert outcome.answer == direct.infer(request).answer


@pytest.fixture
def versioned(server, cached, request):
    """A model whose versions, 2 and 10, have those weights."""
    name = f"mlserver-{request.node.originalname}"
    for version in (2, 10):
        server.write(name, version, str(version))
    cached.call("RepositoryModelLoad", server.repository_request(name))
    return name


@on_mlserver
def test_each_version_has_its_own_answers(server, cached, versioned):
    x = fill(cached, versioned, 2, "2")
    assert [weight_seen(cached, versioned, x) for _ in range(2)] == [("miss", 10), ("hit", 10)]
    assert weight_seen(cached, versioned, x, "10")[1] == 10
    server.write(versioned, 11, "11")
    server.load(versioned)
    wait_until(lambda: weight_seen(cached, versioned, x) == ("hit", 11), "the new latest version")
    assert weight_seen(cached, versioned, x, "2")[1] == 2


@on_mlserver
def test_a_version_on_disk_is_not_the_latest_until_it_is_loaded(
    server, cached, versioned, new_model
):
    server.write(versioned, 11, "11")
    new_model()  # a load makes the gateway read the index
    fill(cached, versioned, 10)


@on_mlserver
def test_a_version_gone_from_disk_is_the_latest_until_it_is_unloaded(
    server, cached, versioned, new_model
):
    shutil.rmtree(server.repository / versioned / "10")
    new_model()
    x = fill(cached, versioned, 2, "2")
    assert [weight_seen(cached, versioned, x) for _ in range(2)] == [("miss", 10), ("hit", 10)]
