"""A hash table from keys to slots, whose memory depends only on how many there are.

A dict will not do for a full cache: under churn it doubles, and from then on it copies itself whole
now and then, which takes as much again and a pause. This table grows and shrinks a bucket at a time
(linear hashing), and its chains run through the slots.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from infercache_backends.memory.slabs import Slabs
from infercache_backends.memory.slots import HASH, LARGEST_INT, NEXT_IN_BUCKET, NONE
from infercache_backends.memory.table import Table

_FIRST: Final = 0


class KeyTable:
    """Finds slots by key. It keeps from one to two buckets for each slot."""

    def __init__(self, slots: Table, slabs: Slabs) -> None:
        self._slots, self._slabs = slots, slabs
        self._buckets = Table(1)
        self._buckets.set(self._buckets.append(), _FIRST, NONE)
        self._mask: i64 = 0

    def find(self, key: bytes) -> i64:
        """Returns the key's slot, or NONE."""
        hashed = _hash(key)
        return self._walk(self._buckets.get(self._bucket(hashed), _FIRST), hashed, key)

    def find_many(self, keys: list[bytes]) -> vec[i64]:
        """Returns each key's slot, or NONE.

        Each stage runs for all keys before the next, so that their CPU cache misses overlap.
        """
        hashes = vec[i64]([_hash(key) for key in keys])
        found = vec[i64]([self._buckets.get(self._bucket(each), _FIRST) for each in hashes])
        for at in range(len(found)):
            if found[at] != NONE and self._slots.get(found[at], HASH) != hashes[at]:
                found[at] = self._slots.get(found[at], NEXT_IN_BUCKET)
        for at in range(len(found)):
            found[at] = self._walk(found[at], hashes[at], keys[at])
        return found

    def add(self, slot: i64, key: bytes) -> None:
        """Indexes a slot under a key. No other slot may have the key."""
        if self._slots.count > self._buckets.count:
            added = self._buckets.append()
            self._buckets.set(added, _FIRST, NONE)
            self._mask |= added
            self._link_chain(self._take_chain(added & self._mask >> 1))
        self._slots.set(slot, HASH, _hash(key))
        self._link(slot)

    def remove(self, slot: i64) -> None:
        self._redirect(slot, self._slots.get(slot, NEXT_IN_BUCKET))
        while self._buckets.count > 2 * self._slots.count:
            chain = self._take_chain(self._buckets.count - 1)
            self._buckets.pop()
            if self._buckets.count - 1 <= self._mask >> 1:
                self._mask >>= 1
            self._link_chain(chain)

    def moved(self, source: i64, slot: i64) -> None:
        self._redirect(source, slot)

    def _walk(self, slot: i64, hashed: i64, key: bytes) -> i64:
        """Follows a chain from `slot`, and returns the slot that has the key, or NONE."""
        while slot != NONE:
            if self._slots.get(slot, HASH) == hashed and self._slabs.has_key(slot, key):
                break
            slot = self._slots.get(slot, NEXT_IN_BUCKET)
        return slot

    def _bucket(self, hashed: i64) -> i64:
        """Returns a hash's bucket or, if that does not exist yet, the one it will split from."""
        bucket = hashed & self._mask
        return bucket if bucket < self._buckets.count else bucket & self._mask >> 1

    def _redirect(self, slot: i64, target: i64) -> None:
        """Makes the link that leads to a slot lead to `target`."""
        bucket = self._bucket(self._slots.get(slot, HASH))
        before: i64 = self._buckets.get(bucket, _FIRST)
        if before == slot:
            self._buckets.set(bucket, _FIRST, target)
            return
        while (following := self._slots.get(before, NEXT_IN_BUCKET)) != slot:
            before = following
        self._slots.set(before, NEXT_IN_BUCKET, target)

    def _link(self, slot: i64) -> None:
        bucket = self._bucket(self._slots.get(slot, HASH))
        self._slots.set(slot, NEXT_IN_BUCKET, self._buckets.get(bucket, _FIRST))
        self._buckets.set(bucket, _FIRST, slot)

    def _take_chain(self, bucket: i64) -> i64:
        """Empties a bucket, and returns the first slot of its chain."""
        first = self._buckets.get(bucket, _FIRST)
        self._buckets.set(bucket, _FIRST, NONE)
        return first

    def _link_chain(self, slot: i64) -> None:
        """Puts each slot of a chain into the bucket where it now belongs."""
        while slot != NONE:
            following = self._slots.get(slot, NEXT_IN_BUCKET)
            self._link(slot)
            slot = following


def _hash(key: bytes) -> i64:
    hashed: i64 = hash(key)
    return hashed & LARGEST_INT
