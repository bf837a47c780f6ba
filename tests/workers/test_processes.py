"""A gateway whose workers are processes: one face to its users, whichever process fails."""

import asyncio
import os
import signal
import stat
import sys
from pathlib import Path

import grpc
import pytest
import yaml

from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.process import run_infercache
from tests.support.harness import RestClient, request_for
from tests.support.scripted import Gate, until


def open_files(pid):
    return {link: os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}


def connections_of(pid, address):
    """How many of a port's connections a process holds."""
    port, held = int(address.rpartition(":")[2]), set(open_files(pid).values())
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return sum(
        row[1].endswith(f":{port:04X}") and row[3] == "01" and f"socket:[{row[9]}]" in held
        for row in rows
    )


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_one_cache_and_one_face(start, upstream):
    gateway = await start(workers=3, rest=True)
    process, clients = gateway.process, [await gateway.connect() for _ in range(6)]
    assert [connections_of(pid, process.address) for pid in process.workers()] == [2, 2, 2]
    assert [(await client.infer()).status for client in clients] == ["miss"] + ["hit"] * 5
    async with RestClient(process.address, process.rest_address) as rest:
        assert (await rest.infer()).status == "hit"
    assert len(upstream.inferences) == 1

    assert await gateway.metric("infercache_requests_total", status="hit") == 6
    assert await gateway.metric("infercache_request_duration_seconds_count") == 7
    assert await gateway.metric("nv_cache_num_entries") == 1
    for client in clients[:3]:
        asked = await client.call(inference_method("ModelStatistics"))
        (model,) = inference.ModelStatisticsResponse.FromString(asked.body).model_stats
        assert model.inference_stats.cache_hit.count == 6
    assert [event["event"] for event in process.events()].count("model cached") == 1

    flags = "--upstream", upstream.address, "--workers", "2", "--listen", process.address
    second = await asyncio.to_thread(run_infercache, "serve", *flags)
    assert (second.returncode, "the port is in use" in second.stdout) == (2, True)

    files = [each for pid in process.workers() for each in open_files(pid).items()]
    shared = [link for link, target in files if target.startswith("/memfd:")]
    assert {stat.S_IMODE(link.stat().st_mode) for link in shared} == {0o600}
    assert not [target for _, target in files if target.startswith("/dev/shm")]

    path = process.directory / "infercache.yaml"
    path.write_text(yaml.safe_dump({"models": [{"match": "*", "cache": False}]}))
    os.kill(process.pid, signal.SIGHUP)
    await until(lambda: "model bypassed" in process.log)
    await gateway.metric("infercache_workers")  # each worker answers after it has heard
    assert {(await client.infer()).status for client in clients} == {"bypass"}


