"""`explain` foretells the call, under every kind of rule and whatever came before."""

import random

import numpy as np
import pytest

from infercache_protos import admin, inference
from tests.capacity.calls import pin
from tests.reuse.test_similar import dice, patient_search  # noqa: F401
from tests.support.harness import AsyncClient, Harness
from tests.support.scripted import ScriptedModel, ScriptedUpstream

pytestmark = pytest.mark.both_front_ends

STALE = {"stale_while_refresh": "60s", "stale_if_error": "120s"}
ROWS, STEPS, ROUND = {"rows": True}, {"steps": True}, {"normalize": {"round": 0}}
SIMILAR = {"similar": {"input": "x", "metric": "l2", "max_distance": 0.3}}
# The model that is called, its rule, and the rule of the others.
KINDS = {
    "plain": ("m", {}, {}),
    "shadow": ("m", {"cache": "shadow"}, {}),
    "not enabled": ("m", {"cache": False}, {}),
    "stale": ("m", STALE, {}),
    "stale if error": ("m", {"stale_if_error": "120s"}, {}),
    "growing ttl": ("m", {"max_ttl": "400s"}, {}),
    "rows": ("m", ROWS, {}),
    "rows, stale": ("m", ROWS | STALE, {}),
    "rows, shadow": ("m", ROWS | {"cache": "shadow"}, {}),
    "rows that do not fit": ("uneven", ROWS, {}),
    "rows that do not fit, stale": ("uneven", ROWS | STALE, {}),
    "rows that do not split": ("summed", ROWS, {}),
    "rows of a ragged model": ("ragged", ROWS, {}),
    "rows of an unbatched model": ("unbatched", ROWS, {}),
    "normalize": ("m", ROUND, {}),
    "normalize, rows, stale": ("m", ROUND | ROWS | STALE, {}),
    "similar": ("m", SIMILAR, {}),
    "similar, stale": ("m", SIMILAR | STALE, {}),
    "similar, rows": ("m", SIMILAR | ROWS, {}),
    "steps": ("chain", STEPS, {}),
    "steps, stale": ("chain", STEPS | STALE, STALE),
    "steps alone": ("chain", STEPS | {"cache": False}, {}),
    "steps by rows": ("chain", STEPS, ROWS),
    "steps not enabled": ("chain", STEPS, {"cache": False}),
    "steps, normalize": ("chain", STEPS | ROUND, {}),
}
CONTROLS = [
    *[None] * 6,
    *["only-if-cached"] * 2,
    *("no-cache", "no-store", "exact", "max-age=30", "max-age=0"),
    *("only-if-cached, max-age=30", "only-if-cached, no-store", "only-if-cached, exact"),
    "only-if-cached, no-cache",
]
VALUES = [1.0, 1.1, 2.0, 7.0]
MAX_BATCH = 3
TURNS = 60
EXPLAIN = "/infercache.admin.v1.Admin/Explain"
TENANT = (("x-tenant", "blue"),)


def of_floats(function):
    def compute(request, _weights):
        x = np.frombuffer(request.raw_input_contents[0], np.float32).reshape(-1, 1)
        y = function(x)
        reply = inference.ModelInferResponse(raw_output_contents=[y.tobytes()])
        reply.outputs.add(name="y", datatype="FP32", shape=y.shape)
        return reply

    return compute


def models():
    def tensor(name, **more):
        return [{"name": name, "data_type": "TYPE_FP32", "dims": [1], **more}]

    config = {"max_batch_size": MAX_BATCH, "input": tensor("x"), "output": tensor("y")}
    steps = [
        {"model_name": name, "model_version": -1, "input_map": {"x": x}, "output_map": {"y": y}}
        for name, x, y in [("m", "x", "between"), ("second", "between", "y")]
    ]
    double = of_floats(lambda x: 2 * x)
    described = {
        "m": (config, double),
        "second": (config, double),
        "chain": (config | {"ensemble_scheduling": {"step": steps}}, of_floats(lambda x: 4 * x)),
        "uneven": (config, of_floats(lambda x: x.repeat(int(x.max()), axis=1))),
        "summed": (config, of_floats(lambda x: x.sum(keepdims=True))),
        "ragged": (config | {"input": tensor("x", allow_ragged_batch=True)}, double),
        "unbatched": ({}, double),
    }
    return {name: ScriptedModel(config=c, compute=f) for name, (c, f) in described.items()}


