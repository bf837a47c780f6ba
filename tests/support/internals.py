"""What tests need from inside a gateway. Only this folder knows how a gateway is wired."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

from infercache.app import stores
from infercache.coherence import generation_sync, verification
from infercache.coherence.invalidation import Cause
from infercache.models.report import report_on
from infercache.reuse import similar
from infercache.telemetry import transfer
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.spending import Spent
from loadtest.testbed.process import free_port
from tests.support.scripted import until

COOL_OFF_SECONDS = verification.COOL_OFF_SECONDS
GENERATION_POLL_SECONDS = generation_sync.POLL_SECONDS
STORE_FLUSH_SECONDS = stores._FLUSH_SECONDS

_SECONDS = {
    "disk read": "infercache_backends.disk.store._READ_SECONDS",
    "poll's patience": "infercache.upstream.questions.TIMEOUT_SECONDS",
    "index wait": "infercache.upstream.index._WAIT_SECONDS",
    "check after a restart": "infercache.coherence.sampling._LEAST_PATIENCE",
    "recheck": "infercache.cache.path._LEAST_RECHECK_SECONDS",
    "embedding": "infercache.reuse.similar._EMBED_SECONDS",
    "http connection": "infercache.frontends.brief_connections._MAX_SECONDS",
    "straggler": "infercache.coherence.stragglers._LEAST_GRACE_SECONDS",
    "search": "infercache.reuse.similar._SEARCH_SECONDS",
    "hung worker": "infercache.app.workers.pool._HUNG_SECONDS",
    "status sample": "infercache.app.ports.SAMPLE_SECONDS",
    "trace flush": "infercache.telemetry.trace_export._FLUSH_SECONDS",
}


def set_seconds(monkeypatch, what, seconds):
    """Changes a timeout or an interval that no setting controls."""
    monkeypatch.setattr(_SECONDS[what], seconds)


def time_the_index_by(monkeypatch, clock):
    """What an index costs is then what `clock` moves while it is read."""
    monkeypatch.setattr("infercache.upstream.index.monotonic", clock)


def draw_audits_from(monkeypatch, dice):
    """`dice` decides which would-be `similar` answers are audited."""
    monkeypatch.setattr(similar, "Threshold", partial(similar.Threshold, chance=dice))


def stop_generation_polls(monkeypatch):
    async def never(_self):
        await asyncio.Event().wait()

    monkeypatch.setattr(generation_sync.GenerationSync, "run", never)


def is_ready(gateway):
    return gateway.runtime.health.ready


class Internals:
    """The half of `Harness` that reads and drives the parts of its `gateway`."""

    def _paths(self):
        """The gateway and its workers, each of which has a request path."""
        return [self.gateway, *self.launched.by_number.values()]

    def hand_connections_to(self, number):
        """New connections go to this worker from now on."""
        workers = self.gateway.workers
        handoff = next(each.handoff for each in workers.ready() if each.number == number)
        for each in workers.ready():
            each.handoff.connections = lambda _port, busy=each.handoff is not handoff: busy

    # Listener

    @property
    def ready(self):
        return is_ready(self.gateway)

    @property
    def listener(self):
        return self.gateway.data.listener

    def bytes_in_flight(self):
        return sum(each.data.in_flight().bytes for each in self._paths())

    def connections(self):
        return list(self.listener._connections)

    def let_connections_fall_silent(self, seconds):
        for connection in self.connections():
            connection.now -= seconds
            connection._unread_since -= seconds

    def remembered_rest_heads(self):
        return list(self.rest_listener.head_cache.known)

    def rest_connections(self):
        return list(self.rest_listener._connections)

    @property
    def rest_listener(self):
        return self.gateway.data.rest.listener

    def read_last_from_rest_client(self, data):
        """As if these bytes, and then the connection's end, came in one turn of the loop."""
        (connection,) = self.rest_connections()
        connection.get_buffer(-1)[: len(data)] = data
        connection.buffer_updated(len(data))
        connection.abort("the client left")

    def let_time_pass_for_rest(self, seconds):
        self.rest_listener.enforce_time_limits(time.monotonic() + seconds)

    def refused_connections(self):
        return list(self.listener._spares)

    def stop_enforcing_time_limits(self):
        for task in self.listener._background._tasks:
            task.cancel()

    def change_limit(self, **limits):
        """For connections that are already open too, which no reload does."""
        vars(self.gateway.settings.limits).update(limits)

    # Upstreams

    async def poll(self, upstream="default"):
        await self.gateway.poll(upstream)
        await self.gateway.settle()

    def replicas(self):
        return self.gateway.models.replicas_of("default")

    def calls_at_first_replica(self):
        return sum(each.models.replicas_of("default")[0].in_flight for each in self._paths())

    def catalogued_models(self):
        return set(self.gateway.upstreams.catalogs["default"].models)

    def stop_background_work(self):
        """So that only `poll` polls, whatever `refresh_every` is."""
        return self.gateway.runtime.chores.close()

    def has_seen_statistics_of(self, model, version="1"):
        detectors = self.gateway.upstreams.catalogs["default"].reloads.detectors.values()
        return any(detector.floors.get((model, version)) for detector in detectors)

    # Models

    def known_models(self):
        return set(self.gateway.models.known)

    def rule(self, model="m"):
        return self._model(model).policy.rule

    def report(self, model="m"):
        return report_on(model, self._model(model).policy, self._model(model).catalog)

    def cost(self, model="m"):
        """The seconds that an inference is thought to take."""
        return max(each.models.known[model].timing.latency for each in self._paths())

    def set_cost(self, seconds, model="m"):
        for each in self._paths():
            timing = each.models.known[model].timing
            timing.latency = timing.cost = seconds
            timing.note_statistics(Spent(seconds * 1e6, 10**6, 10**6, False), False)

    def _model(self, name):
        return self.gateway.models.known[name]

    # Fills and verification

    def fills_in_flight(self):
        return sum(len(each.data.flights) for each in self._paths())

    async def filled(self):
        """Waits for the fills that have begun, those in the background too."""
        await until(lambda: not self.fills_in_flight())

    async def verified(self):
        """Waits for the verifications that have begun."""
        for each in reversed(self._paths()):
            await each.data.sampling.background.settle()
        await self.gateway.settle()

    # Generations

    def purge(self, model="m"):
        self.gateway.control.invalidation.rotate([model], Cause.PURGE)

    def is_doubted(self, model="m"):
        """Whether its stored answers wait for a verification."""
        trust = self._model(model).trust
        return bool(trust.doubted_at) and not trust.confirmed

    def generation(self, model="m"):
        return self._model(model).policy.generation

    def age_limit(self, model="m"):
        """The age of the oldest answer that may be served while generations are not shared."""
        return self._model(model).policy.age_limit

    def ban_keys(self, keys, model="m"):
        self.gateway.control.invalidation.ban_keys({model: keys})

    async def save(self):
        """Saves the statistics and the catalogs, as it does every second."""
        await self.gateway.control.persistence._save()

    async def sync(self):
        """One round of sharing generations. Returns the problem, or an empty string."""
        return await self.gateway.control.persistence.generations.sync()

    def after_each_sync(self, callback):
        shared = self.gateway.control.persistence.generations
        sync = shared.sync

        async def sync_then_call():
            problem = await sync()
            callback()
            return problem

        shared.sync = sync_then_call

    # Counts

    def _counters(self):
        for worker in self.launched.by_number.values():
            transfer.absorb(self.gateway.runtime.counters, transfer.take(worker.runtime.counters))
        return self.gateway.runtime.counters

    def counts(self, model="m"):
        return self._counters().model(model)

    def counted(self, status, reason=None, model="m"):
        return self.counts(model).calls[status, reason or ""]

    def counted_models(self):
        return set(self._counters().models)

    def lookups(self):
        """How many calls have reached the cache's lookup: those counted, and those that wait."""
        counted = sum(counts.hits + counts.misses for *_, counts in self._counters().lookups())
        flights = {
            flight for each in self._paths() for flight in each.data.flights._by_key.values()
        }
        return counted + sum(flight.callers for flight in flights)

    def set_seconds_saved(self, seconds, model="m"):
        self.set_cost(seconds / self.counts(model).version("1").answers_saved, model)

    # Memory

    def memory_used(self):
        return self.gateway.control.stores.local.used

    def entries_in_memory(self):
        return len(self.gateway.control.stores.local)

    def bodies_in_memory(self):
        contents, local = (
            self.gateway.control.stores.local._contents,
            self.gateway.control.stores.local,
        )
        keys = [contents.key(slot) for slot in range(local.slots) if slot != local._vacant]
        return [contents.read(contents.find(key), key, "", b"").body for key in keys]

    async def run_sweeper(self):
        await self.gateway.control.sweeper.sweep()

    def sweep_memory(self):
        self.gateway.control.stores.local.sweep(self.clock(), 100)

    def drop_from_memory(self, model="m"):
        self.gateway.control.stores.local.retire(model, None)
        self.gateway.control.stores.local.sweep(
            self.clock(), len(self.gateway.control.stores.local)
        )

    def keys_put_in_memory(self):
        """A set that gains each key from now on."""
        keys = set()
        self.gateway.control.stores.local._turnover = SimpleNamespace(
            stored=keys.add, evicted=lambda *_: None
        )
        return keys

    def pin_and_unpin_in_memory(self, key):
        """Returns the entry as it is afterwards."""
        local = self.gateway.control.stores.local
        local.pin(key)
        local.unpin(key, self.clock())
        return local.peek(key, self.clock())

    # Disk and Redis

    async def written(self):
        """Waits until what has been stored has reached every tier."""
        for each in reversed(self._paths()):
            for tier in each.data.tiers.slow:
                await tier.flush()

    async def sweep_slow_tiers(self):
        for tier in self.gateway.data.tiers.slow:
            await tier.tidy(self.gateway.control.generations.settled)

    def slow_store(self):
        return self._slow_tier().store

    def slow_tier_lookups(self):
        return self._slow_tier().lookups

    def slow_tier_hits(self):
        return self._slow_tier().hits

    def misdirect_memcached(self, is_cut_off):
        """Its connections to the nodes are then refused."""
        for node in self.slow_store().nodes:
            host, _, port = node.name.rpartition(":")
            node._address, node.is_up = (host, free_port() if is_cut_off else int(port)), True
            node.close()

    def set_memcached_timeout(self, seconds, but):
        for node in self.slow_store().nodes:
            if node.name != but:
                node._options = replace(node._options, socket_timeout=seconds)

    async def probe_memcached(self):
        def all_are_up():
            for node in self.slow_store().nodes:
                node.probe_if_down()
            return all(node.is_up for node in self.slow_store().nodes)

        await until(all_are_up)

    def before_flushing(self, callback):
        tier = self._slow_tier()
        flush = tier.flush

        async def call_then_flush():
            callback()
            await flush()

        tier.flush = call_then_flush

    def _slow_tier(self):
        return self.gateway.data.tiers.slow[0]

    # Pins

    async def tend_pins(self):
        """Fetches the pinned answers that are due, and waits for them."""
        self.gateway.pins.tend()
        await self.gateway.pins.background.settle()

    def pin_ids(self):
        return list(self.gateway.pins.by_id)

    async def unpin(self, pin_id):
        await self.gateway.pin_store.unpin(pin_id)

    def pin_records(self):
        """The store in which pins are saved."""
        return self.gateway.control.stores.records

    # Similar

    def vectors_indexed(self):
        return len(self.gateway.control.neighbours.vectors)

    def requests_kept_to_verify(self):
        return len(self.gateway.control.neighbours.requests)

    # Prefixes

    def steering(self, model="m"):
        return self._model(model).keep_warm.steering

    async def refresh_prefixes(self, model="m"):
        """Sends the refreshes that are due, and waits for them."""
        self._model(model).keep_warm.tend()
        await self.gateway.control.refreshes.settle()

    def put_prefixes_on_the_clock(self, model="m"):
        """They otherwise follow real time."""
        known, refreshes = self._model(model), self.gateway.control.refreshes
        known.keep_warm = KeepWarm(self.steering(model), known.catalog, refreshes, self.clock)
