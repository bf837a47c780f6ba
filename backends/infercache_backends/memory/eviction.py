"""Chooses the next entry to evict, by Greedy-Dual-Size-Frequency (GDSF).

An entry's priority is the clock at its last use + frequency * cost / size. The lowest goes first,
and the clock rises to it, so that what was popular long ago is overtaken in the end.

The queue is lazy: a use only writes two fields, and the entry is moved when it reaches the front.
"""

from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.heap import IndexedHeap
from infercache_backends.memory.slots import FREQUENCY, NONE, PLACE_BY_PRIORITY, PRIORITY, WORTH
from infercache_backends.memory.table import Table

MIN_COST: Final = 1e-6
"""The least cost that is used, as a cost of zero would make frequency and size irrelevant."""

MAX_MOVES: Final = 256
"""The most entries that one eviction moves. After many hits, all of them are out of place."""


class Gdsf:
    """Ranks slots for eviction. The store decides when room is needed, and asks for victims."""

    def __init__(self, slots: Table) -> None:
        self.clock = 0.0
        self.queue = IndexedHeap(slots, PLACE_BY_PRIORITY)
        self._slots = slots

    def add(self, slot: i64, size: int, cost: float, frequency: float = 1.0) -> None:
        self._slots.set_float(slot, WORTH, max(MIN_COST, cost) / size)
        self.queue.push(slot, self._set_frequency(slot, frequency))

    def touch(self, slot: i64) -> None:
        """Records a use of the entry, which raises its priority."""
        self._set_frequency(slot, self._slots.get_float(slot, FREQUENCY) + 1)

    def priority(self, slot: i64) -> float:
        return self._slots.get_float(slot, PRIORITY)

    def victim(self) -> i64:
        """Returns the slot of lowest priority, and leaves it queued.

        If MAX_MOVES successive slots are out of place, the lowest of those is taken instead.
        Raises IndexError if the queue is empty.
        """
        lowest: i64 = NONE
        for _ in range(MAX_MOVES):
            slot = self.queue.first
            priority = self.priority(slot)
            if priority <= self.queue.first_rank:
                return slot
            self.queue.remove(slot)
            self.queue.push(slot, priority)
            if lowest == NONE or priority < self.priority(lowest):
                lowest = slot
        return lowest

    def evict(self, victim: i64) -> None:
        """Removes the slot that `victim()` has just returned, and advances the clock."""
        # Never past an entry still queued: priorities must only rise.
        self.clock = max(self.clock, self.queue.first_rank)
        self.queue.remove(victim)

    def _set_frequency(self, slot: i64, frequency: float) -> float:
        """Sets a slot's frequency and the priority that follows from it. Returns the priority."""
        priority = self.clock + frequency * self._slots.get_float(slot, WORTH)
        self._slots.set_float(slot, FREQUENCY, frequency)
        self._slots.set_float(slot, PRIORITY, priority)
        return priority
