"""The in-process store: a byte budget, expiry, and the sweeping of retired generations.

It is synchronous and belongs to one thread. No call walks the whole store.
"""

from math import inf

from sortedcontainers import SortedList

from infercache_backends.entry import Entry
from infercache_backends.eviction import Gdsf, Ranked
from infercache_backends.store import Admission, Usage

MAX_ENTRY_SHARE = 0.25
"""By default, no one entry may push out more than this share of the store."""

ENTRY_OVERHEAD = 800
"""Resident bytes an entry takes beside its key and body; `loadtest.footprint` measures it."""


def weight_of(entry: Entry) -> int:
    """What an entry counts for against the budget."""
    return len(entry.key) + len(entry.body) + ENTRY_OVERHEAD


class _Cohort:
    """The entries of one generation of one group. They die together, by one flag."""

    __slots__ = ("live", "slots", "used")

    def __init__(self) -> None:
        self.live = True
        self.slots: set[_Slot] = set()
        self.used = 0


class _Slot(Ranked):
    __slots__ = ("cohort", "entry")

    def __init__(self, entry: Entry, cohort: _Cohort) -> None:
        self.entry = entry
        self.cohort = cohort


class MemoryStore:
    """Entries by key, within `capacity` bytes. An entry must not be changed once it is put.

    `used` and `len()` include dead and expired entries until they are swept. `evictions` counts
    only the live entries that were given up for room.
    """

    def __init__(self, capacity: int, max_entry_share: float = MAX_ENTRY_SHARE) -> None:
        if capacity <= 0:
            raise ValueError(f"capacity must be a positive number of bytes, not {capacity}")
        if not 0 < max_entry_share <= 1:
            raise ValueError(
                f"max_entry_share must be above 0 and at most 1, not {max_entry_share}"
            )
        self.capacity = capacity
        self.used = 0
        self.evictions = 0
        self._max_entry_share = max_entry_share
        self._slots: dict[bytes, _Slot] = {}
        self._policy: Gdsf[_Slot] = Gdsf()
        self._expiries: SortedList[tuple[float, bytes]] = SortedList()
        # A cohort is forgotten with its last entry, so these never outgrow the store.
        self._live: dict[str, dict[bytes, _Cohort]] = {}
        self._dead: set[_Cohort] = set()

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, key: bytes, now: float) -> Entry | None:
        """The entry, counted as used; None if it is absent, retired or past `keep_until`."""
        slot = self._slots.get(key)
        if slot is not None and now < slot.entry.keep_until and slot.cohort.live:
            # Gdsf.touch, without the call.
            slot.frequency += 1
            slot.clock = self._policy.clock
            return slot.entry
        return None

    def peek(self, key: bytes, now: float) -> Entry | None:
        """As `get`, but not counted as a use."""
        slot = self._slots.get(key)
        if slot is not None and now < slot.entry.keep_until and slot.cohort.live:
            return slot.entry
        return None

    def put(self, entry: Entry, now: float) -> Admission:
        """Store an entry. One that it replaces hands on its frequency."""
        frequency = 1
        # Even if the new answer is refused, the one that it supersedes must go.
        if (replaced := self._slots.get(entry.key)) is not None:
            frequency = replaced.frequency
            self._drop(replaced)
        weight = weight_of(entry)
        if weight > self.capacity * self._max_entry_share:
            return Admission.TOO_LARGE
        self._shrink_to(self.capacity - weight, now)

        cohorts = self._live.setdefault(entry.group, {})
        if (cohort := cohorts.get(entry.generation)) is None:
            cohort = cohorts[entry.generation] = _Cohort()
        slot = self._slots[entry.key] = _Slot(entry, cohort)
        cohort.slots.add(slot)
        cohort.used += weight
        self.used += weight
        self._policy.add(slot, weight, entry.cost, frequency)
        if entry.keep_until < inf:
            self._expiries.add((entry.keep_until, entry.key))
        return Admission.STORED

    def delete(self, key: bytes) -> None:
        if (slot := self._slots.get(key)) is not None:
            self._drop(slot)

    def retire(self, group: str, live_generation: bytes) -> None:
        """Mark dead what the group now holds of other generations, without visiting the entries.

        A later put under an old generation is stored as usual: the caller's keys must include the
        generation, so that nothing asks for it.
        """
        for generation, cohort in self._live.pop(group, {}).items():
            if generation == live_generation:
                self._live[group] = {generation: cohort}
            else:
                cohort.live = False
                self._dead.add(cohort)

    def sweep(self, now: float, limit: int) -> bool:
        """Drop at most `limit` dead or expired entries. True if more remain."""
        for _ in range(limit):
            if not self._drop_waste(now):
                return False
        return bool(self._dead) or self._first_expired(now) is not None

    def usage(self) -> dict[str, Usage]:
        """What each group holds, leaving out retired generations."""
        return {
            group: Usage(
                entries=sum(len(cohort.slots) for cohort in cohorts.values()),
                bytes=sum(cohort.used for cohort in cohorts.values()),
            )
            for group, cohorts in self._live.items()
        }

    def _shrink_to(self, size: int, now: float) -> None:
        while self.used > size:
            if not self._drop_waste(now):
                self._drop(self._policy.evict())
                self.evictions += 1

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

    def _drop(self, slot: _Slot) -> None:
        entry, cohort = slot.entry, slot.cohort
        del self._slots[entry.key]
        self._policy.remove(slot)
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
