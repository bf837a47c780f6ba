"""What is stored, what is not, and what the trailers and the log say about it."""

import pytest
from structlog.testing import capture_logs

from infercache.errors import ConfigError
from infercache_protos import inference
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream, Step

pytestmark = [pytest.mark.both_front_ends, pytest.mark.over_routes]


@pytest.mark.not_over("embeddings", why="it adds the labels of rows")
async def test_trailers(harness, front_end):
    assert (await harness.infer()).trailers == {"infercache-status": "miss"}
    harness.clock.advance(7.9)
    assert (await harness.infer()).trailers == {
        "infercache-status": "hit",
        "infercache-tier": "local",
        "infercache-age": "7",
        **({"age": "7"} if front_end in ("route", "chat", "as-it-came") else {}),
    }


@pytest.mark.not_over("embeddings", why="it adds the labels of rows")
async def test_the_labels_of_a_gateway_further_upstream_are_replaced(harness, upstream):
    upstream.script(Step(trailers=(("infercache-status", "hit"), ("infercache-age", "9"))))
    assert (await harness.infer()).trailers == {"infercache-status": "miss"}


@pytest.mark.parametrize("key_hash", ["blake3", "sha256", "xxh3"])
@pytest.mark.parametrize(
    "kind",
    [
        "triton",
        pytest.param(
            "kserve", marks=pytest.mark.not_over("as-it-came", why="it invents an id for none")
        ),
    ],
)
@pytest.mark.kserve_only("it is about a reply's fields")
async def test_a_hit_carries_the_callers_own_id(kind, key_hash):
    async with (
        ScriptedUpstream(kind=kind) as upstream,
        Harness(upstream, key_hash=key_hash) as harness,
    ):
        expected = (await harness.infer(request_for(id="first"))).reply
        for expected.id in ("", "é" * 200):
            result = await harness.infer(request_for(id=expected.id))
            assert (result.status, result.reply) == ("hit", expected)


@pytest.mark.not_over("embeddings", "chat", why="so long a response is labelled before its end")
async def test_an_answer_too_large_is_delivered_and_counted_but_not_stored(upstream):
    async with Harness(upstream, caches={"local": {"size": "64KiB"}}) as harness:
        await harness.infer()
        for _ in range(2):
            result = await harness.infer(request_for(bytes(20_000)))
            assert (result.reason, result.output) == ("too-large", b"w1:" + bytes(20_000))
        assert harness.counted("miss", "too-large") == 2
        assert (await harness.infer()).status == "hit"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "no-outputs"),
        pytest.param(
            {"outputs": [{"datatype": "FP32", "shape": [1]}]},
            "bad-shape",
            marks=pytest.mark.grpc_only(
                "a tensor without its elements cannot be written over REST"
            ),
        ),
        (
            {
                "outputs": [{"datatype": "FP32", "shape": [0]}],
                "raw_output_contents": [b""],
                "model_version": "2",
            },
            "other-version",
        ),
    ],
)
@pytest.mark.kserve_only("it is about a reply's fields")
async def test_an_unsound_reply_is_delivered_but_not_stored(harness, upstream, fields, reason):
    body = inference.ModelInferResponse(**fields).SerializeToString()
    upstream.script(Step(reply=body))
    result = await harness.infer()
    assert (result.body, result.reason) == (body, reason)
    assert (await harness.infer()).output == b"w1:x"


@pytest.mark.kserve_only("a route has neither")
async def test_a_new_version_or_config_misses(harness, upstream, front_end):
    await harness.infer()
    upstream.models["m"].versions = ("1", "2")
    await harness.poll()
    assert (await harness.infer()).reply.model_version == "2"
    named = await harness.infer(request_for(model_version="01"))
    assert named.status == ("miss" if front_end == "as-it-came" else "hit")  # its path is keyed
    upstream.models["m"].config = {"max_batch_size": 8}
    await harness.poll()
    assert (await harness.infer()).status == "miss"


