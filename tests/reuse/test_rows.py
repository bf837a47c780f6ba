"""Rows under races, faults, tiers, pins and cache-control; and the keys that rows get."""

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.digest import HASHES
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rows import TensorBatch, join_replies, split_reply
from infercache.protocol.kserve.tensors import pack_elements
from infercache.protocol.request import UnsplittableError
from infercache_protos import admin, inference
from tests.capacity.calls import ask, pin
from tests.stores.patience import patient_disk  # noqa: F401
from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream, Step, until

pytestmark = pytest.mark.both_front_ends

RULE = {"rows": True, "ttl": "100s", "verify_every": "never"}


def capitals(request, _weights):
    """Each byte is a row."""
    reply = inference.ModelInferResponse(
        raw_output_contents=[request.raw_input_contents[0].upper()]
    )
    reply.outputs.add(name="y", datatype="UINT8", shape=request.inputs[0].shape)
    return reply


def sent(upstream):
    requests = (inference.ModelInferRequest.FromString(c.message) for c in upstream.inferences)
    return [request.raw_input_contents[0] for request in requests]


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        server.models["m"] = ScriptedModel(config={"max_batch_size": 8}, compute=capitals)
        yield server


@pytest.fixture
async def harness(upstream):
    async with Harness(upstream, rule=RULE) as running:
        yield running


@pytest.mark.parametrize("code", [grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT])
async def test_rows_in_flight_are_joined_but_not_their_failure(harness, upstream, code):
    upstream.script(Step(gate := Gate(), code=code))
    first = harness.infer(request_for(b"ab"))
    await gate.reached()
    second = harness.infer(request_for(b"bc", id="second"))
    await until(lambda: len(upstream.inferences) == 2)
    gate.open()
    assert (await first).code == code
    assert ((await second).output, (await second).reply.id) == (b"BC", "second")
    assert sent(upstream) == [b"ab", b"c"] + [b"b"] * (code != grpc.StatusCode.OK)


async def test_a_joined_flight_that_is_given_up_does_not_fail_the_call(upstream):
    async with Harness(upstream, rule=RULE, limits={"fill_time": "0.4s"}) as harness:
        upstream.script(Step(hung := Gate()), Step(slow := Gate()))
        first = harness.infer(request_for(b"ab"))
        await hung.reached()
        second = harness.infer(request_for(b"bc"), timeout=10)
        await slow.reached()
        first.cancel()
        await until(lambda: upstream.inferences[0].cancelled)
        slow.open()
        assert (await second).output == b"BC"


async def test_rows_from_before_and_after_a_purge_are_not_mixed(harness, upstream):
    await harness.infer(request_for(b"a"))
    upstream.script(Step(gate := Gate()))
    call = harness.infer(request_for(b"ab"))
    await gate.reached()
    harness.purge()
    gate.open()
    assert ((await call).output, (await call).reason) == (b"AB", "retired")
    assert (await harness.infer(request_for(b"ab"))).status == "miss"
    assert sent(upstream) == [b"a", b"b", b"ab", b"ab"]


async def test_cache_control_and_expiry(harness, upstream):
    for wait, rows, control, status, upstream_got in [
        (0, b"ab", None, "miss", [b"ab"]),
        (0, b"ba", "only-if-cached", "hit", []),
        (0, b"ac", "only-if-cached", "miss", []),
        (0, b"acc", "no-store", "bypass", [b"acc"]),
        (20, b"acc", "no-cache", "miss", [b"ac"]),
        (5, b"abc", "max-age=10", "partial", [b"b"]),
        (0, b"ab", None, "hit", []),
        (101, b"ab", None, "miss", [b"ab"]),
    ]:
        harness.clock.advance(wait)
        upstream.calls.clear()
        result = await harness.infer(request_for(rows), control=control)
        assert (result.status, sent(upstream)) == (status, upstream_got), (rows, control)


