"""`infercache demo --keep` says where its status page is."""

import re
import socket

import aiohttp

from infercache.app import Gateway
from infercache.demo.stack import running_stack
from loadtest.testbed.process import free_address, free_port
from tests.cli.test_demo import KeptDemo


async def test_the_printed_address_shows_the_demos_calls():
    with KeptDemo() as demo:
        url = re.search(r"status page is at (\S+)", demo.log)[1]
        async with aiohttp.request("GET", url) as reply:
            assert "<dt>Calls</dt><dd>1,000</dd>" in await reply.text()


async def test_the_page_moves_if_its_port_is_taken_at_the_last_moment(monkeypatch):
    """As by another demo that starts at the same time."""
    listen, port, start = free_address(), free_port(), Gateway.start
    with socket.socket() as rival:

        async def lose_the_port(gateway):
            monkeypatch.undo()
            rival.bind(("127.0.0.1", port))
            await start(gateway)

        monkeypatch.setattr(Gateway, "start", lose_the_port)
        async with running_stack(listen, free_address(), f"127.0.0.1:{port}") as (_, gateway):
            assert gateway.address == listen
            async with aiohttp.request("GET", f"http://{gateway.http_address}/") as reply:
                assert reply.status == 200
