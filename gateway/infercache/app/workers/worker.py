"""One worker: its parts, and what it does when its supervisor says."""

import asyncio
import contextlib
import mmap
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from infercache.app.serving import Errand, Serving
from infercache.app.stores import close_tiers, worker_tiers
from infercache.app.tuning import Heap
from infercache.app.workers.channel import Channel
from infercache.app.workers.handoff import receive_connections
from infercache.app.workers.launch import Descriptors
from infercache.app.workers.link import Link
from infercache.app.workers.local_cache import WorkerCache
from infercache.app.workers.mirror import Mirror
from infercache.app.workers.offers import Offer
from infercache.app.workers.proxies import StoreProxy, SupervisorProxy
from infercache.app.workers.reports import Report, Reporter
from infercache.app.workers.state import TICK_SECONDS, Start
from infercache.coherence.generation_sync import UNCONFIRMED_SECONDS
from infercache.coherence.sampling import Sampling
from infercache.errors import ConfigError
from infercache.frontends.accepting import AcceptingListener
from infercache.shared_counters import SharedCounters
from infercache.telemetry import transfer
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.upstream.replicas import resolve_by_dns
from infercache_backends.shared.reader import SharedReader
from infercache_backends.tiers.stack import LOCAL, Tiers

_RETRY_SECONDS = 1.0


class Worker(Serving):
    """Answers the clients whose connections it is handed."""

    def __init__(
        self,
        start: Start,
        link: Link,
        descriptors: Descriptors,
        clock: Callable[[], float] = time.time,
    ) -> None:
        settings = start.state.settings
        board = SharedCounters(mmap.mmap(descriptors.board, 0), start.workers, start.number)
        os.close(descriptors.board)
        super().__init__(settings, clock, resolve_by_dns, board)
        self._link, self._addresses, self._heap = link, start.addresses, Heap()
        self._handoff = socket.socket(fileno=descriptors.handoff)
        self._reader = SharedReader(descriptors.cache)
        pins_only = LOCAL not in settings.caches.tiers_in_use(settings.tiers)
        self.local = WorkerCache(self._reader, link)
        slow = worker_tiers(settings, start.workers, clock, partial(StoreProxy, link))
        supervisor, self.mirror = (
            SupervisorProxy(link, self.local, pins_only),
            Mirror(self, start.state),
        )
        self._build_models(self.mirror.generation_of, self.mirror, board, supervisor)
        sampling = Sampling(supervisor.check, clock)
        self._build_path(Tiers(self.local, slow), sampling, supervisor)
        own = [tier.name for tier in slow if not isinstance(tier.store, StoreProxy)]
        self._reporter = Reporter(self, own)
        self.mirror.adopt(start.state._asdict())

    async def start(self) -> None:
        for listener, address in zip(self.listeners, self._addresses, strict=True):
            await listener.join(address)
        self._handoff.setblocking(False)
        asyncio.get_running_loop().add_reader(self._handoff.fileno(), self._take_connections)
        self.chores.every(TICK_SECONDS, self._tick)
        for tier in self.tiers.slow:
            self.chores.every(_RETRY_SECONDS, tier.try_breakers)

    async def drain(self) -> Report:
        self._take_connections()
        asyncio.get_running_loop().remove_reader(self._handoff.fileno())
        async with contextlib.AsyncExitStack() as closing:  # in the reverse of this order
            if self.tracing:
                closing.push_async_callback(self.tracing.export.close)
            closing.callback(self._handoff.close)
            closing.callback(self._reader.close)
            closing.push_async_callback(self._close_upstreams)
            closing.push_async_callback(close_tiers, self.tiers.slow)
            closing.push_async_callback(self.sampling.background.close)
            closing.push_async_callback(self.chores.close)
            closing.push_async_callback(self.flights.close)
            await self._drain_listeners()
        return self.report()

    def report(self) -> Report:
        self.local.report_uses()
        self.sampling.tidy()
        return self._reporter.report(self.mirror.state.trace_level)

    def hand_over_sample(self, name: str, behind: str) -> Offer | None:
        model = self.models.known.get(name)
        return Offer.of(*self.sampling.hand_over(model, behind)) if model else None

    async def discover(self, name: str) -> None:
        await self._link.ask("discover", name)

    def done_once(self, name: str, work: Errand) -> Errand:
        return partial(self._link.insist, name)

    async def totals(self) -> Counters:
        """Only their lookups, which are all that a worker shows."""
        transfer.absorb(counters := Counters(), await self._link.ask("lookups") or {})
        return counters

    def _take_connections(self) -> None:
        for port, accepted in receive_connections(self._handoff):
            listener = self.listeners[port]
            assert isinstance(listener, AcceptingListener)
            if accepted:
                listener.adopt(accepted)
            elif listener.gauges:
                listener.gauges.connections_taken.add(1)

    async def _tick(self) -> None:
        self._link.tick()
        self._heap.trim_if_due()
        # No purge and no reload is heard of without the supervisor, as without a store.
        is_cut_off = self._link.silent_seconds >= UNCONFIRMED_SECONDS - _RETRY_SECONDS
        self.models.limit_age(UNCONFIRMED_SECONDS if is_cut_off else self.mirror.state.age_limit)


async def serve(
    descriptors: Descriptors, new_worker: Callable[[Start, Link, Descriptors], Worker]
) -> None:
    """Does as the supervisor says, until that closes the channel or ends."""
    handlers: dict[str, Callable[..., Any]] = {"beat": lambda: True}

    async def listen(worker: Worker) -> str:
        try:
            await worker.start()
        except ConfigError as error:
            return str(error)
        return ""

    def start(how: Start) -> object:
        """Gives the problem, if any. It builds at once, as the next message may be a change."""
        try:
            worker = new_worker(how, Link(channel), descriptors)
        except ConfigError as error:
            return str(error)
        handlers.update(
            adopt=worker.mirror.adopt,
            report=worker.report,
            sample=worker.hand_over_sample,
            quiesce=worker.quiesce,
            drain=worker.drain,
        )
        return listen(worker)

    handlers["start"] = start
    channel = Channel(handlers, Background())
    await channel.open(socket.socket(fileno=descriptors.channel))
    await channel.closed.wait()
