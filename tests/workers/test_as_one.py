"""What holds for a gateway holds for its workers together. Each client here has its own worker."""

import asyncio
import contextlib
import mmap
import signal

import grpc
import pytest

from infercache.app import Gateway
from infercache.app.workers.launch import ChildProcess
from infercache.app.workers.supervisor_service import SupervisorService
from infercache.errors import ConfigError
from infercache.shared_counters import SharedCounters, counters_bytes
from infercache.transport.methods import MODEL_INFER
from tests.security.certificates import Authority, TlsClient
from tests.support.harness import Harness, request_for
from tests.support.internals import set_seconds
from tests.support.raw_h2 import RawClient
from tests.support.scripted import Gate, ScriptedUpstream, until

FULL = grpc.StatusCode.RESOURCE_EXHAUSTED


@contextlib.asynccontextmanager
async def two_workers(*replicas, **settings):
    async with Harness(*replicas, workers=2, **settings) as harness:
        yield harness, *harness.client.clients


async def test_the_upstream_is_polled_and_a_model_verified_as_often_as_with_one(upstream):
    async def calls_made(workers):
        upstream.calls.clear()
        async with Harness(upstream, workers=workers, rule={"verify_every": "10s"}) as harness:
            for _ in range(3):
                for _ in range(4):
                    await harness.infer()
                    await harness.verified()
                harness.clock.advance(11)
                await harness.poll()
        return len(upstream.inferences), len(upstream.calls)

    alone = await calls_made(1)
    assert alone[0] == 3
    assert await calls_made(2) == alone


async def test_the_oldest_answer_that_any_worker_serves_is_the_one_verified(upstream):
    async with two_workers(upstream, rule={"verify_every": "10s"}) as (harness, one, other):
        for _ in range(2):
            await one.infer(request_for(b"old"))
        upstream.weights = b"w2:"
        harness.clock.advance(11)
        for _ in range(2):
            await other.infer(request_for(b"new"))
        await harness.verified()
        assert (await one.infer(request_for(b"old"))).output == b"w2:old"


async def test_a_sequence_stays_put_whichever_worker_sends_its_next_step(upstream):
    steps = [request_for(parameters={"sequence_id": {"int64_param": n}}) for n in range(1, 21)]
    async with (
        ScriptedUpstream(host="127.0.0.2", port=upstream.port) as newcomer,
        two_workers(f"pods:{upstream.port}", hosts={"pods": [upstream.host]}) as running,
    ):
        harness, one, other = running
        await asyncio.gather(*map(one.infer, steps))
        harness.hosts["pods"].append(newcomer.host)
        await harness.poll()
        await asyncio.gather(*map(other.infer, steps))
        assert (len(upstream.inferences), len(newcomer.inferences)) == (40, 0)


@pytest.mark.parametrize("limit", [{"queued_fills": 3}, {"bytes_in_flight": 350_000}])
async def test_calls_on_one_worker_count_against_the_limits_of_another(upstream, limit):
    async with two_workers(upstream, limits=limit) as (harness, one, other):
        gate, requests = upstream.hold(), [request_for(bytes([n]) * 100_000) for n in range(4)]
        held = []
        for number, request in enumerate(requests[:3]):
            harness.hand_connections_to(0)
            held.append((client := harness.new_client(), client.infer(request)))
            await gate.reached(number + 1)
        refused = await other.infer(requests[3])
        assert (refused.code, next(iter(limit)) in refused.details) == (FULL, True)
        gate.open()
        for client, call in held:
            await call
            await client.__aexit__()
        assert (await other.infer(requests[3])).status == "miss"
        assert (await one.infer(requests[3])).status == "hit"


async def test_clients_that_stall_on_one_worker_give_way_to_a_call_on_another(upstream):
    async with two_workers(upstream, limits={"bytes_in_flight": 100_000}) as (harness, _, other):
        harness.hand_connections_to(0)
        async with contextlib.AsyncExitStack() as stalled:
            for _ in range(2):
                raw = await stalled.enter_async_context(RawClient(harness.gateway.address))
                raw.send(raw.open(MODEL_INFER), b"\0" + (49_000).to_bytes(4) + bytes(48_000))
            await until(lambda: harness.bytes_in_flight() >= 96_000)
            request = request_for(bytes(20_000))
            assert (await other.infer(request)).code == FULL
            await until(lambda: harness.bytes_in_flight() < 50_000)
            assert (await other.infer(request)).status == "miss"


