"""Memory in front of slower stores: read through, promote, write behind."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.store import Admission, Occupancy
from infercache_backends.tiers.slow import SlowTier

LOCAL = "local"


class Found(NamedTuple):
    entry: Entry
    tier: str


class Tiers:
    def __init__(self, local: MemoryStore, slow: Sequence[SlowTier] = ()) -> None:
        self.local = local
        self.slow = slow

    async def find(self, key: bytes, good_enough: Callable[[Entry], bool]) -> Found | None:
        """From the slow tiers: the first entry that is good enough, or else the newest."""
        newest = None
        for tier in self.slow:
            if (entry := await tier.get(key)) is None:
                continue
            if good_enough(entry):
                return Found(entry, tier.name)
            if newest is None or entry.created > newest.entry.created:
                newest = Found(entry, tier.name)
        return newest

    def promote(self, found: Found, now: float) -> None:
        """Copies an entry to the faster tiers, with its times as they are."""
        held = self.local.peek(found.entry.key, now)
        if found.tier == LOCAL or (held is not None and held.created >= found.entry.created):
            return
        self.local.put(found.entry, now)
        for tier in self.slow:
            if tier.name == found.tier:
                break
            tier.put(found.entry)

    def put(self, entry: Entry, now: float) -> Admission:
        """STORED if any tier takes it."""
        admission = self.local.put(entry, now)
        for tier in self.slow:
            admitted = tier.put(entry)
            if admitted is Admission.TOO_LARGE:  # the answer that it supersedes must still go
                tier.put(_expired(entry, now))
            if admission is not Admission.STORED:
                admission = admitted
        return admission

    def forget(self, entry: Entry, now: float) -> None:
        self.local.delete(entry.key)
        for tier in self.slow:
            tier.put(_expired(entry, now))

    def occupancy(self) -> dict[str, Occupancy]:
        slow = {tier.name: tier.store.occupancy for tier in self.slow}
        return slow if self.local.pins_only else {LOCAL: self.local.occupancy} | slow


def _expired(entry: Entry, now: float) -> Entry:
    """How a slow tier deletes: this keeps its place among the queued writes."""
    return replace(entry, body=b"", fresh_until=-inf, keep_until=now)
