"""Where one kind of reuse meets a change of rule, a shared flight or an admin command."""

import pytest

from infercache.services.admin_calls import ADMIN_SERVICE
from infercache_protos import admin
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step, until

pytestmark = pytest.mark.both_front_ends

TENSORS = {
    "input": [{"name": "x", "data_type": "TYPE_UINT8", "dims": [-1]}],
    "output": [{"name": "y", "data_type": "TYPE_UINT8", "dims": [-1]}],
}
CHAIN = [
    {"model_name": name, "model_version": -1, "input_map": {"x": x}, "output_map": {"y": y}}
    for name, x, y in [("first", "x", "between"), ("second", "between", "y")]
]
WHOLE = request_for(model="chain")


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(models=()) as server:
        server.models = {
            "first": ScriptedModel(config=TENSORS),
            "second": ScriptedModel(config=TENSORS),
            "chain": ScriptedModel(config={**TENSORS, "ensemble_scheduling": {"step": CHAIN}}),
        }
        yield server


def rules(**of_steps):
    never = {"verify_every": "never"}
    return [{"match": "chain", "steps": True, **never}, {"match": "*", **never, **of_steps}]


@pytest.mark.parametrize(
    "old", [{"revision": "old"}, {"ignore_metadata": ["x-tenant"]}, {"key_metadata": []}]
)
async def test_a_rule_that_retires_a_steps_answers_retires_the_ensembles(upstream, old):
    async with Harness(upstream, models=rules(**old)) as harness:
        assert (await harness.infer(WHOLE)).output == b"w1:w1:x"
        assert (await harness.infer(WHOLE)).status == "hit"
        upstream.weights = b"w2:"
        harness.gateway.reload(Harness(upstream, models=rules()).settings)
        assert (await harness.infer(WHOLE)).output == b"w2:w2:x"


async def test_a_waiter_is_not_handed_steps_older_than_it_allows(upstream):
    async with Harness(upstream, models=rules()) as harness:
        await harness.infer(request_for(model="first"))
        harness.clock.advance(100)
        upstream.weights = b"w2:"
        upstream.script(Step(gate := Gate()))
        lenient = harness.infer(WHOLE)
        await gate.reached()
        before = harness.lookups()
        strict = harness.infer(WHOLE, control="max-age=10")
        await until(lambda: harness.lookups() > before)
        gate.open()
        assert (await lenient).output == b"w2:w1:x"
        assert (await strict).output == b"w2:w2:x"


async def test_explain_does_not_normalise_an_exact_call():
    request = request_for(b"\x01\0\0\0A")
    request.inputs[0].datatype, request.inputs[0].shape[:] = "BYTES", [1]
    rule = {"normalize": {"text": ["casefold"]}}
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, rule=rule) as harness,
        AsyncClient(harness.gateway.admin_address) as operator,
    ):
        await harness.infer(request)
        asked = admin.ExplainRequest(call=admin.ClientCall(request=request))
        asked.call.metadata.add(name="cache-control", value="exact")
        told = await operator.call(f"/{ADMIN_SERVICE}/Explain", asked)
        assert admin.ExplainResponse.FromString(told.body).status == "miss"
        assert (await harness.infer(request, control="exact")).status == "miss"