async def expire_a_but_not_b(harness, grace):
    harness.change_rule(**RULE, **{grace: "60s"})
    await harness.infer(request_for(b"a"))
    harness.clock.advance(90)
    await harness.infer(request_for(b"b"))
    harness.clock.advance(11)


async def test_stale_rows_flow_during_one_refresh_of_them_alone(harness, upstream):
    await expire_a_but_not_b(harness, "stale_while_refresh")
    gate = upstream.hold()
    asked = admin.ExplainRequest(call={"request": request_for(b"bab")})
    explained = await ask(harness, "Explain", asked)
    assert admin.ExplainResponse.FromString(explained.body).status == "stale"
    for _ in range(3):
        result = await harness.infer(request_for(b"bab"))
        assert (result.status, result.output) == ("stale", b"BAB")
        assert result.trailers["infercache-age"] == "101"
    gate.open()
    await harness.filled()
    assert (await harness.infer(request_for(b"ab"))).status == "hit"
    assert sent(upstream) == [b"a", b"b", b"a"]


@pytest.mark.parametrize(("rows", "control"), [(b"abc", None), (b"ab", "max-age=50")])
async def test_no_stale_row_goes_with_a_fetched_one_or_to_a_caller_who_refuses(
    harness, upstream, rows, control
):
    await expire_a_but_not_b(harness, "stale_while_refresh")
    assert (await harness.infer(request_for(rows), control=control)).status == "partial"
    assert sent(upstream)[2:] == [rows.replace(b"b", b"")]


async def test_a_refused_refresh_ends_the_grace_of_its_rows(harness, upstream):
    await expire_a_but_not_b(harness, "stale_while_refresh")
    upstream.script(*[Step(code=grpc.StatusCode.PERMISSION_DENIED)] * 2)
    assert (await harness.infer(request_for(b"ab"))).status == "stale"
    await harness.filled()
    assert (await harness.infer(request_for(b"ab"))).code == grpc.StatusCode.PERMISSION_DENIED


async def test_stale_rows_stand_in_for_an_outage_only(harness, upstream):
    await expire_a_but_not_b(harness, "stale_if_error")
    down, refused = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED
    upstream.script(*(Step(code=code) for code in (down, down, refused, down)))
    result = await harness.infer(request_for(b"ab"))
    assert (result.status, result.reason, result.output) == ("stale", None, b"AB")
    for rows, code in [(b"abc", down), (b"ab", refused), (b"ab", down)]:
        assert (await harness.infer(request_for(rows))).code == code


async def test_no_stale_row_for_a_caller_who_joined_a_refusal(harness, upstream):
    await expire_a_but_not_b(harness, "stale_if_error")
    refused, down = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAVAILABLE
    upstream.script(Step(gate := Gate(), code=refused), Step(code=down))
    lookups = harness.lookups()
    calls = [harness.infer(request_for(b"ab")) for _ in range(2)]
    await until(lambda: gate.arrivals and harness.lookups() == lookups + 2)
    gate.open()
    assert {(await call).code for call in calls} == {refused, down}


async def test_a_refusal_leaves_fresh_rows_on_the_disk(upstream, tmp_path):
    stores = {"caches": {"disk": {"path": tmp_path / "cache"}}, "tiers": ["disk"]}
    async with Harness(upstream, rule=RULE | {"stale_if_error": "60s"}, **stores) as harness:
        await harness.infer(request_for(b"ab"))
        upstream.script(Step(code=grpc.StatusCode.INVALID_ARGUMENT))
        assert (await harness.infer(request_for(b"abc"), control="no-cache")).body is None
        await harness.written()
        assert (await harness.infer(request_for(b"ab"))).status == "hit"


async def test_no_stale_row_outlives_a_purge_during_the_call(harness, upstream):
    await expire_a_but_not_b(harness, "stale_if_error")
    upstream.script(Step(gate := Gate(), code=grpc.StatusCode.UNAVAILABLE))
    call = harness.infer(request_for(b"ab"))
    await gate.reached()
    harness.purge()
    gate.open()
    assert (await call).code == grpc.StatusCode.UNAVAILABLE


