"""Work on bodies that waits for a thread."""

import asyncio
import contextlib
import gzip
import threading
import weakref
from zlib import decompressobj

from infercache.frontends.http.bodies import Bodies
from tests.rest.clients import body_for
from tests.support.scripted import until


async def test_a_body_whose_caller_has_left_does_not_wait_for_a_thread():
    bodies, gate, body = Bodies(1), threading.Event(), memoryview(b"body")
    busy = asyncio.gather(*[bodies.run(1, gate.wait) for _ in range(8)])
    waiting, kept = asyncio.create_task(bodies.run(1, len, body)), weakref.ref(body)
    try:
        await asyncio.sleep(0)
        waiting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await waiting
        del body, waiting
        await until(lambda: kept() is None)
    finally:
        gate.set()
        await busy
        bodies.close()


async def test_a_small_job_waits_for_no_large_one():
    bodies, gate = Bodies(1), threading.Event()
    busy = asyncio.gather(*[bodies.run(size << 20, gate.wait) for size in (2, 8, 20, 20, 60)])
    try:
        assert await asyncio.wait_for(bodies.run(200_000, len, b"hit"), 20) == 3
    finally:
        gate.set()
        await busy
        bodies.close()


class Held:
    """A decompressor that does no large job until the gate is open."""

    def __init__(self, real, gate):
        self._real, self._gate = real, gate

    def decompress(self, body, most):
        if most > 2 << 20:
            self._gate.wait()
        return self._real.decompress(body, most)

    def __getattr__(self, name):
        return getattr(self._real, name)


async def test_bodies_that_inflate_past_the_limit_hold_up_only_each_other(start, monkeypatch):
    gate = threading.Event()

    monkeypatch.setattr("zlib.decompressobj", lambda wbits: Held(decompressobj(wbits), gate))
    rest = await start(limits={"message_size": "8MiB"})
    bomb, headers = gzip.compress(bytes(9 << 20)), {"Content-Encoding": "gzip"}
    bombs = [rest.post(bomb, headers) for _ in range(40)]
    try:
        honest = gzip.compress(body_for(bytes(range(256)) * 200))
        assert [(await rest.post(honest, headers)).status for _ in range(2)] == ["miss", "hit"]
        assert not any(each.done() for each in bombs)
    finally:
        gate.set()
    assert {(await each).code for each in bombs} == {413}
