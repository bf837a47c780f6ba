"""Keeps each replica's last statistics in a store, to find reloads made while we were down."""

import contextlib
import json
from collections.abc import Mapping

from infercache.coherence.invalidation import Invalidation
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.telemetry.outcomes import Cause
from infercache.upstream.resets import Reading, ResetDetector
from infercache_backends.store import Records, StoreError

TABLE = "statistics"
_VERSION = 1


def encode(detectors: Mapping[str, ResetDetector]) -> bytes:
    replicas = {
        address: [[*key, *reading] for key, reading in sorted(detector.last.items())]
        for address, detector in detectors.items()
    }
    return json.dumps({"version": _VERSION, "replicas": replicas}, sort_keys=True).encode()


def decode(record: bytes) -> dict[str, dict[tuple[str, str], Reading]]:
    """Empty if it cannot be read: verification is then all that vouches for stored answers."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        if (saved := json.loads(record))["version"] == _VERSION:
            return {
                address: {
                    (name, version): Reading(int(n), int(ns)) for name, version, n, ns in rows
                }
                for address, rows in saved["replicas"].items()
            }
    return {}


class SavedStatistics:
    def __init__(self, models: Models, invalidation: Invalidation, records: Records) -> None:
        self._models = models
        self._invalidation = invalidation
        self._records = records
        self._saved = dict.fromkeys(models.catalogs, b"")

    async def check(self, upstream: str) -> list[Model]:
        """Rotates the models that were reloaded; returns those that surely were not."""
        record = (await self._records.read(TABLE, [upstream])).get(upstream, b"")
        before, catalog = decode(record), self._models.catalogs[upstream]
        await catalog.poll_statistics()
        reloaded: set[str] = set()
        untouched: set[str] = set()
        doubtful: set[str] = set()
        for address, detector in catalog.reloads.detectors.items():
            for key, now in detector.last.items():
                then = before.get(address, {}).get(key)
                if then is not None and then != now and not now.follows(then):
                    reloaded.add(key[0])
                # Counts that have grown prove nothing: they may have overtaken the old ones.
                (untouched if then == now and now.successes else doubtful).add(key[0])
        self._invalidation.rotate(reloaded, Cause.RELOAD)
        self._saved[upstream] = record
        models = (model for model in self._models.known.values() if model.catalog is catalog)
        return [
            model for model in models if model.name in untouched and not model.is_or_holds(doubtful)
        ]

    async def save(self) -> None:
        """Only once generations are saved, or a reload could be forgotten before it took effect."""
        current = {upstream: encode(self._vouching(upstream)) for upstream in self._saved}
        if changed := {
            name: record for name, record in current.items() if record != self._saved[name]
        }:
            with contextlib.suppress(StoreError):  # the tier reports its own failures
                await self._records.write(TABLE, changed)
                self._saved |= changed

    def _vouching(self, upstream: str) -> dict[str, ResetDetector]:
        """A saved reading vouches for stored answers, so those that cannot are left out."""
        catalog = self._models.catalogs[upstream]
        ours = (model for model in self._models.known.values() if model.catalog is catalog)
        cached = [model for model in ours if model.rule.cache and model.facts]
        names = {model.name for model in cached}
        names.update(*(model.facts.steps for model in cached if model.facts))
        names -= {model.name for model in cached if model.trust.inherited_before}
        vouching = {}
        for address, detector in catalog.reloads.detectors.items():
            vouching[address] = ResetDetector()
            vouching[address].last = {
                key: reading
                for key, reading in detector.last.items()
                # One that is short of its floor may be from after a reload not yet confirmed.
                if key[0] in names and reading.successes >= detector.floors.get(key, 0)
            }
        return vouching
