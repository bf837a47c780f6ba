"""Every part of a gateway, wired together. Nothing here opens a socket or starts a task."""

from collections.abc import Callable

from infercache.app.stores import Stores
from infercache.cache.fill import Fill, Filler
from infercache.cache.flight import Flights
from infercache.cache.path import Cache
from infercache.capacity.configured_pins import configured_pins
from infercache.capacity.pin_store import SavedPins
from infercache.capacity.pinning import Pins
from infercache.capacity.sizing import Sizing
from infercache.coherence.generations import Generations
from infercache.coherence.invalidation import Invalidation
from infercache.coherence.persistence import Persistence
from infercache.coherence.verification import Verifier
from infercache.config.secrets import upstream_metadata
from infercache.config.settings import Settings
from infercache.models.table import Models
from infercache.protocol.digest import HASHES
from infercache.protocol.head import HeadReader
from infercache.reuse.pipeline import Reuse
from infercache.services.health import Health
from infercache.services.inference import Inference
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.upstream.catalog import Catalog
from infercache.upstream.dialer import Dialer
from infercache.upstream.replicas import Replicas, Resolver


class Parts:
    def __init__(self, settings: Settings, clock: Callable[[], float], resolver: Resolver) -> None:
        self.settings = settings
        self.clock = clock
        self.counters = Counters()
        self.health = Health()
        self.background = Background()
        self.heads = HeadReader(HASHES[settings.key_hash])

        self.stores = Stores(settings, clock)
        self.tiers, self.local = self.stores.tiers, self.stores.tiers.local
        self.sizing = Sizing(self.local, settings.caches.local)
        self.catalogs = {name: _catalog(name, settings, resolver) for name in settings.upstreams}

        self.generations = generations = Generations(clock)
        self.models = Models(settings, self.catalogs, generations, self.local, self.counters, clock)
        self.invalidation = Invalidation(self.models, generations)
        self.persistence = None
        if records := self.stores.records:
            self.persistence = Persistence(
                records, generations, self.models, self.invalidation, clock
            )
        self.verifier = Verifier(self.models, self.invalidation, clock)
        self.flights: Flights[Fill] = Flights(settings.limits)
        filler = Filler(self.tiers, self.flights, clock)
        self.cache = Cache(self.tiers, filler, self.verifier, clock)
        self.reuse = Reuse(self.models, self.cache, self.tiers, filler, self.verifier, clock)
        self.inference = Inference(self.models, self.cache, self.reuse, self.counters)

        self.pins = Pins(self.models, self.local, filler, self.heads, clock)
        self.pins.set_configured(configured_pins(settings))
        self.saved_pins = SavedPins(self.pins, records, settings.pin_secrets_dir)

    def committed(self) -> int:
        """The smallest local cache that holds what has been promised."""
        return max(self.pins.capacity_needed, self.pins.used + self.models.reserved)


def _catalog(name: str, settings: Settings, resolver: Resolver) -> Catalog:
    upstream = settings.upstreams[name]
    replicas = Replicas(name, upstream.addresses, Dialer(name, upstream, settings.limits), resolver)
    return Catalog(replicas, upstream_metadata(name, upstream))
