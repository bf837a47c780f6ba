"""Divides the memory store among groups with quotas, and chooses whose entry goes next."""

from mypy_extensions import i64

from infercache_backends.memory.eviction import Gdsf
from infercache_backends.memory.rows import NONE, WEIGHT
from infercache_backends.memory.table import Table
from infercache_backends.store import Quota


class Share:
    """Entries that are ranked together: those of a group with a quota, or all the others."""

    def __init__(self, rows: Table, quota: Quota) -> None:
        self.policy = Gdsf(rows)
        self.entries = self.used = 0
        """Of live generations, and not pinned."""
        self.limit_to(quota)

    def limit_to(self, quota: Quota) -> None:
        """Takes its fields, which every put reads."""
        self.max_entries, self.max_size = float(quota.max_entries), float(quota.max_size)
        self.reserve, self.keep = quota.reserve, quota.keep

    def has_room(self, weight: int) -> bool:
        return self.entries < self.max_entries and self.used + weight <= self.max_size


class Shares:
    """Chooses whose entry goes next. The store removes it, and keeps each share's counts."""

    def __init__(self, rows: Table) -> None:
        self._rows = rows
        self._commons = Share(rows, Quota())
        self._by_group: dict[str, Share] = {}

    def of(self, group: str) -> Share:
        return self._by_group.get(group, self._commons)

    def set_quota(self, group: str, quota: Quota) -> bool:
        """True if the group has moved to another share."""
        if quota == Quota():
            return self._by_group.pop(group, None) is not None
        if group in self._by_group:
            self._by_group[group].limit_to(quota)
            return False
        self._by_group[group] = Share(self._rows, quota)
        self._by_group[group].policy.clock = self._commons.policy.clock
        return True

    def promised(self, asking: Share, weight: int) -> int:
        """The bytes that could not be had back, were a share that keeps to take `weight` more."""
        return sum(
            max(share.reserve, share.used * share.keep + weight * (share is asking))
            for share in self._by_group.values()
        )

    def victim_for(self, asking: Share, weight: int) -> i64:
        """What makes room for a new entry of this share, or NONE if nothing may."""
        if not self._by_group:
            return asking.policy.victim() if asking.entries else NONE
        if asking.keep and asking.used + weight > asking.reserve:
            return NONE
        victim = self._spare_entry(asking, weight)
        if victim == NONE and asking.entries and not asking.keep:
            return asking.policy.victim()
        return victim

    def victim_regardless(self) -> i64:
        """What makes room for a pin, or in a smaller store: `keep`, then a reserve, may yield."""
        if (victim := self._spare_entry(None, 0)) != NONE:
            return victim
        occupied = (share for share in self._by_group.values() if share.entries)
        most = max(occupied, key=lambda share: share.used - share.reserve, default=None)
        return NONE if most is None else most.policy.victim()

    def over_quota(self) -> Share | None:
        """A share that is past its quota, which happens only when the quota is lowered."""
        for share in self._by_group.values():
            if share.entries > share.max_entries or share.used > share.max_size:
                return share
        return None

    def advance_clocks(self, clock: float) -> None:
        """Brings every share to one time, or their priorities would not compare."""
        self._commons.policy.clock = max(self._commons.policy.clock, clock)
        for share in self._by_group.values():
            share.policy.clock = max(share.policy.clock, clock)

    def _spare_entry(self, asking: Share | None, weight: int) -> i64:
        """The lowest ranked of the entries that neither a reserve nor `keep` protects."""
        lowest: i64 = NONE
        for share in [self._commons, *self._by_group.values()]:
            spare = share.used + weight * (share is asking) - share.reserve
            if share.entries and spare > 0 and not share.keep:
                victim = share.policy.victim()
                if self._rows.get(victim, WEIGHT) <= spare and (
                    lowest == NONE or share.policy.priority(victim) < share.policy.priority(lowest)
                ):
                    lowest = victim
        return lowest
