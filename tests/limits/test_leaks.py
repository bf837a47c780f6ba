"""What callers abandon or invent leaves nothing behind."""

import asyncio
import gc
import time

import grpc

from infercache.transport.methods import MODEL_INFER, inference_method
from loadtest.testbed.process import Metrics, http_get
from tests.limits.traffic import DEAF, ECHO, framed_request, in_flight, settled
from tests.support.harness import request_for
from tests.support.scripted import until


async def test_ten_thousand_abandoned_calls_and_streams(harness, upstream, connect):
    gate, request = upstream.hold(), framed_request()
    for batch in range(20):
        raw = await connect()
        # Some wait upstream, and the rest on a fill or on the remainder of their own message.
        streams = [raw.call(DEAF, request) for _ in range(25)]
        bypass = [(b"cache-control", b"no-store")]
        streams += [raw.call(MODEL_INFER, request, bypass) for _ in range(25)]
        streams += [raw.call(MODEL_INFER, framed_request(b"%d" % batch)) for _ in range(250)]
        for _ in range(200):
            streams.append(raw.open(MODEL_INFER))
            raw.send(streams[-1], request[:-1])
        await until(lambda: in_flight(harness)[0] >= 300)
        await until(lambda batch=batch: harness.fills_in_flight() == min(batch, 4) + 1)
        if batch % 2:
            raw.transport.abort()
        else:
            for stream in streams:
                raw.reset(stream)
        await until(lambda: in_flight(harness)[:2] == (0, 0))
    gate.open()
    await settled(harness)
    assert (await harness.infer(request_for(b"3"))).status == "hit"


async def test_finished_calls_need_no_cycle_collector(harness):
    """It seldom runs, and never looks at what was alive when the entries were frozen."""

    def listeners_objects():
        modules = (str(type(each).__module__) for each in gc.get_objects())
        return sum(module.startswith("infercache.frontends.grpc.") for module in modules)

    async def call_in_every_way(data):
        for control, status in [(None, "miss"), (None, "hit"), ("no-store", "bypass")]:
            assert (await harness.infer(request_for(data), control=control)).status == status
        assert (await harness.client.call(ECHO, data)).body == data

    await call_in_every_way(b"connects")
    gc.collect()
    gc.disable()
    try:
        before = listeners_objects()
        for number in range(50):
            await call_in_every_way(b"%d" % number)
        await settled(harness)
        assert listeners_objects() - before < 20  # the last few calls may still be held
    finally:
        gc.enable()


async def test_invented_model_names(harness, upstream):
    async def invent(numbers):
        calls = [harness.infer(request_for(model=f"invented-{number}")) for number in numbers]
        assert {result.code for result in await asyncio.gather(*calls)} == {
            grpc.StatusCode.NOT_FOUND
        }
        url = f"http://{harness.gateway.http_address}/metrics"
        return Metrics(await asyncio.to_thread(http_get, url))

    started = time.monotonic()
    before, after = await invent(range(50)), await invent(range(50, 500))
    assert "invented" not in after.text and len(after.samples) == len(before.samples)
    assert harness.known_models() == harness.catalogued_models() == {"m"}
    allowance = 32 + 4 * (time.monotonic() - started)
    for method in ("ModelReady", "ModelMetadata", "ModelConfig", "RepositoryIndex"):
        assert len(upstream.calls_to(inference_method(method))) <= allowance + 2
