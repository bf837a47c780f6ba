"""`limits.connections` is reached before the limit on open files, or the log says otherwise."""

import asyncio
import contextlib
import socket

import pytest

from loadtest.testbed.process import GatewayProcess
from tests.support.harness import AsyncClient


@pytest.mark.parametrize(("connections", "warnings"), [(200, []), (1000, [(800, 1512)])])
async def test_idle_connections_do_not_use_up_a_low_soft_limit(upstream, connections, warnings):
    gateway = GatewayProcess(
        *("--upstream", upstream.address),
        config={"limits": {"connections": connections}},
        prefix=("sh", "-c", 'ulimit -Sn 100 && ulimit -Hn 800 && exec "$@"', "sh"),
    )
    with contextlib.closing(gateway), contextlib.ExitStack() as idle:
        await asyncio.to_thread(gateway.start)
        for _ in range(120):
            idle.enter_context(socket.create_connection(gateway.address.rsplit(":", 1)))
        async with AsyncClient(gateway.address) as client:
            assert (await client.infer(timeout=20)).output == b"w1:x"
        found = [(each["allowed"], each["needed"]) for each in gateway.events() if "needed" in each]
        assert found == warnings
