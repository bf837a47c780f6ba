"""Finds entries in the shared file, while another process may be changing it."""

import mmap
from typing import Final

from mypy_extensions import i64

from infercache_backends.entry import Entry
from infercache_backends.shared.arena import Arena
from infercache_backends.shared.layout import (
    BUCKET_COUNT,
    BUCKET_MASK,
    CHANGES,
    CHECKSUM,
    FIELDS,
    HEADER,
    KEY,
    NOWHERE,
    SLOT_BITS,
    TAG,
    USES,
    bucket_of,
    checksum_of,
    hash_of,
)

_TRIES: Final = 4
_LONGEST_CHAIN: Final = 64
"""The most links that a search follows: links read at different moments can form a cycle."""


class SharedReader:
    """Reads entries from the shared file without a lock.

    An entry that is found was in the store at some moment of the search. An entry that is being
    moved may be missed.
    """

    def __init__(self, descriptor: int) -> None:
        self.tag: i64 = 0
        """The tag of the entry that was last found, by which its use is reported to the writer."""
        self.uses: i64 = 0
        """How often the entry that was last found has been used, as far as the writer knows."""
        self._arena = Arena(descriptor, mmap.PROT_READ)

    def find(self, key: bytes) -> Entry | None:
        """Returns the entry for a key, or None.

        A miss is retried if the writer was at work. The entry's group and generation are blank,
        because a reader's keys imply them.
        """
        hashed = hash_of(key)
        if (entry := self._search(key, hashed)) is not None:
            return entry
        for _ in range(_TRIES):
            changes = self._arena.word(CHANGES)
            entry = self._search(key, hashed)
            if entry is not None or (not changes & 1 and changes == self._arena.word(CHANGES)):
                break
        return entry

    def close(self) -> None:
        self._arena.close()

    def _search(self, key: bytes, hashed: i64) -> Entry | None:
        """Walks the key's bucket once, and returns the entry if it is there and intact."""
        arena = self._arena
        try:
            cell = bucket_of(hashed, arena.word(BUCKET_COUNT), arena.word(BUCKET_MASK))
            for _ in range(_LONGEST_CHAIN):
                if (cell := arena.word(cell)) == NOWHERE:
                    break
                self.tag = arena.word(cell + TAG)
                if self.tag >> SLOT_BITS == hashed and (entry := self._read(cell, key)) is not None:
                    return entry
        except (IndexError, OSError):
            pass  # a torn address or size, or no room to map it
        return None

    def _read(self, cell: i64, key: bytes) -> Entry | None:
        """Returns the entry in a cell, or None if the key differs or the checksum fails."""
        head = self._arena.read(cell, KEY + len(key))
        key_size, size, created, fresh_until, keep_until, cost = HEADER.unpack_from(head, FIELDS)
        if key_size != len(key) or not head.endswith(key):
            return None
        body = self._arena.read(cell + KEY + len(key), size)
        if checksum_of(head[FIELDS:], body) != head[CHECKSUM:FIELDS]:
            return None
        self.uses = head[USES]
        return Entry(key, "", b"", body, created, fresh_until, keep_until, cost)
