"""The status page says what is wrong and what to do, and is healthy again once that is mended."""

import asyncio
import itertools
import re
import signal
import tomllib
from pathlib import Path

import grpc
import pytest
from aiohttp import web
from google.protobuf.json_format import MessageToJson

import infercache
from infercache.services.status.page import MAX_PROBLEMS
from loadtest.testbed.process import GatewayProcess, free_address, http_get, run_infercache
from loadtest.testbed.redis import Redis
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.status.test_page import page_of, words_in
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream, Step


def problems_in(page):
    """Each problem's words, by its title."""
    found = re.findall(r'(?s)<li class="card \w+">\s*<p class="state">(.*?)</p>(.*?)</li>', page)
    assert ("Healthy" in page) == (not found)
    return {words_in(title): words_in(rest) for title, rest in found}


async def problems_of(harness):
    return problems_in(await page_of(harness))


@pytest.mark.with_workers
async def test_a_replica_that_is_out_and_then_the_whole_upstream():
    async with (
        ScriptedUpstream() as first,
        ScriptedUpstream() as second,
        Harness(first, second) as harness,
    ):
        assert await problems_of(harness) == {}
        await first.stop()
        await harness.poll()
        ((title, words),) = (await problems_of(harness)).items()
        assert title == f"Replica {first.address} of upstream default is out"
        assert "What to do: Check that the server is running" in words
        await second.stop()
        await harness.poll()
        page = await page_of(harness)
    assert "upstreams.default.addresses" in problems_in(page)["Upstream default is down"]
    assert 'class="state dot bad">1 problem<' in page
    assert f"{second.address} down" in words_in(page)


async def test_urls_that_are_down_are_not_hidden_by_addresses_that_are_up():
    async with ScriptedUpstream() as upstream:
        default = {"addresses": [upstream.address], "urls": [f"http://{free_address()}"]}
        async with Rest(upstreams={"default": default}) as rest:
            (words,) = (await problems_of(rest)).values()
    assert "upstreams.default.urls" in words


async def test_a_suspended_route_until_it_is_purged():
    count = itertools.count()

    async def vary(_request):
        return web.json_response({"label": "cat", "<b>seed": next(count)})

    async with (
        HttpServer() as server,
        Rest(
            upstreams={"default": {"urls": [server.url]}},
            routes=[{"path": "/predict", "api": "json"}],
            rule={"verify_every": "1s"},
        ) as rest,
    ):
        server.handler = vary
        for _ in range(2):
            await rest.post(b"{}", {"content-type": "application/json"}, "/predict")
            rest.clock.advance(2)
        await rest.verified()
        words = (await problems_of(rest))["/predict is suspended"]
        assert "The answers differed in <b>seed." in words
        assert "ignore_response_fields" in words.partition("What to do:")[2]
        rest.purge("/predict")
        assert await problems_of(rest) == {}


async def test_a_store_that_is_down():
    with Redis() as redis:
        settings = {"caches": {"redis": redis.settings}, "tiers": ["local", "redis"]}
        async with ScriptedUpstream() as upstream, Harness(upstream, **settings) as harness:
            assert await problems_of(harness) == {}
            redis.kill()
            for data in (b"a", b"b", b"c", b"d"):
                assert (await harness.infer(request_for(data))).status == "miss"
            await harness.sync()
            problems = await problems_of(harness)
    assert list(problems) == ["Purges cannot be shared", "The redis tier is failing"]
    assert "younger than 30" in problems["Purges cannot be shared"]


async def test_a_pin_that_is_not_held(tmp_path):
    (file := tmp_path / "request.json").write_text(MessageToJson(request_for()))
    async with ScriptedUpstream() as upstream:
        upstream.script(Step(code=grpc.StatusCode.INTERNAL))
        async with Harness(upstream, pins=[{"request": file}]) as harness:
            await harness.tend_pins()
            assert "1 of 1 pins" in (await problems_of(harness))["Some pinned answers are not held"]
            harness.clock.advance(600)
            await harness.tend_pins()
            assert await problems_of(harness) == {}


async def test_only_the_first_few_problems_are_shown():
    names = [f"m{n}" for n in range(MAX_PROBLEMS + 3)]
    async with ScriptedUpstream(names) as old, ScriptedUpstream(names) as new:
        for model in new.models.values():
            model.versions = ("2",)
        async with Harness(old, new) as harness:
            assert (await harness.infer(request_for(model="m0"))).reason == "replicas-differ"
            page = await page_of(harness)
    assert len(problems_in(page)) == MAX_PROBLEMS
    assert "Finish or undo the rollout" in problems_in(page)["m0 is suspended"]
    assert f"{len(names)} problems" in page and "3 more are left out" in page


async def test_the_version_and_each_kind_of_reload_show_wherever_an_operator_looks(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    version = project["project"]["version"]
    assert infercache.__version__ == version
    (file := tmp_path / "infercache.yaml").write_text("models: [{match: m}]")

    def page(gateway):
        return http_get(f"http://{gateway.http_address}/")

    def reload(gateway, text):
        """Returns the problems and the metric, once the problems have changed."""
        before = problems_in(page(gateway))
        file.write_text(text)
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for(lambda: problems_in(page(gateway)) != before, "the reload")
        return problems_in(page(gateway)), gateway.metrics().total(
            "infercache_config_reload_failed"
        )

    def operate(upstream):
        with GatewayProcess("--upstream", upstream.address, "--config", file) as gateway:
            assert gateway.events()[0]["version"] == version
            assert gateway.metrics().total("infercache_build_info", version=version) == 1
            assert f"Version {version} " in page(gateway)

            problems, failed = reload(gateway, "models: [{match: m, ttl: 5}]")
            assert "ambiguous" in problems["The configuration was not reloaded"] and failed == 1
            printed = run_infercache("stats", "--admin", gateway.admin_address).stdout
            assert re.search(rf"{gateway.admin_address} +{version} +1 problem", printed)
            assert "The configuration was not reloaded" in printed and "Correct the file" in printed

            problems, failed = reload(gateway, "key_hash: sha256\nmodels: [{match: m}]")
            assert list(problems) == ["Some changes need a restart"] and failed == 0
            assert "old values of key_hash." in problems["Some changes need a restart"]
            assert reload(gateway, "models: [{match: m}]") == ({}, 0)

    async with ScriptedUpstream() as upstream:
        await asyncio.to_thread(operate, upstream)
