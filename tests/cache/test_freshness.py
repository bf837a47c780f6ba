"""How long an answer is served: the rule's TTL, and the caller's `cache-control`."""

import pytest
from grpc import StatusCode

from tests.support.harness import Harness, request_for

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]


async def test_an_answer_is_served_for_its_ttl_less_jitter_and_no_longer(harness, upstream):
    harness.change_rule(ttl="100s", verify_every="never")

    async def outputs():
        return {(await harness.infer(request_for(b"%d" % n))).output[:3] for n in range(20)}

    await outputs()
    upstream.weights = b"w2:"
    harness.clock.advance(94.9)
    assert await outputs() == {b"w1:"}
    harness.clock.advance(5.11)
    assert await outputs() == {b"w2:"}


async def test_a_ttl_of_never(upstream):
    async with Harness(upstream, rule={"ttl": "never"}) as harness:
        await harness.infer()
        harness.clock.advance(1e9)
        assert (await harness.infer()).status == "hit"


async def test_max_age(harness):
    await harness.infer()
    harness.clock.advance(10)
    assert (await harness.infer(control="max-age=10")).status == "hit"
    assert (await harness.infer(control="max-age=9")).status == "miss"
    assert (await harness.infer()).trailers["infercache-age"] == "0"


@pytest.mark.parametrize("control", ["no-cache", "No-Cache, private", "max-age=0", "max-age=soon"])
async def test_a_refresh_replaces_the_answer_for_everyone(harness, upstream, control):
    await harness.infer()
    upstream.weights = b"w2:"
    refreshed, after = await harness.infer(control=control), await harness.infer()
    assert (refreshed.status, refreshed.output) == ("miss", b"w2:x")
    assert (after.status, after.output) == ("hit", b"w2:x")


async def test_no_store_neither_reads_nor_writes(harness, upstream):
    await harness.infer()
    upstream.weights = b"w2:"
    result = await harness.infer(control="no-store")
    assert (result.status, result.reason, result.output) == ("bypass", "no-store", b"w2:x")
    assert (await harness.infer()).output == b"w1:x"


async def test_only_if_cached_never_reaches_the_model(harness, upstream):
    for control in ("only-if-cached", "only-if-cached, no-store"):
        assert (await harness.infer(control=control)).code == StatusCode.NOT_FOUND
    assert not upstream.inferences
    await harness.infer()
    assert (await harness.infer(control="only-if-cached")).status == "hit"
    harness.clock.advance(100)
    expired = await harness.infer(control="only-if-cached")
    assert (expired.code, expired.reason) == (StatusCode.NOT_FOUND, "only-if-cached")
    assert len(upstream.inferences) == 1
