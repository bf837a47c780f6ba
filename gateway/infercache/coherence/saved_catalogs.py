"""Keeps each upstream's catalog in a store, for a gateway that must start without the upstream."""

import contextlib
from collections import defaultdict
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from infercache.coherence.old_scheme import with_old_keys
from infercache.models.table import ModelTable
from infercache.telemetry.logs import log
from infercache.upstream.identity import configured_identity
from infercache.upstream.record import CatalogRecord
from infercache_backends.store import Notes, StoreError

TABLE = "catalogs"
_CHECK_SECONDS = 30.0
"""How often an unchanged catalog is looked for in the store, which may have lost it."""


class Saved(NamedTuple):
    """The catalogs that a store holds under one upstream's name."""

    own: CatalogRecord | None
    """Saved for the same `identity`, or else the same addresses and urls."""
    latest: CatalogRecord | None
    """Saved last, by a gateway with any identity."""
    old: CatalogRecord | None
    """Saved by a release with key format 1. It is never overwritten."""


class SavedCatalogs:
    """Saves catalogs when they change, and restores one in place of an upstream's answer."""

    def __init__(self, models: ModelTable, notes: Notes) -> None:
        self._models = models
        self._notes = notes
        self._saved: dict[str, tuple[CatalogRecord, float]] = {}
        self._ever_served: dict[str, set[str]] = defaultdict(set)

    async def judge_old_keys(self, upstream: str) -> None:
        """Decides whether what a release stored under old keys may be this upstream's."""
        with contextlib.suppress(StoreError):  # then none of it is believed
            self._judge_old_keys(upstream, await self._read(upstream))

    async def restore(self, upstream: str) -> bool:
        """Takes up the upstream's saved catalog. Returns whether there was one."""
        models, settings = self._models, self._models.settings
        try:
            saved = await self._read(upstream)
        except StoreError:
            return False
        record = saved.own or saved.old
        if settings.offline and settings.upstreams[upstream].identity is None:
            record = saved.own or saved.latest or saved.old
        # Gateways before unrelated servers may share a store, and call both `default`.
        if record is None or not (
            settings.offline or record.addresses == self._addresses(upstream)
        ):
            return False
        if models.catalogs_of(upstream)[0].loaded:
            return False  # it has answered meanwhile
        if not settings.offline:
            self._judge_old_keys(upstream, saved)
        elif record is saved.old:
            scheme = with_old_keys(models.key_schemes[upstream], settings, upstream, [])
            models.key_schemes[upstream] = scheme._replace(old_routes=record.keys.old_routes)
        else:
            models.key_schemes[upstream] = record.keys
        for catalog in models.catalogs_of(upstream):
            if settings.offline or not catalog.loaded:
                catalog.restore(record)
        log.info("catalog restored", upstream=upstream, tier=self._notes.name)
        return True

    async def save(self, upstream: str) -> None:
        """Saves an upstream's catalog, if it has changed or the store may have lost it.

        Nothing is saved while the upstream is down, as a gateway that can reach it may know better.
        """
        first = self._models.catalogs_of(upstream)[0]
        if first.is_restored or first.problem:
            return
        record, (written, at) = self._record(upstream), self._saved.get(upstream, (None, 0.0))
        self._ever_served[upstream].update(record.models)
        if record == written and monotonic() - at < _CHECK_SECONDS:
            return
        with contextlib.suppress(StoreError):  # the tier reports its own failures
            settings, saved = self._models.settings, await self._read(upstream)
            if self._models.settings is not settings:
                return  # a reload may have changed the upstream, or removed it
            whole = self._with_unmet_models(upstream, record, saved.own or saved.old)
            if whole != saved.own or saved.latest is None or record != written:
                own, latest, _ = self._names(upstream)
                await self._notes.write(TABLE, dict.fromkeys((own, latest), whole.encode()))
            self._saved[upstream] = record, monotonic()

    def _judge_old_keys(self, upstream: str, saved: Saved) -> None:
        models = self._models
        scheme = models.key_schemes[upstream]._replace(old_hash_name="", old_routes=())
        # A refusal is remembered, as the catalog that caused it may have been overwritten since.
        if saved.own is None or saved.own.keys.old_hash_name:
            others = [each for each in (saved.latest, saved.old) if each]
            scheme = with_old_keys(scheme, models.settings, upstream, others)
        models.key_schemes[upstream] = scheme

    def _names(self, upstream: str) -> list[str]:
        """Lists the names of the records in `Saved`. None names a machine, so they stay few."""
        settings = self._models.settings
        is_shared = bool(self._models.key_schemes[upstream].identity)
        identity = configured_identity(settings.upstreams[upstream]) if is_shared else ""
        return [f"{upstream}\0{identity}", f"{upstream}\0", upstream]

    async def _read(self, upstream: str) -> Saved:
        records = await self._notes.read(TABLE, names := self._names(upstream))
        return Saved(*(CatalogRecord.decode(records.get(name, b"")) for name in names))

    def _addresses(self, upstream: str) -> list[str]:
        """Lists an upstream's addresses and urls, with its TLS settings and header names.

        Those count because a pod whose new settings are wrong must not become ready.
        """
        configured = self._models.settings.upstreams[upstream]
        headers = (f"header {name}" for name in (*configured.metadata, *configured.metadata_files))
        tls = [f"tls {configured.tls.model_dump_json()}"] if configured.tls else []
        return sorted({*configured.addresses, *configured.urls, *headers, *tls})

    def _record(self, upstream: str) -> CatalogRecord:
        """Makes the record of an upstream's catalog, in which suspended models stay bypassed."""
        catalog = self._models.catalogs[upstream]
        served = dict(catalog.models)
        for name, facts in served.items():
            model = self._models.known.get(name)
            if model and model.catalog is catalog and (why := model.trust.suspension):
                served[name] = replace(facts, obstacle=facts.obstacle or why)
        server = catalog.server_name, catalog.server_metadata, catalog.is_triton
        keys = self._models.key_schemes[upstream]
        return CatalogRecord(self._addresses(upstream), *server, served, keys)

    def _with_unmet_models(
        self, upstream: str, record: CatalogRecord, stored: CatalogRecord | None
    ) -> CatalogRecord:
        """Adds to a record the stored models that this gateway has not met.

        A server that cannot list its models is known only by those that have been called.
        """
        is_listed = (
            record.is_triton or "RepositoryIndex" not in self._models.catalogs[upstream].withheld
        )
        if stored is None or is_listed or stored.addresses != record.addresses:
            return record
        unmet = {n: f for n, f in stored.models.items() if n not in self._ever_served[upstream]}
        return record._replace(models=unmet | record.models)
