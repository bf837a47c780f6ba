"""Work on bodies that waits for a thread."""

import asyncio
import contextlib
import threading
import weakref

from infercache.frontends.http.bodies import Bodies
from tests.support.scripted import until


async def test_a_body_whose_caller_has_left_does_not_wait_for_a_thread():
    bodies, gate, body = Bodies(1), threading.Event(), memoryview(b"body")
    busy = asyncio.gather(*[bodies.run(True, gate.wait) for _ in range(8)])
    waiting, kept = asyncio.create_task(bodies.run(True, len, body)), weakref.ref(body)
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
