"""Keeps a memory store's keys, times and bodies in this process's own memory."""

from librt.vecs import vec
from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.key_table import KeyTable
from infercache_backends.memory.rows import (
    ATTACHED,
    COST,
    CREATED,
    ENTRY_OVERHEAD,
    FRESH_UNTIL,
    KEEP_UNTIL,
    new_rows,
)
from infercache_backends.memory.slabs import Slabs
from infercache_backends.memory.trimming import Trimmer


class PrivateContents(Contents):
    """Times are fields of the row; keys and bodies are in slabs."""

    def __init__(self) -> None:
        super().__init__(new_rows())
        self._slabs = Slabs(self.rows)
        self._keys = KeyTable(self.rows, self._slabs)
        self._trimmer = Trimmer()

    def weight(self, size: int, attached: int) -> int:
        return size + attached + ENTRY_OVERHEAD

    def find(self, key: bytes) -> i64:
        return self._keys.find(key)

    def find_many(self, keys: list[bytes]) -> vec[i64]:
        return self._keys.find_many(keys)

    def add(self, slot: i64, entry: Entry) -> None:
        rows = self.rows
        rows.set_float(slot, CREATED, entry.created)
        rows.set_float(slot, FRESH_UNTIL, entry.fresh_until)
        rows.set_float(slot, KEEP_UNTIL, entry.keep_until)
        rows.set_float(slot, COST, entry.cost)
        self._slabs.add(slot, entry.key, entry.body)
        self._keys.add(slot, entry.key)

    def key(self, slot: i64) -> bytes:
        return self._slabs.key(slot)

    def read(self, slot: i64, key: bytes, group: str, generation: bytes) -> Entry:
        rows = self.rows
        return Entry(
            key,
            group,
            generation,
            self._slabs.body(slot, key),
            rows.get_float(slot, CREATED),
            rows.get_float(slot, FRESH_UNTIL),
            rows.get_float(slot, KEEP_UNTIL),
            rows.get_float(slot, COST),
            rows.get(slot, ATTACHED),
        )

    def remove(self, slot: i64) -> None:
        self._keys.remove(slot)
        self._slabs.remove(slot)

    def moved(self, source: i64, slot: i64) -> None:
        self._keys.moved(source, slot)
        self._slabs.moved(slot)

    def offered(self, weight: int) -> None:
        self._trimmer.offered(weight)

    def freed(self, weight: int, used: int, capacity: int) -> None:
        self._trimmer.freed(weight, used, capacity)
