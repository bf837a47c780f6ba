"""The interface between a memory store and the place where it keeps keys and bodies."""

from librt.vecs import vec
from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.memory.table import Table


class Contents:
    """Holds the key, the times and the body of each slot, and finds slots by key.

    The store itself only ranks and counts the slots.
    """

    def __init__(self, slots: Table) -> None:
        self.slots = slots

    def weight(self, size: int, attached: int) -> int:
        """Returns the memory taken by an entry whose key and body have this size."""
        raise NotImplementedError

    def find(self, key: bytes) -> i64:
        """Returns the key's slot, or NONE."""
        raise NotImplementedError

    def find_many(self, keys: list[bytes]) -> vec[i64]:
        return vec[i64]([self.find(key) for key in keys])

    def add(self, slot: i64, entry: Entry) -> None:
        """Stores an entry's key, times and body for a slot. No other slot may have the key."""
        raise NotImplementedError

    def key(self, slot: i64) -> bytes:
        raise NotImplementedError

    def read(self, slot: i64, key: bytes, group: str, generation: bytes) -> Entry:
        """Builds the Entry that a slot holds."""
        raise NotImplementedError

    def remove(self, slot: i64) -> None:
        raise NotImplementedError

    def moved(self, source: i64, slot: i64) -> None:
        """Updates references after slot `source` has been copied to `slot`."""
        raise NotImplementedError

    def slot_tagged(self, tag: i64) -> i64:
        """Returns the slot that readers in other processes know by this tag, or NONE."""
        raise NotImplementedError

    def note_uses(self, slot: i64, uses: float) -> None:
        """Publishes an entry's count of uses to readers in other processes, if there are any."""

    def offered(self, weight: int) -> None:
        """Notes that the store is about to make room for an entry of this weight."""

    def freed(self, weight: int, used: int, capacity: int) -> None:
        """Notes that the store has removed an entry of this weight, and now holds `used` bytes."""
