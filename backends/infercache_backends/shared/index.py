"""The writer's side of the shared hash table, which grows and shrinks a bucket at a time.

A link is the address of a word that leads to a cell: a bucket, or the first word of another cell.
"""

from mypy_extensions import i64

from infercache_backends.shared.arena import Arena
from infercache_backends.shared.layout import (
    BUCKET_COUNT,
    BUCKET_MASK,
    BUCKETS,
    NOWHERE,
    SLOT_BITS,
    TAG,
    WORD,
    bucket_of,
)


class Index:
    """Chains cells into buckets by the hash in their tags, with one to two buckets per cell."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._cells: i64 = 0
        self._count: i64 = 0
        self._mask: i64 = 0
        self._resize(1, 0)

    def first(self, hashed: i64) -> i64:
        """Returns the address of the first cell in a hash's bucket, or NOWHERE."""
        return self._arena.word(bucket_of(hashed, self._count, self._mask))

    def add(self, cell: i64) -> None:
        self._cells += 1
        if self._cells > self._count:
            added = self._count
            self._resize(added + 1, self._mask | added)
            self._link_chain(self._take_chain(added & self._mask >> 1))
        self._link(cell)

    def remove(self, cell: i64) -> None:
        self._cells -= 1
        self.redirect(cell, self._arena.word(cell))
        while self._count > 2 * self._cells + 1:
            last = self._count - 1
            chain = self._take_chain(last)
            self._resize(last, self._mask >> 1 if last - 1 <= self._mask >> 1 else self._mask)
            self._link_chain(chain)
            if not last % 4096:
                self._arena.release(BUCKETS + WORD * last)

    def redirect(self, cell: i64, target: i64) -> None:
        """Makes the link that leads to a cell lead to `target`."""
        link = self._bucket(cell)
        while (following := self._arena.word(link)) != cell:
            link = following
        self._arena.set_word(link, target)

    def _bucket(self, cell: i64) -> i64:
        """Returns the address of the bucket that a cell belongs in."""
        return bucket_of(self._arena.word(cell + TAG) >> SLOT_BITS, self._count, self._mask)

    def _resize(self, count: i64, mask: i64) -> None:
        self._count, self._mask = count, mask
        self._arena.extend(BUCKETS + WORD * count)
        self._arena.set_word(BUCKET_COUNT, count)
        self._arena.set_word(BUCKET_MASK, mask)

    def _link(self, cell: i64) -> None:
        bucket = self._bucket(cell)
        self._arena.set_word(cell, self._arena.word(bucket))
        self._arena.set_word(bucket, cell)

    def _take_chain(self, bucket: i64) -> i64:
        """Empties a bucket, and returns the first cell of its chain."""
        first = self._arena.word(BUCKETS + WORD * bucket)
        self._arena.set_word(BUCKETS + WORD * bucket, NOWHERE)
        return first

    def _link_chain(self, cell: i64) -> None:
        """Puts each cell of a chain into the bucket where it now belongs."""
        while cell != NOWHERE:
            following = self._arena.word(cell)
            self._link(cell)
            cell = following
