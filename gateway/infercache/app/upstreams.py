"""Builds a catalog for each upstream, and the table of the models that they serve."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from infercache.app.control import ControlPlane
from infercache.app.runtime import Runtime
from infercache.config.secrets import upstream_metadata
from infercache.errors import ConfigError
from infercache.models.credentials import Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.table import ModelTable, Upkeep
from infercache.protocol.headers import is_always_keyed
from infercache.shared_counters import Elsewhere
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.dialer import Dialer
from infercache.upstream.grpc_replica import GrpcReplica
from infercache.upstream.offline import NoReplicas
from infercache.upstream.replicas import NewReplica, Replicas, Resolver

if TYPE_CHECKING:
    from infercache.upstream.http_catalog import HttpCatalog


class Upstreams:
    """The catalogs of one process, by upstream. Building them opens no socket."""

    def __init__(self, runtime: Runtime, resolver: Resolver, watcher: Watcher) -> None:
        self.catalogs: dict[str, Catalog] = {}
        self.http_catalogs: dict[str, HttpCatalog] = {}
        """Only the upstreams that have `urls` are in this."""
        self._runtime = runtime
        self._resolver = resolver
        for name in runtime.settings.upstreams:
            self._add(name, watcher)

    def every_catalog(self) -> list[Catalog]:
        """Lists the gRPC and HTTP catalogs, in an order that is the same in every process."""
        return [*self.catalogs.values(), *self.http_catalogs.values()]

    async def close(self) -> None:
        await asyncio.gather(*(catalog.close() for catalog in self.every_catalog()))

    def _add(self, name: str, watcher: Watcher) -> None:
        settings, new_replicas = self._runtime.settings, partial(self._new_replicas, name)
        upstream = settings.upstreams[name]
        dialer = Dialer(name, upstream, settings.limits)
        replicas = new_replicas(upstream.addresses, partial(GrpcReplica, dialer))
        # A worker makes no calls of its own, so no secret's file need be fit when it starts.
        is_worker = self._runtime.shared_counters is not None
        read_metadata = tuple if is_worker else partial(upstream_metadata, name, upstream)
        self.catalogs[name] = Catalog(replicas, read_metadata, watcher, upstream.refresh_every)
        if upstream.urls:
            from infercache.upstream.http_catalog import HttpCatalog  # slow to import

            self.http_catalogs[name] = HttpCatalog(
                name, settings, new_replicas, read_metadata, watcher
            )

    def _new_replicas(
        self, name: str, addresses: Sequence[str], new_replica: NewReplica
    ) -> Replicas:
        balancer, shared = self._runtime.new_replicas, self._runtime.shared_counters
        balancer = NoReplicas if self._runtime.settings.offline else balancer
        placements = shared.placements if shared else None
        return balancer(name, addresses, new_replica, self._resolver, placements)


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
