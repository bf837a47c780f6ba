"""The in-process store: a byte budget, expiry, quotas, pins, and the sweeping of retired entries.

It is synchronous and belongs to one thread. No call walks the whole store.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Protocol

from sortedcontainers import SortedList

from infercache_backends.entry import Entry
from infercache_backends.memory.eviction import Ranked
from infercache_backends.memory.key_table import KeyTable
from infercache_backends.memory.shares import Share, Shares
from infercache_backends.store import Admission, Occupancy, Quota, Usage

MAX_ENTRY_SHARE = 0.25
ENTRY_OVERHEAD = 800
"""Resident bytes an entry takes beside its key and body; `loadtest.footprint` measures it."""
_WASTE_PER_PUT = 64


def weight_of(entry: Entry) -> int:
    """What an entry counts for against the budget."""
    return len(entry.key) + len(entry.body) + entry.attached + ENTRY_OVERHEAD


class Turnover(Protocol):
    """Told of each entry that is stored, and each that is evicted from among `entries` for room."""

    def stored(self, key: bytes) -> None: ...

    def evicted(self, key: bytes, entries: int) -> None: ...


class _Cohort:
    """The entries of one generation of one group. They die together, by one flag.

    They are linked in a list: a set would grow under churn, and pause to do it.
    """

    __slots__ = ("entries", "live", "newest", "policy", "ranked", "ranked_bytes", "share", "used")

    def __init__(self, share: "Share[_Slot]") -> None:
        self.live = True
        self.share, self.policy = share, share.policy
        self.newest: _Slot | None = None
        self.entries = self.used = self.ranked = self.ranked_bytes = 0

    def add(self, slot: "_Slot") -> None:
        slot.older, slot.newer = self.newest, None
        if self.newest is not None:
            self.newest.newer = slot
        self.newest = slot
        self.entries += 1

    def remove(self, slot: "_Slot") -> None:
        older, newer = slot.older, slot.newer
        if older is not None:
            older.newer = newer
        if newer is None:
            self.newest = older
        else:
            newer.older = older
        self.entries -= 1


class _Slot(Ranked):
    """An entry with its links and its rank. It is pinned if it has no place in a policy."""

    __slots__ = ("cohort", "entry", "key", "newer", "next_in_bucket", "older")

    newer: "_Slot | None"
    older: "_Slot | None"
    next_in_bucket: "_Slot | None"

    def __init__(self, entry: Entry, cohort: _Cohort) -> None:
        self.entry, self.key = entry, entry.key
        self.cohort = cohort


class MemoryStore:
    """Entries by key, within `capacity` bytes. An entry must not be changed once it is put.

    `used` and `len()` include dead and expired entries until they are swept. `evictions` counts
    only the live entries that were given up for room. `capacity` may be changed at any time:
    `sweep` brings the store down to it.
    """

    def __init__(
        self,
        capacity: int,
        max_entry_share: float = MAX_ENTRY_SHARE,
        *,
        max_pin_share: float = 1.0,
        pins_only: bool = False,
        turnover: Turnover | None = None,
        on_detach: Callable[[bytes], None] | None = None,
    ) -> None:
        """`on_detach` is told the key of each entry with something `attached`, as it goes."""
        if capacity <= 0:
            raise ValueError(f"capacity must be a positive number of bytes, not {capacity}")
        if not 0 < max_entry_share <= 1:
            raise ValueError(
                f"max_entry_share must be above 0 and at most 1, not {max_entry_share}"
            )
        self.capacity = capacity
        self.pins_only = pins_only
        self.max_pin_share = max_pin_share
        """A pinned entry may be this large, even where another may not."""
        self.used = 0
        self.evictions = 0
        self._turnover = turnover
        self._on_detach = on_detach
        self._max_entry_share = max_entry_share
        self._slots: KeyTable[_Slot] = KeyTable()
        self._shares: Shares[_Slot] = Shares(lambda slot: weight_of(slot.entry))
        self.pinned: set[bytes] = set()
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
        slot = self._slots.get(key)
        if slot is not None and now < slot.entry.keep_until and slot.cohort.live:
            # Gdsf.touch, without the call.
            slot.frequency += 1
            slot.clock = slot.cohort.policy.clock
            return slot.entry
        return None

    def peek(self, key: bytes, now: float) -> Entry | None:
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
        weight, pinned = weight_of(entry), entry.key in self.pinned
        share = self._shares.of(entry.group)
        if refusal := self._make_room(None if pinned else share, weight, now):
            return refusal

        cohorts = self._live.setdefault(entry.group, {})
        if (cohort := cohorts.get(entry.generation)) is None:
            cohort = cohorts[entry.generation] = _Cohort(share)
        slot = _Slot(entry, cohort)
        self._slots.add(slot)
        cohort.add(slot)
        cohort.used += weight
        self.used += weight
        slot.frequency, slot.place = frequency, None
        if not pinned:
            self._rank(slot)
        if entry.keep_until < inf:
            self._expiries.add((entry.keep_until, entry.key))
        if self._turnover is not None:
            self._turnover.stored(entry.key)
        return Admission.STORED

    def delete(self, key: bytes) -> None:
        if (slot := self._slots.get(key)) is not None:
            self._drop(slot)

    def pin(self, key: bytes) -> None:
        """What is stored under this key, now or later, is never evicted and is under no quota."""
        self.pinned.add(key)
        if (slot := self._slots.get(key)) is not None:
            self._unrank(slot)

    def unpin(self, key: bytes, now: float) -> None:
        """Ends a pin. Its entry is offered to the store again, as any other would be."""
        self.pinned.discard(key)
        if (entry := self.peek(key, now)) is not None:
            self.put(replace(entry, attached=0) if entry.attached else entry, now)

    def set_quota(self, group: str, quota: Quota) -> None:
        """Giving a group its first quota, or taking it away, retires its entries."""
        if self._shares.set_quota(group, quota):
            self.retire(group, None)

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
        return waste or self._excess() is not None

    def usage(self) -> dict[str, Usage]:
        """What each group holds, leaving out retired generations."""
        return {
            group: Usage(
                entries=sum(cohort.entries for cohort in cohorts.values()),
                bytes=sum(cohort.used for cohort in cohorts.values()),
            )
            for group, cohorts in self._live.items()
        }

    def _make_room(self, share: Share[_Slot] | None, weight: int, now: float) -> Admission | None:
        """Returns the refusal, if any. A pinned entry has no share."""
        if share is None:
            if weight > self.capacity * max(self._max_entry_share, self.max_pin_share):
                return Admission.TOO_LARGE
        elif self.pins_only:
            return Admission.FULL
        elif weight > min(self.capacity * self._max_entry_share, share.quota.max_size):
            return Admission.TOO_LARGE
        elif not self._fit_quota(share, weight, now):
            return Admission.FULL
        # Never more than its own weight, so that a store that was just made smaller stalls no put.
        size = max(self.capacity, self.used) - weight
        while self.used > size:
            if self._drop_waste(now):
                continue
            shares = self._shares
            victim = shares.victim_for(share, weight) if share else shares.victim_regardless()
            if victim is None:
                return Admission.FULL
            self._evict(victim)
            shares.advance_clocks(victim.cohort.policy.clock)
            if self._turnover is not None:
                self._turnover.evicted(victim.entry.key, len(self))
        return None

    def _fit_quota(self, share: Share[_Slot], weight: int, now: float) -> bool:
        quota = share.quota
        most_entries = max(quota.max_entries, share.entries) - 1
        most_bytes = max(quota.max_size, share.used) - weight
        # Expired entries make room, but finding this group's among all must take bounded time.
        for _ in range(_WASTE_PER_PUT):
            if self._admits(share, weight):
                return True
            if (expired := self._first_expired(now)) is None:
                break
            self._drop(expired)
        if quota.keep:
            return self._admits(share, weight)
        while share.entries > most_entries or share.used > most_bytes:
            self._evict(share.policy.victim())
        return True

    def _admits(self, share: Share[_Slot], weight: int) -> bool:
        if share.quota.keep and share.used + weight > share.quota.reserve:
            return share.has_room(weight) and self._shares.promised(share, weight) <= self.capacity
        return share.has_room(weight)

    def _excess(self) -> _Slot | None:
        """The next to go because a limit was lowered."""
        if share := self._shares.over_quota():
            return share.policy.victim()
        return self._shares.victim_regardless() if self.used > self.capacity else None

    def _drop_excess(self) -> bool:
        if (victim := self._excess()) is not None:
            self._evict(victim)
        return victim is not None

    def _evict(self, slot: _Slot) -> None:
        slot.cohort.policy.evict(slot)
        self._count_ranked(slot.cohort, -1, -weight_of(slot.entry))
        self.evictions += slot.cohort.live
        self._drop(slot)

    def _drop_waste(self, now: float) -> bool:
        """Drop one dead or expired entry, if there is one."""
        slot = next(iter(self._dead)).newest if self._dead else self._first_expired(now)
        if slot is not None:
            self._drop(slot)
        return slot is not None

    def _first_expired(self, now: float) -> _Slot | None:
        if self._expiries:
            keep_until, key = self._expiries[0]
            if keep_until <= now:
                return self._slots.get(key)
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
        self._slots.remove(slot)
        self._unrank(slot)
        if entry.attached and self._on_detach is not None:
            self._on_detach(entry.key)
        if entry.keep_until < inf:
            self._expiries.remove((entry.keep_until, entry.key))
        weight = weight_of(entry)
        self.used -= weight
        cohort.used -= weight
        cohort.remove(slot)
        if cohort.entries:
            return
        if cohort.live:
            cohorts = self._live[entry.group]
            del cohorts[entry.generation]
            if not cohorts:
                del self._live[entry.group]
        else:
            self._dead.remove(cohort)
