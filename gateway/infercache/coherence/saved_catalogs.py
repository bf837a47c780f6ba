"""Keeps each upstream's catalog in a store, for a gateway that must start without the upstream."""

import contextlib
from dataclasses import replace
from time import monotonic

from infercache.models.table import ModelTable
from infercache.telemetry.logs import log
from infercache.upstream.record import CatalogRecord
from infercache_backends.store import Notes, StoreError

TABLE = "catalogs"
_CHECK_SECONDS = 30.0
"""The store may have lost it."""


class SavedCatalogs:
    """Saves them when they change, and restores one in place of an upstream's answer."""

    def __init__(self, models: ModelTable, notes: Notes) -> None:
        self._models = models
        self._notes = notes
        self._saved: dict[str, tuple[CatalogRecord, float]] = {}
        self._ever_served: dict[str, set[str]] = {name: set() for name in models.catalogs}

    async def restore(self, upstream: str) -> bool:
        """Whether there was one to restore."""
        models, offline = self._models, self._models.settings.offline
        try:
            record = await self._read(upstream)
        except StoreError:
            return False
        # Gateways before unrelated servers may share a store, and call both `default`.
        if record is None or not (offline or record.addresses == self._addresses(upstream)):
            return False
        if models.catalogs_of(upstream)[0].loaded:
            return False  # it has answered meanwhile
        if (routes := models.http_catalogs.get(upstream)) and (offline or not routes.loaded):
            recorded = record.routes if offline else {}
            routes.restore(
                {
                    name: replace(facts, fingerprint=recorded.get(name, facts.fingerprint))
                    for name, facts in routes.models.items()
                }
            )
        if (catalog := models.catalogs[upstream]).has_addresses:
            catalog.server_name, catalog.server_metadata = (
                record.server_name,
                record.server_metadata,
            )
            catalog.is_triton = record.is_triton
            catalog.restore(record.models)
        log.info("catalog restored", upstream=upstream, tier=self._notes.name)
        return True

    async def save(self, upstream: str) -> None:
        """Only while the upstream answers: a gateway that can reach it may know better."""
        first = self._models.catalogs_of(upstream)[0]
        if first.is_restored or first.problem:
            return
        record, (saved, at) = self._record(upstream), self._saved.get(upstream, (None, 0.0))
        self._ever_served[upstream].update(record.models)
        if record == saved and monotonic() - at < _CHECK_SECONDS:
            return
        with contextlib.suppress(StoreError):  # the tier reports its own failures
            stored = await self._read(upstream)
            if (whole := self._with_unmet_models(upstream, record, stored)) != stored:
                await self._notes.write(TABLE, {upstream: whole.encode()})
            self._saved[upstream] = record, monotonic()

    async def _read(self, upstream: str) -> CatalogRecord | None:
        return CatalogRecord.decode((await self._notes.read(TABLE, [upstream])).get(upstream, b""))

    def _addresses(self, upstream: str) -> list[str]:
        """With how they are reached: a pod whose new settings are wrong must not become ready."""
        configured = self._models.settings.upstreams[upstream]
        headers = (f"header {name}" for name in (*configured.metadata, *configured.metadata_files))
        tls = [f"tls {configured.tls.model_dump_json()}"] if configured.tls else []
        return sorted({*configured.addresses, *configured.urls, *headers, *tls})

    def _record(self, upstream: str) -> CatalogRecord:
        catalog, routes = self._models.catalogs[upstream], self._models.http_catalogs.get(upstream)
        served = dict(catalog.models)
        for name, facts in served.items():
            model = self._models.known.get(name)
            if model and model.catalog is catalog and (why := model.trust.suspension):
                served[name] = replace(facts, obstacle=facts.obstacle or why)
        fingerprints = (
            {n: facts.fingerprint for n, facts in routes.models.items()} if routes else {}
        )
        server = catalog.server_name, catalog.server_metadata, catalog.is_triton
        return CatalogRecord(self._addresses(upstream), *server, served, fingerprints)

    def _with_unmet_models(
        self, upstream: str, record: CatalogRecord, stored: CatalogRecord | None
    ) -> CatalogRecord:
        """A server that cannot list its models is known only by those that have been called."""
        is_listed = (
            record.is_triton or "RepositoryIndex" not in self._models.catalogs[upstream].withheld
        )
        if stored is None or is_listed or stored.addresses != record.addresses:
            return record
        unmet = {n: f for n, f in stored.models.items() if n not in self._ever_served[upstream]}
        return record._replace(models=unmet | record.models)
