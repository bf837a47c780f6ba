"""Prompts, scripted engines, and a gateway whose refreshes follow the test's clock."""

import asyncio
import contextlib

import numpy as np

from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream

CONFIG = {
    "input": [
        {"name": "prompt", "data_type": "TYPE_STRING", "dims": [1]},
        {"name": "max_tokens", "data_type": "TYPE_INT32", "dims": [1], "optional": True},
    ]
}


def system(name):
    return f"{name} is who you are, and swordfish is the word. " * 4


def asking(text, model="m", **options):
    return infer_request(model, {"prompt": np.array([text.encode()], dtype=object)}, **options)


def engine(**options):
    server = ScriptedUpstream(**options)
    server.models["m"].config = CONFIG
    return server


def received(server):
    return [inference.ModelInferRequest.FromString(call.message) for call in server.inferences]


def refreshed(server):
    """The prompts of its refreshes, which alone have a `max_tokens`."""
    return [r.raw_input_contents[-1][4:].decode() for r in received(server) if len(r.inputs) > 1]


async def settle(harness, model="m"):
    """Until every refresh that is due, and allowed, has been answered."""
    counts, before = harness.steering(model).refreshes, None
    while before != counts.total():
        before = counts.total()
        await harness.refresh_prefixes(model)
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def gateway(*replicas, cache=False, hosts=None, **prefixes):
    async with Harness(*replicas, hosts=hosts) as harness:
        prefixes = {"input": "prompt", "refreshes_per_second": 1000, **prefixes}
        harness.change_rule(cache=cache, verify_every="never", prefixes=prefixes)
        harness.put_prefixes_on_the_clock()
        await settle(harness)
        yield harness


async def send(harness, *texts):
    for text in texts:
        assert (await harness.infer(asking(text))).output.endswith(text.encode())
        await settle(harness)
