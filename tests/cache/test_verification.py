"""Each verdict of verification, and when it runs."""

import itertools

import pytest
from grpc import StatusCode

from tests.support.harness import Harness, request_for
from tests.support.internals import COOL_OFF_SECONDS
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step, weights_then_input

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]
BY_ONE_DIFFERENCE = pytest.mark.not_over("chat", why="there, one difference is taken for drift")


@pytest.fixture
async def harness(upstream):
    async with Harness(upstream, rule={"ttl": "never"}) as running:
        await running.infer()
        yield running


async def due_hit(harness, data=b"x", **options):
    harness.clock.advance(30)
    assert (await harness.infer(request_for(data), **options)).status == "hit"
    await harness.verified()


async def test_at_most_once_an_interval_with_the_callers_metadata(harness, upstream):
    metadata = [("authorization", "a")]
    harness.purge()
    await harness.infer(metadata=metadata)
    for _ in range(9):
        harness.clock.advance(10)
        await harness.infer(metadata=metadata)
        await harness.verified()
    assert harness.counts().verifications == {"same": 3}
    assert len(upstream.inferences) == 5
    assert metadata[0] in upstream.inferences[-1].metadata


@BY_ONE_DIFFERENCE
async def test_the_oldest_answer_does_not_starve_one_that_is_never_first(harness, upstream):
    harness.clock.advance(1)
    await harness.infer(request_for(b"y"))
    upstream.models["m"].compute = lambda r, w: weights_then_input(
        r, w if r.raw_input_contents[0] == b"x" else b"w2:"
    )
    await due_hit(harness)
    await harness.infer(request_for(b"y"))
    await due_hit(harness)
    assert harness.counts().verifications == {"same": 1, "changed": 1}


async def test_never(harness, upstream):
    harness.change_rule(ttl="never", verify_every="never")
    await upstream.stop()
    await harness.poll()
    await upstream.start()
    await harness.poll()
    await due_hit(harness)
    assert len(upstream.inferences) == 1


async def test_an_error_is_inconclusive(harness, upstream):
    upstream.script(Step(code=StatusCode.INTERNAL))
    await due_hit(harness)
    assert (harness.counts().verifications, harness.counts().rotations) == ({"inconclusive": 1}, {})


@pytest.mark.parametrize(("pause", "reason"), [(0, "nondeterministic"), (400, None)])
@BY_ONE_DIFFERENCE
async def test_three_changes_suspend_only_within_ten_minutes(harness, upstream, pause, reason):
    for weights in (b"w2:", b"w3:", b"w4:"):
        upstream.weights = weights
        harness.clock.advance(pause)
        await due_hit(harness)
        result = await harness.infer()
        assert result.output == weights + b"x"
    assert result.reason == reason


@pytest.mark.parametrize(
    "cure",
    ["cool-off", "purge", pytest.param("reload", marks=pytest.mark.kserve_only("no statistics"))],
)
@BY_ONE_DIFFERENCE
async def test_what_lifts_a_suspension(harness, upstream, cure):
    serial = itertools.count()
    upstream.models["m"].compute = lambda r, _: weights_then_input(r, b"%d" % next(serial))
    await due_hit(harness)
    harness.clock.advance(COOL_OFF_SECONDS - 1)
    await harness.poll()
    assert (await harness.infer()).reason == "nondeterministic"
    if cure == "cool-off":
        harness.clock.advance(1)
    elif cure == "purge":
        harness.purge()
    else:
        upstream.models["m"] = ScriptedModel()
    await harness.poll()
    assert (await harness.infer()).status == "miss"
    assert harness.counts().rotations[cure] == 1


@BY_ONE_DIFFERENCE
async def test_an_old_answer_is_not_hidden_by_a_newer_one(harness, upstream):
    upstream.weights = b"w2:"
    harness.clock.advance(1)
    await harness.infer(request_for(b"new"))
    await harness.infer()
    await due_hit(harness, b"new")
    assert (await harness.infer()).output == b"w2:x"


@BY_ONE_DIFFERENCE
async def test_an_oldest_answer_that_never_changes_does_not_hide_the_rest(harness, upstream):
    harness.clock.advance(1)
    await harness.infer(request_for(b"other"))
    upstream.models["m"].compute = lambda request, _: weights_then_input(
        request, b"w1:" if request.raw_input_contents == [b"x"] else b"w2:"
    )
    for _ in range(2):
        await harness.infer()
        await due_hit(harness, b"other")
    assert (await harness.infer(request_for(b"other"))).output == b"w2:other"


async def test_an_answer_of_an_earlier_revision_purges_nothing(harness, upstream):
    await harness.infer()
    upstream.weights = b"w2:"
    harness.change_rule(ttl="never", revision="next")
    await harness.infer()
    await due_hit(harness)
    assert harness.counts().verifications == {"same": 1}


async def test_a_purge_between_the_questions_is_inconclusive(harness, upstream):
    upstream.weights = b"w2:"
    upstream.script(Step(gate=(gate := Gate())))
    harness.clock.advance(30)
    await harness.infer()
    await gate.reached()
    upstream.weights = b"w3:"
    harness.purge()
    gate.open()
    await harness.verified()
    assert harness.counts().verifications == {"inconclusive": 1}


@pytest.mark.kserve_only("an HTTP server that was up is not polled")
async def test_the_first_hit_after_a_reconnection(harness, upstream):
    await upstream.stop()
    await harness.poll()
    assert (await harness.infer()).status == "hit"
    upstream.weights = b"w2:"
    await upstream.start()
    await harness.poll()
    await harness.infer()
    await harness.verified()
    assert (await harness.infer()).output == b"w2:x"


@pytest.mark.parametrize("versions", [("1",), ("2",)], ids=["same-version", "new-version"])
@pytest.mark.not_over("as-it-came", why="each replica has its own REST port")
@BY_ONE_DIFFERENCE
async def test_a_replica_joins_with_other_weights(upstream, versions):
    hosts = {"pods": ["127.0.0.1"]}
    async with (
        ScriptedUpstream(weights=b"w2:", host="127.0.0.2", port=upstream.port) as newcomer,
        Harness(f"pods:{upstream.port}", hosts=hosts) as harness,
    ):
        await harness.infer()
        hosts["pods"].append(newcomer.host)
        await harness.poll()
        await harness.infer()
        for _ in range(2):
            await harness.verified()
            assert (await harness.infer()).reason == "replicas-differ"
            harness.clock.advance(2)
            await harness.poll()
        await harness.verified()

        upstream.weights = b"w2:"
        upstream.models["m"].versions = newcomer.models["m"].versions = versions
        harness.clock.advance(2)
        await harness.poll()
        await harness.verified()
        result = await harness.infer()
        assert (result.status, result.output) == ("miss", b"w2:x")
        assert harness.counts().rotations["rollout"] == 1


@BY_ONE_DIFFERENCE
async def test_replicas_that_differ_from_the_start_and_after_a_purge(upstream):
    async with ScriptedUpstream(weights=b"w2:") as other, Harness(upstream, other) as harness:
        for _ in range(2):
            assert [(await harness.infer()).status for _ in range(2)] == ["miss", "hit"]
            await harness.verified()
            assert (await harness.infer()).reason == "replicas-differ"
            harness.purge()
