"""The in-process store: a byte budget, expiry, quotas, pins, and the sweeping of retired entries.

It is synchronous and belongs to one thread. No call walks the whole store.
"""

from collections.abc import Callable
from math import inf

from sortedcontainers import SortedList

from infercache_backends.entry import Entry
from infercache_backends.eviction import Gdsf, Ranked
from infercache_backends.quota import Quota
from infercache_backends.store import Admission, Occupancy, Usage

ENTRY_OVERHEAD = 800
"""Resident bytes an entry takes beside its key and body; `loadtest.footprint` measures it."""
_WASTE_PER_PUT = 64


def weight_of(entry: Entry) -> int:
    """What an entry counts for against the budget."""
    return len(entry.key) + len(entry.body) + ENTRY_OVERHEAD


class _Share:
    """Entries that are ranked together: those of a group with a quota, or all the others."""

    __slots__ = ("entries", "policy", "quota", "used")

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self.policy: Gdsf[_Slot] = Gdsf()
        self.entries = self.used = 0
        """Of live generations, and not pinned."""

    def can_spare(self, incoming: int) -> bool:
        if not self.entries or self.quota.keep:
            return False
        return self.used + incoming - weight_of(self.policy.front().entry) >= self.quota.reserve


class _Cohort:
    """The entries of one generation of one group. They die together, by one flag."""

    __slots__ = ("live", "policy", "ranked", "ranked_bytes", "share", "slots", "used")

    def __init__(self, share: _Share) -> None:
        self.live = True
        self.share, self.policy = share, share.policy
        self.slots: set[_Slot] = set()
        self.used = self.ranked = self.ranked_bytes = 0


class _Slot(Ranked):
    """It is pinned if it has no place in a policy."""

    __slots__ = ("cohort", "entry")

    def __init__(self, entry: Entry, cohort: _Cohort) -> None:
        self.entry = entry
        self.cohort = cohort


