"""Divides the memory store among groups with quotas, and chooses whose item goes next."""

from collections.abc import Callable
from typing import Generic

from infercache_backends.memory.eviction import Gdsf, Item
from infercache_backends.store import Quota


class Share(Generic[Item]):
    """Items that are ranked together: those of a group with a quota, or all the others."""

    __slots__ = ("entries", "policy", "quota", "used")

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self.policy: Gdsf[Item] = Gdsf()
        self.entries = self.used = 0
        """Of live generations, and not pinned."""

    def has_room(self, weight: int) -> bool:
        return self.entries < self.quota.max_entries and self.used + weight <= self.quota.max_size


class Shares(Generic[Item]):
    """Chooses whose item goes next. The store removes it, and keeps each share's counts."""

    def __init__(self, weigh: Callable[[Item], int]) -> None:
        self._weigh = weigh
        self._commons: Share[Item] = Share(Quota())
        self._by_group: dict[str, Share[Item]] = {}

    def of(self, group: str) -> Share[Item]:
        return self._by_group.get(group, self._commons)

    def set_quota(self, group: str, quota: Quota) -> bool:
        """True if the group has moved to another share."""
        if quota == Quota():
            return self._by_group.pop(group, None) is not None
        if group in self._by_group:
            self._by_group[group].quota = quota
            return False
        self._by_group[group] = Share(quota)
        self._by_group[group].policy.clock = self._commons.policy.clock
        return True

    def promised(self, asking: Share[Item], weight: int) -> int:
        """The bytes that could not be had back, were a share that keeps to take `weight` more."""
        return sum(
            max(share.quota.reserve, share.used * share.quota.keep + weight * (share is asking))
            for share in self._by_group.values()
        )

    def victim_for(self, asking: Share[Item], weight: int) -> Item | None:
        """What makes room for a new item of this share, if anything may."""
        if not self._by_group:
            return asking.policy.victim() if asking.entries else None
        if asking.quota.keep and asking.used + weight > asking.quota.reserve:
            return None
        victim = self._spare_item(asking, weight)
        if victim is None and asking.entries and not asking.quota.keep:
            return asking.policy.victim()
        return victim

    def victim_regardless(self) -> Item | None:
        """What makes room for a pin, or in a smaller store: `keep`, then a reserve, may yield."""
        if (victim := self._spare_item(None, 0)) is not None:
            return victim
        occupied = (share for share in self._by_group.values() if share.entries)
        most = max(occupied, key=lambda share: share.used - share.quota.reserve, default=None)
        return None if most is None else most.policy.victim()

    def over_quota(self) -> Share[Item] | None:
        """A share that is past its quota, which happens only when the quota is lowered."""
        for share in self._by_group.values():
            if share.entries > share.quota.max_entries or share.used > share.quota.max_size:
                return share
        return None

    def advance_clocks(self, clock: float) -> None:
        """Brings every share to one time, or their priorities would not compare."""
        for share in (self._commons, *self._by_group.values()):
            share.policy.clock = max(share.policy.clock, clock)

    def _spare_item(self, asking: Share[Item] | None, weight: int) -> Item | None:
        """The lowest ranked of the items that neither a reserve nor `keep` protects."""
        candidates = []
        for share in (self._commons, *self._by_group.values()):
            spare = share.used + weight * (share is asking) - share.quota.reserve
            if share.entries and spare > 0 and not share.quota.keep:
                victim = share.policy.victim()
                if self._weigh(victim) <= spare:
                    candidates.append(victim)
        return min(candidates, key=lambda item: item.priority, default=None)
