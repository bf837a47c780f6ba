"""Shadow mode tries the rule's `rows` and `normalize`, while each call goes upstream as it came."""

import random

import pytest

from infercache_protos import inference
from tests.reuse.test_normalize import message, texts
from tests.reuse.test_rows import RULE, sent, upstream  # noqa: F401
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

# ruff: noqa: F811

_draw = random.Random(1)
TRAFFIC = [bytes(_draw.choices(b"abcdefghijkl", k=_draw.randint(1, 4))) for _ in range(12)]
SHADOW = RULE | {"cache": "shadow"}


async def test_the_figure_is_the_real_hit_ratio_of_rows(upstream):
    async with Harness(upstream, rule=SHADOW) as shadowed, Harness(upstream, rule=RULE) as cached:
        for rows in TRAFFIC:
            result = await shadowed.infer(request_for(rows))
            assert (result.status, result.reason) == ("bypass", "shadow")
            assert result.output == rows.upper()
        assert sent(upstream) == TRAFFIC
        for rows in TRAFFIC:
            await cached.infer(request_for(rows))
        trial, real = shadowed.counts().shadow, cached.counts()
    assert (trial.lookups, trial.hits, trial.differed) == (real.rows, real.rows_hit, 0)
    assert trial.hits > trial.lookups / 2


async def test_only_the_rows_that_changed_are_counted_as_wrong(upstream):
    def with_a_changed(request, weights):
        request.raw_input_contents[0] = request.raw_input_contents[0].replace(b"a", b"z")
        return capitals(request, weights)

    capitals = upstream.models["m"].compute
    async with Harness(upstream, rule=SHADOW) as harness:
        await harness.infer(request_for(b"ab"))
        upstream.models["m"].compute = with_a_changed
        for _ in range(2):
            await harness.infer(request_for(b"abc"))
        trial = harness.counts().shadow
        assert (trial.lookups, trial.hits, trial.differed) == (8, 5, 1)
        harness.change_rule(**RULE, cache=True)
        result = await harness.infer(request_for(b"ca"))
        assert (result.status, result.output) == ("hit", b"CZ")


async def test_a_reply_that_has_no_rows_reaches_its_caller(upstream):
    whole = inference.ModelInferResponse(raw_output_contents=[b"!"])
    whole.outputs.add(name="y", datatype="UINT8", shape=[1])
    upstream.models["m"].compute = lambda *_: whole
    async with Harness(upstream, rule=SHADOW) as harness:
        results = [await harness.infer(request_for(b"ab")) for _ in range(2)]
        assert [(each.output, each.reason) for each in results] == [
            (b"!", "shadow"),
            (b"!", "not-a-batch"),
        ]
        assert harness.counts().shadow.hits == 0


@pytest.mark.parametrize("control", [None, "exact"])
async def test_the_answer_to_another_spelling_is_never_served_after_the_trial(control):
    rule = {"normalize": {"text": ["casefold"]}}
    upper, lower = (
        inference.ModelInferRequest.FromString(message(x=texts(text))) for text in ("HI", "hi")
    )
    async with ScriptedUpstream() as server, Harness(server, rule=rule) as harness:
        harness.change_rule(**rule, cache="shadow")
        for request in (upper, lower, upper):
            await harness.infer(request)
        assert [raw[4:] for raw in sent(server)] == [b"HI", b"hi", b"HI"]
        assert harness.counts().shadow.hits == 2
        harness.change_rule(**rule, cache=True)
        result = await harness.infer(lower, control=control)
        assert (result.status, result.output[-2:]) == ("miss", b"hi")


async def test_an_answer_that_would_be_served_stale_is_a_would_be_hit(upstream):
    async with Harness(upstream, rule=SHADOW | {"stale_while_refresh": "50s"}) as harness:
        for seconds in (0, 120, 90, 200):
            harness.clock.advance(seconds)
            await harness.infer(request_for(b"a"))
        assert harness.counts().shadow.hits == 2
