"""Where a memory store keeps what its entries hold. The store itself only ranks and counts them."""

from librt.vecs import vec
from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.memory.table import Table


class Contents:
    """The key, the times and the body of each slot of `rows`, found by key."""

    def __init__(self, rows: Table) -> None:
        self.rows = rows

    def weight(self, size: int, attached: int) -> int:
        """The memory taken by an entry whose key and body have this size."""
        raise NotImplementedError

    def find(self, key: bytes) -> i64:
        """The key's slot, or NONE."""
        raise NotImplementedError

    def find_many(self, keys: list[bytes]) -> vec[i64]:
        return vec[i64]([self.find(key) for key in keys])

    def add(self, slot: i64, entry: Entry) -> None:
        """No other slot may have its key."""
        raise NotImplementedError

    def key(self, slot: i64) -> bytes:
        raise NotImplementedError

    def read(self, slot: i64, key: bytes, group: str, generation: bytes) -> Entry:
        raise NotImplementedError

    def remove(self, slot: i64) -> None:
        raise NotImplementedError

    def moved(self, source: i64, slot: i64) -> None:
        """The row has been copied already."""
        raise NotImplementedError

    def slot_tagged(self, tag: i64) -> i64:
        """For contents that other processes read: the slot that they know by this tag, or NONE."""
        raise NotImplementedError

    def note_uses(self, slot: i64, uses: float) -> None:
        """Lets those processes know how popular it is."""

    def offered(self, weight: int) -> None:
        """An entry of this weight has come, and room is about to be made for it."""

    def freed(self, weight: int, used: int, capacity: int) -> None:
        """The store has let go of an entry, and now holds `used`."""
