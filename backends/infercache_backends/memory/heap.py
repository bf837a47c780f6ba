"""A priority queue of slots. Any slot can be removed, so the queue holds no tombstones."""

from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.slots import NONE
from infercache_backends.memory.table import Table

_FAN_BITS: Final = 4
_FAN: Final = 1 << _FAN_BITS
"""The children of each node. They lie side by side, so comparing them beats going deeper."""
_ROOT: Final = _FAN - 1
"""The root's index. Starting here aligns siblings to a multiple of _FAN, within one page."""
_SLOT: Final = 0
_RANK: Final = 0
_SERIAL: Final = 1


class IndexedHeap:
    """A min-heap of slots by rank, in which ties go to the slot that was pushed first.

    Each slot's place in the heap is kept in that slot's `field`, so that it can be found for
    removal.
    """

    def __init__(self, slots: Table, field: i64) -> None:
        self._slots, self._field = slots, field
        self._places = Table(1, 2)
        self._places.count = _ROOT
        self._serial = 0.0

    @property
    def count(self) -> i64:
        return self._places.count - _ROOT

    @property
    def first(self) -> i64:
        """The slot of lowest rank."""
        if not self.count:
            raise IndexError("the heap is empty")
        return self._places.get(_ROOT, _SLOT)

    @property
    def first_rank(self) -> float:
        return self._places.get_float(_ROOT, _RANK)

    def push(self, slot: i64, rank: float) -> None:
        self._serial += 1
        self._settle(self._places.append(), slot, rank, self._serial)

    def remove(self, slot: i64) -> None:
        """Removes a slot from the heap, if it is there."""
        place: i64 = self._slots.get(slot, self._field)
        if place == NONE:
            return
        self._slots.set(slot, self._field, NONE)
        places, last = self._places, self._places.count - 1
        filler = places.get(last, _SLOT)
        rank, serial = places.get_float(last, _RANK), places.get_float(last, _SERIAL)
        places.pop()
        if place != last:
            self._settle(self._sink(place), filler, rank, serial)

    def moved(self, slot: i64) -> None:
        """Updates the heap after an entry has moved to this slot."""
        if (place := self._slots.get(slot, self._field)) != NONE:
            self._places.set(place, _SLOT, slot)

    def _sink(self, hole: i64) -> i64:
        """Moves a hole down to a leaf, near which the heap's last item most likely belongs."""
        places = self._places
        while (first_child := (hole - _ROOT + 1) << _FAN_BITS) < places.count:
            hole = self._fill(
                hole, places.least(first_child, min(first_child + _FAN, places.count))
            )
        return hole

    def _settle(self, hole: i64, slot: i64, rank: float, serial: float) -> None:
        """Puts a slot in a hole at a leaf, or as far above it as it belongs."""
        while hole != _ROOT:
            parent = (hole >> _FAN_BITS) + _ROOT - 1
            if self._precedes(parent, rank, serial):
                break
            hole = self._fill(hole, parent)
        self._places.set(hole, _SLOT, slot)
        self._places.set_float(hole, _RANK, rank)
        self._places.set_float(hole, _SERIAL, serial)
        self._slots.set(slot, self._field, hole)

    def _fill(self, hole: i64, place: i64) -> i64:
        """Moves the item at `place` into the hole. Returns `place`, which is the new hole."""
        self._places.copy(place, hole)
        self._slots.set(self._places.get(hole, _SLOT), self._field, hole)
        return place

    def _precedes(self, place: i64, rank: float, serial: float) -> bool:
        """Whether the item at `place` comes before an item with this rank and serial number."""
        own = self._places.get_float(place, _RANK)
        return own < rank or (own == rank and self._places.get_float(place, _SERIAL) < serial)
