"""Answers the supervisor's calls in a worker's process."""

import socket
from collections.abc import Awaitable, Callable

from infercache.app.workers.calls import SupervisorCalls, WorkerCalls
from infercache.app.workers.channel import Channel
from infercache.app.workers.launch import Descriptors
from infercache.app.workers.link import Link
from infercache.app.workers.offers import Offer, give_up_sample
from infercache.app.workers.reports import Report
from infercache.app.workers.state import Start, StateChanges
from infercache.app.workers.worker import Worker
from infercache.errors import ConfigError
from infercache.telemetry.background import Background

NewWorker = Callable[[Start, Link, Descriptors], Worker]


async def serve(descriptors: Descriptors, new_worker: NewWorker) -> None:
    """Answers the supervisor's calls, until it closes the channel or ends."""
    channel = WorkerService(descriptors, new_worker).channel
    await channel.open(socket.socket(fileno=descriptors.channel))
    await channel.closed.wait()


class WorkerService(WorkerCalls):
    """Builds a `Worker` when told to start, and passes the later calls to it."""

    _worker: Worker

    def __init__(self, descriptors: Descriptors, new_worker: NewWorker) -> None:
        self.channel: Channel[SupervisorCalls] = Channel(self, Background())
        self._descriptors = descriptors
        self._new_worker = new_worker

    def heartbeat(self) -> None:
        pass

    def start(self, start: Start) -> Awaitable[str]:
        # The worker is built before this returns, as the next message may be a change to adopt.
        link = Link(self.channel, start.state.settings.limits, start.workers)
        try:
            self._worker = self._new_worker(start, link, self._descriptors)
        except ConfigError as error:
            return _at_once(str(error))
        return self._listen()

    def adopt(self, changes: StateChanges) -> bool:
        self._worker.mirror.adopt(changes)
        return True

    def report(self) -> Report:
        return self._worker.report()

    def give_sample(self, model: str, behind: str) -> Offer | None:
        worker = self._worker
        if (known := worker.models.known.get(model)) is None:
            return None
        return give_up_sample(worker.data.sampling.checks_of(known), behind, worker.runtime.clock())

    async def quiesce(self) -> None:
        await self._worker.data.quiesce()

    async def drain(self) -> Report:
        return await self._worker.drain()

    async def _listen(self) -> str:
        """Starts the worker's listeners. Returns the problem, or an empty string."""
        try:
            await self._worker.start()
        except ConfigError as error:
            return str(error)
        return ""


async def _at_once(problem: str) -> str:
    return problem