async def test_popular_rows_are_refreshed_ahead_and_then_last_longer(harness, upstream):
    harness.change_rule(**RULE, max_ttl="1h")
    for rows in (b"ab", b"a", b"a"):
        await harness.infer(request_for(rows))
    harness.clock.advance(80)
    assert (await harness.infer(request_for(b"ba"))).status == "hit"
    await harness.filled()
    harness.clock.advance(120)
    assert (await harness.infer(request_for(b"ab"))).status == "partial"
    assert sent(upstream) == [b"ab", b"a", b"b"]


async def test_callers_with_other_metadata_share_no_row(harness):
    await harness.infer(request_for(b"ab"), metadata=[("x-tenant", "one")])
    assert (await harness.infer(request_for(b"ba"), metadata=[("x-tenant", "2")])).status == "miss"


async def test_rows_come_from_the_disk_in_one_read(upstream, tmp_path, monkeypatch):
    stores = {"caches": {"disk": {"path": tmp_path / "cache"}}, "tiers": ["disk"]}
    async with Harness(upstream, rule=RULE, **stores) as harness:
        await harness.infer(request_for(b"abcd"))
        await harness.written()
        disk = harness.slow_store()
        reads, read = [], disk.get_many
        monkeypatch.setattr(
            disk, "get_many", lambda keys, now: reads.append(len(keys)) or read(keys, now)
        )
        result = await harness.infer(request_for(b"dcbd"))
        assert (result.output, result.trailers["infercache-tier"]) == (b"DCBD", "disk")
        assert (reads, sent(upstream)) == ([3], [b"abcd"])


@pytest.mark.parametrize(
    "tensors",
    [
        {"input": [{"name": "x", "is_shape_tensor": True}]},
        {"input": [{"name": "x", "allow_ragged_batch": True}]},
        {"output": [{"name": "y", "is_shape_tensor": True}]},
    ],
)
async def test_shape_tensors_and_ragged_inputs_go_whole(harness, upstream, tensors):
    upstream.models["m"].config |= tensors
    await harness.poll()
    result = await harness.infer(request_for(b"aba"))
    assert (result.reason, sent(upstream)) == ("not-a-batch", [b"aba"])


async def test_a_pin_holds_its_batch_and_a_pinned_row_serves_other_batches(harness, upstream):
    for rows in (b"ab", b"c"):
        assert (await pin(harness, request_for(rows))).code == grpc.StatusCode.OK
    pinned, other = [await harness.infer(request_for(rows)) for rows in (b"ab", b"cd")]
    assert (pinned.status, pinned.output) == ("hit", b"AB")
    assert (other.status, other.output) == ("partial", b"CD")


def test_rows_fit_whatever_the_order_of_their_parameters():
    row = capitals(request_for(b"a"), b"").SerializeToString()
    p, q = (
        inference.ModelInferResponse(parameters={name: {"bool_param": True}}).SerializeToString()
        for name in "pq"
    )
    joined = inference.ModelInferResponse.FromString(join_replies([p + q + row, q + p + row]))
    assert joined.raw_output_contents == [b"AA"]
    with pytest.raises(UnsplittableError):
        join_replies([p + row, q + row])


def test_rows_fit_whatever_the_order_of_their_outputs():
    def reply(rows, **outputs):
        tensors = [{"name": name, "datatype": "UINT8", "shape": [rows]} for name in outputs]
        fields = {"outputs": tensors, "raw_output_contents": outputs.values()}
        return inference.ModelInferResponse(**fields).SerializeToString()

    rows = [reply(1, y=b"a", z=b"1"), reply(1, z=b"2", y=b"b")]
    assert join_replies(rows) == reply(2, y=b"ab", z=b"12")


