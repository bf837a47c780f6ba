"""Holds the keys and bodies, packed by size, in memory that follows how much is held now."""

from bisect import bisect_left
from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.rows import BODY_SIZE, CELL, KEY_SIZE, SLAB
from infercache_backends.memory.table import Table

LARGEST_PACKED: Final = 16 << 10
"""A larger body stays the object that it came as: it is never copied, and fills whole pages."""

_PAGE_BYTES: Final = 32 << 10
_SMALLEST_STEP: Final = 16
_STEP_SHARE: Final = 20
"""Each slab's cells are larger than the last's by this part, which is the most that one wastes."""
_OWNER: Final = 0


class _Slab:
    """Cells of one size, with no gap among them."""

    def __init__(self, cell_bytes: i64) -> None:
        self.owners = Table(1)
        self._cell_bytes = cell_bytes
        self._per_page: i64 = max(1, _PAGE_BYTES // cell_bytes)
        self._pages: list[bytearray] = []
        self._zeros = bytes(cell_bytes)

    def add(self, slot: i64, contents: bytes) -> i64:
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
        """Fills it with the last cell, and returns the slot that owns that one."""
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
    """The key and the body of each slot."""

    def __init__(self, rows: Table) -> None:
        self._rows = rows
        self._slabs: list[_Slab] = []
        self._cell_sizes: list[int] = []
        self._large: dict[bytes, bytes] = {}

    def add(self, slot: i64, key: bytes, body: bytes) -> None:
        self._rows.set(slot, KEY_SIZE, len(key))
        self._rows.set(slot, BODY_SIZE, len(body))
        if len(body) > LARGEST_PACKED:
            self._large[key], body = body, b""
        contents = key + body
        number = self._number_for(len(contents))
        self._rows.set(slot, SLAB, number)
        self._rows.set(slot, CELL, self._slabs[number].add(slot, contents))

    def key(self, slot: i64) -> bytes:
        return self._read(slot, 0, self._rows.get(slot, KEY_SIZE))

    def has_key(self, slot: i64, key: bytes) -> bool:
        size, cell = self._rows.get(slot, KEY_SIZE), self._rows.get(slot, CELL)
        return self._slab(slot).read(cell, 0, size) == key

    def body(self, slot: i64, key: bytes) -> bytes:
        size = self._rows.get(slot, BODY_SIZE)
        if size > LARGEST_PACKED:
            return self._large[key]
        return self._read(slot, len(key), size)

    def remove(self, slot: i64) -> None:
        if self._rows.get(slot, BODY_SIZE) > LARGEST_PACKED:
            del self._large[self.key(slot)]
        cell = self._rows.get(slot, CELL)
        self._rows.set(self._slab(slot).remove(cell), CELL, cell)

    def moved(self, slot: i64) -> None:
        self._slab(slot).owners.set(self._rows.get(slot, CELL), _OWNER, slot)

    def _read(self, slot: i64, skip: i64, size: i64) -> bytes:
        # Adding makes bytes of a bytearray in a third of the time that `bytes()` takes.
        return b"" + self._slab(slot).read(self._rows.get(slot, CELL), skip, size)

    def _slab(self, slot: i64) -> _Slab:
        return self._slabs[self._rows.get(slot, SLAB)]

    def _number_for(self, size: i64) -> i64:
        """Of the slab with the smallest cells that hold this much."""
        while not self._cell_sizes or self._cell_sizes[-1] < size:
            largest = self._cell_sizes[-1] if self._cell_sizes else 0
            self._cell_sizes.append(largest + max(_SMALLEST_STEP, largest // _STEP_SHARE))
            self._slabs.append(_Slab(self._cell_sizes[-1]))
        return bisect_left(self._cell_sizes, size)
