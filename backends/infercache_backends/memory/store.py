"""The memory store, which applies a byte budget, expiry, quotas and pins to its entries.

It is synchronous and belongs to one thread. No call walks the whole store.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import Final, Protocol

from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure
from infercache_backends.memory.cohorts import Cohorts
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.heap import IndexedHeap
from infercache_backends.memory.private import PrivateContents
from infercache_backends.memory.shares import Share, Shares
from infercache_backends.memory.slots import (
    ATTACHED,
    FREQUENCY,
    LARGEST_INT,
    NONE,
    PLACE_BY_EXPIRY,
    PLACE_BY_PRIORITY,
    WEIGHT,
)
from infercache_backends.store import Admission, Occupancy, Quota, Usage

MAX_ENTRY_SHARE: Final = 0.25
USES_SHARED: Final = 8.0
"""The highest count of uses that is published to readers of shared contents."""
_WASTE_PER_PUT: Final = 64


class Turnover(Protocol):
    """An observer of the entries that a store takes in and evicts."""

    def stored(self, key: bytes) -> None:
        """Notes that an entry was stored under this key."""

    def evicted(self, key: bytes, entries: int) -> None:
        """Notes that this key was evicted for room, which left `entries` in the store."""


class MemoryStore:
    """Holds entries by key, within `capacity` bytes.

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
        contents: Contents | None = None,
    ) -> None:
        """Makes an empty store.

        `on_detach` is called with the key of each removed entry that has `attached` bytes.
        """
        if capacity <= 0:
            raise ValueError(f"capacity must be a positive number of bytes, not {capacity}")
        if not 0 < max_entry_share <= 1:
            raise ValueError(
                f"max_entry_share must be above 0 and at most 1, not {max_entry_share}"
            )
        self.capacity = capacity
        self.pins_only = pins_only
        self.max_pin_share = max_pin_share
        """The share of the capacity that one pinned entry may take, if above the usual limit."""
        self.used = 0
        self.evictions = 0
        self._turnover = turnover
        self._on_detach = on_detach
        self._max_entry_share = max_entry_share
        self.pinned: set[bytes] = set()
        self._contents = contents or PrivateContents()
        self._slots = slots = self._contents.slots
        self._vacant: i64 = NONE
        """The one slot that is left empty, since a put usually follows a removal; or NONE."""
        self._shares = Shares(slots)
        self._cohorts = Cohorts(slots)
        self._expiries = IndexedHeap(slots, PLACE_BY_EXPIRY)

    def __len__(self) -> int:
        return self._slots.count - int(self._vacant != NONE)

    @property
    def occupancy(self) -> Occupancy:
        return Occupancy(len(self), self.used, self.capacity, self.evictions)

    def weight(self, size: int, attached: int = 0) -> int:
        """Returns what an entry whose key and body have this size counts for in the budget."""
        return self._contents.weight(size, attached)

    def get(self, key: bytes, now: float) -> Entry | None:
        """Returns the entry and counts a use, or None if it is absent, retired or expired."""
        return self._read(self._contents.find(key), key, now, is_use=True)

    def get_many(self, keys: list[bytes], now: float) -> list[Entry | None]:
        found = self._contents.find_many(keys)
        return [self._read(found[at], key, now, is_use=True) for at, key in enumerate(keys)]

    def peek(self, key: bytes, now: float) -> Entry | None:
        """Returns the entry as `get` does, without counting a use."""
        return self._read(self._contents.find(key), key, now, is_use=False)

    def uses(self, key: bytes) -> int:
        """Returns how often the entry has been used, counting its put; or 0 if it is absent."""
        slot = self._contents.find(key)
        return 0 if slot == NONE else int(self._slots.get_float(slot, FREQUENCY))

    def count_uses(self, tags: Iterable[int]) -> None:
        """Counts the uses that readers of shared contents have reported by tag."""
        for tag in tags:
            if (slot := self._contents.slot_tagged(tag)) != NONE:
                self._cohorts.of(slot).share.policy.touch(slot)
                if (uses := self._slots.get_float(slot, FREQUENCY)) <= USES_SHARED:
                    self._contents.note_uses(slot, uses)

    def put(self, entry: Entry, now: float) -> Admission:
        """Stores an entry, evicting others for room. It inherits a replaced entry's frequency."""
        frequency = 1.0
        # Even if the new answer is refused, the one that it supersedes must go.
        if (superseded := self._contents.find(entry.key)) != NONE:
            frequency = self._slots.get_float(superseded, FREQUENCY)
            self._drop(superseded)
        weight = self.weight(len(entry.key) + len(entry.body), entry.attached)
        pinned = entry.key in self.pinned
        self._contents.offered(weight)
        share = self._shares.of(entry.group)
        if (refusal := self._make_room(None if pinned else share, weight, now)) is not None:
            return refusal

        slot = self._new_slot(entry, weight, frequency)
        cohort = self._cohorts.add(slot, entry.group, entry.generation, share, weight)
        self.used += weight
        if not pinned:
            share.policy.add(slot, weight, entry.cost, frequency)
            cohort.count_ranked(1, weight)
        if entry.keep_until < inf:
            self._expiries.push(slot, entry.keep_until)
        if self._turnover is not None:
            self._turnover.stored(entry.key)
        return Admission.STORED

    def delete(self, key: bytes) -> None:
        if (slot := self._contents.find(key)) != NONE:
            self._drop(slot)

    def pin(self, key: bytes) -> None:
        """Exempts what is stored under this key, now or later, from eviction and quotas."""
        self.pinned.add(key)
        if (slot := self._contents.find(key)) != NONE:
            self._unrank(slot)

    def unpin(self, key: bytes, now: float) -> None:
        """Ends a pin, and offers its entry to the store again as an ordinary entry."""
        self.pinned.discard(key)
        if (entry := self.peek(key, now)) is not None:
            entry.attached = 0
            self.put(entry, now)

    def set_quota(self, group: str, quota: Quota) -> None:
        """Sets a group's quota. Adding or removing a quota retires the group's entries."""
        if self._shares.set_quota(group, quota):
            self.retire(group, None)

    def retire(self, group: str, live_generation: bytes | None) -> None:
        """Marks the group's entries of other generations dead, without visiting them.

        A later put under an old generation is stored as usual: the caller's keys must include the
        generation, so that nothing asks for it.
        """
        self._cohorts.retire(group, live_generation)

    def sweep(self, now: float, limit: int) -> bool:
        """Drops at most `limit` dead, expired or excess entries. Returns whether more remain."""
        for _ in range(limit):
            if not (self._drop_waste(now) or self._drop_excess()):
                return False
        return self._waste(now) != NONE or self._excess() != NONE

    @property
    def slots(self) -> int:
        """The number of slots, which is the range that `erase` must cover."""
        return self._slots.count

    def erase(self, erasure: Erasure, start: int, stop: int, before: float) -> int:
        """Drops the entries in slots `start` to `stop` that the erasure covers. Returns how many.

        Only entries created before `before` are dropped. An entry only ever moves to a lower slot,
        so a walk down from the last slot misses none.
        """
        erased = 0
        for slot in range(stop - 1, start - 1, -1):
            if slot >= self._slots.count or slot == self._vacant:
                continue
            key, cohort = self._contents.key(slot), self._cohorts.of(slot)
            is_covered = erasure.covers(key, cohort.group, cohort.generation)
            if is_covered and self._contents.read(slot, key, "", b"").created < before:
                self._drop(slot)
                erased += 1
        return erased

    def usage(self) -> dict[str, Usage]:
        """Returns the entries and bytes of each group, leaving out retired generations."""
        return self._cohorts.usage()

    def _read(self, slot: i64, key: bytes, now: float, is_use: bool) -> Entry | None:
        if slot == NONE:
            return None
        cohort = self._cohorts.of(slot)
        entry = self._contents.read(slot, key, cohort.group, cohort.generation)
        if not (now < entry.keep_until and cohort.live):
            return None
        if is_use:
            cohort.share.policy.touch(slot)
        return entry

    def _new_slot(self, entry: Entry, weight: int, frequency: float) -> i64:
        """Takes a slot, writes the entry into it, and returns its index."""
        slots = self._slots
        slot = slots.append() if self._vacant == NONE else self._vacant
        self._vacant = NONE
        slots.set_float(slot, FREQUENCY, frequency)
        slots.set(slot, WEIGHT, weight)
        slots.set(slot, ATTACHED, entry.attached)
        slots.set(slot, PLACE_BY_PRIORITY, NONE)
        slots.set(slot, PLACE_BY_EXPIRY, NONE)
        self._contents.add(slot, entry)
        if frequency > 1:
            self._contents.note_uses(slot, min(frequency, USES_SHARED))
        return slot

    def _make_room(self, share: Share | None, weight: int, now: float) -> Admission | None:
        """Evicts until `weight` more bytes fit.

        Returns None then, or else why they cannot. `share` is None for a pinned entry.
        """
        if weight > LARGEST_INT:
            return Admission.TOO_LARGE
        if share is None:
            if weight > self.capacity * max(self._max_entry_share, self.max_pin_share):
                return Admission.TOO_LARGE
        elif self.pins_only:
            return Admission.FULL
        elif weight > min(self.capacity * self._max_entry_share, share.max_size):
            return Admission.TOO_LARGE
        elif not self._fit_quota(share, weight, now):
            return Admission.FULL
        # A put frees only its own weight, so that it does not stall after the store is shrunk.
        size = max(self.capacity, self.used) - weight
        while self.used > size:
            if self._drop_waste(now):
                continue
            shares = self._shares
            victim = (
                shares.victim_for(share, weight)
                if share is not None
                else shares.victim_regardless()
            )
            if victim == NONE:
                return Admission.FULL
            key, policy = self._contents.key(victim), self._cohorts.of(victim).share.policy
            self._evict(victim)
            shares.advance_clocks(policy.clock)
            if self._turnover is not None:
                self._turnover.evicted(key, len(self))
        return None

    def _fit_quota(self, share: Share, weight: int, now: float) -> bool:
        """Makes room for `weight` bytes within the share's quota. Returns whether it could."""
        most_entries = max(share.max_entries, float(share.entries)) - 1
        most_bytes = max(share.max_size, float(share.used)) - weight
        # Expired entries make room, but finding this group's among all must take bounded time.
        for _ in range(_WASTE_PER_PUT):
            if self._admits(share, weight):
                return True
            if (expired := self._first_expired(now)) == NONE:
                break
            self._drop(expired)
        if share.keep:
            return self._admits(share, weight)
        while share.entries > most_entries or share.used > most_bytes:
            self._evict(share.policy.victim())
        return True

    def _admits(self, share: Share, weight: int) -> bool:
        """Whether the share's quota allows an entry of this weight with no eviction."""
        if share.keep and share.used + weight > share.reserve:
            return share.has_room(weight) and self._shares.promised(share, weight) <= self.capacity
        return share.has_room(weight)

    def _excess(self) -> i64:
        """Returns the next slot to evict because a quota or the capacity was lowered, or NONE."""
        if (share := self._shares.over_quota()) is not None:
            return share.policy.victim()
        return self._shares.victim_regardless() if self.used > self.capacity else NONE

    def _drop_excess(self) -> bool:
        """Evicts one entry that is over a lowered limit. Returns whether there was one."""
        if (victim := self._excess()) != NONE:
            self._evict(victim)
        return victim != NONE

    def _evict(self, slot: i64) -> None:
        cohort = self._cohorts.of(slot)
        cohort.share.policy.evict(slot)
        cohort.count_ranked(-1, -self._slots.get(slot, WEIGHT))
        self.evictions += cohort.live
        self._drop(slot)

    def _waste(self, now: float) -> i64:
        """Returns the slot of a dead or expired entry, or NONE."""
        dead = self._cohorts.any_dead()
        return self._first_expired(now) if dead == NONE else dead

    def _drop_waste(self, now: float) -> bool:
        """Drops one dead or expired entry. Returns whether there was one."""
        if (slot := self._waste(now)) != NONE:
            self._drop(slot)
        return slot != NONE

    def _first_expired(self, now: float) -> i64:
        expiries = self._expiries
        return expiries.first if expiries.count and expiries.first_rank <= now else NONE

    def _unrank(self, slot: i64) -> None:
        """Takes a slot out of the eviction queue and its share's counts, if it is in them."""
        if self._slots.get(slot, PLACE_BY_PRIORITY) != NONE:
            cohort = self._cohorts.of(slot)
            cohort.share.policy.queue.remove(slot)
            cohort.count_ranked(-1, -self._slots.get(slot, WEIGHT))

    def _drop(self, slot: i64) -> None:
        """Removes an entry from every part of the store."""
        weight = self._slots.get(slot, WEIGHT)
        if self._slots.get(slot, ATTACHED) and self._on_detach is not None:
            self._on_detach(self._contents.key(slot))
        self._unrank(slot)
        self._expiries.remove(slot)
        self._cohorts.remove(slot, weight)
        self._contents.remove(slot)
        self._vacate(slot)
        self.used -= weight
        self._contents.freed(weight, self.used, self.capacity)

    def _vacate(self, slot: i64) -> None:
        """Marks a slot empty. If two are then empty, the last slot moves into the later one."""
        if self._vacant == NONE:
            self._vacant = slot
            return
        later, self._vacant = max(slot, self._vacant), min(slot, self._vacant)
        if (last := self._slots.count - 1) != later:
            self._move(last, later)
        self._slots.pop()

    def _move(self, source: i64, slot: i64) -> None:
        """Moves an entry to another slot, and updates every reference to it."""
        self._slots.copy(source, slot)
        self._contents.moved(source, slot)
        self._cohorts.moved(slot)
        self._expiries.moved(slot)
        self._cohorts.of(slot).share.policy.queue.moved(slot)
