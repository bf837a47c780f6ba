"""Real Triton with namespaces, models sent in a load request, and models that call others."""

import asyncio
import json

import pytest
from structlog.testing import capture_logs
from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import Client
from loadtest.testbed.triton import Triton
from tests.support.harness import Harness
from tests.triton.models import X_TO_Y, python_model
from tests.triton.test_reloads import answer, load_behind, poll_when_counted, times

CALLER = python_model(
    "caller",
    X_TO_Y,
    """
    inner = pb.InferenceRequest(
        model_name="callee", inputs=request.inputs(), requested_output_names=["y"]
    )
    return reply(y=pb.get_output_tensor_by_name(inner.exec(), "y").as_numpy() + 100)
    """,
)


@pytest.fixture(scope="module")
def plain():
    with Triton([CALLER, times("callee", 2)], explicit=True) as server:
        yield server


@pytest.fixture(scope="module")
def namespaced():
    with Triton([times("spaced", 2)], flags=["--model-namespacing=true"], explicit=True) as server:
        yield server


def load_from_files(server, model):
    tensor = {"data_type": "TYPE_INT32", "dims": [-1]}
    config = {"input": [{"name": "x", **tensor}], "output": [{"name": "y", **tensor}]}
    request = service_pb2.RepositoryModelLoadRequest(model_name=model.name)
    request.parameters["config"].string_param = json.dumps({"backend": "python", **config})
    request.parameters["file:1/model.py"].bytes_param = model.source.encode()
    with Client(server.address) as client:
        assert client.call("RepositoryModelLoad", request).reply is not None


async def test_a_model_loaded_from_files_in_the_request_is_listed_and_cached(plain):
    async with Harness(plain) as harness:
        await asyncio.to_thread(load_from_files, plain, times("sent", 5))
        assert [await answer(harness, "sent") for _ in range(2)] == [("miss", 5), ("hit", 5)]
        await poll_when_counted(harness, "sent", plain)
        assert await answer(harness, "sent") == ("hit", 5)
    reports = await Harness(plain).gateway.check()
    assert [(r.versions, r.cached) for r in reports if r.name == "sent"] == [(("1",), True)]


async def test_a_reload_is_seen_under_model_namespacing(namespaced):
    with capture_logs() as logs:
        async with Harness(namespaced, rule={"verify_every": "never"}) as harness:
            assert await answer(harness, "spaced") == ("miss", 2)
            await poll_when_counted(harness, "spaced", namespaced)
            assert await answer(harness, "spaced") == ("hit", 2)
            await load_behind(harness, times("spaced", 3), namespaced)
            assert await answer(harness, "spaced") == ("miss", 3)
    assert not [entry for entry in logs if entry["log_level"] == "warning"]


async def test_a_model_that_calls_another_unannounced_is_verified_at_its_next_hit(plain):
    async with Harness(plain) as harness:
        await load_behind(harness, times("callee", 2), plain)
        assert await answer(harness, "caller") == ("miss", 102)
        for name in ("caller", "callee"):
            await poll_when_counted(harness, name, plain)
        harness.clock.advance(1)
        await load_behind(harness, times("callee", 5), plain)
        assert await answer(harness, "caller") == ("miss", 105)
        await load_behind(harness, times("callee", 2), plain)


async def test_a_model_that_calls_another_is_retired_with_it(plain):
    rules = [{"match": "caller", "depends_on": ["callee"], "verify_every": "never"}]
    async with Harness(plain, models=rules) as harness:
        assert await answer(harness, "caller") == ("miss", 102)
        for name in ("caller", "callee"):
            await poll_when_counted(harness, name, plain)
        assert await answer(harness, "caller") == ("hit", 102)
        await load_behind(harness, times("callee", 3), plain)
        assert await answer(harness, "caller") == ("miss", 103)
