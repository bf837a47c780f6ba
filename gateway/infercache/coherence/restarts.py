"""Keeps each replica's last statistics in a store, to find reloads made while we were down."""

import contextlib
import json
from collections.abc import Mapping

from infercache.coherence.invalidation import Cause, Invalidation
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.models.trust import Standing
from infercache.upstream.resets import ModelVersion, Reading
from infercache_backends.store import Notes, StoreError

TABLE = "statistics"
_VERSION = 1

Readings = dict[ModelVersion, Reading]


def encode(readings: Mapping[str, Readings], configs: Mapping[str, str] | None = None) -> bytes:
    """Writes the record of an upstream's statistics, by replica, and of its configs' digests."""
    replicas = {
        address: [[*key, *reading] for key, reading in sorted(last.items())]
        for address, last in readings.items()
    }
    record = {
        "version": _VERSION,
        "replicas": replicas,
        **({"configs": configs} if configs else {}),
    }
    return json.dumps(record, sort_keys=True).encode()


def decode(record: bytes) -> dict[str, Readings]:
    """Reads the saved statistics, by replica. An unreadable record gives none.

    Verification is then all that vouches for stored answers.
    """
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        if (saved := json.loads(record))["version"] == _VERSION:
            return {
                address: {
                    (name, version): Reading(int(n), int(ns)) for name, version, n, ns in rows
                }
                for address, rows in saved["replicas"].items()
            }
    return {}


def _reconfigured(record: bytes, configs: Mapping[str, str]) -> set[str]:
    """Returns the models whose configs have changed in a way that their keys do not show."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        return {
            name
            for name, then in json.loads(record)["configs"].items()
            if (now := configs.get(name, then)) != then and now.split()[0] == then.split()[0]
        }
    return set()


class RestartCheck:
    """Compares the statistics at start-up with those that were saved before it."""

    def __init__(self, models: ModelTable, invalidation: Invalidation, notes: Notes) -> None:
        self._models = models
        self._invalidation = invalidation
        self._notes = notes
        self._saved: dict[str, bytes] = {}
        """By upstream, once it has been checked: until then its record must stay as it is."""

    async def check(self, upstream: str) -> list[Model]:
        """Rotates the models that were reloaded; returns those that surely were not."""
        try:
            record = (await self._notes.read(TABLE, [upstream])).get(upstream, b"")
        except StoreError:
            record = b""  # then verification must vouch for every model
        before, catalog = decode(record), self._models.catalogs[upstream]
        await catalog.poll_statistics()
        reloaded = _reconfigured(record, self._configs(upstream))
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
            each for each in models if {each.name, *each.policy.callees} <= untouched - doubtful
        ]

    def forget(self, upstream: str) -> None:
        """Stops saving an upstream's statistics, until it is checked again."""
        self._saved.pop(upstream, None)

    async def save(self) -> None:
        """Writes each checked upstream's statistics, if they have changed."""
        current = {name: encode(self._vouching(name), self._configs(name)) for name in self._saved}
        if changed := {
            name: record for name, record in current.items() if record != self._saved[name]
        }:
            with contextlib.suppress(StoreError):  # the tier reports its own failures
                await self._notes.write(TABLE, changed)
                self._saved |= {name: changed[name] for name in changed.keys() & self._saved.keys()}

    def _configs(self, upstream: str) -> dict[str, str]:
        """Returns the fingerprint and exact digest of each model's config, in hex."""
        models = self._models.catalogs[upstream].models.items()
        return {n: f"{f.fingerprint.hex()} {f.exact.hex()}" for n, f in models if f.config}

    def _vouching(self, upstream: str) -> dict[str, Readings]:
        """Returns each replica's latest inference statistics that may be saved, by its address.

        After a restart, a saved reading vouches for stored answers, so those of untrusted models
        are left out.
        """
        catalog = self._models.catalogs[upstream]
        ours = (model for model in self._models.known.values() if model.catalog is catalog)
        cached = [model for model in ours if model.policy.rule.cache]
        names = {model.name for model in cached}
        names.update(*(model.policy.callees for model in cached))
        names -= {model.name for model in cached if model.trust.standing is not Standing.TRUSTED}
        return {
            address: {
                key: reading
                for key, reading in detector.last.items()
                # One that is short of its floor may be from after a reload not yet confirmed.
                if key[0] in names and reading.successes >= detector.floors.get(key, 0)
            }
            for address, detector in catalog.reloads.detectors.items()
        }
