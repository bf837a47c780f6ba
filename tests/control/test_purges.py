"""`purge --request` and `purge --tenant` reach each way in which an answer can be held."""

import pytest

from infercache.errors import ConfigError
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.reuse import test_rows, test_similar, test_together
from tests.reuse.test_similar import dice, patient_search  # noqa: F401
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedModel

RED, BLUE = [("x-org", "red")], [("x-org", "blue")]
NEVER = {"verify_every": "never"}
REST_X = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1], "data": [120]}]}


@pytest.fixture(params=["request", "tenant"])
def purge_red(request, run, file_of):
    async def purge(harness, model, content):
        by_request = model, "--request", file_of(content), "-H", "x-org: red"
        await run(
            harness, "purge", *by_request if request.param == "request" else ("--tenant", "red")
        )

    return purge


@pytest.mark.with_workers
async def test_a_batch_by_rows(upstream, purge_red):
    upstream.models["m"] = ScriptedModel(config={"max_batch_size": 8}, compute=test_rows.capitals)
    async with Harness(upstream, rule=test_rows.RULE, tenant_header="x-org") as harness:
        for who in (RED, BLUE):
            await harness.infer(request_for(b"ab"), metadata=who)
        await purge_red(harness, "m", request_for(b"ab"))
        asked = [(b"b", RED), (b"ba", RED), (b"ba", BLUE)]
        results = [await harness.infer(request_for(data), metadata=who) for data, who in asked]
        assert [result.status for result in results] == ["miss", "partial", "hit"]


def serve_a_chain(upstream):
    tensors, chain = test_together.TENSORS, {"ensemble_scheduling": {"step": test_together.CHAIN}}
    upstream.models = {name: ScriptedModel(config=tensors) for name in ("first", "second")}
    upstream.models["chain"] = ScriptedModel(config=tensors | chain)
    upstream.models["first"].compute = lambda request, _: ScriptedModel().compute(request, b"")


@pytest.mark.parametrize("first_is_cached", [True, False])
async def test_steps(upstream, purge_red, first_is_cached):
    serve_a_chain(upstream)
    rules = [{"match": "first", "cache": first_is_cached}, *test_together.rules()]
    async with Harness(upstream, models=rules, tenant_header="x-org") as harness:
        for who in (RED, BLUE):
            await harness.infer(test_together.WHOLE, metadata=who)
        upstream.weights = b"w2:"
        await purge_red(harness, "chain", test_together.WHOLE)
        results = [await harness.infer(test_together.WHOLE, metadata=who) for who in (RED, BLUE)]
        assert [result.output for result in results] == [b"w2:x", b"w1:x"]


async def test_a_tenant_of_one_ensemble_loses_its_steps_too(upstream, run):
    serve_a_chain(upstream)
    async with Harness(upstream, models=test_together.rules(), tenant_header="x-org") as harness:
        for who in (RED, BLUE):
            await harness.infer(test_together.WHOLE, metadata=who)
        upstream.weights = b"w2:"
        printed = await run(harness, "purge", "--tenant", "red", "chain", "--erase")
        assert "from chain, first, second" in printed
        assert harness.entries_in_memory() == 3
        results = [await harness.infer(test_together.WHOLE, metadata=who) for who in (RED, BLUE)]
        assert [result.output for result in results] == [b"w2:x", b"w1:x"]
        assert "erase first, second too" in await run(harness, "purge", "chain", "--erase")


@pytest.mark.with_workers
async def test_neighbours(upstream, purge_red):
    upstream.models["m"] = ScriptedModel(compute=test_similar.echo)
    here, near = (test_similar.ask(each) for each in (test_similar.HERE, test_similar.NEAR))
    rule = {"similar": {"input": "x", "max_distance": 0.01}, **NEVER}
    async with Harness(upstream, rule=rule, tenant_header="x-org") as harness:
        for who in (RED, BLUE):
            await harness.infer(here, metadata=who)
            assert (await harness.infer(near, metadata=who)).status == "similar"
        await purge_red(harness, "m", here)
        results = [await harness.infer(near, metadata=who) for who in (RED, BLUE)]
        assert [result.status for result in results] == ["miss", "similar"]


@pytest.mark.with_workers
async def test_pins(upstream, purge_red, run, file_of):
    async with Harness(upstream, rule=NEVER, tenant_header="x-org") as harness:
        for org in ("red", "blue"):
            await run(harness, "pin", file_of(request_for()), "-H", f"x-org: {org}")
        upstream.weights = b"w2:"
        await purge_red(harness, "m", request_for())
        await harness.tend_pins()
        results = [await harness.infer(metadata=who) for who in (RED, BLUE)]
        assert [(each.status, each.output) for each in results] == [
            ("hit", b"w2:x"),
            ("hit", b"w1:x"),
        ]


