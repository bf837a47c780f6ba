"""An exact gateway in front of a looser one passes its labels on, and keeps no loose answer."""

import contextlib

import pytest

from tests.reuse.test_similar import HERE, NEAR, ask, dice, echo, patient_search  # noqa: F401
from tests.support.harness import Harness
from tests.support.scripted import ScriptedModel, ScriptedUpstream

pytestmark = pytest.mark.both_front_ends

EXACT = {"ttl": "100s", "verify_every": "never"}
LOOSER = {
    "similar": {"similar": {"input": "x", "max_distance": 0.2}},
    "stale": {"stale_while_refresh": "1h"},
    "normalize": {"normalize": {"round": 0}},
    "rows": {"rows": True},
}


@contextlib.asynccontextmanager
async def chain(kind, front_rule=EXACT):
    """The gateways, and a request that the one behind answers loosely every time."""
    async with ScriptedUpstream() as upstream:
        upstream.models["m"] = ScriptedModel(config={"max_batch_size": 8}, compute=echo)
        async with (
            Harness(upstream, rule=EXACT | LOOSER.get(kind, {})) as behind,
            Harness(behind.gateway.address, rule=front_rule) as front,
        ):
            assert (await behind.infer(ask(HERE))).status == "miss"
            if kind == "stale":
                behind.clock.advance(101)
                upstream.hold()  # so that no refresh lands
            yield front, behind, ask(NEAR if kind in ("similar", "normalize") else HERE)


def looseness(result):
    return {name: result.trailers.get(f"infercache-{name}") for name in ("via", "distance")}


@pytest.mark.parametrize(
    ("kind", "status", "via"),
    [
        ("similar", "similar", None),
        ("stale", "stale", None),
        ("normalize", "miss", "normalize"),
        ("rows", "miss", "rows"),
    ],
)
async def test_a_loose_answer_is_passed_on_with_its_label_and_not_stored(kind, status, via):
    async with chain(kind) as (front, behind, request):
        direct = await behind.infer(request)
        assert looseness(direct)["via"] == via
        assert (looseness(direct)["distance"] is not None) == (kind == "similar")
        results = [await front.infer(request) for _ in range(2)]
        assert [(each.status, each.reason) for each in results] == [(status, "inexact")] * 2
        for each in results:
            assert (each.output, looseness(each)) == (direct.output, looseness(direct))
        assert front.entries_in_memory() == 0


@pytest.mark.parametrize("kind", LOOSER)
async def test_a_bypass_keeps_the_label_of_a_loose_answer(kind):
    async with chain(kind, {"cache": False}) as (front, behind, request):
        direct, result = await behind.infer(request), await front.infer(request)
        status = kind if kind in ("similar", "stale") else "bypass"
        assert (result.status, looseness(result)) == (status, looseness(direct))
        assert result.output == direct.output


async def test_an_exact_hit_of_the_gateway_behind_is_stored():
    async with chain("exact") as (front, _, request):
        results = [await front.infer(request) for _ in range(2)]
        assert [(each.status, each.reason) for each in results] == [("miss", None), ("hit", None)]
