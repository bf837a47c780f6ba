"""Relayed ModelStatistics count the gateway's hits as real Triton counts its own."""

import asyncio

from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.calls import infer_request, unseen
from loadtest.testbed.triton import Triton
from tests.support.harness import AsyncClient, Harness
from tests.triton.models import X_TO_Y, python_model

BODY = 'return reply(y=inputs["x"])'
OWN = python_model("own", X_TO_Y + "response_cache {enable: true}", BODY)
PLAIN = python_model("plain", X_TO_Y, BODY)


async def counts_after_traffic(client, triton, model):
    first, second = (infer_request(model, {"x": unseen()}) for _ in range(2))
    for request in (first, first, first, second, second):
        assert (await client.infer(request)).output
    assert await asyncio.to_thread(triton.executions, model) == 2
    question = inference.ModelStatisticsRequest(name=model)
    reply = await client.call(inference_method("ModelStatistics"), question)
    (stats,) = inference.ModelStatisticsResponse.FromString(reply.body).model_stats
    assert stats.inference_stats.cache_hit.ns > 0
    counts = {field.name: value.count for field, value in stats.inference_stats.ListFields()}
    return counts | {"inferences": stats.inference_count, "executions": stats.execution_count}


async def test_the_counts_are_those_of_tritons_own_cache():
    with Triton([OWN, PLAIN], flags=["--cache-config=local,size=1048576"]) as triton:
        async with AsyncClient(triton.address) as direct, Harness(triton) as harness:
            theirs = await counts_after_traffic(direct, triton, "own")
            ours = await counts_after_traffic(harness.client, triton, "plain")
    assert (ours["success"], ours["cache_hit"], ours["cache_miss"]) == (5, 3, 2)
    assert ours == theirs
