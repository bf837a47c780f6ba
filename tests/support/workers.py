"""Workers in the test's own loop, so that they follow its clock. Only the process is missing:
they have their own parts, and meet their supervisor through its sockets and shared memory."""

import asyncio
import os

from infercache.app.workers.calls import SupervisorCalls
from infercache.app.workers.launch import Descriptors
from infercache.app.workers.worker import Worker
from infercache.app.workers.worker_service import serve


class InLoop:
    """Launches them."""

    def __init__(self, clock):
        self.by_number = {}
        self._clock = clock

    def __call__(self, descriptors):
        return _Task(serve(Descriptors(*map(os.dup, descriptors)), self._new_worker))

    def _new_worker(self, start, link, descriptors):
        self.by_number[start.number] = Worker(start, link, descriptors, self._clock)
        return self.by_number[start.number]


class _Task:
    def __init__(self, serving):
        self._task = asyncio.create_task(serving)

    async def end(self):
        return 0


class TakingTurns:
    """A client of each worker. A call goes to the other one than the last did, unless calls or
    fills are still under way: only calls to one worker share a fill."""

    def __init__(self, harness):
        self._harness = harness
        self.clients = [harness.new_client(), harness.new_client()]
        self._turn, self._open = 0, set()

    async def connect(self):
        for number, client in enumerate(self.clients):
            self._turn = number
            self._harness.hand_connections_to(number)
            if not self._harness.settings.tls:
                await client.connect()

    def infer(self, request=None, **options):
        harness = self._harness
        if all(task.done() for task in self._open) and not harness.fills_in_flight():
            self._open.clear()
            self._turn ^= harness.takes_turns
            harness.hand_connections_to(self._turn)
        task = asyncio.create_task(self._infer(self.clients[self._turn], request, options))
        self._open.add(task)
        return task

    async def _infer(self, client, request, options):
        await self._harness.gateway.settle()  # a test changes the gateway in no time
        reply = await client.infer(request, **options)
        for worker in self._harness.launched.by_number.values():
            # A worker tells some things after it replies. Any question is answered behind them.
            await worker._link.ask(SupervisorCalls.steer, "", None, None)
        return reply

    def __getattr__(self, name):
        return getattr(self.clients[self._turn], name)

    async def __aexit__(self, *_):
        for client in self.clients:
            await client.__aexit__()
