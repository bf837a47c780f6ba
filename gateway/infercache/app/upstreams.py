"""Builds a catalog for each upstream, and the table of the models that they serve."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from infercache.app.control import ControlPlane
from infercache.app.runtime import Runtime
from infercache.config.secrets import upstream_metadata
from infercache.config.settings import Settings, UpstreamSettings
from infercache.config.units import address_in
from infercache.errors import ConfigError
from infercache.models.credentials import Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.table import ModelTable, Upkeep
from infercache.protocol.headers import is_always_keyed
from infercache.shared_counters import Elsewhere
from infercache.telemetry.background import Background
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.dialer import Dialer
from infercache.upstream.grpc_replica import GrpcReplica
from infercache.upstream.offline import NoReplicas
from infercache.upstream.replicas import NewReplica, Replicas, Resolver

if TYPE_CHECKING:
    from infercache.upstream.http_catalog import HttpCatalog

GRPC, HTTP = "grpc", "http"
Side = tuple[str, str]
"""An upstream's name, with `GRPC` for its `addresses` or `HTTP` for its `urls`."""


class Successor(NamedTuple):
    """A catalog that has been built for new settings, and is not in use yet."""

    catalog: Catalog
    running: Catalog | None
    """The catalog that stays in use and adopts its settings. None if it is to be used itself."""
    unchanged: set[str]
    """The configured addresses whose replicas stay."""


class Upstreams:
    """The catalogs of one process, by upstream. Building them opens no socket."""

    def __init__(self, runtime: Runtime, resolver: Resolver, watcher: Watcher) -> None:
        self.catalogs: dict[str, Catalog] = {}
        self.http_catalogs: dict[str, HttpCatalog] = {}
        """Only the upstreams that have `urls` are in this."""
        self.by_side: dict[Side, Catalog] = {}
        """The catalogs of both tables."""
        self._runtime = runtime
        self._resolver = resolver
        self._watcher = watcher
        self._configured: dict[str, UpstreamSettings] = {}
        self._leaving: set[Catalog] = set()
        self._background = Background()
        self.adopt(runtime.settings, self.successors(runtime.settings))

    def every_catalog(self) -> list[Catalog]:
        """Lists the gRPC and HTTP catalogs."""
        return list(self.by_side.values())

    def successors(self, settings: Settings) -> dict[Side, Successor]:
        """Builds catalogs for the upstreams that these settings add or change, for `adopt`.

        Nothing in use is touched. Raises ConfigError if a TLS file or a secret's file is unfit.
        """
        found = {}
        for name, upstream in settings.upstreams.items():
            if upstream == (before := self._configured.get(name)):
                continue
            for protocol, catalog in self._build(name, settings).items():
                unchanged = _unchanged_addresses(protocol, before, upstream) if before else set()
                running = self.by_side[name, protocol] if unchanged else None
                found[name, protocol] = Successor(catalog, running, unchanged)
        return found

    def adopt(self, settings: Settings, successors: dict[Side, Successor]) -> None:
        """Changes to the upstreams and routes of these settings. Calls in flight go on."""
        before, available = self.every_catalog(), dict(self.by_side)
        for side, (catalog, running, unchanged) in successors.items():
            if running:
                running.adopt(catalog, unchanged)
            else:
                available[side] = catalog
        # The tables are changed in place, as other parts hold them.
        for table in (self.catalogs, self.http_catalogs, self.by_side):
            table.clear()
        for name, upstream in settings.upstreams.items():
            self.catalogs[name] = self.by_side[name, GRPC] = available[name, GRPC]
            if upstream.urls:
                over_http = cast("HttpCatalog", available[name, HTTP])
                self.http_catalogs[name] = self.by_side[name, HTTP] = over_http
                over_http.declare(settings.routes)
        self._configured = settings.upstreams
        for catalog in set(before).difference(self.by_side.values()):
            self.discard(catalog)

    def discard(self, catalog: Catalog) -> None:
        """Closes a catalog that is not in use, once its calls in flight have finished."""
        self._leaving.add(catalog)
        closing = self._background.spawn(catalog.close_when_idle())
        closing.add_done_callback(lambda _: self._leaving.discard(catalog))

    async def close(self) -> None:
        catalogs = [*self.every_catalog(), *self._leaving]
        await self._background.close()
        await asyncio.gather(*(catalog.close() for catalog in catalogs))

    def _build(self, name: str, settings: Settings) -> dict[str, Catalog]:
        """Builds an upstream's catalogs, by protocol. Even with no addresses, it has gRPC's."""
        upstream, watcher = settings.upstreams[name], self._watcher
        new_replica = partial(GrpcReplica, Dialer(name, upstream, settings.limits))
        replicas = self._new_replicas(name, GRPC, upstream.addresses, new_replica)
        # A worker makes no calls of its own, so no secret's file need be fit when it starts.
        is_worker = self._runtime.shared_counters is not None
        read_metadata = tuple if is_worker else partial(upstream_metadata, name, upstream)
        built = {GRPC: Catalog(replicas, read_metadata, watcher, upstream.refresh_every)}
        if upstream.urls:
            from infercache.upstream.http_catalog import HttpCatalog  # slow to import

            new_replicas = partial(self._new_replicas, name, HTTP)
            built[HTTP] = HttpCatalog(name, settings, new_replicas, read_metadata, watcher)
        return built

    def _new_replicas(
        self, name: str, protocol: str, addresses: Sequence[str], new_replica: NewReplica
    ) -> Replicas:
        balancer, shared = self._runtime.new_replicas, self._runtime.shared_counters
        balancer = NoReplicas if self._runtime.settings.offline else balancer
        placements = shared.placements if shared else None
        return balancer(name, protocol, addresses, new_replica, self._resolver, placements)


def _unchanged_addresses(protocol: str, old: UpstreamSettings, new: UpstreamSettings) -> set[str]:
    """Returns the configured addresses that both settings have, and reach in the same way."""
    if old.tls != new.tls:
        return set()
    if protocol == GRPC:
        return {*old.addresses} & {*new.addresses}
    if (old.host, old.health_path) != (new.host, new.health_path):
        return set()
    return set(map(address_in, {*old.urls} & {*new.urls}))


def new_model_table(
    runtime: Runtime,
    upstreams: Upstreams,
    control: ControlPlane,
    generation_of: Callable[[str], tuple[bytes, frozenset[bytes]]],
    upkeep: Upkeep,
    credential_words: memoryview,
) -> ModelTable:
    """Builds a process's table of models. Raises ConfigError if a header cannot be keyed."""
    settings, shared = runtime.settings, runtime.shared_counters
    if settings.tenant_header and not is_always_keyed(settings.tenant_header.encode()):
        raise ConfigError(
            f"tenant_header: {settings.tenant_header} differs from call to call, or is the "
            "transport's own, and so is in no key; name the header that identifies a tenant"
        )
    gauge = shared.backlog if shared else Elsewhere()
    models: ModelTable = ModelTable(
        settings,
        upstreams.catalogs,
        upstreams.http_catalogs,
        generation_of,
        upkeep,
        control.discover,
        FairLimit(settings.limits.bytes_in_flight, lambda: len(models.known), gauge),
        runtime.counters,
        Credentials(credential_words, runtime.clock, settings.offline),
        control.coordinator,
    )
    return models
