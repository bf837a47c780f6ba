"""Comparing two large answers does not hold the event loop."""

import threading

import numpy as np
import pytest

from infercache_protos import inference
from tests.support.harness import Harness
from tests.support.scripted import ScriptedModel


@pytest.fixture
def on_the_loop(upstream, monkeypatch):
    """Whether each comparison was. The model gives 5 MiB of floats, with a little noise."""

    def noisy(_request, _weights):
        values = np.full(5 << 18, 1 + len(upstream.inferences) / 1e6, "f4")
        outputs = [{"name": "y", "datatype": "FP32", "shape": values.shape}]
        return inference.ModelInferResponse(outputs=outputs, raw_output_contents=[values.tobytes()])

    def noting(*arguments):
        found.append(threading.current_thread() is threading.main_thread())
        return absolute(*arguments)

    upstream.models["m"] = ScriptedModel(compute=noisy)
    found, absolute = [], np.abs
    monkeypatch.setattr(np, "abs", noting)
    return found


async def test_in_verification(upstream, on_the_loop):
    async with Harness(upstream, rule={"verify_every": "1s"}) as harness:
        await harness.infer()
        harness.clock.advance(2)
        await harness.infer()
        await harness.verified()
        assert dict(harness.counts().verifications) == {"same": 1}
    assert set(on_the_loop) == {False}


async def test_in_shadow_mode(upstream, on_the_loop):
    async with Harness(upstream, rule={"cache": "shadow"}) as harness:
        for _ in range(2):
            await harness.infer()
    assert set(on_the_loop) == {False}


async def test_in_growing_a_ttl(upstream, on_the_loop):
    async with Harness(upstream, rule={"ttl": "1m", "max_ttl": "1h"}) as harness:
        for _ in range(2):
            assert (await harness.infer(control="no-cache")).status == "miss"
    assert not on_the_loop
