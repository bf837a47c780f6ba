"""Purges, loads, reloads and revisions retire a model's answers, and nothing else does."""

import grpc
import pytest
from structlog.testing import capture_logs

from infercache.transport.methods import inference_method
from infercache_protos import inference
from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step

pytestmark = pytest.mark.both_front_ends


async def load(harness, upstream, name, effect, field="model_name"):
    async def handler(context):
        await context.read()
        effect()
        await context.write(b"")

    path = inference_method("RepositoryModelLoad")
    upstream.handlers[path] = handler
    await harness.client.call(path, inference.RepositoryModelLoadRequest(**{field: name}))


def reload(upstream):
    upstream.models["m"], upstream.weights = ScriptedModel(), b"w2:"


@pytest.mark.over_routes
async def test_a_fill_in_flight_during_a_purge_is_never_served_afterwards(harness, upstream):
    upstream.script(Step(gate=(gate := Gate())))
    early = harness.infer()
    await gate.reached()
    upstream.weights = b"w2:"
    harness.purge()
    assert (await harness.infer(control="only-if-cached")).body is None
    assert (await harness.infer()).output == b"w2:x"
    gate.open()
    assert ((await early).output, (await early).reason) == (b"w1:x", "retired")
    later = await harness.infer()
    assert (later.status, later.output) == ("hit", b"w2:x")


@pytest.mark.parametrize("field", ["model_name", "repository_name"])
async def test_a_load_retires_answers_exactly_once(harness, upstream, field):
    await harness.infer()
    await load(harness, upstream, "m", lambda: reload(upstream), field)
    assert (await harness.infer()).output == b"w2:x"
    for _ in range(3):
        await harness.poll()
    assert (await harness.infer()).status == "hit"
    assert harness.counts().rotations == {"load": 1}


async def test_a_loads_name_ends_at_a_nul_as_it_does_for_triton(harness, upstream):
    await harness.infer()
    await load(harness, upstream, "m\0x", lambda: reload(upstream))
    assert (await harness.infer()).output == b"w2:x"


async def test_loading_a_new_ensemble_retires_its_steps(harness, upstream):
    def effect():
        reload(upstream)
        steps = {"step": [{"model_name": "m", "model_version": -1}]}
        upstream.models["whole"] = ScriptedModel(config={"ensemble_scheduling": steps})

    await harness.infer()
    await load(harness, upstream, "whole", effect)
    assert (await harness.infer()).output == b"w2:x"


async def assert_a_reload_is_noticed(harness, replica):
    reload(replica)
    for _ in range(2):
        await harness.poll()
    assert harness.counts().rotations == {"reload": 1}


async def test_a_miss_and_a_reload_between_two_polls(harness, upstream):
    await harness.poll()
    await harness.infer()
    await assert_a_reload_is_noticed(harness, upstream)
    assert (await harness.infer()).output == b"w2:x"


async def test_a_shadowed_call_and_a_reload_between_two_polls(harness, upstream):
    harness.change_rule(cache="shadow")
    await harness.poll()
    await harness.infer()
    await assert_a_reload_is_noticed(harness, upstream)


async def test_a_verification_and_a_reload_between_two_polls(upstream):
    async with ScriptedUpstream() as other, Harness(upstream, other) as harness:
        await harness.poll()
        await harness.infer()
        only_verified = other if upstream.inferences else upstream
        await harness.infer()
        await harness.verified()
        await assert_a_reload_is_noticed(harness, only_verified)


async def test_refused_statistics_draw_one_warning_from_all_replicas(upstream):
    async def refuse(context):
        await context.abort(grpc.StatusCode.UNAVAILABLE, "This protocol is restricted")

    async with ScriptedUpstream() as other, Harness(upstream, other) as harness:
        for replica in (upstream, other):
            replica.handlers[inference_method("ModelStatistics")] = refuse
        with capture_logs() as logs:
            for _ in range(2):
                await harness.poll()
    assert sum(entry["event"].startswith("statistics refused") for entry in logs) == 1


async def test_flapping_statistics_stop_purging(harness, upstream):
    for turn in range(30):
        upstream.models["m"].successes["1"] = (100, 5000)[turn % 2] + turn
        await harness.poll()
        if turn == 15:
            await harness.infer()
    assert (await harness.infer()).status == "hit"


@pytest.mark.over_routes
async def test_a_new_revision_retires_answers(harness, upstream):
    await harness.infer()
    upstream.weights = b"w2:"
    harness.change_rule(revision="next")
    assert (await harness.infer()).output == b"w2:x"


@pytest.mark.over_routes
async def test_a_purge_counts_while_caching_is_off(harness, upstream):
    upstream.script(Step(gate=(gate := Gate())))
    early = harness.infer()
    await gate.reached()
    harness.change_rule(cache=False)
    upstream.weights = b"w2:"
    harness.purge()
    harness.change_rule()
    gate.open()
    await early
    assert (await harness.infer()).output == b"w2:x"


@pytest.mark.over_routes
async def test_shadow_forwards_everything_and_counts(harness, upstream):
    harness.change_rule(cache="shadow")
    results = [await harness.infer(request_for(data)) for data in (b"a", b"a", b"b")]
    upstream.weights = b"w2:"
    results += [await harness.infer(request_for(b"a")) for _ in range(2)]
    assert {(result.status, result.reason) for result in results} == {("bypass", "shadow")}
    assert (results[-2].output, len(upstream.inferences)) == (b"w2:a", 5)
    shadow = harness.counts().shadow
    assert (shadow.lookups, shadow.hits, shadow.differed) == (5, 3, 1)
    assert shadow.seconds_saved > 0
