"""Answers by a near neighbour: what they never cross, and what they are never taken for."""

import asyncio
import contextlib
import random
import re
import threading

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

from infercache.cli.main import main
from infercache.config import reuse
from infercache.transport.methods import MODEL_INFER
from infercache_backends.vectors.index import VectorIndex
from infercache_protos import admin, inference
from tests.capacity.calls import ask as ask_admin
from tests.status.test_page import cards_in, fetch, page_of
from tests.stores.patience import patient_disk  # noqa: F401
from tests.support import internals
from tests.support.harness import Harness, either_encoding
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step, until

pytestmark = pytest.mark.both_front_ends

HERE, NEAR, NEARER, FAR = [1, 2, 3], [1, 2, 3.1], [1, 2, 3.01], [3, -2, 1]


class Dice(random.Random):
    """A would-be hit is audited only while `audit` is set."""

    audit = False

    def random(self):
        return 0.0 if self.audit else 1.0


@pytest.fixture(autouse=True)
def dice(monkeypatch):
    dice = Dice()
    internals.draw_audits_from(monkeypatch, dice)
    return dice


@pytest.fixture(autouse=True)
def patient_search(monkeypatch):
    """An embedding or a search that is late makes a miss, and on a busy machine any can be."""
    internals.set_seconds(monkeypatch, "embedding", 30.0)
    internals.set_seconds(monkeypatch, "search", 30.0)


def ask(vector, *, typed=False, other=0, shape=None, model="m", **fields):
    request = inference.ModelInferRequest(model_name=model, **fields)
    values = np.array(vector, np.float32, ndmin=2)
    for name, data in (("x", values), ("other", np.full((len(values), 1), other, np.float32))):
        dims = shape if shape and name == "x" else data.shape
        tensor = request.inputs.add(name=name, datatype="FP32", shape=dims)
        if typed:
            tensor.contents.fp32_contents.extend(data.flat)
        else:
            request.raw_input_contents.append(data.tobytes())
    return request


def echo(request, _weights):
    x, raw = request.inputs[0], request.raw_input_contents
    data = raw[0] if raw else np.array(x.contents.fp32_contents, np.float32).tobytes()
    reply = inference.ModelInferResponse(raw_output_contents=[data])
    reply.outputs.add(name="y", datatype="FP32", shape=x.shape)
    return reply


def floats(vector):
    return np.array(vector, np.float32).tobytes()


@contextlib.asynccontextmanager
async def gateway(rule=None, settings=None, **how):
    upstream = ScriptedUpstream(())
    for name in ("m", "embedder"):
        upstream.models[name] = ScriptedModel(("1", "2"), {"max_batch_size": 8}, echo)
    how = {"input": "x", "max_distance": 0.2, **how}
    rules = [{"match": "m", "similar": how, "verify_every": "never", **(rule or {})}]
    async with (
        upstream,
        Harness(upstream, models=[*rules, {"match": "*"}], **(settings or {})) as harness,
    ):
        harness.upstream = upstream
        yield harness


async def statuses(harness, *vectors, **options):
    return [(await harness.infer(ask(vector), **options)).status for vector in vectors]


@either_encoding
@pytest.mark.parametrize(("metric", "distance"), [("l2", 0.1), ("cosine", 1.2222e-4)])
async def test_a_near_request_gets_its_neighbours_answer(typed, metric, distance):
    async with gateway(metric=metric) as harness:
        first, near, far, again = [
            await harness.infer(ask(vector, typed=typed, id=str(at)))
            for at, vector in enumerate([HERE, NEAR, FAR, HERE])
        ]
        assert len(harness.upstream.inferences) == 2
    assert [r.status for r in (first, near, far, again)] == ["miss", "similar", "miss", "hit"]
    assert (near.output, near.reply.id) == (floats(HERE), "1")
    assert float(near.trailers["infercache-distance"]) == pytest.approx(distance, rel=0.01)


@pytest.mark.parametrize("rows", [False, True])
@either_encoding
async def test_nothing_else_may_differ(typed, rows):
    async with gateway({"rows": rows}) as harness:

        async def status(vector, metadata=(), **fields):
            request = ask(vector, typed=typed, **fields)
            return (await harness.infer(request, metadata=metadata)).status

        assert await status(HERE) == "miss"
        for change in (
            {"metadata": [("x-tenant", "a")]},
            {"metadata": [("x-tenant", "b")]},
            {"metadata": [("authorization", "b")]},
            {"parameters": {"k": {"int64_param": 1}}},
            {"other": 1e-6},
            {"outputs": [{"name": "y"}]},
            {"model_version": "1"},
        ):
            seen = [await status(vector, **change) for vector in (NEAR, NEARER)]
            assert seen == ["miss", "similar"], change
        assert await status(NEAR) == "similar"
        harness.purge()
        assert await status(NEAR) == "miss"


