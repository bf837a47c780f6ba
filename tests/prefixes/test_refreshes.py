"""When refreshes are sent, what they hold, and that no prefix answers or is shown."""

import asyncio
import json

import grpc
import numpy as np
import pytest

from infercache.config.prefixes import Prompt
from infercache.protocol.kserve.request import read_request
from infercache.upstream.prefixes.messages import with_retention
from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from loadtest.testbed.process import Metrics, http_get
from tests.prefixes.prompts import (
    CONFIG,
    asking,
    engine,
    gateway,
    received,
    refreshed,
    send,
    settle,
    system,
)
from tests.support.scripted import Step

A, B, C = map(system, "ABC")


@pytest.fixture
async def upstream():
    async with engine() as server:
        yield server


@pytest.mark.parametrize("limit", [{"refresh_after_requests": 3}, {"refresh_after_tokens": 6}])
async def test_other_traffic_brings_a_refresh_and_real_use_counts_as_one(upstream, limit):
    async with gateway(upstream, keep=[A], **limit) as harness:
        assert refreshed(upstream) == [A]
        await send(harness, "other 1", "other 2", A + "?", "other 3", "other 4")
        assert refreshed(upstream) == [A]
        await send(harness, "other 5")
        assert refreshed(upstream) == [A, A]
        assert received(upstream)[-1].raw_input_contents[0] == b"\1\0\0\0"


@pytest.mark.parametrize("limit", ["max_tokens", "request_output_len", "sampling_param_max_tokens"])
async def test_a_refresh_asks_for_one_token_by_the_models_name_for_it(upstream, limit):
    prompt, declared = CONFIG["input"]
    upstream.models["m"].config = {"input": [prompt, declared | {"name": limit}]}
    async with gateway(upstream, keep=[A]):
        (refresh,) = received(upstream)
    assert (refresh.inputs[0].name, refresh.raw_input_contents[0]) == (limit, b"\1\0\0\0")


async def test_a_replica_that_joins_gets_every_prefix(upstream):
    hosts = {"pods": [upstream.host]}
    async with (
        engine(host="127.0.0.2", port=upstream.port) as newcomer,
        gateway(f"pods:{upstream.port}", hosts=hosts, keep=[A, B]) as harness,
    ):
        hosts["pods"].append(newcomer.host)
        await harness.poll()
        await settle(harness)
        assert refreshed(newcomer) == refreshed(upstream) == [A, B]


@pytest.mark.parametrize(("rate", "totals"), [(0, [0, 0, 0]), (1, [1, 1, 2]), (2, [2, 3, 3])])
async def test_refreshes_keep_to_their_budget(upstream, rate, totals):
    async with gateway(upstream, keep=[A, B, C], refreshes_per_second=rate) as harness:
        for total in totals:
            await settle(harness)
            assert refreshed(upstream) == [A, B, C][:total]
            harness.clock.advance(0.5)


async def test_refreshes_neither_fill_nor_read_the_response_cache(upstream):
    async with gateway(upstream, cache=True, keep=[A], refresh_after_requests=1) as harness:
        (refresh,) = received(upstream)
        assert harness.lookups() == 0
        assert [(await harness.infer(refresh)).status for _ in range(2)] == ["miss", "hit"]
        await send(harness, "other")
        assert received(upstream).count(refresh) == 3


async def test_a_prefix_match_never_answers(upstream):
    async with gateway(upstream, cache=True, keep=[A], max=2) as harness:
        for text in (A, A + "1", A + "12", B + "1", B + "2", B + "3", B + "4", B):
            result = await harness.infer(asking(text))
            assert (result.status, result.output[7:]) == ("miss", text.encode())


async def test_a_template_gains_only_the_model_and_the_prompt(upstream, tmp_path):
    inputs = [
        {"name": "prompt", "datatype": "BYTES", "shape": [1, 1]},
        {"name": "n", "datatype": "INT32", "shape": [1], "contents": {"int_contents": [2]}},
    ]
    (tmp_path / "t.json").write_text(json.dumps({"model_name": "any", "inputs": inputs}))
    async with gateway(upstream, keep=[A], template=tmp_path / "t.json"):
        inputs[0]["contents"] = {"bytes_contents": [A.encode()]}
        assert received(upstream) == [inference.ModelInferRequest(model_name="m", inputs=inputs)]


async def test_a_failed_refresh_is_counted_and_tried_later_and_nothing_shows_a_prompt(
    upstream, logs
):
    upstream.script(Step(code=grpc.StatusCode.INVALID_ARGUMENT, details=f"cannot take {A}"))
    async with gateway(upstream, keep=[A], max=2) as harness:
        await send(harness, "other")
        assert harness.steering().refreshes == {"failed": 1}
        harness.clock.advance(5)
        await send(harness, "other", *(f"{B}{n}" for n in range(4)))
        pages = [
            await asyncio.to_thread(http_get, f"http://{harness.gateway.http_address}/{path}")
            for path in ("metrics", "")
        ]
    metrics = Metrics(pages[0])
    assert metrics.total("infercache_prefix_refreshes_total", result="failed") == 1
    assert metrics.total("infercache_prefix_refreshes_total", result="ok") == 1
    assert metrics.total("infercache_prefix_requests_total", match="kept") == 2
    assert metrics.total("infercache_prefixes_kept", source="learned") == 1
    (warning,) = [event for event in logs if event["event"] == "prefix refresh failed"]
    assert (warning["prefix"], warning["problem"]) == (Prompt.prefix(A).id, "INVALID_ARGUMENT")
    assert "swordfish" not in repr([pages, logs])


async def test_a_request_without_a_readable_prompt_is_forwarded(upstream):
    short = infer_request("m", {"prompt": np.arange(4, dtype=np.int32)})
    short.inputs[0].shape[0] = 9
    requests = [short, infer_request("m", {"prompt": np.ones(2)}), asking("")]
    async with gateway(upstream, max=1) as harness:
        for request in requests:
            assert (await harness.infer(request)).output[3:] == request.raw_input_contents[0]
        assert harness.steering().requests == {"no-prompt": 3}


@pytest.mark.parametrize(("datatype", "dims"), [("TYPE_FP32", [-1]), ("TYPE_INT32", [2])])
def test_no_hint_is_added_that_the_model_would_refuse(datatype, dims):
    config = inference.ModelConfig()
    for name in ("starts", "ends", "priorities"):
        config.input.add(name=f"retention_token_range_{name}", data_type=datatype, dims=dims)
    message = infer_request("m", {"prompt": np.arange(4)}).SerializeToString()
    assert with_retention(read_request(message), config, 2) == message
