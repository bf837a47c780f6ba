"""Which entry to give up next: Greedy-Dual-Size-Frequency. It knows nothing of storage or time.

An entry's priority is the clock at its last use + frequency * cost / size. The lowest goes first,
and the clock rises to it, so that what was popular long ago is overtaken in the end.

The queue is lazy: a use only writes two fields, and the entry is moved when it reaches the front.
"""

from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.heap import Heap
from infercache_backends.memory.rows import FREQUENCY, NONE, PLACE_BY_PRIORITY, PRIORITY, WORTH
from infercache_backends.memory.table import Table

MIN_COST: Final = 1e-6
"""A cost of zero would make frequency and size count for nothing."""

MAX_MOVES: Final = 256
"""Bounds one eviction: after a long run of hits, every entry in the queue is out of place."""


class Gdsf:
    """Ranks slots. The owner decides when room is needed, and asks for victims."""

    def __init__(self, rows: Table) -> None:
        self.clock = 0.0
        self.queue = Heap(rows, PLACE_BY_PRIORITY)
        self._rows = rows

    def add(self, slot: i64, size: int, cost: float, frequency: float = 1.0) -> None:
        self._rows.set_float(slot, WORTH, max(MIN_COST, cost) / size)
        self.queue.push(slot, self._rate(slot, frequency))

    def touch(self, slot: i64) -> None:
        """Records a use."""
        self._rate(slot, self._rows.get_float(slot, FREQUENCY) + 1)

    def priority(self, slot: i64) -> float:
        return self._rows.get_float(slot, PRIORITY)

    def victim(self) -> i64:
        """The slot of lowest priority, left in the queue; IndexError if there is none.

        If MAX_MOVES in a row are out of place, the lowest of those is taken instead.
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
        """Removes what `victim()` has just given."""
        # Never past an entry still queued: priorities must only rise.
        self.clock = max(self.clock, self.queue.first_rank)
        self.queue.remove(victim)

    def _rate(self, slot: i64, frequency: float) -> float:
        priority = self.clock + frequency * self._rows.get_float(slot, WORTH)
        self._rows.set_float(slot, FREQUENCY, frequency)
        self._rows.set_float(slot, PRIORITY, priority)
        return priority