async def test_an_approximate_answer_is_stored_in_no_tier(tmp_path):
    tiers = {"caches": {"disk": {"path": tmp_path, "size": "64MiB"}}, "tiers": ["local", "disk"]}
    async with gateway(settings=tiers) as harness:
        assert await statuses(harness, HERE, NEAR, NEAR) == ["miss", "similar", "similar"]
    async with gateway(settings=tiers) as harness:
        assert await statuses(harness, HERE) == ["hit"]
        result = await harness.infer(ask(NEAR), control="exact")
        assert (result.status, result.output) == ("miss", floats(NEAR))


async def test_exact_callers_and_those_who_join_them_get_the_upstreams_answer():
    async with gateway() as harness:
        await harness.infer(ask(HERE))
        gate = harness.upstream.hold()
        calls = [harness.infer(ask(NEAR), control="exact") for _ in range(2)]
        await until(lambda: harness.counts().similar.lookups == 3)
        assert await statuses(harness, NEAR) == ["similar"]
        gate.open()
        results = await asyncio.gather(*calls)
        assert sorted(result.status for result in results) == ["coalesced", "miss"]
        assert {result.output for result in results} == {floats(NEAR)}
        assert await statuses(harness, NEARER, control="no-cache") == ["miss"]


@pytest.mark.parametrize("metric", ["cosine", "l2"])
async def test_unusable_vectors_are_forwarded(metric):
    async with gateway(metric=metric, max_distance=1e30) as harness:
        await harness.infer(ask(HERE))
        odd = [[np.nan, 2, 3], [0, 0, 0], [np.inf, 2, 3], [3e38, 2, 3], [1, 2], [1, 2, 3, 4], []]
        assert set(await statuses(harness, *odd)) == {"miss"}
        assert (await harness.infer(ask([1, 2], shape=[1, 3]))).status != "similar"
        assert harness.vectors_indexed() == 3


async def test_a_whole_batch_is_not_one_vector():
    async with gateway() as harness:
        assert await statuses(harness, [HERE] * 8, [*[HERE] * 7, FAR]) == ["miss", "miss"]


async def test_rows_are_answered_by_their_own_neighbours():
    async with gateway({"rows": True}) as harness:
        await harness.infer(ask(HERE))
        mixed = await harness.infer(ask([NEAR, FAR, HERE]))
        assert (mixed.status, mixed.output) == ("similar", floats([HERE, FAR, HERE]))
        sent = inference.ModelInferRequest.FromString(harness.upstream.inferences[-1].message)
        assert sent.raw_input_contents[0] == floats(FAR)
        assert await statuses(harness, [3, -2, 1.1]) == ["similar"]
        exact = await harness.infer(ask([NEAR, FAR]), control="exact")
        assert (exact.status, exact.output) == ("partial", floats([NEAR, FAR]))


@pytest.mark.parametrize(
    ("how", "vector", "differed"),
    [
        ({}, [1, 2, 3.0001], 0),
        ({}, NEAR, 1),
        ({"tolerance": {"atol": 0.2}}, NEAR, 0),
        ({"agree": "equal"}, [1, 2, 3.0001], 1),
        ({"agree": "argmax"}, NEAR, 0),
        ({"agree": "argmax"}, [1, 2.6, 2.5], 1),
    ],
)
async def test_an_audit_gets_the_exact_answer_and_judges_the_neighbour(dice, how, vector, differed):
    dice.audit = True
    async with gateway(**how) as harness:
        await harness.infer(ask(HERE))
        assert (await harness.infer(ask(vector))).output == floats(vector)
        counts = harness.counts().similar
        assert (counts.audits, counts.audits_differed) == (1, differed)


@pytest.mark.parametrize("rows", [False, True])
async def test_an_audit_counts_though_its_answer_is_not_stored(dice, rows):
    dice.audit = True
    async with gateway({"max_entries": 1, "when_full": "keep", "rows": rows}) as harness:
        await harness.infer(ask(HERE))
        assert (await harness.infer(ask(NEAR))).reason == "full"
        assert harness.counts().similar.audits_differed == 1


