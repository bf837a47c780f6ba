"""Hits follow what the upstream says of a caller's credentials."""

import base64
import json

import grpc
import pytest

from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedUpstream, Step

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]

ALICE, BOB = (("authorization", "Bearer alice"),), (("authorization", "Bearer bob"),)
REFUSALS = [grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED]
UNVERIFIED = {"verify_every": "never"}


def jwt(**claims):
    parts = (json.dumps(each).encode() for each in ({"alg": "HS256"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


async def status(harness, metadata, data=b"x", model="m"):
    return (await harness.infer(request_for(data, model=model), metadata=metadata)).status


@pytest.fixture
async def harness(upstream):
    async with Harness(upstream, rule=UNVERIFIED) as running:
        yield running


@pytest.mark.parametrize("code", REFUSALS)
@pytest.mark.parametrize("caller", [ALICE, (("x-user", "alice"),), ()], ids=str)
async def test_a_refusal_stops_hits_until_the_upstream_accepts_again(
    harness, upstream, caller, code
):
    for metadata in (caller, BOB):
        assert [await status(harness, metadata) for _ in range(2)] == ["miss", "hit"]
    upstream.script(Step(code=code), Step(code=code))
    assert (await harness.infer(request_for(b"new"), metadata=caller)).code == code
    assert (await harness.infer(metadata=caller)).code == code
    assert await status(harness, BOB) == "hit"
    accepted = await harness.infer(metadata=caller)
    assert (accepted.status, accepted.reason) == ("miss", "recheck")
    assert await status(harness, caller) == "hit"


async def test_a_refusal_in_verification_stops_hits(upstream):
    async with Harness(upstream) as harness:
        await harness.infer(metadata=ALICE)
        harness.clock.advance(31)
        upstream.script(*[Step(code=REFUSALS[0])] * 2)
        assert await status(harness, ALICE) == "hit"
        await harness.verified()
        assert (await harness.infer(metadata=ALICE)).code == REFUSALS[0]


async def test_a_refusal_holds_for_other_models_and_other_headers_beside_the_token():
    in_a_session = (*ALICE, ("x-session", "1"))
    async with (
        ScriptedUpstream(["m", "other"]) as upstream,
        Harness(upstream, rule=UNVERIFIED) as harness,
    ):
        await status(harness, in_a_session, model="other")
        upstream.script(*[Step(code=REFUSALS[0])] * 2)
        await status(harness, ALICE)
        result = await harness.infer(request_for(model="other"), metadata=in_a_session)
        assert result.code == REFUSALS[0]


@pytest.mark.one_worker("the two calls must be in flight together")
async def test_an_acceptance_from_before_a_refusal_does_not_undo_it(harness, upstream):
    upstream.script(Step(gate=(gate := Gate())), *[Step(code=REFUSALS[0])] * 2)
    slow = harness.infer(metadata=ALICE)
    await gate.reached()
    await status(harness, ALICE, b"new")
    gate.open()
    assert (await slow).status == "miss"
    assert (await harness.infer(metadata=ALICE)).code == REFUSALS[0]


async def test_a_revoked_token_stops_hitting_within_recheck_credentials(harness, upstream):
    for metadata in (ALICE, ()):
        await harness.infer(metadata=metadata)
    harness.clock.advance(299)
    assert await status(harness, ALICE) == "hit"
    harness.clock.advance(1)
    upstream.script(Step(code=REFUSALS[0]))
    assert (await harness.infer(metadata=ALICE)).code == REFUSALS[0]
    assert await status(harness, ()) == "hit"


async def test_only_an_accepted_inference_to_that_model_is_a_recheck():
    async with (
        ScriptedUpstream(["m", "other"]) as upstream,
        Harness(upstream, rule=UNVERIFIED, recheck_credentials="1m") as harness,
    ):
        await status(harness, ALICE)
        harness.clock.advance(60)
        await status(harness, ALICE, model="other")
        upstream.script(Step(code=grpc.StatusCode.INVALID_ARGUMENT))
        await status(harness, ALICE, b"bad")
        assert [await status(harness, ALICE) for _ in range(2)] == ["miss", "hit"]
        harness.clock.advance(59)
        await status(harness, ALICE, b"new")
        harness.clock.advance(59)
        assert await status(harness, ALICE) == "hit"


async def test_never_believes_a_credential_until_it_is_refused(upstream):
    async with Harness(upstream, rule=UNVERIFIED, recheck_credentials="never") as harness:
        await status(harness, ALICE)
        harness.clock.advance(3000)
        assert await status(harness, ALICE) == "hit"
        upstream.script(Step(code=REFUSALS[0]))
        await status(harness, ALICE, b"new")
        assert await status(harness, ALICE) == "miss"


async def test_a_credential_not_seen_since_start_up_is_rechecked(upstream, tmp_path):
    settings = {"rule": UNVERIFIED, "caches": {"disk": {"path": tmp_path}}}
    async with Harness(upstream, **settings) as first:
        for metadata in (ALICE, BOB):
            await first.infer(metadata=metadata)
    first.clock.advance(1)
    async with Harness(upstream, clock=first.clock, **settings) as second:
        await second.infer(metadata=BOB)
        upstream.script(Step(code=REFUSALS[0]))
        assert (await second.infer(metadata=ALICE)).code == REFUSALS[0]


async def test_an_outage_suspends_rechecks_but_not_refusals(harness, upstream):
    for metadata in (ALICE, BOB):
        await harness.infer(metadata=metadata)
    upstream.script(Step(code=REFUSALS[0]), Step(code=grpc.StatusCode.UNAVAILABLE))
    await status(harness, BOB, b"new")
    harness.clock.advance(300)
    assert await status(harness, ALICE) == "hit"
    await upstream.stop()
    assert [await status(harness, ALICE) for _ in range(2)] == ["hit", "hit"]
    assert (await harness.infer(metadata=BOB)).code == grpc.StatusCode.UNAVAILABLE
    await upstream.start()


@pytest.mark.parametrize(
    ("name", "form"), [("authorization", "Bearer {}"), ("cookie", "a=b; t={}")]
)
async def test_a_jwt_past_its_exp_is_forwarded(harness, name, form):
    caller = ((name, form.format(jwt(exp=harness.clock() + 10))),)
    assert [await status(harness, caller) for _ in range(2)] == ["miss", "hit"]
    harness.clock.advance(10)
    assert [await status(harness, caller) for _ in range(2)] == ["miss", "miss"]


@pytest.mark.parametrize("token", [jwt(sub="a"), jwt(exp=None), jwt(exp=[]), "e1.e2.x"])
async def test_a_token_with_no_readable_exp_hits(harness, token):
    caller = (("authorization", f"Bearer {token}"),)
    assert [await status(harness, caller) for _ in range(2)] == ["miss", "hit"]


async def test_offline_asks_nothing_of_credentials(upstream, tmp_path):
    caches = {"disk": {"path": tmp_path}}
    async with Harness(upstream, caches=caches) as first:
        caller = (("authorization", f"Bearer {jwt(exp=first.clock() + 10)}"),)
        await first.infer(metadata=caller)
    first.clock.advance(1000)
    async with Harness(upstream, clock=first.clock, caches=caches, offline=True) as offline:
        assert await status(offline, caller) == "hit"


async def test_an_ignored_credential_is_not_rechecked(upstream):
    async with Harness(upstream, ignore_metadata=["authorization"]) as harness:
        assert [await status(harness, each) for each in (ALICE, BOB, ())] == ["miss", "hit", "hit"]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [("x-forwarded-for", ["miss", "hit", "miss", "miss"]), ("x-*", ["miss", "hit", "hit", "hit"])],
)
async def test_a_client_address_is_keyed_if_it_is_named(upstream, listed, expected):
    callers = [(("x-forwarded-for", f"192.0.2.{host}"),) for host in (1, 1, 2)]
    async with Harness(upstream, rule={"key_metadata": [listed]}) as harness:
        assert [await status(harness, each) for each in (*callers, ())] == expected
