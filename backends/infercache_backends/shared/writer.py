"""Keeps a memory store's keys, times and bodies in the shared file."""

import mmap
from bisect import bisect_left
from typing import Final

from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.slots import (
    ATTACHED,
    CELL,
    LARGEST_INT,
    NONE,
    PRIORITY,
    SLAB,
)
from infercache_backends.memory.table import Table
from infercache_backends.shared.arena import Arena
from infercache_backends.shared.index import Index
from infercache_backends.shared.layout import (
    CHANGES,
    FIELDS,
    HEADER,
    IN_SLOT,
    KEY,
    NOWHERE,
    REGION_BITS,
    SLOT_BITS,
    TAG,
    USES,
    checksum_of,
    hash_of,
)

_OVERHEAD: Final = 128
"""The bytes that an entry takes beside its cell: its slot, two places in heaps, and buckets."""
_STEP_SHARE: Final = 32
"""Each region's cells exceed the last's by one part in this many, which bounds the waste."""
_SPARE_BYTES: Final = 16 << 10
"""The freed bytes that a region keeps resident, since a put usually follows a removal."""


def _cell_sizes() -> list[int]:
    """Returns the size of each region's cells."""
    sizes = [0]
    while sizes[-1] <= LARGEST_INT:
        sizes.append(sizes[-1] + max(16, sizes[-1] // _STEP_SHARE & -16))
    return sizes


_CELL_SIZES: Final = _cell_sizes()


class SharedContents(Contents):
    """The contents of a memory store, in cells that other processes can read.

    When an entry goes, the last cell of its region moves into its place. The cell that this frees
    is zeroed, or a copy of its answer would outlast an erasure.
    """

    def __init__(self, descriptor: int) -> None:
        """Takes over the descriptor of a new `shared_file`."""
        super().__init__(Table(CELL + 1, PRIORITY + 1))
        self.descriptor = descriptor
        self._arena = Arena(descriptor, mmap.PROT_READ | mmap.PROT_WRITE)
        self._index = Index(self._arena)
        self._changes: i64 = 0
        self._counts = [0] * len(_CELL_SIZES)
        self._resident = [0] * len(_CELL_SIZES)
        """The most cells that each region has had since it last gave pages back."""

    def weight(self, size: int, attached: int) -> int:
        region = min(bisect_left(_CELL_SIZES, KEY + size), len(_CELL_SIZES) - 1)
        return _CELL_SIZES[region] + attached + _OVERHEAD

    def find(self, key: bytes) -> i64:
        arena, hashed = self._arena, hash_of(key)
        cell = self._index.first(hashed)
        while cell != NOWHERE:
            tag = arena.word(cell + TAG)
            if tag >> SLOT_BITS == hashed and self._key_in(cell) == key:
                return tag & IN_SLOT
            cell = arena.word(cell)
        return NONE

    def slot_tagged(self, tag: i64) -> i64:
        """Returns the slot of the entry with this tag, or NONE if it has gone or moved since."""
        slot = tag & IN_SLOT
        if slot >= self.slots.count or self.slots.get(slot, SLAB) == NONE:
            return NONE
        return slot if self._arena.word(self._cell(slot) + TAG) == tag else NONE

    def note_uses(self, slot: i64, uses: float) -> None:
        self._arena.write(self._cell(slot) + USES, int(uses).to_bytes())

    def add(self, slot: i64, entry: Entry) -> None:
        key, body, arena = entry.key, entry.body, self._arena
        region = bisect_left(_CELL_SIZES, KEY + len(key) + len(body))
        self.slots.set(slot, SLAB, region)
        self.slots.set(slot, CELL, self._counts[region])
        self._counts[region] += 1
        self._resident[region] = max(self._resident[region], self._counts[region])
        cell = self._cell(slot)
        arena.extend(cell + _CELL_SIZES[region])
        times = entry.created, entry.fresh_until, entry.keep_until, entry.cost
        fields = HEADER.pack(len(key), len(body), *times) + key
        self._count_change()
        arena.set_word(cell + TAG, hash_of(key) << SLOT_BITS | slot)
        arena.write(cell + USES, b"\1\0" + checksum_of(fields, body) + fields)
        arena.write(cell + KEY + len(key), body)
        self._index.add(cell)
        self._count_change()

    def key(self, slot: i64) -> bytes:
        return self._key_in(self._cell(slot))

    def read(self, slot: i64, key: bytes, group: str, generation: bytes) -> Entry:
        cell = self._cell(slot)
        fields = self._arena.read(cell + FIELDS, KEY - FIELDS)
        _, size, created, fresh_until, keep_until, cost = HEADER.unpack(fields)
        body, attached = (
            self._arena.read(cell + KEY + len(key), size),
            self.slots.get(slot, ATTACHED),
        )
        return Entry(key, group, generation, body, created, fresh_until, keep_until, cost, attached)

    def remove(self, slot: i64) -> None:
        slots, arena, cell = self.slots, self._arena, self._cell(slot)
        region = slots.get(slot, SLAB)
        size, left = _CELL_SIZES[region], self._counts[region] - 1
        last: i64 = (region << REGION_BITS) + left * size
        self._counts[region] = left
        self._count_change()
        self._index.remove(cell)
        if cell != last:
            arena.copy(last, cell, size)
            self._index.redirect(last, cell)
            slots.set(arena.word(cell + TAG) & IN_SLOT, CELL, slots.get(slot, CELL))
        self._count_change()
        slots.set(slot, SLAB, NONE)
        if (self._resident[region] - left) * size > _SPARE_BYTES:
            self._resident[region] = left
            if arena.release(last):  # only the part before the next page is left to zero
                size = min(size, (mmap.PAGESIZE - last % mmap.PAGESIZE) % mmap.PAGESIZE)
        arena.write(last, bytes(size))

    def moved(self, source: i64, slot: i64) -> None:
        tag = self._cell(slot) + TAG
        self._arena.set_word(tag, self._arena.word(tag) & ~IN_SLOT | slot)

    def close(self) -> None:
        self._arena.close()

    def _cell(self, slot: i64) -> i64:
        """Returns the address of a slot's cell."""
        region = self.slots.get(slot, SLAB)
        return (region << REGION_BITS) + self.slots.get(slot, CELL) * _CELL_SIZES[region]

    def _key_in(self, cell: i64) -> bytes:
        size: i64 = HEADER.unpack(self._arena.read(cell + FIELDS, KEY - FIELDS))[0]
        return self._arena.read(cell + KEY, size)

    def _count_change(self) -> None:
        """Increments the sequence lock, so that readers can tell that a change overlapped them."""
        self._changes += 1
        self._arena.set_word(CHANGES, self._changes)
