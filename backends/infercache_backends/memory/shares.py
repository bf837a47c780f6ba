"""Divides the memory store among groups with quotas, and chooses whose entry goes next."""

from mypy_extensions import i64

from infercache_backends.memory.eviction import Gdsf
from infercache_backends.memory.slots import NONE, WEIGHT
from infercache_backends.memory.table import Table
from infercache_backends.store import Quota


class Share:
    """Entries that are ranked together: those of one group with a quota, or of all the others."""

    def __init__(self, slots: Table, quota: Quota) -> None:
        self.policy = Gdsf(slots)
        self.entries = self.used = 0
        """The count and the bytes of the entries that are neither retired nor pinned."""
        self.limit_to(quota)

    def limit_to(self, quota: Quota) -> None:
        """Applies a quota. Its fields are copied, because every put reads them."""
        self.max_entries, self.max_size = float(quota.max_entries), float(quota.max_size)
        self.reserve, self.keep = quota.reserve, quota.keep

    def has_room(self, weight: int) -> bool:
        return self.entries < self.max_entries and self.used + weight <= self.max_size


class Shares:
    """Chooses the share to evict from. The store removes the entry, and updates the counts."""

    def __init__(self, slots: Table) -> None:
        self._slots = slots
        self._default = Share(slots, Quota())
        self._by_group: dict[str, Share] = {}

    def of(self, group: str) -> Share:
        """Returns the group's own share, or the default share if the group has no quota."""
        return self._by_group.get(group, self._default)

    def set_quota(self, group: str, quota: Quota) -> bool:
        """Sets a group's quota. Returns whether the group has moved to another share."""
        if quota == Quota():
            return self._by_group.pop(group, None) is not None
        if group in self._by_group:
            self._by_group[group].limit_to(quota)
            return False
        self._by_group[group] = Share(self._slots, quota)
        self._by_group[group].policy.clock = self._default.policy.clock
        return True

    def promised(self, asking: Share, weight: int) -> int:
        """Returns the bytes that reserves and `keep` would hold if `asking` took `weight` more."""
        return sum(
            max(share.reserve, share.used * share.keep + weight * (share is asking))
            for share in self._by_group.values()
        )

    def victim_for(self, asking: Share, weight: int) -> i64:
        """Returns the slot to evict for a new entry of `asking`, or NONE if quotas allow none."""
        if not self._by_group:
            return asking.policy.victim() if asking.entries else NONE
        if asking.keep and asking.used + weight > asking.reserve:
            return NONE
        victim = self._spare_entry(asking, weight)
        if victim == NONE and asking.entries and not asking.keep:
            return asking.policy.victim()
        return victim

    def victim_regardless(self) -> i64:
        """Returns the slot to evict for a pin or a smaller capacity, or NONE if there is none.

        Unprotected entries go first. After those, neither `keep` nor a reserve protects an entry.
        """
        if (victim := self._spare_entry(None, 0)) != NONE:
            return victim
        occupied = [share for share in self._by_group.values() if share.entries]
        most = max(occupied, key=lambda share: share.used - share.reserve, default=None)
        return NONE if most is None else most.policy.victim()

    def over_quota(self) -> Share | None:
        """Returns a share that is over its quota, which happens only if the quota was lowered."""
        for share in self._by_group.values():
            if share.entries > share.max_entries or share.used > share.max_size:
                return share
        return None

    def advance_clocks(self, clock: float) -> None:
        """Advances every share's eviction clock to `clock`, so that priorities stay comparable."""
        self._default.policy.clock = max(self._default.policy.clock, clock)
        for share in self._by_group.values():
            share.policy.clock = max(share.policy.clock, clock)

    def _spare_entry(self, asking: Share | None, weight: int) -> i64:
        """Returns the lowest-ranked slot that neither a reserve nor `keep` protects, or NONE."""
        lowest: i64 = NONE
        for share in [self._default, *self._by_group.values()]:
            spare = share.used + weight * (share is asking) - share.reserve
            if share.entries and spare > 0 and not share.keep:
                victim = share.policy.victim()
                if self._slots.get(victim, WEIGHT) <= spare and (
                    lowest == NONE or share.policy.priority(victim) < share.policy.priority(lowest)
                ):
                    lowest = victim
        return lowest
