"""Frees the room of answers that will never be served again."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from infercache.models.state import Model
from infercache.protocol.bans import banned_keys, tenant_purges
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.memory.store import MemoryStore
from infercache_backends.tiers.stack import Tiers

_SWEEP_BATCH = 200
_SLOTS_AT_ONCE = 1000


@dataclass
class Sweeper:
    """Removes dead entries from memory a few at a time, so that no call waits for it."""

    _local: MemoryStore
    _tiers: Tiers
    _clock: Callable[[], float]
    _purged_tenants: dict[bytes, tuple[float, set[str]]] = field(default_factory=dict)
    """By tag: when, and from which models."""

    def note_bans(self, model: Model, bans: frozenset[bytes]) -> None:
        """Deletes the entries of newly banned keys, and queues banned tenants for `sweep`."""
        now = self._clock()
        for key in banned_keys(bans):
            gone = Entry(key, model.name, model.policy.generation, b"", now, now, now, 0.0)
            self._local.delete(key)
            self._tiers.delete_behind(gone, now)
        for tag in tenant_purges(bans):
            self._purged_tenants.setdefault(tag, (now, set()))[1].add(model.name)

    async def sweep(self) -> None:
        """Removes expired and retired entries, and those of one purged tenant."""
        while self._local.sweep(self._clock(), _SWEEP_BATCH):
            await asyncio.sleep(0)
        if self._purged_tenants:
            tag, (when, models) = self._purged_tenants.popitem()
            await self.erase(Erasure(frozenset(models), tag=tag), Progress(), before=when)

    async def erase(self, erasure: Erasure, progress: Progress, before: float = inf) -> None:
        """Removes from memory the entries that an erasure covers, if created before `before`."""
        progress.total = left = self._local.slots
        while left:
            start = max(0, left - _SLOTS_AT_ONCE)
            progress.erased += self._local.erase(erasure, start, left, before)
            progress.checked, left = progress.total - start, start
            await asyncio.sleep(0)
