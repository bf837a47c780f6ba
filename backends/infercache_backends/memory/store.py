"""The in-process store: a byte budget, expiry, quotas, pins, and the sweeping of retired entries.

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
from infercache_backends.memory.heap import Heap
from infercache_backends.memory.private import PrivateContents
from infercache_backends.memory.rows import (
    ATTACHED,
    FREQUENCY,
    LARGEST_INT,
    NONE,
    PLACE_BY_EXPIRY,
    PLACE_BY_PRIORITY,
    WEIGHT,
)
from infercache_backends.memory.shares import Share, Shares
from infercache_backends.store import Admission, Occupancy, Quota, Usage

MAX_ENTRY_SHARE: Final = 0.25
USES_SHARED: Final = 8.0
"""Readers of shared contents are told of no more uses than this."""
_WASTE_PER_PUT: Final = 64


class Turnover(Protocol):
    """Told of each entry that is stored, and each that is evicted from among `entries` for room."""

    def stored(self, key: bytes) -> None: ...

    def evicted(self, key: bytes, entries: int) -> None: ...


class MemoryStore:
    """Entries by key, within `capacity` bytes. What it returns is equal to what was put.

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
        self.pinned: set[bytes] = set()
        self._contents = contents or PrivateContents()
        self._rows = rows = self._contents.rows
        self._vacant: i64 = NONE
        """One row may be left empty, since a put mostly follows a removal."""
        self._shares = Shares(rows)
        self._cohorts = Cohorts(rows)
        self._expiries = Heap(rows, PLACE_BY_EXPIRY)

    def __len__(self) -> int:
        return self._rows.count - int(self._vacant != NONE)

    @property
    def occupancy(self) -> Occupancy:
        return Occupancy(len(self), self.used, self.capacity, self.evictions)

    def weight(self, size: int, attached: int = 0) -> int:
        return self._contents.weight(size, attached)

    def get(self, key: bytes, now: float) -> Entry | None:
        return self._read(self._contents.find(key), key, now, is_use=True)

    def get_many(self, keys: list[bytes], now: float) -> list[Entry | None]:
        slots = self._contents.find_many(keys)
        return [self._read(slots[at], key, now, is_use=True) for at, key in enumerate(keys)]

    def peek(self, key: bytes, now: float) -> Entry | None:
        return self._read(self._contents.find(key), key, now, is_use=False)

    def uses(self, key: bytes) -> int:
        slot = self._contents.find(key)
        return 0 if slot == NONE else int(self._rows.get_float(slot, FREQUENCY))

    def count_uses(self, tags: Iterable[int]) -> None:
        """Counts as `get` does the uses that readers of shared contents have reported."""
        for tag in tags:
            if (slot := self._contents.slot_tagged(tag)) != NONE:
                self._cohorts.of(slot).share.policy.touch(slot)
                if (uses := self._rows.get_float(slot, FREQUENCY)) <= USES_SHARED:
                    self._contents.note_uses(slot, uses)

    def put(self, entry: Entry, now: float) -> Admission:
        """Store an entry. One that it replaces hands on its frequency."""
        frequency = 1.0
        # Even if the new answer is refused, the one that it supersedes must go.
        if (superseded := self._contents.find(entry.key)) != NONE:
            frequency = self._rows.get_float(superseded, FREQUENCY)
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
        """What is stored under this key, now or later, is never evicted and is under no quota."""
        self.pinned.add(key)
        if (slot := self._contents.find(key)) != NONE:
            self._unrank(slot)

    def unpin(self, key: bytes, now: float) -> None:
        """Ends a pin. Its entry is offered to the store again, as any other would be."""
        self.pinned.discard(key)
        if (entry := self.peek(key, now)) is not None:
            entry.attached = 0
            self.put(entry, now)

    def set_quota(self, group: str, quota: Quota) -> None:
        """Giving a group its first quota, or taking it away, retires its entries."""
        if self._shares.set_quota(group, quota):
            self.retire(group, None)

    def retire(self, group: str, live_generation: bytes | None) -> None:
        """Mark dead what the group now holds of other generations, without visiting the entries.

        A later put under an old generation is stored as usual: the caller's keys must include the
        generation, so that nothing asks for it.
        """
        self._cohorts.retire(group, live_generation)

    def sweep(self, now: float, limit: int) -> bool:
        """Drop at most `limit` entries that are dead, expired or in excess. True if more remain."""
        for _ in range(limit):
            if not (self._drop_waste(now) or self._drop_excess()):
                return False
        return self._waste(now) != NONE or self._excess() != NONE

    @property
    def slots(self) -> int:
        return self._rows.count

    def erase(self, erasure: Erasure, start: int, stop: int, before: float) -> int:
        """Drops what it covers in these slots, if created `before`. Returns how many.

        An entry only ever moves to a lower slot, so a walk from the last one misses none.
        """
        erased = 0
        for slot in range(stop - 1, start - 1, -1):
            if slot >= self._rows.count or slot == self._vacant:
                continue
            key, cohort = self._contents.key(slot), self._cohorts.of(slot)
            is_covered = erasure.covers(key, cohort.group, cohort.generation)
            if is_covered and self._contents.read(slot, key, "", b"").created < before:
                self._drop(slot)
                erased += 1
        return erased

    def usage(self) -> dict[str, Usage]:
        """What each group holds, leaving out retired generations."""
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
        rows = self._rows
        slot = rows.append() if self._vacant == NONE else self._vacant
        self._vacant = NONE
        rows.set_float(slot, FREQUENCY, frequency)
        rows.set(slot, WEIGHT, weight)
        rows.set(slot, ATTACHED, entry.attached)
        rows.set(slot, PLACE_BY_PRIORITY, NONE)
        rows.set(slot, PLACE_BY_EXPIRY, NONE)
        self._contents.add(slot, entry)
        if frequency > 1:
            self._contents.note_uses(slot, min(frequency, USES_SHARED))
        return slot

    def _make_room(self, share: Share | None, weight: int, now: float) -> Admission | None:
        """Returns the refusal, if any. A pinned entry has no share."""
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
        # Never more than its own weight, so that a store that was just made smaller stalls no put.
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
        if share.keep and share.used + weight > share.reserve:
            return share.has_room(weight) and self._shares.promised(share, weight) <= self.capacity
        return share.has_room(weight)

    def _excess(self) -> i64:
        """The next to go because a limit was lowered, or NONE."""
        if (share := self._shares.over_quota()) is not None:
            return share.policy.victim()
        return self._shares.victim_regardless() if self.used > self.capacity else NONE

    def _drop_excess(self) -> bool:
        if (victim := self._excess()) != NONE:
            self._evict(victim)
        return victim != NONE

    def _evict(self, slot: i64) -> None:
        cohort = self._cohorts.of(slot)
        cohort.share.policy.evict(slot)
        cohort.count_ranked(-1, -self._rows.get(slot, WEIGHT))
        self.evictions += cohort.live
        self._drop(slot)

    def _waste(self, now: float) -> i64:
        """A dead or expired entry, or NONE."""
        dead = self._cohorts.any_dead()
        return self._first_expired(now) if dead == NONE else dead

    def _drop_waste(self, now: float) -> bool:
        if (slot := self._waste(now)) != NONE:
            self._drop(slot)
        return slot != NONE

    def _first_expired(self, now: float) -> i64:
        expiries = self._expiries
        return expiries.first if expiries.count and expiries.first_rank <= now else NONE

    def _unrank(self, slot: i64) -> None:
        if self._rows.get(slot, PLACE_BY_PRIORITY) != NONE:
            cohort = self._cohorts.of(slot)
            cohort.share.policy.queue.remove(slot)
            cohort.count_ranked(-1, -self._rows.get(slot, WEIGHT))

    def _drop(self, slot: i64) -> None:
        weight = self._rows.get(slot, WEIGHT)
        if self._rows.get(slot, ATTACHED) and self._on_detach is not None:
            self._on_detach(self._contents.key(slot))
        self._unrank(slot)
        self._expiries.remove(slot)
        self._cohorts.remove(slot, weight)
        self._contents.remove(slot)
        self._vacate(slot)
        self.used -= weight
        self._contents.freed(weight, self.used, self.capacity)

    def _vacate(self, slot: i64) -> None:
        """Of two empty rows, the later is filled from the end of the table."""
        if self._vacant == NONE:
            self._vacant = slot
            return
        later, self._vacant = max(slot, self._vacant), min(slot, self._vacant)
        if (last := self._rows.count - 1) != later:
            self._move(last, later)
        self._rows.pop()

    def _move(self, source: i64, slot: i64) -> None:
        self._rows.copy(source, slot)
        self._contents.moved(source, slot)
        self._cohorts.moved(slot)
        self._expiries.moved(slot)
        self._cohorts.of(slot).share.policy.queue.moved(slot)
