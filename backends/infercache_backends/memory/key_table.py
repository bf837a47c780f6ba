"""Finds items by key, in memory that depends only on how many there have been at once.

A dict will not do for a full cache: under churn it doubles, and from then on it copies itself whole
now and then, which takes as much again and a pause. This table grows a bucket at a time (linear
hashing), and its chains run through the items.
"""

from typing import Any, Generic, Protocol, TypeVar


class Chained(Protocol):
    """An item that carries its own link in the table."""

    key: bytes
    next_in_bucket: Any


Item = TypeVar("Item", bound=Chained)


class KeyTable(Generic[Item]):
    __slots__ = ("_buckets", "_count", "_last", "_mask")

    def __init__(self) -> None:
        self._buckets: list[Item | None] = [None]
        self._count = self._last = self._mask = 0

    def __len__(self) -> int:
        return self._count

    def get(self, key: bytes) -> Item | None:
        index = hash(key) & self._mask  # _index, without the call
        item = self._buckets[index if index <= self._last else index & self._mask >> 1]
        while item is not None and item.key != key:
            item = item.next_in_bucket
        return item

    def add(self, item: Item) -> None:
        """No item in the table may have its key."""
        self._count += 1
        if self._count > len(self._buckets):
            self._split()
        self._link(item)

    def remove(self, item: Item) -> None:
        index = self._index(item.key)
        before: Any = self._buckets[index]
        if before is item:
            self._buckets[index] = item.next_in_bucket
        else:
            while before.next_in_bucket is not item:
                before = before.next_in_bucket
            before.next_in_bucket = item.next_in_bucket
        item.next_in_bucket = None
        self._count -= 1

    def _index(self, key: bytes) -> int:
        """A bucket that does not exist yet is still part of the one that it will be split from."""
        index = hash(key) & self._mask
        return index if index <= self._last else index & self._mask >> 1

    def _link(self, item: Item) -> None:
        index = self._index(item.key)
        item.next_in_bucket, self._buckets[index] = self._buckets[index], item

    def _split(self) -> None:
        self._buckets.append(None)
        self._last += 1
        self._mask |= self._last
        source = self._last & self._mask >> 1
        item, self._buckets[source] = self._buckets[source], None
        while item is not None:
            following = item.next_in_bucket
            self._link(item)
            item = following
