"""What passes between workers and their supervisor is bounded, whatever the load or the models."""

import asyncio
import contextlib

import pytest

from infercache.app.workers import changes
from infercache.config.caches import MIB
from infercache.models.table import ModelTable
from loadtest.testbed.process import free_address
from loadtest.testbed.redis import Redis
from tests.support.harness import Harness, request_for
from tests.support.internals import set_seconds
from tests.support.scripted import until

CHART_LIMITS = {"message_size": "64MiB", "bytes_in_flight": "256MiB"}


@pytest.fixture(autouse=True)
def patient_processes(monkeypatch):
    """Neither side gives up on the other, so only the bounds in bytes are at work."""
    set_seconds(monkeypatch, "hung worker", 600)
    monkeypatch.setattr("infercache.app.workers.link._TICKS_TO_STALL", 2400)


@contextlib.contextmanager
def supervisor_behind(harness):
    """The supervisor reads nothing from its workers, as when they send faster than it stores."""
    transports = [each.channel._transport for each in harness.gateway.workers.ready()]
    for transport in transports:
        transport.pause_reading()
    try:
        yield
    finally:
        for transport in transports:
            transport.resume_reading()


def backlog(harness):
    return sum(each._link._channel.backlog for each in harness.launched.by_number.values())


async def test_a_cold_gateway_drops_the_promotions_that_pass_a_bound_in_bytes(upstream):
    size = 200_000
    first, *requests = [request_for(bytes([number]) * size) for number in range(61)]
    with Redis() as redis:
        caches = {"local": {"size": "16MiB"}, "redis": redis.settings}
        settings = {"caches": caches, "tiers": ["local", "redis"]}
        async with Harness(upstream, **settings) as warm:
            for request in (first, *requests):
                await warm.infer(request)
            await warm.written()
        async with Harness(upstream, workers=4, **settings) as cold:
            client = cold.client.clients[0]
            await client.infer(first)  # an inherited answer may wait for the supervisor's check
            with supervisor_behind(cold):
                statuses = {(await client.infer(request)).status for request in requests}
                assert statuses == {"hit"}
                assert 4 * MIB <= backlog(cold) < 4 * MIB + 2 * size
            assert (await client.infer(request_for(b"new"))).reason is None
            assert 4 * MIB // size < cold.entries_in_memory() < len(requests) // 2
            # A promotion that was dropped is made on a later hit.
            await client.infer(requests[-1])
            await cold.infer(first)
            assert (await client.infer(requests[-1])).trailers["infercache-tier"] == "local"


async def test_large_stores_wait_within_a_bound_and_the_rest_are_refused_as_busy(upstream):
    upstream.weights = bytes(8_000_000)
    bound, caches = 256 * MIB // 4 // 2, {"local": {"size": "64MiB"}}
    async with Harness(upstream, workers=2, limits=CHART_LIMITS, caches=caches) as harness:
        client = harness.client.clients[0]
        with supervisor_behind(harness):
            calls = [client.infer(request_for(b"%d" % number)) for number in range(9)]
            await until(lambda: sum(call.done() for call in calls) == 4)
            assert [call.result().reason for call in calls if call.done()] == ["busy"] * 4
            assert bound <= backlog(harness) < bound + 8_001_000
        results = await asyncio.gather(*calls)
        assert all(each.output == upstream.weights + b"%d" % n for n, each in enumerate(results))
        assert harness.entries_in_memory() == [each.reason for each in results].count(None) == 5
        assert (await client.infer(request_for(b"later"))).reason is None


async def test_verification_visits_no_idle_model(upstream, monkeypatch):
    settings = {
        "rest_listen": free_address(),
        "upstreams": {
            "default": {"addresses": [upstream.address]},
            "idle": {"urls": [f"http://{free_address()}"]},
        },
        "routes": [{"path": f"/{n}", "name": f"r{n}", "upstream": "idle"} for n in range(2000)],
    }
    visited = set()

    def noting(function):
        def note_and_call(*arguments):
            visited.add(arguments[-1].name)
            return function(*arguments)

        return note_and_call

    async with Harness(upstream, workers=2, rule={"verify_every": "10s"}, **settings) as harness:
        assert len(harness.known_models()) == 2001
        client = harness.client.clients[0]
        await client.infer()
        await harness.gateway.settle()
        monkeypatch.setattr(changes, "_state_of_model", noting(changes._state_of_model))
        monkeypatch.setattr(ModelTable, "update", noting(ModelTable.update))
        for _ in range(3):
            harness.clock.advance(11)
            assert (await client.infer()).status == "hit"
            await harness.launched.by_number[0].data.sampling.background.settle()
        assert harness.counts().verifications["same"] == 3
        assert visited == {"m"}