class MemoryStore:
    """Entries by key, within `capacity` bytes. An entry must not be changed once it is put.

    `used` and `len()` include dead and expired entries until they are swept. `evictions` counts
    only the live entries that were given up for room. `capacity` may be changed at any time:
    `sweep` brings the store down to it.
    """

    def __init__(
        self, capacity: int, max_entry_share: float = 0.25, *, pins_only: bool = False
    ) -> None:
        if capacity <= 0:
            raise ValueError(f"capacity must be a positive number of bytes, not {capacity}")
        if not 0 < max_entry_share <= 1:
            raise ValueError(
                f"max_entry_share must be above 0 and at most 1, not {max_entry_share}"
            )
        self.capacity = capacity
        self.pins_only = pins_only
        self.used = 0
        self.evictions = 0
        self.on_evict: Callable[[bytes], None] | None = None
        self.on_put: Callable[[bytes], None] | None = None
        self._max_entry_share = max_entry_share
        self._slots: dict[bytes, _Slot] = {}
        self._commons = _Share(Quota())
        self._shares: dict[str, _Share] = {}
        self._pinned: set[bytes] = set()
        self._expiries: SortedList[tuple[float, bytes]] = SortedList()
        # A cohort is forgotten with its last entry, so these never outgrow the store.
        self._live: dict[str, dict[bytes, _Cohort]] = {}
        self._dead: set[_Cohort] = set()

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def occupancy(self) -> Occupancy:
        return Occupancy(len(self), self.used, self.capacity, self.evictions)

    def get(self, key: bytes, now: float) -> Entry | None:
        """The entry, counted as used; None if it is absent, retired or past `keep_until`."""
        slot = self._slots.get(key)
        if slot is not None and now < slot.entry.keep_until and slot.cohort.live:
            # Gdsf.touch, without the call.
            slot.frequency += 1
            slot.clock = slot.cohort.policy.clock
            return slot.entry
        return None

    def peek(self, key: bytes, now: float) -> Entry | None:
        """As `get`, but not counted as a use."""
        slot = self._slots.get(key)
        if slot is not None and now < slot.entry.keep_until and slot.cohort.live:
            return slot.entry
        return None

    def uses(self, key: bytes) -> int:
        slot = self._slots.get(key)
        return 0 if slot is None else slot.frequency

    def put(self, entry: Entry, now: float) -> Admission:
        """Store an entry. One that it replaces hands on its frequency."""
        frequency = self.uses(entry.key) or 1
        # Even if the new answer is refused, the one that it supersedes must go.
        self.delete(entry.key)
        weight, pinned = weight_of(entry), entry.key in self._pinned
        share = self._shares.get(entry.group, self._commons)
        if not pinned:
            if self.pins_only:
                return Admission.FULL
            if weight > min(self.capacity * self._max_entry_share, share.quota.max_size):
                return Admission.TOO_LARGE
            if not self._fit_quota(share, weight, now):
                return Admission.FULL
        # Never more than its own weight, so that a store that was just made smaller stalls no put.
        if not self._shrink_to(max(self.capacity, self.used) - weight, now, share, weight, pinned):
            return Admission.FULL

        cohorts = self._live.setdefault(entry.group, {})
        if (cohort := cohorts.get(entry.generation)) is None:
            cohort = cohorts[entry.generation] = _Cohort(share)
        slot = self._slots[entry.key] = _Slot(entry, cohort)
        cohort.slots.add(slot)
        cohort.used += weight
        self.used += weight
        slot.frequency, slot.place = frequency, None
        if not pinned:
            self._rank(slot)
        if entry.keep_until < inf:
            self._expiries.add((entry.keep_until, entry.key))
        if self.on_put is not None:
            self.on_put(entry.key)
        return Admission.STORED

    def delete(self, key: bytes) -> None:
        if (slot := self._slots.get(key)) is not None:
            self._drop(slot)

    def pin(self, key: bytes) -> None:
        """What is stored under this key, now or later, is never evicted and is under no quota."""
        self._pinned.add(key)
        if (slot := self._slots.get(key)) is not None:
            self._unrank(slot)

    def unpin(self, key: bytes, now: float) -> None:
        """Its entry is offered to the store again, as any other would be."""
        self._pinned.discard(key)
        if (entry := self.peek(key, now)) is not None:
            self.put(entry, now)

    def set_quota(self, group: str, quota: Quota) -> None:
        """Giving a group its first quota, or taking it away, retires its entries."""
        if group in self._shares and quota != Quota():
            self._shares[group].quota = quota
        elif group in self._shares or quota != Quota():
            self.retire(group, None)
            if self._shares.pop(group, None) is None:
                self._shares[group] = _Share(quota)
                self._shares[group].policy.clock = self._commons.policy.clock

    def retire(self, group: str, live_generation: bytes | None) -> None:
        """Mark dead what the group now holds of other generations, without visiting the entries.

        A later put under an old generation is stored as usual: the caller's keys must include the
        generation, so that nothing asks for it.
        """
        for generation, cohort in self._live.pop(group, {}).items():
            if generation == live_generation:
                self._live[group] = {generation: cohort}
            else:
                cohort.live = False
                cohort.share.entries -= cohort.ranked
                cohort.share.used -= cohort.ranked_bytes
                self._dead.add(cohort)

    def sweep(self, now: float, limit: int) -> bool:
        """Drop at most `limit` entries that are dead, expired or in excess. True if more remain."""
        for _ in range(limit):
            if not (self._drop_waste(now) or self._drop_excess()):
                return False
        waste = bool(self._dead) or self._first_expired(now) is not None
        return waste or self._share_in_excess() is not None

    def usage(self) -> dict[str, Usage]:
        """What each group holds, leaving out retired generations."""
        return {
            group: Usage(
                entries=sum(len(cohort.slots) for cohort in cohorts.values()),
                bytes=sum(cohort.used for cohort in cohorts.values()),
            )
            for group, cohorts in self._live.items()
        }

    def _fit_quota(self, share: _Share, weight: int, now: float) -> bool:
        quota = share.quota
        most_entries = max(quota.max_entries, share.entries) - 1
        most_bytes = max(quota.max_size, share.used) - weight
        if not quota.keep:
            while share.entries > most_entries or share.used > most_bytes:
                self._evict(share)
            return True
        # Expired entries make room, but finding this group's among all must take bounded time.
        for _ in range(_WASTE_PER_PUT):
            if share.entries < quota.max_entries and share.used + weight <= quota.max_size:
                return True
            if (expired := self._first_expired(now)) is None:
                break
            self._drop(expired)
        return False

    def _shrink_to(self, size: int, now: float, asking: _Share, weight: int, pinned: bool) -> bool:
        quota = asking.quota
        may_evict = pinned or not quota.keep or asking.used + weight <= quota.reserve
        while self.used > size:
            if self._drop_waste(now):
                continue
            if not may_evict or (share := self._share_to_evict_from(asking, weight)) is None:
                return False
            self._evict_for_room(share)
        return True

    def _share_to_evict_from(self, asking: _Share | None, weight: int) -> _Share | None:
        if not self._shares:
            return self._commons if self._commons.entries else None
        candidates = [
            share
            for share in (self._commons, *self._shares.values())
            if share.can_spare(weight if share is asking else 0)
        ]
        if not candidates and asking and asking.entries and not asking.quota.keep:
            return asking
        return min(candidates, key=lambda share: share.policy.lowest_priority(), default=None)

    def _share_in_excess(self) -> _Share | None:
        """Limits are only ever exceeded because they were lowered, and then nothing is spared."""
        for share in self._shares.values():
            if share.entries > share.quota.max_entries or share.used > share.quota.max_size:
                return share
        if self.used <= self.capacity:
            return None
        largest = max((self._commons, *self._shares.values()), key=lambda share: share.used)
        return self._share_to_evict_from(None, 0) or (largest if largest.entries else None)

    def _drop_excess(self) -> bool:
        if (share := self._share_in_excess()) is not None:
            self._evict(share)
        return share is not None

    def _evict_for_room(self, share: _Share) -> None:
        key = self._evict(share)
        for other in self._shares.values():  # one clock, or their priorities would not compare
            other.policy.clock = max(other.policy.clock, share.policy.clock)
        self._commons.policy.clock = max(self._commons.policy.clock, share.policy.clock)
        if self.on_evict is not None:
            self.on_evict(key)

    def _evict(self, share: _Share) -> bytes:
        slot = share.policy.evict()
        self._count_ranked(slot.cohort, -1, -weight_of(slot.entry))
        self.evictions += slot.cohort.live
        self._drop(slot)
        return slot.entry.key

    def _drop_waste(self, now: float) -> bool:
        """Drop one dead or expired entry, if there is one."""
        if self._dead:
            # pop() resumes where it left off; next(iter()) would rescan the emptied part.
            self._drop(next(iter(self._dead)).slots.pop())
        elif (slot := self._first_expired(now)) is not None:
            self._drop(slot)
        else:
            return False
        return True

    def _first_expired(self, now: float) -> _Slot | None:
        if self._expiries:
            keep_until, key = self._expiries[0]
            if keep_until <= now:
                return self._slots[key]
        return None

    def _rank(self, slot: _Slot) -> None:
        weight = weight_of(slot.entry)
        slot.cohort.policy.add(slot, weight, slot.entry.cost, slot.frequency)
        self._count_ranked(slot.cohort, 1, weight)

    def _unrank(self, slot: _Slot) -> None:
        if slot.place is not None:
            slot.cohort.policy.remove(slot)
            self._count_ranked(slot.cohort, -1, -weight_of(slot.entry))

    def _count_ranked(self, cohort: _Cohort, entries: int, size: int) -> None:
        cohort.ranked += entries
        cohort.ranked_bytes += size
        if cohort.live:
            cohort.share.entries += entries
            cohort.share.used += size

    def _drop(self, slot: _Slot) -> None:
        entry, cohort = slot.entry, slot.cohort
        del self._slots[entry.key]
        self._unrank(slot)
        if entry.keep_until < inf:
            self._expiries.remove((entry.keep_until, entry.key))
        weight = weight_of(entry)
        self.used -= weight
        cohort.used -= weight
        cohort.slots.discard(slot)
        if cohort.slots:
            return
        if cohort.live:
            cohorts = self._live[entry.group]
            del cohorts[entry.generation]
            if not cohorts:
                del self._live[entry.group]
        else:
            self._dead.remove(cohort)