def test_the_sizes_that_kserve_notes_follow_the_rows():
    def messages(*texts):
        raw = pack_elements(texts)
        tensor = {"name": "x", "datatype": "BYTES", "shape": [len(texts)]}
        tensor["parameters"] = {"binary_data_size": {"int64_param": len(raw)}}
        request = inference.ModelInferRequest(inputs=[tensor], raw_input_contents=[raw])
        reply = inference.ModelInferResponse(outputs=[tensor], raw_output_contents=[raw])
        return request.SerializeToString(), reply.SerializeToString()

    request, reply = messages(b"a", b"bbb")
    assert TensorBatch(read_request(request)).message([1]) == messages(b"bbb")[0]
    assert split_reply(reply, 2) == [messages(b"a")[1], messages(b"bbb")[1]]
    assert join_replies(split_reply(reply, 2)) == reply


def test_large_parameters_are_not_repeated_for_thousands_of_rows():
    request = request_for(b"a" * 4000, parameters={"p": {"string_param": "p" * 100_000}})
    with pytest.raises(UnsplittableError):
        TensorBatch(read_request(request.SerializeToString()))


@given(
    rows=st.lists(
        st.tuples(st.binary(max_size=3), st.binary(min_size=2, max_size=2)), min_size=1, max_size=5
    ),
    triton=st.booleans(),
    ignored=st.frozensets(st.sampled_from(["x-a", "x-b"])),
    headers=st.sets(st.sampled_from([(b"x-a", b"1"), (b"x-c", b"2")])),
    hash_name=st.sampled_from(sorted(HASHES)),
)
def test_each_row_has_the_key_of_a_request_for_it_alone(rows, triton, ignored, headers, hash_name):
    def read(rows):
        texts, numbers = zip(*rows, strict=True)
        request = inference.ModelInferRequest(
            model_name="m",
            parameters={"p": {"int64_param": 1}},
            inputs=[
                {"name": "text", "datatype": "BYTES", "shape": [len(rows), 1]},
                {"name": "number", "datatype": "INT16", "shape": [len(rows)]},
            ],
            outputs=[{"name": "y"}],
            raw_input_contents=[pack_elements(texts), b"".join(numbers)],
        )
        return read_request(request.SerializeToString())

    names = dict.fromkeys(["upstream", "model", "version", "revision"], "1")
    space = keyspace(
        HASHES[hash_name],
        generation=b"",
        fingerprint=b"",
        triton=triton,
        ignored_metadata=ignored,
        **names,
    )
    keyed = KeyedHeaders(tuple(sorted(headers)))
    keys = TensorBatch(read(rows)).keys(space, keyed)
    assert keys == [derive_key(space, keyed, read([row])) for row in rows]


async def test_a_refusal_ends_a_grace_that_a_shortened_ttl_began(harness, upstream):
    await harness.infer(request_for(b"a"))
    harness.change_rule(**RULE | {"ttl": "10s", "stale_if_error": "60s"})
    harness.clock.advance(20)
    refused, down = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAVAILABLE
    upstream.script(Step(code=refused), Step(code=down))
    assert (await harness.infer(request_for(b"ab"))).code == refused
    assert (await harness.infer(request_for(b"a"))).code == down


async def test_the_rows_of_a_batch_share_one_check_of_inherited_answers(upstream, tmp_path):
    stores = {"caches": {"disk": {"path": tmp_path / "cache"}}, "tiers": ["local", "disk"]}
    async with Harness(upstream, rule=RULE, **stores) as first:
        await first.infer(request_for(b"abcdef"))
    upstream.models["m"].successes["1"] += 1  # so the statistics cannot vouch for them
    first.clock.advance(1)
    async with Harness(upstream, rule=RULE, clock=first.clock, **stores) as second:
        upstream.script(Step(code=grpc.StatusCode.UNAVAILABLE))
        assert (await second.infer(request_for(b"abcdef"))).status == "miss"
    assert sent(upstream) == [b"abcdef", b"a", b"abcdef"]