async def test_a_refusal_is_a_disagreement_and_an_outage_is_not(dice):
    dice.audit = True
    async with gateway() as harness:
        await harness.infer(ask(HERE))
        for code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAVAILABLE):
            harness.upstream.script(Step(code=code), Step(code=code))
            assert (await harness.infer(ask(NEAR))).code == code
            harness.upstream.forget_script()
            counts = harness.counts().similar
            assert (counts.audits, counts.audits_differed) == (1, 1)


def negated(request, weights):
    reply = echo(request, weights)
    reply.raw_output_contents[0] = (-np.frombuffer(reply.raw_output_contents[0], "f4")).tobytes()
    return reply


async def due_similar(harness, vector=NEAR, **options):
    harness.clock.advance(30)
    assert await statuses(harness, vector, **options) == ["similar"]
    await harness.verified()


@pytest.mark.parametrize("rows", [False, True])
async def test_similar_replies_alone_bring_new_weights_to_light(rows):
    async with gateway({"rows": rows, "verify_every": "30s"}) as harness:
        await harness.infer(ask(HERE))
        await due_similar(harness)
        harness.upstream.models["m"].compute = negated
        await harness.infer(ask(FAR))
        await due_similar(harness)
        assert harness.counts().verifications == {"same": 1, "changed": 1}
        assert (await harness.infer(ask(NEAR))).output == floats(np.negative(NEAR))


async def test_a_neighbour_is_verified_with_its_callers_metadata_even_after_an_outage():
    async with gateway({"verify_every": "30s"}) as harness:
        ours, theirs = [("authorization", "ours")], [("authorization", "theirs")]
        for metadata in (theirs, ours):
            await harness.infer(ask(HERE), metadata=metadata)
        harness.upstream.script(Step(code=grpc.StatusCode.UNAVAILABLE))
        harness.upstream.models["m"].compute = negated
        for _ in range(2):
            await due_similar(harness, metadata=ours)
            assert ours[0] in harness.upstream.inferences[-1].metadata
        assert harness.counts().verifications == {"inconclusive": 1, "changed": 1}


async def test_few_large_requests_are_kept_and_they_go_with_their_entries():
    async with gateway({"verify_every": "30s"}, metric="l2") as harness:
        await statuses(harness, *([number] * 1024 for number in range(1, 21)))
        assert (harness.vectors_indexed(), harness.requests_kept_to_verify()) == (20, 3)
        harness.purge()
        harness.sweep_memory()
        assert (harness.requests_kept_to_verify(), harness.memory_used()) == (0, 0)


async def test_a_budget_serves_nothing_without_evidence():
    async with gateway(max_error=0.05) as harness:
        assert await statuses(harness, HERE, NEAR, NEARER) == ["miss"] * 3


async def test_the_index_follows_the_store_and_counts_against_it():
    async with gateway({"max_entries": 2, "ttl": "1m"}, metric="l2") as harness:
        # The zero vector is not indexed. It must be the cheapest, or it could escape eviction.
        harness.set_cost(0.001)
        await harness.infer(ask([0] * 1000))
        plain = harness.memory_used()
        harness.set_cost(1.0)
        await harness.infer(ask([1] * 1000))
        assert harness.memory_used() - 2 * plain > 4000
        await statuses(harness, *([n] * 1000 for n in range(2, 6)))
        assert harness.vectors_indexed() == harness.entries_in_memory() == 2
        for end_them in (lambda: harness.clock.advance(61), harness.purge):
            assert await statuses(harness, HERE, NEAR) == ["miss", "similar"]
            end_them()
            assert await statuses(harness, NEAR, control="only-if-cached") == ["miss"]
            harness.sweep_memory()
            assert (harness.vectors_indexed(), harness.memory_used()) == (0, 0)


async def test_an_unpinned_entry_is_not_charged_for_the_vector_that_it_lost():
    async with gateway() as harness:
        stored = harness.keys_put_in_memory()
        await harness.infer(ask(HERE))
        (key,) = stored
        entry = harness.pin_and_unpin_in_memory(key)
        assert (harness.vectors_indexed(), entry.attached) == (0, 0)


async def test_a_blocked_search_stalls_nothing_and_does_not_outlive_a_purge(monkeypatch):
    entered, release, search = threading.Event(), threading.Event(), VectorIndex.nearest

    def blocked(*arguments):
        entered.set()
        release.wait(20)
        return search(*arguments)

    monkeypatch.setattr(VectorIndex, "nearest", blocked)
    async with gateway() as harness:
        await harness.infer(ask(HERE))
        waiting = harness.infer(ask(NEAR))
        await until(entered.is_set)
        assert await statuses(harness, HERE) == ["hit"]
        assert (await harness.infer(ask(HERE, model="embedder"))).status == "miss"
        internals.set_seconds(monkeypatch, "search", 0.01)
        assert await statuses(harness, NEARER) == ["miss"]
        assert not waiting.done()
        harness.purge()
        release.set()
        assert (await waiting).output == floats(NEAR)


