"""What is one caller's own never reaches another: by a collision of keys, or quoted in a reply."""

import pytest

from infercache_protos import inference
from tests.support.harness import Harness, request_for
from tests.support.scripted import Step

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def colliding(first, second):
    """XXH3 multiplies each of these numbers by zero, and so adds both to one sum."""
    body = bytearray(3072)
    body[0:8] = bytes.fromhex("b8fe6c39") + first.to_bytes(4, "little")
    body[64:72] = bytes.fromhex("7c01812c") + second.to_bytes(4, "little")
    return bytes(body)


def saying(text):
    reply = inference.ModelInferResponse(raw_output_contents=[text.encode()])
    reply.outputs.add(name="y", datatype="UINT8", shape=[len(text)])
    return reply


@pytest.mark.parametrize(("settings", "second"), [({}, "miss"), ({"key_hash": "xxh3"}, "hit")])
@pytest.mark.not_over("embeddings", "chat", "as-it-came", why="the bytes that are hashed are JSON")
async def test_a_crafted_collision_of_xxh3_has_two_keys_by_default(upstream, settings, second):
    async with Harness(upstream, **settings) as harness:
        results = [await harness.infer(request_for(colliding(*each))) for each in ((1, 9), (9, 1))]
    assert [each.status for each in results] == ["miss", second]


@pytest.mark.parametrize(
    ("header", "quoted"),
    [
        (("x-request-id", "first-callers-id"), "first-callers-id"),
        (("x-forwarded-for", "192.0.2.77"), "192.0.2.77"),
        (("traceparent", f"00-{TRACE_ID}-00f067aa0ba902b7-01"), TRACE_ID),
    ],
)
async def test_a_reply_that_quotes_a_per_call_header_is_not_stored(
    harness, upstream, header, quoted
):
    upstream.models["m"].compute = lambda *_: saying(f"for {quoted}")
    first = await harness.infer(metadata=[header])
    assert (first.output, first.reason) == (f"for {quoted}".encode(), "uncacheable")
    assert (await harness.infer()).status == "miss"


@pytest.mark.kserve_only("a route's body has no id of its own")
async def test_a_reply_that_quotes_the_requests_id_is_not_stored(harness, upstream):
    upstream.script(Step(reply=saying("for first-callers-id").SerializeToString()))
    assert (await harness.infer(request_for(id="first-callers-id"))).reason == "uncacheable"
    assert (await harness.infer(request_for(id="second-callers-id"))).output == b"w1:x"


@pytest.mark.not_over("as-it-came", why="its JSON spells the input as numbers")
async def test_an_id_that_is_also_an_input_may_be_quoted(harness):
    request = request_for(b"document-12345", id="document-12345")
    assert [(await harness.infer(request)).status for _ in range(2)] == ["miss", "hit"]


async def test_a_call_that_names_two_tenants_is_not_stored(upstream):
    """Its key could hold only one's tag, so an erasure of the other would leave its answer."""
    async with Harness(upstream, tenant_header="x-org") as harness:
        results = [await harness.infer(metadata=[("x-org", "a"), ("x-org", "b")]) for _ in range(2)]
    assert [(each.status, each.reason) for each in results] == [("miss", "uncacheable")] * 2
