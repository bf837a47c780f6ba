"""Workers are killed at random under mixed sizes, purges and eviction. `--kills` says how many."""

import asyncio
import hashlib
import os
import random
import signal
from collections import Counter

import grpc
import pytest

from tests.support.harness import AsyncClient, request_for
from tests.support.scripted import weights_then_input

WORKERS, CALLERS, INPUTS = 4, 8, 600
BUDGET, LARGEST = 8 << 20, 1 << 20


def answer_to(data, weights):
    size = int(LARGEST ** random.Random(data).random())
    return weights + hashlib.shake_128(weights + data).digest(size)


def compute(request, weights):
    answer = answer_to(request.raw_input_contents[0], weights)
    return weights_then_input(request_for(answer), b"")


@pytest.mark.timeout(900)
async def test_no_answer_is_wrong_or_torn_and_no_write_is_refused(start, upstream, request):
    kills, rng, seen = request.config.getoption("--kills"), random.Random(0), Counter()
    upstream.models["m"].compute, upstream.weights = compute, bytes(4)
    caches = {"local": {"size": BUDGET}}
    gateway = await start(WORKERS, rule={"verify_every": "never"}, caches=caches)
    oldest_allowed, is_over = bytes(4), False

    async def call_on(client, dice):
        """Until the connection is lost."""
        while not is_over:
            data, oldest = b"%d" % int(INPUTS * dice.random() ** 2), oldest_allowed
            result = await client.infer(request_for(data))
            seen[result.status, result.reason] += 1
            upstream.calls.clear()
            if result.code == grpc.StatusCode.UNAVAILABLE:
                return
            assert result.output == answer_to(data, weights := result.output[:4])
            assert weights >= oldest

    async def keep_calling(dice):
        while not is_over:
            async with AsyncClient(gateway.process.address) as client:
                await call_on(client, dice)

    async with asyncio.TaskGroup() as callers:
        for number in range(CALLERS):
            callers.create_task(keep_calling(random.Random(number)))
        killed = purges = 0
        while killed < kills or not await gateway.metric("nv_cache_num_evictions"):
            for pid in rng.sample(gateway.process.workers(), rng.randint(1, WORKERS - 1)):
                await asyncio.sleep(rng.random() / 20)
                os.kill(pid, signal.SIGKILL)
                killed += 1
            if not purges or rng.random() < 0.3:
                purges += 1
                upstream.weights = purges.to_bytes(4)
                await gateway.purge()
                oldest_allowed = upstream.weights
            await gateway.has_replaced(killed, WORKERS)
        is_over = True

    evictions = await gateway.metric("nv_cache_num_evictions")
    print(f"{killed} kills, {purges} purges, {evictions:.0f} evictions: {dict(seen)}")
    assert seen["hit", None] and seen["miss", None]
    assert {reason for _, reason in seen} <= {None, "retired"}
    assert await gateway.metric("infercache_worker_restarts_total") == killed
    assert await gateway.metric("infercache_tier_bytes") <= BUDGET
    assert "failed" not in gateway.process.log
