"""Real gateway processes lose no call to SIGTERM, on either listener."""

import asyncio
import contextlib
import sys
from collections import Counter
from itertools import count

import grpc
import pytest

from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess
from tests.support.harness import AsyncClient, request_for
from tests.support.scripted import ScriptedUpstream, until

LISTENERS = ["nghttp2", "grpcio"]
CALLERS = 16


def gateway_for(upstream, listener, **options):
    flags = ("--upstream", upstream.address, "--model", "*", "--listener", listener)
    return GatewayProcess(*flags, **options)


@contextlib.asynccontextmanager
async def gateways(*started):
    try:
        await asyncio.gather(*(asyncio.to_thread(gateway.start) for gateway in started))
        await until(lambda: all("listening" in gateway.log for gateway in started))
        yield started
    finally:
        await asyncio.gather(*(asyncio.to_thread(gateway.close) for gateway in started))


@pytest.mark.parametrize("listener", LISTENERS)
async def test_sigterm_during_fifty_slow_calls_loses_none(listener):
    async with (
        ScriptedUpstream() as upstream,
        gateways(gateway_for(upstream, listener)) as (gateway,),
        AsyncClient(gateway.address) as client,
    ):
        gate = upstream.hold()
        calls = [client.infer(request_for(b"%d" % n)) for n in range(50)]
        await gate.reached(50)
        stopping = asyncio.create_task(asyncio.to_thread(gateway.stop))
        await until(lambda: client.channel.get_state() != grpc.ChannelConnectivity.READY)  # GOAWAY
        assert not await asyncio.to_thread(gateway.is_ready)
        assert not any(call.done() for call in calls)
        gate.open()
        assert [(await call).output for call in calls] == [b"w1:%d" % n for n in range(50)]
        assert await stopping == 0


async def test_restarting_two_gateways_in_turn_fails_no_call():
    """One of each listener, so that each drains under load and each takes over."""
    waiting = [sys.executable, "-m", "tests.support.lull", CALLERS]
    async with (
        ScriptedUpstream() as upstream,
        gateways(
            gateway_for(upstream, "nghttp2"),
            gateway_for(upstream, "grpcio", prefix=waiting, env={"PYTHONPATH": str(ROOT)}),
        ) as pair,
    ):
        client = AsyncClient(pair[0].address)
        await client.channel.close()
        client.channel = grpc.aio.insecure_channel(
            "ipv4:" + ",".join(gateway.address for gateway in pair),
            [
                ("grpc.lb_policy_name", "round_robin"),
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 100),
                ("grpc.enable_http_proxy", 0),
            ],
        )
        endings, numbers, done = Counter(), count(), asyncio.Event()

        async def load():
            while not done.is_set():
                data = b"%d" % (next(numbers) % 200)
                result = await client.infer(request_for(data), timeout=30)
                is_right = result.body and result.output == b"w1:" + data
                endings["right" if is_right else (result.code, result.details)] += 1

        async def both_serve():
            for gateway in pair:
                while await asyncio.to_thread(gateway.requests) < 50:
                    await asyncio.sleep(0.05)

        async with client, asyncio.TaskGroup() as callers:
            for _ in range(CALLERS):
                callers.create_task(load())
            for gateway in pair:
                await both_serve()
                assert await asyncio.to_thread(gateway.stop) == 0
                gateway.prefix = []  # its next drain has no callers to wait for
                await asyncio.to_thread(gateway.start)
            await both_serve()
            done.set()
        assert set(endings) == {"right"}, endings
