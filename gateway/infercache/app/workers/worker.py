"""Composes one worker: a data plane over shared memory, and a remote control plane."""

import asyncio
import contextlib
import mmap
import os
import socket
import time
from collections.abc import Callable
from functools import partial

from infercache.app.data_plane import DataPlane
from infercache.app.runtime import Runtime
from infercache.app.stores import close_tiers, worker_tiers
from infercache.app.tuning import HeapTrimmer
from infercache.app.upstreams import Upstreams, new_model_table
from infercache.app.workers.calls import SupervisorCalls
from infercache.app.workers.handoff import receive_connections
from infercache.app.workers.launch import Descriptors
from infercache.app.workers.link import Link
from infercache.app.workers.local_cache import WorkerCache
from infercache.app.workers.mirror import Mirror, NoUpkeep
from infercache.app.workers.remote_control import RemoteControlPlane
from infercache.app.workers.remote_store import RemoteStore
from infercache.app.workers.reports import Report, Reporter
from infercache.app.workers.state import TICK_SECONDS, Start
from infercache.coherence.generation_sync import UNCONFIRMED_SECONDS
from infercache.frontends.accepting import AcceptingListener
from infercache.shared_counters import SharedCounters
from infercache.upstream.catalog import Watcher
from infercache.upstream.replicas import resolve_by_dns
from infercache_backends.shared.reader import SharedReader
from infercache_backends.tiers.stack import LOCAL, Tiers

_RETRY_SECONDS = 1.0


class Worker:
    """The parts of one worker, which answer the clients whose connections it is handed."""

    def __init__(
        self,
        start: Start,
        link: Link,
        descriptors: Descriptors,
        clock: Callable[[], float] = time.time,
    ) -> None:
        settings = start.state.settings
        shared = SharedCounters(mmap.mmap(descriptors.counters, 0), start.workers, start.number)
        os.close(descriptors.counters)
        self.runtime = runtime = Runtime(settings, clock, shared)
        # A worker never polls its catalogs, so they have nothing to report.
        self.upstreams = upstreams = Upstreams(runtime, resolve_by_dns, Watcher())
        self._link, self._addresses, self._trimmer = link, start.addresses, HeapTrimmer()
        self._handoff = socket.socket(fileno=descriptors.handoff)
        self._reader = SharedReader(descriptors.cache)
        self._local = local = WorkerCache(self._reader, self._report_uses)
        slow = worker_tiers(settings, start.workers, clock, partial(RemoteStore, link))

        pins_only = LOCAL not in settings.caches.tiers_in_use(settings.tiers)
        control = RemoteControlPlane(link, local, pins_only, clock)
        self.models = new_model_table(
            runtime, upstreams, control, self._generation_of, NoUpkeep(), shared.credentials
        )
        self.data = DataPlane(runtime, upstreams, self.models, Tiers(local, slow), control)
        own_tiers = [tier.name for tier in slow if not isinstance(tier.store, RemoteStore)]
        self._reporter = Reporter(runtime, upstreams, self.data, own_tiers)
        self.mirror = Mirror(start.state, upstreams, self.models, local, runtime.health)
        self.mirror.adopt(start.state._asdict())

    async def start(self) -> None:
        """Begins to take connections. Raises ConfigError if a listener cannot start."""
        for listener, address in zip(self.data.listeners, self._addresses, strict=True):
            await listener.join(address)
        self._handoff.setblocking(False)
        asyncio.get_running_loop().add_reader(self._handoff.fileno(), self._take_connections)
        self.runtime.chores.every(TICK_SECONDS, self._tick)
        for tier in self.data.tiers.slow:
            self.runtime.chores.every(_RETRY_SECONDS, tier.try_breakers)

    async def drain(self) -> Report:
        """Lets the calls in flight finish, closes every part, and returns the last report."""
        self._take_connections()
        asyncio.get_running_loop().remove_reader(self._handoff.fileno())
        runtime, data = self.runtime, self.data
        async with contextlib.AsyncExitStack() as closing:  # in the reverse of this order
            if runtime.tracing:
                closing.push_async_callback(runtime.tracing.export.close)
            closing.callback(self._handoff.close)
            closing.callback(self._reader.close)
            closing.push_async_callback(self.upstreams.close)
            closing.callback(data.close)
            closing.push_async_callback(close_tiers, data.tiers.slow)
            closing.push_async_callback(data.sampling.background.close)
            closing.push_async_callback(runtime.chores.close)
            closing.push_async_callback(data.flights.close)
            await data.drain_listeners()
        return self.report()

    def report(self) -> Report:
        """Returns what this worker has counted since its last report, and what it holds now."""
        self._local.report_uses()
        self.data.sampling.tidy()
        return self._reporter.report(self.mirror.state.trace_level)

    def _generation_of(self, model: str) -> tuple[bytes, frozenset[bytes]]:
        # The mirror is built after the table that calls this.
        return self.mirror.generation_of(model)

    def _report_uses(self, tags: list[int]) -> None:
        self._link.tell_if_idle(SupervisorCalls.count_uses, tags)

    def _take_connections(self) -> None:
        """Gives each connection that the supervisor has handed over to its port's listener."""
        for port, accepted in receive_connections(self._handoff):
            listener = self.data.listeners[port]
            assert isinstance(listener, AcceptingListener)
            if accepted:
                listener.adopt(accepted)
            elif listener.gauges:
                listener.gauges.connections_taken.add(1)

    async def _tick(self) -> None:
        """Watches for a silent supervisor, and returns freed memory."""
        self._link.tick()
        self._trimmer.trim_if_due()
        # No purge and no reload is heard of without the supervisor, as without a store.
        is_cut_off = self._link.silent_seconds >= UNCONFIRMED_SECONDS - _RETRY_SECONDS
        self.models.limit_age(UNCONFIRMED_SECONDS if is_cut_off else self.mirror.state.age_limit)
