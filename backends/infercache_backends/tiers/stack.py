"""Memory in front of slower stores: read through, promote, write behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from infercache_backends.entry import Entry
from infercache_backends.store import Admission, LocalCache, LocalCapacity, Occupancy
from infercache_backends.tiers.slow import SlowTier

LOCAL = "local"


class Found(NamedTuple):
    """An entry, and the tier that had it."""

    entry: Entry
    tier: str


@dataclass
class Tiers:
    """The tiers in use, fastest first."""

    local: LocalCache
    slow: Sequence[SlowTier] = ()

    async def find(self, keys: Sequence[bytes], is_good: Callable[[Entry], bool]) -> list[Found]:
        """From the slow tiers, for each key: the first entry that is good, or else the newest."""
        best: dict[bytes, Found] = {}
        for tier in self.slow:
            # All are asked before any is awaited, so they reach the store as one batch.
            for lookup in [tier.get(key) for key in keys]:
                if (entry := await lookup) is not None:
                    other = best.get(entry.key)
                    if other is None or is_good(entry) or entry.created > other.entry.created:
                        best[entry.key] = Found(entry, tier.name)
            keys = [key for key in keys if key not in best or not is_good(best[key].entry)]
        return list(best.values())

    def copy_up(self, found: Found) -> None:
        """Copies an entry to the slow tiers that are faster than its own, with its times."""
        for tier in self.slow if found.tier != LOCAL else ():
            if tier.name == found.tier:
                break
            tier.put(found.entry)

    def write_behind(self, entry: Entry, now: float) -> Admission:
        """Queues an entry for every slow tier. Returns STORED if any takes it."""
        admission = Admission.FULL
        for tier in self.slow:
            admitted = tier.put(entry)
            if admitted is Admission.TOO_LARGE:  # the answer that it supersedes must still go
                tier.put(_expired(entry, now))
            if admission is not Admission.STORED:
                admission = admitted
        return admission

    def delete_behind(self, entry: Entry, now: float) -> None:
        """Queues the removal of an entry from every slow tier."""
        for tier in self.slow:
            tier.put(_expired(entry, now))

    def occupancy(self, local: LocalCapacity) -> dict[str, Occupancy]:
        slow = {tier.name: tier.store.occupancy for tier in self.slow}
        return slow if local.pins_only else {LOCAL: local.occupancy} | slow


def _expired(entry: Entry, now: float) -> Entry:
    """How a slow tier deletes: this keeps its place among the queued writes."""
    return replace(entry, body=b"", fresh_until=-inf, keep_until=now)
