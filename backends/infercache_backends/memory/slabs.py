"""Packs keys and bodies into slabs by size, so that memory use follows what is held now."""

from bisect import bisect_left
from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.slots import BODY_SIZE, CELL, KEY_SIZE, SLAB
from infercache_backends.memory.table import Table

LARGEST_PACKED: Final = 16 << 10
"""The largest body that is copied into a slab. A larger body stays the `bytes` that it came as."""

_PAGE_BYTES: Final = 32 << 10
_SMALLEST_STEP: Final = 16
_STEP_SHARE: Final = 20
"""Each slab's cells exceed the last's by one part in this many, which bounds the waste."""
_OWNER: Final = 0


class _Slab:
    """Holds cells of one size, with no gap among them."""

    def __init__(self, cell_bytes: i64) -> None:
        self.owners = Table(1)
        self._cell_bytes = cell_bytes
        self._per_page: i64 = max(1, _PAGE_BYTES // cell_bytes)
        self._pages: list[bytearray] = []
        self._zeros = bytes(cell_bytes)

    def add(self, slot: i64, contents: bytes) -> i64:
        """Writes a slot's bytes into a new last cell, and returns that cell's index."""
        cell = self.owners.append()
        self.owners.set(cell, _OWNER, slot)
        if cell == len(self._pages) * self._per_page:
            self._pages.append(bytearray(self._per_page * self._cell_bytes))
        self._write(cell, contents)
        return cell

    def read(self, cell: i64, skip: i64, size: i64) -> bytearray:
        start = cell % self._per_page * self._cell_bytes + skip
        return self._pages[cell // self._per_page][start : start + size]

    def remove(self, cell: i64) -> i64:
        """Frees a cell by moving the last cell into it. Returns the moved cell's slot."""
        last = self.owners.count - 1
        owner = self.owners.get(last, _OWNER)
        if cell != last:
            self._write(cell, self.read(last, 0, self._cell_bytes))
            self.owners.set(cell, _OWNER, owner)
        self._write(last, self._zeros)  # or a copy of its answer would outlast an erasure
        self.owners.pop()
        # The page outlasts its last cell by one removal, since a put mostly follows.
        if last < (len(self._pages) - 1) * self._per_page:
            self._pages.pop()
        return owner

    def _write(self, cell: i64, contents: bytes | bytearray) -> None:
        start = cell % self._per_page * self._cell_bytes
        self._pages[cell // self._per_page][start : start + len(contents)] = contents


class Slabs:
    """Holds the key and the body of each slot."""

    def __init__(self, slots: Table) -> None:
        self._slots = slots
        self._slabs: list[_Slab] = []
        self._cell_sizes: list[int] = []
        self._large: dict[bytes, bytes] = {}

    def add(self, slot: i64, key: bytes, body: bytes) -> None:
        self._slots.set(slot, KEY_SIZE, len(key))
        self._slots.set(slot, BODY_SIZE, len(body))
        if len(body) > LARGEST_PACKED:
            self._large[key], body = body, b""
        contents = key + body
        number = self._number_for(len(contents))
        self._slots.set(slot, SLAB, number)
        self._slots.set(slot, CELL, self._slabs[number].add(slot, contents))

    def key(self, slot: i64) -> bytes:
        return self._read(slot, 0, self._slots.get(slot, KEY_SIZE))

    def has_key(self, slot: i64, key: bytes) -> bool:
        size, cell = self._slots.get(slot, KEY_SIZE), self._slots.get(slot, CELL)
        return self._slab(slot).read(cell, 0, size) == key

    def body(self, slot: i64, key: bytes) -> bytes:
        size = self._slots.get(slot, BODY_SIZE)
        if size > LARGEST_PACKED:
            return self._large[key]
        return self._read(slot, len(key), size)

    def remove(self, slot: i64) -> None:
        if self._slots.get(slot, BODY_SIZE) > LARGEST_PACKED:
            del self._large[self.key(slot)]
        cell = self._slots.get(slot, CELL)
        self._slots.set(self._slab(slot).remove(cell), CELL, cell)

    def moved(self, slot: i64) -> None:
        """Updates a cell's owner after its entry has moved to this slot."""
        self._slab(slot).owners.set(self._slots.get(slot, CELL), _OWNER, slot)

    def _read(self, slot: i64, skip: i64, size: i64) -> bytes:
        # Adding makes bytes of a bytearray in a third of the time that `bytes()` takes.
        return b"" + self._slab(slot).read(self._slots.get(slot, CELL), skip, size)

    def _slab(self, slot: i64) -> _Slab:
        return self._slabs[self._slots.get(slot, SLAB)]

    def _number_for(self, size: i64) -> i64:
        """Returns the index of the slab with the smallest cells that hold `size` bytes."""
        while not self._cell_sizes or self._cell_sizes[-1] < size:
            largest = self._cell_sizes[-1] if self._cell_sizes else 0
            self._cell_sizes.append(largest + max(_SMALLEST_STEP, largest // _STEP_SHARE))
            self._slabs.append(_Slab(self._cell_sizes[-1]))
        return bisect_left(self._cell_sizes, size)
