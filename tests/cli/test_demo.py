"""`infercache demo`: its server, its check of the answers, and the line that it prints."""

import re
import shlex
import socket

import numpy as np
import pytest
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException

from infercache.demo import traffic
from infercache.demo.server import ModelServer
from loadtest.testbed.install import install, run
from loadtest.testbed.process import INFERCACHE, ServerProcess, run_infercache

PORTS = ("--listen", "--rest-listen", "--http-listen")


class KeptDemo(ServerProcess):
    def command(self):
        return [INFERCACHE, "demo", "--keep", *(f"{flag}=127.0.0.1:0" for flag in PORTS)]

    def is_ready(self):
        return "Ctrl-C" in self.log


@pytest.fixture
async def server():
    server = ModelServer()
    await server.start()
    yield server
    await server.stop()


@pytest.mark.parametrize("workers", ["1", "2"])
def test_it_runs_with_no_warning_even_when_its_ports_are_taken(workers):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run_infercache(
            "demo", "--workers", workers, *(f"{flag}={address}" for flag in PORTS)
        )
    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith("Model server on")
    assert "warning" not in done.stdout
    calls = {name: int(n) for name, n in re.findall(r"(?m)^(hit|miss) +(\d+)", done.stdout)}
    assert calls["hit"] > calls["miss"] > 0
    assert f"ran {calls['miss']} times for {sum(calls.values())} calls" in done.stdout


def test_the_lines_that_it_prints_miss_and_then_hit():
    with KeptDemo() as demo:
        _, *arguments = shlex.split(re.search(r"grpcurl .*", demo.log)[0])
        for status in ("miss", "hit"):
            printed = run(install("grpcurl"), *arguments)
            assert "fp32_contents" in printed or "fp32Contents" in printed
            assert f"infercache-status: {status}" in printed
            printed = run(*shlex.split(re.search(r" curl .*", demo.log)[0]), "--noproxy", "*")
            assert '"name":"embedding"' in printed and f"infercache-status: {status}" in printed
        assert demo.stop() == 0


async def test_a_wrong_answer_is_noticed(server, monkeypatch):
    monkeypatch.setattr(traffic, "_QUERIES", ["a", "b"])
    monkeypatch.setattr(traffic, "_CALLS", 5)
    assert (await traffic.send_traffic(server.address, server.address)).wrong == 0
    other = ModelServer()
    other._encoder._head *= -1
    await other.start()
    try:
        assert (await traffic.send_traffic(server.address, other.address)).wrong == 5
    finally:
        await other.stop()


async def test_tritonclient_can_use_the_server(server):
    text = triton.InferInput("text", [3], "BYTES")
    text.set_data_from_numpy(np.array([b"a", b"b", b"a"], dtype=object))
    async with triton.InferenceServerClient(server.address) as client:
        assert await client.is_server_ready()
        assert await client.is_model_ready("embed")
        assert not await client.is_model_ready("embed", "2")
        assert (await client.get_model_metadata("embed")).inputs[0].name == "text"
        vectors = (await client.infer("embed", [text])).as_numpy("embedding")
        with pytest.raises(InferenceServerException, match="the only model is embed"):
            await client.infer("other", [text])
        with pytest.raises(InferenceServerException, match="shape"):
            await client.infer("embed", [text.set_shape([2])])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1, 1], abs=1e-5)
    assert (vectors[0] == vectors[2]).all()
    assert (vectors[0] != vectors[1]).any()
