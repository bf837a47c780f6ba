"""`--offline` serves a recording, whatever its age, and never calls the upstream."""

import asyncio
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

import infercache
from infercache.transport.methods import inference_method
from infercache_protos import inference
from loadtest.testbed.process import GatewayProcess, free_address, run_infercache
from loadtest.testbed.redis import Redis
from loadtest.testbed.triton import Triton
from tests.docs.manual import ROOT, blocks, uses_of
from tests.rest.clients import Rest
from tests.rest.http_server import HttpServer
from tests.stores.patience import TIMEOUTS, patient_disk  # noqa: F401
from tests.support.harness import FakeClock, Harness, request_for
from tests.support.scripted import ScriptedUpstream
from tests.triton.models import X_TO_Y, python_model

YEAR = 365 * 86400
DOUBLE = python_model("double", X_TO_Y, 'return reply(y=inputs["x"] * 2)')


def session(module, address, x=(1, 2, 3)):
    """What a client sees, from its first question to its inference."""
    with module.InferenceServerClient(address) as client:
        tensor = module.InferInput("x", [len(x)], "INT32")
        tensor.set_data_from_numpy(np.array(x, np.int32))
        return (
            client.is_server_live(),
            client.is_server_ready(),
            client.is_model_ready("double"),
            client.is_model_ready("absent"),
            client.get_server_metadata(),
            client.get_model_metadata("double"),
            module is tritonclient.grpc and client.get_model_config("double"),
            client.infer("double", [tensor]).as_numpy("y").tolist(),
        )


def sessions(gateway):
    return session(tritonclient.grpc, gateway.address), session(
        tritonclient.http, gateway.rest_address
    )


def run_the_manuals_recipe(folder, **environment):
    conftest, test = blocks("python", pages=[ROOT / "docs/replay.md"])
    (folder / "conftest.py").write_text(conftest.text)
    (folder / "test_model.py").write_text(test.text)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_tritonclient_replays_a_recording_with_triton_stopped(tmp_path):
    (block,) = blocks("sh", pages=[ROOT / "docs/replay.md"])
    record, replay = (
        [word.replace("=recording", f"={tmp_path / 'disk'}") for word in words[1:]]
        for words in uses_of("infercache", block)
    )
    with Triton([DOUBLE]) as triton:
        record[record.index("triton:8001")] = triton.address
        with GatewayProcess(*record, rest=True) as recorder:
            recorded = sessions(recorder)
        status, printed = run_the_manuals_recipe(tmp_path)
        assert (status, "the store has no recording" in printed) == (1, True), printed
        assert run_the_manuals_recipe(tmp_path, RECORD_FROM=triton.address)[0] == 0
    assert recorded[0][-1] == recorded[1][-1] == [2, 4, 6]
    with GatewayProcess(*replay, rest=True) as player:
        assert sessions(player) == recorded
        for module, address in (
            (tritonclient.grpc, player.address),
            (tritonclient.http, player.rest_address),
        ):
            with pytest.raises(
                InferenceServerException, match="no answer to this call was recorded"
            ) as miss:
                session(module, address, x=(4,))
            assert miss.value.status() in ("StatusCode.NOT_FOUND", "404")
    assert "cached" in run_infercache("check", *replay).stdout
    status, printed = run_the_manuals_recipe(tmp_path)
    assert (status, "1 passed" in printed) == (0, True), printed


@pytest.mark.with_workers
async def test_age_does_not_matter_and_the_upstream_is_never_called(tmp_path):
    stored = {
        "caches": {"disk": {"path": tmp_path}},
        "tiers": ["local", "disk"],
        "rule": {"ttl": "1m"},
    }
    clock = FakeClock()
    async with ScriptedUpstream() as upstream:
        async with Harness(upstream, clock=clock, **stored) as recorder:
            await recorder.infer()
        upstream.calls.clear()
        clock.advance(YEAR)
        for _ in range(2):
            async with Harness(upstream, clock=clock, offline=True, **stored) as player:
                await player.sweep_slow_tiers()
                for tier in ("disk", "local"):
                    hit = await player.infer()
                    assert (hit.output, hit.trailers["infercache-tier"]) == (b"w1:x", tier)
                    assert int(hit.trailers["infercache-age"]) == YEAR
                miss = await player.infer(request_for(b"new"))
                assert (miss.code, miss.reason) == (grpc.StatusCode.NOT_FOUND, "offline")
                for method in ("ModelStatistics", "RepositoryModelLoad", "ModelStreamInfer"):
                    asked = await player.client.call(inference_method(method))
                    assert asked.code == grpc.StatusCode.NOT_FOUND
                asked = await player.client.call(inference_method("RepositoryIndex"))
                assert (
                    inference.RepositoryIndexResponse.FromString(asked.body).models[0].name == "m"
                )
        assert upstream.calls == []


async def test_a_recording_in_redis_outlasts_its_restart():
    async with ScriptedUpstream() as upstream:
        with Redis() as redis:
            caches = {"redis": redis.settings | TIMEOUTS}
            async with Harness(upstream, caches=caches) as recorder:
                await recorder.infer()
            with redis.client() as client:
                client.save()
            redis.kill()
            redis.start()
            async with Harness(upstream, caches=caches, offline=True) as player:
                assert (await player.infer()).status == "hit"


@pytest.mark.parametrize("offline", [False, True])
async def test_a_route_is_served_without_its_server(tmp_path, offline):
    async def status(url, body, **more):
        settings = {"routes": [{"path": "/inference"}], "caches": {"disk": {"path": tmp_path}}}
        async with Rest(upstreams={"default": {"urls": [url]}}, **settings, **more) as rest:
            url = f"http://{rest.gateway.rest_address}/inference"
            async with rest.session.post(url, data=body) as response:
                return response.status, response.headers["infercache-status"]

    async with HttpServer() as server:
        assert await status(server.url, b"x") == (200, "miss")
    url = f"http://{free_address()}" if offline else server.url
    assert await status(url, b"x", offline=offline) == (200, "hit")
    assert (await status(url, b"new", offline=offline))[0] == (404 if offline else 503)


def test_a_gateway_with_nothing_to_serve_from_says_so():
    for settings, problem in (
        ({"offline": True}, "there is no recording to serve"),
        ({"upstreams": {"default": {"addresses": [free_address()]}}}, "none can be reached"),
        ({"ofline": True}, "did you mean"),
    ):
        with (
            pytest.raises(infercache.ConfigError, match=problem),
            infercache.start_gateway(settings),
        ):
            pass


INTERRUPTED = """
import signal, sys, threading
import infercache
from infercache.app import Gateway

async def start(gateway, start=Gateway.start):
    await start(gateway)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    interrupted.wait()

def interrupt(*_):
    interrupted.set()
    raise KeyboardInterrupt

interrupted, Gateway.start = threading.Event(), start
signal.signal(signal.SIGINT, interrupt)
try:
    with infercache.start_gateway({"upstreams": {"default": {"addresses": [sys.argv[1]]}}}):
        sys.exit("the block was entered")
except KeyboardInterrupt:
    print("interrupted")
"""


async def test_an_interrupt_during_start_up_ends_the_gateway():
    async with ScriptedUpstream() as upstream:
        command = [sys.executable, "-c", INTERRUPTED, upstream.address]
        printed = await asyncio.to_thread(subprocess.check_output, command, text=True, timeout=30)
    assert printed.endswith("interrupted\n")


def test_the_package_runs_as_a_module_and_knows_its_version():
    printed = subprocess.check_output([sys.executable, "-m", "infercache", "--version"], text=True)
    assert f"version {infercache.__version__}," in printed
