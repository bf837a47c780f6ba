"""`advise`, `--shadow`, and what `stats` and the status page say of rows and costly headers."""

import asyncio
import json

import pytest
import yaml

from infercache.config.caches import MIB
from infercache.config.rules import rule_for
from infercache.config.settings import Settings
from infercache_protos import inference
from tests.status.test_page import cards_in, page_of
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

pytestmark = pytest.mark.with_workers


async def run(cli, harness, *words):
    result = await cli(*words, f"--admin={harness.gateway.admin_address}")
    assert result.exit_code == 0, result.output
    return result.stdout


async def advice_on(cli, harness):
    return json.loads(await run(cli, harness, "advise", "m", "--json"))["models"]["m"]


def settings_in(printed):
    return yaml.safe_load(printed[printed.index("# ") :])


async def send(harness, requests):
    return await asyncio.gather(*map(harness.infer, requests))


async def ask_in_rounds(harness, model="m", rounds=4, seconds_apart=100):
    for _ in range(rounds):
        await send(harness, [request_for(b"%d" % n, model=model) for n in range(250)])
        harness.clock.advance(seconds_apart)


async def watch_for_half_a_day(harness):
    harness.clock.advance(12 * 3600)
    await harness.infer()


def echo_rows(request, _weights):
    reply = inference.ModelInferResponse(raw_output_contents=request.raw_input_contents)
    reply.outputs.add(name="y", datatype="UINT8", shape=request.inputs[0].shape)
    return reply


def batch_of(*numbers):
    request = request_for(b"".join(number.to_bytes(2) for number in numbers))
    request.inputs[0].shape[:] = [len(numbers), 2]
    return request


@pytest.fixture
def batched(scripted):
    scripted.models["m"].config, scripted.models["m"].compute = {"max_batch_size": 8}, echo_rows
    return scripted


@pytest.mark.parametrize("shadow", [False, True])
async def test_sizes_and_ttls_that_the_gateway_does_not_have(cli, scripted, shadow):
    """250 answers of 12 KB are asked for four times, 100 s apart: a 60 s TTL gets no hit."""
    scripted.weights = bytes(12_000)
    settings = {"caches": {"local": {"size": 16 * MIB}}, "shadow": shadow}
    async with Harness(scripted, rule={"ttl": "60s"}, **settings) as harness:
        for _ in range(4):
            await send(harness, [request_for(b"%d" % n) for n in range(250)])
            harness.clock.advance(100)
        advice = await advice_on(cli, harness)
        assert (advice["lookups"], advice["ceiling"], advice["is_enough"]) == (1000, 0.75, True)
        assert {point["hit_ratio"] for point in advice["by_size"]} == {0}
        by_ttl = {point["ttl"]: point["hit_ratio"] for point in advice["by_ttl"]}
        assert [by_ttl[ttl] for ttl in (64, 128, 512)] == [0, 0.5, 0.75]
        printed = await run(cli, harness, "advise")
        assert settings_in(printed) == {"models": [{"match": "m", "ttl": "480s"}]}

        harness.change_rule(ttl="1h")
        await harness.gateway.settle()
        by_size = {p["size"]: p["hit_ratio"] for p in (await advice_on(cli, harness))["by_size"]}
        assert list(by_size) == [MIB << bits for bits in range(8)]
        assert by_size[MIB] < 0.3
        assert by_size[2 * MIB] < by_size[4 * MIB] == 0.75

        printed = await run(cli, harness, "advise")
        assert "m: 1,000 calls in 5m; with no limit of size or age, 75.0% would hit" in printed
        assert "caches:" not in printed
        assert "Ceiling 75.0%" in cards_in(await page_of(harness))["m"]

        await watch_for_half_a_day(harness)
        printed = await run(cli, harness, "advise")
        assert settings_in(printed) == {"caches": {"local": {"size": "4MiB"}}}


async def test_it_says_when_it_has_seen_too_little(cli, scripted):
    async with Harness(scripted) as harness:
        assert "No lookups have been seen yet" in await run(cli, harness, "advise")
        await harness.infer()
        printed = await run(cli, harness, "advise")
        assert "too little" in printed
        assert "caches:" not in printed
        result = await cli("advise", "mm", f"--admin={harness.gateway.admin_address}")
        assert (result.exit_code, "did you mean m?" in result.stderr) == (1, True)


