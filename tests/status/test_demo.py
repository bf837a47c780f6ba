"""`infercache demo --keep` says where its status page is."""

import re

import aiohttp

from tests.cli.test_demo import KeptDemo


async def test_the_printed_address_shows_the_demos_calls():
    with KeptDemo() as demo:
        url = re.search(r"status page is at (\S+)", demo.log)[1]
        async with aiohttp.request("GET", url) as reply:
            assert "<dt>Calls</dt><dd>1,000</dd>" in await reply.text()