def request_of(model, rows, version=""):
    data = np.array(rows, np.float32).tobytes()
    request = inference.ModelInferRequest(
        model_name=model, model_version=version, raw_input_contents=[data]
    )
    request.inputs.add(name="x", datatype="FP32", shape=[len(rows), 1])
    return request


def some_request(chance, model):
    size = chance.choice([1, 1, 1, 1, 2, 2, 2, 3, MAX_BATCH + 1])
    version = chance.choice([""] * 10 + ["1", "9"])
    return request_of(model, chance.choices(VALUES, k=size), version)


async def explained(admin_client, request, metadata=()):
    headers = [{"name": name, "value": value} for name, value in metadata]
    call = admin.ClientCall(request=request, metadata=headers)
    result = await admin_client.call(EXPLAIN, admin.ExplainRequest(call=call))
    assert result.body is not None, result.details
    return admin.ExplainResponse.FromString(result.body)


async def cache_each_row(harness, request, metadata):
    """Whether a row that is not cached will fit those that are, only the model can say."""
    for row in np.frombuffer(request.raw_input_contents[0], np.float32):
        alone = request_of(request.model_name, [row], request.model_version)
        await harness.infer(alone, metadata=metadata, control="no-cache")


def allowed(said, rule):
    """Neighbours and later steps are only known by running a model."""
    statuses = {said.status}
    if "similar" in rule and said.status in ("miss", "partial"):
        statuses.add("similar")
    if "steps" in rule and said.status == "miss":
        statuses.add("partial")
    return statuses


@pytest.mark.parametrize("kind", KINDS)
async def test_explain_foretells_the_call(kind):
    (model, rule, others), chance = KINDS[kind], random.Random(kind)
    always = {"ttl": "100s", "verify_every": "never"}
    rules = [{"match": f"{model}*", **always, **rule}, {"match": "*", **always, **others}]
    upstream, history = ScriptedUpstream(()), []
    upstream.models = models()
    requests = [some_request(chance, model) for _ in range(7)]
    requests.append(request_of(model, VALUES[1:3]))
    async with (
        upstream,
        Harness(upstream, models=rules) as harness,
        AsyncClient(harness.gateway.admin_address) as admin_client,
    ):
        for turn in range(TURNS):
            if turn == TURNS // 2:
                history += [f"pin: {(await pin(harness, each)).code}" for each in requests[:3]]
            request, control = chance.choice(requests), chance.choice(CONTROLS)
            metadata = TENANT if chance.random() < 0.1 else ()
            if model in ("uneven", "summed"):
                await cache_each_row(harness, request, metadata)
            # No age falls within the jitter of a TTL, which differs from run to run.
            harness.clock.advance(chance.choice([0] * 6 + [20, 40, 120]))
            if chance.random() < 0.04:
                harness.purge(model)
                history.append("purge")
            await harness.tend_pins()
            await harness.filled()
            metadata += (("cache-control", control),) if control else ()

            inferences = len(upstream.inferences)
            said = await explained(admin_client, request, metadata)
            assert len(upstream.inferences) == inferences, "explain ran a model"
            result = await harness.infer(request, metadata=metadata)

            history.append(
                f"at {harness.clock() % 1e6:.0f}, {request.raw_input_contents[0].hex(' ', 4)} "
                f"version {request.model_version!r} {metadata}: "
                f"said {said.status} {said.reason}, got {result.status} {result.reason}"
            )
            story = "\n".join(history)
            assert result.status in allowed(said, rule), story
            reasons = (said.reason or None, result.reason)
            if result.status == "bypass" or (
                "only-if-cached" in reasons and result.status == said.status
            ):
                assert reasons[0] == reasons[1], story