async def test_what_rows_would_add_is_what_they_do_add(cli, batched):
    batches = [batch_of(n // 40, 100 + n % 40) for n in range(1000)]
    async with Harness(batched, shadow=True) as harness:
        for start in range(0, 1000, 100):
            await send(harness, batches[start : start + 100])
        advice = await advice_on(cli, harness)
        assert (advice["ceiling"], advice["rows"]["hit_ratio"]) == (0, 1 - 65 / 2000)
        assert "- match: m\n  rows: true" in await run(cli, harness, "advise")
        harness.change_rule(rows=True)
        assert "rows: true" not in await run(cli, harness, "advise")
    async with Harness(batched, rule={"rows": True}) as harness:
        for batch in batches[:3]:
            await harness.infer(batch)
        assert ["m", "6", "2", "33.3%"] in map(
            str.split, (await run(cli, harness, "stats")).split("\n")
        )


@pytest.mark.one_worker("each worker compares its own misses")
@pytest.mark.parametrize("rule", [{}, {"cache": "shadow"}, {"rows": True}])
async def test_several_headers_that_cost_hits_are_named_with_the_line_to_add(cli, batched, rule):
    async def repeat(harness):
        for n in range(11):
            headers = [("x-hop", f"{n}"), ("x-span", f"{n}"), ("x-team", "a")]
            last = await harness.infer(batch_of(1), metadata=headers)
        return last.status

    async with Harness(batched, rule=rule) as harness:
        assert await repeat(harness) != "hit"
        printed = await run(cli, harness, "stats")
        assert "m: at least 10 calls missed only for x-hop, x-span." in printed
        assert "90.9% of lookups missed only for x-hop, x-span" in await run(cli, harness, "advise")
        assert "10 or more missed only for x-hop, x-span" in cards_in(await page_of(harness))["m"]
        harness.change_rule(**yaml.safe_load(printed.splitlines()[-1]))
        await harness.gateway.settle()
        assert await repeat(harness) == "hit"
        for command in ("stats", "advise"):
            assert "x-hop" not in await run(cli, harness, command)


@pytest.mark.parametrize("header", ["authorization", "x-api-key", "x-org"])
async def test_a_credential_is_named_but_never_put_in_the_settings(cli, scripted, header):
    async with Harness(scripted, tenant_header="x-org") as harness:
        for n in range(20):
            await harness.infer(metadata=[(header, f"{n}"), ("x-hop", f"{n}")])
        for command in ("stats", "advise"):
            printed = await run(cli, harness, command)
            assert "models:" not in printed
            assert (
                (header in printed) == (header != "x-org") == ("to anyone who reaches" in printed)
            )


async def test_callers_who_each_keep_their_credential_are_not_blamed(cli, scripted):
    async with Harness(scripted) as harness:
        for n in range(40):
            await harness.infer(metadata=[("authorization", f"{n % 20}")])
        assert "authorization" not in await run(cli, harness, "stats")


@pytest.mark.parametrize("rule", [{"ttl": "never"}, {"ttl": "24h"}, {"max_ttl": "24h"}])
async def test_no_smaller_size_is_advised_before_answers_could_expire(cli, scripted, rule):
    async with Harness(scripted, rule=rule) as harness:
        await ask_in_rounds(harness)
        await watch_for_half_a_day(harness)
        assert "caches:" not in await run(cli, harness, "advise")


@pytest.mark.parametrize(("rules", "of_n"), [([], "shadow"), ([{"match": "m"}], "not-enabled")])
async def test_shadow_serves_nothing_until_a_reload_ends_it(scripted, rules, of_n):
    async with Harness(scripted, models=rules, shadow=True) as harness:
        results = [await harness.infer(request_for(model=model)) for model in "mmn"]
        assert [each.reason for each in results] == ["shadow", "shadow", of_n]
        assert len(scripted.inferences) == 3
        harness.gateway.reload(harness.settings.model_copy(update={"shadow": False}))
        await harness.gateway.settle()
        assert (await harness.infer()).status == ("hit" if rules else "bypass")


async def test_shadow_and_offline_exclude_each_other(cli, tmp_path):
    result = await cli("check", "--shadow", "--offline", f"--cache-config=disk,path={tmp_path}")
    assert (result.exit_code, "offline forwards none" in result.stderr) == (2, True)


@pytest.mark.parametrize(("model", "hours"), [("m", 12), ("n", 0)])
async def test_a_busy_days_advice_gives_way_to_a_quieter_ones(cli, scripted, model, hours):
    async def lookups():
        models = json.loads(await run(cli, harness, "advise", "--json"))["models"]
        return {name: each["lookups"] for name, each in models.items()}

    async with Harness(scripted) as harness:
        await harness.gateway.adviser.tend()
        await ask_in_rounds(harness, rounds=9)
        await harness.gateway.control.totals()
        harness.clock.advance(86400)
        await harness.gateway.adviser.tend()
        assert await lookups() == {"m": 2250}
        await ask_in_rounds(harness, model)
        harness.clock.advance(hours * 3600)
        assert await lookups() == {model: 1000}


@pytest.mark.parametrize(("reserve", "size"), [(0, "8MiB"), (10 * MIB, "16MiB")])
async def test_a_smaller_size_suits_every_model_and_the_reserves(cli, scripted, reserve, size):
    rules = [{"match": "n", "reserve": reserve}, {"match": "m"}]
    async with Harness(scripted, models=rules) as harness:
        await ask_in_rounds(harness)
        scripted.weights = bytes(20_000)
        await ask_in_rounds(harness, "n", rounds=3)
        await watch_for_half_a_day(harness)
        assert "caches:" not in await run(cli, harness, "advise", "m")
        printed = await run(cli, harness, "advise")
        assert settings_in(printed) == {"caches": {"local": {"size": size}}}


@pytest.mark.parametrize(
    ("name", "match", "note"),
    [
        ("m", "m", "# m: set these in the rule that it has"),
        ("m[1]", "m*", "# m[1]: put its rule above the one for 'm*', and copy that one's other"),
    ],
)
async def test_an_advised_rule_fits_in_with_the_one_in_force(cli, name, match, note):
    old = {"match": match, "ttl": "60s", "max_ttl": "90s", "ignore_metadata": ["x-old"]}
    async with ScriptedUpstream([name]) as server, Harness(server, models=[old]) as harness:
        await ask_in_rounds(harness, name)
        for n in range(100):
            await harness.infer(request_for(model=name), metadata=[("x-hop", f"{n}")])
        printed = await run(cli, harness, "advise")
    assert note in printed
    (advised,) = settings_in(printed)["models"]
    upstreams = {"default": {"addresses": [server.address]}}
    merged = Settings.model_validate({"upstreams": upstreams, "models": [old | advised]})
    rule = rule_for(merged, name)
    assert (rule.ttl, rule.max_ttl, rule.ignore_metadata) == (480, 480, {"x-old", "x-hop"})


async def test_a_header_that_key_metadata_names_is_not_suggested(cli, scripted):
    async with Harness(scripted, rule={"key_metadata": ["x-team"]}) as harness:
        for n in range(30):
            await harness.infer(metadata=[("x-team", f"{n}")])
        for command in ("stats", "advise"):
            assert "x-team" not in await run(cli, harness, command)


@pytest.mark.one_worker("each worker compares its own misses")
async def test_a_headers_share_is_of_all_lookups_since_the_start(cli, scripted):
    async with Harness(scripted) as harness:
        for day in range(2):
            harness.clock.advance(86400)
            await harness.gateway.adviser.tend()
            for n in range(20):
                await harness.infer(metadata=[("x-hop", f"{day} {n}")])
        assert "At least 97.5% of lookups" in await run(cli, harness, "advise")


async def test_it_warns_of_hits_that_would_have_been_wrong(cli, scripted):
    async with Harness(scripted, shadow=True) as harness:
        for _ in range(2):
            await harness.infer()
        assert "differed" not in await run(cli, harness, "advise")
        for weights in (b"a", b"b", b"c"):
            scripted.weights = weights
            await harness.infer()
        assert "But 3 would-be hits differed" in await run(cli, harness, "advise")


async def test_no_size_is_advised_for_a_memory_tier_that_is_not_there(cli, scripted, tmp_path):
    async with Harness(scripted, caches={"disk": {"path": str(tmp_path)}}) as harness:
        await ask_in_rounds(harness)
        printed = await run(cli, harness, "advise")
    assert printed.startswith("There is no local tier. The figures suppose one of 256MiB.")
    assert "caches:" not in printed
