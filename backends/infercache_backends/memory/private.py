"""Keeps a memory store's keys, times and bodies in this process's own memory."""

from librt.vecs import vec
from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.key_table import KeyTable
from infercache_backends.memory.slabs import Slabs
from infercache_backends.memory.slots import (
    ATTACHED,
    COST,
    CREATED,
    ENTRY_OVERHEAD,
    FRESH_UNTIL,
    KEEP_UNTIL,
    new_slots,
)
from infercache_backends.memory.trimming import Trimmer


class PrivateContents(Contents):
    """The Contents of a lone process: times in the slot's fields, and keys and bodies in slabs."""

    def __init__(self) -> None:
        super().__init__(new_slots())
        self._slabs = Slabs(self.slots)
        self._keys = KeyTable(self.slots, self._slabs)
        self._trimmer = Trimmer()

    def weight(self, size: int, attached: int) -> int:
        return size + attached + ENTRY_OVERHEAD

    def find(self, key: bytes) -> i64:
        return self._keys.find(key)

    def find_many(self, keys: list[bytes]) -> vec[i64]:
        return self._keys.find_many(keys)

    def add(self, slot: i64, entry: Entry) -> None:
        slots = self.slots
        slots.set_float(slot, CREATED, entry.created)
        slots.set_float(slot, FRESH_UNTIL, entry.fresh_until)
        slots.set_float(slot, KEEP_UNTIL, entry.keep_until)
        slots.set_float(slot, COST, entry.cost)
        self._slabs.add(slot, entry.key, entry.body)
        self._keys.add(slot, entry.key)

    def key(self, slot: i64) -> bytes:
        return self._slabs.key(slot)

    def read(self, slot: i64, key: bytes, group: str, generation: bytes) -> Entry:
        slots = self.slots
        return Entry(
            key,
            group,
            generation,
            self._slabs.body(slot, key),
            slots.get_float(slot, CREATED),
            slots.get_float(slot, FRESH_UNTIL),
            slots.get_float(slot, KEEP_UNTIL),
            slots.get_float(slot, COST),
            slots.get(slot, ATTACHED),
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