async def test_hits_outlast_an_outage_and_misses_resume_after_it(harness, upstream):
    await harness.infer()
    await upstream.stop()
    await harness.poll()
    assert (await harness.infer()).status == "hit"
    assert (await harness.infer(request_for(b"new"))).code.name == "UNAVAILABLE"
    await upstream.start()
    await harness.poll()
    assert (await harness.infer(request_for(b"new"))).output == b"w1:new"


@pytest.mark.parametrize(
    ("header", "rule", "vary_input", "blamed"),
    [
        ("x-hop", {}, False, ["headers"]),
        ("x-hop", {}, True, []),
        ("x-session", {}, False, ["credentials"]),
        ("x-session", {"ignore_metadata": ["x-session"]}, False, []),
        ("authorization", {}, False, ["credentials"]),
        ("authorization", {}, True, []),
    ],
)
@pytest.mark.one_worker("each worker compares its own misses")
async def test_the_warning_about_one_header(upstream, header, rule, vary_input, blamed):
    async with Harness(upstream, rule=rule) as harness:
        with capture_logs() as lines:
            for n in range(60):
                request = request_for(b"%d" % (n * vary_input))
                await harness.infer(request, metadata=[(header, f"secret-{n}"), ("x-team", "a")])
                if n % 20 == 19:
                    await harness.poll()
    warnings = [(line["cause"], line["add"]) for line in lines if "add" in line]
    assert warnings == [(cause, [f'ignore_metadata: ["{header}"]']) for cause in blamed]
    assert "secret" not in str(lines)


async def statuses(harness, *calls):
    return [(await harness.infer(metadata=list(each.items()))).status for each in calls]


async def test_traced_baggage_hits_within_a_tenant_and_is_forwarded_whole(harness, upstream):
    sent = ["tenant=a,sentry-x=1", "sentry-x=2,tenant=b", "sentry-x=3,tenant=a", "tenant=b"]
    calls = [{"baggage": each} for each in sent]
    assert await statuses(harness, *calls, {}) == ["miss", "miss", "hit", "hit", "miss"]
    seen = [v for call in upstream.calls for name, v in call.metadata if name.lower() == "baggage"]
    assert seen == sent[:2]


async def test_the_top_level_list_adds_to_a_rules_and_a_reload_retires_its_answers(upstream):
    rule, calls = {"ignore_metadata": ["x-b"]}, [{"x-a-1": n, "x-b": n} for n in "12"]
    async with Harness(upstream, rule=rule, ignore_metadata=["X-A-*"]) as harness:
        assert await statuses(harness, *calls, {"x-a-token": "t"}) == ["miss", "hit", "miss"]
        harness.gateway.reload(harness.settings.model_copy(update={"ignore_metadata": frozenset()}))
        await harness.poll()
        assert await statuses(harness, {}, *calls) == ["miss"] * 3


async def test_key_metadata_keys_only_what_it_lists(upstream):
    async with Harness(upstream, rule={"key_metadata": ["x-a"]}, tenant_header="x-org") as harness:
        calls = {}, {"x-b": "1"}, {"x-a": "1"}, {"x-org": "1"}, {"authorization": "1"}
        assert await statuses(harness, *calls) == ["miss", "hit", "miss", "miss", "miss"]
        with pytest.raises(ConfigError, match=r"models\[0\].key_metadata: x-request-id differs"):
            harness.change_rule(key_metadata=["x-request-id"])


@pytest.mark.parametrize("name", ["cf-ray", "host", "proxy-authorization", "content-language"])
def test_a_header_that_misses_the_key_cannot_tell_callers_apart(name):
    for settings in ({"rule": {"key_metadata": [name]}}, {"tenant_header": name}):
        with pytest.raises(ConfigError, match=f"{name} differs from call to call, or is the trans"):
            Harness("127.0.0.1:1", **settings)
