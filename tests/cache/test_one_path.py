"""Whole answers, rows and similar answers are refused, filled and counted by the same rules."""

import asyncio
from types import SimpleNamespace

import grpc
import pytest

from infercache.protocol.digest import HASHERS, HASHES
from infercache.transport.methods import MODEL_INFER
from infercache_protos import admin, inference
from loadtest.testbed.redis import Redis
from tests.cache.test_explain import explained
from tests.capacity.calls import ask as ask_admin
from tests.reuse.test_similar import HERE, ask, echo, floats, gateway, patient_search  # noqa: F401
from tests.stores.patience import TIMEOUTS, patient_disk  # noqa: F401
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step

pytestmark = pytest.mark.both_front_ends

RULE = {"ttl": "100s", "verify_every": "never"}
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def uneven_rows(request, _weights):
    """Each byte is a row. A capital's output is wider, and the rest of its batch is padded."""
    rows = request.raw_input_contents[0]
    width = 1 if rows.islower() else 2
    data = b"".join(bytes([row]) * width for row in rows)
    reply = inference.ModelInferResponse(raw_output_contents=[data])
    reply.outputs.add(name="y", datatype="UINT8", shape=[len(rows), width])
    return reply


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        server.models["m"] = ScriptedModel(config={"max_batch_size": 8}, compute=uneven_rows)
        yield server


@pytest.fixture
async def with_rows_of_two_widths(upstream):
    async with Harness(upstream, rule=RULE | {"rows": True}) as harness:
        for row in (b"a", b"W"):
            assert (await harness.infer(request_for(row))).status == "miss"
        yield harness


async def test_rows_that_do_not_fit_never_run_the_model_if_only_cached(
    with_rows_of_two_widths, upstream
):
    for _ in range(2):
        result = await with_rows_of_two_widths.infer(request_for(b"aW"), control="only-if-cached")
        assert (result.code, len(upstream.inferences)) == (grpc.StatusCode.NOT_FOUND, 2)


async def test_explain_knows_that_rows_did_not_fit(with_rows_of_two_widths):
    harness, batch = with_rows_of_two_widths, request_for(b"aW")
    await harness.infer(batch, control="only-if-cached")
    async with AsyncClient(harness.gateway.admin_address) as admin_client:
        said, result = await explained(admin_client, batch), await harness.infer(batch)
    assert (said.status, said.reason) == (result.status, result.reason) == ("bypass", "rows-differ")


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ("Request for unknown model: 'unrestricted-chat' is not ready", False),
        ("the backend said: This protocol is restricted", False),
        ("This protocol is restricted, expecting header 'triton-grpc-protocol-key'", True),
    ],
)
async def test_only_tritons_own_refusal_ends_stale_if_error(upstream, rows, text, is_refusal):
    async with Harness(upstream, rule=RULE | {"rows": rows, "stale_if_error": "1h"}) as harness:
        stored = await harness.infer()
        harness.clock.advance(101)
        for details in (text, "down"):
            upstream.forget_script()
            upstream.script(*[Step(code=UNAVAILABLE, details=details)] * 8)
            result = await harness.infer()
            if is_refusal:
                assert (result.code, result.details) == (UNAVAILABLE, details)
            else:
                assert (result.status, result.body) == ("stale", stored.body)


@pytest.fixture(params=["disk", "redis"])
def stores(request, tmp_path):
    if request.param == "disk":
        yield {"caches": {"disk": {"path": tmp_path / "cache"}}, "tiers": ["local", "disk"]}
    else:
        with Redis() as redis:
            yield {"caches": {"redis": redis.settings | TIMEOUTS}, "tiers": ["local", "redis"]}


async def seconds_saved(harness):
    stats = await ask_admin(harness, "Stats", admin.StatsRequest())
    (model,) = admin.StatsResponse.FromString(stats.body).models
    return model.seconds_saved


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.over_routes
async def test_a_hit_after_a_restart_saves_what_it_saved_before(upstream, stores, rows):
    saved, batch = [], request_for(b"abc")
    for statuses in (["miss", "hit"], ["hit"]):
        async with Harness(upstream, rule=RULE | {"rows": rows}, **stores) as harness:
            assert [(await harness.infer(batch)).status for _ in statuses] == statuses
            saved.append(await seconds_saved(harness))
    assert saved[0] > 0
    assert saved[1] == pytest.approx(saved[0])


@pytest.mark.parametrize("key_hash", ["blake3", "sha256", "xxh3"])
@pytest.mark.parametrize("metadata", [(), (("x-tenant", "blue"),)], ids=["bare", "keyed header"])
@pytest.mark.grpc_only("REST also hashes the JSON text of a tensor, to skip parsing it again")
@pytest.mark.parametrize("size", [50_000, 300_000], ids=["whole", "as it arrives"])
async def test_a_miss_hashes_its_tensors_once(monkeypatch, metadata, key_hash, size):
    sizes, hash_bytes = [], HASHES[key_hash]

    def measured(data):
        sizes.append(len(data))
        return hash_bytes(data)

    def new_hasher():
        parts = []
        return SimpleNamespace(update=parts.append, digest=lambda: measured(b"".join(parts)))

    monkeypatch.setitem(HASHES, key_hash, measured)
    monkeypatch.setitem(HASHERS, measured, new_hasher)
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, rule=RULE, key_hash=key_hash) as harness,
    ):
        sizes.clear()
        assert (await harness.infer(request_for(bytes(size)), metadata=metadata)).status == "miss"
    assert sum(sizes) // size == 1


async def test_a_fill_that_lands_during_a_search_for_neighbours_is_a_hit():
    gates, models_run = [Gate(), Gate()], []

    async def hold_each_embedding(context):
        request = inference.ModelInferRequest.FromString(await context.read())
        models_run.append(request.model_name)
        if request.model_name == "embedder":
            await gates[models_run.count("embedder") - 1].pass_through()
        reply = echo(request, b"")
        reply.model_name, reply.model_version = request.model_name, "2"
        await context.write(reply.SerializeToString())

    async with gateway(embed_with="embedder") as harness:
        # With the embedder not cached, each caller waits for an embedding of its own.
        rules = harness.settings.models[:1]
        harness.gateway.reload(harness.settings.model_copy(update={"models": rules}))
        harness.upstream.handlers[MODEL_INFER] = hold_each_embedding
        calls = []
        for gate in gates:
            calls.append(harness.infer(ask(HERE)))
            await gate.reached()
        for gate, call in zip(gates, calls, strict=True):
            gate.open()
            await call
        results = await asyncio.gather(*calls)
    assert [each.output for each in results] == [floats(HERE)] * 2
    assert ([each.status for each in results], models_run.count("m")) == (["miss", "hit"], 1)