@pytest.mark.parametrize("name", ["clip", "/inference"])
async def test_routes(purge_red, name):
    body, headers = b'{"text": "hello"}', {"content-type": "application/json", "accept": "*/*"}
    async with HttpServer() as server:
        upstreams, routes = (
            {"default": {"urls": [server.url]}},
            [{"path": "/inference", "name": name}],
        )
        async with Rest(upstreams=upstreams, routes=routes, tenant_header="x-org") as rest:

            async def statuses():
                found = []
                for who in (RED, BLUE):
                    url, sent = f"http://{rest.gateway.rest_address}/inference", headers | dict(who)
                    async with rest.session.post(
                        url, data=body, headers=sent, skip_auto_headers=["accept-encoding"]
                    ) as response:
                        found.append(response.headers["infercache-status"])
                return found

            await statuses()
            await purge_red(rest, name, body)
            assert await statuses() == ["miss", "hit"]


async def test_a_normalised_request_is_dropped_for_every_spelling(upstream, run, file_of):
    def text(value):
        request = request_for(b"\1\0\0\0" + value)
        request.inputs[0].datatype, request.inputs[0].shape[:] = "BYTES", [1]
        return request

    asked = [(b"a", None), (b"A", "exact")]
    async with Harness(upstream, rule={"normalize": {"text": ["casefold"]}}) as harness:
        for _ in range(2):
            results = [await harness.infer(text(value), control=how) for value, how in asked]
            assert [result.status for result in results] == ["miss", "miss"]
            await run(harness, "purge", "m", "--request", file_of(text(b"A")))


@pytest.mark.parametrize("form", ["REST", "grpcurl", "grpcurl, with no model"])
async def test_the_file_may_be_in_either_form(upstream, run, file_of, form):
    content = REST_X if form == "REST" else request_for(model="m" * (form == "grpcurl"))
    async with Harness(upstream) as harness:
        await harness.infer()
        printed = await run(harness, "purge", "m", "--request", file_of(content))
        assert "purged that request from m" in printed
        printed = await run(harness, "purge", "m", "--request", file_of(content), status=1)
        assert ("no gateway held an answer" in printed, "purged" in printed) == (True, False)
        assert ((await harness.infer()).status, harness.entries_in_memory()) == ("miss", 1)


@pytest.mark.parametrize("erase", [[], ["--erase"]])
async def test_one_gateway_that_held_the_answer_is_enough(upstream, run, file_of, erase):
    async with Harness(upstream) as holder, Harness(upstream) as other:
        await holder.infer()
        words = "purge", "m", *erase, "--admin", other.gateway.admin_address, "--request"
        printed = await run(holder, *words, file_of(request_for(b"another")), status=1)
        assert (printed.count(": held no answer"), "purged" in printed) == (2, False)
        printed = await run(holder, *words, file_of(request_for()))
        assert f"{holder.gateway.admin_address}: purged that request" in printed
        assert f"{other.gateway.admin_address}: held no answer" in printed


async def test_a_purged_tenants_answers_give_their_room_back(upstream, run):
    rule = {"max_entries": 1, "when_full": "keep", "ttl": "never"}
    async with Harness(upstream, rule=rule, tenant_header="x-org") as harness:
        await harness.infer(metadata=RED)
        harness.clock.advance(1)
        await run(harness, "purge", "--tenant", "red")
        await harness.run_sweeper()
        assert [(await harness.infer(metadata=BLUE)).status for _ in "12"] == ["miss", "hit"]


async def test_no_rule_and_no_change_of_settings_mixes_tenants_up(upstream, run, tmp_path):
    stored = {"caches": {"disk": {"path": tmp_path}}, "rule": NEVER}
    async with Harness(upstream, **stored) as harness:
        await harness.infer(metadata=RED)
    ignoring = stored | {"rule": {**NEVER, "ignore_metadata": ["x-org"]}}
    async with Harness(upstream, tenant_header="X-Org", **ignoring) as harness:
        assert [(await harness.infer(metadata=who)).status for who in (RED, BLUE)] == ["miss"] * 2
        await run(harness, "purge", "--tenant", "red")
    async with Harness(upstream, **stored) as harness:
        assert (await harness.infer(metadata=RED)).status == "miss"


async def test_mistakes_are_named(upstream, run, file_of):
    sequence = request_for(parameters={"sequence_id": {"int64_param": 1}})
    async with Harness(upstream) as harness:
        assert "set tenant_header" in await run(harness, "purge", "--tenant", "red", status=1)
        for content, problem, status in (
            (request_for(model="n"), "model_name is 'n'", 2),
            (sequence, "sequence", 1),
        ):
            assert problem in await run(
                harness, "purge", "m", "--request", file_of(content), status=status
            )
        for words, problem in (
            (["--tenant", ""], "--tenant is empty"),
            (["--all", "--request", "file"], "--request needs a MODEL"),
            (["m", "-H", "x-org: red"], "describe a --request"),
            (["--tenant", "a", "--tenant", "b"], "given twice"),
        ):
            assert problem in await run(harness, "purge", *words, status=2)
    with pytest.raises(ConfigError, match="tenant_header: x-request-id differs from call to call"):
        Harness(upstream, tenant_header="x-request-id")