async def test_connections_are_counted_together(upstream):
    async with two_workers(upstream, limits={"connections": 2}) as (harness, one, _):
        async with harness.new_client() as third:
            refused = await third.infer()
        assert (refused.code, "limits.connections" in refused.details) == (FULL, True)
        assert (await one.infer()).status == "miss"


async def test_abandoned_fills_are_counted_together(upstream):
    async with two_workers(upstream, limits={"abandoned_fills": 1}) as (harness, *clients):
        gate = upstream.hold()
        for number, client in enumerate(clients):
            call = client.infer(request_for(b"%d" % number))
            await gate.reached(number + 1)
            call.cancel()
            await until(lambda n=number: harness.counted("miss", "abandoned") == n + 1)
        await until(lambda: upstream.inferences[1].cancelled)
        assert harness.fills_in_flight() == 1


async def test_workers_serve_tls(upstream, tmp_path):
    authority = Authority(tmp_path)
    harness = Harness(upstream, workers=2, tls=authority.listener_tls)
    await harness.gateway.start()
    try:
        for status in ("miss", "hit"):
            async with TlsClient(
                harness.gateway.address, authority.credentials(authority)
            ) as client:
                assert (await client.infer()).status == status
    finally:
        await harness.gateway.drain()


async def test_a_worker_that_hangs_is_replaced(upstream, monkeypatch):
    children = []

    def launch(descriptors):
        children.append(ChildProcess(descriptors))
        return children[-1]

    gateway = Gateway(Harness(upstream).settings.model_copy(update={"workers": 2}), launch=launch)
    await gateway.start()
    try:
        set_seconds(monkeypatch, "hung worker", 1)
        children[0]._child.send_signal(signal.SIGSTOP)
        await until(lambda: len(children) == 3)
        set_seconds(monkeypatch, "hung worker", 10)
        assert children[0]._child.returncode == -signal.SIGKILL
    finally:
        await gateway.drain()


async def test_a_worker_that_cannot_start_stops_start_up(upstream, tmp_path):
    authority = Authority(tmp_path)
    harness = Harness(upstream, workers=2, tls=authority.listener_tls)
    authority.key_file.unlink()
    with pytest.raises(ConfigError, match=r"tls\.key_file"):
        await harness.gateway.start()


async def test_a_half_renewed_certificate_does_not_end_the_workers_that_run(upstream, tmp_path):
    authority = Authority(tmp_path)
    harness = Harness(upstream, workers=2, tls=authority.listener_tls)
    await harness.gateway.start()
    workers = harness.gateway.workers
    try:
        authority.key_file.write_bytes(Authority(tmp_path / "other").key)
        await harness.launched.by_number[0].drain()
        next(each for each in workers.ready() if each.number == 0).channel.close()
        await until(lambda: workers.restarts > 10)
        authority.key_file.write_bytes(authority.key)
        await until(lambda: len(workers.ready()) == 2)
    finally:
        await harness.gateway.drain()


async def test_a_miss_with_a_deadline_does_not_wait_out_a_slow_supervisor(upstream, monkeypatch):
    gate = Gate()

    async def never(*_):
        await gate.pass_through()

    monkeypatch.setattr(SupervisorService, "store", never)
    async with two_workers(upstream) as (_, one, _):
        result = await one.infer(timeout=2.9)
        assert (result.output, result.reason) == (b"w1:x", "busy")
        assert gate.arrivals == 1


def test_sequences_do_not_displace_each_other():
    memory = mmap.mmap(-1, counters_bytes(2))
    one, other = (SharedCounters(memory, 2, number).placements for number in range(2))
    addresses, names = ["a:1", "b:1", "c:1"], [b"%d" % number for number in range(30_000)]
    for shift in range(2):
        for number, name in enumerate(names):
            one.place(name, addresses[(number + shift) % 3])
    assert all(
        other.find(name, addresses) == addresses[(n + 1) % 3] for n, name in enumerate(names)
    )
    assert other.find(b"another", addresses) is None
