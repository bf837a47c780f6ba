"""Several upstreams: one that is down, and which of them a model goes to."""

import asyncio

import grpc
import pytest

from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.process import http_get
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedModel, ScriptedUpstream

pytestmark = pytest.mark.with_workers


@pytest.fixture
async def first():
    async with ScriptedUpstream(["a", "twin"], weights=b"first:") as server:
        yield server


@pytest.fixture
async def second():
    async with ScriptedUpstream(["b", "twin"], weights=b"second:") as server:
        yield server


def over(first, second, **settings):
    upstreams = {
        "default": {"addresses": [first.address]},
        "other": {"addresses": [second.address]},
    }
    return Harness(upstreams=upstreams, **settings)


async def ask(harness, model):
    result = await harness.infer(request_for(model=model))
    return result.status, result.output


async def index(harness):
    result = await harness.client.call(inference_method("RepositoryIndex"))
    return [
        model.name for model in inference.RepositoryIndexResponse.FromString(result.body).models
    ]


async def test_it_is_ready_for_one_and_takes_up_the_other_with_what_was_stored(
    first, second, tmp_path
):
    caches = {"disk": {"path": str(tmp_path), "size": "64MiB"}}
    async with over(first, second, caches=caches) as harness:
        await ask(harness, "b")
    await second.stop()
    async with over(first, second, caches=caches) as harness:
        url = f"http://{harness.gateway.http_address}/readyz"
        assert await asyncio.to_thread(http_get, url) == "ready\nwaiting for upstream 'other'\n"
        assert [(await ask(harness, "a"))[0] for _ in range(2)] == ["miss", "hit"]
        assert await index(harness) == ["a", "twin"]
    async with over(first, second, caches=caches, rule={"verify_every": "never"}) as harness:
        await second.start()
        await harness.poll("other")
        assert await ask(harness, "b") == ("hit", b"second:x")
        await harness.verified()
        assert len(second.inferences) == 1
        url = f"http://{harness.gateway.http_address}/readyz"
        assert await asyncio.to_thread(http_get, url) == "ready\n"


async def test_a_late_upstream_with_an_uncacheable_model_does_not_stop_the_gateway(first, second):
    await second.stop()
    second.models["b"] = ScriptedModel(config={"sequence_batching": {}})
    async with over(first, second, models=[{"match": "b", "upstream": "other"}]) as harness:
        running = asyncio.create_task(harness.gateway.run())
        await second.start()
        await harness.poll("other")
        assert (await harness.infer(request_for(model="b"))).reason == "sequence"
        assert (harness.ready, running.done()) == (True, False)
        harness.gateway.stop()
        await running


@pytest.mark.parametrize(("rules", "status"), [([], "bypass"), ([{"match": "*"}], "miss")])
async def test_a_model_goes_to_the_one_upstream_that_has_it(first, second, rules, status):
    async with over(first, second, models=rules) as harness:
        assert await ask(harness, "b") == (status, b"second:x")
        assert await ask(harness, "twin") == (status, b"first:x")
        second.models["late"] = ScriptedModel()
        assert await ask(harness, "late") == (status, b"second:x")
        assert await index(harness) == ["a", "twin", "b", "late"]


async def test_a_model_is_loaded_again_where_it_was_unloaded(first, second):
    async def load(context):
        await context.write(b"")

    path = inference_method("RepositoryModelLoad")
    second.handlers[path] = load
    async with over(first, second) as harness:
        del second.models["b"]
        await harness.poll("other")
        assert (await harness.client.call(path, b"\x12\x01b")).code == grpc.StatusCode.OK


async def test_a_namesake_never_stands_in_for_the_defaults_model(first, second):
    async with over(first, second) as harness:
        del first.models["twin"]
        await harness.poll()
        assert (await harness.infer(request_for(model="twin"))).code == grpc.StatusCode.NOT_FOUND
    await first.stop()
    async with over(first, second) as harness:
        assert (await harness.infer(request_for(model="twin"))).code == grpc.StatusCode.UNAVAILABLE


async def test_the_index_is_refused_to_a_caller_whom_the_default_refuses(first, second):
    async def deny(context):
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "no")

    async with over(first, second) as harness:
        first.handlers[inference_method("RepositoryIndex")] = deny
        result = await harness.client.call(inference_method("RepositoryIndex"))
        assert result.code == grpc.StatusCode.PERMISSION_DENIED


async def test_check_lists_every_model_of_every_upstream(first, second):
    reports = await over(first, second).gateway.check()
    assert [(each.name, each.upstream, each.cached) for each in reports] == [
        ("a", "default", True),
        ("b", "other", True),
        ("twin", "default", True),
        ("twin", "other", False),
    ]
    assert "`upstream: other`" in reports[-1].explanation