async def test_an_embedder_that_hangs_costs_only_the_hit(monkeypatch):
    gate = Gate()

    async def hold_the_embedder(context):
        """By name, because the two calls may arrive in either order."""
        request = inference.ModelInferRequest.FromString(await context.read())
        if request.model_name == "embedder":
            await gate.pass_through()
        reply = echo(request, b"")
        reply.model_name, reply.model_version = request.model_name, "2"
        await context.write(reply.SerializeToString())

    internals.set_seconds(monkeypatch, "embedding", 0.2)
    async with gateway(embed_with="embedder") as harness:
        harness.upstream.handlers[MODEL_INFER] = hold_the_embedder
        assert (await harness.infer(ask(HERE))).output == floats(HERE)
        await gate.reached()
        assert harness.counts().similar.unusable == 1
        gate.open()


async def test_vectors_of_different_embeddings_are_never_compared():
    def two_outputs(request, weights):
        reply = echo(request, weights)
        reply.outputs.add().CopyFrom(reply.outputs[0])
        reply.outputs[1].name = "z"
        reply.raw_output_contents.append(reply.raw_output_contents[0])
        return reply

    how = {"input": "x", "max_distance": 0.2, "embed_with": "embedder", "embed_output": "y"}
    async with gateway(**how) as harness:
        harness.upstream.models["embedder"].compute = two_outputs
        assert await statuses(harness, HERE, NEAR) == ["miss", "similar"]
        harness.purge("embedder")
        assert await statuses(harness, NEAR) == ["miss"]
        harness.change_rule(match="m", similar=how)
        assert await statuses(harness, FAR, [3, -2, 1.1]) == ["miss", "similar"]
        harness.change_rule(match="m", similar=how | {"embed_output": "z"})
        assert await statuses(harness, [3, -2, 1.1]) == ["miss"]


async def test_the_figures_are_in_the_metrics_and_on_the_page(dice):
    async with gateway() as harness:
        await statuses(harness, HERE, NEAR, [0, 0, 0])
        dice.audit = True
        await statuses(harness, NEARER, [1, 2, 3.0001])
        _, scrape = await fetch(harness, "/metrics")
        card = cards_in(await page_of(harness))["m"]
    assert "Similar hits 25.0% Threshold 0.2 Audited error 50.0%" in card
    assert dict(re.findall(r"(?m)^infercache_similar_(\w+)\{.*\} (.*)", scrape)) == {
        "lookups_total": "4.0",
        "hits_total": "1.0",
        "unusable_total": "1.0",
        "audits_total": "2.0",
        "audits_differed_total": "1.0",
        "threshold": "0.2",
    }


async def test_warming_stores_a_request_that_a_neighbour_could_answer():
    async with gateway() as harness:
        for vector, status in [(HERE, "miss"), (NEAR, "miss"), (NEAR, "hit")]:
            asked = admin.WarmRequest(call={"request": ask(vector)})
            result = await ask_admin(harness, "Warm", asked)
            assert admin.WarmResponse.FromString(result.body).status == status


async def test_explain_mentions_a_neighbour_unless_the_call_is_exact():
    async with gateway() as harness:
        for metadata in ([], [{"name": "cache-control", "value": "exact"}]):
            asked = admin.ExplainRequest(call={"request": ask(HERE), "metadata": metadata})
            result = await ask_admin(harness, "Explain", asked)
            said = admin.ExplainResponse.FromString(result.body).explanation
            assert ("`similar`" in said) == (not metadata)


@pytest.mark.parametrize("name", ["embedder", "embeder"])
async def test_check_says_that_the_embedder_is_not_served(name):
    async with gateway(embed_with=name) as harness:
        report = harness.report()
        assert await statuses(harness, HERE) == ["miss"]
    assert not report.refused
    assert ("does not serve" in report.explanation) == (name == "embeder")


def test_check_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(reuse, "find_spec", lambda _name: None)
    file = tmp_path / "config.yaml"
    file.write_text("models: [{match: m, similar: {input: x, max_error: 0.02}}]")
    result = CliRunner().invoke(main, ["check", "--upstream", "127.0.0.1:1", "--config", str(file)])
    assert result.exit_code == 2
    assert "pip install '.[similar]'" in result.output
