"""Which item to give up next: Greedy-Dual-Size-Frequency. It knows nothing of storage or time.

An item's priority is the clock at its last use + frequency * cost / size. The lowest goes first,
and the clock rises to it, so that what was popular long ago is overtaken in the end.

The queue is lazy: a use only writes two fields, and the item is moved when it reaches the front.
It is a sorted list rather than a binary heap, so a removal leaves no tombstone behind and there is
never a pause to compact.
"""

from itertools import count
from math import inf
from typing import Any, Generic, TypeVar

from sortedcontainers import SortedList

MIN_COST = 1e-6
"""A cost of zero would make frequency and size count for nothing."""

MAX_MOVES = 256
"""Bounds one eviction: after a long run of hits, every item in the queue is out of place."""

_UNUSED = -inf
"""One object for all. Each eviction makes a new clock, which would stay alive with its item."""


class Ranked:
    """What the policy keeps about one item. Subclass it to carry the item itself."""

    __slots__ = ("clock", "frequency", "place", "worth")

    clock: float
    """At its last use, if that was since it was queued."""
    frequency: int
    worth: float
    place: tuple[float, int, Any] | None
    """The priority it was queued at, a serial number to break ties, and the item."""

    @property
    def priority(self) -> float:
        if self.clock is _UNUSED and self.place is not None:
            return self.place[0]
        return self.clock + self.frequency * self.worth


Item = TypeVar("Item", bound=Ranked)


class Gdsf(Generic[Item]):
    """Ranks items. The owner decides when room is needed, and asks for victims."""

    __slots__ = ("_queue", "_serials", "clock")

    def __init__(self) -> None:
        self.clock = 0.0
        self._queue: SortedList[tuple[float, int, Item]] = SortedList()
        self._serials = count()

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, item: Item, size: int, cost: float, frequency: int = 1) -> None:
        item.worth = max(MIN_COST, cost) / size
        item.frequency = frequency
        self._enqueue(item, self.clock + frequency * item.worth)

    def touch(self, item: Item) -> None:
        """Record a use. `MemoryStore.get` has these two lines inlined."""
        item.frequency += 1
        item.clock = self.clock

    def remove(self, item: Item) -> None:
        if item.place is not None:
            self._queue.remove(item.place)
            item.place = None

    def victim(self) -> Item:
        """The item of lowest priority, left in the queue; IndexError if there is none.

        If MAX_MOVES items in a row are out of place, the lowest of those is taken instead.
        """
        moved = []
        for _ in range(MAX_MOVES):
            queued_at, _, item = self._queue[0]
            if (priority := item.priority) <= queued_at:
                return item
            self._queue.pop(0)
            moved.append(self._enqueue(item, priority))
        return min(moved)[2]

    def evict(self, victim: Item | None = None) -> Item:
        """Remove and return what `victim()` gives, or has just given."""
        victim = self.victim() if victim is None else victim
        queued_at, _, front = self._queue[0]
        # Never past an item still queued: priorities must only rise.
        self.clock = max(self.clock, queued_at)
        if victim is front:
            self._queue.pop(0)
            victim.place = None
        else:
            self.remove(victim)
        return victim

    def _enqueue(self, item: Item, priority: float) -> tuple[float, int, Item]:
        item.clock = _UNUSED
        item.place = place = (priority, next(self._serials), item)
        self._queue.add(place)
        return place
