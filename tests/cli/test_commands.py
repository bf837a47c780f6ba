"""The installed command, as a process: exit statuses, messages and signals."""

import asyncio
import signal
import socket
from importlib.metadata import version

import pytest

from infercache.demo.server import ModelServer
from tests.support.process import GatewayProcess, free_address, run_infercache


@pytest.fixture
async def upstream():
    server = ModelServer()
    await server.start()
    yield server.address
    await server.stop()


async def run(*arguments):
    return await asyncio.to_thread(run_infercache, *arguments)


def assert_one_message(done, *words):
    assert done.returncode == 2, done.stdout
    (message,) = [line for line in done.stdout.splitlines() if not line.startswith("{")]
    assert all(word in message for word in words), message


def test_version():
    assert run_infercache("--version").stdout == f"infercache, version {version('infercache')}\n"


@pytest.mark.parametrize("command", ["serve", "check"])
def test_a_bad_setting_exits_2(command):
    done = run_infercache(command, "--upstream", free_address(), "--ttl", "60")
    assert_one_message(done, "--ttl", "60s")


@pytest.mark.parametrize("flag", ["--listen", "--http-listen"])
async def test_a_port_in_use_exits_2(upstream, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = {"--listen": "127.0.0.1:0", "--http-listen": "127.0.0.1:0", flag: address}
        done = await run("serve", "--upstream", upstream, *map("=".join, ports.items()))
    assert_one_message(done, address, "listen")


async def test_check_says_what_is_cached_and_why_not(upstream):
    cached = await run("check", "--upstream", upstream, "--model", "emb*")
    assert cached.returncode == 0, cached.stdout
    assert cached.stdout.splitlines()[1].split()[:4] == ["embed", "default", "1", "cached"]
    assert "No model would be cached" not in cached.stdout

    bypassed = await run("check", "--upstream", upstream)
    assert bypassed.returncode == 0, bypassed.stdout
    assert "bypassed  not-enabled" in bypassed.stdout
    assert "No model would be cached" in bypassed.stdout


def test_check_exits_2_when_the_upstream_is_down():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert_one_message(run_infercache("check", "--upstream", address), address)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_stops_serve_cleanly(upstream, number):
    def serve_and_signal():
        with GatewayProcess("--upstream", upstream, "--model", "*") as gateway:
            gateway.process.send_signal(number)
            return gateway.process.wait(30), gateway.log

    status, log = await asyncio.to_thread(serve_and_signal)
    assert status == 0, log
    assert all(line.startswith("{") for line in log.splitlines()), log