async def test_a_killed_worker_costs_only_its_own_calls(start, upstream):
    gateway = await start(limits={"queued_fills": 2})
    clients = [await gateway.connect() for _ in range(2)]
    await clients[0].infer()
    await clients[1].infer()
    assert await gateway.metric("infercache_requests_total") == 2
    gate = upstream.hold()
    calls = [client.infer(request_for(b"%d" % n)) for n, client in enumerate(clients)]
    await gate.reached(2)
    os.kill(gateway.process.workers()[0], signal.SIGKILL)
    (lost,), (kept,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert lost.result().code == grpc.StatusCode.UNAVAILABLE

    await gateway.has_replaced(1, workers=2)
    assert await gateway.metric("infercache_requests_total") == 2
    newcomer = await gateway.connect()
    assert (await newcomer.infer()).status == "hit"
    after = newcomer.infer(request_for(b"after"))  # in the room that the lost call had
    await gate.reached(3)
    gate.open()
    assert [(await call).status for call in (kept, after)] == ["miss", "miss"]
    (replaced,) = (each for each in gateway.process.events() if each["event"] == "worker replaced")
    assert replaced["why"] == "it was ended by signal 9 (Killed)"


@pytest.mark.parametrize("how", ["purge", "load"])
async def test_retiring_answers_waits_for_a_worker_that_lags(start, upstream, how):
    async def load(context):
        await context.read()
        await context.write(b"")

    method = inference_method("RepositoryModelLoad")
    upstream.handlers[method] = load
    gateway = await start()
    clients = [await gateway.connect()]
    (lagging,) = (
        pid for pid in gateway.process.workers() if not connections_of(pid, gateway.process.address)
    )
    clients.append(await gateway.connect())
    assert [(await client.infer()).status for client in clients] == ["miss", "hit"]
    upstream.weights = b"w2:"
    os.kill(lagging, signal.SIGSTOP)
    try:
        request = inference.RepositoryModelLoadRequest(model_name="m")
        retiring = asyncio.ensure_future(
            gateway.purge() if how == "purge" else clients[0].call(method, request)
        )
        await until(lambda: "answers retired" in gateway.process.log)
        await gateway.metric("infercache_workers")  # which gives up on that worker after a second
        assert not retiring.done()
    finally:
        os.kill(lagging, signal.SIGCONT)
    await retiring
    assert [(await client.infer()).output for client in reversed(clients)] == [b"w2:x"] * 2


async def test_a_load_retires_answers_though_its_worker_dies(start, upstream):
    async def load(context):
        await context.read()
        await gate.pass_through()
        upstream.weights = b"w2:"
        await context.write(b"")

    gate, method = Gate(), inference_method("RepositoryModelLoad")
    upstream.handlers[method] = load
    gateway = await start()
    loader, process = await gateway.connect(), gateway.process
    (doomed,) = (pid for pid in process.workers() if connections_of(pid, process.address))
    other = await gateway.connect()
    await other.infer()
    loading = loader.call(method, inference.RepositoryModelLoadRequest(model_name="m"))
    await gate.reached()
    os.kill(doomed, signal.SIGKILL)
    await loading
    gate.open()
    await until(lambda: "answers retired" in process.log)
    await gateway.metric("infercache_workers")
    assert (await other.infer()).output == b"w2:x"


async def test_calls_go_on_while_the_supervisor_is_frozen_and_end_when_it_dies(start):
    gateway = await start()
    client, workers = await gateway.connect(), gateway.process.workers()
    await client.infer()
    os.kill(gateway.process.pid, signal.SIGSTOP)
    try:
        assert (await client.infer()).status == "hit"
        unstored = await client.infer(request_for(b"new"))
        assert (unstored.output, unstored.reason) == (b"w1:new", "busy")
    finally:
        os.kill(gateway.process.pid, signal.SIGKILL)
    await until(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize("listener", ["nghttp2", "grpcio"])
async def test_sigterm_to_every_process_drains_them_all(start, upstream, listener):
    gateway = await start(listener=listener)
    clients, workers = [await gateway.connect() for _ in range(4)], gateway.process.workers()
    gate = upstream.hold()
    calls = [client.infer(request_for(b"%d" % n)) for n, client in enumerate(clients)]
    await gate.reached(4)
    for pid in (*workers, gateway.process.pid):
        os.kill(pid, signal.SIGTERM)
    ready = grpc.ChannelConnectivity.READY
    await until(lambda: all(client.channel.get_state() != ready for client in clients))
    gate.open()
    assert [(await call).output for call in calls] == [b"w1:%d" % n for n in range(4)]
    assert await gateway.exit_status() == 0
    assert all(map(has_ended, workers))
    assert "worker replaced" not in gateway.process.log


async def test_a_crash_loop_ends_the_gateway(start):
    gateway = await start()
    survivor, *_ = gateway.process.workers()

    def kill_the_others():
        for pid in set(gateway.process.workers()) - {survivor}:
            if not has_ended(pid):
                os.kill(pid, signal.SIGKILL)
        return "draining" in gateway.process.log

    await until(kill_the_others)
    assert await gateway.exit_status() == 2
    assert "failed 8 times in a row, the last time because it was ended by" in gateway.process.log
    assert has_ended(survivor)


async def test_memory_that_is_refused_stops_start_up(start):
    limited = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 26,) * 2)"
    prefix = [sys.executable, "-c", f"{limited}; os.execv(sys.argv[1], sys.argv[1:])"]
    with pytest.raises(RuntimeError, match=r"(?s)exited 2.*shared memory.*ulimit -f"):
        await start(prefix=prefix)
